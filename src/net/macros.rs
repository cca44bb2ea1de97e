//! The methods and impls that read the same on every socket. Each type has one field, `socket`,
//! which is its std twin in a `Descriptor` or an `Acceptor`. The macros expect that twin's
//! `SocketAddr` in scope.

/// Methods that never block, and so are the std socket's own.
macro_rules! forward {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, $($argument: $type),*) -> std::io::Result<$result> {
            self.socket.get().$name($($argument),*)
        }
    )*};
}

/// Addresses, timeouts and the non-blocking mode, for streams and datagram sockets.
macro_rules! common_methods {
    () => {
        /// Limits how long a call that receives may wait before it fails with `WouldBlock`.
        /// `None` is no limit, and zero is an error. Clones share the setting.
        pub fn set_read_timeout(&self, dur: Option<std::time::Duration>) -> std::io::Result<()> {
            self.socket.get().set_read_timeout(dur)?;
            self.socket.modes().set_timeout($crate::io::Direction::Read, dur);
            Ok(())
        }

        /// Limits how long a call that sends may wait. It then reports what it has sent, or fails
        /// with `WouldBlock`. `None` is no limit, and zero is an error. Clones share the setting.
        pub fn set_write_timeout(&self, dur: Option<std::time::Duration>) -> std::io::Result<()> {
            self.socket.get().set_write_timeout(dur)?;
            self.socket.modes().set_timeout($crate::io::Direction::Write, dur);
            Ok(())
        }

        /// Makes calls fail with `WouldBlock` instead of parking. Clones share the setting.
        pub fn set_nonblocking(&self, nonblocking: bool) -> std::io::Result<()> {
            self.socket.get().set_nonblocking(nonblocking)?;
            self.socket.modes().set_nonblocking(nonblocking);
            Ok(())
        }

        $crate::net::macros::forward! {
            /// The address of the peer that it is connected to.
            fn peer_addr() -> SocketAddr;
            /// The address of this end.
            fn local_addr() -> SocketAddr;
            /// The read timeout, as the kernel has rounded it.
            fn read_timeout() -> Option<std::time::Duration>;
            /// The write timeout, as the kernel has rounded it.
            fn write_timeout() -> Option<std::time::Duration>;
            /// Takes the socket's pending error (`SO_ERROR`), if it has one.
            fn take_error() -> Option<std::io::Error>;
        }
    };
}

