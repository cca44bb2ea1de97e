//! What the kernel keeps for a thread stays that thread's.

#![allow(clippy::undocumented_unsafe_blocks, reason = "each is a plain call into libc")]

#[path = "../common/child.rs"]
mod child;
#[path = "../common/limit.rs"]
mod limit;

mod carried;
mod identity;
mod own_os_thread;
mod signals;

use std::ffi::c_int;
use std::mem;
use std::panic;

use parkway::sync::mpsc;
use parkway::thread::{self, JoinHandle};

use limit::{Kind, ms, on_kinds};

/// Runs `body` in a process of its own, on each kind of thread that has a block.
#[track_caller]
fn alone(body: fn()) {
    child::run(|| {
        on_kinds(&Kind::WITH_BLOCKS, 1, body);
        on_kinds(&Kind::WITH_BLOCKS, 2, body);
    })
    .assert_success();
}

fn os_thread() -> i32 {
    parkway::pinned(|| unsafe { libc::gettid() })
}

/// Whether the caller's waits leave its OS thread to others.
fn unmounts() -> bool {
    let me = thread::current();
    let watcher = std::thread::spawn(move || {
        let mut state = me.state();
        limit::until(|| {
            state = me.state();
            matches!(state, thread::State::Parked | thread::State::Pinned)
        });
        me.unpark();
        state == thread::State::Parked
    });
    thread::park();
    watcher.join().unwrap()
}

/// Waits in each of the ways that can take a thread off its OS thread.
fn wait_in_every_way() {
    thread::yield_now();
    thread::sleep(ms(2));
    parkway::blocking(|| ());
    parkway::pinned(|| parkway::blocking(|| ()));
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(()));
    receiver.recv().unwrap();
}

/// A thread that does what it is sent, and is parked in between.
struct Bystander(mpsc::Sender<Box<dyn FnOnce() + Send>>, JoinHandle<()>);

impl Bystander {
    fn new() -> Self {
        let (sender, jobs) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        Self(sender, thread::spawn(move || jobs.iter().for_each(|job| job())))
    }

    fn ask<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let (sender, answer) = mpsc::channel();
        self.0.send(Box::new(move || sender.send(job()).unwrap())).unwrap();
        answer.recv().unwrap()
    }

    fn pthread(&self) -> libc::pthread_t {
        self.ask(|| unsafe { libc::pthread_self() as usize }) as libc::pthread_t
    }

    fn finish(self) {
        drop(self.0);
        self.1.join().unwrap();
    }
}

/// Checks that a thread which calls `change` keeps what `read` shows, and that no other gets it.
fn stays_its_own<T: PartialEq + std::fmt::Debug + Send + 'static>(change: fn(), read: fn() -> T) {
    let (bystander, before) = (std::sync::Arc::new(Bystander::new()), read());
    let others = bystander.clone();
    let changer = thread::spawn(move || {
        let before = read();
        change();
        let changed = read();
        assert_ne!(changed, before);
        for _ in 0..3 {
            wait_in_every_way();
            assert_eq!(read(), changed);
            assert_eq!(parkway::blocking(read), changed);
            assert_eq!(others.ask(read), before);
        }
    });
    changer.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
    for _ in 0..3 {
        assert_eq!(bystander.ask(read), before);
        assert_eq!(thread::spawn(read).join().unwrap(), before);
        assert_eq!(parkway::blocking(read), before);
    }
}

fn set_of(signal: c_int) -> libc::sigset_t {
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, signal);
        set
    }
}

fn change_mask(how: c_int, signal: c_int) {
    assert_eq!(unsafe { libc::pthread_sigmask(how, &set_of(signal), std::ptr::null_mut()) }, 0);
}

fn is_blocked(signal: c_int) -> bool {
    unsafe {
        let mut set = mem::zeroed();
        libc::sigprocmask(libc::SIG_BLOCK, std::ptr::null(), &mut set);
        libc::sigismember(&set, signal) == 1
    }
}
