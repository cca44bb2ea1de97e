//! The state machine: one atomic word, and every transition of it.
//!
//! ```text
//!    11      10         9         8    | 7..6          5               4       | 3..0
//!   held   notice   interrupt   permit | rest   hears interrupt   hears permit | state
//! ```
//!
//! The *owner* of a thread is whoever has its `Runnable`, or the thread itself while it runs.
//!
//! 1. In Parked and Pinned anyone may change the state, so it is left only by compare-and-swap.
//!    It is entered that way too, so that a wake that came first is seen, unless a lock keeps
//!    the wake from coming.
//! 2. In every other state only the owner changes the low byte, and it does so by a plain store.
//!    Other threads change only the flags, by a compare-and-swap that fails if the byte moved.
//! 3. Every wake writes the word with release ordering, even one that changes nothing, and every
//!    transition that takes a wake acquires it.

use crate::sys::atomic::AtomicU32;
use crate::sys::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sys::{self, Backoff, Deadline};

/// Where a thread is in its life. It may have moved on by the time the value is looked at.
///
/// An ordinary OS thread is `Running`, `Pinned` while parkway blocks it, and then `Terminated`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// Made, but not started.
    New,
    /// Handed to its scheduler, and waiting for its first turn.
    Started,
    /// Mounted on a carrier.
    Running,
    /// About to wait, and still leaving its carrier.
    Parking,
    /// Waiting, on no carrier.
    Parked,
    /// Woken, and waiting for a carrier.
    Unparked,
    /// Giving way, and still leaving its carrier.
    Yielding,
    /// Has given way, and is waiting for a carrier.
    Yielded,
    /// Waiting inside [`pinned`](crate::pinned), with its carrier blocked.
    Pinned,
    /// Ended, with its thread-local values dropped.
    Terminated,
}

use State::*;

const STATES: [State; 11] = [
    New, Started, Running, Parking, Parked, Unparked, Yielding, Yielded, Pinned, Terminated, Parked,
];
/// The eleventh state, which shows as Parked. The thread is frozen and no wake resumes it, while
/// its `blocking` call runs on the pool. The pool's OS thread is the owner, and must outwait a hold.
const OFFLOADED: u32 = 10;
const STATE: u32 = 0x0f;
/// The state, what the present wait hears, and how long it has lasted.
const LOW_BYTE: u32 = 0xff;
const HEARS: u32 = 0x30;
/// Counts the housekeeper's visits to a parked thread. Leaving the state clears it, at no cost.
const REST: u32 = 0xc0;
const ONE_VISIT: u32 = 0x40;
/// From a flag down to the bit that says that it is heard.
const HEARS_SHIFT: u32 = 4;
/// The waiting thread is held: wakes are only recorded. An inspector holds it to read its stack.
const HELD: u32 = 1 << 11;

/// One of the three things that can end a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Wake {
    /// The user's `unpark`.
    Permit = 1 << 8,
    /// `Thread::interrupt`.
    Interrupt = 1 << 9,
    /// The crate's own: a notification or a deadline. It says only "look again".
    Notice = 1 << 10,
}

const NOTICE: u32 = Wake::Notice as u32;

/// What a wait listens for. Every wait hears [`Wake::Notice`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hears {
    pub(crate) permit: bool,
    pub(crate) interrupt: bool,
}

impl Hears {
    #[inline]
    fn bits(self) -> u32 {
        let permit = if self.permit { Wake::Permit as u32 } else { 0 };
        let interrupt = if self.interrupt { Wake::Interrupt as u32 } else { 0 };
        (permit | interrupt) >> HEARS_SHIFT
    }
}

/// What the caller of a transition now has to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(crate) enum Owed {
    Nothing,
    /// The caller has become the owner, and must hand the thread to its scheduler.
    Submit,
    /// The caller must wake the futex on which the thread's OS thread is blocked.
    Unblock,
}

/// The word as [`StateWord::begin_park`] left it, which saves reading it back. It is as wide as a
/// pointer, so that an enum of the two is passed in registers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ParkingWord(usize);

impl ParkingWord {
    #[inline]
    pub(crate) fn is_offload(self) -> bool {
        self.0 == OFFLOADED as usize
    }

    pub(crate) fn hears(self) -> Hears {
        let hears = |wake| (self.0 as u32 & HEARS) << HEARS_SHIFT & wake as u32 != 0;
        Hears { permit: hears(Wake::Permit), interrupt: hears(Wake::Interrupt) }
    }
}

#[inline(always)]
fn is(word: u32, state: State) -> bool {
    word & STATE == state as u32
}

/// Whether `word` holds a wake that its wait hears.
#[inline(always)]
fn is_woken(word: u32) -> bool {
    word & (NOTICE | (word & HEARS) << HEARS_SHIFT) != 0
}

/// Ends the wait in `word`. That uses up the notice; the thread takes the other wakes itself.
#[inline(always)]
fn resumed(word: u32, state: State) -> u32 {
    word & !(LOW_BYTE | NOTICE) | state as u32
}

