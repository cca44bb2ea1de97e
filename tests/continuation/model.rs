//! Random trees of continuations, against an interpreter that has only one stack.
//!
//! In the model a suspension is a call to the driver's part, and an unwind is an `Err`.

use std::cell::RefCell;
use std::collections::HashSet;
use std::hash::Hash;
use std::mem::discriminant;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;

use fastrand::Rng;
use parkway::{Continuation, Refusal, Step, Yielder, pinned};

use crate::limit::on_drop;

type Block = Rc<[Op]>;

#[derive(Debug)]
enum Op {
    /// Keeps a value while the block runs.
    Hold(u32, Block),
    /// Suspends the continuation `up` levels out, or the outermost in reach, with `value`.
    Suspend {
        up: usize,
        value: u32,
        fallible: bool,
    },
    Panic,
    Catch(Block),
    Pin(Block),
    Child(Rc<Child>),
}

/// A continuation that is resumed up to `resumes` times, with `between` run after each yield.
#[derive(Debug)]
struct Child {
    id: u32,
    /// A `'static` one has no outer yielder in reach.
    scoped: bool,
    resumes: u32,
    body: Block,
    between: Block,
}

#[derive(Debug, PartialEq)]
enum Event {
    Dropped(u32),
    Yielded { child: u32, value: u32 },
    Received(u32),
    Done(u32),
    RefusedPinned,
    RefusedDropped,
    Caught,
}

fn generate(rng: &mut Rng, depth: u32) -> Block {
    let op = |rng: &mut Rng| match rng.u32(..if depth == 0 { 9 } else { 22 }) {
        0 => Op::Panic,
        1..9 => Op::Suspend { up: rng.usize(..3), value: rng.u32(..), fallible: rng.bool() },
        9..12 => Op::Hold(rng.u32(..), generate(rng, depth - 1)),
        12..15 => Op::Catch(generate(rng, depth - 1)),
        15 => Op::Pin(generate(rng, depth - 1)),
        _ => Op::Child(Rc::new(Child {
            id: rng.u32(..),
            scoped: rng.u32(..4) > 0,
            resumes: rng.u32(..6),
            body: generate(rng, depth - 1),
            between: generate(rng, depth / 3),
        })),
    };
    (0..rng.usize(1..5)).map(|_| op(rng)).collect()
}

/// Runs a program on real continuations.
#[derive(Clone, Default)]
struct Real(Rc<RefCell<Vec<Event>>>);

impl Real {
    fn log(&self, event: Event) {
        self.0.borrow_mut().push(event);
    }

    fn hold(&self, id: u32) -> impl Sized + use<> {
        let real: Self = self.clone();
        on_drop(move || real.log(Event::Dropped(id)))
    }

    fn run(&self, block: &[Op], reach: &[&Yielder<u32, u32>]) {
        for op in block {
            match op {
                Op::Hold(id, block) => {
                    let _held = self.hold(*id);
                    self.run(block, reach);
                }
                Op::Suspend { .. } if reach.is_empty() => {}
                &Op::Suspend { up, value, fallible } => {
                    let yielder = reach[reach.len().saturating_sub(up + 1)];
                    let input = if fallible {
                        yielder.try_suspend(value)
                    } else {
                        Ok(yielder.suspend(value))
                    };
                    self.log(match input.map_err(|error| error.reason()) {
                        Ok(input) => Event::Received(input),
                        Err(Refusal::Pinned(_)) => Event::RefusedPinned,
                        Err(Refusal::Dropped) => Event::RefusedDropped,
                        Err(other) => unreachable!("{other}"),
                    });
                }
                Op::Panic => resume_unwind(Box::new(())),
                Op::Catch(block) => {
                    catch_unwind(AssertUnwindSafe(|| self.run(block, reach)))
                        .unwrap_or_else(|_| self.log(Event::Caught));
                }
                Op::Pin(block) => pinned(|| self.run(block, reach)),
                Op::Child(child) => self.run_child(child, reach),
            }
        }
    }

