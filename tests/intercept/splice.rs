//! `splice`, `sendfile` and `std::io::copy`.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::ptr::null_mut;

use crate::pipes::{pipe, poll};
use crate::stage::{Stage, TIMEOUT, errno, fill, listener, pattern, tcp_pair};

cases! {
    copy proxy splice_needs_no_room splice_errors send_a_file send_a_file_that_fits
    send_a_file_too_slowly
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

/// Reads to the end, once the caller has been waiting for a while.
fn drain(stage: Stage, mut from: impl Read + Send + 'static) -> std::thread::JoinHandle<Vec<u8>> {
    stage.later(move || {
        let mut bytes = Vec::new();
        from.read_to_end(&mut bytes).map(|_| bytes).unwrap()
    })
}

/// It has to wait for data, and then for room.
fn proxy(stage: Stage) {
    let ((mut client, mut near), (mut far, server)) = (tcp_pair(), UnixStream::pair().unwrap());
    fill(&far);
    let (sent, received) =
        (stage.later(move || client.write_all(&pattern(1 << 20))), drain(stage, server));
    assert_eq!(io::copy(&mut near, &mut far).unwrap(), 1 << 20);
    drop(far);
    sent.join().unwrap().unwrap();
    assert!(received.join().unwrap().ends_with(&pattern(1 << 20)));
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
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(errno(stage.timed(|| splice(&socket, &writer))), libc::EAGAIN);

    writer.write_all(b"!").unwrap();
    assert_eq!(errno(splice(&reader, &listener())), libc::EPIPE);
    drop(reader);
    // Another test's child may hold the reader until it execs.
    assert_eq!(poll(&[(writer.as_raw_fd(), 0)], -1), (1, vec![libc::POLLERR]));
    assert_eq!(errno(splice(&socket, &writer)), libc::EPIPE);
}

/// A file of that many bytes, whose position is 3.
fn file(len: usize) -> File {
    let fd = c!(memfd_create(c"sent".as_ptr(), libc::MFD_CLOEXEC)).unwrap();
    // SAFETY: nothing else owns the new descriptor.
    let mut file = unsafe { File::from_raw_fd(fd as i32) };
    file.write_all(&pattern(len)).unwrap();
    file.seek(io::SeekFrom::Start(3)).unwrap();
    file
}

fn send_a_file(stage: Stage) {
    const LEN: usize = 2 << 20;
    let (mut file, (near, far), mut offset) = (file(LEN), UnixStream::pair().unwrap(), 70_001);
    let (to, from, received) = (near.as_raw_fd(), file.as_raw_fd(), drain(stage, far));
    assert_eq!(c!(sendfile(to, from, &mut offset, 1 << 20)).unwrap(), 1 << 20);
    assert_eq!((offset, file.stream_position().unwrap()), (70_001 + (1 << 20), 3));
    assert_eq!(c!(sendfile64(to, from, null_mut(), 2 * LEN)).unwrap(), LEN - 3);
    assert_eq!(c!(sendfile(to, from, null_mut(), 1)).unwrap(), 0);
    assert_eq!(errno(c!(sendfile(to, from, 0x1000 as *mut _, 1))), libc::EFAULT);
    drop(near);
    let bytes = pattern(LEN);
    assert!(received.join().unwrap() == [&bytes[70_001..][..1 << 20], &bytes[3..]].concat());
}

/// `poll` reports no room in a socket that is this full.
fn send_a_file_that_fits(_: Stage) {
    let (file, (near, _far)) = (file(100_003), UnixStream::pair().unwrap());
    socket2::SockRef::from(&near).set_send_buffer_size(100_000).unwrap();
    for _ in 0..10 {
        assert_eq!(
            c!(sendfile(near.as_raw_fd(), file.as_raw_fd(), null_mut(), 10_000)).unwrap(),
            10_000
        );
    }
}

fn send_a_file_too_slowly(stage: Stage) {
    let (mut file, (near, _far)) = (file(2 << 20), UnixStream::pair().unwrap());
    near.set_write_timeout(Some(TIMEOUT)).unwrap();
    let (to, from) = (near.as_raw_fd(), file.as_raw_fd());
    let sent = stage.timed(|| c!(sendfile(to, from, null_mut(), 2 << 20))).unwrap();
    assert_eq!(errno(stage.timed(|| c!(sendfile(to, from, null_mut(), 1)))), libc::EAGAIN);
    assert_eq!(file.stream_position().unwrap(), 3 + sent as u64);
}
