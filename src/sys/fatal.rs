//! Writing to stderr without std's lock, and ending the process with a message.
//!
//! Nothing here locks, allocates or calls a function that `intercept` replaces, so it works in a
//! signal handler, inside an allocator, and while a stuck thread holds the lock on stderr.

use std::fmt::{self, Write};

use super::kernel;

/// How long [`fatal`] waits for room in a full pipe, whose reader may never come.
const PATIENCE: libc::timespec = libc::timespec { tv_sec: 2, tv_nsec: 0 };

/// Writes `text` to stderr. A failure is ignored, there being nowhere to report it.
pub(crate) fn write_stderr(text: &str) {
    write_all(text.as_bytes());
}

fn write_all(mut bytes: &[u8]) {
    while !bytes.is_empty() {
        let arguments = [libc::STDERR_FILENO as _, bytes.as_ptr() as _, bytes.len(), 0, 0, 0];
        // SAFETY: the kernel only reads `bytes`.
        match unsafe { kernel::syscall(libc::SYS_write, arguments) } {
            written @ 1.. => bytes = &bytes[written as usize..],
            error if error == -libc::EINTR as isize => {}
            _ => return,
        }
    }
}

/// Waits until stderr has room. Returns `false` if [`PATIENCE`] runs out first.
fn await_room() -> bool {
    let mut stderr = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    let mut left = PATIENCE;
    let arguments = [&raw mut stderr as usize, 1, &raw mut left as usize, 0, 0, 0];
    loop {
        // SAFETY: the kernel writes only to the two locals. It counts `left` down.
        let ready = unsafe { kernel::syscall(libc::SYS_ppoll, arguments) };
        if ready != -libc::EINTR as isize {
            return ready != 0;
        }
    }
}

/// Ends the process with a message, where going on or unwinding would be unsound.
///
/// An `io::Error` allocates when it is formatted, so pass an `Errno` or an `ErrorKind`.
#[cold]
pub(crate) fn fatal(message: fmt::Arguments<'_>) -> ! {
    let mut line = LastLine { bytes: [0; _], length: 0, stalled: false };
    line.push(b"parkway: fatal: ");
    let _ = line.write_fmt(message);
    line.abort()
}

/// Collects the message, so that one `write` keeps it apart from other threads' output. Dropping
/// it aborts, which stops a panic in a `Display` implementation from leaving [`fatal`].
struct LastLine {
    /// Small, because an overflow is reported on a signal stack.
    bytes: [u8; 256],
    length: usize,
    stalled: bool,
}

impl LastLine {
    fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.length == self.bytes.len() {
                self.flush();
            }
            self.bytes[self.length] = byte;
            self.length += 1;
        }
    }

    fn flush(&mut self) {
        self.stalled = self.stalled || !await_room();
        if !self.stalled {
            write_all(&self.bytes[..self.length]);
        }
        self.length = 0;
    }

    fn abort(&mut self) -> ! {
        self.push(b"\n");
        self.flush();
        std::process::abort()
    }
}

impl Write for LastLine {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}

impl Drop for LastLine {
    fn drop(&mut self) {
        self.abort()
    }
}

#[cfg(test)]
#[path = "../../tests/common/child.rs"]
mod child;

#[test]
fn a_long_message_is_written_and_a_panic_in_it_still_aborts() {
    let (long, panics) = ("ab".repeat(300), fmt::from_fn(|_| panic!("in Display")));
    let fail = std::panic::AssertUnwindSafe(|| fatal(format_args!("{long}{panics}")));
    child::run(|| drop(std::panic::catch_unwind(fail)))
        .assert_aborted("in Display")
        .assert_stderr(&format!("parkway: fatal: {}", &long[..400]));
}
