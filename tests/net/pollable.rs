//! Descriptors other than sockets.

use std::fs::File;
use std::io::ErrorKind::{InvalidInput, WouldBlock};
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::eventfd::EventFd;
use parkway::io::{Interest, Pollable, wait_ready};
use parkway::net::unix::UnixStream;
use parkway::thread;

use crate::bounded::{on_carriers, on_os_thread};
use crate::support::{FLOOD, MOMENT, assert_times_out, everywhere, kind, noise, until_parked};

fn is_nonblocking(fd: impl AsFd) -> bool {
    fcntl(fd, FcntlArg::F_GETFL).unwrap() & libc::O_NONBLOCK != 0
}

#[test]
fn a_childs_input_and_output() {
    everywhere(|| {
        let mut cat = Command::new("cat");
        let mut child = cat.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut input = Pollable::new(child.stdin.take().unwrap()).unwrap();
        let mut output = Pollable::new(child.stdout.take().unwrap()).unwrap();
        let writer = thread::spawn(move || input.write_all(&noise(FLOOD)).unwrap());
        let mut bytes = Vec::new();
        output.read_to_end(&mut bytes).unwrap();
        writer.join().unwrap();
        assert!(bytes == noise(FLOOD));
        assert!(parkway::blocking(|| child.wait()).unwrap().success());
    });
}

#[test]
fn an_eventfd_through_its_own_methods() {
    everywhere(|| {
        let counter = Pollable::new(EventFd::new().unwrap()).unwrap();
        thread::scope(|scope| {
            let reader = scope.spawn(|| counter.read_with(|fd| Ok(fd.read()?)).unwrap());
            thread::sleep(MOMENT);
            counter.write_with(|fd| Ok(fd.write(42)?)).unwrap();
            assert_eq!(reader.join().unwrap(), 42);
        });
    });
}

#[test]
fn a_pipe_times_out_in_both_directions() {
    everywhere(|| {
        let (reader, writer) = io::pipe().unwrap();
        let (mut reader, mut writer) =
            (Pollable::new(reader).unwrap(), Pollable::new(writer).unwrap());
        assert_eq!(kind(reader.set_read_timeout(Some(Duration::ZERO))), InvalidInput);
        reader.set_read_timeout(Some(MOMENT)).unwrap();
        writer.set_write_timeout(Some(MOMENT)).unwrap();
        assert_times_out(MOMENT, || reader.read(&mut [0]));
        assert_times_out(MOMENT, || writer.write_all(&noise(FLOOD)));
        assert_eq!(reader.read(&mut [0]).unwrap(), 1);
    });
}

/// Sockets wait in the same loop. A deadline that began anew at each wake-up would never pass.
#[test]
fn wake_ups_that_bring_nothing_neither_stretch_nor_shrink_a_timeout() {
    everywhere(|| {
        let (counter, done) =
            (Pollable::new(EventFd::new().unwrap()).unwrap(), AtomicBool::new(false));
        let timeout = Duration::from_millis(100);
        counter.set_read_timeout(Some(timeout)).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    counter.get_ref().write(1).unwrap();
                    thread::sleep(Duration::from_micros(100));
                }
            });
            let start = Instant::now();
            let result = counter.read_with(|_| Err::<(), _>(WouldBlock.into()));
            done.store(true, Relaxed);
            assert_eq!(kind(result), WouldBlock);
            assert!(start.elapsed() >= timeout);
        });
    });
}

/// The two ends of a terminal that passes bytes as they are: the emulator's, and the program's.
fn terminal() -> (File, File) {
    let (mut master, mut slave, none) = (0, 0, std::ptr::null_mut());
    // SAFETY: the calls fill what they are given, and nothing else owns the two descriptors.
    unsafe {
        let mut modes = std::mem::zeroed();
        libc::cfmakeraw(&mut modes);
        assert_eq!(libc::openpty(&mut master, &mut slave, none, &raw mut modes, none.cast()), 0);
        (File::from_raw_fd(master), File::from_raw_fd(slave))
    }
}

/// Pairs of a reader and a writer, which between them take every way of not blocking.
fn channels() -> [(File, File); 5] {
    fn files((reader, writer): (impl Into<OwnedFd>, impl Into<OwnedFd>)) -> (File, File) {
        (reader.into().into(), writer.into().into())
    }

    let (reader, writer) = io::pipe().unwrap();
    let name = |end: &dyn AsRawFd| format!("/proc/self/fd/{}", end.as_raw_fd());
    let named = (File::open(name(&reader)).unwrap(), File::create(name(&writer)).unwrap());
    let (master, slave) = terminal();
    let sockets = files(std::os::unix::net::UnixStream::pair().unwrap());
    [files(io::pipe().unwrap()), named, terminal(), (slave, master), sockets]
}

