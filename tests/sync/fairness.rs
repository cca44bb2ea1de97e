//! No waiter starves.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parkway::sync::{Condvar, Mutex, RwLock, Select, Semaphore, mpmc};
use parkway::thread::{self, yield_now};

use crate::harness::{Count, Threads, join_all, leak, on_one_carrier, parked, run};

/// Three threads repeat `hog` until this one has got through `victim` a few times.
fn gets_past(threads: &Threads, hog: impl Fn() + Copy + Send + 'static, victim: impl Fn()) {
    let (done, started) = (leak(AtomicBool::new(false)), Count::new());
    let hogs = threads.fork(3, move |_| {
        started.up();
        while !done.load(Relaxed) {
            hog();
        }
    });
    started.wait_for(3);
    (0..5).for_each(|_| victim());
    done.store(true, Relaxed);
    join_all(hogs);
}

/// On one carrier, others then run only while the lock is held.
fn yield_holding<G>(_guard: G) {
    yield_now();
}

/// Parks five threads in `wait`, then checks that each `release` frees the oldest.
fn serves_in_order(wait: impl Fn() + Copy + Send + 'static, release: impl Fn()) {
    for waiter in [(); 5].map(|()| parked(wait)) {
        release();
        waiter.join().unwrap();
    }
}

cases! {
    fn a_mutex_that_is_always_retaken_comes_round(threads) {
        let mutex = leak(Mutex::new(()));
        gets_past(threads, || yield_holding(mutex.lock()), || yield_holding(mutex.lock()));
    }

    fn a_writer_gets_past_overlapping_readers(threads) {
        let lock = leak(RwLock::new(()));
        gets_past(threads, || yield_holding(lock.read()), || drop(lock.write()));
    }

    fn readers_and_writers_get_past_other_writers(threads) {
        let lock = leak(RwLock::new(()));
        gets_past(threads, || yield_holding(lock.write()), || drop(lock.read()));
        gets_past(threads, || yield_holding(lock.write()), || drop(lock.write()));
    }

    fn a_permit_that_is_always_retaken_comes_round(threads) {
        let semaphore = leak(Semaphore::new(1));
        gets_past(threads, || yield_holding(semaphore.acquire()), || drop(semaphore.acquire()));
    }

    fn a_select_that_is_always_ready_shares_its_carrier(threads) {
        let disconnected = leak(mpmc::channel::<()>().1);
        gets_past(threads, || Select::new().recv(disconnected, drop).wait_timeout(Duration::MAX).unwrap(), yield_now);
    }

    fn a_channel_that_is_always_ready_shares_its_carrier(threads) {
        let (sender, receiver) = leak(mpmc::channel());
        gets_past(threads, || (sender.send(()).unwrap(), receiver.recv().unwrap()).1, yield_now);
    }
}

#[test]
fn waiters_for_a_mutex_get_it_in_order() {
    on_one_carrier(|_| {
        let order = leak(Mutex::new(Vec::new()));
        let guard = order.lock();
        let waiters = [0, 1, 2, 3].map(|me| parked(move || order.lock().unwrap().push(me)));
        // The first is woken, finds the lock retaken, and must keep its place.
        drop(guard);
        yield_holding(order.lock());
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
        assert_eq!(*order.lock().unwrap(), [0, 1, 2, 3]);
    });
}

#[test]
fn a_starving_waiter_that_gives_up_frees_the_mutex() {
    on_one_carrier(|_| {
        let mutex = leak(Mutex::new(()));
        let mut guard = mutex.lock().unwrap();
        let starving = parked(|| mutex.lock_interruptibly().is_err());
        let next = parked(|| mutex.lock().is_ok());
        // Two losses, further apart than its patience.
        for _ in 0..2 {
            drop(guard);
            guard = mutex.try_lock().unwrap();
            yield_now();
            thread::sleep(crate::harness::MOMENT);
        }
        starving.thread().interrupt();
        assert!(starving.join().unwrap());
        drop(guard);
        assert!(next.join().unwrap());
    });
}

#[test]
fn every_other_line_is_served_in_order() {
    on_one_carrier(|_| {
        let (semaphore, mutex, condvar) = leak((Semaphore::new(0), Mutex::new(()), Condvar::new()));
        let (sender, receiver) = leak(mpmc::sync_channel(0));
        let (send, recv) = (|| sender.send(()).unwrap(), || receiver.recv().unwrap());
        serves_in_order(|| semaphore.acquire().forget(), || semaphore.add_permits(1));
        serves_in_order(|| drop(condvar.wait(mutex.lock().unwrap())), || condvar.notify_one());
        serves_in_order(send, recv);
        serves_in_order(recv, send);
    });
}
