//! The list of robust mutexes that an OS thread holds, as the kernel reads it at the thread's exit.

use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release};

use libc::{FUTEX_OWNER_DIED, FUTEX_WAITERS, FUTEX_WAKE, SYS_futex, SYS_get_robust_list};

use super::kernel;

/// `struct robust_list_head`, but for its last field.
#[repr(C)]
struct Head {
    /// The links form a ring. The low bit of one says that its target inherits priorities.
    first: usize,
    /// From a link to its mutex's word.
    offset: isize,
}

/// Marks each mutex as the exit of the calling OS thread would, so that whoever joins a virtual
/// thread finds it dead at once.
///
/// # Safety
/// Whatever locked them on this OS thread will not run again.
pub(crate) unsafe fn abandon_all() {
    let (mut head, mut size) = (ptr::null_mut::<Head>(), 0_usize);
    // SAFETY: libc keeps the ring, which only this OS thread changes. A link is read before its
    // mutex is released, since the next owner links that into a ring of its own.
    unsafe {
        let _ =
            kernel::call(SYS_get_robust_list, [0, &raw mut head as usize, &raw mut size as usize]);
        while !head.is_null() && (*head).first & !1 != head.addr() {
            let (link, inherits) = ((*head).first & !1, (*head).first & 1 != 0);
            (*head).first = *ptr::with_exposed_provenance(link);
            let address = link.wrapping_add_signed((*head).offset);
            let word = AtomicU32::from_ptr(ptr::with_exposed_provenance_mut(address));
            let mark = |word| Some(word & FUTEX_WAITERS | FUTEX_OWNER_DIED);
            let before = word.fetch_update(Release, Relaxed, mark).unwrap_or_default();
            // The kernel hands the other kind on when the OS thread exits.
            if before & FUTEX_WAITERS != 0 && !inherits {
                let _ = kernel::call(SYS_futex, [address, FUTEX_WAKE as usize, 1]);
            }
        }
    }
}
