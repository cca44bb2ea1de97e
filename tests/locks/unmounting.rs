//! A thread that waits for one of libc's locks is parked, and the lock's release wakes it.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};

use parkway::thread;

use crate::child;
use crate::limit::{HOUR, Kind, ms, on_kinds, until};
use crate::objects::*;

const WAITERS: usize = 100;

fn on_one_carrier(body: fn()) {
    on_kinds(&Kind::WITH_BLOCKS, 1, body);
}

fn on_os_thread(body: impl FnOnce() + Send + 'static) -> std::thread::JoinHandle<()> {
    parkway::pinned(|| std::thread::spawn(body))
}

fn later(clock: libc::clockid_t) -> libc::timespec {
    moment(now(clock) + HOUR)
}

#[test]
fn on_a_mutex_of_each_type_by_each_call() {
    on_one_carrier(|| {
        let calls: [fn(Mutex) -> c_int; 3] = [
            |it| c!(pthread_mutex_lock(it.get())),
            |it| c!(pthread_mutex_timedlock(it.get(), &later(CLOCK_REALTIME))),
            |it| c!(pthread_mutex_clocklock(it.get(), CLOCK_MONOTONIC, &later(CLOCK_MONOTONIC))),
        ];
        for (mutex, lock) in TYPES.map(mutex_of_type).into_iter().zip(calls.into_iter().cycle()) {
            ok!(pthread_mutex_lock(mutex.get()));
            let waiters =
                parked(WAITERS, move || (lock(mutex), c!(pthread_mutex_unlock(mutex.get()))));
            ok!(pthread_mutex_unlock(mutex.get()));
            assert_eq!(join(waiters), [(0, 0); WAITERS]);
        }
    });
}

#[test]
fn on_a_mutex_that_an_os_thread_releases_by_waiting() {
    static MAY_WAIT: AtomicBool = AtomicBool::new(false);
    on_one_carrier(|| {
        let (mutex, changed, held) = (Mutex::zeroed(), condvar(&[]), semaphore(false));
        let count = Object::<u32>::zeroed();
        MAY_WAIT.store(false, SeqCst);
        let holder = on_os_thread(move || {
            ok!(pthread_mutex_lock(mutex.get()));
            ok!(sem_post(held.get()));
            until(|| MAY_WAIT.load(SeqCst));
            while count.read() < WAITERS as u32 {
                ok!(pthread_cond_wait(changed.get(), mutex.get()));
            }
            ok!(pthread_mutex_unlock(mutex.get()));
        });
        ok!(sem_wait(held.get()));
        let waiters = parked(WAITERS, move || {
            ok!(pthread_mutex_lock(mutex.get()));
            count.add(1);
            ok!(pthread_cond_signal(changed.get()));
            ok!(pthread_mutex_unlock(mutex.get()));
        });
        MAY_WAIT.store(true, SeqCst);
        join(waiters);
        holder.join().unwrap();
    });
}

#[test]
fn on_a_condition_variable_whose_signal_wakes_one() {
    static WOKEN: AtomicU32 = AtomicU32::new(0);
    on_one_carrier(|| {
        let (mutex, changed, waiting) = (Mutex::zeroed(), condvar(&[]), Object::<u32>::zeroed());
        WOKEN.store(0, SeqCst);
        let waiters = parked(WAITERS, move || {
            ok!(pthread_mutex_lock(mutex.get()));
            if waiting.add(1) % 2 == 0 {
                ok!(pthread_cond_wait(changed.get(), mutex.get()));
            } else {
                ok!(pthread_cond_timedwait(changed.get(), mutex.get(), &later(CLOCK_REALTIME)));
            }
            WOKEN.fetch_add(1, SeqCst);
            ok!(pthread_mutex_unlock(mutex.get()));
        });
        // One may have been parked on the mutex.
        until(|| waiting.read() == WAITERS as u32);
        ok!(pthread_mutex_lock(mutex.get()));
        ok!(pthread_mutex_unlock(mutex.get()));
        on_os_thread(move || ok!(pthread_cond_signal(changed.get()))).join().unwrap();
        until(|| WOKEN.load(SeqCst) > 0);
        thread::sleep(ms(5));
        assert_eq!(WOKEN.load(SeqCst), 1);
        ok!(pthread_cond_broadcast(changed.get()));
        ok!(pthread_cond_destroy(changed.get()));
        ok!(munmap(changed.get().cast(), 1));
        join(waiters);
    });
}

