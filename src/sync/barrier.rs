//! Waiting until enough threads have come.

use std::panic::{RefUnwindSafe, UnwindSafe};

use super::wait_mode::{switch_point, uncancelled};
use crate::sched::wait::{Blocker, Wait, WaitQueue};
use crate::sys::const_fn;

const LINE: usize = 0;

/// Holds threads back until a set number have come, then lets them all go and starts again: the
/// twin of [`std::sync::Barrier`].
///
/// ```
/// use parkway::sync::Barrier;
///
/// static START: Barrier = Barrier::new(3);
///
/// let threads = [(); 3].map(|()| parkway::thread::spawn(|| START.wait().is_leader()));
/// let leaders = threads.into_iter().map(|thread| u32::from(thread.join().unwrap()));
/// assert_eq!(leaders.sum::<u32>(), 1);
/// ```
pub struct Barrier {
    /// Counts the threads in line.
    queue: WaitQueue<usize>,
    parties: usize,
}

impl UnwindSafe for Barrier {}
impl RefUnwindSafe for Barrier {}

/// What [`Barrier::wait`] returns.
#[derive(Debug)]
pub struct BarrierWaitResult {
    is_leader: bool,
}

impl BarrierWaitResult {
    /// True for exactly one thread of each group.
    #[must_use]
    pub fn is_leader(&self) -> bool {
        self.is_leader
    }
}

impl Barrier {
    const_fn! {
        /// Makes a barrier for groups of `parties` threads. Zero is taken as one.
        #[must_use]
        #[inline]
        pub const fn new(parties: usize) -> Self {
            Self { queue: WaitQueue::new(0), parties }
        }
    }

    /// Waits until the group is complete.
    pub fn wait(&self) -> BarrierWaitResult {
        switch_point();
        let mut arrived = self.queue.lock();
        *arrived += 1;
        let is_leader = *arrived >= self.parties;
        if is_leader {
            *arrived = 0;
            arrived.notify_all(LINE);
        } else {
            let wait = Wait::new(Blocker::Other("the other threads at a Barrier"));
            uncancelled(arrived.wait(LINE, &mut (), &wait));
        }
        BarrierWaitResult { is_leader }
    }
}

opaque_debug!(Barrier);
