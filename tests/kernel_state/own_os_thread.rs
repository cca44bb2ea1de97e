//! Changes that cannot be undone, for which a thread gets an OS thread to itself.

use std::mem;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parkway::{Runtime, thread};

use crate::limit::{self, Kind, limited, until};
use crate::{Bystander, alone, child, os_thread, stays_its_own, unmounts, wait_in_every_way};

fn niceness() -> i32 {
    unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) }
}

/// A policy, unlike a nice value, has room to change whatever the tests were started with.
fn policy() -> i32 {
    unsafe { libc::sched_getscheduler(0) }
}

fn batch(id: i32) {
    assert_eq!(unsafe { libc::sched_setscheduler(id, libc::SCHED_BATCH, &mem::zeroed()) }, 0);
}

fn is_confined() -> bool {
    unsafe { libc::prctl(libc::PR_GET_NO_NEW_PRIVS, 0_usize, 0_usize, 0_usize, 0_usize) == 1 }
}

fn timer_slack() -> i32 {
    unsafe { libc::prctl(libc::PR_GET_TIMERSLACK) }
}

#[test]
fn a_change_is_the_threads_own_however_it_is_made() {
    alone(|| {
        stays_its_own(|| batch(0), policy);
        stays_its_own(|| batch(unsafe { libc::gettid() }), policy);
        stays_its_own(|| parkway::pinned(|| batch(unsafe { libc::gettid() })), policy);
        stays_its_own(|| parkway::blocking(|| batch(0)), policy);
        let by_number = || unsafe {
            let priority: libc::sched_param = mem::zeroed();
            libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_BATCH, &priority);
        };
        stays_its_own(by_number, policy);
    });
}

#[test]
fn each_kind_of_state_is_the_threads_own() {
    alone(|| {
        if niceness() < 19 {
            stays_its_own(|| assert!(unsafe { libc::nice(1) } == niceness()), niceness);
        }
        stays_its_own(
            || _ = unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 777_usize) },
            timer_slack,
        );
        let cpus = || unsafe {
            let mut cpus = mem::zeroed();
            assert_eq!(libc::sched_getaffinity(0, size_of_val(&cpus), &mut cpus), 0);
            libc::CPU_COUNT(&cpus)
        };
        let keep_to_one = || unsafe {
            let mut cpus = mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut cpus);
            let status =
                libc::pthread_setaffinity_np(libc::pthread_self(), size_of_val(&cpus), &cpus);
            assert_eq!(status, 0);
        };
        if cpus() > 1 {
            stays_its_own(keep_to_one, cpus);
        }
        let move_away = || {
            assert_eq!(unsafe { libc::unshare(libc::CLONE_FS) }, 0);
            std::env::set_current_dir("/").unwrap();
        };
        stays_its_own(move_away, || std::env::current_dir().unwrap());
    });
}

#[test]
fn a_thread_that_confines_itself_does_not_escape() {
    const MAKE_DIRECTORY: u64 = 1 << 7;
    fn rules() -> libc::c_long {
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, &MAKE_DIRECTORY, 8, 0) }
    }
    fn can_make_directory() -> bool {
        let name = format!("parkway-{}-{}", std::process::id(), thread::current().id().as_u64());
        let path = std::env::temp_dir().join(name);
        std::fs::create_dir(&path).and_then(|()| std::fs::remove_dir(&path)).is_ok()
    }
    alone(|| {
        let confine = || unsafe {
            assert_eq!(
                libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize),
                0
            );
            let has_landlock = libc::syscall(libc::SYS_landlock_restrict_self, rules(), 0) == 0;
            let read = || (is_confined(), can_make_directory());
            let grandchild = move || Kind::Roaming.builder().spawn(read).unwrap().join().unwrap();
            assert_eq!(thread::spawn(grandchild).join().unwrap(), (true, !has_landlock));
        };
        // A machine may have no Landlock, and may have started the tests without new privileges.
        if rules() >= 0 || !is_confined() {
            stays_its_own(confine, || (is_confined(), can_make_directory()));
        }
    });
}

#[test]
fn the_os_thread_runs_blocking_in_place_and_ends_with_its_thread() {
    alone(|| {
        let bound = thread::spawn(|| {
            batch(0);
            let own = os_thread();
            wait_in_every_way();
            assert!(!unmounts() && parkway::blocking(os_thread) == own && os_thread() == own);
            own
        });
        let own = bound.join().unwrap();
        until(|| !Path::new(&format!("/proc/self/task/{own}")).exists());
        assert!(unmounts());
    });
}

#[test]
fn asking_costs_no_os_thread() {
    alone(|| {
        let other = Bystander::new();
        let (mut found, mut priority) = (-1, unsafe { mem::zeroed() });
        assert_eq!(
            unsafe { libc::pthread_getschedparam(other.pthread(), &mut found, &mut priority) },
            0
        );
        assert_eq!((found, unsafe { libc::nice(0) }), (policy(), niceness()));
        assert!(timer_slack() > 0 && unmounts() && other.ask(unmounts));
    });
}

