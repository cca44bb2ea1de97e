//! Defining one of libc's names in the program, where the linker prefers it to libc's own.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

/// Makes each row a function of that name. The symbols are weak, so that a program, or another
/// version of this crate, may have its own. A row may stand for a variadic function whose arguments
/// are integers and pointers, which both architectures pass as they do others.
///
/// A row's expression is evaluated in an `unsafe` block, on the promise that the caller owes libc's
/// function. With `|next|` it is given that function, or `None` in a static program. There,
/// `[static "name"]` gives an internal name under which libc has it, if anything else needs it.
macro_rules! weak {
    ($(
        $(#[$attribute:meta])*
        fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty $([static $alias:literal])?
            $(|$next:ident|)? = $body:expr;
    )*) => {$(
        $(#[$attribute])*
        #[cfg(not(all(test, parkway_loom)))]
        mod $name {
            #[allow(unused_imports, reason = "a row may name nothing of its file's")]
            use super::*;

            type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;

            // `pthread_cancel` unwinds out of libc's functions, and so through this one.
            #[allow(unused_unsafe, reason = "a row may be safe")]
            unsafe extern "C-unwind" fn definition($($argument: $type),*) -> $result {
                $(let $next = hidden();)?
                // SAFETY: the caller owes this function what it owes libc's.
                unsafe { $body }
            }

            /// Makes the linker take this object file before it looks in libc.
            #[used]
            static KEEP: Function = definition;

            $crate::sys::interpose::weak!(@next $name $($next)? $($alias)?);

            // Link-time optimisation may put two versions' assembly in one file.
            ::std::arch::global_asm!(
                concat!(".ifndef ", stringify!($name)),
                concat!(".pushsection .text.", stringify!($name), ", \"ax\""),
                concat!(".p2align 4; .weak ", stringify!($name)),
                concat!(".type ", stringify!($name), ", %function"),
                concat!(stringify!($name), ":"),
                #[cfg(target_arch = "x86_64")]
                "endbr64; jmp {call}",
                #[cfg(target_arch = "aarch64")]
                "hint 34; b {call}", // bti c
                concat!(".size ", stringify!($name), ", . - ", stringify!($name)),
                ".popsection; .endif",
                call = sym definition,
            );
        }
    )*};

    (@next $name:ident) => {};
    (@next $name:ident $next:ident $($alias:literal)?) => {
        static NEXT: $crate::sys::interpose::Next =
            $crate::sys::interpose::Next::new(concat!(stringify!($name), "\0"));

        $crate::sys::interpose::at_load!(NEXT.find());

        #[inline(always)]
        fn hidden() -> Option<Function> {
            $(
                // The reference is weak and hidden, so it is null in a dynamic program.
                unsafe extern "C" {
                    #[link_name = concat!("parkway", $alias, env!("PARKWAY_SYMBOL_SUFFIX"))]
                    safe static LINKED: Option<Function>;
                }
                mod linked {
                    ::std::arch::global_asm!(
                        concat!(".pushsection .data.rel.ro.", $alias, ", \"aw\""),
                        concat!(".weak ", $alias, "; .hidden ", $alias),
                        concat!(".p2align 3; .globl parkway", $alias, env!("PARKWAY_SYMBOL_SUFFIX")),
                        concat!(".hidden parkway", $alias, env!("PARKWAY_SYMBOL_SUFFIX")),
                        concat!("parkway", $alias, env!("PARKWAY_SYMBOL_SUFFIX"), ": .quad ", $alias),
                        ".popsection",
                    );
                }
                if LINKED.is_some() {
                    return LINKED;
                }
            )?
            // SAFETY: libc's function has this type.
            NEXT.get().map(|next| unsafe { ::std::mem::transmute::<_, Function>(next) })
        }
    };
}
pub(crate) use weak;

/// Evaluates the expression as the program, or the library that this crate is in, is loaded.
macro_rules! at_load {
    ($work:expr) => {
        const _: () = {
            extern "C" fn run() {
                $work;
            }

            #[used]
            #[unsafe(link_section = ".init_array")]
            static RUN: extern "C" fn() = run;
        };
    };
}
pub(crate) use at_load;

/// The definition that one of this crate's hides: libc's, or that of a library which is preloaded.
pub(crate) struct Next {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
    is_missing: AtomicBool,
}

impl Next {
    /// `name` ends with a zero.
    pub(crate) const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("not a C string") };
        Self { name, address: AtomicPtr::new(ptr::null_mut()), is_missing: AtomicBool::new(false) }
    }

    /// Calls nothing, so that a caller which only jumps there needs no frame.
    #[inline(always)]
    pub(crate) fn known(&self) -> Option<*mut c_void> {
        Some(self.address.load(Relaxed)).filter(|address| !address.is_null())
    }

    /// Looks it up only for a call from a constructor that runs before this crate's.
    #[inline(always)]
    pub(crate) fn get(&self) -> Option<*mut c_void> {
        self.known().or_else(|| self.find())
    }

    /// The same, for a caller that cannot go on without it.
    #[cfg(feature = "intercept")]
    #[inline(always)]
    pub(crate) fn require(&self) -> *mut c_void {
        #[cold]
        fn find_or_end(next: &Next) -> *mut c_void {
            next.find().unwrap_or_else(|| super::fatal(format_args!("libc has no {:?}", next.name)))
        }

        self.known().unwrap_or_else(|| find_or_end(self))
    }

    /// Done at load, since `dlsym` is not for signal handlers and waits for the loader's lock.
    #[cold]
    pub(crate) fn find(&self) -> Option<*mut c_void> {
        if cfg!(target_feature = "crt-static") || self.is_missing.load(Relaxed) {
            return None;
        }
        let address = look_up(libc::RTLD_NEXT, self.name);
        self.address.store(address.unwrap_or_default(), Relaxed);
        self.is_missing.store(address.is_none(), Relaxed);
        address
    }
}

/// `dlsym`, with no error left for the program to find.
pub(crate) fn look_up(scope: *mut c_void, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name is a C string, and the scope is one of the two that need no library.
    unsafe {
        let address = libc::dlsym(scope, name.as_ptr());
        address.is_null().then(|| libc::dlerror());
        #[cfg(all(target_env = "gnu", target_arch = "x86_64", not(target_feature = "crt-static")))]
        if scope == libc::RTLD_NEXT && !address.is_null() {
            return Some(super::versions::present(name, address));
        }
        Some(address).filter(|address| !address.is_null())
    }
}

/// Set at load if other code in the process does not get this copy's definitions.
pub(crate) static ARE_PASSED_OVER: AtomicBool = AtomicBool::new(false);

/// Says so, once, if they are passed over.
pub(crate) fn warn_if_passed_over() {
    if ARE_PASSED_OVER.swap(false, Relaxed) {
        super::warn(format!(
            "calls into libc do not all reach version {} of this crate, which is in a library that \
             was loaded later than libc, or beside another copy. A virtual thread that changes its \
             signal mask, priority or confinement by such a call changes its carrier's",
            env!("CARGO_PKG_VERSION")
        ));
    }
}
