//! A thread's name. A virtual thread's is only written down, so it costs no system call.

use std::ffi::{CStr, c_char, c_int};
use std::fs;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use libc::{PR_GET_NAME, PR_SET_NAME, SYS_prctl, pid_t};

use crate::sched::identity::{self, Name, Visit};
use crate::sched::stay;
use crate::sys::interpose::{ARE_PASSED_OVER, at_load, look_up};
use crate::sys::kernel::{self, Reply};
use crate::{sys, tcb};

/// The kernel keeps this many bytes of a name.
const LONGEST: usize = 15;

/// The name of the OS thread that loaded the crate, which a thread has until it is given another.
static FIRST: [AtomicU8; 16] = [const { AtomicU8::new(0) }; 16];

// Asks for that name as any other library would. This copy of the crate notices if it is asked.
at_load!({
    type Prctl = unsafe extern "C" fn(c_int, ...) -> c_int;
    // A sanitizer has its own `prctl`, and under one the threads are OS threads.
    ARE_PASSED_OVER.store(!crate::switch::sanitizer::IS_ON, Relaxed);
    // SAFETY: every `prctl` has this type, and writes 16 bytes. A static program has only one.
    unsafe {
        let found = look_up(libc::RTLD_DEFAULT, c"prctl");
        let prctl =
            found.map_or(libc::prctl as Prctl, |found| std::mem::transmute::<_, Prctl>(found));
        prctl(PR_GET_NAME, FIRST.as_ptr());
    }
});

/// # Safety
/// `option` gets or sets the name, and `name` is valid for it.
pub(super) unsafe fn prctl(option: c_int, name: *mut c_char) -> Reply {
    if name.cast_const() == FIRST.as_ptr().cast() {
        ARE_PASSED_OVER.store(false, Relaxed);
    }
    // SAFETY: the caller's promise. The kernel reads no further than this.
    unsafe {
        match identity::own_id().filter(|_| !name.is_null()) {
            Some(id) if option == PR_GET_NAME => get(id, name, size_of::<Name>()),
            Some(id) => {
                rename(id, std::slice::from_raw_parts(name.cast(), libc::strnlen(name, LONGEST)))
            }
            None => kernel::call(SYS_prctl, [option as usize, name as usize]),
        }
    }
}

/// # Safety
/// `name` is a C string.
pub(super) unsafe fn set(id: pid_t, name: *const c_char) -> Reply {
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    if name.len() > LONGEST {
        return Err(libc::ERANGE);
    }
    if name.len() == LONGEST && identity::is_caller(id) {
        identity::note_whole_name();
    }
    rename(id, name)
}

fn rename(id: pid_t, name: &[u8]) -> Reply {
    let is_virtual = tcb::is_block_id(id);
    if is_virtual {
        Visit::to(id)?.set_name(name);
    }
    let whole: Name = identity::cut_short(name);
    if if is_virtual {
        identity::is_caller(id) && stay::is_bound()
    } else {
        id == sys::thread::id()
    } {
        // SAFETY: the name ends with a zero.
        unsafe { kernel::call(SYS_prctl, [PR_SET_NAME as usize, whole.as_ptr() as usize]) }?;
    } else if !is_virtual {
        fs::write(file_of(id), name).map_err(errno)?;
    }
    Ok(0)
}

/// # Safety
/// `name` has room for `room` bytes.
pub(super) unsafe fn get(id: pid_t, name: *mut c_char, room: usize) -> Reply {
    if room <= LONGEST {
        return Err(libc::ERANGE);
    }
    let found = if tcb::is_block_id(id) {
        Visit::to(id)?.name().unwrap_or_else(|| FIRST.each_ref().map(|byte| byte.load(Relaxed)))
    } else if id == sys::thread::id() {
        // SAFETY: the caller's promise.
        return unsafe { kernel::call(SYS_prctl, [PR_GET_NAME as usize, name as usize]) };
    } else {
        let line = fs::read(file_of(id)).map_err(errno)?;
        identity::cut_short(line.strip_suffix(b"\n").unwrap_or(&line))
    };
    // SAFETY: the caller's promise.
    unsafe { name.cast::<Name>().write(found) };
    Ok(0)
}

fn file_of(os_thread: pid_t) -> String {
    format!("/proc/self/task/{os_thread}/comm")
}

fn errno(error: std::io::Error) -> c_int {
    error.raw_os_error().unwrap_or(libc::EIO)
}
