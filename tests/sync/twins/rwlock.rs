use parkway::thread::{sleep, yield_now};

use super::run;
use super::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError};
use crate::harness::{Count, MOMENT, OnDrop, fail_holding, join_all, leak};

cases! {
    fn readers_are_inside_together(threads) {
        let (lock, inside) = (leak(RwLock::new(7)), Count::new());
        let writer = lock.write().unwrap();
        let readers = threads.fork(4, move |_| {
            let value = lock.read().unwrap();
            inside.up();
            inside.wait_for(4);
            *value
        });
        sleep(MOMENT);
        assert_eq!(inside.get(), 0);
        drop(writer);
        assert_eq!(join_all(readers), [7; 4]);
    }

    fn nobody_sees_half_a_write(threads) {
        let lock = leak(RwLock::new((0, 0)));
        join_all(threads.fork(6, move |index| {
            for round in 0..600 {
                let pause = || (round % 50 < 3).then(yield_now);
                if (round + index) % 3 == 0 {
                    let mut pair = lock.write().unwrap();
                    pair.0 += 1;
                    pause();
                    pair.1 += 1;
                } else {
                    let pair = lock.read().unwrap();
                    let first = pair.0;
                    pause();
                    assert_eq!(first, pair.1);
                }
            }
        }));
        assert_eq!(*lock.read().unwrap(), (1200, 1200));
    }

    fn tries_fail_only_on_a_conflict(_) {
        let lock = RwLock::new(());
        let readers = (lock.try_read().unwrap(), lock.try_read().unwrap());
        assert!(matches!(lock.try_write(), Err(TryLockError::WouldBlock)));
        drop(readers);
        let _writer = lock.try_write().unwrap();
        assert!(matches!(lock.try_read(), Err(TryLockError::WouldBlock)));
        assert!(matches!(lock.try_write(), Err(TryLockError::WouldBlock)));
    }

    fn polling_lets_the_other_thread_run(threads) {
        let done = leak(RwLock::new(false));
        let writer = threads.spawn(move || {
            sleep(MOMENT);
            *done.write().unwrap() = true;
        });
        while !*done.read().unwrap() {}
        writer.join();
    }

    fn a_downgrade_lets_no_writer_in(threads) {
        let lock = leak(RwLock::new(0));
        let mut writer = lock.write().unwrap();
        let rivals = threads.fork(3, move |_| *lock.write().unwrap() += 1);
        sleep(MOMENT);
        *writer = 10;
        let reader = RwLockWriteGuard::downgrade(writer);
        sleep(MOMENT);
        assert_eq!(*reader, 10);
        drop(reader);
        join_all(rivals);
        assert_eq!(*lock.read().unwrap(), 13);
    }

    fn a_downgrade_lets_waiting_readers_in(threads) {
        let lock = leak(RwLock::new(1));
        let writer = lock.write().unwrap();
        let readers = threads.fork(3, move |_| *lock.read().unwrap());
        sleep(MOMENT);
        let _reader = RwLockWriteGuard::downgrade(writer);
        assert_eq!(join_all(readers), [1; 3]);
    }

    fn only_a_writer_poisons(_) {
        let mut lock = RwLock::new(1);
        fail_holding(|| lock.read());
        fail_holding(|| RwLockWriteGuard::downgrade(lock.write().unwrap()));
        fail_holding(|| OnDrop(|| *lock.write().unwrap() += 1));
        assert!(!lock.is_poisoned());
        fail_holding(|| lock.write());
        assert_eq!(*lock.read().unwrap_err().into_inner(), 2);
        assert!(lock.write().is_err());
        assert!(lock.get_mut().is_err());
        assert!(matches!(lock.try_read(), Err(TryLockError::Poisoned(_))));
        assert!(matches!(lock.try_write(), Err(TryLockError::Poisoned(_))));
        lock.clear_poison();
        assert_eq!(lock.into_inner().unwrap(), 2);
    }

    fn the_value_may_be_unsized_and_a_read_guard_is_covariant(_) {
        fn shorten<'a>(guard: RwLockReadGuard<'a, [&'static str]>) -> RwLockReadGuard<'a, [&'a str]> {
            guard
        }
        let lock: Arc<RwLock<[&str]>> = Arc::new(RwLock::from(["a", "b"]));
        lock.write().unwrap().reverse();
        assert_eq!(*shorten(lock.read().unwrap()), ["b", "a"]);
    }

    fn formatting(_) {
        let lock = RwLock::<u8>::default();
        let reader = lock.read().unwrap();
        assert_eq!(format!("{lock:?}"), "RwLock { data: 0, poisoned: false, .. }");
        assert_eq!(format!("{reader:?} {reader:>3}"), "0   0");
        drop(reader);
        let writer = lock.write().unwrap();
        assert_eq!(format!("{lock:?}"), "RwLock { data: <locked>, poisoned: false, .. }");
        assert_eq!(format!("{writer:?} {writer:>3}"), "0   0");
        fail_holding(|| writer);
        assert_eq!(format!("{lock:?}"), "RwLock { data: 0, poisoned: true, .. }");
    }
}
