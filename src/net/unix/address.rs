//! Between std's Unix addresses and the kernel's.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::SocketAddr;

use socket2::SockAddr;

pub(super) fn to_kernel(address: &SocketAddr) -> io::Result<SockAddr> {
    match address.as_abstract_name() {
        Some(name) => SockAddr::unix(OsStr::from_bytes(&[b"\0", name].concat())),
        None => SockAddr::unix(address.as_pathname().unwrap_or("".as_ref())),
    }
}

/// A path that fills the kernel's field to the last byte cannot be given to std. It becomes
/// unnamed, so that such a sender does not make its receiver fail.
pub(super) fn from_kernel(address: &SockAddr) -> io::Result<SocketAddr> {
    if let Some(name) = address.as_abstract_namespace() {
        return SocketAddr::from_abstract_name(name);
    }
    let named = address.as_pathname().and_then(|path| SocketAddr::from_pathname(path).ok());
    named.map_or_else(unnamed, Ok)
}

pub(super) fn unnamed() -> io::Result<SocketAddr> {
    SocketAddr::from_pathname("")
}
