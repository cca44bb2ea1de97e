//! Threads of C's and C++'s. Each case runs on OS threads too, which shows that it asks for no more
//! than glibc gives.

use std::ffi::{CStr, CString, c_int, c_void};
use std::path::Path;
use std::process::{self, Command};
use std::sync::LazyLock;
use std::{env, fs, mem, ptr};

use crate::limit::limited;
use crate::{beneath_run, child, is_virtual};

const IS_BUILT: &str = "PARKWAY_TEST_LIBRARY_IS_BUILT";

/// A library that has been loaded for good.
struct Library(usize);

impl Library {
    fn build(compiler: &str, source: &str, flag: &str) -> Self {
        let path =
            format!("{}/{source}{flag}-{}.so", env!("CARGO_TARGET_TMPDIR"), env::consts::ARCH);
        // A child loads the one that its parent has built.
        if env::var_os(IS_BUILT).is_none() {
            let draft = format!("{path}.{}", process::id());
            let mut command = Command::new(compiler);
            command.args(["-shared", "-fPIC", flag, "-o", &draft]).env_remove("LD_PRELOAD");
            assert!(
                command.arg(Path::new(file!()).with_file_name(source)).status().unwrap().success()
            );
            fs::rename(draft, &path).unwrap();
        }
        // SAFETY: the library has no constructor of its own.
        let library = unsafe { libc::dlopen(CString::new(path).unwrap().as_ptr(), libc::RTLD_NOW) };
        assert!(!library.is_null());
        Self(library.expose_provenance())
    }

    /// A case asserts what it expects, and aborts if that does not hold.
    fn call(&self, case: &CStr) {
        extern "C" fn ask() -> c_int {
            is_virtual().into()
        }
        type Case = extern "C" fn(extern "C" fn() -> c_int);
        // SAFETY: every case has this type.
        let case = unsafe {
            let address = libc::dlsym(ptr::with_exposed_provenance_mut(self.0), case.as_ptr());
            mem::transmute::<*mut c_void, Option<Case>>(address)
        };
        case.expect("the library defines it")(ask);
    }

    fn in_child(&self, body: impl FnOnce(&Self)) -> child::Outcome {
        child::run_with_env(&[(IS_BUILT, "1")], || body(self))
    }

    fn check(&'static self, case: &'static CStr) {
        limited(|| self.call(case));
        beneath_run(|| self.call(case));
    }
}

fn c_library(flag: &str) -> Library {
    let linker = format!("CARGO_TARGET_{}_UNKNOWN_LINUX_GNU_LINKER", env::consts::ARCH);
    Library::build(&env::var(linker.to_uppercase()).unwrap_or("cc".into()), "cases.c", flag)
}

static C: LazyLock<Library> = LazyLock::new(|| c_library("-fno-exceptions"));

#[test]
fn a_thread_has_the_id_that_its_creator_got() {
    C.check(c"identity");
}

#[test]
fn joins_fail_and_time_out_as_in_glibc() {
    C.check(c"joining");
}

#[test]
fn a_thread_is_detached_by_attribute_by_another_or_by_itself() {
    C.check(c"detaching");
}

#[test]
fn exit_runs_handlers_and_then_the_destructors_of_keys() {
    static WITH_EXCEPTIONS: LazyLock<Library> = LazyLock::new(|| c_library("-fexceptions"));
    C.check(c"exiting");
    WITH_EXCEPTIONS.check(c"exiting");
}

#[test]
fn attributes_hold_and_some_need_an_os_thread() {
    C.check(c"attributes");
}

#[test]
fn names_and_signals_reach_the_thread() {
    C.check(c"names_and_signals");
}

#[test]
fn c11_threads_are_virtual() {
    C.check(c"c11");
}

#[test]
fn cancelling_works_on_an_os_thread_and_aborts_on_a_virtual_one() {
    C.in_child(|c| c.call(c"cancelling")).assert_success();
    C.in_child(|c| parkway::run(|| c.call(c"cancelling")))
        .assert_aborted("`pthread_cancel` cannot cancel the virtual thread");
}

#[test]
fn exit_aborts_where_it_cannot_unwind() {
    unsafe extern "C-unwind" {
        fn pthread_exit(value: *mut c_void) -> !;
    }
    // SAFETY: the call aborts.
    let exit = || unsafe { pthread_exit(ptr::null_mut()) };
    child::run(|| _ = parkway::thread::spawn(exit).join())
        .assert_aborted("not in a routine which `pthread_create` has started");
    child::run(|| _ = parkway::run(|| std::thread::spawn(move || parkway::pinned(exit)).join()))
        .assert_aborted("from inside `pinned`");
}

// The emulated target has no C++ compiler.
#[cfg(not(parkway_emulated))]
mod cxx {
    use super::*;

    static CXX: LazyLock<Library> = LazyLock::new(|| Library::build("c++", "cases.cc", "-O0"));

    #[test]
    fn threads_futures_and_exit_work() {
        CXX.check(c"standard_threads");
        CXX.check(c"exiting");
    }

    #[test]
    fn an_exception_that_nothing_catches_calls_terminate() {
        CXX.in_child(|cxx| parkway::run(|| cxx.call(c"uncaught")))
            .assert_aborted("what():  nobody's");
    }
}
