//! Blocks with musl 1.2.3 and later, linked statically.
//!
//! A static musl loads no libraries and keeps all of a thread's state in its descriptor. So a block
//! is built from nothing, and is not on musl's list of threads: it is a ring by itself. `calls`
//! defines the few functions that need that list, or give the kernel a descriptor's thread id.

#[cfg(all(target_env = "musl", target_feature = "crt-static"))]
mod calls;
mod descriptor;
#[cfg(all(target_env = "musl", target_feature = "crt-static"))]
mod synccall;

use std::ffi::CStr;
use std::mem::{offset_of, transmute_copy};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{io, iter};

use allocator_api2::alloc::System;

use super::library::{Create, Library, Shape, linked};
use super::loaded::Image;
use super::probe::{OwnKey, refusal, require_alignment};
use super::slots::{self, List, Placement, Slots};
use super::{at, helper, register, thread_pointer};
use crate::sys::Mutex;
use descriptor::{Descriptor, KEYS, Start};

linked!(
    "__dl_thread_cleanup", "__do_orphaned_stdio_locks", "__libc_sigaction", "__pthread_create",
    "__pthread_key_delete", "__pthread_tsd_run_dtors", "__tl_lock", "__tl_unlock";
    through "pthread_exit", "pthread_key_create", "sigaction"
);

/// One of musl's internal functions.
///
/// # Safety
/// `F` must be the function's type.
unsafe fn internal<F>(name: &CStr) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    // SAFETY: the caller's promise.
    linked(name).map(|address| unsafe { transmute_copy(&address) })
}

/// What musl keeps beside a descriptor, and two words of ours.
#[repr(C)]
struct Extras {
    free_word: usize,
    /// The block's place in [`Layout::all`].
    index: usize,
    /// The number of modules, and where the one module's thread-locals are.
    modules: [usize; 2],
    keys: [AtomicUsize; KEYS],
}

/// The offset of a block's [`Extras`]. They lie on the other side of the descriptor from the
/// thread-locals, and leave it room to grow where nothing says how long it is.
const EXTRAS: isize = if Descriptor::OFFSET < 0 {
    Descriptor::OFFSET - size_of::<Extras>() as isize
} else {
    (size_of::<Descriptor>() + descriptor::SLACK) as isize
};

pub(super) struct Layout {
    start: Start,
    image: Image,
    key: OwnKey,
    slots: Slots,
    placement: Placement,
    /// Every block, for the sake of `pthread_key_delete`.
    all: Mutex<List<usize>>,
    run_key_destructors: unsafe extern "C" fn(),
    /// What the exit of a thread calls to give up its stdio locks and `dlerror`'s text.
    tidy: [unsafe extern "C" fn(); 2],
}

impl Layout {
    /// Gives a block the descriptor and the thread-locals of a new thread.
    ///
    /// # Safety
    /// The block must be the caller's, with no OS thread on it.
    #[inline]
    unsafe fn reset(&self, block: usize, id: i32) {
        let extras = at::<Extras>(block, EXTRAS);
        // SAFETY: the caller's promise.
        unsafe {
            let (modules, keys) = (&raw mut (*extras).modules, &raw mut (*extras).keys);
            let fresh = Descriptor::new(block, id, self.start, modules.addr(), keys.addr());
            Descriptor::of(block).write(fresh);
            self.image.write(block);
        }
    }

    /// Takes every block's value for `key` away, without its destructor.
    #[cfg(all(target_env = "musl", target_feature = "crt-static"))]
    fn forget_key(&self, key: usize) {
        for &block in self.all.lock().iter() {
            // SAFETY: a listed block is mapped. musl clears other threads' values in the same way.
            let value = unsafe { &(*at::<Extras>(block, EXTRAS)).keys[key] };
            if value.load(Relaxed) != 0 {
                value.store(0, Relaxed);
            }
        }
    }
}

impl Library for Layout {
    const NAME: &str = "musl";

