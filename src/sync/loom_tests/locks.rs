use super::*;
use crate::sync::{Barrier, Condvar, Mutex, Once, RwLock, RwLockWriteGuard, Semaphore};

#[test]
fn a_mutex_excludes_and_wakes_everyone() {
    model(|| {
        let mutex = Arc::new(Mutex::new(Data::default()));
        let others = [(); 2].map(|()| spawn(&mutex, |mutex| mutex.lock().unwrap().bump()));
        mutex.lock().unwrap().bump();
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_eq!(mutex.try_lock().unwrap().get(), 3);
    });
}

/// The holder retakes the lock, so a waiter loses and reserves it, and may then time out.
#[test]
fn a_mutex_waiter_that_times_out_passes_its_turn_on() {
    model(|| {
        let mutex = Arc::new(Mutex::new(Data::default()));
        let guard = mutex.lock().unwrap();
        let hasty = spawn(&mutex, |mutex| mutex.lock_timeout(SOON).map(|data| data.bump()).is_ok());
        let patient = spawn(&mutex, |mutex| mutex.lock().unwrap().bump());
        drop(guard);
        mutex.lock().unwrap().bump();
        let expected = 2 + u32::from(hasty.join().unwrap());
        patient.join().unwrap();
        assert_eq!(mutex.try_lock().unwrap().get(), expected);
    });
}

#[test]
fn a_rwlock_keeps_readers_and_writers_apart() {
    model(|| {
        let lock = Arc::new(RwLock::new(Data::default()));
        let reader = spawn(&lock, |lock| lock.read().unwrap().get());
        let writer = spawn(&lock, |lock| lock.write().unwrap().bump());
        let guard = lock.write().unwrap();
        guard.bump();
        let written = guard.get();
        assert_eq!(RwLockWriteGuard::downgrade(guard).get(), written);
        reader.join().unwrap();
        writer.join().unwrap();
        assert_eq!(lock.try_write().unwrap().get(), 2);
    });
}

#[test]
fn a_writer_that_times_out_reopens_the_rwlock() {
    model(|| {
        let lock = Arc::new(RwLock::new(Data::default()));
        let guard = lock.read().unwrap();
        let writer = spawn(&lock, |lock| lock.write_timeout(SOON).map(|data| data.bump()).is_ok());
        let reader = spawn(&lock, |lock| lock.read().unwrap().get());
        assert_eq!(guard.get(), 0);
        drop(guard);
        let wrote = writer.join().unwrap();
        reader.join().unwrap();
        assert_eq!(lock.try_write().unwrap().get(), u32::from(wrote));
    });
}

#[test]
fn a_reader_that_times_out_is_not_counted() {
    model(|| {
        let lock = Arc::new(RwLock::new(Data::default()));
        let reader = spawn(&lock, |lock| lock.read_timeout(SOON).map(|data| data.get()).ok());
        (0..2).for_each(|_| lock.write().unwrap().bump());
        reader.join().unwrap();
        assert_eq!(lock.try_write().unwrap().get(), 2);
    });
}

#[test]
fn a_condvar_spends_no_notification_on_a_timeout() {
    model(|| {
        let shared = Arc::new((Mutex::new(false), Condvar::new()));
        let hasty = spawn(&shared, |(ready, changed)| {
            let ready = ready.lock().unwrap();
            if !*ready && !changed.wait_timeout(ready, SOON).unwrap().1.timed_out() {
                changed.notify_one();
            }
        });
        let patient = spawn(&shared, |(ready, changed)| {
            drop(changed.wait_while(ready.lock().unwrap(), |ready| !*ready));
        });
        *shared.0.lock().unwrap() = true;
        shared.1.notify_one();
        hasty.join().unwrap();
        patient.join().unwrap();
    });
}

#[test]
fn a_semaphore_loses_no_permit_to_a_timeout() {
    model(|| {
        let shared = Arc::new((Semaphore::new(0), Data::default()));
        let hasty = spawn(&shared, |(it, data)| it.acquire_timeout(SOON).map(|_held| data.bump()));
        let patient = spawn(&shared, |(it, data)| (it.acquire(), data.bump()).1);
        shared.0.add_permits(1);
        let expected = 1 + u32::from(hasty.join().unwrap().is_some());
        patient.join().unwrap();
        assert_eq!((shared.0.available_permits(), shared.1.get()), (1, expected));
    });
}

#[test]
fn a_once_publishes_its_one_run() {
    model(|| {
        let shared = Arc::new((Once::new(), Data::default()));
        let caller = spawn(&shared, |(once, data)| (once.call_once(|| data.bump()), data.get()).1);
        let waiter = spawn(&shared, |(once, data)| (once.wait(), data.get()).1);
        shared.0.call_once(|| shared.1.bump());
        assert_eq!([shared.1.get(), caller.join().unwrap(), waiter.join().unwrap()], [1; 3]);
    });
}

#[test]
fn a_barrier_orders_its_rounds() {
    model(|| {
        let shared = Arc::new((Barrier::new(2), Data::default()));
        let other = spawn(&shared, |(barrier, data)| {
            barrier.wait();
            data.bump();
            barrier.wait().is_leader()
        });
        shared.1.bump();
        shared.0.wait();
        let is_leader = shared.0.wait().is_leader();
        assert_eq!(shared.1.get(), 2);
        assert_ne!(is_leader, other.join().unwrap());
    });
}
