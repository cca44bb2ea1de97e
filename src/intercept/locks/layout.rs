//! Where glibc keeps an object's attributes. That changes between versions, as it did for condition
//! variables in 2.41, so each bit is found by making an object with the attribute and one without.

use std::ffi::{CStr, c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use libc::{PTHREAD_PROCESS_SHARED, pthread_cond_t, pthread_rwlock_t, sem_t};

use crate::intercept::relay;

/// `PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP`, the one kind that differs from the default.
const PREFER_WRITER: c_int = 2;

unsafe extern "C" {
    fn pthread_rwlockattr_setkind_np(
        attributes: *mut libc::pthread_rwlockattr_t,
        kind: c_int,
    ) -> c_int;
}

/// One bit of a `T`.
pub(super) struct Flag<T> {
    word: usize,
    mask: u32,
    _of: std::marker::PhantomData<fn(T)>,
}

impl<T> Flag<T> {
    /// The one bit that `make` sets only when it is told to.
    ///
    /// # Safety
    /// `T` is one of libc's locks, which are whole words that may be zero.
    unsafe fn find(make: impl Fn(*mut T, bool)) -> Option<Self> {
        let [without, with] = [false, true].map(|is_set| {
            let mut object = MaybeUninit::<T>::zeroed();
            make(object.as_mut_ptr(), is_set);
            object
        });
        // SAFETY: the caller's promise.
        let read =
            |object: &MaybeUninit<T>, word| unsafe { *object.as_ptr().cast::<u32>().add(word) };
        let changes =
            (0..size_of::<T>() / 4).map(|word| (word, read(&with, word) ^ read(&without, word)));
        let mut changes = changes.filter(|&(_, mask)| mask != 0);
        let (word, mask) = changes.next().filter(|_| changes.next().is_none())?;
        let is_one_bit = mask.is_power_of_two() && read(&with, word) & mask != 0;
        is_one_bit.then_some(Self { word, mask, _of: std::marker::PhantomData })
    }

    /// # Safety
    /// `object` has been initialised.
    pub(super) unsafe fn is_set(&self, object: *mut T) -> bool {
        // SAFETY: the word is in the object. glibc changes its other bits atomically.
        unsafe { AtomicU32::from_ptr(object.cast::<u32>().add(self.word)) }.load(Relaxed)
            & self.mask
            != 0
    }
}

pub(super) struct Layout {
    pub(super) shared_condvar: Flag<pthread_cond_t>,
    pub(super) monotonic_condvar: Flag<pthread_cond_t>,
    pub(super) shared_rwlock: Flag<pthread_rwlock_t>,
    pub(super) writers_first: Flag<pthread_rwlock_t>,
    pub(super) shared_semaphore: Flag<sem_t>,
}

static LAYOUT: OnceLock<Layout> = OnceLock::new();

impl Layout {
    /// For a caller that can unmount. `None` if it must wait inside libc all the same.
    pub(super) fn for_parking() -> Option<&'static Self> {
        LAYOUT.get().filter(|_| relay::is_running())
    }

    /// Whether the program's calls come here, and these files can serve them.
    pub(super) fn is_known() -> bool {
        LAYOUT.get().is_some()
    }

    fn find() -> Option<Self> {
        // SAFETY: each object is made, with attributes that have been initialised. Neither holds
        // anything to destroy.
        unsafe {
            let condvar = |set: unsafe extern "C" fn(_, c_int) -> c_int, value| {
                Flag::find(|object, is_set| {
                    let mut attributes = mem::zeroed();
                    libc::pthread_condattr_init(&raw mut attributes);
                    is_set.then(|| set(&raw mut attributes, value));
                    libc::pthread_cond_init(object, &raw const attributes);
                })
            };
            let rwlock = |set: unsafe extern "C" fn(_, c_int) -> c_int, value| {
                Flag::find(|object, is_set| {
                    let mut attributes = mem::zeroed();
                    libc::pthread_rwlockattr_init(&raw mut attributes);
                    is_set.then(|| set(&raw mut attributes, value));
                    libc::pthread_rwlock_init(object, &raw const attributes);
                })
            };
            Some(Self {
                shared_condvar: condvar(libc::pthread_condattr_setpshared, PTHREAD_PROCESS_SHARED)?,
                monotonic_condvar: condvar(libc::pthread_condattr_setclock, libc::CLOCK_MONOTONIC)?,
                shared_rwlock: rwlock(libc::pthread_rwlockattr_setpshared, PTHREAD_PROCESS_SHARED)?,
                writers_first: rwlock(pthread_rwlockattr_setkind_np, PREFER_WRITER)?,
                shared_semaphore: Flag::find(|object, is_set| {
                    libc::sem_init(object, is_set.into(), 0);
                })?,
            })
        }
    }
}

/// Whether every library's calls of `name` come to the object that this crate is linked into.
fn is_reached(name: &CStr) -> bool {
    let object_of = |address: *const c_void| {
        // SAFETY: zeroes are valid there, and the call only fills it in.
        unsafe {
            let mut info: libc::Dl_info = mem::zeroed();
            libc::dladdr(address, &mut info);
            info.dli_fbase
        }
    };
    // SAFETY: the name is a C string. The program's handle is never closed.
    let first =
        unsafe { libc::dlsym(libc::dlopen(std::ptr::null(), libc::RTLD_LAZY), name.as_ptr()) };
    !first.is_null() && object_of(first) == object_of((&raw const LAYOUT).cast())
}

#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
crate::sys::interpose::at_load!({
    // Other libraries' releases must not go straight to libc. All would if `dlopen` has loaded this
    // one, and a mutex's would in any shared library, since those export no weak definition.
    if [c"pthread_cond_signal", c"pthread_mutex_unlock"].into_iter().all(is_reached)
        && let Some(layout) = Layout::find()
    {
        let _ = LAYOUT.set(layout);
    }
});

#[cfg(test)]
mod tests {
    #[test]
    fn this_glibc_is_understood() {
        assert!(super::Layout::find().is_some());
    }
}
