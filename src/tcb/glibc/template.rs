//! Making and retiring blocks with no OS thread: each is a copy of one that glibc made.
//!
//! A copy is put on glibc's list of threads, since that is how `dlopen` finds the blocks in which
//! to initialise a new library's static thread-locals.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Instant;
use std::{io, ptr};

use allocator_api2::alloc::System;

use super::fields::{DTV, Glibc, KEY_TABLE};
use super::pristine::{self, Pristine};
use super::{Layout, donor, user};
use crate::stack::os;
use crate::sys::{Backoff, Mutex};
use crate::tcb::slots::{self, List, Placement, Slots};
use crate::tcb::{at, futex, helper, visit};

/// One word of a fresh block.
struct Word {
    offset: isize,
    value: usize,
    /// Whether it points into the block, and so `value` is relative to the thread pointer.
    relative: bool,
}

pub(super) struct Template {
    slots: Slots,
    placement: Placement,
    /// The descriptor's words that are not zero.
    descriptor: Vec<Word>,
    /// libc's thread-locals, as the start of a thread leaves them.
    libc: Vec<Word>,
    /// Where the other thread-locals come from, if not from the loader.
    pub(super) pristine: Option<Pristine>,
    /// The `getrandom` states of retired blocks, for new ones. Only an OS thread's exit can give
    /// one back to glibc, which also keeps them for good.
    getrandom_states: Mutex<List<usize>>,
}

impl Template {
    /// Has glibc make two blocks, and compares them. `None` if copies would not do with this glibc.
    pub(super) fn prove(layout: &Layout) -> io::Result<Option<Self>> {
        let glibc = &layout.glibc;
        // A copy cannot free a malloc cache of its own.
        let (Some(_), Some(lock)) = (&layout.malloc, glibc.list_lock) else { return Ok(None) };
        let mut pair = [0; 2];
        let make_pair = || {
            pair = [donor::make(layout)?, donor::make(layout)?];
            Ok(())
        };
        if !waits_for(glibc, lock, make_pair)? {
            return Ok(None);
        }
        let read = |words: &mut dyn Iterator<Item = isize>| {
            // SAFETY: all the words given below are in a block, and these two are never used.
            unsafe { common_words(glibc, pair, words) }
        };
        let Range { start, end } = glibc.descriptor;
        let descriptor = read(&mut (start..end - 7).step_by(8));
        let words = descriptor.zip(read(&mut layout.modules.kept.iter().copied()));
        let pristine = (glibc.version < pristine::NEEDLESS_SINCE).then_some(Pristine(pair[0]));
        // A `dlopen` may have missed one of the two as glibc made it.
        // SAFETY: the words are in both blocks, and `dlopen` writes them under the lock.
        let agree = |word| unsafe { *at::<usize>(pair[0], word) == *at(pair[1], word) };
        let mut others = glibc.local_words().filter(|word| !layout.modules.kept.contains(word));
        let is_whole = pristine.is_none()
            || with_list_lock(glibc, || {
                others.all(|word| glibc.rseq.contains(&word) || agree(word))
            });
        Ok(words.filter(|_| is_whole).map(|(mut descriptor, libc)| {
            descriptor.retain(|word| word.relative || word.value != 0);
            let placement = Placement::new(glibc.extent.clone(), layout.used(), glibc.static_align);
            let slots = Slots::new(placement.size, glibc.key.first_id);
            let getrandom_states = Mutex::new(List::new_in(System));
            Self { slots, placement, descriptor, libc, pristine, getrandom_states }
        }))
    }

