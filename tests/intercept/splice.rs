//! `splice`, which has two ends to wait for.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::ptr::null_mut;

use crate::pipes::{pipe, poll};
use crate::stage::{Stage, TIMEOUT, errno, fill, listener, tcp_pair};

cases! {
    copy splice_needs_no_room splice_errors reader_leaves_a_full_pipe timeout_starts_with_room
}

/// std uses `splice` here.
fn copy(stage: Stage) {
    let ((mut source, mut writer), (mut sink, mut far)) = (io::pipe().unwrap(), tcp_pair());
    stage.later(move || writer.write_all(b"spliced"));
    assert_eq!(io::copy(&mut source, &mut sink).unwrap(), 7);

    let (mut reader, mut writer) = io::pipe().unwrap();
    stage.later(move || sink.write_all(b" twice"));
    assert_eq!(io::copy(&mut far, &mut writer).unwrap(), 13);
    let mut text = [0; 13];
    reader.read_exact(&mut text).unwrap();
    assert_eq!(&text, b"spliced twice");
}

fn splice(from: &impl AsRawFd, to: &impl AsRawFd) -> io::Result<usize> {
    c!(splice(from.as_raw_fd(), null_mut(), to.as_raw_fd(), null_mut(), 8, 0))
}

/// The last call of every `io::copy` is like this.
fn splice_needs_no_room(stage: Stage) {
    let ((reader, writer), (full, _far)) = (pipe(), UnixStream::pair().unwrap());
    fill(&full);
    stage.later(move || drop(writer));
    assert_eq!(splice(&reader, &full).unwrap(), 0);
}

fn splice_errors(stage: Stage) {
    let ((reader, mut writer), (socket, _far)) = (pipe(), UnixStream::pair().unwrap());
    assert_eq!(errno(splice(&reader, &writer)), libc::EINVAL);
    let (from, to) = (reader.as_raw_fd(), socket.as_raw_fd());
    assert_eq!(errno(c!(splice(from, &mut 0, to, null_mut(), 8, 0))), libc::ESPIPE);
    assert_eq!(errno(c!(splice(from, null_mut(), to, null_mut(), 8, 1 << 20))), libc::EINVAL);
    assert_eq!(errno(splice(&listener(), &writer)), libc::ENOTCONN);

    fill(&socket);
    writer.write_all(b"!").unwrap();
    assert_eq!(errno(splice(&reader, &listener())), libc::EPIPE);
    let clone = socket.try_clone().unwrap();
    stage.later(move || clone.shutdown(std::net::Shutdown::Write));
    assert_eq!(errno(splice(&reader, &socket)), libc::EPIPE);

    drop(reader);
    // Another test's child may hold the reader until it execs.
    assert_eq!(poll(&[(writer.as_raw_fd(), 0)], -1), (1, vec![libc::POLLERR]));
    assert_eq!(errno(splice(&socket, &writer)), libc::EPIPE);
}

/// The pipe fills up while the call waits for the socket, and is drained only if the carrier is free.
#[test]
fn a_splice_that_loses_its_room_parks_again() {
    crate::stage::roam(1, || {
        let ((mut reader, writer), (near, mut far)) = (pipe(), tcp_pair());
        let room: usize = c!(fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ)).unwrap();
        let mut filler = writer.try_clone().unwrap();
        let other = crate::stage::anchored(move || {
            parkway::thread::sleep(TIMEOUT);
            filler.write_all(&vec![0; room]).unwrap();
            far.write_all(b"!").unwrap();
            parkway::thread::sleep(TIMEOUT);
            reader.read_exact(&mut vec![0; room]).map(|()| reader)
        });
        assert_eq!(splice(&near, &writer).unwrap(), 1);
        other.join().unwrap().unwrap();
    });
}

/// Also gives the number of bytes in it.
fn full_pipe() -> (File, File, usize) {
    let (reader, mut writer) = pipe();
    let room: usize = c!(fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ)).unwrap();
    writer.write_all(&vec![0; room]).unwrap();
    (reader, writer, room)
}

fn reader_leaves_a_full_pipe(stage: Stage) {
    let ((reader, writer, _), (silent, _far)) = (full_pipe(), tcp_pair());
    stage.later(move || drop(reader));
    assert_eq!(errno(splice(&silent, &writer)), libc::EPIPE);
}

fn timeout_starts_with_room(stage: Stage) {
    let ((mut reader, writer, room), (near, mut far)) = (full_pipe(), tcp_pair());
    near.set_read_timeout(Some(TIMEOUT)).unwrap();
    let watched = near.try_clone().unwrap();
    let other = stage.later(move || {
        std::thread::sleep(2 * TIMEOUT);
        far.write_all(b"!").unwrap();
        poll(&[(watched.as_raw_fd(), libc::POLLIN)], -1);
        reader.read_exact(&mut vec![0; room]).map(|()| reader)
    });
    assert_eq!(splice(&near, &writer).unwrap(), 1);
    other.join().unwrap().unwrap();
}

/// The source is emptied while the call waits for room, and gets more only if the carrier is free.
#[test]
fn a_splice_that_loses_its_bytes_parks_again() {
    let (near, far) = tcp_pair();
    let sockets: (File, File) = (OwnedFd::from(near).into(), OwnedFd::from(far).into());
    for (source, mut feeder) in [sockets, pipe()] {
        crate::stage::roam(1, move || {
            let ((mut reader, writer, room), mut rival) =
                (full_pipe(), source.try_clone().unwrap());
            feeder.write_all(b"?").unwrap();
            let other = crate::stage::anchored(move || {
                parkway::thread::sleep(TIMEOUT);
                rival.read_exact(&mut [0]).unwrap();
                reader.read_exact(&mut vec![0; room]).unwrap();
                parkway::thread::sleep(TIMEOUT);
                feeder.write_all(b"!!").map(|()| reader)
            });
            assert_eq!(splice(&source, &writer).unwrap(), 2);
            other.join().unwrap().unwrap();
        });
    }
}
