//! What libc promises of its locks holds for every kind of caller, alone or mixed, with `intercept`
//! and without.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, EDEADLK, EINVAL, EPERM, ETIMEDOUT};
use libc::{PTHREAD_PROCESS_PRIVATE, PTHREAD_PROCESS_SHARED, clockid_t, timespec};
use parkway::thread;

use crate::limit::{Kind, ms, on_kinds, with_own_thread_locals};
use crate::objects::*;

const CROWD: usize = 8;
const ROUNDS: u32 = 200;

/// Runs `body` on virtual threads, pinned ones and OS threads at once. Each is given its number.
fn mixed(body: impl Fn(usize) + Copy + Send + 'static) {
    let virtual_threads = (0..CROWD - 3).map(|number| thread::spawn(move || body(number)));
    let mut threads: Vec<_> = virtual_threads.collect();
    threads.push(thread::spawn(move || parkway::pinned(|| body(CROWD - 3))));
    let real =
        [1, 2].map(|back| parkway::pinned(|| std::thread::spawn(move || body(CROWD - back))));
    join(threads);
    real.into_iter().for_each(|thread| thread.join().unwrap());
}

fn roaming(body: fn()) {
    on_kinds(&[Kind::Roaming], 2, body);
}

#[test]
fn a_mutex_excludes() {
    roaming(|| {
        for mutex in TYPES.map(mutex_of_type) {
            let count = Object::<u32>::zeroed();
            mixed(move |_| {
                for round in 0..ROUNDS {
                    ok!(pthread_mutex_lock(mutex.get()));
                    let before = count.read();
                    if round % 16 == 0 {
                        thread::yield_now();
                    }
                    assert_eq!(count.add(1), before + 1);
                    ok!(pthread_mutex_unlock(mutex.get()));
                }
            });
            assert_eq!(count.read(), CROWD as u32 * ROUNDS);
            ok!(pthread_mutex_destroy(mutex.get()));
        }
    });
}

/// Each release is the one inside a wait, so one that woke nobody would stop the ring.
#[test]
fn a_turn_goes_round_by_a_condition_variable() {
    roaming(|| {
        let (mutex, changed, turn) = (Mutex::zeroed(), Object::zeroed(), Object::<u32>::zeroed());
        mixed(move |me| {
            ok!(pthread_mutex_lock(mutex.get()));
            for _ in 0..ROUNDS / 4 {
                while turn.read() as usize % CROWD != me {
                    ok!(pthread_cond_wait(changed.get(), mutex.get()));
                }
                turn.add(1);
                ok!(pthread_cond_broadcast(changed.get()));
            }
            ok!(pthread_mutex_unlock(mutex.get()));
        });
        ok!(pthread_cond_destroy(changed.get()));
        ok!(pthread_mutex_destroy(mutex.get()));
    });
}

#[test]
fn no_signal_is_lost() {
    roaming(|| {
        let (mutex, filled) = (Mutex::zeroed(), condvar(&[]));
        let [made, taken] = [(); 2].map(|()| Object::<u32>::zeroed());
        mixed(move |me| {
            for _ in 0..ROUNDS {
                ok!(pthread_mutex_lock(mutex.get()));
                if me % 2 == 0 {
                    made.add(1);
                    ok!(pthread_cond_signal(filled.get()));
                } else {
                    while made.read() == taken.read() {
                        ok!(pthread_cond_wait(filled.get(), mutex.get()));
                    }
                    taken.add(1);
                }
                ok!(pthread_mutex_unlock(mutex.get()));
                thread::yield_now();
            }
        });
    });
}

#[test]
fn a_writer_excludes_whichever_side_is_preferred() {
    roaming(|| {
        for kind in 0..3 {
            let lock = rwlock(&[(libc::pthread_rwlockattr_setkind_np, kind)]);
            let count = Object::<u32>::zeroed();
            mixed(move |_| {
                for _ in 0..ROUNDS / 4 {
                    ok!(pthread_rwlock_wrlock(lock.get()));
                    count.add(1);
                    thread::yield_now();
                    count.add(1);
                    ok!(pthread_rwlock_unlock(lock.get()));
                    ok!(pthread_rwlock_rdlock(lock.get()));
                    let before = count.read();
                    thread::yield_now();
                    assert_eq!((count.read(), before % 2), (before, 0));
                    ok!(pthread_rwlock_unlock(lock.get()));
                }
            });
            assert_eq!(count.read(), CROWD as u32 * ROUNDS / 2);
        }
    });
}

