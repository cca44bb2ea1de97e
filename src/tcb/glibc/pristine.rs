//! Filling in a block's thread-locals without the loader, before glibc 2.35.
//!
//! There `_dl_allocate_tls` reads the loader's tables while `dlopen` changes them, and can crash
//! (glibc's bug 19329); 2.34 waits for every constructor instead. But `dlopen` initialises each
//! listed thread's block under the list's lock. So a listed block that nobody uses always has every
//! module's first values, and can be copied under that lock. A copy then looks like a thread that
//! started before any later `dlopen`, and glibc brings its table up to date when it is used.

use super::fields::{DTV, Glibc};
use super::template::with_list_lock;
use crate::tcb::at;

/// The first glibc whose loader fills a block safely, and without waiting for a constructor.
pub(super) const NEEDLESS_SINCE: (u32, u32) = (2, 35);

/// `dtv_t`: where a module's thread-locals are, and what to free. A descriptor points to a table's
/// second entry. The first has the number of modules, and the second the generation.
type Entry = [usize; 2];

/// The thread pointer of a donor's block that is never used.
pub(super) struct Pristine(pub(super) usize);

impl Pristine {
    /// Does what `_dl_allocate_tls` does. Returns false if there is no memory.
    ///
    /// # Safety
    /// The block at `pointer` must be the caller's, be on glibc's list and own no table.
    pub(super) unsafe fn copy_to(&self, glibc: &Glibc, pointer: usize) -> bool {
        // SAFETY: the caller's promise. A thread's table changes only when that thread uses it, so
        // the one read here is constant, and has nothing to free.
        unsafe {
            let source = (*at::<*const Entry>(self.0, DTV)).sub(1);
            let len = (*source)[0] + 2;
            let table = libc::calloc(len, size_of::<Entry>()).cast::<Entry>();
            if table.is_null() {
                return false;
            }
            table.copy_from_nonoverlapping(source, len);
            for [address, _] in std::slice::from_raw_parts_mut(table.add(2), len - 2) {
                let offset = address.wrapping_sub(self.0) as isize;
                if glibc.extent.contains(&offset) {
                    *address = pointer.wrapping_add_signed(offset);
                }
            }
            *at(pointer, DTV) = table.add(1);
            with_list_lock(glibc, || {
                for offset in glibc.local_words() {
                    let (word, first) = (at::<usize>(pointer, offset), *at(self.0, offset));
                    // A page of spare room that is only read takes no memory.
                    if word.read_volatile() != first {
                        word.write(first);
                    }
                }
            });
        }
        true
    }
}