    fn run_child(&self, child: &Rc<Child>, reach: &[&Yielder<u32, u32>]) {
        let drive = |resume: &mut dyn FnMut(u32) -> Step<u32, u32>| {
            for left in (0..child.resumes).rev() {
                match resume(left) {
                    Step::Yielded(value) => self.log(Event::Yielded { child: child.id, value }),
                    Step::Done(id) => return self.log(Event::Done(id)),
                }
                self.run(&child.between, reach);
            }
        };
        let (real, own, captured) = (self.clone(), Rc::clone(child), self.hold(child.id));
        let body = move |reach: &[&Yielder<u32, u32>]| {
            let _held = captured;
            real.run(&own.body, reach);
            own.id
        };
        if child.scoped {
            let body = |yielder: &Yielder<u32, u32>, _| body(&[reach, &[yielder]].concat());
            Continuation::scope(body, |mut c| drive(&mut |input| c.resume(input)));
        } else {
            let mut c = Continuation::new(|yielder, _| body(&[yielder]));
            drive(&mut |input| c.resume(input));
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Unwind {
    Panic,
    Closed(usize),
}

/// A continuation whose yielder is in reach.
#[derive(Clone, Copy)]
struct Reach {
    level: usize,
    pinned: bool,
}

struct Level {
    child: Rc<Child>,
    driver_reach: Vec<Reach>,
    resumes_left: u32,
    closing: bool,
    /// What the driver is unwinding with, while it waits for the child to end.
    driver_unwind: Option<Unwind>,
}

#[derive(Default)]
struct Model {
    events: Vec<Event>,
    levels: Vec<Level>,
}

impl Model {
    fn run(&mut self, block: &[Op], reach: &[Reach]) -> Result<(), Unwind> {
        for op in block {
            match op {
                Op::Hold(id, block) => self.hold(*id, block, reach)?,
                Op::Suspend { .. } if reach.is_empty() => {}
                &Op::Suspend { up, value, fallible } => {
                    let Reach { level, pinned } = reach[reach.len().saturating_sub(up + 1)];
                    match (pinned, self.levels[level].closing, fallible) {
                        (true, _, true) => self.events.push(Event::RefusedPinned),
                        (true, _, false) => return Err(Unwind::Panic),
                        (_, true, true) => self.events.push(Event::RefusedDropped),
                        (_, true, false) => return Err(Unwind::Closed(level)),
                        _ => self.suspend(level, value)?,
                    }
                }
                Op::Panic => return Err(Unwind::Panic),
                Op::Catch(block) => {
                    self.run(block, reach).unwrap_or_else(|_| self.events.push(Event::Caught));
                }
                Op::Pin(block) => {
                    let pin = |outer: &Reach| Reach { pinned: true, ..*outer };
                    self.run(block, &reach.iter().map(pin).collect::<Vec<_>>())?;
                }
                Op::Child(child) => self.run_child(child, reach)?,
            }
        }
        Ok(())
    }

    fn hold(&mut self, id: u32, block: &[Op], reach: &[Reach]) -> Result<(), Unwind> {
        let result = self.run(block, reach);
        self.events.push(Event::Dropped(id));
        result
    }

    fn suspend(&mut self, index: usize, value: u32) -> Result<(), Unwind> {
        let child: Rc<Child> = Rc::clone(&self.levels[index].child);
        self.events.push(Event::Yielded { child: child.id, value });
        let between = self.run(&child.between, &self.levels[index].driver_reach.clone());
        let level: &mut Level = &mut self.levels[index];
        if between.is_err() || level.resumes_left == 0 {
            (level.closing, level.driver_unwind) = (true, between.err());
            return Err(Unwind::Closed(index));
        }
        level.resumes_left -= 1;
        self.events.push(Event::Received(level.resumes_left));
        Ok(())
    }

    fn run_child(&mut self, child: &Rc<Child>, reach: &[Reach]) -> Result<(), Unwind> {
        let Some(resumes_left) = child.resumes.checked_sub(1) else {
            return self.hold(child.id, &[], reach);
        };
        let own = Reach { level: self.levels.len(), pinned: false };
        self.levels.push(Level {
            child: Rc::clone(child),
            driver_reach: reach.to_vec(),
            resumes_left,
            closing: false,
            driver_unwind: None,
        });
        let outer: &[Reach] = if child.scoped { reach } else { &[] };
        let result = self.hold(child.id, &child.body, &[outer, &[own]].concat());
        let level: Level = self.levels.pop().unwrap();
        let panicking: bool = self.levels.iter().any(|level| level.driver_unwind.is_some());
        match level.driver_unwind {
            Some(unwind) => Err(unwind),
            None if !level.closing => result.map(|()| self.events.push(Event::Done(child.id))),
            None if panicking || result == Err(Unwind::Closed(own.level)) => Ok(()),
            None => result,
        }
    }
}

/// Runs the program that `seed` gives, for real and in the model. Returns the kinds of its events.
pub fn compare(seed: u64) -> HashSet<impl Eq + Hash> {
    let program = [Op::Catch(generate(&mut Rng::with_seed(seed), 6))];
    let (real, mut model) = (Real::default(), Model::default());
    real.run(&program, &[]);
    assert!(model.run(&program, &[]).is_ok());
    assert_eq!(real.0.take(), model.events, "seed {seed}");
    assert_eq!(Rc::strong_count(&real.0), 1, "seed {seed} leaks");
    model.events.iter().map(discriminant).collect()
}
