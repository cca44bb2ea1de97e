//! What the documentation says that the programs do, when one thread runs at a time.

use parkway::thread::State::{self, *};

use crate::program::{Op, Program};

#[derive(Debug)]
pub struct Modelled {
    pub state: State,
    pub progress: usize,
    pub interrupted: bool,
    ops: Vec<Op>,
    permit: bool,
    /// The present op has nothing left to do but come back from a yield.
    finishing: bool,
    has_joiner: bool,
    /// The present op is a join, and has the other thread's handle.
    joining: bool,
}

pub struct Model(pub Vec<Modelled>);

enum Next {
    GoOn,
    /// Yields, and then goes on.
    GiveWay,
    Wait,
}

impl Model {
    pub fn new(programs: &[Program]) -> Self {
        let thread = |program: &Program| Modelled {
            state: New,
            progress: 0,
            interrupted: false,
            ops: program.ops.clone(),
            permit: false,
            finishing: false,
            has_joiner: false,
            joining: false,
        };
        Self(programs.iter().map(thread).collect())
    }

    pub fn is_runnable(&self, me: usize) -> bool {
        matches!(self.0[me].state, Started | Unparked | Yielded)
    }

    pub fn unpark(&mut self, me: usize) {
        self.0[me].permit = true;
        self.wake();
    }

    pub fn interrupt(&mut self, me: usize) {
        self.0[me].interrupted = true;
        self.wake();
    }

    /// Runs a thread until it parks, yields or ends.
    pub fn run(&mut self, me: usize) {
        self.0[me].state = Running;
        self.0[me].state = loop {
            let thread: &mut Modelled = &mut self.0[me];
            let Some(&op) = thread.ops.get(thread.progress) else { break Terminated };
            let finishing: bool = std::mem::take(&mut thread.finishing);
            let next: Next = if finishing { Next::GoOn } else { self.attempt(me, op) };
            let thread: &mut Modelled = &mut self.0[me];
            match next {
                Next::GoOn => (thread.progress, thread.joining) = (thread.progress + 1, false),
                Next::GiveWay => {
                    thread.finishing = true;
                    break Yielded;
                }
                Next::Wait => break Parked,
            }
        };
        self.wake();
    }

    fn attempt(&mut self, me: usize, op: Op) -> Next {
        match op {
            Op::Unpark(other) => self.unpark(other),
            Op::Interrupt(other) => self.interrupt(other),
            Op::ClearInterrupt => self.0[me].interrupted = false,
            Op::Yield | Op::Nap(_) => return Next::GiveWay,
            Op::Park | Op::ParkForAnHour => {
                let next: Next = self.look(me);
                self.0[me].permit = false;
                return next;
            }
            Op::SleepUntilInterrupted => return self.look(me),
            Op::Join(other) | Op::JoinInterruptibly(other) => {
                if other > me && self.0[other].state != New && !self.0[other].has_joiner {
                    (self.0[me].joining, self.0[other].has_joiner) = (true, true);
                }
                if self.0[me].joining {
                    return self.look(me);
                }
            }
        }
        Next::GoOn
    }

    /// What comes of the wait that the thread is at. Success goes before an interrupt.
    fn look(&self, me: usize) -> Next {
        let thread: &Modelled = &self.0[me];
        let (succeeds, interruptible) = match thread.ops[thread.progress] {
            Op::Park | Op::ParkForAnHour => (thread.permit, true),
            Op::SleepUntilInterrupted => (false, true),
            Op::Join(other) => (self.0[other].state == Terminated, false),
            Op::JoinInterruptibly(other) => (self.0[other].state == Terminated, true),
            op => unreachable!("{op:?} does not wait"),
        };
        match (succeeds, interruptible && thread.interrupted) {
            (true, _) => Next::GoOn,
            (false, true) => Next::GiveWay,
            (false, false) => Next::Wait,
        }
    }

    fn wake(&mut self) {
        for me in 0..self.0.len() {
            if self.0[me].state == Parked && !matches!(self.look(me), Next::Wait) {
                self.0[me].state = Unparked;
            }
        }
    }
}
