use std::time::Duration;

use parkway::sync::{Arc, Semaphore};
use parkway::thread::yield_now;

use crate::harness::{Count, fail_holding, join_all, leak, run};

cases! {
    fn no_more_are_inside_than_there_are_permits(threads) {
        let (semaphore, inside) = (leak(Semaphore::new(3)), Count::new());
        join_all(threads.fork(8, move |_| {
            for _ in 0..50 {
                let _permit = semaphore.acquire();
                assert!(inside.up() <= 3);
                yield_now();
                inside.down();
            }
        }));
        assert_eq!(semaphore.available_permits(), 3);
    }

    fn added_permits_go_to_waiters_first(threads) {
        let semaphore = leak(Semaphore::new(0));
        let waiters = threads.fork(3, move |_| semaphore.acquire().forget());
        semaphore.add_permits(5);
        join_all(waiters);
        assert_eq!(format!("{semaphore:?}"), "Semaphore { permits: 2, .. }");
        semaphore.add_permits(usize::MAX);
        assert_eq!(semaphore.available_permits(), usize::MAX);
    }

    fn an_owned_permit_moves_into_a_thread_and_keeps_its_semaphore_alive(threads) {
        let semaphore = Arc::new(Semaphore::new(4));
        let permits = [
            semaphore.acquire_owned(),
            semaphore.try_acquire_owned().unwrap(),
            semaphore.acquire_owned_timeout(Duration::MAX).unwrap(),
        ];
        semaphore.acquire_owned_interruptibly().unwrap().forget();
        assert!(semaphore.try_acquire_owned().is_none());
        assert!(semaphore.acquire_owned_timeout(Duration::from_millis(1)).is_none());
        let giver = threads.spawn(move || drop(permits));
        let last = semaphore.acquire_owned();
        giver.join();
        assert_eq!(semaphore.available_permits(), 2);

        let weak = Arc::downgrade(&semaphore);
        drop(semaphore);
        assert_eq!(weak.strong_count(), 1);
        drop(last);
        assert_eq!(weak.strong_count(), 0);
    }

    fn a_permit_comes_back_from_a_panic_or_another_thread(threads) {
        let semaphore = leak(Semaphore::new(1));
        fail_holding(|| semaphore.acquire());
        let permit = semaphore.try_acquire().unwrap();
        assert!(semaphore.try_acquire().is_none());
        threads.spawn(|| drop(permit)).join();
        assert_eq!(semaphore.available_permits(), 1);
    }
}
