//! Restartable sequences, for which the kernel keeps one area for each OS thread up to date.

use crate::{child, runtime};

unsafe extern "C" {
    /// glibc has had it since 2.35, and the crate defines it too.
    static __rseq_size: u32;
}

#[test]
fn code_on_a_block_is_told_that_it_has_no_area() {
    // SAFETY: nothing writes the variable once there is a block.
    let size = || unsafe { (&raw const __rseq_size).read_volatile() };
    child::run(|| assert_eq!(runtime(1).run(size), 0)).assert_success();
}

#[cfg(not(target_feature = "crt-static"))]
mod dynamic {
    use std::ffi::{CString, c_int, c_void};
    use std::{ptr, thread as os};

    use crate::{child, plugin, runtime};

    /// The library reads `__rseq_size` as it is loaded, before any block exists.
    #[test]
    fn a_librarys_wait_for_its_cpu_ends() {
        let library = plugin::compile("rseq", "-O");
        let ask = |library| {
            // SAFETY: rseq.c defines the function with this type.
            let ends: extern "C" fn() -> c_int =
                unsafe { plugin::function(library, c"sequence_ends") };
            assert_eq!(runtime(1).run(|| ends()), 1);
        };
        child::run_with_env(&[("LD_PRELOAD", &library)], || ask(libc::RTLD_DEFAULT))
            .assert_success();
        let path = CString::new(library).unwrap();
        // SAFETY: the constructor only reads a variable.
        child::run(|| ask(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) })).assert_success();
    }

    /// Whether the kernel keeps the calling thread's rseq area up to date.
    fn has_rseq() -> bool {
        // SAFETY: the symbol is the area's offset from the thread pointer, and its second `int` is the
        // CPU, or negative.
        unsafe {
            let offset = libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_offset".as_ptr()).cast::<isize>();
            let pointer: *const u8;
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("mov {}, fs:[0]", out(reg) pointer);
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer);
            !offset.is_null() && pointer.offset(*offset + 4).cast::<i32>().read_volatile() >= 0
        }
    }

    /// glibc's own `sched_getcpu` still uses the area.
    #[test]
    fn an_os_thread_started_from_a_block_has_rseq() {
        type Routine = extern "C" fn(*mut c_void) -> *mut c_void;
        type Create = unsafe extern "C" fn(*mut libc::pthread_t, usize, Routine, usize) -> c_int;
        extern "C" fn look(_: *mut c_void) -> *mut c_void {
            ptr::without_provenance_mut(has_rseq().into())
        }
        let expected = has_rseq();
        runtime(1).run(|| {
            assert!(!has_rseq());
            assert_eq!(os::spawn(has_rseq).join().unwrap(), expected);
            let (mut thread, mut value) = (0, ptr::null_mut());
            // SAFETY: this is how a C library finds the function, with null for two pointers.
            unsafe {
                let create: Create = plugin::function(libc::RTLD_DEFAULT, c"pthread_create");
                assert_eq!(create(&mut thread, 0, look, 0), 0);
                assert_eq!(libc::pthread_join(thread, &mut value), 0);
            }
            assert_eq!(value.addr(), usize::from(expected));
        });
    }
}
