//! The timed and interruptible twins, one event at a time.

use std::time::{Duration, Instant};

use parkway::sync::mpsc::{self, SendInterruptiblyError, SendTimeoutError};
use parkway::sync::{Condvar, Mutex, RwLock, Select, Semaphore, TryLockError};
use parkway::thread::{self, sleep};

use crate::harness::{
    AGES, MOMENT, fail_holding, join_all, leak, on_one_carrier, on_os_threads, parked, run,
};

fn times_out(call: impl Fn(Duration) -> bool) {
    for timeout in [Duration::ZERO, Duration::from_micros(50), MOMENT] {
        let start = Instant::now();
        assert!(call(timeout) && start.elapsed() >= timeout);
    }
}

fn would_block<G>(result: Result<G, TryLockError<G>>) -> bool {
    matches!(result, Err(TryLockError::WouldBlock))
}

/// `call` waits until it is interrupted, and then fails at once for as long as the flag is set.
fn is_interruptible(call: impl Fn() -> bool + Send + 'static) {
    let waiter = parked(move || call() && call() && thread::is_interrupted());
    waiter.thread().interrupt();
    assert!(waiter.join().unwrap());
}

cases! {
    fn timeouts_are_never_early(_) {
        let (mutex, lock, semaphore) = (Mutex::new(()), RwLock::new(()), Semaphore::new(0));
        let (sender, _receiver) = mpsc::sync_channel(0);
        let guards = (mutex.lock(), lock.write());
        times_out(|timeout| would_block(mutex.lock_timeout(timeout)));
        times_out(|timeout| would_block(lock.read_timeout(timeout)));
        times_out(|timeout| would_block(lock.write_timeout(timeout)));
        times_out(|timeout| semaphore.acquire_timeout(timeout).is_none());
        times_out(|timeout| sender.send_timeout(1, timeout) == Err(SendTimeoutError::Timeout(1)));
        drop(guards);
        let _reader = lock.read_timeout(Duration::ZERO).unwrap();
        times_out(|timeout| would_block(lock.write_timeout(timeout)));
        assert!(lock.try_read().is_ok() && mutex.lock_timeout(Duration::ZERO).is_ok());
    }

    fn a_timed_wait_ends_when_it_can(threads) {
        for timeout in [AGES, Duration::MAX] {
            let (mutex, lock, semaphore) = leak((Mutex::new(()), RwLock::new(()), Semaphore::new(1)));
            let (sender, receiver) = mpsc::sync_channel(0);
            let guards = (mutex.lock(), lock.write(), semaphore.acquire());
            let waiters = threads.fork(5, move |index| match index {
                0 => mutex.lock_timeout(timeout).is_ok(),
                1 => lock.read_timeout(timeout).is_ok(),
                2 => lock.write_timeout(timeout).is_ok(),
                3 => semaphore.acquire_timeout(timeout).is_some(),
                _ => sender.send_timeout((), timeout).is_ok(),
            });
            sleep(MOMENT);
            drop(guards);
            receiver.recv().unwrap();
            assert_eq!(join_all(waiters), [true; 5]);
        }
    }

    fn the_twins_report_poison_and_disconnects(_) {
        let (mutex, lock) = (Mutex::new(()), RwLock::new(()));
        fail_holding(|| (mutex.lock_interruptibly(), lock.write_timeout(AGES)));
        assert!(matches!(mutex.lock_timeout(AGES), Err(TryLockError::Poisoned(_))));
        assert!(matches!(lock.read_timeout(AGES), Err(TryLockError::Poisoned(_))));
        assert!(matches!(mutex.lock_interruptibly(), Ok(Err(_))));
        assert!(matches!(lock.write_interruptibly(), Ok(Err(_))));

        let (sender, receiver) = (mpsc::sync_channel(1).0, mpsc::channel::<()>().1);
        assert_eq!(receiver.recv_interruptibly(), Ok(Err(mpsc::RecvError)));
        assert_eq!(sender.send_interruptibly(1), Err(SendInterruptiblyError::Disconnected(1)));
        let error = sender.send_timeout(2, AGES).unwrap_err();
        assert_eq!(format!("{error:?}"), "SendTimeoutError::Disconnected(..)");
        assert_eq!((error.to_string(), error.into_inner()), (mpsc::SendError(()).to_string(), 2));
    }
}

