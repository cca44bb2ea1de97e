//! The table of libc's entry points that this crate defines. Each row becomes a function of that
//! name, which parks a caller that can unmount and sends any other on to libc's own.
//!
//! With another libc or a static one no thread has its own block, so there the names are left alone.

use std::ffi::{c_char, c_int, c_long, c_uint, c_void};
use std::{mem, ptr};

use libc::{addrinfo, clockid_t, id_t, idtype_t, iovec, loff_t, msghdr, nfds_t, pid_t, pollfd};
use libc::{pthread_t, sighandler_t, siginfo_t, size_t, sockaddr, socklen_t, ssize_t, timespec};

use super::buffers::Buffers;
use super::gate::{self, Next};
use super::{connection, futex, join, pipe, poll, raw, signal, sleep, splice, transfer};
use crate::io::Direction::{Read, Write};

/// A `parking` row is an expression of type `Option<Reply>`, which is evaluated only for a caller
/// that can unmount. `[else …]` gives the result that means failure, where that is not -1. A
/// `wrapping` row names a function that serves every caller, and is passed libc's own.
macro_rules! entry_points {
    (
        parking {$(
            fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $([else $error:expr])?
                = $call:expr;
        )*}
        wrapping {$(
            fn $wrapper:ident($($parameter:ident: $kind:ty),*) -> $value:ty = $wrap:path;
        )*}
    ) => {
        struct Libc {
            $($name: Next,)*
            $($wrapper: Next,)*
        }

        static LIBC: Libc = Libc {
            $($name: Next::new(concat!(stringify!($name), "\0")),)*
            $($wrapper: Next::new(concat!(stringify!($wrapper), "\0")),)*
        };

        extern "C" fn find_all() {
            $(LIBC.$name.find();)*
            $(LIBC.$wrapper.find();)*
        }

        $(
            // `pthread_cancel` unwinds out of libc's function, and so through this one.
            #[cfg_attr(all(target_env = "gnu", not(target_feature = "crt-static")), unsafe(no_mangle))]
            unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
                type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;

                #[allow(improper_ctypes_definitions, unused_unsafe, reason = "the ABI ends a panic")]
                unsafe extern "C" fn park($($argument: $type),*) -> Option<$result> {
                    // SAFETY: the caller owes this function what it owes libc's.
                    let reply = gate::serve(|| unsafe { $call })?;
                    Some(reply.map_or([$($error,)? -1][0], |value| value as $result))
                }

                /// Out of line, so that an OS thread needs no frame.
                #[inline(never)]
                unsafe extern "C-unwind" fn choose($($argument: $type),*) -> $result {
                    // SAFETY: as above, and libc's function has this type.
                    unsafe {
                        if gate::may_unmount() && let Some(result) = park($($argument),*) {
                            return result;
                        }
                        mem::transmute::<*mut c_void, Function>(LIBC.$name.get())($($argument),*)
                    }
                }

                // SAFETY: as above.
                unsafe {
                    match LIBC.$name.known().filter(|_| !gate::is_virtual()) {
                        Some(next) => mem::transmute::<*mut c_void, Function>(next)($($argument),*),
                        None => choose($($argument),*),
                    }
                }
            }
        )*

        $(
            #[cfg_attr(all(target_env = "gnu", not(target_feature = "crt-static")), unsafe(no_mangle))]
            unsafe extern "C" fn $wrapper($($parameter: $kind),*) -> $value {
                type Function = unsafe extern "C" fn($($kind),*) -> $value;
                // SAFETY: the caller owes this function what it owes libc's, which has this type.
                unsafe {
                    let next = mem::transmute::<*mut c_void, Function>(LIBC.$wrapper.get());
                    $wrap(next, $($parameter),*)
                }
            }
        )*
    };
}