    fn own_create() -> Option<Create> {
        // SAFETY: both names are that function's, and end in a zero byte.
        unsafe {
            internal(c"__pthread_create").or_else(|| {
                transmute_copy(&libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr()))
            })
        }
    }

    fn probe() -> io::Result<Self> {
        if !cfg!(target_env = "musl") {
            return Err(refusal("the C library is neither glibc nor musl"));
        }
        if !cfg!(target_feature = "crt-static") || linked(c"__pthread_create").is_none() {
            return Err(refusal("musl is linked dynamically; build with crt-static"));
        }
        #[cfg(all(target_env = "musl", target_feature = "crt-static"))]
        calls::require_reached()?;
        let find = |name: &CStr| {
            // SAFETY: each function named below takes and returns nothing.
            unsafe { internal(name) }.ok_or_else(|| refusal(&format!("this musl lacks {name:?}")))
        };
        let run_key_destructors = find(c"__pthread_tsd_run_dtors")?;
        let tidy = [find(c"__do_orphaned_stdio_locks")?, find(c"__dl_thread_cleanup")?];
        // std has thread-locals, so there is an image.
        let image =
            Image::all().pop().ok_or_else(|| refusal("this musl lists no thread-locals"))?;
        let align = image.align.max(64);
        require_alignment(align)?;

        let (key, seen) = (OwnKey::new()?, Mutex::new(None));
        // SAFETY: the witness is a new OS thread.
        let witness = || *seen.lock() = Some(unsafe { Descriptor::examine(&key, image.offset) });
        helper::beside(0, witness, || ())?;
        let start = seen.lock().take().expect("the witness has run")?;
        register::prepare(Descriptor::HOST)?;

        let (locals, extras) = (image.range(), EXTRAS..EXTRAS + size_of::<Extras>() as isize);
        let extent = locals.start.min(extras.start)..locals.end.max(extras.end);
        let placement = Placement::new(extent.clone(), extent, align);
        let slots = Slots::new(placement.size, key.first_id);
        let all = Mutex::new(List::new_in(System));
        Ok(Self { start, image, key, slots, placement, all, run_key_destructors, tidy })
    }

    fn install(&self) -> io::Result<()> {
        Ok(())
    }

    #[inline]
    fn shape(&self) -> Shape {
        Shape {
            descriptor: Descriptor::OFFSET,
            id: Descriptor::OFFSET + offset_of!(Descriptor, id) as isize,
            free_word: EXTRAS + offset_of!(Extras, free_word) as isize,
            first_id: self.key.first_id,
        }
    }

    fn make(&self, count: usize, mut made: impl FnMut(usize)) -> io::Result<()> {
        let (bytes, first_id) = self.slots.take(count)?;
        crate::stack::os::populate(iter::once(bytes.clone()));
        let (slots, mut all) = (bytes.step_by(self.slots.size), self.all.lock());
        if all.try_reserve(count).is_err() {
            drop(all);
            // SAFETY: the slots were just taken.
            unsafe { self.slots.vacate(slots) };
            let limits = "malloc failed; see RLIMIT_AS and RLIMIT_DATA";
            return Err(slots::exhausted(io::ErrorKind::OutOfMemory.into(), limits));
        }
        for (slot, id) in slots.zip(first_id..) {
            let block = slot + self.placement.offset(id);
            let modules = [1, block.wrapping_add_signed(self.image.offset)];
            let keys = [const { AtomicUsize::new(0) }; KEYS];
            // SAFETY: the slot is ours, and has room for a block.
            unsafe {
                at::<u8>(slot, 0).write_bytes(0, self.slots.size);
                *at(block, EXTRAS) = Extras { free_word: 0, index: all.len(), modules, keys };
                self.reset(block, id as i32);
            }
            all.push(block);
            made(block);
        }
        Ok(())
    }

    unsafe fn retire(&self, blocks: impl Iterator<Item = usize>) -> Option<usize> {
        let index = |block| at::<usize>(block, EXTRAS + offset_of!(Extras, index) as isize);
        // SAFETY: the caller's promise, and a clean block owns nothing. The lock guards each index.
        unsafe {
            self.slots.vacate(blocks.map(|block| {
                let mut all = self.all.lock();
                *index(*all.last().expect("this block is listed")) = *index(block);
                all.swap_remove(*index(block));
                block - self.placement.offset((*Descriptor::of(block)).id as u32)
            }));
        }
        None
    }

    #[inline]
    unsafe fn begin(&self) {}

    #[inline]
    unsafe fn set_stack_bounds(&self, stack: Range<usize>) -> Range<usize> {
        // SAFETY: the field is in the caller's block, and musl only reports it.
        let [top, size] = unsafe {
            (&raw mut (*Descriptor::of(thread_pointer())).stack).replace([stack.end, stack.len()])
        };
        top - size..top
    }

    #[inline]
    unsafe fn run_destructors(&self) {
        let block = thread_pointer();
        // SAFETY: the caller's promise. With musl, every destructor hangs on a key.
        unsafe {
            if Descriptor::has_keys(block) {
                (self.run_key_destructors)();
            }
            // musl gives up on a key that keeps coming back.
            if Descriptor::has_keys(block) {
                (*at::<Extras>(block, EXTRAS)).keys.iter().for_each(|key| key.store(0, Relaxed));
                Descriptor::forget_keys(block);
            }
        }
    }

    #[inline]
    unsafe fn clean(&self, block: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            if Descriptor::has_keys(block) || Descriptor::owns_anything(block) {
                register::visit(block, &mut || {
                    self.run_destructors();
                    self.tidy.iter().for_each(|tidy| tidy());
                });
            }
            self.reset(block, (*Descriptor::of(block)).id);
        }
        true
    }

    /// `fork` has given the block the kernel's thread id, and made it the whole list of threads.
    unsafe fn become_host(&self, _: usize, _: usize) {}
}
