//! Points on the monotonic clock.

use std::time::{Duration, Instant};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// Nanoseconds on `CLOCK_MONOTONIC`, the clock behind [`Instant`]. A sum that would cross the
/// [`HORIZON`](Self::HORIZON) or overflow is [`NEVER`](Self::NEVER).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Deadline(pub(crate) u64);

impl Deadline {
    /// Has always passed, which is known without reading the clock.
    pub(crate) const PAST: Self = Self(0);
    /// Some 292 years after boot. The points from here on are left to a scheduler's own clock.
    pub(crate) const HORIZON: Self = Self(1 << 63);
    pub(crate) const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub(crate) fn now() -> Self {
        Self(super::clock_nanos())
    }

    #[inline]
    pub(crate) fn after(timeout: Duration) -> Self {
        if timeout.is_zero() { Self::PAST } else { Self::now().plus(timeout) }
    }

    /// Never earlier than `instant`: the second reading of the clock is the later one.
    pub(crate) fn at(instant: Instant) -> Self {
        Self::after(instant.saturating_duration_since(Instant::now()))
    }

    #[inline]
    pub(crate) fn plus(self, span: Duration) -> Self {
        let sum = self.0.saturating_add(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX));
        if sum ^ self.0 < Self::HORIZON.0 { Self(sum) } else { Self::NEVER }
    }

    /// How long after `earlier` this is, or zero.
    #[inline]
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// The absolute time for the kernel, or `None` for never.
    pub(crate) fn timespec(self) -> Option<libc::timespec> {
        (self != Self::NEVER).then_some(libc::timespec {
            tv_sec: (self.0 / NANOS_PER_SECOND) as _,
            tv_nsec: (self.0 % NANOS_PER_SECOND) as _,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extremes_saturate() {
        assert_eq!(Deadline::after(Duration::MAX), Deadline::NEVER);
        assert_eq!(Deadline::after(Duration::from_nanos(1 << 63)), Deadline::NEVER);
        assert_eq!(Deadline::after(Duration::ZERO), Deadline::PAST);
        assert_eq!(Deadline::at(Instant::now()), Deadline::PAST);
        assert_eq!(Deadline::PAST.since(Deadline::NEVER), Duration::ZERO);
        assert!(Deadline::NEVER.timespec().is_none());
    }
}
