//! What glibc says about itself.
//!
//! It describes its private structures to debuggers, in symbols named `_thread_db_*` (see
//! `nptl_db/structs.def`). Every symbol is looked up at run time, so that a program links and
//! starts with any libc.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;
use std::mem::{offset_of, transmute, transmute_copy};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;

use super::{at, thread_pointer};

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

/// The public head of `struct __res_state`.
#[repr(C)]
#[derive(Default)]
pub(super) struct Resolver {
    retransmit: c_int,
    retries: c_int,
    options: libc::c_ulong,
    pub(super) servers: c_int,
}

/// Fields of `struct pthread` are given as offsets from the thread pointer.
pub(super) struct Glibc {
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
    pub(super) static_align: usize,
    /// The address of `_dl_stack_user`, the list of threads whose stacks glibc did not map.
    pub(super) user_threads: usize,
    /// Where `_dl_stack_cache_lock` should be, which guards that list. `template` proves it.
    pub(super) list_lock: &'static AtomicU32,
    /// The lowest thread id for a block. glibc's locks know their owner by it.
    pub(super) first_id: u32,
    /// A pthread key that is never deleted.
    pub(super) key: libc::pthread_key_t,
    pub(super) module_table: usize,
    pub(super) keys: usize,
    pub(super) thread_count: &'static AtomicU32,
    pub(super) add_destructor:
        unsafe extern "C" fn(extern "C" fn(usize), usize, *const c_void) -> c_int,
    pub(super) call_destructors: unsafe extern "C" fn(),
    pub(super) allocate_tls: unsafe extern "C" fn(usize) -> usize,
    pub(super) deallocate_tls: unsafe extern "C" fn(usize, bool),
    pub(super) h_errno: unsafe extern "C" fn() -> *mut c_int,
    pub(super) resolver: unsafe extern "C" fn() -> *mut Resolver,
    pub(super) close_resolver: unsafe extern "C" fn(*mut Resolver),
}

impl Glibc {
    pub(super) fn find() -> io::Result<Self> {
        // SAFETY: the symbol is only looked for. A static program's `dlsym` finds none.
        let is_dynamic = unsafe { symbol::<usize>(c"gnu_get_libc_version") }.is_ok();
        if !(is_dynamic && cfg!(target_env = "gnu")) {
            return Err(refusal("the program is not linked dynamically with glibc"));
        }
        check_structures()?;
        let start = descriptor_offset();
        let member = |name, bytes| field(name, bytes).map(|offset| start + offset);
        let tid = member(c"_thread_db_pthread_tid", 4)?;
        let key_tables = member(c"_thread_db_pthread_specific", 8 * KEY_TABLE)?;
        // SAFETY: each type is the one that glibc's source gives the symbol. The loader's table of
        // modules is made before `main`, and never moves.
        unsafe {
            let loader: usize = *symbol::<&usize>(c"__nptl_rtld_global")?;
            let global = |name, bytes| field(name, bytes).map(|offset| loader + offset as usize);
            let end = start + *symbol::<&u32>(c"_thread_db_sizeof_pthread")? as isize;
            let (mut size, mut static_align) = (0_isize, 0);
            let get: unsafe extern "C" fn(*mut _, *mut _) = symbol(c"_dl_get_tls_static_info")?;
            get(&mut size, &mut static_align);
            let modules = global(c"_thread_db_rtld_global__dl_tls_dtv_slotinfo_list", 8)?;
            let user_threads = global(c"_thread_db_rtld_global__dl_stack_user", 16)?;
            let mut key = 0;
            if libc::pthread_key_create(&mut key, None) != 0 {
                return Err(refusal("the program has used up its pthread keys"));
            }
            Ok(Self {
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
                rseq: symbol::<&isize>(c"__rseq_offset").map_or(0..0, |&area| area..area + 32),
                static_align,
                user_threads,
                // A list, a size and a pointer lie between the two.
                list_lock: AtomicU32::from_ptr(at(user_threads, 48)),
                first_id: super::identity::first_id(key),
                key,
                module_table: *at(modules, 0),
                keys: symbol(c"__pthread_keys")?,
                thread_count: symbol(c"__nptl_nthreads")?,
                add_destructor: symbol(c"__cxa_thread_atexit_impl")?,
                call_destructors: symbol(c"__call_tls_dtors")?,
                allocate_tls: symbol(c"_dl_allocate_tls")?,
                deallocate_tls: symbol(c"_dl_deallocate_tls")?,
                h_errno: symbol(c"__h_errno_location")?,
                resolver: symbol(c"__res_state")?,
                close_resolver: symbol(c"__res_nclose")?,
            })
        }
    }
}

/// Says why this process cannot have blocks.
pub(super) fn refusal(reason: &str) -> io::Error {
    let message = format!("threads cannot have their own thread-locals here: {reason}");
    io::Error::new(io::ErrorKind::Unsupported, message)
}

pub(super) fn differs(habit: &str) -> io::Error {
    refusal(&format!("this glibc does not {habit}"))
}

pub(super) fn require(holds: bool, habit: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(differs(habit)) }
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

/// Allocates and frees with glibc's own malloc, even if the program has replaced it.
pub(super) fn own_malloc() -> Option<impl Fn()> {
    type Open = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;
    type Malloc = unsafe extern "C" fn(usize) -> *mut c_void;
    type Free = unsafe extern "C" fn(*mut c_void);
    // SAFETY: the functions have these types. Linking `dlopen` by name warns in a static program.
    unsafe {
        let open = symbol::<Open>(c"dlopen").ok()?;
        let library =
            NonNull::new(open(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD))?;
        let find = |name: &CStr| libc::dlsym(library.as_ptr(), name.as_ptr());
        let malloc = transmute::<*mut c_void, Option<Malloc>>(find(c"malloc"))?;
        let free = transmute::<*mut c_void, Option<Free>>(find(c"free"))?;
        // Twice, since some versions set the cache up only at the first `free`.
        Some(move || (0..2).for_each(|_| free(malloc(1))))
    }
}

/// Compares the structures declared here with glibc's description of them.
fn check_structures() -> io::Result<()> {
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
        if field(name, bytes)? != offset as isize {
            return Err(refusal(&format!(
                "this glibc has moved the field that {name:?} describes"
            )));
        }
    }
    Ok(())
}

/// The offset of the field that `name` describes, which must take `bytes` bytes.
fn field(name: &CStr, bytes: usize) -> io::Result<isize> {
    // SAFETY: each such description is three `uint32_t`.
    let &[bits, count, offset] = unsafe { symbol::<&[u32; 3]>(name) }?;
    if bits as usize * count as usize != bytes * 8 {
        return Err(refusal(&format!("this glibc has resized the field that {name:?} describes")));
    }
    Ok(offset as isize)
}

/// # Safety
/// `T` must be an integer, or a pointer or reference to what the symbol is.
unsafe fn symbol<T>(name: &CStr) -> io::Result<T> {
    const { assert!(size_of::<T>() == size_of::<usize>()) };
    // SAFETY: the name ends in a zero byte.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    if address.is_null() {
        return Err(refusal(&format!("this libc lacks {name:?}, which glibc has had since 2.34")));
    }
    // SAFETY: the caller's promise. libc is never unloaded.
    Ok(unsafe { transmute_copy(&address) })
}