/// `word`, with its wait ended if a wake is there and no inspector is.
#[inline(always)]
fn settled(word: u32) -> (u32, Owed) {
    match word & (STATE | HELD) {
        state if state == Parked as u32 && is_woken(word) => {
            (resumed(word, Unparked), Owed::Submit)
        }
        state if state == Pinned as u32 && is_woken(word) => {
            (resumed(word, Running), Owed::Unblock)
        }
        _ => (word, Owed::Nothing),
    }
}

#[repr(transparent)]
pub(crate) struct StateWord(AtomicU32);

impl StateWord {
    pub(crate) fn new(state: State) -> Self {
        Self(AtomicU32::new(state as u32))
    }

    /// Swaps the word for what `step` makes of it, starting from a guess at its value.
    #[inline(always)]
    fn update<R>(&self, mut word: u32, step: impl Fn(u32) -> (u32, R)) -> R {
        loop {
            let (next, result) = step(word);
            // Release publishes a frozen stack or a waker's writes; acquire receives the other.
            match self.0.compare_exchange_weak(word, next, AcqRel, Relaxed) {
                Ok(_) => return result,
                Err(actual) => word = actual,
            }
            sys::rarely();
        }
    }

    /// Rule 2.
    #[inline(always)]
    fn advance(&self, to: State) {
        sys::store_low_byte(&self.0, to as u8);
    }

    #[inline]
    pub(crate) fn get(&self) -> State {
        STATES[(self.0.load(Acquire) & STATE) as usize]
    }

    /// Acquire pairs with [`terminate`](Self::terminate), and receives the thread's result.
    #[inline]
    pub(crate) fn is_terminated(&self) -> bool {
        is(self.0.load(Acquire), Terminated)
    }

    #[inline]
    pub(crate) fn has(&self, wake: Wake) -> bool {
        self.0.load(Acquire) & wake as u32 != 0
    }

    /// Clears `wake`, and says whether it was there. Only the thread itself does this.
    #[inline]
    pub(crate) fn take(&self, wake: Wake) -> bool {
        self.has(wake) && self.0.fetch_and(!(wake as u32), Acquire) & wake as u32 != 0
    }

    /// New to Started.
    #[inline]
    pub(crate) fn start(&self) {
        self.advance(Started);
    }

    /// Started, Unparked or Yielded to Running.
    #[inline]
    pub(crate) fn run(&self) {
        debug_assert!(matches!(self.get(), Started | Unparked | Yielded));
        self.advance(Running);
    }

    /// Running to Yielding.
    #[inline]
    pub(crate) fn begin_yield(&self) {
        self.advance(Yielding);
    }

    /// Yielding to Yielded, once off the thread's stack.
    #[inline]
    pub(crate) fn finish_yield(&self) {
        self.advance(Yielded);
    }

    /// Running to Parking, unless a wake is already there.
    #[inline]
    pub(crate) fn begin_park(&self, hears: Hears) -> Option<ParkingWord> {
        let word = self.0.load(Relaxed) & !LOW_BYTE | hears.bits() | Parking as u32;
        if is_woken(word) {
            sys::rarely();
            self.take(Wake::Notice);
            return None;
        }
        sys::store_low_byte(&self.0, word as u8);
        Some(ParkingWord(word as usize))
    }

    /// Parking or Yielding back to Running, for a thread that cannot leave after all.
    pub(crate) fn turn_back(&self) {
        self.advance(Running);
    }

    /// Parking to Parked, once off the thread's stack, or to Unparked if a wake came meanwhile.
    /// After [`begin_offload`](Self::begin_offload), to offloaded.
    #[inline]
    pub(crate) fn finish_park(&self, parking: ParkingWord) -> Owed {
        if parking.is_offload() {
            self.finish_offload();
            return Owed::Nothing;
        }
        self.update(parking.0 as u32, |word| settled(word & !STATE | Parked as u32))
    }

    /// Parking to Parked for a wait that hears only notices, by an owner who has held that wait's
    /// notifier off since before Parking, as by a lock. A stray notice is left for the next wake.
    #[inline]
    pub(crate) fn finish_park_under_lock(&self) {
        self.advance(Parked);
    }

    /// Records `wake`. If the thread is waiting for it: Parked to Unparked, or Pinned to Running.
    #[inline]
    pub(crate) fn wake(&self, wake: Wake) -> Owed {
        self.update(self.0.load(Relaxed), |word| settled(word | wake as u32))
    }

    /// As a [`wake`](Self::wake) with a notice, for a caller that must make no system call yet. A
    /// Pinned thread is held instead of resumed, and `None` says that the caller must release it.
    #[inline]
    pub(crate) fn notify(&self) -> Option<Owed> {
        self.update(self.0.load(Relaxed), |word| {
            if word & (STATE | HELD) == Parked as u32 {
                return (resumed(word, Unparked), Some(Owed::Submit));
            }
            sys::rarely();
            if word & (STATE | HELD) == Pinned as u32 {
                return (word | NOTICE | HELD, None);
            }
            let (word, owed) = settled(word | NOTICE);
            (word, Some(owed))
        })
    }

