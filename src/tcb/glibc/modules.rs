//! Giving the thread-locals of the program and its libraries their first values back.
//!
//! libc's own are left alone, since they own memory that a wipe would lose. What a program can see
//! of them is reset in `user`. Allocators have given up their state by then, in a key's destructor.
//!
//! In a static program libc's thread-locals are mixed with the rest. There only the words that must
//! last are left alone: those that the start of a thread sets, and malloc's.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Layout;
use super::fields::{Glibc, ModuleSlot, ModuleTable, errno_offset};
use crate::tcb::at;
use crate::tcb::loaded::Image;
use crate::tcb::probe::{differs, require};

/// The most words that libc's thread-locals may take. They take 18 in glibc 2.36.
const LIBC_WORDS: usize = 64;

pub(super) struct Modules {
    /// The words of libc's that a wipe leaves alone, in order.
    pub(super) kept: Vec<isize>,
    /// All else that lay inside the block at the scan.
    images: Vec<Image>,
    /// The generations in the loader's table, up to its first unused entry, and their values at
    /// the scan. Loading or unloading a module with thread-locals changes one. `None` if
    /// `images` was incomplete from the start.
    generations: Option<Vec<(&'static AtomicUsize, usize)>>,
}

impl Modules {
    /// Looks at the block that the caller is on. `fresh` gives each word as it was when the block's
    /// thread had started, and `malloc` lists those that glibc's malloc has changed.
    pub(super) fn scan(
        glibc: &Glibc,
        fresh: impl Fn(isize) -> usize,
        malloc: &[isize],
    ) -> io::Result<Self> {
        let table = read_table(glibc);
        let mut images = Image::all();
        images.retain(|image| glibc.extent.contains(&image.offset));
        let generations = table.filter(|table| table.len() == images.len() + 1);

        let index = images.iter().position(|image| image.range().contains(&errno_offset()));
        let index = index.ok_or_else(|| differs("keep errno in the thread's block"))?;
        let libc = images.remove(index);
        let Range { start, end } = libc.range();
        let words = glibc.local_words().filter(|word| (start..=end - 8).contains(word));
        let mut kept: Vec<isize> = words.collect();
        if glibc.is_static {
            let first = |word| &libc.bytes[(word - start) as usize..][..8];
            let is_set =
                |word| word != errno_offset() & !7 && fresh(word).to_ne_bytes() != first(word);
            kept.retain(|&word| is_set(word) || malloc.contains(&word));
            let starts = [start].into_iter().chain(kept.iter().map(|word| word + 8));
            for (from, to) in starts.zip(kept.iter().copied().chain([end])) {
                let bytes = libc.bytes[(from - start) as usize..(to - start) as usize].into();
                images.extend((from < to).then_some(Image { offset: from, bytes, ..libc }));
            }
        }
        let is_aligned = glibc.is_static || start % 8 == 0;
        require(kept.len() <= LIBC_WORDS && is_aligned, "have few thread-locals")?;
        Ok(Self { kept, images, generations })
    }

    /// Where thread-locals were at the scan.
    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<isize>> {
        self.images.iter().map(Image::range).chain(self.kept.iter().map(|&word| word..word + 8))
    }

    /// Returns false if there was no memory for that, and the block is then of no further use.
    ///
    /// # Safety
    /// The block at `pointer` must be the caller's, with no OS thread on it.
    #[inline]
    pub(super) unsafe fn wipe(&self, layout: &Layout, pointer: usize) -> bool {
        if let Some(generations) = &self.generations {
            // SAFETY: every block has the same layout, and this one is the caller's.
            self.images.iter().for_each(|image| unsafe { image.write(pointer) });
            // Checked last, so that an image copied over a newer module's place is put right.
            if generations.iter().all(|(now, then)| now.load(Relaxed) == *then) {
                return true;
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.refill(layout, pointer) }
    }

    /// Wipes the modules that the scan did not see as well. It takes a lock and allocates.
    ///
    /// # Safety
    /// As for [`Self::wipe`].
    #[inline(never)]
    unsafe fn refill(&self, layout: &Layout, pointer: usize) -> bool {
        let kept = self.kept.iter().map(|&word| at::<usize>(pointer, word));
        let mut saved = [0; LIBC_WORDS];
        // SAFETY: these are the steps that glibc takes at the end of one thread and the start of
        // the next on the same stack.
        unsafe {
            kept.clone().zip(&mut saved).for_each(|(word, value)| *value = *word);
            (layout.glibc.deallocate_tls)(pointer, false);
            let filled = layout.fill(pointer);
            kept.zip(saved).for_each(|(word, value)| *word = value);
            filled
        }
    }
}

/// The generation of each entry that the loader has ever used, and of the one that it will use
/// next. `None` if that is beyond the table's first part, which has room for 62 `dlopen`s.
fn read_table(glibc: &Glibc) -> Option<Vec<(&'static AtomicUsize, usize)>> {
    let table = at::<ModuleTable>(glibc.module_table, 0);
    let mut generations = Vec::new();
    // SAFETY: the table is never freed, its length is fixed, and the loader writes its entries
    // atomically. Entry 0 is not used.
    unsafe {
        for index in 1..(*table).len {
            let slot = (&raw mut (*table).slots).cast::<ModuleSlot>().add(index);
            let generation = AtomicUsize::from_ptr(&raw mut (*slot).generation);
            let value = generation.load(Relaxed);
            generations.push((generation, value));
            if value == 0 && AtomicUsize::from_ptr(&raw mut (*slot).map).load(Relaxed) == 0 {
                return Some(generations);
            }
        }
    }
    None
}