#[test]
fn on_a_rwlock_whose_readers_then_hold_it_together() {
    on_one_carrier(|| {
        let (lock, all_in) = (rwlock(&[]), barrier(WAITERS, libc::PTHREAD_PROCESS_PRIVATE));
        ok!(pthread_rwlock_wrlock(lock.get()));
        let writers = parked(WAITERS, move || {
            ok!(pthread_rwlock_wrlock(lock.get()));
            ok!(pthread_rwlock_unlock(lock.get()));
        });
        let readers = parked(WAITERS, move || {
            ok!(pthread_rwlock_rdlock(lock.get()));
            c!(pthread_barrier_wait(all_in.get()));
            ok!(pthread_rwlock_unlock(lock.get()));
        });
        ok!(pthread_rwlock_unlock(lock.get()));
        join(readers);
        join(writers);
    });
}

#[test]
fn on_a_barrier() {
    on_one_carrier(|| {
        let barrier = barrier(WAITERS + 1, libc::PTHREAD_PROCESS_PRIVATE);
        let waiters = parked(WAITERS, move || c!(pthread_barrier_wait(barrier.get())));
        on_os_thread(move || assert_eq!(c!(pthread_barrier_wait(barrier.get())), -1))
            .join()
            .unwrap();
        assert_eq!(join(waiters), [0; WAITERS]);
    });
}

#[test]
fn on_a_routine_that_is_running_once() {
    static MAY_END: AtomicBool = AtomicBool::new(false);
    static RUNS: AtomicU32 = AtomicU32::new(0);

    extern "C" fn routine() {
        until(|| MAY_END.load(SeqCst));
        RUNS.fetch_add(1, SeqCst);
    }

    on_kinds(&[Kind::Roaming], 1, || {
        let once = Object::zeroed();
        let call = move || (c!(pthread_once(once.get(), routine)), RUNS.load(SeqCst));
        let (first, rest) = (parked(1, call), parked(WAITERS, call));
        MAY_END.store(true, SeqCst);
        assert_eq!((join(first), join(rest)), (vec![(0, 1)], vec![(0, 1); WAITERS]));
    });
}

#[test]
fn on_a_semaphore_that_a_signal_handler_posts() {
    // SAFETY: it is initialised before use.
    static mut SEMAPHORE: libc::sem_t = unsafe { std::mem::zeroed() };

    extern "C" fn post(_: c_int) {
        ok!(sem_post(&raw mut SEMAPHORE));
    }

    child::run(|| {
        ok!(sem_init(&raw mut SEMAPHORE, 0, 0));
        c!(signal(SIGUSR1, post as *const () as usize));
        on_one_carrier(|| {
            let waiters = parked(10, || c!(sem_wait(&raw mut SEMAPHORE)));
            (0..10).for_each(|_| ok!(raise(SIGUSR1)));
            assert_eq!(join(waiters), [0; 10]);
        });
    })
    .assert_success();
}

#[test]
fn the_child_of_a_fork_releases_a_mutex_that_threads_are_parked_on() {
    on_one_carrier(|| {
        let mutex: usize =
            Box::into_raw(Box::new(libc::PTHREAD_MUTEX_INITIALIZER)).expose_provenance();
        let mutex = move || std::ptr::with_exposed_provenance_mut(mutex);
        let pass = move || c!(pthread_mutex_lock(mutex())) + c!(pthread_mutex_unlock(mutex()));
        ok!(pthread_mutex_lock(mutex()));
        let waiters = parked(3, pass);
        let child = c!(fork());
        let status = c!(pthread_mutex_unlock(mutex())) + pass();
        if child == 0 {
            c!(_exit(status));
        }
        assert_eq!((exit_code(child), join(waiters)), (0, vec![0; 3]));
    });
}

#[test]
fn a_handler_ends_a_wait_for_a_semaphore_unless_it_restarts() {
    static WAITER: AtomicU64 = AtomicU64::new(0);
    static HANDLED: AtomicU32 = AtomicU32::new(0);

    extern "C" fn count(_: c_int) {
        HANDLED.fetch_add(1, SeqCst);
    }

    child::run(|| {
        on_one_carrier(|| {
            for (flags, expected) in [(0, libc::EINTR), (libc::SA_RESTART, 0)] {
                // SAFETY: zeroes are a valid action.
                let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
                (action.sa_sigaction, action.sa_flags) = (count as *const () as usize, flags);
                ok!(sigaction(SIGUSR1, &action, std::ptr::null_mut()));
                let semaphore = semaphore(false);
                let waiters = parked(1, move || {
                    WAITER.store(c!(pthread_self()), SeqCst);
                    status(c!(sem_wait(semaphore.get())))
                });
                ok!(pthread_kill(WAITER.load(SeqCst), SIGUSR1));
                until(|| HANDLED.swap(0, SeqCst) == 1);
                until(|| flags != 0 || waiters[0].is_finished());
                ok!(sem_post(semaphore.get()));
                assert_eq!(join(waiters), [expected]);
            }
        });
    })
    .assert_success();
}
