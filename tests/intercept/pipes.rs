//! Pipes, `poll`, and files, which are left alone.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use libc::{POLLHUP, POLLIN, POLLNVAL, POLLOUT, pollfd};

use crate::stage::{Stage, TIMEOUT, errno, pattern, tcp_pair};

cases! {
    anonymous errors copy_a_file poll_one poll_many poll_urgent files
}

pub fn pipe() -> (File, File) {
    let (reader, writer) = io::pipe().unwrap();
    (OwnedFd::from(reader).into(), OwnedFd::from(writer).into())
}

/// Opening a pipe by a name gives the kind that refuses `RWF_NOWAIT`.
pub fn named_pipe() -> (File, File) {
    let (reader, writer) = pipe();
    let name = |end: &File| format!("/proc/self/fd/{}", end.as_raw_fd());
    (File::open(name(&reader)).unwrap(), File::options().write(true).open(name(&writer)).unwrap())
}

fn carry(stage: Stage, pipe: fn() -> (File, File)) {
    let ((mut reader, mut writer), mut buf) = (pipe(), [0; 8]);
    assert_eq!(reader.read(&mut []).unwrap(), 0);
    let writer = stage.later(move || writer.write_all(b"abc").map(|()| writer).unwrap());
    assert_eq!((reader.read(&mut buf).unwrap(), &buf[..3]), (3, &b"abc"[..]));
    let (mut writer, bytes) = (writer.join().unwrap(), pattern(1 << 20));
    let drained = stage.later(move || {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).map(|_| bytes).unwrap()
    });
    assert_eq!(writer.write(&bytes).unwrap(), bytes.len());
    drop(writer);
    assert!(drained.join().unwrap() == bytes);

    let (mut reader, writer) = pipe();
    stage.later(move || drop(writer));
    assert_eq!(reader.read(&mut buf).unwrap(), 0);

    let (mut reader, mut writer) = pipe();
    stage.later(move || reader.read(&mut [0]));
    assert!((1..bytes.len()).contains(&writer.write(&bytes).unwrap()));
}

fn anonymous(stage: Stage) {
    carry(stage, pipe);
}

/// Its calls may block, so what they wait for does not depend on the carrier.
#[test]
fn a_named_pipe_gives_the_same() {
    crate::stage::roam(1, || carry(Stage::Os, named_pipe));
}

/// Readers race for single bytes, so that one often empties the pipe while the other looks at it.
#[test]
fn a_reader_that_loses_a_race_sees_no_end() {
    crate::stage::roam(2, || {
        let ((reader, mut writer), closing) = (named_pipe(), AtomicBool::new(false));
        let sent: usize = 10_000;
        let read = || {
            let count: usize = std::iter::repeat_with(|| (&reader).read(&mut [0; 64]).unwrap())
                .take_while(|&count| count > 0)
                .sum();
            (count, closing.load(SeqCst))
        };
        let [first, second] = parkway::thread::scope(|scope| {
            let readers = [scope.spawn(read), scope.spawn(read)];
            parkway::blocking(|| {
                for _ in 0..sent {
                    writer.write_all(b"x").unwrap();
                    std::thread::sleep(Duration::from_micros(20));
                }
            });
            closing.store(true, SeqCst);
            drop(writer);
            readers.map(|reader| reader.join().unwrap())
        });
        assert_eq!((first.0 + second.0, first.1, second.1), (sent, true, true));
    });
}

fn errors(_: Stage) {
    for (mut reader, mut writer) in [pipe(), named_pipe()] {
        assert_eq!(errno(writer.read(&mut [0])), libc::EBADF);
        assert_eq!(errno(reader.write(&[0])), libc::EBADF);
        for end in [&reader, &writer] {
            c!(fcntl(end.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK)).unwrap();
        }
        assert_eq!(errno(reader.read(&mut [0])), libc::EAGAIN);
        let room: usize = c!(fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ)).unwrap();
        assert_eq!(writer.write(&pattern(2 * room)).unwrap(), room);
        assert_eq!(errno(writer.write(&[0])), libc::EAGAIN);
        assert_eq!(
            errno(c!(recv(reader.as_raw_fd(), [0_u8].as_mut_ptr().cast(), 1, 0))),
            libc::ENOTSOCK
        );
    }
    assert_eq!(errno(c!(read(-1, [0_u8].as_mut_ptr().cast(), 1))), libc::EBADF);
}

