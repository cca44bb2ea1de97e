//! [`Thread`], a counted reference to a thread.

use std::fmt;
use std::mem::ManuallyDrop;
use std::num::NonZeroU64;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::Header;
use super::state::{State, Wake};
use crate::sys;

/// Names one thread, and is never used for another in the same process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadId(NonZeroU64);

impl ThreadId {
    #[inline]
    pub(crate) fn new(id: u64) -> Self {
        Self(NonZeroU64::new(id).expect("ids start at one"))
    }

    /// The number by which [dumps](crate::dump()) and warnings name the thread. It is never zero.
    #[inline]
    #[must_use]
    pub fn as_u64(self) -> u64 {
        self.0.get()
    }
}

/// A handle to a thread, virtual or not.
///
/// It comes from [`current`](crate::thread::current) or
/// [`JoinHandle::thread`](crate::thread::JoinHandle::thread), and stays valid after the thread has
/// ended.
pub struct Thread(NonNull<Header>);

// SAFETY: a handle reaches only the parts of the thread that anyone may touch, and what is left to
// drop with the thread is `Send`.
unsafe impl Send for Thread {}
// SAFETY: as above.
unsafe impl Sync for Thread {}
impl UnwindSafe for Thread {}
impl RefUnwindSafe for Thread {}

impl Thread {
    /// # Safety
    /// The caller gives up one reference to the thread. The pointer covers the whole allocation.
    #[inline]
    pub(super) unsafe fn from_raw(header: NonNull<Header>) -> Self {
        Self(header)
    }

    /// # Safety
    /// The thread is alive. The pointer covers the whole allocation.
    #[inline]
    pub(crate) unsafe fn cloned_from(header: NonNull<Header>) -> Self {
        Self::clone(&ManuallyDrop::new(Self(header)))
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> NonNull<Header> {
        self.0
    }

    #[inline]
    pub(crate) fn header(&self) -> &Header {
        // SAFETY: this handle keeps the thread alive.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(super) fn wake(&self, wake: Wake) {
        // SAFETY: the debt is this thread's.
        unsafe { Header::settle(self.0, self.header().state.wake(wake)) };
    }

    /// Gives the thread its permit, which ends its present or next [`park`](crate::thread::park).
    ///
    /// Permits do not add up. What the caller wrote before is visible after that `park`. This must
    /// not be called from a signal handler.
    #[inline]
    pub fn unpark(&self) {
        self.wake(Wake::Permit);
    }

    /// Asks the thread to stop waiting.
    ///
    /// It sets a flag that stays until the thread [clears](crate::thread::clear_interrupt) it.
    /// While it is set, [`park`](crate::thread::park) returns, and socket calls and the calls
    /// named `…_interruptibly` fail rather than wait. Other calls go on waiting.
    pub fn interrupt(&self) {
        super::dependents::interrupt(self);
    }

    /// Whether the thread has been interrupted and has not cleared that yet.
    pub fn is_interrupted(&self) -> bool {
        self.header().state.has(Wake::Interrupt)
    }

    /// The thread's unique identifier.
    #[must_use]
    pub fn id(&self) -> ThreadId {
        ThreadId::new(self.header().id)
    }

    /// The name that the thread was built with.
    #[must_use]
    pub fn name(&self) -> Option<&str> {
        self.header().name()
    }

    /// Where the thread is in its life.
    #[must_use]
    pub fn state(&self) -> State {
        self.header().state.get()
    }

    /// Whether this is a virtual thread, and not an ordinary OS thread.
    #[must_use]
    pub fn is_virtual(&self) -> bool {
        self.header().is_virtual()
    }

    /// Whether the thread is a virtual one that may change carrier.
    #[must_use]
    pub fn is_roaming(&self) -> bool {
        self.header().is_roaming()
    }

    /// Which of its runtime's carriers the thread is mounted on, counting from zero.
    ///
    /// `None` unless it is Running or Pinned on a runtime. A spare has the number of the carrier
    /// that it stands in for.
    #[must_use]
    pub fn carrier(&self) -> Option<usize> {
        let mounted = matches!(self.state(), State::Running | State::Pinned);
        self.header().last_carrier().filter(|_| mounted)
    }
}

impl Clone for Thread {
    #[inline]
    fn clone(&self) -> Self {
        if self.header().references.fetch_add(1, Relaxed) > u32::MAX / 2 {
            sys::fatal(format_args!("a thread has more than 2^31 handles"));
        }
        Self(self.0)
    }
}

impl Drop for Thread {
    #[inline]
    fn drop(&mut self) {
        let references = &self.header().references;
        // Each handle releases its uses of the thread, and the last acquires them all. Nobody can
        // clone the only handle, so that case needs no write.
        if references.load(Acquire) == 1 || references.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: that was the last reference.
            unsafe { (self.header().vtable.free)(self.0) };
        }
    }
}

impl fmt::Debug for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Thread")
            .field("id", &self.id())
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}
