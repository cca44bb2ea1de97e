//! One thread at a time, compared with the model after every step. So no wake-up is lost or made
//! up, permits do not add up, a thread is submitted once a wake, and nothing leaves Terminated.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use parkway::thread::{Builder, State, Thread, Unstarted};
use parkway::{Runnable, Scheduler};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::limit::until;
use crate::model::Model;
use crate::program::{Cast, Program, THREADS, cast, programs};

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Starts the thread, or runs it if it can run.
    Advance,
    Unpark,
    Interrupt,
}

#[derive(Default)]
struct Submitted(Mutex<Vec<Runnable>>);

impl Scheduler for Submitted {
    fn execute(&self, runnable: Runnable) {
        self.0.lock().unwrap().push(runnable);
    }
}

impl Submitted {
    fn count(&self, thread: &Thread) -> usize {
        self.0.lock().unwrap().iter().filter(|one| one.thread().id() == thread.id()).count()
    }

    fn run(&self, thread: &Thread) {
        until(|| self.count(thread) > 0);
        let mut all = self.0.lock().unwrap();
        let place: usize = all.iter().position(|one| one.thread().id() == thread.id()).unwrap();
        let runnable: Runnable = all.swap_remove(place);
        drop(all);
        runnable.run().unwrap();
    }
}

struct Trial {
    model: Model,
    cast: Cast,
    unstarted: Vec<Option<Unstarted<usize>>>,
    submitted: Arc<Submitted>,
}

impl Trial {
    fn new(programs: &[Program]) -> Self {
        let submitted = Arc::<Submitted>::default();
        let (cast, unstarted) = cast(programs, || Builder::new().scheduler(submitted.clone()));
        let unstarted = unstarted.into_iter().map(Some).collect();
        Self { model: Model::new(programs), cast, unstarted, submitted }
    }

    fn take(&mut self, step: Step, me: usize) {
        let actor = &self.cast[me];
        match step {
            Step::Unpark => (actor.unpark(), self.model.unpark(me)).1,
            Step::Interrupt => (actor.thread().interrupt(), self.model.interrupt(me)).1,
            Step::Advance if self.model.is_runnable(me) => {
                self.model.run(me);
                self.submitted.run(actor.thread());
                // The clock is not in the model, so a nap is seen through to its yield.
                while actor.napping.load(SeqCst) {
                    self.submitted.run(actor.thread());
                }
            }
            Step::Advance => {
                if let Some(unstarted) = self.unstarted[me].take() {
                    actor.start(unstarted);
                    self.model.0[me].state = State::Started;
                }
            }
        }
        for (me, (actor, modelled)) in self.cast.iter().zip(&self.model.0).enumerate() {
            actor.assert_sound();
            let thread: &Thread = actor.thread();
            assert_eq!(
                (thread.state(), actor.progress.load(SeqCst), thread.is_interrupted()),
                (modelled.state, modelled.progress, modelled.interrupted),
                "thread {me}"
            );
            let submissions = usize::from(self.model.is_runnable(me));
            assert_eq!(self.submitted.count(thread), submissions, "thread {me}");
        }
    }
}

#[test]
fn properties_hold_step_by_step() {
    let step = prop_oneof![
        16 => Just(Step::Advance),
        4 => Just(Step::Unpark),
        1 => Just(Step::Interrupt),
    ];
    crate::check((programs(), vec((step, 0..THREADS), 0..120)), |(programs, steps)| {
        let mut trial = Trial::new(&programs);
        steps.into_iter().for_each(|(step, me)| trial.take(step, me));
        while trial.model.0.iter().any(|thread| thread.state != State::Terminated) {
            for me in 0..THREADS {
                trial.take(Step::Interrupt, me);
                trial.take(Step::Advance, me);
            }
        }
        (0..THREADS).for_each(|me| trial.take(Step::Unpark, me));
    });
}