#[test]
fn a_thread_can_change_another_that_is_parked_or_running() {
    fn change(thread: libc::pthread_t) {
        let (mut found, mut priority) = (-1, unsafe { mem::zeroed() });
        assert_eq!(unsafe { libc::pthread_setschedparam(thread, libc::SCHED_BATCH, &priority) }, 0);
        assert_eq!(unsafe { libc::pthread_getschedparam(thread, &mut found, &mut priority) }, 0);
        assert_eq!(found, libc::SCHED_BATCH);
    }
    alone(|| {
        let before = policy();
        let parked = Bystander::new();
        change(parked.pthread());
        assert_eq!(parked.ask(|| (wait_in_every_way(), policy()).1), libc::SCHED_BATCH);
        for yields in [false, true] {
            let running = thread::spawn(move || {
                let (me, done) =
                    (unsafe { libc::pthread_self() } as usize, Arc::new(AtomicBool::new(false)));
                let set = done.clone();
                let outsider =
                    std::thread::spawn(move || (change(me as _), set.store(true, SeqCst)));
                limit::hog_until(|| (yields.then(thread::yield_now), done.load(SeqCst)).1);
                wait_in_every_way();
                outsider.join().unwrap();
                policy()
            });
            assert_eq!(running.join().unwrap(), libc::SCHED_BATCH);
        }
        assert_eq!([policy(), thread::spawn(policy).join().unwrap()], [before; 2]);
    });
}

#[test]
fn a_thread_keeps_a_change_that_finds_it_in_blocking_or_on_its_way_there() {
    alone(|| {
        for waits in [true, false, false, false] {
            let (sender, pthread) = parkway::sync::mpsc::channel();
            let done = Arc::new(AtomicBool::new(false));
            let is_done = done.clone();
            let target = thread::spawn(move || {
                parkway::blocking(|| {
                    sender.send(unsafe { libc::pthread_self() } as usize).unwrap();
                    until(|| !waits || is_done.load(SeqCst));
                });
                while !is_done.load(SeqCst) {
                    parkway::blocking(|| ());
                }
                policy()
            });
            let (id, priority) = (pthread.recv().unwrap() as _, unsafe { mem::zeroed() });
            assert_eq!(unsafe { libc::pthread_setschedparam(id, libc::SCHED_BATCH, &priority) }, 0);
            done.store(true, SeqCst);
            assert_eq!(target.join().unwrap(), libc::SCHED_BATCH);
        }
    });
}

#[test]
fn a_change_by_pthread_self_counts_on_a_thread_that_has_no_block() {
    fn change() -> i32 {
        unsafe {
            libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_BATCH, &mem::zeroed())
        }
    }
    child::run(|| {
        limited(|| {
            let (before, runtime) = (policy(), Kind::Sharing.runtime(1));
            assert_eq!(runtime.run(|| (change(), policy())), (0, libc::SCHED_BATCH));
            assert_eq!([runtime.run(policy), thread::spawn(policy).join().unwrap()], [before; 2]);
            assert_eq!((change(), thread::spawn(policy).join().unwrap()), (0, libc::SCHED_BATCH));
        });
    })
    .assert_success();
}

#[test]
fn a_runtime_that_a_changed_thread_builds_has_its_change() {
    alone(|| {
        let builder = thread::spawn(|| {
            batch(0);
            let runtime = Runtime::builder().carriers(1).build().unwrap();
            runtime.run(|| ([policy(), parkway::blocking(policy)], thread::current().is_virtual()))
        });
        assert_eq!(builder.join().unwrap(), ([libc::SCHED_BATCH; 2], true));
    });
}

#[test]
fn an_os_threads_change_reaches_its_children_but_not_a_runtime_that_it_uses() {
    let state = || (policy(), thread::current().is_virtual());
    child::run(|| {
        limited(move || {
            let (before, runtime) = (policy(), Runtime::builder().carriers(1).build().unwrap());
            assert_eq!(thread::spawn(state).join().unwrap(), (before, true));
            batch(0);
            assert_eq!(thread::spawn(state).join().unwrap(), (libc::SCHED_BATCH, false));
            let heir = std::thread::spawn(move || thread::spawn(state).join().unwrap());
            assert_eq!(heir.join().unwrap(), (libc::SCHED_BATCH, false));
            assert_eq!(runtime.run(state), (before, true));
            assert_eq!(runtime.run(|| parkway::blocking(policy)), before);
        });
    })
    .assert_success();
    child::run(|| {
        let before = policy();
        let first_user = std::thread::spawn(move || (batch(0), thread::spawn(state).join()).1);
        assert_eq!(first_user.join().unwrap().unwrap(), (libc::SCHED_BATCH, true));
        assert_eq!(thread::spawn(state).join().unwrap(), (before, false));
    })
    .assert_success();
}

#[test]
fn the_owner_of_a_ring_a_filter_a_key_or_a_timer_is_bound() {
    // Each call binds whether or not this kernel has it, or allows it.
    let calls: [fn(); 4] = [
        || _ = unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, &mut [0_u64; 15]) },
        || _ = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, 0) },
        || _ = unsafe { libc::syscall(libc::SYS_pkey_alloc, 0, 0) },
        || unsafe {
            let (mut event, mut timer): (libc::sigevent, _) = mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGALRM);
            event.sigev_notify_thread_id = libc::gettid();
            assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        },
    ];
    let defined = if cfg!(target_feature = "crt-static") { &calls[..3] } else { &calls };
    for &call in defined {
        let owner = move || {
            call();
            let own = os_thread();
            wait_in_every_way();
            assert!(!unmounts() && os_thread() == own);
        };
        limited(move || Kind::Roaming.runtime(2).run(owner));
    }
}