    /// Running to Parking, for an offloaded call.
    pub(crate) fn begin_offload(&self) -> ParkingWord {
        self.advance(Parking);
        ParkingWord(OFFLOADED as usize)
    }

    /// To offloaded, once off the thread's stack.
    pub(crate) fn finish_offload(&self) {
        sys::store_low_byte(&self.0, OFFLOADED as u8);
    }

    /// Acquire pairs with [`finish_offload`](Self::finish_offload).
    #[inline]
    pub(crate) fn is_offloaded(&self) -> bool {
        self.0.load(Acquire) & STATE == OFFLOADED
    }

    /// Running to Pinned and back, blocking the OS thread between. Returns `false` if it was the
    /// deadline that ended the wait.
    pub(crate) fn park_pinned(&self, hears: Hears, deadline: Deadline) -> bool {
        let pin = |word: u32| settled(word & !LOW_BYTE | hears.bits() | Pinned as u32);
        let _unblocked_already = self.update(self.0.load(Relaxed), pin);
        loop {
            let word = self.0.load(Acquire);
            if !is(word, Pinned) {
                return true;
            }
            if !sys::futex_wait(&self.0, word, deadline) {
                self.stop_waiting(Running);
                return false;
            }
        }
    }

    /// Leaves Pinned or offloaded without a wake, as soon as nobody holds the thread.
    pub(crate) fn stop_waiting(&self, to: State) {
        let mut backoff = Backoff::default();
        let leave = |word: u32| (word & HELD == 0).then_some(resumed(word, to));
        while self.0.fetch_update(AcqRel, Relaxed, leave).is_err() {
            backoff.snooze();
        }
    }

    /// To Terminated, by the owner. Nothing leaves it, since there is no owner afterwards.
    #[inline]
    pub(crate) fn terminate(&self) {
        self.advance(Terminated);
    }

    /// Keeps a Parked or Pinned thread waiting until [`release`](Self::release), and says which
    /// it is. Fails in any other state, or if another inspector holds it.
    pub(crate) fn hold(&self) -> Option<State> {
        let hold = |word: u32| {
            let is_waiting = matches!(STATES[(word & STATE) as usize], Parked | Pinned);
            (is_waiting && word & HELD == 0).then_some(word | HELD)
        };
        let word = self.0.fetch_update(AcqRel, Relaxed, hold).ok()?;
        Some(STATES[(word & STATE) as usize])
    }

    /// Counts a visit to a Parked thread, and says how many more this wait can count. `None` in any
    /// other state, and after the third visit.
    pub(crate) fn count_visit(&self) -> Option<u32> {
        let count = |word: u32| {
            let is_parked = STATES[(word & STATE) as usize] == Parked;
            (is_parked && word & REST != REST).then(|| word + ONE_VISIT)
        };
        let word = self.0.fetch_update(Relaxed, Relaxed, count).ok()?;
        Some((!word & REST) / ONE_VISIT - 1)
    }

    /// Whether the wait of a held thread has a wake.
    pub(crate) fn is_woken(&self) -> bool {
        is_woken(self.0.load(Acquire))
    }

    /// Ends a [`hold`](Self::hold), and delivers any wake that came during it.
    pub(crate) fn release(&self) -> Owed {
        self.update(self.0.load(Relaxed), |word| settled(word & !HELD))
    }
}

#[cfg(all(test, parkway_loom))]
mod loom_tests {
    use std::sync::Arc;

    use loom::thread;

    use super::*;
    use crate::sys::{Data, Lock, model};

    #[test]
    fn a_park_under_a_lock_against_its_notifier_and_an_unpark() {
        model(|| {
            let shared = Arc::new((StateWord::new(Running), Lock::new(()), Data::default()));
            let (word, lock, stack) = &*shared;
            let guard = lock.lock();
            let spawn = |body: fn(&(StateWord, Lock<()>, Data))| {
                let shared = shared.clone();
                thread::spawn(move || body(&shared))
            };
            let notifier = spawn(|(word, lock, stack)| {
                let _guard = lock.lock();
                assert_eq!(word.wake(Wake::Notice), Owed::Submit);
                word.run();
                stack.bump();
            });
            let unparker = spawn(|(word, ..)| assert_eq!(word.wake(Wake::Permit), Owed::Nothing));

            assert!(word.begin_park(Hears { permit: false, interrupt: false }).is_some());
            stack.bump();
            word.finish_park_under_lock();
            drop(guard);

            notifier.join().unwrap();
            unparker.join().unwrap();
            assert!(word.get() == Running && word.has(Wake::Permit) && !word.has(Wake::Notice));
        });
    }
}