    /// Makes between one and `count` blocks, and passes each one's thread pointer to `made`.
    pub(super) fn make(
        &self,
        layout: &Layout,
        count: usize,
        mut made: impl FnMut(usize),
    ) -> io::Result<()> {
        let glibc = &layout.glibc;
        let (bytes, first_id) = self.slots.take(count)?;
        let slots = bytes.step_by(self.slots.size);
        let pointers =
            slots.clone().zip(first_id..).map(|(slot, id)| slot + self.placement.offset(id));
        let used = &self.placement.used;
        let starts = pointers.clone().map(|pointer| pointer.wrapping_add_signed(used.start));
        os::populate(starts.map(|start| start..start + used.len()));
        // SAFETY: the slots are ours, and each has room for a block. These are the steps that
        // `pthread_create` takes, but a block is listed before the loader fills it, so that a
        // `dlopen` at any moment is seen by one or the other.
        unsafe {
            for (pointer, id) in pointers.clone().zip(first_id..) {
                ptr::write_bytes(at::<u8>(pointer, used.start), 0, used.len());
                write(&self.descriptor, pointer);
                donor::adopt(glibc, layout.exit_word, pointer, id);
            }
            with_list_lock(glibc, || pointers.clone().for_each(|pointer| link(glibc, pointer)));
            for (index, pointer) in pointers.clone().enumerate() {
                if !layout.fill(pointer) {
                    with_list_lock(glibc, || {
                        pointers.skip(index).for_each(|pointer| unlink(glibc, pointer))
                    });
                    self.slots.vacate(slots.skip(index));
                    let error = io::ErrorKind::OutOfMemory.into();
                    let limits = "malloc failed; see RLIMIT_AS and RLIMIT_DATA";
                    return if index > 0 { Ok(()) } else { Err(slots::exhausted(error, limits)) };
                }
                write(&self.libc, pointer);
                if let Some(state) = layout.getrandom_state {
                    *at(pointer, state) = self.getrandom_states.lock().pop().unwrap_or(0);
                }
                made(pointer);
            }
        }
        Ok(())
    }

    /// Frees blocks, and what libc keeps for them, as the exit of an OS thread would.
    ///
    /// # Safety
    /// Each block is a copy, is the caller's and is wiped. It is gone afterwards.
    pub(super) unsafe fn retire(&self, layout: &Layout, blocks: impl Iterator<Item = usize>) {
        let glibc = &layout.glibc;
        // The first key table is part of the descriptor.
        let tables = (1..KEY_TABLE as isize).map(|table| glibc.key_tables + 8 * table);
        let buffers = tables.chain(layout.message_buffers.iter().copied());
        // SAFETY: the caller's promise. Each buffer is null, or glibc has it from `malloc`.
        unsafe {
            self.slots.vacate(blocks.map(|pointer| {
                with_list_lock(glibc, || unlink(glibc, pointer));
                visit(pointer, &mut || user::reset_libc());
                let owned = buffers.clone().map(|offset| *at::<*mut c_void>(pointer, offset));
                owned.filter(|buffer| !buffer.is_null()).for_each(|buffer| libc::free(buffer));
                (glibc.deallocate_tls)(pointer, false);
                if let Some(state @ 1..) = layout.getrandom_state.map(|state| *at(pointer, state)) {
                    let mut states = self.getrandom_states.lock();
                    if states.try_reserve(1).is_ok() {
                        states.push(state);
                    }
                }
                pointer - self.placement.offset(*at(pointer, glibc.tid))
            }));
        }
    }
}

/// What every fresh block starts with at `offsets`. `None` if the two blocks differ in one
/// that is not known, for glibc may then keep something there that threads must not share.
///
/// # Safety
/// The words lie within both blocks, which donors made.
unsafe fn common_words(
    glibc: &Glibc,
    pair: [usize; 2],
    offsets: impl Iterator<Item = isize>,
) -> Option<Vec<Word>> {
    /// `setuid` leaves a 1 in an `int` of each descriptor that exists at the time.
    const SETXID_MARKS: usize = 1 << 32 | 1;
    let own = [DTV, glibc.list, glibc.list + 8, glibc.tid];
    let shared = offsets.filter(|offset| !own.contains(offset) && !glibc.rseq.contains(offset));
    let word = |offset| {
        // SAFETY: the caller's promise.
        let [first, second] = pair.map(|pointer| unsafe { *at::<usize>(pointer, offset) });
        let distance = first.wrapping_sub(pair[0]);
        if (first ^ second) & !SETXID_MARKS == 0 {
            Some(Word { offset, value: first, relative: false })
        } else if distance == second.wrapping_sub(pair[1]) {
            // What lies outside the block is the donor's stack, which a copy does without.
            let relative = glibc.extent.contains(&(distance as isize));
            Some(Word { offset, value: if relative { distance } else { 0 }, relative })
        } else {
            None
        }
    };
    shared.map(word).collect()
}

