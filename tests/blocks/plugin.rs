//! Builds and loads the C libraries in this folder.

use std::ffi::{CStr, CString, c_int, c_void};
use std::path::Path;
use std::process::{self, Command};
use std::{env, fs, mem};

/// Compiles `name`.c with `flag`, and returns the library's path.
pub fn compile(name: &str, flag: &str) -> String {
    let arch = env::consts::ARCH;
    let linker = format!("CARGO_TARGET_{arch}_UNKNOWN_LINUX_GNU_LINKER").to_uppercase();
    let compiler = env::var("PARKWAY_TEST_CC").or(env::var(linker)).unwrap_or("cc".into());
    let tag = compiler.rsplit('/').next().unwrap();
    let path = format!("{}/{name}{flag}-{tag}.so", env!("CARGO_TARGET_TMPDIR"));
    // Other tests may be building or loading the same library.
    let draft = format!("{path}.{}.{:?}", process::id(), std::thread::current().id());
    let mut command = Command::new(compiler);
    command.args(["-shared", "-fPIC", flag, "-o", &draft]).env_remove("LD_PRELOAD");
    command.arg(Path::new(file!()).with_file_name(name).with_extension("c"));
    assert!(command.status().unwrap().success());
    fs::rename(draft, &path).unwrap();
    path
}

/// # Safety
/// `F` is the type of the function that `library` defines as `name`.
pub unsafe fn function<F>(library: *mut c_void, name: &CStr) -> F {
    // SAFETY: the caller's promise.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        assert!(!address.is_null(), "{name:?} is not defined");
        mem::transmute_copy(&address)
    }
}

/// plugin.c, loaded until this is dropped.
pub struct Plugin {
    library: usize,
    count_across: extern "C" fn(extern "C" fn()) -> c_int,
}

impl Plugin {
    pub fn build(tls_model: &str) -> CString {
        CString::new(compile("plugin", &format!("-ftls-model={tls_model}"))).unwrap()
    }

    pub fn load(path: &CStr) -> Self {
        // SAFETY: the library has no constructor, and defines the function with this type.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            assert!(!library.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
            Self { library: library as usize, count_across: function(library, c"count_across") }
        }
    }

    /// Checks that the calling thread's counter is fresh, and stays its own across `travel`.
    pub fn assert_fresh(&self, travel: extern "C" fn()) {
        assert_eq!([(self.count_across)(travel), (self.count_across)(travel)], [8, 9]);
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        // SAFETY: nothing of the library is used again.
        assert_eq!(unsafe { libc::dlclose(self.library as *mut c_void) }, 0);
    }
}
