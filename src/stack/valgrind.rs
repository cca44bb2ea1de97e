//! Tells valgrind about stacks, so that it takes a switch for what it is and not for a huge frame.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

// Request numbers, from `valgrind.h` and `memcheck.h`.
const RUNNING_ON_VALGRIND: usize = 0x1001;
const STACK_REGISTER: usize = 0x1501;
const STACK_DEREGISTER: usize = 0x1502;
const MAKE_MEM_UNDEFINED: usize = 0x4d43_0001;
const MAKE_MEM_DEFINED: usize = 0x4d43_0002;

unsafe extern "C" {
    #[link_name = concat!("parkway_valgrind_request", env!("PARKWAY_SYMBOL_SUFFIX"))]
    safe fn valgrind_request(request: &[usize; 6]) -> usize;
}

/// Set before any stack is handed out, if it ever is.
static STACKS_REGISTERED: AtomicBool = AtomicBool::new(false);

#[cold]
fn request(number: usize, first: usize, second: usize) -> usize {
    valgrind_request(&[number, first, second, 0, 0, 0])
}

pub(super) fn is_running() -> bool {
    request(RUNNING_ON_VALGRIND, 0, 0) != 0
}

/// A stack that valgrind knows of, until this is dropped.
pub(super) struct Registration(usize);

/// Registers the stacks if the program runs under valgrind. Otherwise it allocates nothing.
pub(super) fn register(stacks: impl Iterator<Item = Range<usize>>) -> Box<[Registration]> {
    if !is_running() {
        return Box::default();
    }
    STACKS_REGISTERED.store(true, Relaxed);
    // Valgrind takes the last byte for the end.
    stacks.map(|stack| Registration(request(STACK_REGISTER, stack.start, stack.end - 1))).collect()
}

impl Drop for Registration {
    fn drop(&mut self) {
        request(STACK_DEREGISTER, self.0, 0);
    }
}

/// Allows writes to a part of a stack where frames have come and gone.
#[inline]
pub(crate) fn allow_writes(range: Range<usize>) {
    if STACKS_REGISTERED.load(Relaxed) {
        request(MAKE_MEM_UNDEFINED, range.start, range.len());
    }
}

/// Allows reading what those frames left.
pub(super) fn allow_reads(range: Range<usize>) {
    request(MAKE_MEM_DEFINED, range.start, range.len());
}
