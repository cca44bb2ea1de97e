//! The table of libc's calls that sleep, or wait for a descriptor or a child.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use libc::{SYS_epoll_pwait, SYS_epoll_pwait2, epoll_event, fd_set, sigset_t, timeval};
use libc::{addrinfo, clockid_t, id_t, idtype_t, iovec, loff_t, msghdr, nfds_t, pid_t, pollfd};
use libc::{siginfo_t, size_t, sockaddr, socklen_t, ssize_t, timespec};

use super::entry::entry_points;
use super::poll::{in_millis, in_nanos, masked};
use super::{connection, join, pipe, poll, sleep, splice, transfer};
use crate::io::Direction::{Read, Write};

fn fitting<T: Ord>(count: T, room: T) -> Option<T> {
    (count <= room).then_some(count)
}

entry_points! {
    parking {
        fn nanosleep(time: *const timespec, left: *mut timespec) -> c_int
            = sleep::sleep(libc::CLOCK_MONOTONIC, 0, time, left);
        // Its error is its result.
        fn clock_nanosleep(clock: clockid_t, flags: c_int, time: *const timespec, left: *mut timespec) -> c_int
            = sleep::sleep(clock, flags, time, left).map(|reply| reply.or_else(|errno| Ok(errno as usize)));
        fn sleep(seconds: c_uint) -> c_uint [else 0]
            = Some(sleep::for_seconds(seconds));
        fn usleep(microseconds: c_uint) -> c_int
            = Some(sleep::for_micros(microseconds));
        fn sched_yield() -> c_int
            = sleep::yield_now();

        fn accept(fd: c_int, peer: *mut sockaddr, size: *mut socklen_t) -> c_int
            = connection::accept(fd, peer, size, 0);
        fn accept4(fd: c_int, peer: *mut sockaddr, size: *mut socklen_t, flags: c_int) -> c_int
            = connection::accept(fd, peer, size, flags);
        fn connect(fd: c_int, peer: *const sockaddr, size: socklen_t) -> c_int
            = connection::connect(fd, peer, size);

        fn recv(fd: c_int, buf: *mut c_void, len: size_t, flags: c_int) -> ssize_t
            = transfer::recv(fd, buf, len, flags, null_mut(), null_mut());
        fn recvfrom(fd: c_int, buf: *mut c_void, len: size_t, flags: c_int, peer: *mut sockaddr, size: *mut socklen_t) -> ssize_t
            = transfer::recv(fd, buf, len, flags, peer, size);
        fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> ssize_t
            = transfer::recv_message(fd, message, flags);
        fn send(fd: c_int, buf: *const c_void, len: size_t, flags: c_int) -> ssize_t
            = transfer::send(fd, buf, len, flags, null(), 0);
        fn sendto(fd: c_int, buf: *const c_void, len: size_t, flags: c_int, peer: *const sockaddr, size: socklen_t) -> ssize_t
            = transfer::send(fd, buf, len, flags, peer, size);
        fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> ssize_t
            = transfer::send_message(fd, message, flags);

        fn read(fd: c_int, buf: *mut c_void, len: size_t) -> ssize_t
            = pipe::single(Read, fd, buf, len);
        fn readv(fd: c_int, buffers: *const iovec, count: c_int) -> ssize_t
            = pipe::vectored(Read, fd, buffers, count);
        fn write(fd: c_int, buf: *const c_void, len: size_t) -> ssize_t
            = pipe::single(Write, fd, buf, len);
        fn writev(fd: c_int, buffers: *const iovec, count: c_int) -> ssize_t
            = pipe::vectored(Write, fd, buffers, count);
        fn eventfd_read(fd: c_int, value: *mut u64) -> c_int
            = pipe::read_counter(fd, value);
        fn splice(from: c_int, from_at: *mut loff_t, to: c_int, to_at: *mut loff_t, len: size_t, flags: c_uint) -> ssize_t
            = splice::splice(from, to, !from_at.is_null() || !to_at.is_null(), len, flags);
        fn sendfile(to: c_int, from: c_int, offset: *mut loff_t, count: size_t) -> ssize_t
            = splice::send_file(to, from, offset, count);
        fn sendfile64(to: c_int, from: c_int, offset: *mut loff_t, count: size_t) -> ssize_t
            = splice::send_file(to, from, offset, count);

        fn poll(entries: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int
            = poll::poll(entries, count, in_millis(timeout)?);
        fn ppoll(entries: *mut pollfd, count: nfds_t, time: *const timespec, mask: *const sigset_t) -> c_int
            = masked(mask, || poll::poll(entries, count, in_nanos(time)?));
        fn select(count: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set, time: *mut timeval) -> c_int
            = poll::select(count, [read, write, except], time);
        fn pselect(count: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set, time: *const timespec, mask: *const sigset_t) -> c_int
            = masked(mask, || poll::pselect(count, [read, write, except], in_nanos(time)?));
        fn epoll_wait(epoll: c_int, events: *mut epoll_event, room: c_int, timeout: c_int) -> c_int
            = poll::epoll_wait(SYS_epoll_pwait, epoll, events, room, in_millis(timeout)?);
        fn epoll_pwait(epoll: c_int, events: *mut epoll_event, room: c_int, timeout: c_int, mask: *const sigset_t) -> c_int
            = masked(mask, || poll::epoll_wait(SYS_epoll_pwait, epoll, events, room, in_millis(timeout)?));
        fn epoll_pwait2(epoll: c_int, events: *mut epoll_event, room: c_int, time: *const timespec, mask: *const sigset_t) -> c_int
            = masked(mask, || poll::epoll_wait(SYS_epoll_pwait2, epoll, events, room, in_nanos(time)?));

        // What `_FORTIFY_SOURCE` makes of them. libc ends the program if the buffer is too small.
        fn __read_chk(fd: c_int, buf: *mut c_void, len: size_t, room: size_t) -> ssize_t
            = pipe::single(Read, fd, buf, fitting(len, room)?);
        fn __recv_chk(fd: c_int, buf: *mut c_void, len: size_t, room: size_t, flags: c_int) -> ssize_t
            = transfer::recv(fd, buf, fitting(len, room)?, flags, null_mut(), null_mut());
        fn __recvfrom_chk(fd: c_int, buf: *mut c_void, len: size_t, room: size_t, flags: c_int, peer: *mut sockaddr, size: *mut socklen_t) -> ssize_t
            = transfer::recv(fd, buf, fitting(len, room)?, flags, peer, size);
        fn __poll_chk(entries: *mut pollfd, count: nfds_t, timeout: c_int, room: size_t) -> c_int
            = poll::poll(entries, fitting(count, (room / size_of::<pollfd>()) as _)?, in_millis(timeout)?);
        fn __ppoll_chk(entries: *mut pollfd, count: nfds_t, time: *const timespec, mask: *const sigset_t, room: size_t) -> c_int
            = masked(mask, || poll::poll(entries, fitting(count, (room / size_of::<pollfd>()) as _)?, in_nanos(time)?));

        fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> pid_t
            = join::waitpid(pid, status, options);
        fn waitid(kind: idtype_t, id: id_t, info: *mut siginfo_t, options: c_int) -> c_int
            = { let _left_to_libc = info; join::waitid(kind, id, options) };
        fn getaddrinfo(host: *const c_char, service: *const c_char, hints: *const addrinfo, list: *mut *mut addrinfo) -> c_int [else libc::EAI_SYSTEM]
            = connection::resolve(host, service, hints, list);
    }
}
