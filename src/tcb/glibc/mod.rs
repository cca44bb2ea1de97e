//! Blocks with glibc 2.28 and later, linked dynamically or statically.
//!
//! | Step | Where | What happens |
//! |---|---|---|
//! | check | `symbols`, `fields`, `probe` | Find glibc's symbols and fields, and try them on one block. |
//! | make | `template`, `pristine` | Copy a block that glibc made, or failing that use a `donor`. |
//! | use | `user` | Reset libc's state, and run the destructors. |
//! | wipe | `modules` | Thread-locals get their first values back, all but libc's own. |
//! | retire | `template`, `donor` | Free what libc keeps for the block, and then its slot. |
//!
//! `setxid` and `rseq` mend what takes a block for the OS thread.

mod donor;
mod fields;
mod modules;
mod pristine;
mod probe;
mod rseq;
mod setxid;
mod symbols;
mod template;
mod user;

use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use super::library::{Create, Library, Shape};
use super::slots::Slots;
use super::{at, register, thread_pointer};
use crate::stack::os::page_size;
use donor::ExitWord;
use fields::{EXITING, Glibc};
use modules::Modules;
use template::Template;

/// How far `reported_guardsize` lies past `stackblock`.
const REPORTED_GUARD: isize = 24;

/// All that is known about blocks. Offsets are from the thread pointer.
pub(super) struct Layout {
    glibc: Glibc,
    /// The donors' slots, and how far into one the thread pointer is.
    slots: Slots,
    pointer_offset: usize,
    modules: Modules,
    exit_word: ExitWord,
    /// `tls_dtor_list`, which is null when no thread-local awaits its destructor.
    destructor_list: isize,
    /// `getrandom_buf`, since glibc 2.41 and Linux 6.11.
    getrandom_state: Option<isize>,
    /// `stackblock`, which `stackblock_size` follows.
    stack_bounds: isize,
    /// The texts that `strerror` and `strsignal` made for unknown numbers.
    message_buffers: Vec<isize>,
    /// malloc's cache and arena, which stay with the OS thread. `None` if they were not found.
    malloc: Option<Vec<isize>>,
    /// What blocks are copied from. Without it, donors make them.
    template: OnceLock<Template>,
}

impl Layout {
    /// The part of a block that is not spare room for modules loaded later.
    fn used(&self) -> Range<isize> {
        let parts = self.modules.ranges().chain([self.glibc.rseq.clone()]);
        let join = |a: Range<isize>, b: Range<isize>| a.start.min(b.start)..a.end.max(b.end);
        parts.fold(self.glibc.descriptor.clone(), join)
    }

    /// Gives a block a new table of thread-locals, and every module's their first values. Returns
    /// false if there is no memory for that.
    ///
    /// # Safety
    /// The block must be the caller's, be on glibc's list of threads and own no such table.
    unsafe fn fill(&self, block: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            match self.template.get().and_then(|template| template.pristine.as_ref()) {
                Some(pristine) => pristine.copy_to(&self.glibc, block),
                None => (self.glibc.allocate_tls)(block) != 0,
            }
        }
    }
}

impl Library for Layout {
    const NAME: &str = "glibc";

    fn own_create() -> Option<Create> {
        symbols::own_create()
    }

    fn probe() -> io::Result<Self> {
        probe::probe()
    }

    fn install(&self) -> io::Result<()> {
        register::carry(self.malloc.as_deref().unwrap_or_default());
        rseq::withdraw(self.glibc.rseq_size);
        if let Some(template) = Template::prove(self)? {
            self.template.get_or_init(|| template);
        }
        Ok(())
    }

    #[inline]
    fn shape(&self) -> Shape {
        let Glibc { descriptor, tid, start_routine, key, .. } = &self.glibc;
        let first_id = key.first_id;
        Shape { descriptor: descriptor.start, id: *tid, free_word: *start_routine, first_id }
    }

    fn make(&self, count: usize, made: impl FnMut(usize)) -> io::Result<()> {
        match self.template.get() {
            Some(template) => template.make(self, count, made),
            None => donor::make(self).map(made),
        }
    }

    unsafe fn retire(&self, mut blocks: impl Iterator<Item = usize>) -> Option<usize> {
        // SAFETY: the caller's promise, and blocks are copies exactly if there is a template.
        unsafe {
            let Some(template) = self.template.get() else {
                return blocks.find(|&block| donor::retire(self, block).is_err());
            };
            template.retire(self, blocks);
        }
        None
    }

    #[inline]
    unsafe fn begin(&self) {
        // SAFETY: the caller's promise.
        unsafe { user::reset_libc() }
    }

    #[inline]
    unsafe fn set_stack_bounds(&self, stack: Range<usize>) -> Range<usize> {
        let bounds = at::<[usize; 2]>(thread_pointer(), self.stack_bounds);
        // SAFETY: the field is in the caller's block. glibc neither frees nor protects a stack that
        // it was given, so it only reports these bounds, and limits its use of `alloca` by them.
        let [start, size] = unsafe { bounds.replace([stack.start, stack.len()]) };
        // std refuses to run a thread that has no guard, and there glibc's own function answers it.
        if cfg!(target_feature = "crt-static") {
            // SAFETY: the probe has seen that this word is only reported.
            unsafe { *at(thread_pointer(), self.stack_bounds + REPORTED_GUARD) = page_size() };
        }
        start..start + size
    }

    #[inline]
    unsafe fn run_destructors(&self) {
        // SAFETY: the caller's promise.
        unsafe { user::run_destructors(self) }
    }

    #[inline]
    unsafe fn clean(&self, block: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { user::clean(self, block) }
    }

    unsafe fn become_host(&self, block: usize, host: usize) {
        // SAFETY: the child has no other thread, and the fields are in the two descriptors.
        unsafe {
            // glibc has put the old host's stack in its cache. It neither reuses nor unmaps one
            // whose thread seems alive, and the kernel still writes to the rseq area in this one.
            *at(host, self.exit_word.offset) = self.exit_word.while_alive;
            // The block now has the kernel's thread id, and `setuid` must reach it.
            *at::<u32>(block, self.glibc.cancel_flags) &= !EXITING;
        }
    }
}