entry_points! {
    parking {
        fn nanosleep(time: *const timespec, left: *mut timespec) -> c_int
            = { let _unwritten = left; sleep::sleep(libc::CLOCK_MONOTONIC, 0, time) };
        fn clock_nanosleep(clock: clockid_t, flags: c_int, time: *const timespec, left: *mut timespec) -> c_int
            = { let _unwritten = left; sleep::sleep(clock, flags, time) };
        fn sched_yield() -> c_int
            = sleep::yield_now();

        fn accept(fd: c_int, peer: *mut sockaddr, size: *mut socklen_t) -> c_int
            = connection::accept(fd, peer, size, 0);
        fn accept4(fd: c_int, peer: *mut sockaddr, size: *mut socklen_t, flags: c_int) -> c_int
            = connection::accept(fd, peer, size, flags);
        fn connect(fd: c_int, peer: *const sockaddr, size: socklen_t) -> c_int
            = connection::connect(fd, peer, size);

        fn recv(fd: c_int, buf: *mut c_void, len: size_t, flags: c_int) -> ssize_t
            = transfer::recv(fd, buf, len, flags, ptr::null_mut(), ptr::null_mut());
        fn recvfrom(fd: c_int, buf: *mut c_void, len: size_t, flags: c_int, peer: *mut sockaddr, size: *mut socklen_t) -> ssize_t
            = transfer::recv(fd, buf, len, flags, peer, size);
        fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> ssize_t
            = transfer::recv_message(fd, message, flags);
        fn send(fd: c_int, buf: *const c_void, len: size_t, flags: c_int) -> ssize_t
            = transfer::send(fd, buf, len, flags, ptr::null(), 0);
        fn sendto(fd: c_int, buf: *const c_void, len: size_t, flags: c_int, peer: *const sockaddr, size: socklen_t) -> ssize_t
            = transfer::send(fd, buf, len, flags, peer, size);
        fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> ssize_t
            = transfer::send_message(fd, message, flags);

        fn read(fd: c_int, buf: *mut c_void, len: size_t) -> ssize_t
            = pipe::read_or_write(fd, Buffers::new(Read, &iovec { iov_base: buf, iov_len: len }, 1));
        fn readv(fd: c_int, buffers: *const iovec, count: c_int) -> ssize_t
            = pipe::read_or_write(fd, Buffers::new(Read, buffers, count as usize));
        fn write(fd: c_int, buf: *const c_void, len: size_t) -> ssize_t
            = pipe::read_or_write(fd, Buffers::new(Write, &iovec { iov_base: buf.cast_mut(), iov_len: len }, 1));
        fn writev(fd: c_int, buffers: *const iovec, count: c_int) -> ssize_t
            = pipe::read_or_write(fd, Buffers::new(Write, buffers, count as usize));
        fn splice(from: c_int, from_at: *mut loff_t, to: c_int, to_at: *mut loff_t, len: size_t, flags: c_uint) -> ssize_t
            = splice::splice((from, from_at), (to, to_at), len, flags);
        fn poll(entries: *mut pollfd, count: nfds_t, milliseconds: c_int) -> c_int
            = poll::poll(entries, count, milliseconds);

        fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> pid_t
            = join::waitpid(pid, status, options);
        fn waitid(kind: idtype_t, id: id_t, info: *mut siginfo_t, options: c_int) -> c_int
            = { let _left_to_libc = info; join::waitid(kind, id, options) };
        fn pthread_join(thread: pthread_t, value: *mut *mut c_void) -> c_int
            = join::pthread_join(thread, value);
        fn getaddrinfo(host: *const c_char, service: *const c_char, hints: *const addrinfo, list: *mut *mut addrinfo) -> c_int [else libc::EAI_SYSTEM]
            = connection::resolve(host, service, hints, list);
    }
    wrapping {
        fn sigaction(number: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int
            = signal::set_action;
        fn signal(number: c_int, handler: sighandler_t) -> sighandler_t
            = signal::set_handler;
        // What `signal` means in strict ISO C.
        fn __sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t
            = signal::set_handler;
    }
}

#[used]
#[cfg_attr(
    all(target_env = "gnu", not(target_feature = "crt-static")),
    unsafe(link_section = ".init_array")
)]
static FIND_ALL: extern "C" fn() = find_all;

/// libc's is variadic, which stable Rust cannot define. Both architectures pass such arguments as
/// they do others, and the jump hides the difference in type from link-time optimisation.
#[cfg_attr(all(target_env = "gnu", not(target_feature = "crt-static")), unsafe(no_mangle))]
#[unsafe(naked)]
unsafe extern "C" fn syscall() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("endbr64", "jmp {}", sym system_call);
    // The hint is `bti c`.
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("hint 34", "b {}", sym system_call);
}

unsafe extern "C-unwind" fn system_call(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    // SAFETY: the caller owes this function what it owes the kernel.
    unsafe {
        if number != libc::SYS_futex {
            return gate::conclude(raw(number, [a, b, c, d, e, f]));
        }
        futex::call([a, b, c, d, e, f])
    }
}
