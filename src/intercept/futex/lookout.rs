//! Making up for futex wakes that go straight to the kernel, as those of `rustix` do.
//!
//! A waker changes the word first. So the relay looks at the parked threads' words now and then,
//! and wakes those whose word has changed with no wake to account for it. It looks often while it
//! finds some, ever more rarely while it does not, and not at all while none is parked.
//!
//! The kernel could report such a wake to a stand-in that waits there, by `futex_waitv` or through
//! io_uring. But it would count the stand-in among the woken, and std's `RwLock` leaves its readers
//! asleep when that count says that a writer woke. Stand-ins for a million threads would also fill
//! the kernel's table, and slow every futex of the process.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use super::table::TABLE;
use crate::intercept::relay;
use crate::sys::Deadline;

const FIRST_PAUSE: Duration = Duration::from_millis(64);
/// The pause after a find, and what each parked thread adds to it: 20 times the cost of a look.
const SHORTEST: [Duration; 2] = [Duration::from_millis(1), Duration::from_micros(2)];
/// The longest pause, unless the second figure for each parked thread comes to more.
const LONGEST: [Duration; 2] = [Duration::from_secs(2), Duration::from_micros(50)];

/// No look is due until somebody parks on a futex.
static DORMANT: AtomicBool = AtomicBool::new(false);

/// The caller has just been counted in a bucket: this sees the flag, or the look sees the count.
#[inline]
pub(super) fn rouse() {
    if DORMANT.load(SeqCst) && DORMANT.swap(false, SeqCst) {
        relay::BELL.notify();
    }
}

/// What a bucket remembers of the wakes that came through libc.
pub(crate) struct Heard {
    wakes: u32,
    /// The last word to be woken. Each of its steps from `from` to `to` came with a wake.
    address: usize,
    from: u32,
    to: u32,
}

impl Heard {
    pub(super) const NOTHING: Self = Self { wakes: 0, address: 0, from: 0, to: 0 };

    /// The word at `address` held `value` at a wake.
    pub(super) fn record(&mut self, address: usize, value: u32) {
        let goes_on = self.address == address && value.wrapping_sub(self.to) <= 1;
        let from = if goes_on { self.from } else { value.wrapping_sub(1) };
        *self = Self { wakes: self.wakes.wrapping_add(1), address, from, to: value };
    }

    /// Whether wakes that chose other waiters account for a word's change from `old` to `new`. A
    /// condition variable counts up, by one for each wake, and a lock goes down as it is released.
    fn explains(&self, address: usize, old: u32, new: u32) -> bool {
        let rise = i64::from(new.wrapping_sub(old) as i32);
        (self.address, self.to) == (address, new) && rise <= new.wrapping_sub(self.from).into()
    }
}

/// A parked thread's word.
pub(crate) struct Watch {
    word: NonNull<AtomicU32>,
    seen: u32,
    /// The bucket's count when the thread parked.
    wakes: u32,
}

// SAFETY: the pointer stands for a shared reference to an atomic.
unsafe impl Send for Watch {}

impl Watch {
    /// # Safety
    /// `word` outlives the watch.
    pub(super) unsafe fn new(word: &AtomicU32, seen: u32, heard: &Heard) -> Self {
        Self { word: word.into(), seen, wakes: heard.wakes }
    }

    pub(super) fn read(&self) -> u32 {
        // SAFETY: the promise made to `new`.
        unsafe { self.word.as_ref() }.load(Relaxed)
    }
}

/// When to look.
pub(crate) struct Lookout {
    pause: Duration,
    next: Deadline,
}

impl Lookout {
    pub(crate) fn new() -> Self {
        Self { pause: FIRST_PAUSE, next: Deadline::NEVER }
    }

    /// Returns when it is to be called again, unless the relay's bell rings first.
    pub(crate) fn look_if_due(&mut self) -> Deadline {
        if self.next <= Deadline::now() {
            DORMANT.store(true, SeqCst);
            let Look { watched, has_found } = look();
            if watched > 0 {
                DORMANT.store(false, SeqCst);
            }
            let shortest = SHORTEST[0] + SHORTEST[1] * watched;
            let longest = LONGEST[0].max(LONGEST[1] * watched);
            self.pause =
                if has_found { shortest } else { (self.pause * 2).clamp(shortest, longest) };
            self.next = Deadline::NEVER;
        }
        if self.next == Deadline::NEVER && !DORMANT.load(SeqCst) {
            self.next = Deadline::after(self.pause);
        }
        self.next
    }
}

#[derive(Default)]
struct Look {
    /// How many threads were parked on a futex, or on their way in or out of the table.
    watched: u32,
    /// A word had changed in a bucket that has heard no wake since its waiter came. Other changes
    /// are more likely to be a busy lock's, and are no reason to look sooner.
    has_found: bool,
}

fn look() -> Look {
    let mut look = Look::default();
    for bucket in TABLE.iter().filter(|bucket| bucket.parked.load(SeqCst) != 0) {
        let mut waiters = bucket.waiters.lock();
        let heard = Heard { ..*waiters };
        look.watched += bucket.parked.load(SeqCst);
        waiters.notify_where(0, usize::MAX, |waiter| {
            let Some(watch) = &mut waiter.watch else {
                look.watched -= 1;
                return false;
            };
            let new = watch.read();
            let old = std::mem::replace(&mut watch.seen, new);
            let is_unheard = old != new && !heard.explains(waiter.address, old, new);
            look.has_found |= is_unheard && watch.wakes == heard.wakes;
            is_unheard
        });
    }
    look
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(wakes: &[(usize, u32)]) -> Heard {
        let mut heard = Heard::NOTHING;
        wakes.iter().for_each(|&(address, value)| heard.record(address, value));
        heard
    }

    #[test]
    fn a_counter_is_explained_only_if_each_step_was_heard() {
        assert!(after(&[(8, 6), (8, 7)]).explains(8, 5, 7));
        assert!(after(&[(8, u32::MAX), (8, 0)]).explains(8, u32::MAX - 1, 0));
        assert!(!after(&[(8, 7)]).explains(8, 5, 7));
        assert!(!after(&[(8, 6)]).explains(8, 5, 7));
        assert!(!after(&[(8, 6), (16, 6)]).explains(8, 5, 6));
    }

    #[test]
    fn a_lock_that_was_released_with_a_wake_is_explained() {
        assert!(after(&[(8, 0)]).explains(8, 2, 0));
        assert!(!after(&[]).explains(8, 2, 0));
    }
}
