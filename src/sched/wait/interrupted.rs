//! The error of an interrupted call.

use std::error::Error;
use std::{fmt, io};

/// The calling thread has been [interrupted](crate::thread::Thread::interrupt).
///
/// As an [`io::Error`] it has the kind `Other`, because `read_exact` and its kin would retry
/// `ErrorKind::Interrupted` for ever.
///
/// ```
/// use parkway::thread::Interrupted;
///
/// fn was_interrupted(error: &std::io::Error) -> bool {
///     error.get_ref().is_some_and(|cause| cause.is::<Interrupted>())
/// }
/// # parkway::thread::current().interrupt();
/// # let error = parkway::thread::sleep_interruptibly(std::time::Duration::MAX).unwrap_err();
/// # assert!(was_interrupted(&error.into()));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interrupted;

impl Interrupted {
    pub(crate) const fn new() -> Self {
        Self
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