#[test]
fn an_interrupt_ends_each_interruptible_wait() {
    on_one_carrier(|_| {
        let (mutex, written, read) = leak((Mutex::new(()), RwLock::new(()), RwLock::new(())));
        let guards = (mutex.lock(), written.write(), read.read());
        is_interruptible(|| mutex.lock_interruptibly().is_err());
        is_interruptible(|| written.read_interruptibly().is_err());
        is_interruptible(|| written.write_interruptibly().is_err());
        is_interruptible(|| read.write_interruptibly().is_err());
        drop(guards);
        assert!(written.try_write().is_ok() && read.try_write().is_ok());

        let (condvar, semaphore) = leak((Condvar::new(), Semaphore::new(0)));
        is_interruptible(|| semaphore.acquire_interruptibly().is_err());
        is_interruptible(|| condvar.wait_interruptibly(mutex.lock().unwrap()).unwrap().1.is_err());
        is_interruptible(|| {
            condvar.wait_while_interruptibly(mutex.lock().unwrap(), |()| true).unwrap().1.is_err()
        });

        let (sender, receiver) = leak(parkway::sync::mpmc::sync_channel(0));
        is_interruptible(|| receiver.recv_interruptibly().is_err());
        is_interruptible(|| Select::new().recv(receiver, drop).wait_interruptibly().is_err());
        is_interruptible(|| {
            sender.send_interruptibly(1) == Err(SendInterruptiblyError::Interrupted(1))
        });
        assert!(receiver.try_recv().is_err() && sender.try_send(2).is_err());
    });
}

#[test]
fn an_interrupt_reaches_an_os_thread() {
    on_os_threads(|threads| {
        let (sender, receiver) = mpsc::channel();
        let waiter = threads.spawn(move || {
            sender.send(thread::current()).unwrap();
            Semaphore::new(0).acquire_interruptibly().is_err()
        });
        sleep(MOMENT);
        receiver.recv().unwrap().interrupt();
        assert!(waiter.join());
    });
}

#[test]
fn an_interrupted_thread_takes_nothing_even_if_it_could() {
    on_one_carrier(|_| {
        let (sender, receiver) = mpsc::sync_channel(2);
        sender.send(1).unwrap();
        thread::current().interrupt();
        assert!(Mutex::new(()).lock_interruptibly().is_err());
        assert!(RwLock::new(()).read_interruptibly().is_err());
        assert!(Semaphore::new(1).acquire_interruptibly().is_err());
        assert!(sender.send_interruptibly(2).is_err() && receiver.recv_interruptibly().is_err());
        assert!(Select::new().recv(&receiver, drop).wait_interruptibly().is_err());
        assert_eq!(thread::uninterruptible(|| receiver.recv_interruptibly()), Ok(Ok(1)));
        assert!(receiver.try_recv().is_err());
    });
}

#[test]
fn the_calls_of_std_wait_through_an_interrupt_and_keep_it() {
    on_one_carrier(|_| {
        let (mutex, (sender, receiver)) = (leak(Mutex::new(())), mpsc::channel());
        let guard = mutex.lock();
        let waiter =
            parked(move || (mutex.lock().is_ok(), receiver.recv(), thread::is_interrupted()));
        waiter.thread().interrupt();
        sleep(MOMENT);
        drop(guard);
        sleep(MOMENT);
        sender.send(1).unwrap();
        assert_eq!(waiter.join().unwrap(), (true, Ok(1), true));
    });
}

#[test]
fn a_writer_that_gives_up_lets_in_the_readers_behind_it() {
    on_one_carrier(|_| {
        let lock = leak(RwLock::new(()));
        let _first = lock.read();
        let writer = parked(|| lock.write_interruptibly().is_err());
        let reader = parked(|| lock.read().is_ok());
        writer.thread().interrupt();
        assert!(writer.join().unwrap() && reader.join().unwrap());
    });
}
