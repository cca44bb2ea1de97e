use parkway::thread::{sleep, yield_now};

use super::run;
use super::sync::{Arc, Mutex, TryLockError};
use crate::harness::{Count, MOMENT, OnDrop, fail_holding, join_all, leak};

cases! {
    fn no_update_is_lost_when_holders_yield(threads) {
        let total = leak(Mutex::new(0));
        join_all(threads.fork(6, move |_| {
            for round in 0..2000 {
                let mut total = total.lock().unwrap();
                let before = *total;
                if round % 250 == 0 {
                    yield_now();
                }
                *total = before + 1;
            }
        }));
        assert_eq!(*total.lock().unwrap(), 12_000);
    }

    fn try_lock_fails_only_while_it_is_held(threads) {
        let mutex = leak(Mutex::new(()));
        let would_block = || matches!(mutex.try_lock(), Err(TryLockError::WouldBlock));
        let guard = mutex.try_lock().unwrap();
        assert!(would_block() && threads.spawn(would_block).join());
        drop(guard);
        assert!(!would_block());
    }

    fn polling_lets_the_other_thread_run(threads) {
        let (stage, held) = (leak(Mutex::new(0)), Count::new());
        let holder = threads.spawn(move || {
            let mut guard = stage.lock().unwrap();
            held.up();
            sleep(MOMENT);
            *guard = 1;
            drop(guard);
            sleep(MOMENT);
            *stage.lock().unwrap() = 2;
        });
        held.wait_for(1);
        while stage.try_lock().is_err() {}
        while *stage.lock().unwrap() != 2 {}
        holder.join();
    }

    fn a_panic_poisons_until_cleared(_) {
        let mut mutex = Mutex::new(1);
        fail_holding(|| mutex.lock());
        assert!(mutex.is_poisoned());
        *mutex.lock().unwrap_err().into_inner() += 1;
        assert!(matches!(mutex.try_lock(), Err(TryLockError::Poisoned(_))));
        assert_eq!(*mutex.get_mut().unwrap_err().into_inner(), 2);
        mutex.clear_poison();
        assert_eq!(*mutex.lock().unwrap(), 2);
        fail_holding(|| mutex.try_lock());
        assert_eq!(mutex.into_inner().unwrap_err().into_inner(), 2);
    }

    fn a_waiter_sees_the_poison(threads) {
        let mutex = leak(Mutex::new(()));
        let mut waiter = None;
        fail_holding(|| {
            let guard = mutex.lock();
            waiter = Some(threads.spawn(|| mutex.lock().is_err()));
            sleep(MOMENT);
            guard
        });
        assert!(waiter.unwrap().join());
    }

    fn locking_while_unwinding_poisons_nothing(_) {
        let mutex = Mutex::new(0);
        fail_holding(|| OnDrop(|| *mutex.lock().unwrap() += 1));
        assert_eq!(mutex.into_inner().unwrap(), 1);
    }

    fn the_value_is_dropped_once_even_if_a_guard_is_leaked(_) {
        let drops = Count::new();
        let mutex = Mutex::new(drops.token());
        std::mem::forget(mutex.lock());
        let value = mutex.into_inner();
        assert_eq!(drops.get(), 0);
        drop((value, Mutex::new(drops.token())));
        assert_eq!(drops.get(), 2);
    }

    fn the_value_may_be_unsized(_) {
        let slice: Arc<Mutex<[u8]>> = Arc::new(Mutex::from([1, 2, 3]));
        slice.lock().unwrap().reverse();
        assert_eq!(*slice.lock().unwrap(), [3, 2, 1]);
    }

    fn formatting(_) {
        let mutex = Mutex::<u8>::default();
        assert_eq!(format!("{mutex:?}"), "Mutex { data: 0, poisoned: false, .. }");
        let guard = mutex.lock().unwrap();
        assert_eq!(format!("{guard:?} {guard:>3}"), "0   0");
        assert_eq!(format!("{mutex:?}"), r#"Mutex { data: "<locked>", poisoned: false, .. }"#);
        fail_holding(|| guard);
        assert_eq!(format!("{mutex:?}"), "Mutex { data: 0, poisoned: true, .. }");
    }
}