/// std has `sendfile` to choose from here.
fn copy_a_file(stage: Stage) {
    let mut file = File::open(std::env::current_exe().unwrap()).unwrap().take(1 << 20);
    let (mut near, mut far) = UnixStream::pair().unwrap();
    let reader = stage.later(move || far.read_to_end(&mut Vec::new()).unwrap());
    assert_eq!(io::copy(&mut file, &mut near).unwrap(), 1 << 20);
    drop(near);
    assert_eq!(reader.join().unwrap(), 1 << 20);
}

pub fn poll(wanted: &[(i32, i16)], timeout: i32) -> (usize, Vec<i16>) {
    let mut entries: Vec<pollfd> =
        wanted.iter().map(|&(fd, events)| pollfd { fd, events, revents: -1 }).collect();
    let count = c!(poll(entries.as_mut_ptr(), entries.len() as _, timeout)).unwrap();
    (count, entries.iter().map(|entry| entry.revents).collect())
}

fn poll_one(stage: Stage) {
    let ((reader, writer), timeout) = (pipe(), TIMEOUT.as_millis() as i32);
    let fd = reader.as_raw_fd();
    assert_eq!(poll(&[(fd, POLLIN)], 0), (0, vec![0]));
    assert_eq!(stage.timed(|| poll(&[(fd, POLLIN)], timeout)), (0, vec![0]));
    assert_eq!(stage.timed(|| poll(&[], timeout)), (0, vec![]));
    assert_eq!(poll(&[(i32::MAX, POLLIN)], -1), (1, vec![POLLNVAL]));
    stage.later(move || drop(writer));
    assert_eq!(poll(&[(fd, 0)], -1), (1, vec![POLLHUP]));
}

fn poll_many(stage: Stage) {
    let ((quiet, _peer), (reader, mut writer)) = (tcp_pair(), pipe());
    let (quiet, fd) = (quiet.as_raw_fd(), reader.as_raw_fd());
    let writer = stage.later(move || writer.write_all(b"!").map(|()| writer));
    let wanted = [(quiet, POLLIN), (-1, POLLIN), (fd, POLLIN), (fd, POLLOUT)];
    assert_eq!(poll(&wanted, -1), (1, vec![0, 0, POLLIN, 0]));
    writer.join().unwrap().unwrap();

    // epoll refuses a regular file.
    let (file, (reader, writer)) = (File::open(std::env::current_exe().unwrap()).unwrap(), pipe());
    stage.later(move || drop(writer));
    let wanted = [(file.as_raw_fd(), 0), (reader.as_raw_fd(), POLLIN)];
    assert_eq!(poll(&wanted, -1), (1, vec![0, POLLHUP]));
}

fn poll_urgent(stage: Stage) {
    let fd = c!(eventfd(0, libc::EFD_CLOEXEC)).unwrap() as i32;
    stage.later(move || c!(eventfd_write(fd, 1)));
    assert_eq!(poll(&[(fd, POLLIN | libc::POLLPRI)], -1), (1, vec![POLLIN]));
    c!(close(fd)).unwrap();
}

fn files(stage: Stage) {
    let name = format!("intercept-{}-{}", std::process::id(), stage as u8);
    let (path, bytes) = (std::env::temp_dir().join(name), pattern(100_000));
    fs::write(&path, &bytes).unwrap();
    let back = fs::read(&path);
    fs::remove_file(&path).unwrap();
    assert!(back.unwrap() == bytes);
}
