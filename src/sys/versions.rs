//! Before 2.36, glibc's `dlsym(RTLD_NEXT)` gives a function's first version and not its present one
//! (glibc's bug 14932). On x86_64, the first condition variables and timers have other types.

use std::ffi::{CStr, c_void};

const FIRST: &CStr = c"GLIBC_2.2.5";

/// The families whose present version differs from the first.
const PRESENT: [(&[u8], &CStr); 3] = [
    (b"pthread_cond_", c"GLIBC_2.3.2"),
    (b"timer_", c"GLIBC_2.3.3"),
    (b"posix_spawn", c"GLIBC_2.15"),
];

/// The present version of the function `name`, which `dlsym(RTLD_NEXT)` has found at `address`.
pub(super) fn present(name: &CStr, address: *mut c_void) -> *mut c_void {
    let find = |version: &CStr| {
        // SAFETY: both are C strings. An error is not for the program to find.
        unsafe {
            let found = libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), version.as_ptr());
            found.is_null().then(|| libc::dlerror());
            Some(found).filter(|found| !found.is_null())
        }
    };
    let family = PRESENT.iter().find(|(prefix, _)| name.to_bytes().starts_with(prefix));
    // Any other address is right already, or is that of a library which is preloaded.
    let newer = family.filter(|_| find(FIRST) == Some(address));
    newer.and_then(|(_, version)| find(version)).unwrap_or(address)
}
