//! The table of libc's calls that sleep, or wait for a descriptor or a child.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;

use libc::{addrinfo, clockid_t, id_t, idtype_t, iovec, loff_t, msghdr, nfds_t, pid_t, pollfd};
use libc::{siginfo_t, size_t, sockaddr, socklen_t, ssize_t, timespec};

use super::buffers::Buffers;
use super::entry::entry_points;
use super::{connection, join, pipe, poll, sleep, splice, transfer};
use crate::io::Direction::{Read, Write};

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
        fn getaddrinfo(host: *const c_char, service: *const c_char, hints: *const addrinfo, list: *mut *mut addrinfo) -> c_int [else libc::EAI_SYSTEM]
            = connection::resolve(host, service, hints, list);
    }
}
