//! Waiting on several channels at once.
//!
//! A select tries each arm. If none is ready, it joins the waiters of every arm's channel, and all
//! those entries share one flag, the [`Claim`]. A thread that finds one of them sets the flag, and
//! only the first to do so moves a message, as it would for any waiter.

mod arm;

use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::{RecvError, SendError};
use std::time::Duration;

use super::channel::{Channel, Claim};
use super::wait_mode::{WaitMode, maybe_yield, uncancelled};
use super::{mpmc, mpsc};
use crate::sched::custom;
use crate::sched::wait::{Blocker, Cancel, Signal, WaitSet, check_interrupt};
use crate::thread::Interrupted;
use arm::{Arm, Operation};

/// Waits on several channels, and does exactly one of the operations given to it.
///
/// Each arm has a handler. That of the chosen arm runs on the waiting thread, and the wait returns
/// its value. An arm whose channel is disconnected is ready, and its handler gets the error. Of
/// several ready arms any may be chosen, and none is passed over for ever.
///
/// ```
/// use parkway::sync::{Select, mpsc};
/// use std::time::Duration;
///
/// let (_quit, quits) = mpsc::channel::<()>();
/// let (line, lines) = mpsc::channel();
/// parkway::thread::spawn(move || line.send("hello"));
///
/// let next = Select::new()
///     .recv(&lines, |line| line.unwrap_or("no more lines"))
///     .recv(&quits, |_| "told to quit")
///     .wait_timeout(Duration::from_secs(60));
/// assert_eq!(next, Some("hello"));
/// ```
#[must_use = "a select does nothing until it is waited for"]
pub struct Select<'a, R> {
    arms: Vec<Box<dyn Arm<R> + 'a>>,
    biased: bool,
}

impl<'a, R> Select<'a, R> {
    /// Makes a select with no arms.
    pub fn new() -> Self {
        Self { arms: Vec::new(), biased: false }
    }

    /// Adds an arm that receives from `receiver`.
    pub fn recv<T: 'a>(
        mut self,
        receiver: &'a impl SelectReceiver<T>,
        handler: impl FnOnce(Result<T, RecvError>) -> R + 'a,
    ) -> Self {
        let finish = |received: Option<T>| handler(received.ok_or(RecvError));
        self.arms.push(Box::new((Operation::recv(receiver.channel(sealed::Key)), finish)));
        self
    }

    /// Adds an arm that sends what is in `message`, or no arm if that is `None`. The message stays
    /// where it is unless this arm is chosen.
    pub fn send<T>(
        mut self,
        sender: &'a impl SelectSender<T>,
        message: &'a mut Option<T>,
        handler: impl FnOnce(Result<(), SendError<T>>) -> R + 'a,
    ) -> Self {
        if message.is_some() {
            let operation = Operation::send(sender.channel(sealed::Key), message);
            let finish = |unsent: Option<T>| handler(unsent.map(SendError).map_or(Ok(()), Err));
            self.arms.push(Box::new((operation, finish)));
        }
        self
    }

    /// Of several ready arms, chooses the one that was added first. Later arms may then starve.
    pub fn biased(mut self) -> Self {
        self.biased = true;
        self
    }

    /// Waits until an arm is ready.
    ///
    /// # Panics
    /// If there are no arms, since nothing could end the wait.
    #[track_caller]
    pub fn wait(self) -> R {
        assert!(!self.arms.is_empty(), "a Select with no arms would wait for ever");
        uncancelled(self.run(|select| select.wait_for_arm(WaitMode::Forever)))
    }

    /// Chooses an arm if one is ready now.
    pub fn try_wait(self) -> Option<R> {
        self.run(|_| Err(Cancel::TimedOut)).ok()
    }

    /// Like [`wait`](Self::wait), but returns `None` once `timeout` has passed.
    pub fn wait_timeout(self, timeout: Duration) -> Option<R> {
        self.run(|select| select.wait_for_arm(WaitMode::after(timeout))).ok()
    }

    /// Like [`wait`](Self::wait), but fails if this thread is interrupted, before or while it
    /// waits. Nothing is sent or received then.
    pub fn wait_interruptibly(self) -> Result<R, Interrupted> {
        check_interrupt()?;
        self.run(|select| select.wait_for_arm(WaitMode::Interruptible))
            .map_err(|_| Interrupted::new())
    }

    /// `wait` is called if no arm is ready, and returns the index of the chosen one.
    fn run(mut self, wait: impl FnOnce(&mut Self) -> Result<usize, Cancel>) -> Result<R, Cancel> {
        maybe_yield();
        if !self.biased && self.arms.len() > 1 {
            let first = custom::choose(self.arms.len());
            self.arms.rotate_left(first);
        }
        let chosen = self.try_each().map_or_else(|| wait(&mut self), Ok)?;
        Ok(self.arms.swap_remove(chosen).finish())
    }

    fn try_each(&mut self) -> Option<usize> {
        self.arms.iter_mut().position(|arm| arm.try_now())
    }

    fn wait_for_arm(&mut self, mode: WaitMode) -> Result<usize, Cancel> {
        let wait = mode.wait_for(Blocker::Other("one of the channels of a Select"));
        // A round that takes the claim is the last, so one claim does for all.
        let claim = Arc::new(Claim::default());
        loop {
            let outcome = Signal::with(|signal| {
                let mut arms = self.arms.iter_mut();
                WaitSet::with(signal, arms.len(), |set| {
                    let in_line = arms.all(|arm| arm.line_up(&claim, set));
                    if in_line { signal.wait(&wait) } else { Ok(()) }
                })
            });
            // An arm may be served after the wait is cancelled, up to when it leaves its line.
            let served = self.arms.iter().position(|arm| arm.was_served());
            if let Some(chosen) = served.or_else(|| self.try_each()) {
                return Ok(chosen);
            }
            outcome?;
        }
    }
}

impl<R> Default for Select<'_, R> {
    fn default() -> Self {
        Self::new()
    }
}

impl<R> fmt::Debug for Select<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Select").field("arms", &self.arms.len()).finish_non_exhaustive()
    }
}

/// The receivers that a [`Select`] takes: those of [`mpsc`] and [`mpmc`].
pub trait SelectReceiver<T>: sealed::End<T> {}

/// The senders that a [`Select`] takes: those of [`mpsc`] and [`mpmc`].
pub trait SelectSender<T>: sealed::End<T> {}

mod sealed {
    /// Keeps other crates from calling `channel` through a bound.
    #[derive(Debug)]
    pub struct Key;

    pub trait End<T> {
        fn channel(&self, key: Key) -> &super::Channel<T>;
    }
}

macro_rules! ends {
    ($($role:ident for $end:ty,)*) => {$(
        impl<T> $role<T> for $end {}

        impl<T> sealed::End<T> for $end {
            fn channel(&self, _: sealed::Key) -> &Channel<T> {
                &self.end
            }
        }
    )*};
}

ends! {
    SelectReceiver for mpsc::Receiver<T>,
    SelectReceiver for mpmc::Receiver<T>,
    SelectSender for mpsc::Sender<T>,
    SelectSender for mpsc::SyncSender<T>,
    SelectSender for mpmc::Sender<T>,
}