#[test]
fn each_post_lets_one_wait_end() {
    roaming(|| {
        let semaphore = semaphore(false);
        mixed(move |me| {
            for _ in 0..ROUNDS {
                if me % 2 == 0 {
                    ok!(sem_wait(semaphore.get()));
                } else {
                    ok!(sem_post(semaphore.get()));
                    thread::yield_now();
                }
            }
        });
        assert_eq!(status(c!(sem_trywait(semaphore.get()))), libc::EAGAIN);
    });
}

#[test]
fn a_barrier_has_one_leader_a_round_who_may_destroy_it() {
    static ARRIVALS: AtomicU32 = AtomicU32::new(0);
    roaming(|| {
        for sharing in [PTHREAD_PROCESS_PRIVATE, PTHREAD_PROCESS_SHARED] {
            let (barrier, leaders) = (barrier(CROWD, sharing), Object::<u32>::zeroed());
            ARRIVALS.store(0, SeqCst);
            mixed(move |_| {
                for round in 1..=20 {
                    ARRIVALS.fetch_add(1, SeqCst);
                    let status = c!(pthread_barrier_wait(barrier.get()));
                    assert!(ARRIVALS.load(SeqCst) >= round * CROWD as u32);
                    if status == libc::PTHREAD_BARRIER_SERIAL_THREAD && leaders.add(1) == 20 {
                        ok!(pthread_barrier_destroy(barrier.get()));
                        c!(memset(barrier.get().cast(), 0x55, size_of::<pthread_barrier_t>()));
                    }
                }
            });
            assert_eq!(leaders.read(), 20);
        }
        assert_eq!(c!(pthread_barrier_init(Object::zeroed().get(), std::ptr::null(), 0)), EINVAL);
    });
}

#[test]
fn a_timed_wait_is_never_early_and_refuses_a_bad_time() {
    fn check(clock: clockid_t, wait: impl Fn(*const timespec) -> c_int) {
        let end = now(clock) + ms(3);
        assert_eq!(wait(&moment(end)), ETIMEDOUT);
        assert!(now(clock) >= end);
        assert_eq!(wait(&moment(ms(0))), ETIMEDOUT);
        assert_eq!(wait(&timespec { tv_sec: -1, tv_nsec: 0 }), ETIMEDOUT);
        assert_eq!(wait(&timespec { tv_sec: 1, tv_nsec: 1_000_000_000 }), EINVAL);
    }

    with_own_thread_locals(|| {
        let (taken, lock, empty) = (Mutex::zeroed(), rwlock(&[]), semaphore(false));
        ok!(pthread_mutex_lock(taken.get()));
        ok!(pthread_rwlock_wrlock(lock.get()));
        let waiter = thread::spawn(move || {
            let (taken, lock, empty) = (taken.get(), lock.get(), empty.get());
            let (own, plain) =
                (mutex_of_type(libc::PTHREAD_MUTEX_ERRORCHECK).get(), condvar(&[]).get());
            let steady = condvar(&[(libc::pthread_condattr_setclock, CLOCK_MONOTONIC)]).get();
            ok!(pthread_mutex_lock(own));
            check(CLOCK_REALTIME, |end| c!(pthread_mutex_timedlock(taken, end)));
            check(CLOCK_REALTIME, |end| c!(pthread_rwlock_timedrdlock(lock, end)));
            check(CLOCK_REALTIME, |end| c!(pthread_rwlock_timedwrlock(lock, end)));
            check(CLOCK_REALTIME, |end| status(c!(sem_timedwait(empty, end))));
            check(CLOCK_REALTIME, |end| c!(pthread_cond_timedwait(plain, own, end)));
            check(CLOCK_MONOTONIC, |end| c!(pthread_cond_timedwait(steady, own, end)));
            for clock in [CLOCK_REALTIME, CLOCK_MONOTONIC] {
                check(clock, |end| c!(pthread_mutex_clocklock(taken, clock, end)));
                check(clock, |end| c!(pthread_rwlock_clockrdlock(lock, clock, end)));
                check(clock, |end| c!(pthread_rwlock_clockwrlock(lock, clock, end)));
                check(clock, |end| status(c!(sem_clockwait(empty, clock, end))));
                check(clock, |end| c!(pthread_cond_clockwait(plain, own, clock, end)));
            }
            assert_eq!(
                c!(pthread_cond_clockwait(plain, own, CLOCK_BOOTTIME, &moment(ms(0)))),
                EINVAL
            );
            ok!(pthread_mutex_unlock(own));
        });
        waiter.join().unwrap();
    });
}

