//! What a `pthread_attr_t` asks for.

use std::ffi::{c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::ptr;

use libc::{cpu_set_t, pthread_attr_t, sigset_t};

use crate::stack::Class;
use crate::sys::interpose::{Next, at_load};

/// The guard below every stack of a virtual thread.
const GUARD_SIZE: usize = 64 << 10;

/// glibc has had it since 2.32.
static GET_SIGNAL_MASK: Next = Next::new("pthread_attr_getsigmask_np\0");
at_load!(GET_SIGNAL_MASK.find());

unsafe extern "C" {
    fn pthread_getattr_default_np(attributes: *mut pthread_attr_t) -> c_int;
    fn pthread_attr_getdetachstate(attributes: *const pthread_attr_t, state: *mut c_int) -> c_int;
}

/// The attributes that a virtual thread can have.
pub(super) struct Attributes {
    pub(super) stack_size: usize,
    pub(super) is_detached: bool,
}

impl Attributes {
    /// `None` if they need an OS thread.
    ///
    /// # Safety
    /// `given` is initialised, or is null for the process's defaults.
    pub(super) unsafe fn read(given: *const pthread_attr_t) -> Option<Self> {
        // SAFETY: the caller's promise. The defaults are used and destroyed only once filled in.
        unsafe {
            if let Some(given) = given.as_ref() {
                return Self::of(given);
            }
            let mut defaults = MaybeUninit::uninit();
            (pthread_getattr_default_np(defaults.as_mut_ptr()) == 0).then_some(())?;
            let attributes = Self::of(defaults.assume_init_ref());
            libc::pthread_attr_destroy(defaults.as_mut_ptr());
            attributes
        }
    }

    /// # Safety
    /// `given` is initialised.
    unsafe fn of(given: &pthread_attr_t) -> Option<Self> {
        let (mut stack, mut given_size, mut stack_size, mut guard) = (ptr::null_mut(), 0, 0, 0);
        let (mut inheritance, mut policy, mut state) = (0, 0, 0);
        // SAFETY: the caller's promise, and each call writes a value of the type that it is given.
        let needs_os_thread = unsafe {
            libc::pthread_attr_getstack(given, &mut stack, &mut given_size);
            libc::pthread_attr_getstacksize(given, &mut stack_size);
            libc::pthread_attr_getguardsize(given, &mut guard);
            libc::pthread_attr_getinheritsched(given, &mut inheritance);
            libc::pthread_attr_getschedpolicy(given, &mut policy);
            pthread_attr_getdetachstate(given, &mut state);
            // glibc keeps the top of the stack, and subtracts the size even where that is null.
            !stack.is_null() && stack.addr().wrapping_add(given_size) != 0
                || inheritance == libc::PTHREAD_EXPLICIT_SCHED && policy != libc::SCHED_OTHER
                || guard > GUARD_SIZE
                || Class::for_size(stack_size).is_err()
                || has_affinity(given)
                || has_signal_mask(given)
        };
        let is_detached = state == libc::PTHREAD_CREATE_DETACHED;
        (!needs_os_thread).then_some(Self { stack_size, is_detached })
    }
}

/// Attributes with no affinity report every CPU.
///
/// # Safety
/// `given` is initialised.
#[inline(never)]
unsafe fn has_affinity(given: &pthread_attr_t) -> bool {
    unsafe extern "C" {
        fn pthread_attr_getaffinity_np(_: *const pthread_attr_t, _: usize, _: *mut c_void)
        -> c_int;
    }
    let mut cpus = [0_u8; size_of::<cpu_set_t>()];
    // SAFETY: the caller's promise, and the call writes at most the size that it is given.
    let status =
        unsafe { pthread_attr_getaffinity_np(given, cpus.len(), cpus.as_mut_ptr().cast()) };
    status != 0 || cpus != [u8::MAX; _]
}

/// # Safety
/// `given` is initialised.
#[inline(never)]
unsafe fn has_signal_mask(given: &pthread_attr_t) -> bool {
    type Get = unsafe extern "C" fn(*const pthread_attr_t, *mut sigset_t) -> c_int;
    // SAFETY: the caller's promise. The function has this type, and gives zero if there is a mask.
    GET_SIGNAL_MASK.get().is_some_and(|get| unsafe {
        mem::transmute::<*mut c_void, Get>(get)(given, MaybeUninit::uninit().as_mut_ptr()) == 0
    })
}
