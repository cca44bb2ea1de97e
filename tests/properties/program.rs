//! The programs, and the threads that run them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use parkway::thread::{self, Builder, JoinHandle, Thread, Unstarted};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::limit::{HOUR, Kind};

pub const THREADS: usize = 4;

/// A number is that of a thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Park,
    ParkForAnHour,
    Unpark(usize),
    Yield,
    /// Sleeps for some microseconds, and then yields.
    Nap(u8),
    SleepUntilInterrupted,
    Interrupt(usize),
    ClearInterrupt,
    /// A join does nothing unless the other thread has a higher number, has been started, and has
    /// had no joiner yet.
    Join(usize),
    JoinInterruptibly(usize),
}

#[derive(Clone, Debug)]
pub struct Program {
    pub kind: Kind,
    pub ops: Vec<Op>,
}

pub fn programs() -> impl Strategy<Value = Vec<Program>> {
    let op = prop_oneof![
        5 => Just(Op::Park),
        2 => Just(Op::ParkForAnHour),
        8 => (0..THREADS).prop_map(Op::Unpark),
        3 => Just(Op::Yield),
        1 => (0..100_u8).prop_map(Op::Nap),
        1 => Just(Op::SleepUntilInterrupted),
        1 => (0..THREADS).prop_map(Op::Interrupt),
        4 => Just(Op::ClearInterrupt),
        1 => (0..THREADS).prop_map(Op::Join),
        1 => (0..THREADS).prop_map(Op::JoinInterruptibly),
    ];
    let program = (select(&Kind::ALL[..]), vec(op, 0..24));
    vec(program.prop_map(|(kind, ops)| Program { kind, ops }), THREADS)
}

/// What the others can see of one thread.
#[derive(Default)]
pub struct Actor {
    thread: OnceLock<Thread>,
    handle: Mutex<Option<JoinHandle<usize>>>,
    /// How many of its ops are done.
    pub progress: AtomicUsize,
    pub napping: AtomicBool,
    /// The unparks that have begun, and how many had when its last park returned.
    pub unparks: AtomicUsize,
    pub unparks_seen: AtomicUsize,
    /// Why it failed. Its panic may have gone to any joiner, or to none.
    failure: OnceLock<String>,
}

impl Actor {
    pub fn thread(&self) -> &Thread {
        self.thread.get().unwrap()
    }

    pub fn start(&self, unstarted: Unstarted<usize>) {
        let handle: JoinHandle<usize> = unstarted.start().unwrap();
        *self.handle.lock().unwrap() = Some(handle);
    }

    pub fn unpark(&self) {
        self.unparks.fetch_add(1, SeqCst);
        self.thread().unpark();
    }

    pub fn assert_sound(&self) {
        assert_eq!(self.failure.get(), None);
    }
}

pub type Cast = Arc<[Actor; THREADS]>;

/// Makes a thread for each program.
pub fn cast(programs: &[Program], builder: impl Fn() -> Builder) -> (Cast, Vec<Unstarted<usize>>) {
    let cast = Cast::default();
    let make = |(me, program): (usize, &Program)| {
        let (own, ops) = (cast.clone(), program.ops.clone());
        let body = move || {
            if let Err(payload) = std::panic::catch_unwind(|| perform(&own, me, &ops)) {
                own[me].failure.set(crate::limit::message(payload)).unwrap();
            }
            me
        };
        let unstarted = program.kind.of(builder()).unstarted(body).unwrap();
        cast[me].thread.set(unstarted.thread().clone()).unwrap();
        unstarted
    };
    let unstarted: Vec<Unstarted<usize>> = programs.iter().enumerate().map(make).collect();
    (cast, unstarted)
}

fn perform(cast: &Cast, me: usize, ops: &[Op]) {
    let actor: &Actor = &cast[me];
    let handle_of = |other: usize| cast[other].handle.lock().unwrap().take_if(|_| other > me);
    let mut permits: usize = 0;
    for (done, &op) in ops.iter().enumerate() {
        match op {
            Op::Park | Op::ParkForAnHour => {
                if op == Op::Park {
                    thread::park()
                } else {
                    thread::park_timeout(HOUR)
                }
                let unparks: usize = actor.unparks.load(SeqCst);
                actor.unparks_seen.store(unparks, SeqCst);
                permits += usize::from(!thread::is_interrupted());
                assert!(permits <= unparks, "a park returned for no reason");
            }
            Op::Unpark(other) => cast[other].unpark(),
            Op::Yield => thread::yield_now(),
            Op::Nap(micros) => {
                let (start, span) = (Instant::now(), Duration::from_micros(micros.into()));
                actor.napping.store(true, SeqCst);
                thread::sleep(span);
                actor.napping.store(false, SeqCst);
                assert!(start.elapsed() >= span, "a sleep was cut short");
                thread::yield_now();
            }
            Op::SleepUntilInterrupted => {
                assert!(thread::sleep_interruptibly(HOUR).is_err() && thread::is_interrupted());
            }
            Op::Interrupt(other) => cast[other].thread().interrupt(),
            Op::ClearInterrupt => _ = thread::clear_interrupt(),
            Op::Join(other) => {
                assert!(handle_of(other).is_none_or(|handle| handle.join().unwrap() == other));
            }
            Op::JoinInterruptibly(other) => {
                match handle_of(other).map(JoinHandle::join_interruptibly) {
                    Some(Ok(outcome)) => assert_eq!(outcome.unwrap(), other),
                    Some(Err(_)) => assert!(thread::is_interrupted()),
                    None => {}
                }
            }
        }
        // A stack that was thawed twice would do some op twice.
        assert_eq!(actor.progress.fetch_add(1, SeqCst), done, "the thread ran twice");
    }
}
