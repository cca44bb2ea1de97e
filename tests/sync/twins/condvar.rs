use std::time::{Duration, Instant};

use super::run;
use super::sync::{Condvar, Mutex};
use crate::harness::{AGES, Count, MOMENT, fail_holding, join_all, leak};

cases! {
    fn a_turn_goes_round(threads) {
        let (turn, changed) = leak((Mutex::new(0), Condvar::new()));
        join_all(threads.fork(4, move |me| {
            for _ in 0..100 {
                *changed.wait_while(turn.lock().unwrap(), |turn| *turn % 4 != me).unwrap() += 1;
                changed.notify_all();
            }
        }));
        assert_eq!(*turn.lock().unwrap(), 400);
    }

    fn one_notification_an_item_is_enough(threads) {
        let (items, added) = leak((Mutex::new(0), Condvar::new()));
        let takers = threads.fork(4, move |_| {
            for _ in 0..200 {
                let mut items = items.lock().unwrap();
                while *items == 0 {
                    items = added.wait(items).unwrap();
                }
                *items -= 1;
            }
        });
        for _ in 0..800 {
            *items.lock().unwrap() += 1;
            added.notify_one();
        }
        join_all(takers);
        assert_eq!(*items.lock().unwrap(), 0);
    }

    fn a_timeout_is_never_early_and_relocks(_) {
        let (mutex, condvar) = (Mutex::new(()), Condvar::new());
        for timeout in [Duration::ZERO, Duration::from_micros(50), MOMENT] {
            let (start, guard) = (Instant::now(), mutex.lock().unwrap());
            let (_guard, result) = condvar.wait_timeout_while(guard, timeout, |()| true).unwrap();
            assert!(result.timed_out() && start.elapsed() >= timeout);
            assert!(mutex.try_lock().is_err());
        }
    }

    #[allow(deprecated)]
    fn an_earlier_notification_is_not_kept(_) {
        let (mutex, condvar) = (Mutex::new(()), Condvar::new());
        condvar.notify_one();
        condvar.notify_all();
        let (guard, result) = condvar.wait_timeout(mutex.lock().unwrap(), MOMENT).unwrap();
        assert!(result.timed_out());
        assert!(!condvar.wait_timeout_ms(guard, 1).unwrap().1);
    }

    fn a_notification_ends_a_long_timeout(threads) {
        for timeout in [AGES, Duration::MAX] {
            let (ready, changed) = leak((Mutex::new(false), Condvar::new()));
            let guard = ready.lock().unwrap();
            let notifier = threads.spawn(move || {
                *ready.lock().unwrap() = true;
                changed.notify_one();
            });
            let (guard, result) = changed.wait_timeout_while(guard, timeout, |r| !*r).unwrap();
            assert!(*guard && !result.timed_out());
            notifier.join();
        }
    }

    fn a_condition_that_is_met_never_times_out(_) {
        let (mutex, condvar) = (Mutex::new(()), Condvar::default());
        let outcome = condvar.wait_timeout_while(mutex.lock().unwrap(), Duration::ZERO, |()| false);
        assert_eq!(format!("{:?}", outcome.unwrap().1), "WaitTimeoutResult(false)");
        assert_eq!(format!("{condvar:?}"), "Condvar { .. }");
    }

    fn a_waiter_sees_the_poison(threads) {
        let ((mutex, condvar), locked) = (leak((Mutex::new(()), Condvar::new())), Count::new());
        let waiter = threads.spawn(move || {
            let guard = mutex.lock().unwrap();
            locked.up();
            condvar.wait_while(guard, |()| true).is_err()
        });
        locked.wait_for(1);
        fail_holding(|| (mutex.lock(), condvar.notify_one()));
        assert!(waiter.join());
    }
}
