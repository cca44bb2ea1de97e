//! The errors of the sends that std does not have.

use std::error::Error;
use std::fmt;
use std::sync::mpsc::SendError;

use super::Failure;

/// Why a `send_timeout` failed, with the message that it did not send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendTimeoutError<T> {
    /// The channel stayed full for the whole time.
    Timeout(T),
    /// Every receiver has been dropped.
    Disconnected(T),
}

/// Why a `send_interruptibly` failed, with the message that it did not send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendInterruptiblyError<T> {
    /// The sending thread has been interrupted.
    Interrupted(T),
    /// Every receiver has been dropped.
    Disconnected(T),
}

macro_rules! send_error {
    ($error:ident::$cancelled:ident, $text:literal) => {
        impl<T> $error<T> {
            pub(in crate::sync) fn new((message, failure): (T, Failure)) -> Self {
                match failure {
                    Failure::Cancelled => Self::$cancelled(message),
                    Failure::Disconnected => Self::Disconnected(message),
                }
            }

            /// The message that was not sent.
            pub fn into_inner(self) -> T {
                let (Self::$cancelled(message) | Self::Disconnected(message)) = self;
                message
            }
        }

        impl<T> fmt::Debug for $error<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let variant = match self {
                    Self::$cancelled(_) => stringify!($cancelled),
                    Self::Disconnected(_) => "Disconnected",
                };
                write!(f, "{}::{variant}(..)", stringify!($error))
            }
        }

        impl<T> fmt::Display for $error<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    Self::$cancelled(_) => f.pad($text),
                    Self::Disconnected(_) => SendError(()).fmt(f),
                }
            }
        }

        impl<T> Error for $error<T> {}

        impl<T> From<SendError<T>> for $error<T> {
            fn from(SendError(message): SendError<T>) -> Self {
                Self::Disconnected(message)
            }
        }
    };
}

send_error!(SendTimeoutError::Timeout, "timed out sending on a full channel");
send_error!(SendInterruptiblyError::Interrupted, "interrupted while sending on a channel");
