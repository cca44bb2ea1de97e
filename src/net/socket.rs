//! Taking a socket over from std, and giving it back.
//!
//! The kernel keeps the user's timeouts and non-blocking mode, as it does for std, so they survive
//! a conversion either way. Listeners are the exception: `accept` has no `MSG_DONTWAIT`, so theirs
//! is always a non-blocking descriptor.

use std::os::fd::AsFd;

use socket2::{Protocol, SockRef};

use crate::io::{Descriptor, Direction};
use crate::sys::fork;

/// Takes over a stream or datagram socket whose modes may have been set.
pub(super) fn adopt<T: AsFd>(socket: T) -> Descriptor<T> {
    let socket = adopt_options(socket);
    if SockRef::from(socket.get()).nonblocking().unwrap_or(false) {
        socket.modes().set_nonblocking(true);
    }
    socket
}

/// Takes over a listener, which then parks in `accept` whatever its flag said: that may have been
/// set by adopting a duplicate.
pub(super) fn adopt_listener<T: AsFd>(listener: T) -> Descriptor<T> {
    // What refuses this is no socket, and its first `accept` will say so.
    let _ = SockRef::from(&listener).set_nonblocking(true);
    adopt_options(listener)
}

fn adopt_options<T: AsFd>(socket: T) -> Descriptor<T> {
    let is_tcp = matches!(SockRef::from(&socket).protocol(), Ok(Some(Protocol::TCP)));
    let socket = if is_tcp { Descriptor::tcp(socket) } else { Descriptor::new(socket) };
    let options = SockRef::from(socket.get());
    let timeouts = [options.read_timeout(), options.write_timeout()];
    for (direction, timeout) in Direction::BOTH.into_iter().zip(timeouts) {
        if let Ok(timeout @ Some(_)) = timeout {
            socket.modes().set_timeout(direction, timeout);
        }
    }
    socket
}

/// Gives a listener back in the mode that its user chose, unless a clone still needs the flag, or
/// the parent of this forked process does.
pub(super) fn release_listener<T: AsFd>(listener: Descriptor<T>) -> T {
    let (listener, modes) = listener.into_parts();
    if modes.is_some_and(|modes| !modes.is_nonblocking()) && !fork::forked() {
        // Clearing a flag that could be set does not fail.
        let _ = SockRef::from(&listener).set_nonblocking(false);
    }
    listener
}
