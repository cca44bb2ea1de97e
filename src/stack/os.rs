//! What stacks and blocks ask of the kernel: address space, guards, and memory in and out.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{io, ptr};

use super::class::MAX_SLOTS_PER_CHUNK;
use super::valgrind;
use crate::sys::kernel;

/// From `asm-generic/mman-common.h`, since Linux 6.13.
const MADV_GUARD_INSTALL: c_int = 102;
/// From `linux/fcntl.h`, since Linux 6.15. Unlike a real pidfd it is still right after a fork.
const PIDFD_SELF: c_int = -10000;

fn pointer(range: &Range<usize>) -> *mut c_void {
    ptr::with_exposed_provenance_mut(range.start)
}

/// The error allocates nothing until it is formatted.
fn checked(result: c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[inline]
pub(crate) fn page_size() -> usize {
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    if SIZE.load(Relaxed) == 0 {
        // SAFETY: the call has no preconditions.
        SIZE.store(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize, Relaxed);
    }
    SIZE.load(Relaxed)
}

/// Maps address space that takes memory only as it is touched, a small page at a time.
pub(crate) fn map(length: usize) -> io::Result<Range<usize>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the kernel picks an unused address.
    let start = unsafe { libc::mmap(ptr::null_mut(), length, protection, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    let start = start.expose_provenance();
    let range = start..start + length;
    // `MAP_STACK` implies this only since Linux 6.7. A kernel without huge pages refuses it.
    // SAFETY: the mapping is new, and this advice changes no contents.
    let _ = unsafe { advise(&range, libc::MADV_NOHUGEPAGE) };
    Ok(range)
}

/// Fails if it would split a mapping in a process that may have no more.
///
/// # Safety
/// `range` came from [`map`], and nothing in it is in use.
pub(crate) unsafe fn unmap(range: &Range<usize>) -> io::Result<()> {
    // SAFETY: the caller gives the range up.
    checked(unsafe { libc::munmap(pointer(range), range.len()) })
}

/// # Safety
/// As for [`unmap`].
unsafe fn advise(range: &Range<usize>, advice: c_int) -> io::Result<()> {
    // SAFETY: the caller needs nothing that the range holds.
    checked(unsafe { libc::madvise(pointer(range), range.len(), advice) })
}

/// Gives the same advice on up to a chunk's ranges in one system call. Returns whether all took it.
///
/// # Safety
/// As for [`unmap`], for each range.
#[inline(never)]
unsafe fn advise_all(ranges: impl Iterator<Item = Range<usize>>, advice: c_int) -> bool {
    static REFUSED: AtomicBool = AtomicBool::new(false);
    if REFUSED.load(Relaxed) {
        return false;
    }
    // Each pair is an `iovec`.
    let (mut vectors, mut count, mut bytes) = ([[0_usize; 2]; MAX_SLOTS_PER_CHUNK], 0, 0);
    for range in ranges {
        vectors[count] = [range.start, range.len()];
        count += 1;
        bytes += range.len();
    }
    if count == 0 {
        return true;
    }
    let arguments = [PIDFD_SELF as usize, vectors.as_ptr() as usize, count, advice as usize, 0, 0];
    // SAFETY: the kernel only reads `vectors`, and the caller needs nothing that they point at.
    let done = unsafe { kernel::syscall(libc::SYS_process_madvise, arguments) };
    if done < 0 && done != -libc::ENOMEM as isize {
        REFUSED.store(true, Relaxed);
    }
    done as usize == bytes
}

/// Gives a range's memory back, so that it reads as zeros. Guards of either kind stay. Fails if
/// the process has locked its memory.
///
/// # Safety
/// As for [`unmap`].
pub(crate) unsafe fn discard(range: &Range<usize>) -> io::Result<()> {
    // SAFETY: passed on.
    unsafe { advise(range, libc::MADV_DONTNEED) }
}

/// The pages of a mapped range that have memory, from the lowest up. It allocates nothing.
pub(super) fn resident_pages(range: Range<usize>) -> impl Iterator<Item = usize> {
    /// The kernel gives a byte for each of its pages, which an emulator's may be several of.
    const PAGES: usize = 64;
    const WINDOW: usize = PAGES * 4096;
    range.clone().step_by(WINDOW).flat_map(move |start| {
        let (window, mut flags) = (start..range.end.min(start + WINDOW), [0_u8; PAGES]);
        // SAFETY: the call writes at most a byte for each 4 KiB, and nothing if it fails.
        unsafe { libc::mincore(pointer(&window), window.len(), flags.as_mut_ptr()) };
        let pages = window.step_by(page_size()).zip(flags);
        pages.filter(|(_, flag)| flag & 1 != 0).map(|(page, _)| page)
    })
}

/// Spares the pages of up to 64 ranges their faults, where that takes one system call for all.
pub(crate) fn populate(ranges: impl Iterator<Item = Range<usize>>) {
    if !valgrind::is_running() {
        let pages = ranges.map(|range| range.start & !(page_size() - 1)..range.end);
        // SAFETY: this advice changes no contents.
        unsafe { advise_all(pages, libc::MADV_POPULATE_WRITE) };
    }
}

/// Makes a guard that costs two mappings: its own, and the other half of the one it splits.
///
/// # Safety
/// As for [`unmap`].
pub(super) unsafe fn protect(guard: &Range<usize>) -> io::Result<()> {
    // SAFETY: passed on.
    unsafe { set_access(guard, libc::PROT_NONE) }
}

/// Undoes [`protect`]. The two mappings are freed only after [`prepare_to_merge`].
///
/// # Safety
/// As for [`unmap`].
pub(super) unsafe fn unprotect(guard: &Range<usize>) -> io::Result<()> {
    // SAFETY: passed on.
    unsafe { set_access(guard, libc::PROT_READ | libc::PROT_WRITE) }
}

/// A switch calls this, so it leaves `errno` alone.
///
/// # Safety
/// As for [`unmap`].
unsafe fn set_access(range: &Range<usize>, access: c_int) -> io::Result<()> {
    let arguments = [range.start, range.len(), access as usize, 0, 0, 0];
    // SAFETY: the caller needs nothing that the range holds.
    match unsafe { kernel::syscall(libc::SYS_mprotect, arguments) } {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error as i32)),
    }
}