#[test]
fn a_lock_knows_its_owner() {
    with_own_thread_locals(|| {
        let (checked, lock) = (mutex_of_type(libc::PTHREAD_MUTEX_ERRORCHECK), rwlock(&[]));
        let recursive = mutex_of_type(libc::PTHREAD_MUTEX_RECURSIVE);
        assert_eq!(c!(pthread_cond_wait(condvar(&[]).get(), checked.get())), EPERM);
        ok!(pthread_mutex_lock(checked.get()));
        ok!(pthread_mutex_lock(recursive.get()));
        ok!(pthread_rwlock_wrlock(lock.get()));
        let others =
            move || [checked, recursive].map(|mutex| c!(pthread_mutex_unlock(mutex.get())));
        assert_eq!(thread::spawn(others).join().unwrap(), [EPERM; 2]);
        assert_eq!(c!(pthread_mutex_lock(checked.get())), EDEADLK);
        assert_eq!(c!(pthread_rwlock_rdlock(lock.get())), EDEADLK);
        assert_eq!(c!(pthread_rwlock_wrlock(lock.get())), EDEADLK);
        ok!(pthread_mutex_lock(recursive.get()));
        assert_eq!([(); 3].map(|()| c!(pthread_mutex_unlock(recursive.get()))), [0, 0, EPERM]);
    });
}

#[test]
fn another_process_wakes_a_waiter_on_a_shared_object() {
    roaming(|| {
        let mutex = mutex(&[(libc::pthread_mutexattr_setpshared, PTHREAD_PROCESS_SHARED)]);
        let changed = condvar(&[(libc::pthread_condattr_setpshared, PTHREAD_PROCESS_SHARED)]);
        let lock = rwlock(&[(libc::pthread_rwlockattr_setpshared, PTHREAD_PROCESS_SHARED)]);
        let (held, done) = (semaphore(true), Object::<u32>::zeroed());
        let both = barrier(2, PTHREAD_PROCESS_SHARED);
        let child = c!(fork());
        if child == 0 {
            let nap = || std::thread::sleep(ms(20));
            c!(pthread_mutex_lock(mutex.get()));
            c!(pthread_rwlock_wrlock(lock.get()));
            nap();
            c!(sem_post(held.get()));
            nap();
            c!(pthread_rwlock_unlock(lock.get()));
            nap();
            c!(pthread_mutex_unlock(mutex.get()));
            nap();
            c!(pthread_mutex_lock(mutex.get()));
            done.add(1);
            c!(pthread_cond_signal(changed.get()));
            c!(pthread_mutex_unlock(mutex.get()));
            nap();
            c!(pthread_barrier_wait(both.get()));
            c!(_exit(0));
        }
        ok!(sem_wait(held.get()));
        ok!(pthread_rwlock_rdlock(lock.get()));
        ok!(pthread_mutex_lock(mutex.get()));
        while done.read() == 0 {
            ok!(pthread_cond_wait(changed.get(), mutex.get()));
        }
        ok!(pthread_mutex_unlock(mutex.get()));
        c!(pthread_barrier_wait(both.get()));
        assert_eq!(exit_code(child), 0);
    });
}

#[test]
fn an_os_thread_can_be_cancelled_in_a_wait() {
    let cancel: extern "C" fn(c_int) -> c_int = function("cancel.c", c"cancel");
    assert_eq!(crate::limit::limited(move || [cancel(0), cancel(1)]), [1, 1]);
}
