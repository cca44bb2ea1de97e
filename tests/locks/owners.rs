//! Mutexes whose owner the kernel knows: robust ones, and those that inherit a priority.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use libc::{ENOTRECOVERABLE, EOWNERDEAD, EPERM, PTHREAD_MUTEX_ROBUST, PTHREAD_PRIO_INHERIT};
use parkway::thread;

use crate::limit::{Kind, ms, on_kinds, until};
use crate::objects::*;

fn roaming(body: fn()) {
    on_kinds(&[Kind::Roaming], 2, body);
}

fn robust() -> Mutex {
    mutex(&[(libc::pthread_mutexattr_setrobust, PTHREAD_MUTEX_ROBUST)])
}

fn both_kinds() -> [Mutex; 2] {
    [robust(), mutex(&[(libc::pthread_mutexattr_setprotocol, PTHREAD_PRIO_INHERIT)])]
}

#[test]
fn they_exclude_across_waits_and_refuse_a_stranger() {
    roaming(|| {
        for mutex in both_kinds() {
            let count = Object::<u32>::zeroed();
            let work = move || {
                for _ in 0..5 {
                    ok!(pthread_mutex_lock(mutex.get()));
                    let before = count.read();
                    let stranger = thread::spawn(move || c!(pthread_mutex_unlock(mutex.get())));
                    assert_eq!(stranger.join().unwrap(), EPERM);
                    assert_eq!(count.add(1), before + 1);
                    ok!(pthread_mutex_unlock(mutex.get()));
                }
            };
            join((0..4).map(|_| thread::spawn(work)).collect());
            assert_eq!(count.read(), 20);
        }
    });
}

#[test]
fn they_work_with_a_condition_variable() {
    roaming(|| {
        for mutex in both_kinds() {
            let (changed, turn) = (condvar(&[]), Object::<u32>::zeroed());
            let play = move |me| {
                ok!(pthread_mutex_lock(mutex.get()));
                let past = moment(ms(0));
                assert_eq!(
                    c!(pthread_cond_timedwait(changed.get(), mutex.get(), &past)),
                    libc::ETIMEDOUT
                );
                for _ in 0..10 {
                    while turn.read() % 3 != me {
                        ok!(pthread_cond_wait(changed.get(), mutex.get()));
                    }
                    turn.add(1);
                    ok!(pthread_cond_broadcast(changed.get()));
                }
                ok!(pthread_mutex_unlock(mutex.get()));
            };
            join((0..3).map(|me| thread::spawn(move || play(me))).collect());
        }
    });
}

#[test]
#[cfg_attr(parkway_emulated, ignore = "QEMU has no robust lists")]
fn the_end_of_a_virtual_thread_is_its_death() {
    static IS_HELD: AtomicBool = AtomicBool::new(false);
    roaming(|| {
        let mutex = robust();
        let owner = thread::spawn(move || {
            ok!(pthread_mutex_lock(mutex.get()));
            IS_HELD.store(true, SeqCst);
            thread::sleep(ms(20));
        });
        until(|| IS_HELD.load(SeqCst));
        assert_eq!(c!(pthread_mutex_lock(mutex.get())), EOWNERDEAD);
        ok!(pthread_mutex_consistent(mutex.get()));
        ok!(pthread_mutex_unlock(mutex.get()));
        owner.join().unwrap();

        thread::spawn(move || ok!(pthread_mutex_trylock(mutex.get()))).join().unwrap();
        assert_eq!(c!(pthread_mutex_trylock(mutex.get())), EOWNERDEAD, "it is dead once joined");
        ok!(pthread_mutex_unlock(mutex.get()));
        assert_eq!(c!(pthread_mutex_lock(mutex.get())), ENOTRECOVERABLE);
    });
}

#[test]
fn a_thread_that_has_let_go_unmounts_again() {
    roaming(|| {
        for mutex in both_kinds() {
            let gate = &*Box::leak(Box::new(parkway::sync::Barrier::new(51)));
            let threads = parked(50, move || {
                ok!(pthread_mutex_lock(mutex.get()));
                assert_eq!(c!(pthread_mutex_trylock(mutex.get())), libc::EBUSY);
                ok!(pthread_mutex_unlock(mutex.get()));
                gate.wait();
            });
            gate.wait();
            join(threads);
        }
    });
}

/// Whether it can be taken depends on the caller's scheduling policy.
#[test]
fn one_that_protects_a_priority_answers_as_on_an_os_thread() {
    fn pass() -> [i32; 2] {
        let mutex = mutex(&[(libc::pthread_mutexattr_setprotocol, libc::PTHREAD_PRIO_PROTECT)]);
        let locked = c!(pthread_mutex_lock(mutex.get()));
        thread::yield_now();
        [locked, if locked == 0 { c!(pthread_mutex_unlock(mutex.get())) } else { 0 }]
    }

    let on_virtual_thread = crate::limit::limited(|| Kind::Roaming.runtime(1).run(pass));
    assert_eq!(on_virtual_thread, crate::limit::limited(pass));
}
