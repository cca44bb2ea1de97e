//! Drives the shipped state word with random events, against the table in `docs/states.md`.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::state::State::{self, *};
use super::state::{Hears, Owed, ParkingWord, StateWord, Wake};
use crate::sys::{self, Deadline};

const WAKES: [Wake; 3] = [Wake::Permit, Wake::Interrupt, Wake::Notice];

#[derive(Clone, Copy, Debug)]
enum Event {
    /// The holder does the one thing that it can: start, run, or finish freezing.
    Advance,
    Yield,
    Park(Hears),
    /// Finishes freezing for a wait whose notifier a lock has kept out.
    FreezeUnderLock,
    Pin(Hears),
    /// A pinned park whose deadline has passed.
    PinTooLate(Hears),
    Take(Wake),
    End,
    Wake(Wake),
    Hold,
    Release,
}

fn events() -> impl Strategy<Value = Event> {
    let hears =
        || any::<(bool, bool)>().prop_map(|(permit, interrupt)| Hears { permit, interrupt });
    let wake = || prop::sample::select(&WAKES[..]);
    prop_oneof![
        60 => Just(Event::Advance),
        8 => Just(Event::Yield),
        30 => Just(Event::FreezeUnderLock),
        30 => hears().prop_map(Event::Park),
        6 => hears().prop_map(Event::Pin),
        4 => hears().prop_map(Event::PinTooLate),
        30 => wake().prop_map(Event::Take),
        1 => Just(Event::End),
        40 => wake().prop_map(Event::Wake),
        8 => Just(Event::Hold),
        16 => Just(Event::Release),
    ]
}

/// The table, with a field for each thing that the word packs.
struct Table {
    state: State,
    hears: Hears,
    permit: bool,
    interrupt: bool,
    notice: bool,
    held: bool,
}

impl Table {
    fn flag(&mut self, wake: Wake) -> &mut bool {
        match wake {
            Wake::Permit => &mut self.permit,
            Wake::Interrupt => &mut self.interrupt,
            Wake::Notice => &mut self.notice,
        }
    }

    /// Whether the wait is over, in which case the notice is used up.
    fn wait_ends(&mut self) -> bool {
        let heard = self.permit && self.hears.permit || self.interrupt && self.hears.interrupt;
        !self.held && (std::mem::take(&mut self.notice) || heard)
    }

    fn settle(&mut self) -> Owed {
        let (next, owed) = match self.state {
            Parked => (Unparked, Owed::Submit),
            Pinned => (Running, Owed::Unblock),
            _ => return Owed::Nothing,
        };
        if !self.wait_ends() {
            return Owed::Nothing;
        }
        self.state = next;
        owed
    }
}

struct Trial {
    word: Arc<StateWord>,
    table: Table,
    parking: Option<ParkingWord>,
    /// The OS thread that a pinned park is blocking.
    blocked: Option<JoinHandle<bool>>,
    /// How many may run the thread, counted only from what the word has said.
    holders: u32,
}

fn until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(20), "the pinned thread is stuck");
        thread::sleep(Duration::from_micros(20));
    }
}

impl Trial {
    fn apply(&mut self, event: Event) {
        let (word, table) = (&*self.word, &mut self.table);
        match (event, table.state) {
            (Event::Advance, New) => table.state = (word.start(), Started).1,
            (Event::Advance, Started | Unparked | Yielded) => table.state = (word.run(), Running).1,
            (Event::Advance, Yielding) => table.state = (word.finish_yield(), Yielded).1,
            (Event::Advance, Parking) => {
                table.state = Parked;
                self.holders -= 1;
                let owed = word.finish_park(self.parking.take().unwrap());
                self.pay(owed);
            }
            (Event::FreezeUnderLock, Parking) if !(table.hears.permit || table.hears.interrupt) => {
                table.state = (word.finish_park_under_lock(), Parked).1;
                self.holders -= 1;
            }
            (Event::Yield, Running) => table.state = (word.begin_yield(), Yielding).1,
            (Event::Park(hears), Running) => {
                table.hears = hears;
                table.state = if table.wait_ends() { Running } else { Parking };
                self.parking = word.begin_park(hears);
                assert_eq!(self.parking.is_some(), table.state == Parking);
            }
            (Event::Pin(hears), Running) => {
                table.hears = hears;
                let own = self.word.clone();
                let blocked = thread::spawn(move || own.park_pinned(hears, Deadline::NEVER));
                if table.wait_ends() {
                    until(|| blocked.is_finished());
                } else {
                    until(|| word.get() == Pinned);
                    (table.state, self.blocked) = (Pinned, Some(blocked));
                }
            }
            (Event::PinTooLate(hears), Running) => {
                table.hears = hears;
                assert_eq!(word.park_pinned(hears, Deadline::PAST), table.wait_ends());
            }
            (Event::Take(wake), Running) => {
                assert_eq!(word.take(wake), std::mem::take(table.flag(wake)));
            }
            // A holder that abandons a thread ends it too.
            (Event::End, New | Started | Running | Unparked | Yielded) => {
                table.state = (word.terminate(), Terminated).1;
                self.holders -= 1;
            }
            (Event::Wake(wake), _) => {
                *table.flag(wake) = true;
                let owed = word.wake(wake);
                self.pay(owed);
            }
            (Event::Hold, state) => {
                let succeeds = matches!(state, Parked | Pinned) && !table.held;
                assert_eq!(word.hold(), succeeds.then_some(state));
                table.held |= succeeds;
            }
            (Event::Release, _) if table.held => {
                table.held = false;
                let owed = word.release();
                self.pay(owed);
            }
            // Nobody has the right to cause this event in this state.
            _ => {}
        }
    }

    fn pay(&mut self, owed: Owed) {
        assert_eq!(owed, self.table.settle());
        match owed {
            Owed::Nothing => {}
            Owed::Submit => self.holders += 1,
            Owed::Unblock => {
                sys::futex_wake(Arc::as_ptr(&self.word).cast());
                let blocked = self.blocked.take().unwrap();
                until(|| blocked.is_finished());
                assert!(blocked.join().unwrap(), "a wait with no deadline timed out");
            }
        }
    }

    fn check(&mut self) {
        let state = self.word.get();
        assert_eq!(state, self.table.state);
        assert_eq!(self.word.is_terminated(), state == Terminated);
        assert_eq!(self.holders, u32::from(!matches!(state, Parked | Terminated)));
        for wake in WAKES {
            assert_eq!(self.word.has(wake), *self.table.flag(wake), "{wake:?}");
        }
    }
}

#[test]
fn the_state_word_follows_the_table() {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(4);
    }
    let outcome = TestRunner::new(config).run(&vec(events(), 0..200), |events| {
        let hears = Hears { permit: false, interrupt: false };
        let table = Table {
            state: New,
            hears,
            permit: false,
            interrupt: false,
            notice: false,
            held: false,
        };
        let word = Arc::new(StateWord::new(New));
        let mut trial = Trial { word, table, parking: None, blocked: None, holders: 1 };
        // The last two let a pinned thread go.
        for event in events.into_iter().chain([Event::Release, Event::Wake(Wake::Notice)]) {
            trial.apply(event);
            trial.check();
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
