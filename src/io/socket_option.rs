//! Reading the options of a descriptor that may not be a socket, or even open.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::time::Duration;

use libc::SOL_SOCKET;

use super::Direction;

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

/// How long a blocking call in `direction` may wait.
pub(crate) fn timeout(fd: RawFd, direction: Direction) -> Option<Duration> {
    let mut time: [i64; 2] = [0; 2];
    read_option(fd, [libc::SO_RCVTIMEO, libc::SO_SNDTIMEO][direction as usize], &mut time);
    let [seconds, micros] = time.map(i64::unsigned_abs);
    Some(Duration::from_secs(seconds) + Duration::from_micros(micros)).filter(|it| !it.is_zero())
}

pub(crate) fn is_unix_socket(fd: RawFd) -> bool {
    option(fd, libc::SO_DOMAIN) == libc::AF_UNIX
}

/// Whether `fd` is a TCP socket with no protocol on top, such as kernel TLS.
#[cfg(feature = "intercept")]
pub(crate) fn is_plain_tcp(fd: RawFd) -> bool {
    let (mut name, mut size) = (0_u8, 1);
    let place = (&raw mut name).cast();
    // SAFETY: the kernel writes at most `size` bytes.
    unsafe {
        libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_ULP, place, &mut size) == 0 && size == 0
    }
}
