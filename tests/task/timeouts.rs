//! `task::timeout`.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use parkway::io::{Interest, wait_ready};
use parkway::net::unix::UnixStream;
use parkway::sync::{Mutex, mpsc};
use parkway::task::{self, Builder, Error, timeout, timeout_at};
use parkway::{pinned, thread};

use crate::limit::{HOUR, everywhere, ms};
use crate::until_interrupted;

fn hang() {
    until_interrupted::<()>().unwrap_err();
}

#[test]
fn it_ends_each_interruptible_wait_and_is_never_early() {
    everywhere(|| {
        let ((socket, _peer), (_sender, receiver)) =
            (UnixStream::pair().unwrap(), mpsc::channel::<()>());
        let lock = Mutex::new(());
        let _held = lock.lock();
        let waits: [&dyn Fn(); 6] = [
            &hang,
            &|| pinned(hang),
            &|| assert!((&socket).read_exact(&mut [0]).is_err()),
            &|| assert!(receiver.recv_interruptibly().is_err()),
            &|| assert!(lock.lock_interruptibly().is_err()),
            &|| {
                while !thread::is_interrupted() {
                    thread::park()
                }
            },
        ];
        for wait in waits {
            let start = Instant::now();
            assert!(timeout(ms(3), wait).is_err());
            assert!(start.elapsed() >= ms(3) && !thread::is_interrupted());
        }
    });
}

#[test]
fn one_that_runs_out_as_the_call_returns_leaves_nothing_behind() {
    everywhere(|| {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        for micros in (0..200).step_by(5).map(Duration::from_micros) {
            let _either = timeout(micros, || thread::sleep_interruptibly(ms(1) / 10));
            assert!(thread::sleep_interruptibly(ms(1) / 5).is_ok());
            near.write_all(b"x").unwrap();
            far.read_exact(&mut [0]).unwrap();
        }
    });
}

#[test]
fn a_value_that_nothing_cut_short_is_returned_however_late() {
    everywhere(|| {
        assert_eq!(timeout(Duration::ZERO, || (thread::sleep(ms(1)), 1).1), Ok(1));
        assert_eq!(timeout(Duration::MAX, || thread::sleep_interruptibly(ms(1)).is_ok()), Ok(true));
        assert!(timeout_at(Instant::now(), hang).is_err());
    });
}

#[test]
fn a_real_interrupt_is_neither_taken_for_it_nor_lost() {
    everywhere(|| {
        assert_eq!(timeout(HOUR, || (thread::current().interrupt(), hang()).1), Ok(()));
        assert!(thread::clear_interrupt());
        assert!(timeout(ms(1), || (hang(), thread::current().interrupt())).is_err());
        assert!(thread::clear_interrupt());
    });
}

#[test]
fn it_cannot_be_cleared_but_can_be_shielded_from() {
    everywhere(|| {
        let outcome = timeout(ms(1), || {
            hang();
            thread::clear_interrupt();
            hang();
            thread::uninterruptible(|| {
                assert!(thread::sleep_interruptibly(ms(1)).is_ok());
                assert!(timeout(ms(1), hang).is_err());
            });
        });
        assert!(outcome.is_err());
    });
}

#[test]
fn of_nested_timeouts_only_the_one_that_ran_out_fails() {
    everywhere(|| {
        assert!(matches!(timeout(HOUR, || timeout(ms(1), hang)), Ok(Err(_))));
        assert!(timeout(ms(1), || assert_eq!(timeout(HOUR, hang), Ok(()))).is_err());
    });
}

#[test]
fn it_cancels_the_scopes_inside_it() {
    everywhere(|| {
        let outcome = timeout(ms(3), || {
            let scope = task::Builder::new().timeout(HOUR);
            let inner = scope.all::<(), _, _>(|scope| scope.fork(until_interrupted));
            assert!(matches!(inner, Err(Error::Interrupted)));
        });
        assert!(outcome.is_err() && !thread::is_interrupted());
    });
}

#[test]
fn the_nearest_and_the_farthest_limits_work_on_a_scope_and_around_a_socket() {
    everywhere(|| {
        let nap = || thread::sleep_interruptibly(ms(1));
        let distant = Instant::now() + Duration::from_secs(1 << 40);
        for far in [Builder::new().timeout(Duration::MAX), Builder::new().deadline(distant)] {
            assert!(far.all(|scope| scope.fork(nap)).is_ok());
        }
        assert_eq!(timeout_at(distant, nap), Ok(Ok(())));
        for near in
            [Builder::new().timeout(Duration::ZERO), Builder::new().deadline(Instant::now())]
        {
            assert!(matches!(near.all(|scope| scope.fork(nap)), Err(Error::TimedOut)));
        }

        let (near, mut far) = UnixStream::pair().unwrap();
        let ready = || wait_ready(&near, Interest::Read, Some(Duration::MAX));
        assert!(timeout(Duration::ZERO, ready).is_err());
        let (is_ready, _) =
            thread::join((|| timeout(Duration::MAX, ready), || (nap(), far.write(b"x"))));
        assert!(is_ready.unwrap().unwrap());
    });
}