/// Lets the pieces into which guards split a new mapping become one again. The kernel merges only
/// pieces with the same `anon_vma`, and gives each its own unless the whole has been written first.
///
/// # Safety
/// As for [`unmap`].
pub(super) unsafe fn prepare_to_merge(range: &Range<usize>) {
    // SAFETY: the byte is mapped, and is zero already.
    unsafe { pointer(range).cast::<u8>().add(range.len() - 1).write_volatile(0) };
}

/// Makes guards that cost no mapping. Returns `false` if the kernel refuses any, as it does in
/// locked memory.
///
/// # Safety
/// As for [`unmap`], for each range; and [`has_guard_regions`] has said yes.
pub(super) unsafe fn install_guard_regions(
    mut guards: impl Iterator<Item = Range<usize>> + Clone,
) -> bool {
    // SAFETY: passed on. Installing a guard twice does no harm.
    unsafe {
        advise_all(guards.clone(), MADV_GUARD_INSTALL)
            || guards.all(|guard| advise(&guard, MADV_GUARD_INSTALL).is_ok())
    }
}

/// Whether `MADV_GUARD_INSTALL` works in a mapping that is made now. The answer is not kept, since
/// `mlockall` changes it.
pub(super) fn has_guard_regions() -> io::Result<bool> {
    static HAS_FAULTED: AtomicBool = AtomicBool::new(false);
    // Valgrind does not know of guard regions, and would run into them looking for leaks.
    if valgrind::is_running() {
        return Ok(false);
    }
    let page = map(page_size())?;
    // QEMU reports success and does nothing, so the kernel is made to read a path from the page,
    // which needs no descriptor. Without a guard the path is empty, and the error is another.
    let path = [libc::AT_FDCWD as usize, page.start, libc::F_OK as usize, 0, 0, 0];
    // SAFETY: the page is this function's own. The kernel checks the address, and only reads.
    unsafe {
        let faults = || kernel::syscall(libc::SYS_faccessat, path) == -libc::EFAULT as isize;
        let works =
            advise(&page, MADV_GUARD_INSTALL).is_ok() && (HAS_FAULTED.load(Relaxed) || faults());
        HAS_FAULTED.fetch_or(works, Relaxed);
        unmap(&page).map(|()| works)
    }
}
