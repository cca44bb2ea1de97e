//! Reading what an argument points at. The kernel answers a bad pointer with `EFAULT`, so a call
//! that has one is left to the kernel, and must not crash on the way.

use std::slice;

use crate::stack::chain;
use crate::sys::kernel;

/// No architecture has smaller ones.
const PAGE: usize = 4096;

/// `None` unless all `count` values can be read.
///
/// # Safety
/// Any bits make a `T`, and nothing changes or unmaps them while the slice lives.
pub(super) unsafe fn slice<'a, T>(start: *const T, count: usize) -> Option<&'a [T]> {
    if count == 0 {
        return Some(&[]);
    }
    let (first, size) = (start.addr(), count.checked_mul(size_of::<T>())?);
    let end = first.checked_add(size).filter(|_| first != 0 && start.is_aligned())?;
    let mut pages = (first / PAGE..end.div_ceil(PAGE)).map(|page| first.max(page * PAGE));
    // SAFETY: the memory is there, and the caller vouches for the rest.
    (is_on_stack(first, end) || pages.all(is_readable))
        .then(|| unsafe { slice::from_raw_parts(start, count) })
}

/// # Safety
/// Any bits make a `T`.
pub(super) unsafe fn read<T: Copy>(place: *const T) -> Option<T> {
    // SAFETY: the caller's promise.
    unsafe { slice(place, 1) }.map(|values| values[0])
}

/// Most arguments are, and then no system call is needed.
fn is_on_stack(start: usize, end: usize) -> bool {
    // SAFETY: the caller's chain does not change during the call.
    let frame = unsafe { chain::walk(chain::top()) }.next();
    frame.map(|frame| frame.bounds()).is_some_and(|stack| stack.start <= start && end <= stack.end)
}

fn is_readable(address: usize) -> bool {
    let (word, operation) = (address & !3, libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG);
    // SAFETY: the kernel reads the word, and wakes and moves no waiter.
    unsafe {
        kernel::call(libc::SYS_futex, [word, operation as usize, 0, 0, word]) != Err(libc::EFAULT)
    }
}
