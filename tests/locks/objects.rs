//! libc's locks, in memory that is never freed.

#![allow(dead_code, reason = "some is used only with the `intercept` feature")]

use std::ffi::{CStr, CString, c_int};
use std::path::Path;
use std::time::Duration;
use std::{env, fs, mem, process, ptr};

use libc::{clockid_t, pthread_cond_t, pthread_mutex_t, pthread_rwlock_t, sem_t, timespec};
use nix::time::ClockId;
use parkway::thread::{self, JoinHandle, State};

use crate::limit::until;

/// Calls a function of libc.
macro_rules! c {
    ($name:ident($($argument:expr),*)) => {{
        #[allow(unused_imports)]
        use {$crate::objects::more::*, libc::*};
        // SAFETY: the tests pass objects that have been initialised and are never freed.
        unsafe { $name($($argument),*) }
    }};
}

/// Calls a function of libc that must succeed.
macro_rules! ok {
    ($($call:tt)*) => { assert_eq!(c!($($call)*), 0) };
}

/// What the `libc` crate lacks.
pub mod more {
    use super::*;

    unsafe extern "C" {
        pub fn pthread_mutex_clocklock(
            _: *mut pthread_mutex_t,
            _: clockid_t,
            _: *const timespec,
        ) -> c_int;
        pub fn pthread_cond_clockwait(
            _: *mut pthread_cond_t,
            _: *mut pthread_mutex_t,
            _: clockid_t,
            _: *const timespec,
        ) -> c_int;
        pub fn pthread_rwlock_timedrdlock(_: *mut pthread_rwlock_t, _: *const timespec) -> c_int;
        pub fn pthread_rwlock_timedwrlock(_: *mut pthread_rwlock_t, _: *const timespec) -> c_int;
        pub fn pthread_rwlock_clockrdlock(
            _: *mut pthread_rwlock_t,
            _: clockid_t,
            _: *const timespec,
        ) -> c_int;
        pub fn pthread_rwlock_clockwrlock(
            _: *mut pthread_rwlock_t,
            _: clockid_t,
            _: *const timespec,
        ) -> c_int;
        pub fn sem_clockwait(_: *mut sem_t, _: clockid_t, _: *const timespec) -> c_int;
    }
}

/// Zeroes, in a mapping that the child of a fork shares.
pub struct Object<T>(*mut T);

// SAFETY: it holds libc's locks, or what they guard.
unsafe impl<T> Send for Object<T> {}

impl<T> Copy for Object<T> {}

impl<T> Clone for Object<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Object<T> {
    pub fn zeroed() -> Self {
        let (rights, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        let address = c!(mmap(ptr::null_mut(), size_of::<T>(), rights, flags, -1, 0));
        assert_ne!(address, libc::MAP_FAILED);
        Self(address.cast())
    }

    pub fn get(self) -> *mut T {
        self.0
    }
}

impl Object<u32> {
    /// Adds, with no atomicity of its own, and returns the sum.
    pub fn add(self, amount: u32) -> u32 {
        // SAFETY: the caller holds the lock that guards it.
        unsafe {
            self.0.write_volatile(self.0.read_volatile() + amount);
            self.0.read_volatile()
        }
    }

