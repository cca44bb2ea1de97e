//! musl's `struct pthread`, from `src/internal/pthread_impl.h`, and the proof that it is so.

use std::mem::offset_of;
use std::{io, ptr, slice};

use crate::sys;
use crate::tcb::probe::{OwnKey, require};
use crate::tcb::{at, thread_pointer};

/// `PTHREAD_KEYS_MAX`.
pub(super) const KEYS: usize = 128;

/// How many zero bytes follow a block's descriptor on x86_64.
pub(super) const SLACK: usize = 64;

/// The bit of `flags` that is set when a key is given a value.
const KEYS_USED: u8 = 1;

#[repr(C)]
#[derive(Default, PartialEq)]
pub(super) struct Descriptor {
    this: usize,
    #[cfg(target_arch = "x86_64")]
    modules: usize,
    previous: usize,
    pub(super) next: usize,
    /// `sysinfo`, which only 32-bit x86 uses. It is zero in a host, since new threads copy it.
    pub(super) host: usize,
    #[cfg(target_arch = "x86_64")]
    canary: usize,
    pub(super) id: i32,
    errno: i32,
    detach_state: i32,
    cancel: i32,
    cancel_state: [u8; 2],
    flags: u8,
    /// The start and the size of what musl mapped for the thread.
    mapping: [usize; 2],
    /// Its top and its size.
    pub(super) stack: [usize; 2],
    guard_size: usize,
    result: usize,
    cleanups: usize,
    keys: usize,
    /// The locked mutexes that know their owner. The first word is its own address if there is none.
    robust_list: [usize; 3],
    h_errno: i32,
    timer: i32,
    locale: usize,
    kill_lock: i32,
    dlerror_text: usize,
    stdio_locks: usize,
    #[cfg(target_arch = "aarch64")]
    canary: usize,
    #[cfg(target_arch = "aarch64")]
    modules: usize,
}

/// The values that every new thread starts with.
#[derive(Clone, Copy)]
pub(super) struct Start {
    canary: usize,
    detach_state: i32,
    locale: usize,
}

impl Descriptor {
    /// From the thread pointer.
    pub(super) const OFFSET: isize =
        if cfg!(target_arch = "x86_64") { 0 } else { -(size_of::<Self>() as isize) };
    pub(super) const HOST: isize = Self::OFFSET + offset_of!(Self, host) as isize;

    #[inline]
    pub(super) fn of(pointer: usize) -> *mut Self {
        at(pointer, Self::OFFSET)
    }

    /// That of a new thread whose thread pointer is `pointer`, and which is alone on its list.
    #[inline]
    pub(super) fn new(pointer: usize, id: i32, start: Start, modules: usize, keys: usize) -> Self {
        let (this, Start { canary, detach_state, locale }) = (Self::of(pointer).addr(), start);
        let robust_list = [this + offset_of!(Self, robust_list), 0, 0];
        let links = Self { this, previous: this, next: this, ..Self::default() };
        Self { id, canary, detach_state, locale, modules, keys, robust_list, ..links }
    }

    /// Whether the fields up to `errno` are where they should be. It is cheap, and safe anywhere.
    pub(super) fn begins_as_expected() -> bool {
        let this = Self::of(thread_pointer()).addr();
        // SAFETY: both calls only compute an address.
        let found = unsafe { (libc::pthread_self() as usize, libc::__errno_location().addr()) };
        found == (this, this + offset_of!(Self, errno))
    }

    /// # Safety
    /// For this and the next two, the block at `pointer` must be the caller's.
    #[inline]
    pub(super) unsafe fn has_keys(pointer: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { (*Self::of(pointer)).flags & KEYS_USED != 0 }
    }

    pub(super) unsafe fn forget_keys(pointer: usize) {
        // SAFETY: the caller's promise.
        unsafe { (*Self::of(pointer)).flags &= !KEYS_USED }
    }

    #[inline]
    pub(super) unsafe fn owns_anything(pointer: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { (*Self::of(pointer)).dlerror_text | (*Self::of(pointer)).stdio_locks != 0 }
    }

    /// Proves that [`Self::new`] builds what musl built for the calling thread, whose thread-locals
    /// are at the offset `locals`.
    ///
    /// # Safety
    /// The caller is an OS thread that has just started.
    pub(super) unsafe fn examine(key: &OwnKey, locals: isize) -> io::Result<Start> {
        require(Self::begins_as_expected(), "begin a thread's descriptor as 1.2.3 does")?;
        let pointer = thread_pointer();
        let this = Self::of(pointer);
        // SAFETY: the descriptor is this thread's. A pointer in it is followed only once it is known
        // to lie in the thread's mapping. Other threads change only the links, which are not used.
        unsafe {
            let seen = this.read_volatile();
            let Self { canary, detach_state, locale, modules, keys, mapping, stack, .. } = seen;
            let start = Start { canary, detach_state, locale };
            let built = Self::new(pointer, sys::thread::id(), start, modules, keys);
            let Self { previous, next, guard_size, .. } = seen;
            let expected = Self { previous, next, guard_size, mapping, stack, ..built };
            require(seen == expected, "start a thread with the fields that 1.2.3 has")?;

            let mapping = mapping[0]..mapping[0].wrapping_add(mapping[1]);
            let on_stack = stack[0].wrapping_sub((&raw const seen).addr()) < stack[1];
            require(on_stack && mapping.contains(&pointer), "note a thread's stack and mapping")?;
            let locals = pointer.wrapping_add_signed(locals);
            let is_listed =
                mapping.contains(&modules) && *at::<[usize; 2]>(modules, 0) == [1, locals];
            require(is_listed, "list a thread's one module of thread-locals")?;

            require(keys.wrapping_add(8 * KEYS) == mapping.end, "keep a thread's keys last")?;
            libc::pthread_setspecific(key.number, this.cast());
            let is_set = *at::<usize>(keys, 8 * key.number as isize) == this.addr();
            require(is_set && Self::has_keys(pointer), "note the use of a key in one bit")?;
            if Self::OFFSET == 0 {
                let end = this.add(1).cast::<u8>();
                let rest = slice::from_raw_parts(end, keys.saturating_sub(end.addr()));
                require(rest.iter().all(|&byte| byte == 0), "end a descriptor where 1.2.3 does")?;
            }

            // The "C" locale is a constant.
            let plain = libc::newlocale(libc::LC_CTYPE_MASK, c"C".as_ptr(), ptr::null_mut());
            libc::uselocale(plain);
            require((*this).locale == plain.addr(), "keep a thread's locale in its descriptor")?;
            Ok(start)
        }
    }
}
