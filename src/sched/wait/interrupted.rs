//! The error of an interrupted call.

use std::error::Error;
use std::{fmt, io, iter};

/// The calling thread has been [interrupted](crate::thread::Thread::interrupt).
///
/// As an [`io::Error`] it has the kind `Other`, because `read_exact` and its kin would retry
/// `ErrorKind::Interrupted` for ever. [`caused`](Self::caused) recognises it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interrupted;

impl Interrupted {
    pub(crate) const fn new() -> Self {
        Self
    }

    /// Whether `error` is an interrupt, or has one among its sources.
    ///
    /// ```
    /// use parkway::net::TcpListener;
    /// use parkway::thread::{self, Interrupted};
    ///
    /// let listener = TcpListener::bind("127.0.0.1:0")?;
    /// thread::current().interrupt();
    /// assert!(Interrupted::caused(&listener.accept().unwrap_err()));
    /// # std::io::Result::Ok(())
    /// ```
    #[must_use]
    pub fn caused(error: &io::Error) -> bool {
        // The `source` of an `io::Error` skips the error that it holds.
        fn inner<'a>(&error: &&'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
            match error.downcast_ref::<io::Error>() {
                Some(error) => Some(error.get_ref()?),
                None => error.source(),
            }
        }
        iter::successors(Some(error as &dyn Error), inner).any(|error| error.is::<Self>())
    }
}

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("the thread was interrupted")
    }
}

impl Error for Interrupted {}

impl From<Interrupted> for io::Error {
    fn from(interrupted: Interrupted) -> Self {
        Self::other(interrupted)
    }
}