/// `try_clone`, `Debug`, the descriptor traits, and conversions from and to the std type.
macro_rules! descriptor_impls {
    ($type:ty, $std:ty) => {
        descriptor_impls!($type, $std,
            /// Keeps the timeouts and the non-blocking mode.
            $crate::io::Descriptor::adopt,
            /// Keeps the timeouts and the non-blocking mode.
            $crate::io::Descriptor::release
        );
    };
    ($type:ty, $std:ty, $(#[$from:meta])+ $adopt:path, $(#[$into:meta])+ $release:path) => {
        impl $type {
            /// Another handle to the same socket, with a descriptor of its own.
            pub fn try_clone(&self) -> std::io::Result<$type> {
                Ok(Self { socket: self.socket.try_clone()? })
            }
        }

        impl From<$std> for $type {
            $(#[$from])+
            fn from(socket: $std) -> Self {
                Self { socket: $adopt(socket) }
            }
        }

        impl From<$type> for $std {
            $(#[$into])+
            fn from(socket: $type) -> Self {
                $release(socket.socket)
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(self.socket.get(), f)
            }
        }

        impl std::os::fd::AsFd for $type {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                std::os::fd::AsFd::as_fd(self.socket.lend())
            }
        }

        impl std::os::fd::AsRawFd for $type {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                std::os::fd::AsRawFd::as_raw_fd(self.socket.lend())
            }
        }

        impl std::os::fd::IntoRawFd for $type {
            fn into_raw_fd(self) -> std::os::fd::RawFd {
                std::os::fd::IntoRawFd::into_raw_fd(<$std>::from(self))
            }
        }

        impl std::os::fd::FromRawFd for $type {
            unsafe fn from_raw_fd(fd: std::os::fd::RawFd) -> Self {
                // SAFETY: the caller hands over an open descriptor that nothing else owns.
                unsafe { <$std as std::os::fd::FromRawFd>::from_raw_fd(fd) }.into()
            }
        }

        impl From<std::os::fd::OwnedFd> for $type {
            fn from(fd: std::os::fd::OwnedFd) -> Self {
                <$std>::from(fd).into()
            }
        }

        impl From<$type> for std::os::fd::OwnedFd {
            fn from(socket: $type) -> Self {
                <$std>::from(socket).into()
            }
        }
    };
}

/// What the two listeners have in common, and the `Incoming` of each.
macro_rules! listener_impls {
    ($type:ident, $std:ty) => {
        impl $type {
            /// An endless iterator that calls [`accept`](Self::accept).
            pub fn incoming(&self) -> Incoming<'_> {
                Incoming { listener: self }
            }

            /// Makes `accept` fail with `WouldBlock` instead of parking. Clones share the setting.
            pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
                self.socket.set_nonblocking(nonblocking)
            }

            forward! {
                /// The address on which it listens.
                fn local_addr() -> SocketAddr;
                /// Takes the socket's pending error (`SO_ERROR`), if it has one.
                fn take_error() -> Option<io::Error>;
            }
        }

        descriptor_impls!($type, $std,
            /// Leaves the descriptor as it is. If it has `O_NONBLOCK` already, `accept` parks all
            /// the same, until [`set_nonblocking`](Self::set_nonblocking) is called.
            $crate::net::acceptor::Acceptor::adopt,
            /// Keeps the timeouts and the non-blocking mode.
            $crate::net::acceptor::Acceptor::release
        );

        /// The connections of a listener, from its `incoming`. It never ends.
        #[derive(Debug)]
        #[must_use = "an iterator accepts nothing until it is advanced"]
        pub struct Incoming<'a> {
            listener: &'a $type,
        }
    };
}

/// `Read` and `Write` for a stream and for a reference to it.
macro_rules! stream_impls {
    (@each $type:ty) => {
        impl std::io::Read for $type {
            fn read(&mut self, buf: &mut [u8]) -> std::io::Result<usize> {
                self.socket.read_stream(buf.len(), |socket| $crate::net::calls::recv(socket, buf, 0))
            }

            fn read_vectored(
                &mut self,
                bufs: &mut [std::io::IoSliceMut<'_>],
            ) -> std::io::Result<usize> {
                let count = bufs.len().min($crate::net::calls::MAX_BUFFERS);
                let bufs = &mut bufs[..count];
                let room = bufs.iter().map(|buf| buf.len()).sum();
                self.socket.read_stream(room, |socket| $crate::net::calls::recv_vectored(socket, bufs))
            }
        }

        impl std::io::Write for $type {
            fn write(&mut self, buf: &[u8]) -> std::io::Result<usize> {
                self.socket.write_stream(buf.len(), |socket, done| {
                    $crate::net::calls::send(socket, &buf[done..])
                })
            }

            fn write_vectored(&mut self, bufs: &[std::io::IoSlice<'_>]) -> std::io::Result<usize> {
                let bufs = &bufs[..bufs.len().min($crate::net::calls::MAX_BUFFERS)];
                let total = bufs.iter().map(|buf| buf.len()).sum();
                self.socket.write_stream(total, |socket, done| {
                    $crate::net::calls::send_vectored(socket, bufs, done)
                })
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
    };
    ($type:ty) => {
        $crate::net::macros::stream_impls!(@each $type);
        $crate::net::macros::stream_impls!(@each &$type);
    };
}

pub(super) use {common_methods, descriptor_impls, forward, listener_impls, stream_impls};
