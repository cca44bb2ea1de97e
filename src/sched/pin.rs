//! Parking without unmounting, and reporting that.

use std::panic::Location;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::state::Hears;
use super::wait::Wait;
use super::{Header, current};
use crate::continuation;
use crate::sys::{self, Deadline};

/// The parks inside the present outermost pin.
#[derive(Clone, Copy)]
pub(super) struct PinnedParks {
    /// The innermost pin around the first of them.
    place: &'static Location<'static>,
    length: Duration,
}

/// Runs `f` without letting the thread unmount.
///
/// Use it around code that must stay on one OS thread, or in which a thread that
/// [shares](crate::thread::Builder::share_thread_locals) thread-locals must not switch.
/// Inside, a park blocks the carrier and a yield does nothing. Parks are reported through
/// [`log`] as a warning, with their place and length, when the outermost call returns.
///
/// A [`Continuation`](crate::Continuation) that was running when `pinned` was called cannot be
/// suspended until it returns. One that is resumed inside `f` can suspend itself as usual.
///
/// ```
/// use parkway::thread;
/// use std::io::Write;
/// use std::time::Duration;
///
/// let printer = thread::spawn(|| {
///     parkway::pinned(|| {
///         let mut out = std::io::stdout().lock();
///         write!(out, "one line, ")?;
///         thread::sleep(Duration::from_millis(1));
///         writeln!(out, "whole")
///     })
/// });
/// printer.join().unwrap()?;
/// # std::io::Result::Ok(())
/// ```
#[inline]
#[track_caller]
pub fn pinned<T>(f: impl FnOnce() -> T) -> T {
    struct Report;

    impl Drop for Report {
        #[inline]
        fn drop(&mut self) {
            if current::here(|here| here.pinned_parks.get()).is_some() {
                report();
            }
        }
    }

    let _report = Report;
    continuation::pinned(f)
}

#[cold]
fn report() {
    let Some(me) = current::virtual_thread().filter(|me| me.can_unmount()) else { return };
    if let Some(PinnedParks { place, length }) = current::here(|here| here.pinned_parks.take())
        && log::max_level() >= log::Level::Warn
    {
        sys::warn(format!("{:?} parked for {length:?} while pinned at {place}", me.handle()));
    }
}

/// Pins for the crate's own purposes, with no warning. `f` must not unwind.
#[inline]
#[track_caller]
pub(crate) fn pinned_quietly<T>(f: impl FnOnce() -> T) -> T {
    let place = Location::caller();
    let (parks, outer) =
        current::here(|here| (here.pinned_parks.get(), here.quiet_pin.replace(place)));
    let result = continuation::pinned(f);
    current::here(|here| (here.pinned_parks.set(parks), here.quiet_pin.set(outer)));
    result
}

/// Whether the caller is a virtual thread whose innermost pin is its user's.
pub(crate) fn is_inside_pinned() -> bool {
    let pin = current::virtual_thread().and_then(|me| me.pinned_at());
    pin.is_some_and(|pin| !ptr::eq(pin, current::here(|here| here.quiet_pin.get())))
}

/// Blocks the OS thread under `me`, the caller, until a wake that `hears` includes. Returns `false`
/// if the wait's deadline came first.
pub(super) fn park_pinned(me: &Header, hears: Hears, wait: &Wait<'_>) -> bool {
    me.waiting.set(ptr::from_ref(wait).cast());
    let Some(place) = me.is_virtual().then(|| me.pinned_at()).flatten() else {
        return me.state.park_pinned(hears, wait.deadline);
    };
    current::with_worker(|worker| worker.carrier.pinned_parks.fetch_add(1, Relaxed));
    let start = Deadline::now();
    let woken = me.state.park_pinned(hears, wait.deadline);
    current::here(|here| {
        let mut parks =
            here.pinned_parks.get().unwrap_or(PinnedParks { place, length: Duration::ZERO });
        parks.length += Deadline::now().since(start);
        here.pinned_parks.set(Some(parks));
    });
    woken
}
