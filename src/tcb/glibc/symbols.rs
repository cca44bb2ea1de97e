//! Where glibc's private symbols are. None is linked dynamically, so that a program starts with any
//! version.

use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::mem::{transmute, transmute_copy};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs, io, slice};

use object::NativeEndian;
use object::elf::{FileHeader64, SHT_SYMTAB};
use object::read::elf::{FileHeader, Sym};

use crate::tcb::library::{Create, linked};
use crate::tcb::probe::refusal;
use crate::tcb::{at, loaded};

// `mq_notify` brings in `__pthread_create`, although this crate defines `pthread_create`.
linked!(
    "__call_tls_dtors", "__free", "__malloc", "__nptl_nthreads", "__pthread_create",
    "__pthread_keys", "__stack_user", "_dl_allocate_tls", "_dl_deallocate_tls",
    "_dl_get_tls_static_info", "_dl_stack_cache_lock", "_dl_stack_user",
    "_dl_tls_dtv_slotinfo_list", "_rseq_offset", "_thread_db___pthread_keys",
    "_thread_db_dtv_slotinfo_gen", "_thread_db_dtv_slotinfo_list_len",
    "_thread_db_dtv_slotinfo_list_slotinfo", "_thread_db_dtv_slotinfo_map",
    "_thread_db_list_t_next", "_thread_db_pthread_cancelhandling",
    "_thread_db_pthread_key_data_data", "_thread_db_pthread_key_data_level2_data",
    "_thread_db_pthread_key_data_seq", "_thread_db_pthread_key_struct_destr",
    "_thread_db_pthread_key_struct_seq", "_thread_db_pthread_list", "_thread_db_pthread_specific",
    "_thread_db_pthread_start_routine", "_thread_db_pthread_tid", "_thread_db_sizeof_pthread";
    through "mq_notify"
);

/// The oldest release whose source has been read for what cannot be checked.
const OLDEST: Version = (2, 28);

pub(super) type Version = (u32, u32);

pub(super) struct Symbols {
    pub(super) version: Version,
    pub(super) is_static: bool,
    /// Before 2.34, the symbols that libpthread's file lists for debuggers and does not export.
    unexported: HashMap<Vec<u8>, usize>,
}

impl Symbols {
    pub(super) fn open() -> io::Result<Self> {
        // SAFETY: the call returns a constant string.
        let text = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
        let mut numbers = text.split('.').map(|number| number.parse().unwrap_or(0));
        let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        if version < OLDEST {
            return Err(refusal(&format!("glibc {text} is older than {}.{}", OLDEST.0, OLDEST.1)));
        }
        let is_static = linked(c"__pthread_create").is_some();
        let has_libpthread = version < (2, 34) && !is_static;
        let unexported = if has_libpthread { read_libpthread()? } else { HashMap::new() };
        Ok(Self { version, is_static, unexported })
    }

    /// # Safety
    /// `T` must be an integer, or a pointer or reference to what the symbol is.
    pub(super) unsafe fn get<T>(&self, name: &CStr) -> io::Result<T> {
        const { assert!(size_of::<T>() == size_of::<usize>()) };
        let address = match self.unexported.get(name.to_bytes()) {
            Some(&address) => Some(address),
            None if self.is_static => linked(name),
            None => exported(libc::RTLD_DEFAULT, name),
        };
        let (major, minor) = self.version;
        let kind = if self.is_static { "static glibc" } else { "glibc" };
        let address = address
            .ok_or_else(|| refusal(&format!("this {kind} {major}.{minor} lacks {name:?}")))?;
        // SAFETY: the caller's promise. libc is never unloaded.
        Ok(unsafe { transmute_copy(&address) })
    }