    pub fn read(self) -> u32 {
        // SAFETY: as above.
        unsafe { self.0.read_volatile() }
    }
}

pub type Mutex = Object<pthread_mutex_t>;
pub type Attribute<A> = (unsafe extern "C" fn(*mut A, c_int) -> c_int, c_int);

fn make<T, A>(
    begin: unsafe extern "C" fn(*mut A) -> c_int,
    settings: &[Attribute<A>],
    init: unsafe extern "C" fn(*mut T, *const A) -> c_int,
) -> Object<T> {
    let object = Object::zeroed();
    // SAFETY: the three functions belong together.
    unsafe {
        let mut attributes = mem::zeroed();
        assert_eq!(begin(&mut attributes), 0);
        settings.iter().for_each(|(set, value)| assert_eq!(set(&mut attributes, *value), 0));
        assert_eq!(init(object.get(), &attributes), 0);
    }
    object
}

pub fn mutex(settings: &[Attribute<libc::pthread_mutexattr_t>]) -> Mutex {
    make(libc::pthread_mutexattr_init, settings, libc::pthread_mutex_init)
}

pub fn mutex_of_type(kind: c_int) -> Mutex {
    mutex(&[(libc::pthread_mutexattr_settype, kind)])
}

/// Normal, recursive, error-checking and adaptive.
pub const TYPES: [c_int; 4] = [0, 1, 2, 3];

pub fn condvar(settings: &[Attribute<libc::pthread_condattr_t>]) -> Object<pthread_cond_t> {
    make(libc::pthread_condattr_init, settings, libc::pthread_cond_init)
}

pub fn rwlock(settings: &[Attribute<libc::pthread_rwlockattr_t>]) -> Object<pthread_rwlock_t> {
    make(libc::pthread_rwlockattr_init, settings, libc::pthread_rwlock_init)
}

pub fn semaphore(is_shared: bool) -> Object<sem_t> {
    let semaphore = Object::zeroed();
    ok!(sem_init(semaphore.get(), is_shared.into(), 0));
    semaphore
}

pub fn barrier(count: usize, sharing: c_int) -> Object<libc::pthread_barrier_t> {
    let (barrier, attributes) = (Object::zeroed(), Object::zeroed());
    ok!(pthread_barrierattr_init(attributes.get()));
    ok!(pthread_barrierattr_setpshared(attributes.get(), sharing));
    ok!(pthread_barrier_init(barrier.get(), attributes.get(), count as u32));
    barrier
}

pub fn now(clock: clockid_t) -> Duration {
    ClockId::from_raw(clock).now().unwrap().into()
}

pub fn moment(at: Duration) -> timespec {
    timespec { tv_sec: at.as_secs() as _, tv_nsec: at.subsec_nanos().into() }
}

/// A semaphore's result as the other locks give it.
pub fn status(result: c_int) -> c_int {
    if result == 0 { 0 } else { nix::errno::Errno::last_raw() }
}

/// Starts threads, and returns once each has unmounted.
pub fn parked<T: Send + 'static>(
    count: usize,
    body: impl FnOnce() -> T + Copy + Send + 'static,
) -> Vec<JoinHandle<T>> {
    let threads: Vec<_> = (0..count).map(|_| thread::spawn(body)).collect();
    threads.iter().for_each(|it| until(|| it.thread().state() == State::Parked));
    threads
}

pub fn join<T>(threads: Vec<JoinHandle<T>>) -> Vec<T> {
    threads.into_iter().map(|thread| thread.join().unwrap()).collect()
}

/// Waits for a child, and returns its exit code.
pub fn exit_code(child: libc::pid_t) -> c_int {
    let mut status = 0;
    assert_eq!(c!(waitpid(child, &mut status, 0)), child);
    assert!(libc::WIFEXITED(status), "the child's status is {status:#x}");
    libc::WEXITSTATUS(status)
}

/// Compiles and loads `file` of this folder, and returns its function `name`, whose type is `F`.
pub fn function<F>(file: &str, name: &CStr) -> F {
    let arch = env::consts::ARCH;
    let linker = format!("CARGO_TARGET_{arch}_UNKNOWN_LINUX_GNU_LINKER").to_uppercase();
    let compiler =
        if file.ends_with(".c") { env::var(linker).unwrap_or("cc".into()) } else { "c++".into() };
    let path =
        format!("{}/{}-{}.so", env!("CARGO_TARGET_TMPDIR"), name.to_str().unwrap(), process::id());
    let mut command = process::Command::new(compiler);
    command.args(["-shared", "-fPIC", "-o", &path]).env_remove("LD_PRELOAD");
    assert!(command.arg(Path::new(file!()).with_file_name(file)).status().unwrap().success());
    let c_path = CString::new(&*path).unwrap();
    let address = c!(dlsym(dlopen(c_path.as_ptr(), RTLD_NOW), name.as_ptr()));
    assert!(!address.is_null(), "{name:?} is not defined");
    fs::remove_file(path).unwrap();
    // SAFETY: each test gives the type that the file has.
    unsafe { mem::transmute_copy(&address) }
}
