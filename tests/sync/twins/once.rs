use parkway::thread::sleep;

use super::run;
use super::sync::{LazyLock, Once, OnceLock};
use crate::harness::{Count, MOMENT, fail, join_all, leak, panics};

cases! {
    fn one_closure_runs_and_all_wait_for_it(threads) {
        let (once, runs) = (leak(Once::new()), Count::new());
        let seen = threads.fork(6, move |index| {
            match index % 3 {
                0 => once.wait(),
                _ => once.call_once(|| {
                    sleep(MOMENT);
                    runs.up();
                }),
            }
            (once.is_completed(), runs.get())
        });
        assert_eq!(join_all(seen), [(true, 1); 6]);
    }

    fn a_panic_poisons_a_once_until_it_is_forced(_) {
        let once = Once::new();
        assert!(panics(|| once.call_once(|| fail())));
        assert!(panics(|| once.call_once(|| ())) && panics(|| once.wait()));
        assert!(!once.is_completed());
        let mut state = String::new();
        once.call_once_force(|seen| state = format!("{seen:?} {}", seen.is_poisoned()));
        assert_eq!(state, "OnceState { poisoned: true } true");
        once.call_once(|| unreachable!());
    }

    fn a_panic_passes_the_turn_to_a_waiter_that_forces(threads) {
        let (once, mut waiters) = (leak(Once::new()), Vec::new());
        assert!(panics(|| once.call_once(|| {
            waiters.push(threads.spawn(|| once.wait_force()));
            waiters.push(threads.spawn(|| once.call_once_force(|s| assert!(s.is_poisoned()))));
            sleep(MOMENT);
            fail()
        })));
        join_all(waiters);
        assert!(once.is_completed());
    }

    fn all_get_the_one_value_of_a_once_lock(threads) {
        let cell = leak(OnceLock::new());
        let seen = join_all(threads.fork(6, move |index| match index % 3 {
            0 => *cell.wait(),
            _ => *cell.get_or_init(|| {
                sleep(MOMENT);
                index
            }),
        }));
        assert_eq!(seen, [*cell.get().unwrap(); 6]);
    }

    fn a_once_lock_outlives_a_panic_and_can_be_emptied(_) {
        let mut cell = OnceLock::new();
        assert!(panics(|| cell.get_or_init(|| fail())));
        assert_eq!((cell.get(), cell.set(1), cell.set(2)), (None, Ok(()), Err(2)));
        *cell.get_mut().unwrap() += 10;
        assert_eq!(cell.clone(), OnceLock::from(11));
        assert_eq!((cell.take(), cell.take()), (Some(11), None));
        assert_eq!(cell.clone(), OnceLock::default());
        assert_eq!(*cell.get_or_init(|| 3), 3);
        assert_eq!(cell.into_inner(), Some(3));
        assert_eq!(OnceLock::from(4).set(5), Err(5));
    }

    fn polling_a_once_lock_sees_it_set(threads) {
        let cell = leak(OnceLock::new());
        let setter = threads.spawn(|| cell.set(7).unwrap());
        while cell.get().is_none() {}
        setter.join();
    }

    fn a_lazy_lock_is_made_once(threads) {
        let runs = Count::new();
        let lazy = leak(LazyLock::new(move || {
            sleep(MOMENT);
            runs.up()
        }));
        assert_eq!(LazyLock::get(lazy), None);
        assert_eq!(join_all(threads.fork(4, move |_| **lazy)), [1; 4]);
        assert_eq!(LazyLock::get(lazy), Some(&1));
    }

    fn a_lazy_lock_can_be_changed_or_poisoned(_) {
        let mut lazy = LazyLock::<u8>::default();
        assert_eq!(LazyLock::get_mut(&mut lazy), None);
        *lazy += 1;
        *LazyLock::force_mut(&mut lazy) += 1;
        assert_eq!(*LazyLock::force(&lazy), 2);
        let broken = LazyLock::<u8>::new(|| fail());
        assert!(panics(|| *broken) && panics(|| *broken));
    }

    fn values_and_unused_initializers_are_dropped_once(_) {
        let drops = Count::new();
        let token = drops.token();
        drop(LazyLock::new(move || token));
        LazyLock::force(&LazyLock::new(|| drops.token()));
        drop(OnceLock::from(drops.token()));
        assert_eq!(drops.get(), 3);
    }

    fn a_once_lock_may_outlive_what_it_borrows(_) {
        let cell = OnceLock::new();
        let text = String::from("short-lived");
        assert_eq!(cell.set(&text), Ok(()));
    }

    fn formatting(_) {
        let all = (Once::new(), OnceLock::new(), LazyLock::new(|| 2));
        assert_eq!(format!("{all:?}"), "(Once { .. }, OnceLock(<uninit>), LazyLock(<uninit>))");
        all.1.set(*all.2 - 1).unwrap();
        assert_eq!(format!("{all:?}"), "(Once { .. }, OnceLock(1), LazyLock(2))");
    }
}