    /// Allocates and frees with glibc's own malloc, even if the program has replaced it. The
    /// closure returns whether it got the memory.
    pub(super) fn own_malloc(&self) -> Option<impl Fn() -> bool + use<>> {
        type Open = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;
        type Malloc = unsafe extern "C" fn(usize) -> *mut c_void;
        type Free = unsafe extern "C" fn(*mut c_void);
        // SAFETY: the functions have these types. Linking `dlopen` by name warns in a static program.
        unsafe {
            let pair = if self.is_static {
                // A static program that has another malloc does not have this one at all.
                linked(c"__malloc").zip(linked(c"__free"))
            } else {
                let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
                let library = self.get::<Open>(c"dlopen").ok()?(c"libc.so.6".as_ptr(), flags);
                let find = |name| exported(library, name).filter(|_| !library.is_null());
                Some((find(c"malloc")?, find(c"free")?))
            };
            let round = move |(malloc, free)| {
                let memory = transmute::<usize, Malloc>(malloc)(1);
                transmute::<usize, Free>(free)(memory);
                !memory.is_null()
            };
            // Twice, since some versions set the cache up only at the first `free`.
            Some(move || pair.is_none_or(|pair| round(pair) && round(pair)))
        }
    }
}

pub(super) fn own_create() -> Option<Create> {
    /// Kept, since looking for it waits for any library's constructor that is running.
    static FOUND: AtomicUsize = AtomicUsize::new(0);
    if FOUND.load(Relaxed) == 0 {
        let next = || exported(libc::RTLD_NEXT, c"pthread_create");
        FOUND.store(linked(c"__pthread_create").or_else(next)?, Relaxed);
    }
    // SAFETY: both names are that function's.
    Some(unsafe { transmute::<usize, Create>(FOUND.load(Relaxed)) })
}

fn exported(library: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: `library` is a handle, and the name ends in a zero byte.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        if address.is_null() {
            // The error is not for the next caller to find.
            libc::dlerror();
            return None;
        }
        Some(address.expose_provenance())
    }
}

/// The address of each variable in libpthread's `.symtab`, which distributions keep for gdb.
fn read_libpthread() -> io::Result<HashMap<Vec<u8>, usize>> {
    let mut found: Option<(CString, usize)> = None;
    loaded::each_module(|module, _| {
        // SAFETY: each module has a name, which may be empty.
        let path = unsafe { CStr::from_ptr(module.dlpi_name) };
        let name = path.to_bytes().rsplit(|&byte| byte == b'/').next();
        if found.is_none() && name.is_some_and(|name| name.starts_with(b"libpthread")) {
            found = Some((path.into(), module.dlpi_addr as usize));
        }
    });
    let (path, base) = found.ok_or_else(|| refusal("the program has not loaded libpthread"))?;
    let file = fs::read(OsStr::from_bytes(path.to_bytes())).map_err(|error| {
        let reason = format!("cannot read {path:?} for its symbols: {error}");
        match error.raw_os_error() {
            Some(libc::ENOENT | libc::EACCES | libc::EPERM) => refusal(&reason),
            _ => io::Error::new(error.kind(), reason),
        }
    })?;
    // The first page has the headers and the build's id.
    // SAFETY: libpthread is never unloaded, and its first page is readable and never changes.
    if !file.starts_with(unsafe { slice::from_raw_parts(at::<u8>(base, 0), 4096) }) {
        return Err(refusal(&format!("{path:?} has been replaced since it was loaded")));
    }
    let variables = variables(&file, base).ok().filter(|variables| !variables.is_empty());
    variables.ok_or_else(|| refusal(&format!("{path:?} has been stripped of its symbols")))
}

fn variables(file: &[u8], base: usize) -> object::Result<HashMap<Vec<u8>, usize>> {
    let sections = FileHeader64::<NativeEndian>::parse(file)?.sections(NativeEndian, file)?;
    let table = sections.symbols(NativeEndian, file, SHT_SYMTAB)?;
    let is_variable = |symbol: &&object::elf::Sym64<_>| {
        symbol.st_type() == object::elf::STT_OBJECT && !symbol.is_undefined(NativeEndian)
    };
    let entries = table.iter().filter(is_variable).map(|symbol| {
        let name = table.symbol_name(NativeEndian, symbol)?;
        Ok((name.to_vec(), base + symbol.st_value(NativeEndian) as usize))
    });
    entries.collect()
}
