//! AddressSanitizer, whose fiber is a stack's bounds and its *fake stack*, where local variables
//! live so that a use after their function's return is caught. `none.rs` says what each hook is for.
//!
//! During a switch the bounds are empty, and then no fake stack is made. So the first frame of a
//! fresh stack is on the real one, and outlasts the fake stack.

use std::arch::asm;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use crate::switch::stack_pointer;

pub(crate) const NAME: Option<&str> = Some("AddressSanitizer");

/// How far below the stack pointer that `leave` sees a switch may save registers.
const SAVED_BELOW: usize = 64;

unsafe extern "C" {
    fn __sanitizer_start_switch_fiber(fake_stack: *mut usize, bottom: usize, size: usize);
    fn __sanitizer_finish_switch_fiber(fake_stack: usize, bottom: *mut usize, size: *mut usize);
    fn __asan_region_is_poisoned(start: usize, size: usize) -> usize;
    fn __asan_unpoison_memory_region(start: usize, size: usize);
    fn __asan_addr_is_in_fake_stack(
        of: usize,
        at: usize,
        start: &mut usize,
        end: &mut usize,
    ) -> usize;
    fn __lsan_register_root_region(start: usize, size: usize);
    safe fn __lsan_do_leak_check();
}

thread_local! {
    static ENDED: Cell<Option<State>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
struct State {
    bottom: usize,
    size: usize,
    fake_stack: usize,
}

impl State {
    const NONE: Self = Self::on(0..0);

    const fn on(stack: Range<usize>) -> Self {
        Self { bottom: stack.start, size: stack.end - stack.start, fake_stack: 0 }
    }

    fn bounds(self) -> Range<usize> {
        self.bottom..self.bottom + self.size
    }

    /// Makes this the OS thread's state, and returns the one before.
    fn install(self) -> Self {
        let mut old = Self::NONE;
        // SAFETY: the calls come as a pair, and write only to `old`.
        unsafe {
            __sanitizer_start_switch_fiber(&mut old.fake_stack, self.bottom, self.size);
            __sanitizer_finish_switch_fiber(self.fake_stack, &mut old.bottom, &mut old.size);
        }
        old
    }
}

/// The stacks that are not running, each under an address below all that is live on it. A stack
/// moves between here and its OS thread under the lock, so the leak check finds it in one of the two.
fn frozen() -> MutexGuard<'static, BTreeMap<usize, State>> {
    static FROZEN: Mutex<BTreeMap<usize, State>> = Mutex::new(BTreeMap::new());
    static AT_EXIT: Once = Once::new();
    // SAFETY: the function is safe. It is registered after the sanitizer's own, and so runs first.
    AT_EXIT.call_once(|| _ = unsafe { libc::atexit(check_for_leaks) });
    FROZEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The leak check knows only of running stacks, and would report what the others point to. It is
/// made only once in a process, so this takes the place of the usual one.
extern "C" fn check_for_leaks() {
    let frozen = frozen();
    for (&low, state) in frozen.iter().filter(|(low, state)| state.bounds().contains(low)) {
        // SAFETY: the lock keeps the stack from being thawed, and so from being freed.
        unsafe {
            __lsan_register_root_region(low, state.bounds().end - low);
            for address in (low..state.bounds().end).step_by(size_of::<usize>()) {
                let (word, mut start, mut end) = (read_unchecked(address), 0, 0);
                if __asan_addr_is_in_fake_stack(state.fake_stack, word, &mut start, &mut end) != 0 {
                    __lsan_register_root_region(start, end - start);
                }
            }
        }
    }
    __lsan_do_leak_check();
}

/// # Safety
/// The word is mapped. It may be poisoned.
unsafe fn read_unchecked(mut word: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {0}, [{0}]", inout(reg) word);
        #[cfg(target_arch = "aarch64")]
        asm!("ldr {0}, [{0}]", inout(reg) word);
    }
    word
}

pub(crate) fn prepared(live: Range<usize>) {
    frozen().insert(live.start, State::on(live));
}

pub(crate) fn begin(stack: impl FnOnce() -> Range<usize>) {
    let (stack, mut frozen) = (stack(), frozen());
    frozen.extract_if(stack.clone(), |_, _| true).for_each(drop);
    // A thread that takes over a stack takes over its fake stack too.
    State { fake_stack: State::NONE.install().fake_stack, ..State::on(stack) }.install();
}

pub(crate) fn end() {
    ENDED.set(Some(State::NONE.install()));
}

pub(crate) fn forget_frames(stack: Range<usize>) {
    // SAFETY: the calls touch only the sanitizer's record of the stack. Most of that has never
    // been written, and takes no memory if it stays so.
    unsafe {
        let first = __asan_region_is_poisoned(stack.start, stack.len());
        if first != 0 {
            __asan_unpoison_memory_region(first, stack.end - first);
        }
    }
}

pub(crate) struct Fiber {
    state: State,
    key: usize,
}

impl Fiber {
    pub(crate) unsafe fn leave(_to_fresh_stack: bool) -> Self {
        let mut frozen = frozen();
        let (state, key) = (State::NONE.install(), stack_pointer() - SAVED_BELOW);
        frozen.insert(key, state);
        Self { state, key }
    }

    pub(crate) unsafe fn arrive(self) {
        if let Some(ended) = ENDED.take() {
            forget_frames(ended.bounds());
            ended.install();
            // SAFETY: with nowhere to save it, the fake stack is freed. No call on it will return.
            unsafe {
                __sanitizer_start_switch_fiber(null_mut(), 0, 0);
                __sanitizer_finish_switch_fiber(0, null_mut(), null_mut());
            }
        }
        let mut frozen = frozen();
        frozen.remove(&self.key);
        self.state.install();
    }

    pub(crate) unsafe fn visit(top: usize) -> Self {
        let host = frozen().range(..top).next_back().map(|(_, state)| state.bounds());
        // SAFETY: the caller's promise.
        let own = unsafe { Self::leave(true) };
        State::on(host.filter(|host| host.contains(&top)).map_or(0..0, |host| host.start..top))
            .install();
        own
    }

    /// Inlined, since a frame of its own could be on the fake stack that it frees.
    #[inline(always)]
    pub(crate) unsafe fn come_back(self) {
        end();
        // SAFETY: the caller's promise.
        unsafe { self.arrive() };
    }
}
