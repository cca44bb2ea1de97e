//! `read`, `write` and their vectored forms, which take any descriptor. They park on pipes and
//! sockets, and leave every other kind of file to libc.

use std::os::fd::RawFd;

use libc::{EAGAIN, PIPE_BUF};

use super::buffers::Buffers;
use super::descriptor::{self, File, Kind, check_blocking, check_readable};
use super::{Reply, exclusive, transfer};
use crate::io::Direction::{Read, Write};
use crate::io::call::Retry;

pub(super) fn read_or_write(fd: RawFd, buffers: Option<Buffers<'_>>) -> Option<Reply> {
    let buffers = buffers.filter(|buffers| (1..=isize::MAX as usize).contains(&buffers.len()))?;
    let file = File::of(fd)?;
    match (file.kind, buffers.direction()) {
        (Kind::Socket, Read) => transfer::receive(fd, 0, buffers.len(), |done| {
            buffers.after(done, |rest| rest.socket_call(fd, libc::MSG_DONTWAIT))
        }),
        (Kind::Pipe, Read) => {
            Some(descriptor::run(fd, Read, Kind::Pipe, |_| try_read(fd, file, buffers)))
        }
        (kind, Write) => Some(transfer::transmit(fd, kind, buffers.len(), |done| {
            buffers.after(done, |rest| match kind {
                Kind::Socket => rest.socket_call(fd, transfer::sending(0, done)),
                Kind::Pipe => try_write(fd, file, rest),
            })
        })),
    }
}

fn try_read(fd: RawFd, file: File, buffers: Buffers<'_>) -> Result<Reply, Retry> {
    match without_waiting(fd, buffers) {
        Some(Err(EAGAIN)) => Err(Retry::OnEvent),
        Some(reply) => Ok(reply),
        None => exclusive::try_with(file, Read, || check_readable(fd).map(|()| buffers.call(fd)))
            // The other reader may take the last bytes, and then no event would come.
            .unwrap_or(Err(Retry::AfterPause)),
    }
}

fn try_write(fd: RawFd, file: File, buffers: Buffers<'_>) -> Reply {
    // A pipe that is ready promises room for only `PIPE_BUF` bytes.
    let write = || buffers.at_most(PIPE_BUF, |part| part.call(fd));
    without_waiting(fd, buffers).unwrap_or_else(|| exclusive::if_ready(fd, file, Write, write))
}

/// Reads or writes a pipe, if the kernel can be kept from waiting.
fn without_waiting(fd: RawFd, buffers: Buffers<'_>) -> Option<Reply> {
    match buffers.call_with_nowait(fd) {
        // Named pipes do not take the flag, nor any before Linux 6.4.
        Err(libc::EOPNOTSUPP | libc::ENOSYS | libc::EPERM) => {
            check_blocking(fd, buffers.direction()).is_err().then(|| buffers.call(fd))
        }
        reply => Some(reply),
    }
}
