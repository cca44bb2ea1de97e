//! What glibc says about itself.
//!
//! It describes its private structures to debuggers, in symbols named `_thread_db_*` (see
//! `nptl_db/structs.def`).

use std::ffi::{CStr, c_void};
use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::AtomicU32;

use super::rseq;
use super::symbols::{Symbols, Version};
use crate::tcb::probe::{OwnKey, refusal};
use crate::tcb::{at, thread_pointer};

/// The offset of the pointer to a thread's table of thread-locals, which the ABI fixes.
pub(super) const DTV: isize = if cfg!(target_arch = "x86_64") { 8 } else { 0 };

/// The bit of `cancelhandling` that marks a thread as exiting, from `nptl/descr.h`.
pub(super) const EXITING: u32 = 1 << 4;

/// `struct pthread_key_struct`: one of the process's keys.
#[repr(C)]
pub(super) struct Key {
    pub(super) sequence: usize,
    pub(super) destructor: Option<unsafe extern "C" fn(*mut c_void)>,
}

/// `struct pthread_key_data`: one thread's value for a key.
#[repr(C)]
pub(super) struct KeyValue {
    pub(super) sequence: usize,
    pub(super) value: *mut c_void,
}

/// A thread has this many tables of this many key values.
pub(super) const KEY_TABLE: usize = 32;

/// `struct dtv_slotinfo`: the loader's entry for a module that has thread-locals.
#[repr(C)]
pub(super) struct ModuleSlot {
    pub(super) generation: usize,
    pub(super) map: usize,
}

/// `struct dtv_slotinfo_list`.
#[repr(C)]
pub(super) struct ModuleTable {
    pub(super) len: usize,
    next: usize,
    pub(super) slots: [ModuleSlot; 0],
}

/// Fields of `struct pthread` are given as offsets from the thread pointer.
pub(super) struct Glibc {
    pub(super) version: Version,
    pub(super) is_static: bool,
    /// All of a block, spare room for modules loaded later included.
    pub(super) extent: Range<isize>,
    pub(super) descriptor: Range<isize>,
    /// A word of the header that glibc zeroes and never uses: `sysinfo`, or padding on aarch64.
    pub(super) unused_word: isize,
    pub(super) tid: isize,
    /// `robust_head`, which follows `tid` and `robust_prev`.
    pub(super) robust_list: isize,
    pub(super) list: isize,
    pub(super) cancel_flags: isize,
    pub(super) start_routine: isize,
    pub(super) key_tables: isize,
    /// `specific_used`, set whenever a key is given a value.
    pub(super) keys_used: isize,
    /// Empty before glibc 2.35.
    pub(super) rseq: Range<isize>,
    pub(super) rseq_size: Option<&'static AtomicU32>,
    pub(super) static_align: usize,
    /// The address of the list of threads whose stacks glibc did not map.
    pub(super) user_threads: usize,
    /// Where the lock on that list should be. `template` proves it.
    pub(super) list_lock: Option<&'static AtomicU32>,
    pub(super) key: OwnKey,
    pub(super) module_table: usize,
    pub(super) keys: usize,
    pub(super) thread_count: &'static AtomicU32,
    pub(super) call_destructors: unsafe extern "C" fn(),
    pub(super) allocate_tls: unsafe extern "C" fn(usize) -> usize,
    pub(super) deallocate_tls: unsafe extern "C" fn(usize, bool),
}

impl Glibc {
    pub(super) fn find(symbols: &Symbols) -> io::Result<Self> {
        check_structures(symbols)?;
        let start = descriptor_offset();
        let member = |name, bytes| field(symbols, name, bytes).map(|offset| start + offset);
        let tid = member(c"_thread_db_pthread_tid", 4)?;
        let key_tables = member(c"_thread_db_pthread_specific", 8 * KEY_TABLE)?;
        // SAFETY: each type is the one that glibc's source gives the symbol. The loader's table of
        // modules is made before `main`, and never moves.
        unsafe {
            let end = start + *symbols.get::<&u32>(c"_thread_db_sizeof_pthread")? as isize;
            let (mut size, mut static_align) = (0_isize, 0);
            let get: unsafe extern "C" fn(*mut _, *mut _) =
                symbols.get(c"_dl_get_tls_static_info")?;
            get(&mut size, &mut static_align);
            let (modules, user_threads, list_lock) = lists(symbols)?;
            let rseq = rseq::Variables::find(symbols)?;
            Ok(Self {
                version: symbols.version,
                is_static: symbols.is_static,
                // Thread-locals lie above the descriptor on aarch64, and below it on x86_64.
                extent: if start < 0 { start..size } else { end - size..end },
                descriptor: start..end,
                unused_word: start + 32,
                tid,
                robust_list: tid + 16,
                list: member(c"_thread_db_pthread_list", 16)?,
                cancel_flags: member(c"_thread_db_pthread_cancelhandling", 4)?,
                start_routine: member(c"_thread_db_pthread_start_routine", 8)?,
                key_tables,
                keys_used: key_tables + 8 * KEY_TABLE as isize,
                rseq: rseq.offset.map_or(0..0, |&area| area..area + 32),
                rseq_size: rseq.size,
                static_align,
                user_threads,
                list_lock: list_lock.map(|lock| AtomicU32::from_ptr(at(lock, 0))),
                key: OwnKey::new()?,
                module_table: *at(modules, 0),
                keys: symbols.get(c"__pthread_keys")?,
                thread_count: symbols.get(c"__nptl_nthreads")?,
                call_destructors: symbols.get(c"__call_tls_dtors")?,
                allocate_tls: symbols.get(c"_dl_allocate_tls")?,
                deallocate_tls: symbols.get(c"_dl_deallocate_tls")?,
            })
        }
    }

