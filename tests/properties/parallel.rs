//! All the threads at once, on a runtime. A thread is helped on only when every one has a right to
//! be waiting, so a wake-up that is lost stays lost.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::SeqCst;

use parkway::thread::{Builder, State};

use crate::limit::{runtime, until};
use crate::program::{Actor, Cast, Op, Program, THREADS, cast, programs};

fn has_ended(actor: &Actor) -> bool {
    actor.thread().state() == State::Terminated
}

/// The op at which a thread is parked, unless something has happened that must end that wait.
fn rightly_waiting(cast: &Cast, programs: &[Program], me: usize) -> Option<Op> {
    let actor: &Actor = &cast[me];
    let op: Op = *programs[me].ops.get(actor.progress.load(SeqCst))?;
    let interrupted: bool = actor.thread().is_interrupted();
    // An unpark that began before the last park returned may have been spent on that one.
    let has_permit: bool = actor.unparks.load(SeqCst) > actor.unparks_seen.load(SeqCst);
    let must_go_on: bool = match op {
        Op::Park | Op::ParkForAnHour => has_permit || interrupted,
        Op::SleepUntilInterrupted => interrupted,
        Op::Join(other) => has_ended(&cast[other]),
        Op::JoinInterruptibly(other) => has_ended(&cast[other]) || interrupted,
        _ => true,
    };
    (!must_go_on && actor.thread().state() == State::Parked).then_some(op)
}

fn see_through(cast: &Cast, programs: &[Program]) {
    while !cast.iter().all(has_ended) {
        let waits = |me: usize| rightly_waiting(cast, programs, me);
        until(|| (0..THREADS).all(|me| has_ended(&cast[me]) || waits(me).is_some()));
        for (me, op) in (0..THREADS).map(|me| (me, waits(me))).collect::<Vec<_>>() {
            match op {
                Some(Op::Park | Op::ParkForAnHour) => cast[me].unpark(),
                Some(Op::SleepUntilInterrupted) => cast[me].thread().interrupt(),
                _ => {}
            }
        }
    }
    for (actor, program) in cast.iter().zip(programs) {
        actor.assert_sound();
        assert_eq!(actor.progress.load(SeqCst), program.ops.len());
        actor.unpark();
        actor.thread().interrupt();
        assert!(has_ended(actor));
    }
}

#[test]
fn properties_hold_in_parallel() {
    // A failure strands threads, for which a drop would wait.
    let runtime = ManuallyDrop::new(runtime(3, false));
    crate::check(programs(), |programs| {
        let (cast, unstarted) = runtime.run(|| cast(&programs, Builder::new));
        // Started from outside, they go to the carriers in turn.
        cast.iter().zip(unstarted).rev().for_each(|(actor, unstarted)| actor.start(unstarted));
        see_through(&cast, &programs);
    });
    drop(ManuallyDrop::into_inner(runtime));
}
