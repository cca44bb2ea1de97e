//! Calls that cannot park.

use crate::sched::offload;

/// Runs `work` on an OS thread from the runtime's pool, and parks until it has returned.
///
/// This is for long calls that would otherwise hold up a carrier: file I/O, a C library, a
/// computation. `work` is still part of the calling thread. It has the caller's thread-locals,
/// scoped values and [`thread::current`](crate::thread::current), and only its stack and its OS
/// thread are the pool's. If the caller [shares](crate::thread::Builder::share_thread_locals) its
/// carrier's thread-locals, `work` gets fresh ones.
///
/// `work` may borrow from the caller, so an interrupt does not cut the wait short. Inside,
/// interrupts are held back as they are in [`uninterruptible`](crate::thread::uninterruptible).
///
/// The pool grows on demand up to the runtime's limit, beyond which calls wait their turn, and a
/// pool thread exits after five idle seconds. On an ordinary OS thread, or inside another
/// `blocking`, `work` simply runs in place.
///
/// # Panics
/// If `work` panics, with its payload. Also if the pool is empty and the system refuses it a
/// thread, and in the child of a `fork`.
///
/// # Examples
/// ```
/// # parkway::thread::spawn(|| {
/// let path = String::from("/proc/self/status");
/// let status = parkway::blocking(|| std::fs::read_to_string(&path)).unwrap();
/// assert!(status.starts_with("Name:"));
/// # }).join().unwrap();
/// ```
#[track_caller]
pub fn blocking<F, R>(work: F) -> R
where
    F: FnOnce() -> R + Send,
    R: Send,
{
    match offload(work) {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}