/// # Safety
/// The block at `pointer` must be the caller's.
unsafe fn write(words: &[Word], pointer: usize) {
    for &Word { offset, value, relative } in words {
        // SAFETY: the words are within every block.
        unsafe { *at(pointer, offset) = value.wrapping_add(if relative { pointer } else { 0 }) };
    }
}

/// Puts a block at the head of `_dl_stack_user`. A node is its `next`, then its `prev`.
///
/// # Safety
/// The caller holds the list's lock, and the block is on no list.
unsafe fn link(glibc: &Glibc, pointer: usize) {
    let (head, node) = (glibc.user_threads, pointer.wrapping_add_signed(glibc.list));
    // SAFETY: the caller's promise. The head changes last, as a `fork` may copy the list midway.
    unsafe {
        let next = *at::<usize>(head, 0);
        at::<[usize; 2]>(node, 0).write_volatile([next, head]);
        at::<usize>(next, 8).write_volatile(node);
        at::<usize>(head, 0).write_volatile(node);
    }
}

/// # Safety
/// The caller holds the list's lock, and the block is on the list.
unsafe fn unlink(glibc: &Glibc, pointer: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        let [next, previous] = *at::<[usize; 2]>(pointer, glibc.list);
        *at(next, 8) = previous;
        *at(previous, 0) = next;
    }
}

/// glibc's low-level lock is 0 when free, 1 when held, and this when a thread may be waiting.
const CONTENDED: u32 = 2;

pub(super) fn with_list_lock<T>(glibc: &Glibc, body: impl FnOnce() -> T) -> T {
    let lock = glibc.list_lock.expect("there are copies only if the lock was found");
    // Acquire pairs with the release of whoever held the lock, here or in glibc.
    if lock.compare_exchange(0, 1, Acquire, Relaxed).is_err() {
        while lock.swap(CONTENDED, Acquire) != 0 {
            futex(lock, libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, CONTENDED);
        }
    }
    let result = body();
    unlock(lock);
    result
}

fn unlock(lock: &AtomicU32) {
    if lock.swap(0, Release) == CONTENDED {
        futex(lock, libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, 1);
    }
}

/// Whether `start_threads` waits while another OS thread holds `lock`.
fn waits_for(
    glibc: &Glibc,
    lock: &AtomicU32,
    start_threads: impl FnOnce() -> io::Result<()>,
) -> io::Result<bool> {
    let [ready, done, waited] = [const { AtomicBool::new(false) }; 3];
    let hold = || {
        let (mut backoff, start) = (Backoff::default(), Instant::now());
        while lock.compare_exchange(0, 1, Acquire, Relaxed).is_err() {
            // A word that is not a lock may never be zero.
            if lock.load(Relaxed) > CONTENDED || start.elapsed().as_secs() > 0 {
                return ready.store(true, Relaxed);
            }
            backoff.snooze();
        }
        // Release pairs with the load below, so that `start_threads` finds the lock held.
        ready.store(true, Release);
        donor::spin_until(|| lock.load(Relaxed) != 1 || done.load(Relaxed));
        waited.store(lock.load(Relaxed) == CONTENDED, Relaxed);
        unlock(lock);
    };
    let started = helper::beside(glibc.extent.len(), hold, || {
        donor::spin_until(|| ready.load(Acquire));
        let started = start_threads();
        done.store(true, Relaxed);
        started
    });
    started?.map(|()| waited.into_inner())
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::tcb::probe;

    #[test]
    fn only_glibcs_lock_passes_the_proof() {
        let layout = probe::library().unwrap();
        assert!(layout.template.get().is_some());
        let start_thread =
            || thread::Builder::new().spawn(|| ()).map(|thread| thread.join().unwrap());
        let proves = |lock| waits_for(&layout.glibc, lock, start_thread).unwrap();
        let others = [0, 77].map(AtomicU32::new);
        assert_eq!(
            [layout.glibc.list_lock.unwrap(), &others[0], &others[1]].map(proves),
            [true, false, false]
        );
        assert_eq!(others.map(AtomicU32::into_inner), [0, 77]);
    }
}
