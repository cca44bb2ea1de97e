//! The system calls that move data. Each passes `MSG_DONTWAIT`, so that a socket needs no
//! `O_NONBLOCK`, a flag that its duplicates in other hands would share.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;

use libc::{MSG_DONTWAIT, MSG_NOSIGNAL, c_int};
use socket2::{SockAddr, SockRef};

use crate::sys::kernel;

const SEND: c_int = MSG_DONTWAIT | MSG_NOSIGNAL;

/// The most buffers that the kernel takes in one call.
pub(super) const MAX_BUFFERS: usize = libc::UIO_MAXIOV as usize;

#[inline]
fn count(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result as i32))
}

#[inline]
fn number(socket: &impl AsFd) -> usize {
    socket.as_fd().as_raw_fd() as usize
}

#[inline]
pub(super) fn recv(socket: &impl AsFd, buf: &mut [u8], flags: c_int) -> io::Result<usize> {
    let flags = (flags | MSG_DONTWAIT) as usize;
    let arguments = [number(socket), buf.as_mut_ptr() as usize, buf.len(), flags, 0, 0];
    // SAFETY: the kernel writes at most `buf.len()` bytes, and no address.
    count(unsafe { kernel::syscall(libc::SYS_recvfrom, arguments) })
}

#[inline]
pub(super) fn send(socket: &impl AsFd, buf: &[u8]) -> io::Result<usize> {
    let arguments = [number(socket), buf.as_ptr() as usize, buf.len(), SEND as usize, 0, 0];
    // SAFETY: the kernel only reads `buf`.
    count(unsafe { kernel::syscall(libc::SYS_sendto, arguments) })
}

pub(super) fn recv_from(
    socket: &impl AsFd,
    buf: &mut [u8],
    flags: c_int,
) -> io::Result<(usize, SockAddr)> {
    // SAFETY: the layouts are the same, and socket2 promises to write only initialised bytes.
    let buf = unsafe { &mut *(ptr::from_mut(buf) as *mut [MaybeUninit<u8>]) };
    SockRef::from(socket).recv_from_with_flags(buf, flags | MSG_DONTWAIT)
}

pub(super) fn send_to(socket: &impl AsFd, buf: &[u8], to: &SockAddr) -> io::Result<usize> {
    SockRef::from(socket).send_to_with_flags(buf, to, SEND)
}

pub(super) fn recv_vectored(socket: &impl AsFd, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
    // As `readv` does; `recvmsg` would wait for data that it has no room for.
    if bufs.iter().all(|buf| buf.is_empty()) {
        return Ok(0);
    }
    // SAFETY: all zeroes is a header with no address, buffers or control data.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    header.msg_iov = bufs.as_mut_ptr().cast();
    header.msg_iovlen = bufs.len() as _;
    let arguments = [number(socket), &raw mut header as usize, MSG_DONTWAIT as usize, 0, 0, 0];
    // SAFETY: an `IoSliceMut` is guaranteed to be an `iovec`, and lends its bytes exclusively.
    count(unsafe { kernel::syscall(libc::SYS_recvmsg, arguments) })
}

/// Sends what is left of `bufs` after their first `skip` bytes.
pub(super) fn send_vectored(
    socket: &impl AsFd,
    bufs: &[IoSlice<'_>],
    skip: usize,
) -> io::Result<usize> {
    let socket = SockRef::from(socket);
    if skip == 0 {
        return socket.send_vectored_with_flags(bufs, SEND);
    }
    let mut rest = &mut bufs.to_vec()[..];
    IoSlice::advance_slices(&mut rest, skip);
    socket.send_vectored_with_flags(rest, SEND)
}