#[test]
fn other_holders_find_a_descriptor_as_it_was() {
    // With no spare to run the waiter, the flag is never looked at during its closure.
    let runtime = parkway::Runtime::builder().carriers(1).roaming(false).build().unwrap();
    on_os_thread(move || {
        runtime.run(|| {
            for (reader, writer) in channels() {
                let (mut input, mut output) =
                    (Pollable::new(&reader).unwrap(), Pollable::new(&writer).unwrap());
                thread::scope(|scope| {
                    let waiter = scope.spawn(|| {
                        (&input).read_exact(&mut [0]).unwrap();
                        input.read_with(|&(mut file)| file.read(&mut [0])).unwrap()
                    });
                    for _ in 0..2 {
                        thread::sleep(MOMENT);
                        until_parked(waiter.thread());
                        assert!(!is_nonblocking(&reader) && !is_nonblocking(&writer));
                        output.write_all(b"a").unwrap();
                    }
                });
                input.set_read_timeout(Some(MOMENT)).unwrap();
                output.set_write_timeout(Some(MOMENT)).unwrap();
                assert_times_out(MOMENT, || input.read(&mut [0]));
                assert_times_out(MOMENT, || output.write_all(&noise(FLOOD)));
                assert!(!is_nonblocking(&reader) && !is_nonblocking(&writer));
            }
        })
    });
}

#[test]
fn a_closure_may_read_until_nothing_is_left() {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(b"abc").unwrap();
    let drain = |mut reader: &io::PipeReader| Ok(kind(reader.read_to_end(&mut Vec::new())));
    let reader = Pollable::new(reader).unwrap();
    assert_eq!(reader.read_with(drain).unwrap(), WouldBlock);
    assert!(!is_nonblocking(&reader));
}

#[test]
fn a_waiter_outlasts_a_second_wrapper_of_its_descriptor() {
    on_carriers(1, || {
        let (reader, mut writer) = io::pipe().unwrap();
        let outer = Pollable::new(reader).unwrap();
        thread::scope(|scope| {
            let waiter = scope.spawn(|| (&outer).read(&mut [0]).unwrap());
            until_parked(waiter.thread());
            let mut inner = Pollable::new(outer.as_fd()).unwrap();
            inner.set_read_timeout(Some(MOMENT)).unwrap();
            assert_eq!(kind(inner.read(&mut [0])), WouldBlock);
            drop(inner);
            writer.write_all(b"a").unwrap();
            assert_eq!(waiter.join().unwrap(), 1);
        });
    });
}

#[test]
fn a_leaked_wrapper_does_not_affect_the_next_file_with_its_number() {
    on_carriers(1, || {
        let (old, _old_writer) = io::pipe().unwrap();
        let mut leaked = ManuallyDrop::new(Pollable::new(&old).unwrap());
        leaked.set_read_timeout(Some(MOMENT)).unwrap();
        assert_eq!(kind(leaked.read(&mut [0])), WouldBlock);

        let (new, mut writer) = io::pipe().unwrap();
        let mut number = OwnedFd::from(old);
        nix::unistd::dup3(&new, &mut number, OFlag::O_CLOEXEC).unwrap();
        let reader = thread::spawn(|| Pollable::new(number).unwrap().read(&mut [0]).unwrap());
        until_parked(reader.thread());
        writer.write_all(b"a").unwrap();
        assert_eq!(reader.join().unwrap(), 1);
    });
}

#[test]
fn a_file_is_refused_with_a_pointer_to_blocking() {
    for path in [std::env::current_exe().unwrap(), std::env::temp_dir()] {
        let error = Pollable::new(File::open(path).unwrap()).unwrap_err();
        assert_eq!(error.kind(), InvalidInput);
        assert!(error.to_string().contains("parkway::blocking"), "{error}");
    }
}

#[test]
fn readiness_alone_is_level_triggered() {
    everywhere(|| {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        // This also registers the socket with the poller that the waits below will use.
        near.set_write_timeout(Some(MOMENT)).unwrap();
        assert_eq!(kind(near.write_all(&vec![0; FLOOD])), WouldBlock);
        assert!(!wait_ready(&near, Interest::ReadOrWrite, Some(MOMENT)).unwrap());
        assert!(!wait_ready(&near, Interest::Read, Some(Duration::ZERO)).unwrap());

        thread::scope(|scope| {
            let waiter = scope.spawn(|| wait_ready(&near, Interest::ReadOrWrite, None).unwrap());
            thread::sleep(MOMENT);
            far.write_all(b"a").unwrap();
            assert!(waiter.join().unwrap());
            assert!(wait_ready(&near, Interest::Read, None).unwrap());

            let waiter = scope.spawn(|| wait_ready(&near, Interest::Write, None).unwrap());
            thread::sleep(MOMENT);
            assert!(!waiter.is_finished());
            drop(far);
            assert!(waiter.join().unwrap());
        });
        assert!(!is_nonblocking(&near));
    });
}
