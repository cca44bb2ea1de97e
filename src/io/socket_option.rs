//! Reading the options of a descriptor that may not be a socket, or even open.

use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::SOL_SOCKET;

/// Reads a socket option, for which `integers` must be the right shape. It is left as it is on an
/// error.
pub(crate) fn read_option<T: Into<i64>, const N: usize>(
    fd: RawFd,
    name: c_int,
    integers: &mut [T; N],
) {
    let mut size = size_of_val(integers) as libc::socklen_t;
    // SAFETY: the kernel writes at most `size` bytes, and any will do for an integer.
    unsafe { libc::getsockopt(fd, SOL_SOCKET, name, integers.as_mut_ptr().cast(), &mut size) };
}

/// An integer option of a socket, or zero.
pub(crate) fn option(fd: RawFd, name: c_int) -> c_int {
    let mut value: [c_int; 1] = [0];
    read_option(fd, name, &mut value);
    value[0]
}

pub(crate) fn is_unix_socket(fd: RawFd) -> bool {
    option(fd, libc::SO_DOMAIN) == libc::AF_UNIX
}
