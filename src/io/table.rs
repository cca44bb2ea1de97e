//! A value for each descriptor's number.
//!
//! Values are made a page at a time, and never move or go away. So an event finds its value with
//! no lock and no reference count, and delivering it never frees memory.

use std::os::fd::RawFd;
use std::sync::OnceLock;

use allocator_api2::alloc::Allocator;
use allocator_api2::vec::Vec;

use crate::sys::Critical;

const PAGE: usize = 512;
const LEVELS: usize = (u32::BITS - PAGE.ilog2() + 1) as usize;

type Lazy<T, A> = OnceLock<Vec<T, A>>;

/// Level `n` has room for `2^n` pages.
pub(crate) struct Table<T, A: Allocator>([Lazy<Lazy<T, A>, A>; LEVELS]);

impl<T: Default, A: Allocator + Default> Table<T, A> {
    pub(crate) const fn new() -> Self {
        Self([const { OnceLock::new() }; LEVELS])
    }

    /// `None` if its page has not been made.
    #[inline]
    pub(crate) fn get(&self, fd: RawFd) -> Option<&T> {
        let (level, page, index) = place(fd);
        self.0[level].get()?[page].get()?.get(index)
    }

    /// `None` if there is no memory for its page.
    #[inline]
    pub(crate) fn get_or_make(&self, fd: RawFd) -> Option<&T> {
        let (level, page, index) = place(fd);
        self.get(fd).or_else(|| fill(&fill(&self.0[level], 1 << level)?[page], PAGE)?.get(index))
    }
}

#[inline]
fn place(fd: RawFd) -> (usize, usize, usize) {
    let (page, index) = (fd as u32 as usize / PAGE + 1, fd as u32 as usize % PAGE);
    (page.ilog2() as usize, page - (1 << page.ilog2()), index)
}

#[cold]
fn fill<T: Default, A: Allocator + Default>(cell: &Lazy<T, A>, len: usize) -> Option<&[T]> {
    if cell.get().is_none() {
        let mut values = Vec::new_in(A::default());
        values.try_reserve_exact(len).ok()?;
        values.resize_with(len, T::default);
        // The loser of a race frees its own.
        drop(Critical::during(|| cell.set(values)));
    }
    Some(cell.get()?)
}
