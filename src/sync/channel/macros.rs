//! The methods and iterators that `mpsc` and `mpmc` have in common, written once.
//!
//! Each method may yield first, so that a thread whose channel is always ready shares its carrier,
//! and never sits in a run queue with a message in hand. The macros expect the names that they use
//! to be in scope.

/// The traits of an end whose field `end` is a handle on the channel.
macro_rules! end_traits {
    ($($name:ident $(: $clone:ident)?),*) => {$(
        opaque_debug!($name<T>);

        $(impl<T> $clone for $name<T> {
            fn clone(&self) -> Self {
                Self { end: self.end.clone() }
            }
        })?
    )*};
}

/// The methods of a sender whose channel may be full.
macro_rules! bounded_sender {
    ($name:ident) => {
        impl<T> $name<T> {
            /// Sends `message`, first waiting while the channel is full. It fails, and gives the
            /// message back, if no receiver is left.
            #[inline]
            pub fn send(&self, message: T) -> Result<(), SendError<T>> {
                maybe_yield();
                self.end.send(message, WaitMode::Forever).map_err(|(unsent, _)| SendError(unsent))
            }

            /// Sends `message` if there is room for it, or a receiver is waiting.
            #[inline]
            pub fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
                maybe_yield();
                self.end.try_send(message)
            }

            /// Like [`send`](Self::send), but gives the message back once `timeout` has passed.
            pub fn send_timeout(
                &self,
                message: T,
                timeout: Duration,
            ) -> Result<(), SendTimeoutError<T>> {
                // The first try saves reading the clock.
                self.try_send(message).or_else(|error| {
                    let (TrySendError::Full(message) | TrySendError::Disconnected(message)) = error;
                    self.end.send(message, WaitMode::after(timeout)).map_err(SendTimeoutError::new)
                })
            }

            /// Like [`send`](Self::send), but gives the message back if this thread is
            /// interrupted, before or while it waits.
            pub fn send_interruptibly(&self, message: T) -> Result<(), SendInterruptiblyError<T>> {
                maybe_yield();
                if check_interrupt().is_err() {
                    return Err(SendInterruptiblyError::Interrupted(message));
                }
                self.end.send(message, WaitMode::Interruptible).map_err(SendInterruptiblyError::new)
            }
        }
    };
}

/// The methods and iterators of the `Receiver` in scope.
macro_rules! receiver {
    () => {
        impl<T> Receiver<T> {
            /// Waits for a message. It fails once the channel is empty and no sender is left.
            #[inline]
            pub fn recv(&self) -> Result<T, RecvError> {
                maybe_yield();
                self.end.recv(WaitMode::Forever).map_err(|_| RecvError)
            }

            /// Takes a message if that needs no wait.
            #[inline]
            pub fn try_recv(&self) -> Result<T, TryRecvError> {
                maybe_yield();
                self.end.try_recv()
            }

            /// Like [`recv`](Self::recv), but fails once `timeout` has passed.
            pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
                // The first try saves reading the clock.
                let outcome = self.try_recv().or_else(|_| self.end.recv(WaitMode::after(timeout)));
                outcome.map_err(|failure| match failure {
                    Failure::Cancelled => RecvTimeoutError::Timeout,
                    Failure::Disconnected => RecvTimeoutError::Disconnected,
                })
            }

            /// Like [`recv`](Self::recv), but fails if this thread is interrupted, before or while
            /// it waits. No message is taken then.
            pub fn recv_interruptibly(&self) -> Result<Result<T, RecvError>, Interrupted> {
                maybe_yield();
                check_interrupt()?;
                match self.end.recv(WaitMode::Interruptible) {
                    Err(Failure::Cancelled) => Err(Interrupted::new()),
                    outcome => Ok(outcome.map_err(|_| RecvError)),
                }
            }

            /// Waits for one message after another, until the channel is empty and no sender is
            /// left.
            pub fn iter(&self) -> Iter<'_, T> {
                Iter { rx: self }
            }

            /// Takes messages for as long as that needs no wait.
            pub fn try_iter(&self) -> TryIter<'_, T> {
                TryIter { rx: self }
            }
        }

        /// What [`Receiver::iter`] returns.
        #[derive(Debug)]
        pub struct Iter<'a, T: 'a> {
            rx: &'a Receiver<T>,
        }

        /// What [`Receiver::try_iter`] returns.
        #[derive(Debug)]
        pub struct TryIter<'a, T: 'a> {
            rx: &'a Receiver<T>,
        }

        /// Like [`Iter`], but owns its [`Receiver`].
        #[derive(Debug)]
        pub struct IntoIter<T> {
            rx: Receiver<T>,
        }

        impl<T> Iterator for Iter<'_, T> {
            type Item = T;

            fn next(&mut self) -> Option<T> {
                self.rx.recv().ok()
            }
        }

        impl<T> Iterator for TryIter<'_, T> {
            type Item = T;

            fn next(&mut self) -> Option<T> {
                self.rx.try_recv().ok()
            }
        }

        impl<T> Iterator for IntoIter<T> {
            type Item = T;

            fn next(&mut self) -> Option<T> {
                self.rx.recv().ok()
            }
        }

        impl<'a, T> IntoIterator for &'a Receiver<T> {
            type Item = T;
            type IntoIter = Iter<'a, T>;

            fn into_iter(self) -> Iter<'a, T> {
                self.iter()
            }
        }

        impl<T> IntoIterator for Receiver<T> {
            type Item = T;
            type IntoIter = IntoIter<T>;

            fn into_iter(self) -> IntoIter<T> {
                IntoIter { rx: self }
            }
        }
    };
}

pub(in crate::sync) use {bounded_sender, end_traits, receiver};
