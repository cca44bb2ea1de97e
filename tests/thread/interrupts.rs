//! The interrupt flag, the calls that feel it, and the calls that do not.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fmt, io, panic};

use parkway::thread::{self, Interrupted, State};

use crate::limit::{HOUR, everywhere, ms, on_carriers, until_waiting};

/// Interrupts `wait` once it is waiting, and checks that the flag is still set afterwards.
fn interrupt_during(wait: fn()) {
    let waiter = thread::spawn(move || {
        wait();
        thread::is_interrupted()
    });
    until_waiting(waiter.thread());
    waiter.thread().interrupt();
    assert!(waiter.join().unwrap());
}

#[test]
fn the_flag_stays_until_the_thread_clears_it() {
    everywhere(|| {
        let me = thread::current();
        assert!(!thread::is_interrupted() && !thread::clear_interrupt());
        me.interrupt();
        me.interrupt();
        (0..3).for_each(|_| thread::park());
        assert!(thread::is_interrupted() && me.is_interrupted());
        assert!(!thread::spawn(thread::is_interrupted).join().unwrap());
        assert!(thread::clear_interrupt());
        assert!(!me.is_interrupted() && !thread::clear_interrupt());
    });
}

#[test]
fn an_interrupt_ends_a_park_or_an_interruptible_sleep() {
    everywhere(|| {
        interrupt_during(thread::park);
        interrupt_during(|| thread::park_timeout(HOUR));
        interrupt_during(|| _ = thread::sleep_interruptibly(HOUR).unwrap_err());
        interrupt_during(|| _ = thread::sleep_interruptibly(Duration::MAX).unwrap_err());
    });
}

#[test]
fn an_interrupted_join_gives_the_handle_back() {
    everywhere(|| {
        interrupt_during(|| {
            let handle = thread::spawn(thread::park).join_interruptibly().unwrap_err();
            handle.thread().unpark();
            handle.join().unwrap();
        });
        interrupt_during(|| {
            thread::scope(|scope| {
                scope.spawn(thread::park).join_interruptibly().unwrap_err().thread().unpark();
            });
        });
    });
}

#[test]
fn without_an_interrupt_the_twins_succeed() {
    everywhere(|| {
        let start = Instant::now();
        thread::sleep_interruptibly(ms(2)).unwrap();
        assert!(start.elapsed() >= ms(2));
        assert_eq!(thread::spawn(|| 3).join_interruptibly().unwrap().unwrap(), 3);
    });
}

#[test]
fn sleep_join_and_scope_go_on_waiting() {
    everywhere(|| {
        thread::current().interrupt();
        let start = Instant::now();
        thread::sleep(ms(2));
        thread::spawn(|| thread::sleep(ms(2))).join().unwrap();
        thread::scope(|scope| _ = scope.spawn(|| thread::sleep(ms(2))));
        assert!(start.elapsed() >= ms(6) && thread::is_interrupted());
    });
}

#[test]
fn a_wait_that_does_not_hear_the_interrupt_is_not_woken() {
    on_carriers(1, || {
        let waiter = thread::spawn(|| thread::uninterruptible(thread::park));
        until_waiting(waiter.thread());
        waiter.thread().interrupt();
        assert_eq!(waiter.thread().state(), State::Parked);
        waiter.thread().unpark();
        waiter.join().unwrap();
    });
}

#[test]
fn an_interrupt_is_not_a_permit() {
    everywhere(|| {
        thread::current().interrupt();
        thread::park();
        thread::clear_interrupt();
        let start = Instant::now();
        thread::park_timeout(ms(5));
        assert!(start.elapsed() >= ms(5));

        thread::current().unpark();
        thread::current().interrupt();
        thread::sleep_interruptibly(HOUR).unwrap_err();
        thread::clear_interrupt();
        thread::park();
    });
}

#[test]
fn shields_nest_and_come_down_in_a_panic() {
    everywhere(|| {
        let nap = || thread::sleep_interruptibly(Duration::ZERO);
        thread::current().interrupt();
        thread::uninterruptible(|| {
            thread::uninterruptible(nap).unwrap();
            nap().unwrap();
            assert!(thread::is_interrupted());
        });
        nap().unwrap_err();
        panic::catch_unwind(|| thread::uninterruptible(|| panic!("inside"))).unwrap_err();
        nap().unwrap_err();
    });
}

#[test]
fn a_retry_loop_does_not_starve_its_carrier() {
    on_carriers(1, || {
        thread::current().interrupt();
        let retries: [fn(); 2] = [thread::park, || _ = thread::sleep_interruptibly(HOUR)];
        for retry in retries {
            let done = AtomicBool::new(false);
            thread::scope(|scope| {
                scope.spawn(|| done.store(true, SeqCst));
                while !done.load(SeqCst) {
                    retry();
                }
            });
        }
    });
}

#[test]
fn the_io_error_is_one_that_read_exact_does_not_retry() {
    thread::current().interrupt();
    let error = io::Error::from(thread::sleep_interruptibly(HOUR).unwrap_err());
    assert!(thread::clear_interrupt());
    assert_eq!(error.kind(), io::ErrorKind::Other);
    assert!(error.get_ref().unwrap().is::<Interrupted>());
    assert_eq!(error.to_string(), "the thread was interrupted");
}

#[test]
fn an_io_error_can_be_told_to_be_an_interrupt_however_it_is_wrapped() {
    #[derive(Debug)]
    struct Context(io::Error);

    impl fmt::Display for Context {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("while reading")
        }
    }

    impl Error for Context {
        fn source(&self) -> Option<&(dyn Error + 'static)> {
            Some(&self.0)
        }
    }

    everywhere(|| {
        let (mut socket, _peer) = parkway::net::unix::UnixStream::pair().unwrap();
        thread::current().interrupt();
        let plain = io::Read::read(&mut socket, &mut [0]).unwrap_err();
        assert!(Interrupted::caused(&plain));
        assert!(Interrupted::caused(&io::Error::other(Context(io::Error::other(plain)))));
        for other in [
            io::Error::from_raw_os_error(libc::EINTR),
            io::Error::other("the thread was interrupted"),
            io::Error::other(Context(io::ErrorKind::Interrupted.into())),
        ] {
            assert!(!Interrupted::caused(&other), "{other}");
        }
    });
}