    /// The words of a block that thread-locals may take.
    pub(super) fn local_words(&self) -> impl Iterator<Item = isize> + Clone + use<> {
        // On aarch64, two words of header lie between the thread pointer and the thread-locals.
        let Range { start, end } = self.extent;
        let range = if self.descriptor.start < 0 { 16..end & !7 } else { (start + 7) & !7..0 };
        range.step_by(8)
    }
}

/// Where the loader's table of modules is named, where the list of threads on stacks of their own
/// is, and where that list's lock should be.
fn lists(symbols: &Symbols) -> io::Result<(usize, usize, Option<usize>)> {
    // SAFETY: only the address is taken.
    let address = |name| unsafe { symbols.get::<usize>(name) };
    let in_loader = |name, bytes| -> io::Result<usize> {
        Ok(address(c"_rtld_global")? + field(symbols, name, bytes)? as usize)
    };
    let modules = match symbols.is_static {
        true => address(c"_dl_tls_dtv_slotinfo_list")?,
        false => in_loader(c"_thread_db_rtld_global__dl_tls_dtv_slotinfo_list", 8)?,
    };
    Ok(if symbols.version < (2, 33) {
        (modules, address(c"__stack_user")?, address(c"stack_cache_lock").ok())
    } else if symbols.is_static {
        (modules, address(c"_dl_stack_user")?, address(c"_dl_stack_cache_lock").ok())
    } else {
        let list = in_loader(c"_thread_db_rtld_global__dl_stack_user", 16)?;
        // Since 2.34 another list, a size and a pointer lie between the two.
        (modules, list, Some(list + if symbols.version < (2, 34) { 16 } else { 48 }))
    })
}

/// The offset of the descriptor that libc takes for the caller's.
pub(super) fn descriptor_offset() -> isize {
    // SAFETY: `pthread_self` has no precondition.
    (unsafe { libc::pthread_self() } as usize).wrapping_sub(thread_pointer()) as isize
}

/// The offset of `errno`, which is one of libc's thread-locals.
pub(super) fn errno_offset() -> isize {
    // SAFETY: the call only computes an address.
    unsafe { libc::__errno_location() }.addr().wrapping_sub(thread_pointer()) as isize
}

/// Compares the structures declared here with glibc's description of them.
fn check_structures(symbols: &Symbols) -> io::Result<()> {
    let fields = [
        (c"_thread_db_list_t_next", 8, 0),
        (c"_thread_db_pthread_key_struct_seq", 8, offset_of!(Key, sequence)),
        (c"_thread_db_pthread_key_struct_destr", 8, offset_of!(Key, destructor)),
        (c"_thread_db_pthread_key_data_seq", 8, offset_of!(KeyValue, sequence)),
        (c"_thread_db_pthread_key_data_data", 8, offset_of!(KeyValue, value)),
        (c"_thread_db_pthread_key_data_level2_data", size_of::<[KeyValue; KEY_TABLE]>(), 0),
        (c"_thread_db___pthread_keys", size_of::<[Key; KEY_TABLE * KEY_TABLE]>(), 0),
        (c"_thread_db_dtv_slotinfo_gen", 8, offset_of!(ModuleSlot, generation)),
        (c"_thread_db_dtv_slotinfo_map", 8, offset_of!(ModuleSlot, map)),
        (c"_thread_db_dtv_slotinfo_list_len", 8, offset_of!(ModuleTable, len)),
        (c"_thread_db_dtv_slotinfo_list_slotinfo", 0, offset_of!(ModuleTable, slots)),
    ];
    for (name, bytes, offset) in fields {
        if field(symbols, name, bytes)? != offset as isize {
            return Err(refusal(&format!(
                "this glibc has moved the field that {name:?} describes"
            )));
        }
    }
    Ok(())
}

/// The offset of the field that `name` describes, which must take `bytes` bytes.
fn field(symbols: &Symbols, name: &CStr, bytes: usize) -> io::Result<isize> {
    // SAFETY: each such description is three `uint32_t`.
    let &[bits, count, offset] = unsafe { symbols.get::<&[u32; 3]>(name) }?;
    if bits as usize * count as usize != bytes * 8 {
        return Err(refusal(&format!("this glibc has resized the field that {name:?} describes")));
    }
    Ok(offset as isize)
}
