//! Giving the thread-locals of the program and its libraries their first values back.
//!
//! libc's own are left alone, since they own memory that a wipe would lose. What a program can see
//! of them is reset in `user`. Allocators have given up their state by then, in a key's destructor.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr, slice};

use super::glibc::{Glibc, ModuleSlot, ModuleTable, differs, errno_offset, require};
use super::{at, thread_pointer};

/// The most that libc's thread-locals may take. They take 144 bytes in glibc 2.36.
pub(super) const LIBC_ROOM: usize = 512;

/// The first values of one module's thread-locals, and their offset from the thread pointer.
struct Image {
    offset: isize,
    bytes: Box<[u8]>,
}

impl Image {
    fn range(&self) -> Range<isize> {
        self.offset..self.offset + self.bytes.len() as isize
    }
}

pub(super) struct Modules {
    /// Where libc's own thread-locals are.
    pub(super) libc: Range<isize>,
    /// Every other module that had its thread-locals inside the block at the scan.
    images: Vec<Image>,
    /// The generations in the loader's table, up to its first unused entry, and their values at
    /// the scan. Loading or unloading a module with thread-locals changes one. `None` if
    /// `images` was incomplete from the start.
    generations: Option<Vec<(&'static AtomicUsize, usize)>>,
}

impl Modules {
    /// Looks at the fresh block that the caller is on.
    pub(super) fn scan(glibc: &Glibc) -> io::Result<Self> {
        let table = read_table(glibc);
        let mut images: Vec<Image> = Vec::new();
        // SAFETY: `collect` gets the vector that it expects.
        unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut images).cast()) };
        images.retain(|image| glibc.extent.contains(&image.offset));
        let generations = table.filter(|table| table.len() == images.len() + 1);

        let index = images.iter().position(|image| image.range().contains(&errno_offset()));
        let index = index.ok_or_else(|| differs("keep errno in the thread's block"))?;
        let libc = images.remove(index).range();
        require(libc.len() <= LIBC_ROOM && libc.start % 8 == 0, "have few thread-locals")?;
        Ok(Self { libc, images, generations })
    }

    /// Where each module's thread-locals were at the scan.
    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<isize>> {
        self.images.iter().map(Image::range).chain([self.libc.clone()])
    }

    /// Returns false if there was no memory for that, and the block is then of no further use.
    ///
    /// # Safety
    /// The block at `pointer` must be the caller's, with no OS thread on it.
    #[inline]
    pub(super) unsafe fn wipe(&self, glibc: &Glibc, pointer: usize) -> bool {
        if let Some(generations) = &self.generations {
            for Image { offset, bytes } in &self.images {
                // SAFETY: every block has the same layout, and this one is the caller's.
                unsafe {
                    ptr::copy_nonoverlapping(bytes.as_ptr(), at(pointer, *offset), bytes.len())
                };
            }
            // Checked last, so that an image copied over a newer module's place is put right.
            if generations.iter().all(|(now, then)| now.load(Relaxed) == *then) {
                return true;
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.wipe_by_loader(glibc, pointer) }
    }

    /// Has the loader do it, which knows every module, but takes a lock and allocates.
    ///
    /// # Safety
    /// As for [`Self::wipe`].
    #[inline(never)]
    unsafe fn wipe_by_loader(&self, glibc: &Glibc, pointer: usize) -> bool {
        let mut saved = [0_u8; LIBC_ROOM];
        let libc = at::<u8>(pointer, self.libc.start);
        // SAFETY: these are the calls that glibc makes at the end of one thread and the start of
        // the next on the same stack. The scan saw that libc's part fits.
        unsafe {
            ptr::copy_nonoverlapping(libc, saved.as_mut_ptr(), self.libc.len());
            (glibc.deallocate_tls)(pointer, false);
            let allocated = (glibc.allocate_tls)(pointer) != 0;
            ptr::copy_nonoverlapping(saved.as_ptr(), libc, self.libc.len());
            allocated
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

/// Adds a module's image to a `Vec<Image>`, if the calling thread has its thread-locals.
unsafe extern "C" fn collect(
    module: *mut libc::dl_phdr_info,
    _: usize,
    images: *mut c_void,
) -> c_int {
    // SAFETY: the loader keeps the module mapped during this call, and `scan` lends the vector.
    unsafe {
        let module = &*module;
        let headers = slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into());
        if let Some(header) = headers.iter().find(|header| header.p_type == libc::PT_TLS)
            && !module.dlpi_tls_data.is_null()
        {
            let mut bytes = vec![0; header.p_memsz as usize].into_boxed_slice();
            let values = at(module.dlpi_addr as usize, header.p_vaddr as isize);
            ptr::copy_nonoverlapping(values, bytes.as_mut_ptr(), header.p_filesz as usize);
            let offset = module.dlpi_tls_data.addr().wrapping_sub(thread_pointer()) as isize;
            (*images.cast::<Vec<Image>>()).push(Image { offset, bytes });
        }
    }
    0
}
