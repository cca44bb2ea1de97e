//! Which carrier runs what.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parkway::sync::RwLock;
use parkway::thread;

use crate::limit::{Kind, on_kinds};
use crate::limit::{hog_until, limited, ms, on_carriers, on_drop, runtime, until, with_runtimes};
use crate::socket_pair;

fn carrier() -> usize {
    thread::current().carrier().unwrap()
}

/// None of them yields, so each needs a carrier. No timer is set that could hide a lost wake-up.
#[test]
fn as_many_hogs_as_carriers_all_start() {
    fn hog(arrived: &AtomicUsize) {
        arrived.fetch_add(1, SeqCst);
        hog_until(|| arrived.load(SeqCst) == 4);
    }
    fn chain<'a>(scope: &'a thread::Scope<'a, '_>, arrived: &'a AtomicUsize, more: usize) {
        if more > 0 {
            scope.spawn(move || chain(scope, arrived, more - 1));
        }
        hog(arrived);
    }
    with_runtimes(4, |runtime| {
        for round in 0..24 {
            // Catches the carriers at each stage of falling asleep.
            std::thread::sleep(Duration::from_micros(round * round * 5));
            let arrived = std::sync::Arc::new(AtomicUsize::new(0));
            match round % 3 {
                0 => runtime.run(|| thread::scope(|scope| chain(scope, &arrived, 3))),
                1 => runtime.run(|| {
                    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| hog(&arrived))));
                }),
                _ => {
                    let hogs = [(); 4].map(|()| arrived.clone());
                    let hogs = hogs.map(|arrived| runtime.spawn(move || hog(&arrived)));
                    hogs.into_iter().for_each(|hog| hog.join().unwrap());
                }
            }
        }
    });
}

/// `occupy` keeps a carrier until the flag is set, which is only after the others are done.
fn the_other_carrier_goes_on(occupy: fn(&AtomicBool)) {
    for roaming in [false, true] {
        limited(move || {
            let runtime = runtime(2, roaming);
            let done = std::sync::Arc::new(AtomicBool::new(false));
            let _release = on_drop(|| done.store(true, SeqCst));
            let (sender, setup) = std::sync::mpsc::channel();
            let flag = done.clone();
            runtime.spawn(move || {
                // The socket has waited on this carrier, and the children are queued on it.
                let (near, mut far) = socket_pair();
                far.set_read_timeout(Some(ms(1))).unwrap();
                far.read(&mut [0]).unwrap_err();
                far.set_read_timeout(None).unwrap();
                let children: Vec<_> =
                    (0..100).map(|_| thread::spawn(|| thread::sleep(ms(1)))).collect();
                sender.send((near, far, children)).unwrap();
                occupy(&flag);
            });
            let (mut near, mut far, children) = setup.recv().unwrap();
            children.into_iter().for_each(|child| child.join().unwrap());
            for _ in 0..4 {
                runtime.run(|| {
                    thread::scope(|scope| {
                        scope.spawn(|| (thread::sleep(ms(1)), near.write_all(&[1]).unwrap()));
                        far.read_exact(&mut [0]).unwrap();
                    });
                });
            }
        });
    }
}

#[test]
fn a_spinning_thread_holds_up_only_its_own_carrier() {
    the_other_carrier_goes_on(|done| hog_until(|| done.load(SeqCst)));
}

#[test]
fn a_blocked_thread_holds_up_only_its_own_carrier() {
    the_other_carrier_goes_on(|done| parkway::pinned(|| until(|| done.load(SeqCst))));
}

#[test]
fn a_busy_carrier_takes_over_what_is_queued_behind_a_hog() {
    on_carriers(2, || {
        let (yielding, ran) = (AtomicBool::new(false), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                yielding.store(true, SeqCst);
                while !ran.load(SeqCst) {
                    thread::yield_now();
                }
            });
            hog_until(|| yielding.load(SeqCst));
            scope.spawn(|| ran.store(true, SeqCst));
            hog_until(|| ran.load(SeqCst));
        });
    });
}

#[test]
fn a_roaming_thread_that_is_woken_by_a_hog_runs_elsewhere() {
    limited(|| {
        runtime(2, true).run(|| {
            let sleeper = thread::spawn(thread::park);
            crate::limit::until_waiting(sleeper.thread());
            sleeper.thread().unpark();
            hog_until(|| sleeper.is_finished());
        });
    });
}

/// Even shares depend on the kernel's running every carrier, so the scheduler's unit tests check those.
#[test]
fn an_acceptor_does_not_keep_all_its_anchored_children() {
    on_kinds(&Kind::STAYING, 2, || {
        let (home, has_left, gate) = (carrier(), AtomicBool::new(false), RwLock::new(()));
        let serve = || (has_left.fetch_or(carrier() != home, SeqCst), drop(gate.read())).1;
        thread::scope(|scope| {
            let _closed = gate.write().unwrap();
            until(|| (scope.spawn(serve), has_left.load(SeqCst)).1);
        });
    });
}

#[test]
fn an_anchored_thread_never_changes_carrier() {
    let wanderer = || {
        let home = (carrier(), parkway::pinned(nix::unistd::gettid));
        for _ in 0..20 {
            thread::yield_now();
            thread::spawn(|| thread::sleep(Duration::from_micros(50))).join().unwrap();
            assert_eq!((carrier(), parkway::pinned(nix::unistd::gettid)), home);
        }
    };
    let family = move || thread::scope(|scope| (0..50).for_each(|_| _ = scope.spawn(wanderer)));
    limited(move || runtime(3, false).run(family));
}
