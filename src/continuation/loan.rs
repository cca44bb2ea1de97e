//! The last defence of a call that lends its caller's data to code on another stack.

use std::mem;

use crate::sys::fatal;

/// Aborts the process if it is dropped, as it is when the lender unwinds or returns too early.
#[must_use]
pub(crate) struct Loan(&'static str);

impl Loan {
    /// `failure` is the message to abort with.
    #[inline]
    pub(crate) fn open(failure: &'static str) -> Self {
        Self(failure)
    }

    /// The borrower has ended.
    #[inline]
    pub(crate) fn close(self) {
        mem::forget(self);
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        fatal(format_args!("{}", self.0));
    }
}
