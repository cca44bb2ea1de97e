//! Retirement, seen from inside. The change that each thread makes is to its timer slack, which the
//! kernel keeps for an OS thread and passes on to those that it creates.

use std::cell::Cell;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::retire;
use crate::sys::kernel;
use crate::sys::thread::id;
use crate::{Runtime, blocking, pinned, sys, thread};

const PATIENCE: Duration = Duration::from_secs(60);
const SLACK: usize = 54_321;

fn prctl(option: i32, value: usize) -> isize {
    // SAFETY: both options that are used take and give a number.
    unsafe { kernel::syscall(libc::SYS_prctl, [option as usize, value, 0, 0, 0, 0]) }
}

fn is_changed() -> bool {
    prctl(libc::PR_GET_TIMERSLACK, 0) == SLACK as isize
}

/// Runs `f` on the caller's own, changed OS thread, and returns that one's id.
fn changed(f: impl FnOnce()) -> i32 {
    retire().unwrap();
    prctl(libc::PR_SET_TIMERSLACK, SLACK);
    pinned(f);
    id()
}

fn runtime() -> Runtime {
    Runtime::builder().carriers(1).max_blocking_threads(1).build().unwrap()
}

fn is_alive(os_thread: i32) -> bool {
    Path::new(&format!("/proc/self/task/{os_thread}")).exists()
}

fn await_exit(os_thread: i32) {
    let start = Instant::now();
    while is_alive(os_thread) {
        assert!(start.elapsed() < PATIENCE, "the OS thread stays");
        thread::sleep(Duration::from_millis(1));
    }
}

fn anchored<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> thread::JoinHandle<T> {
    thread::Builder::new().roaming(false).spawn(f).unwrap()
}

#[test]
fn anchored_threads_go_on_with_a_clean_os_thread_each_time() {
    let runtime = runtime();
    for _ in 0..10 {
        let first = || {
            anchored(|| {
                let queued = anchored(|| (thread::yield_now(), (id(), is_changed())).1);
                thread::yield_now();
                let before = id();
                let own = changed(|| {
                    let (other, is_changed) = queued.join().unwrap();
                    assert!(other != before && !is_changed);
                });
                assert_eq!(own, before);
                own
            })
        };
        await_exit(runtime.run(first).join().unwrap());
    }
}

#[test]
fn a_spare_that_retires_is_replaced_and_leaves_room_under_the_limit() {
    let runtime = Runtime::builder().carriers(1).max_spares(1).build().unwrap();
    let (sender, receiver) = mpsc::channel();
    let chain = move || {
        changed(|| {
            thread::spawn(move || sender.send(is_changed())).join().unwrap().unwrap();
        })
    };
    let blocker = move || {
        let child = thread::Builder::new().roaming(true).spawn(chain).unwrap();
        assert_eq!(pinned(|| receiver.recv_timeout(PATIENCE)), Ok(false));
        child.join().unwrap()
    };
    await_exit(runtime.run(|| anchored(blocker)).join().unwrap());
}

#[test]
fn sharing_threads_keep_their_os_thread_and_the_caller_moves() {
    thread_local!(static MARK: Cell<u32> = const { Cell::new(0) });
    let test = || {
        let share = || {
            let before = (MARK.set(7), id()).1;
            thread::park();
            assert_eq!((MARK.get(), id(), is_changed()), (7, before, false));
        };
        // SAFETY: it holds nothing of its thread-locals across the park.
        let sharing = unsafe { thread::Builder::new().share_thread_locals() }.spawn(share).unwrap();
        while sharing.thread().state() != thread::State::Parked {
            thread::yield_now();
        }
        assert_eq!(pinned(retire), Err(Errno::EBUSY));
        changed(|| (sharing.thread().unpark(), sharing.join().unwrap()).1)
    };
    let runtime = runtime();
    await_exit(runtime.run(|| anchored(test)).join().unwrap());
}

#[test]
fn an_os_thread_with_another_threads_child_outlasts_its_retirement() {
    let runtime = runtime();
    let test = || {
        let child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        (child, anchored(|| pinned(|| changed(|| ()))).join().unwrap())
    };
    let (mut child, os_thread) = runtime.run(|| anchored(test)).join().unwrap();
    thread::sleep(Duration::from_millis(50));
    assert!(is_alive(os_thread));
    child.wait().unwrap();
    await_exit(os_thread);
}

#[test]
fn a_pool_thread_that_retires_has_a_clean_successor() {
    let runtime = runtime();
    let job = || blocking(|| (is_changed(), changed(|| thread::sleep(Duration::from_millis(5)))));
    for thread in [(); 4].map(|()| runtime.spawn(job)) {
        let (was_changed, os_thread) = thread.join().unwrap();
        assert!(!was_changed);
        await_exit(os_thread);
    }
}

#[test]
fn the_pool_goes_on_beside_a_thread_that_has_kept_its_only_os_thread() {
    let (runtime, (sender, receiver)) = (runtime(), mpsc::channel());
    let own = runtime.handle().clone();
    let keeper = runtime.spawn(move || {
        blocking(|| {
            sender.send(()).unwrap();
            while own.metrics().blocking_queued == 0 {
                thread::sleep(Duration::from_millis(1));
            }
            crate::sched::kernel_state::stay::before_change().unwrap();
            prctl(libc::PR_SET_TIMERSLACK, SLACK);
        });
        thread::park();
    });
    receiver.recv_timeout(PATIENCE).unwrap();
    assert!(!runtime.run(|| blocking(is_changed)));
    keeper.thread().unpark();
    keeper.join().unwrap();
}

#[test]
fn what_a_retired_os_thread_starts_for_the_runtime_inherits_nothing() {
    let runtime = runtime();
    runtime.run(|| {
        changed(|| {
            let (sender, receiver) = mpsc::channel();
            let (bare, report) = (sender.clone(), |to: mpsc::Sender<_>| _ = to.send(is_changed()));
            sys::thread::spawn_bare(c"bare", move || report(bare)).unwrap();
            sys::thread::spawn("std", move || report(sender)).unwrap();
            assert_eq!([(); 2].map(|()| receiver.recv_timeout(PATIENCE)), [Ok(false); 2]);
            assert_eq!(runtime.metrics().running, 1);
        })
    });
}
