//! What resuming a continuation gives.

/// How a call to [`Continuation::resume`](crate::Continuation::resume) ended.
///
/// ```
/// use parkway::Step;
///
/// let step: Step<u8, &str> = Step::Yielded(7);
/// assert!(step.is_yielded() && !step.is_done());
/// assert_eq!((step.yielded(), step.done()), (Some(7), None));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step<Out, Ret> {
    /// The body suspended with this value, and can be resumed.
    Yielded(Out),
    /// The body returned this value.
    Done(Ret),
}

impl<Out, Ret> Step<Out, Ret> {
    /// Whether the body suspended.
    #[inline]
    pub const fn is_yielded(&self) -> bool {
        matches!(self, Self::Yielded(_))
    }

    /// Whether the body returned.
    #[inline]
    pub const fn is_done(&self) -> bool {
        matches!(self, Self::Done(_))
    }

    /// The value that the body suspended with, if it did.
    #[doc(alias = "as_yield")]
    #[inline]
    pub fn yielded(self) -> Option<Out> {
        match self {
            Self::Yielded(out) => Some(out),
            Self::Done(_) => None,
        }
    }

    /// The value that the body returned, if it did.
    #[doc(alias = "as_return")]
    #[inline]
    pub fn done(self) -> Option<Ret> {
        match self {
            Self::Yielded(_) => None,
            Self::Done(result) => Some(result),
        }
    }
}
