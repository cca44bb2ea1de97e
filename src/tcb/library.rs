//! What the rest of this layer needs from a C library. `glibc` and `musl` each provide it.

use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;

use super::Routine;

/// The type of `pthread_create`.
pub(super) type Create = unsafe extern "C" fn(
    *mut libc::pthread_t,
    *const libc::pthread_attr_t,
    Routine,
    *mut c_void,
) -> c_int;

/// What every kind of block has. Offsets are from the thread pointer.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// Where a `pthread_t` points.
    pub(super) descriptor: isize,
    /// The thread id, by which libc's locks know their owner.
    pub(super) id: isize,
    /// A word that libc has no use for in a block.
    pub(super) free_word: isize,
    /// The lowest id that a block has.
    pub(super) first_id: u32,
}

/// A C library whose blocks have been found to work. Blocks are named by their thread pointers.
pub(super) trait Library: Sized {
    const NAME: &str;

    /// The library's own `pthread_create`. Only the first call may wait for the loader.
    fn own_create() -> Option<Create>;

    /// Proves what blocks rely on. `Unsupported` says what does not hold. Several OS threads may be
    /// at it at once, and all results but one are dropped.
    fn probe() -> io::Result<Self>;

    /// Finishes the setting up, before the first block is made. It is called by one OS thread at a
    /// time, until it succeeds, and does not wait for a library's constructor.
    fn install(&self) -> io::Result<()>;

    fn shape(&self) -> Shape;

    /// Makes between one and `count` blocks, and passes each to `made`.
    fn make(&self, count: usize, made: impl FnMut(usize)) -> io::Result<()>;

    /// Frees blocks, and what libc keeps for them. It stops at one that it cannot free yet, and
    /// returns that.
    ///
    /// # Safety
    /// Each block is the caller's, and is clean.
    unsafe fn retire(&self, blocks: impl Iterator<Item = usize>) -> Option<usize>;

    /// Resets what [`Self::clean`] could not reset from outside.
    ///
    /// # Safety
    /// The caller must be on a block that is between users.
    unsafe fn begin(&self);

    /// Sets the stack that libc reports for the current block, and returns the old one.
    ///
    /// # Safety
    /// The caller must be on a block.
    unsafe fn set_stack_bounds(&self, stack: Range<usize>) -> Range<usize>;

    /// Runs the destructors of thread-locals and of pthread keys, until none is left.
    ///
    /// # Safety
    /// The caller must be on a block, none of whose thread-locals is borrowed.
    unsafe fn run_destructors(&self);

    /// Makes a block ready for its next user. Returns false if it must be forgotten instead.
    ///
    /// # Safety
    /// The block must be the caller's, with no OS thread on it and no thread-local borrowed.
    unsafe fn clean(&self, block: usize) -> bool;

    /// Makes `block` the descriptor of the one thread in the child of a fork, in place of `host`.
    ///
    /// # Safety
    /// The caller is that thread, and is on `block`.
    unsafe fn become_host(&self, block: usize, host: usize);
}

/// Defines `fn linked(name: &CStr) -> Option<usize>`, which gives the address of each of these
/// internal names if libc was linked statically.
///
/// The references are weak and hidden, so a dynamic link leaves them null and depends on nothing
/// new. They do not bring a member of `libc.a` in: the public names after `through` do.
macro_rules! linked {
    ($($name:literal),+; through $($public:literal),+) => {
        std::arch::global_asm!(
            ".pushsection .data.rel.ro.{table}, \"aw\"",
            ".p2align 3; .globl {table}; .hidden {table}",
            "{table}:",
            $(concat!(".weak ", $name, "; .hidden ", $name, "; .quad ", $name),)+
            $(concat!(".quad ", $public),)+
            ".popsection",
            table = sym LINKED,
        );

        const LINKED_NAMES: &[&str] = &[$($name),+];

        unsafe extern "C" {
            #[link_name = concat!("parkway_libc_internals", env!("PARKWAY_SYMBOL_SUFFIX"))]
            safe static LINKED: [usize; LINKED_NAMES.len()];
        }

        fn linked(name: &std::ffi::CStr) -> Option<usize> {
            let index = LINKED_NAMES.iter().position(|known| known.as_bytes() == name.to_bytes())?;
            Some(LINKED[index]).filter(|&address| address != 0)
        }
    };
}
pub(super) use linked;
