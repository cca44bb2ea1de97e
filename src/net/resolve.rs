//! Turning names into addresses, off the carrier.

use std::net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::{io, iter, option, slice, vec};

use crate::sched::Sched;

/// The twin of [`std::net::ToSocketAddrs`], implemented for the same types.
///
/// A host name is looked up as if inside [`blocking`](crate::blocking), so the carrier stays free.
/// Lookups have up to 512 OS threads of their own, and never wait behind other calls. An
/// interrupt does not cut a lookup short. A numeric address is parsed in place.
pub trait ToSocketAddrs {
    /// The addresses, in the order in which they should be tried.
    type Iter: Iterator<Item = SocketAddr>;

    /// Resolves this value, which may park the thread.
    fn to_socket_addrs(&self) -> io::Result<Self::Iter>;
}

macro_rules! numeric {
    ($($type:ty),*) => {$(
        impl ToSocketAddrs for $type {
            type Iter = option::IntoIter<SocketAddr>;

            fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
                net::ToSocketAddrs::to_socket_addrs(self)
            }
        }
    )*};
}

numeric!(SocketAddr, SocketAddrV4, SocketAddrV6, (IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16));

macro_rules! textual {
    ($($type:ty: |$text:pat_param| $is_numeric:expr;)*) => {$(
        impl ToSocketAddrs for $type {
            type Iter = vec::IntoIter<SocketAddr>;

            fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
                let $text = self;
                let resolve = || net::ToSocketAddrs::to_socket_addrs(self);
                if $is_numeric { resolve() } else { Sched::offload_lookup(resolve)? }
            }
        }
    )*};
}

textual! {
    str: |text| text.parse::<SocketAddr>().is_ok();
    String: |text| text.parse::<SocketAddr>().is_ok();
    (&str, u16): |(host, _)| host.parse::<IpAddr>().is_ok();
    (String, u16): |(host, _)| host.parse::<IpAddr>().is_ok();
}

impl<'a> ToSocketAddrs for &'a [SocketAddr] {
    type Iter = iter::Cloned<slice::Iter<'a, SocketAddr>>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        net::ToSocketAddrs::to_socket_addrs(self)
    }
}

impl<T: ToSocketAddrs + ?Sized> ToSocketAddrs for &T {
    type Iter = T::Iter;

    fn to_socket_addrs(&self) -> io::Result<T::Iter> {
        T::to_socket_addrs(self)
    }
}

/// Tries each address in turn, and returns the first success or the last failure.
pub(super) fn try_each<R>(
    addresses: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<R>,
) -> io::Result<R> {
    let mut failure = None;
    for address in addresses.to_socket_addrs()? {
        match attempt(address) {
            Err(error) => failure = Some(error),
            success => return success,
        }
    }
    Err(failure.unwrap_or_else(no_address))
}

pub(super) fn no_address() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "there is no address to try")
}
