//! Descriptors that change behind the runtime's back, and `errno`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use libc::EAGAIN;
use socket2::SockRef;

use crate::child;
use crate::stage::{Stage, TIMEOUT, errno, pattern, roam, tcp_pair};

cases! { modes_set_through_a_duplicate reused_number errno_survives_success }

/// Waits for one byte, during which the flags are as they were.
fn round(stage: Stage, near: &TcpStream, far: &TcpStream) {
    let (seen, mut far) = (near.try_clone().unwrap(), far.try_clone().unwrap());
    let watcher = stage.later(move || {
        let nonblocking = SockRef::from(&seen).nonblocking().unwrap();
        far.write_all(b"!").map(|()| nonblocking).unwrap()
    });
    assert_eq!((&*near).read(&mut [0; 4]).unwrap(), 1);
    assert!(!watcher.join().unwrap());
}

fn modes_set_through_a_duplicate(stage: Stage) {
    let (mut near, far) = tcp_pair();
    let duplicate = near.try_clone().unwrap();
    (0..3).for_each(|_| round(stage, &near, &far));
    duplicate.set_nonblocking(true).unwrap();
    assert_eq!(errno(near.read(&mut [0])), EAGAIN);
    duplicate.set_nonblocking(false).unwrap();
    round(stage, &duplicate, &far);
    duplicate.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(errno(stage.timed(|| near.read(&mut [0]))), EAGAIN);
}

fn reused_number(stage: Stage) {
    let (mut near, mut old_far) = tcp_pair();
    // The timeout leaves an entry armed, and the duplicate keeps it so.
    let _old = near.try_clone().unwrap();
    near.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(errno(stage.timed(|| near.read(&mut [0]))), EAGAIN);

    let (new, mut far) = tcp_pair();
    c!(syscall(libc::SYS_dup3, new.as_raw_fd(), near.as_raw_fd(), libc::O_CLOEXEC)).unwrap();
    drop(new);
    let old = stage.later(move || old_far.write_all(b"old"));
    stage.later(move || old.join().map(|_| far.write_all(b"new")).unwrap());
    let mut text = String::new();
    near.read_to_string(&mut text).unwrap();
    assert_eq!(text, "new");
}

fn errno_survives_success(stage: Stage) {
    let (mut near, mut far) = UnixStream::pair().unwrap();
    stage.later(move || far.write_all(b"!"));
    nix::errno::Errno::EDOM.set();
    assert_eq!(near.read(&mut [0]).unwrap(), 1);
    std::thread::sleep(TIMEOUT / 60);
    assert_eq!(nix::errno::Errno::last(), nix::errno::Errno::EDOM);
}

#[test]
fn a_socket_is_older_than_the_runtime_and_outlives_it() {
    let (near, far) = tcp_pair();
    for _ in 0..2 {
        let (near, far) = (near.try_clone().unwrap(), far.try_clone().unwrap());
        roam(1, move || round(Stage::Roaming, &near, &far));
    }
    round(Stage::Os, &near, &far);
}

#[test]
fn a_socket_passes_between_std_and_parkway() {
    roam(1, || {
        let (near, far) = tcp_pair();
        round(Stage::Roaming, &near, &far);
        let mut near = parkway::net::TcpStream::from(near);
        for is_parkways in [true, false, true] {
            let (mut far, mut buf) = (far.try_clone().unwrap(), [0_u8]);
            Stage::Roaming.later(move || far.write_all(b"!"));
            let count = match is_parkways {
                true => near.read(&mut buf),
                false => c!(read(near.as_raw_fd(), buf.as_mut_ptr().cast(), 1)),
            };
            assert_eq!(count.unwrap(), 1);
        }
    });
}

/// The two share one epoll entry whenever they wait on the same carrier.
#[test]
fn a_reader_and_a_writer_of_one_socket_both_finish() {
    for carriers in [1, 2] {
        roam(carriers, || {
            let ((near, far), sent) = (UnixStream::pair().unwrap(), pattern(4 << 20));
            let mut received = vec![0; sent.len()];
            parkway::thread::scope(|scope| {
                scope.spawn(|| std::io::copy(&mut &far, &mut &far).unwrap());
                scope.spawn(|| (&near).write_all(&sent).unwrap());
                (&near).read_exact(&mut received).unwrap();
                near.shutdown(std::net::Shutdown::Write).unwrap();
            });
            assert!(received == sent);
        });
    }
}

#[test]
fn a_call_parks_with_no_descriptor_to_spare() {
    child::run(|| {
        roam(1, || {
            let (mut near, mut far) = UnixStream::pair().unwrap();
            c!(setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 3, rlim_max: 3 })).unwrap();
            Stage::Roaming.later(move || far.write_all(b"!"));
            assert_eq!(near.read(&mut [0]).unwrap(), 1);
        });
    })
    .assert_success();
}

#[test]
fn a_socket_that_is_always_ready_gives_way() {
    roam(1, || {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        let ticker = Stage::Roaming.later(|| ());
        while !ticker.is_finished() {
            far.write_all(b"!").unwrap();
            assert_eq!(near.read(&mut [0; 4]).unwrap(), 1);
        }
    });
}
