//! Drives the shipped state word with random events, against the table in `docs/states.md`. A run
//! prints how often it took each row of that table.

#[path = "../../tests/common/property.rs"]
mod property;

use std::cell::Cell;
use std::fmt::Write;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::*;

use super::state::State::{self, *};
use super::state::{Hears, Owed, ParkingWord, StateWord, Wake};
use crate::sys::{self, Deadline};

const WAKES: [Wake; 3] = [Wake::Permit, Wake::Interrupt, Wake::Notice];

#[derive(Clone, Copy, Debug)]
enum Event {
    /// The holder does the one thing that it can: start, run, or finish freezing. After the end,
    /// another thread takes this one's place.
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
    /// The holder drops the `Runnable`.
    Abandon,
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
        20 => Just(Event::Yield),
        30 => Just(Event::FreezeUnderLock),
        30 => hears().prop_map(Event::Park),
        6 => hears().prop_map(Event::Pin),
        4 => hears().prop_map(Event::PinTooLate),
        30 => wake().prop_map(Event::Take),
        3 => Just(Event::End),
        12 => Just(Event::Abandon),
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
    fn new() -> Self {
        let hears = Hears { permit: false, interrupt: false };
        let (permit, interrupt, notice, held) = Default::default();
        let table = Table { state: New, hears, permit, interrupt, notice, held };
        let word = Arc::new(StateWord::new(New));
        Self { word, table, parking: None, blocked: None, holders: 1 }
    }

    /// Applies `event`, checks the word against the table, and counts what the word has done.
    fn step(&mut self, event: Event, counts: &Counts) {
        let from = self.word.get();
        if let (Event::Advance, Terminated) = (event, from) {
            return *self = Self::new();
        }
        let timed_out = self.apply(event);
        self.check();
        let to = self.word.get();
        let row = match (event, from, to) {
            (Event::PinTooLate(_), Running, _) if timed_out => {
                counts.add(Running, "park while pinned", Pinned);
                return counts.add(Pinned, "the deadline passes", to);
            }
            (Event::Park(_) | Event::Pin(_) | Event::PinTooLate(_), Running, Running) => {
                "park, with a wake already there"
            }
            (Event::Wake(_), ..) if from == to => "a flag is set",
            _ if from == to => return,
            (Event::Advance, New, _) => "start",
            (Event::Advance, Parking, Unparked) => "frozen, and a wake came meanwhile",
            (Event::Advance | Event::FreezeUnderLock, Parking | Yielding, _) => "frozen",
            (Event::Advance, ..) => "run",
            (Event::Yield, ..) => "yield, unless pinned",
            (Event::Park(_), ..) => "park",
            (Event::Pin(_), ..) => "park while pinned",
            (Event::Wake(_) | Event::Release, ..) => "wake",
            (Event::End, ..) => "the body ends",
            (Event::Abandon, ..) => "its `Runnable` is dropped",
            _ => "an event that should change no state",
        };
        counts.add(from, row, to);
    }

    /// Returns whether a deadline has ended a wait.
    fn apply(&mut self, event: Event) -> bool {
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
                let is_woken = word.park_pinned(hears, Deadline::PAST);
                assert_eq!(is_woken, table.wait_ends());
                return !is_woken;
            }
            (Event::Take(wake), Running) => {
                assert_eq!(word.take(wake), std::mem::take(table.flag(wake)));
            }
            (Event::End, Running) | (Event::Abandon, New | Started | Unparked | Yielded) => {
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
        false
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

/// How often each transition in the manual's table has been taken. A row that starts from several
/// states is several transitions.
struct Counts(Vec<([&'static str; 3], Cell<u64>)>);

impl Counts {
    fn new() -> Self {
        let page = include_str!("../../docs/states.md");
        let table = page.lines().skip_while(|line| !line.starts_with("| From | Event | To |"));
        let rows = table.skip(2).take_while(|line| line.starts_with('|'));
        let transitions = rows.flat_map(|row| {
            let cells: Vec<&str> = row.split('|').map(str::trim).collect();
            cells[1].split(", ").map(move |from| ([from, cells[2], cells[3]], Cell::new(0)))
        });
        Self(transitions.collect())
    }

    fn add(&self, from: State, event: &str, to: State) {
        let (before, after) = (format!("{from:?}"), format!("{to:?}"));
        let fits = |row: [&str; 3]| {
            row == [&before, event, &after]
                || from == to && row == ["any other case", event, "unchanged"]
        };
        let Some((_, count)) = self.0.iter().find(|(row, _)| fits(*row)) else {
            panic!("docs/states.md has no row for {from:?} | {event} | {to:?}")
        };
        count.set(count.get() + 1);
    }

    /// It writes past the test harness, which would show the output only after a failure.
    fn print(&self) {
        let mut text = String::from("\ntransitions of the state table:\n");
        for ([from, event, to], count) in &self.0 {
            writeln!(text, "{:>9}  {from:<14} -> {to:<10}  {event}", count.get()).unwrap();
        }
        sys::write_stderr(&text);
    }
}

#[test]
fn the_state_word_follows_the_table_and_takes_every_transition() {
    let counts = Counts::new();
    property::check(vec(events(), 0..200), |events| {
        let mut trial = Trial::new();
        // The last two let a pinned thread go.
        for event in events.into_iter().chain([Event::Release, Event::Wake(Wake::Notice)]) {
            trial.step(event, &counts);
        }
    });
    counts.print();
    let never: Vec<_> = counts.0.iter().filter(|(_, count)| count.get() == 0).collect();
    assert!(never.is_empty(), "never taken; is PROPTEST_CASES too small? {never:?}");
}
