//! Runs each case twice: on an OS thread, which shows what the kernel does, and on a roaming one.
//!
//! The roaming thread shares a single carrier with a ticker, and whatever it waits for happens only
//! after some ticks. The ticker is anchored, so no spare can run it: a call that blocked the
//! carrier would never return.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use parkway::Runtime;

const TICK: Duration = Duration::from_millis(2);
const TICKS: u32 = 10;
/// A whole number of jiffies, whatever the kernel's rate.
pub const TIMEOUT: Duration = Duration::from_millis(60);

/// Makes two tests of each function, which takes a [`Stage`].
macro_rules! cases {
    ($($case:ident)*) => {$(
        mod $case {
            #[test]
            fn os() {
                crate::bounded::on_os_thread(|| super::$case(crate::stage::Stage::Os));
            }

            #[test]
            fn roaming() {
                crate::stage::roam(1, || super::$case(crate::stage::Stage::Roaming));
            }
        }
    )*};
}

pub fn roam(carriers: usize, body: impl FnOnce() + Send + 'static) {
    crate::bounded::on_os_thread(move || {
        let runtime = Runtime::builder().carriers(carriers).build().unwrap();
        runtime.run(body);
    });
}

pub fn anchored<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> parkway::thread::JoinHandle<T> {
    parkway::thread::Builder::new().roaming(false).spawn(body).unwrap()
}

/// Whether `call` let another thread have the only carrier.
pub fn unmounts<T>(call: impl FnOnce() -> T) -> (bool, T) {
    // A fresh budget, so that only a wait makes this thread give way.
    parkway::thread::yield_now();
    let ran = Arc::new(AtomicBool::new(false));
    let witness = anchored({
        let ran = ran.clone();
        move || ran.store(true, SeqCst)
    });
    let result: T = call();
    let unmounted: bool = ran.load(SeqCst);
    witness.join().unwrap();
    (unmounted, result)
}

pub fn os_thread() -> nix::unistd::Pid {
    parkway::pinned(nix::unistd::gettid)
}

/// Makes a call that waits for [`TIMEOUT`], and fails if it sleeps or spins on the only carrier.
///
/// Whether another thread ran meanwhile is not enough to tell. The kernel may hold the carrier up
/// for the whole timeout, and then the call has no need to wait at all.
#[track_caller]
fn off_the_carrier<T>(call: impl FnOnce() -> T) -> T {
    let carrier = anchored(os_thread).join().unwrap();
    let look = || {
        let usage = getrusage(UsageWho::RUSAGE_THREAD).unwrap();
        let cpu = Duration::from_micros(
            (usage.user_time() + usage.system_time()).num_microseconds() as u64,
        );
        (os_thread(), usage.voluntary_context_switches(), cpu)
    };
    let (others_ran, (before, result, after)) = unmounts(|| (look(), call(), look()));
    if !others_ran && [before.0, after.0] == [carrier; 2] {
        assert_eq!(after.1, before.1, "the call slept on its carrier");
        assert!(after.2 - before.2 < TIMEOUT / 2, "the call spun on its carrier");
    }
    result
}

#[test]
fn a_call_that_sleeps_on_its_carrier_is_caught() {
    roam(1, || {
        let sleep = || off_the_carrier(|| parkway::pinned(|| thread::sleep(TIMEOUT)));
        let message: String = crate::limit::message(anchored(sleep).join().unwrap_err());
        assert!(message.contains("slept on its carrier"), "{message}");
    });
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Os,
    Roaming,
}

impl Stage {
    /// Does `action` on an OS thread, once the caller has been waiting for a while.
    pub fn later<T: Send + 'static>(
        self,
        action: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let ticks = Arc::new(AtomicU32::new(0));
        let counted = ticks.clone();
        let actor = thread::spawn(move || {
            while counted.load(SeqCst) < TICKS {
                thread::sleep(TICK);
            }
            action()
        });
        let ticker = move || {
            while ticks.fetch_add(1, SeqCst) < TICKS {
                parkway::thread::sleep(TICK);
            }
        };
        match self {
            Self::Os => drop(thread::spawn(ticker)),
            Self::Roaming => drop(anchored(ticker)),
        }
        actor
    }

    /// Makes a call that waits for [`TIMEOUT`].
    #[track_caller]
    pub fn timed<T>(self, call: impl FnOnce() -> T) -> T {
        let measured = || {
            let start = Instant::now();
            (call(), start.elapsed())
        };
        let (result, taken) = if self == Self::Os { measured() } else { off_the_carrier(measured) };
        // The kernel counts a socket's timeout from the last jiffy.
        let slack = Duration::from_millis(if self == Self::Os { 20 } else { 0 });
        assert!(taken + slack >= TIMEOUT, "it took only {taken:?}");
        result
    }
}

pub fn listener() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

pub fn tcp_pair() -> (TcpStream, TcpStream) {
    let listener = listener();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (near, listener.accept().unwrap().0)
}

/// Writes until there is no room for another byte.
pub fn fill(mut socket: &UnixStream) {
    socket.set_nonblocking(true).unwrap();
    while socket.write(&[0; 4096]).is_ok() {}
    socket.set_nonblocking(false).unwrap();
}

/// Bytes in which a piece that is lost, repeated or moved shows.
pub fn pattern(len: usize) -> Vec<u8> {
    let mut bytes: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}

#[track_caller]
pub fn errno<T>(result: io::Result<T>) -> i32 {
    result.err().and_then(|error| error.raw_os_error()).expect("it fails with an error number")
}

/// Makes a call into libc.
macro_rules! c {
    ($function:ident($($argument:expr),*)) => {{
        // SAFETY: each test passes live buffers, with their own lengths.
        let result = unsafe { libc::$function($($argument),*) };
        if result == -1 { Err(std::io::Error::last_os_error()) } else { Ok(result as usize) }
    }};
}
