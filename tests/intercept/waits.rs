//! The calls that C libraries and event loops wait in.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::ptr::{null, null_mut};
use std::{mem, thread};

use libc::{POLLIN, epoll_event, pollfd, sigset_t, timespec, timeval};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::EventFd;
use nix::sys::signal::SigSet;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::child;
use crate::limit::until_waiting;
use crate::pipes::pipe;
use crate::stage::{Stage, TIMEOUT, anchored, errno, roam};

cases! {
    sleeps ppoll select select_high_and_many select_ignores_a_hang_up epoll epoll_gains_an_entry
    eventfd timerfd fortified
}

const MILLIS: c_int = TIMEOUT.as_millis() as c_int;
const TIME: timespec = timespec { tv_sec: 0, tv_nsec: TIMEOUT.as_nanos() as _ };

fn sleeps(stage: Stage) {
    assert_eq!(stage.timed(|| c!(usleep(TIMEOUT.as_micros() as _))).unwrap(), 0);
    // SAFETY: the call takes an integer.
    assert_eq!(stage.timed(|| unsafe { libc::sleep(1) }), 0);
    assert_eq!(errno(c!(nanosleep(0x1000 as *const timespec, null_mut()))), libc::EFAULT);
}

fn present_mask() -> sigset_t {
    // SAFETY: zeroes are an empty set.
    let mut mask = unsafe { mem::zeroed() };
    c!(pthread_sigmask(libc::SIG_BLOCK, null(), &mut mask)).unwrap();
    mask
}

fn ppoll(stage: Stage) {
    let (all, before) = (SigSet::all(), SigSet::thread_get_mask().unwrap());
    assert_eq!(stage.timed(|| c!(ppoll(null_mut(), 0, &TIME, all.as_ref()))).unwrap(), 0);
    assert!(SigSet::thread_get_mask().unwrap().iter().eq(&before));

    let (reader, mut writer) = pipe();
    let mut entry = pollfd { fd: reader.as_raw_fd(), events: POLLIN, revents: -1 };
    assert_eq!(stage.timed(|| c!(ppoll(&mut entry, 1, &TIME, null()))).unwrap(), 0);
    let writer = stage.later(move || writer.write_all(b"!").map(|()| writer));
    assert_eq!(c!(ppoll(&mut entry, 1, null(), &present_mask())).unwrap(), 1);
    assert_eq!(entry.revents, POLLIN);
    writer.join().unwrap().unwrap();
}

/// A set of any size.
fn set_of(fds: &[RawFd]) -> Vec<u64> {
    let mut set = vec![0; 64];
    fds.iter().for_each(|&fd| set[fd as usize / 64] |= 1 << (fd % 64));
    set
}

fn select(stage: Stage) {
    let ((quiet, _peer), (near, mut far)) =
        (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
    let (fds, none) = ([quiet.as_raw_fd(), near.as_raw_fd()], null_mut());
    let (mut set, mut time) = (set_of(&fds), timeval { tv_sec: 0, tv_usec: TIME.tv_nsec / 1000 });
    let call = |set: &mut [u64], time| c!(select(1024, set.as_mut_ptr().cast(), none, none, time));
    assert_eq!(stage.timed(|| call(&mut set, &raw mut time)).unwrap(), 0);
    assert_eq!((&set, time.tv_sec, time.tv_usec), (&set_of(&[]), 0, 0));
    assert_eq!(stage.timed(|| c!(pselect(0, none, none, none, &TIME, null()))).unwrap(), 0);

    let far = stage.later(move || far.write_all(b"!").map(|()| far));
    (set, time.tv_sec) = (set_of(&fds), 1000);
    assert_eq!(call(&mut set, &raw mut time).unwrap(), 1);
    assert!(set == set_of(&fds[1..]) && (900..1000).contains(&time.tv_sec));
    far.join().unwrap().unwrap();
}

/// More than a wait keeps on its stack.
fn select_high_and_many(stage: Stage) {
    let ((quiet, _feeder), (reader, mut writer)) = (pipe(), pipe());
    let high = |file: &File| {
        let fd = c!(fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, 700)).unwrap();
        // SAFETY: nothing else owns the new descriptor.
        unsafe { OwnedFd::from_raw_fd(fd as RawFd) }
    };
    let all: Vec<OwnedFd> = [&quiet; 40].into_iter().chain([&reader]).map(high).collect();
    let fds: Vec<RawFd> = all.iter().map(AsRawFd::as_raw_fd).collect();
    let (mut set, none) = (set_of(&fds), null_mut());
    stage.later(move || writer.write_all(b"!"));
    assert_eq!(c!(pselect(1024, set.as_mut_ptr().cast(), none, none, null(), null())).unwrap(), 1);
    assert_eq!(set, set_of(&fds[40..]));
}

fn select_ignores_a_hang_up(stage: Stage) {
    let ((reader, _), none) = (pipe(), null_mut());
    let mut set = set_of(&[reader.as_raw_fd()]);
    let call = || c!(pselect(1024, none, none, set.as_mut_ptr().cast(), &TIME, null()));
    assert_eq!(stage.timed(call).unwrap(), 0);
}

fn new_epoll() -> Epoll {
    Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap()
}

/// The token of the one event, if there is one.
fn next_event(epoll: &Epoll, timeout: c_int) -> Option<u64> {
    let mut event = epoll_event { events: 0, u64: 0 };
    (c!(epoll_wait(epoll.0.as_raw_fd(), &mut event, 1, timeout)).unwrap() == 1).then_some(event.u64)
}

fn epoll(stage: Stage) {
    let (epoll, (near, far)) = (new_epoll(), UnixStream::pair().unwrap());
    epoll.add(&near, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 7)).unwrap();
    for _ in 0..2 {
        let mut far = far.try_clone().unwrap();
        stage.later(move || far.write_all(b"!"));
        assert_eq!(next_event(&epoll, -1), Some(7));
        assert_eq!(stage.timed(|| next_event(&epoll, MILLIS)), None);
    }
    let (fd, events) = (epoll.0.as_raw_fd(), &mut epoll_event { events: 0, u64: 0 });
    assert_eq!(stage.timed(|| c!(epoll_pwait(fd, events, 1, MILLIS, &present_mask()))).unwrap(), 0);
    // The call came with Linux 5.11.
    if c!(epoll_pwait2(fd, events, 1, &timespec { tv_nsec: 0, ..TIME }, null())).is_ok() {
        assert_eq!(stage.timed(|| c!(epoll_pwait2(fd, events, 1, &TIME, null()))).unwrap(), 0);
    }
    assert_eq!(errno(c!(epoll_wait(fd, events, 0, -1))), libc::EINVAL);
    assert_eq!(errno(c!(epoll_wait(near.as_raw_fd(), events, 1, -1))), libc::EINVAL);
}

fn epoll_gains_an_entry(stage: Stage) {
    let (epoll, ready) = (new_epoll(), EventFd::from_value(1).unwrap());
    let theirs = Epoll(epoll.0.try_clone().unwrap());
    let adder = stage
        .later(move || theirs.add(&ready, EpollEvent::new(EpollFlags::EPOLLIN, 9)).map(|()| ready));
    assert_eq!(next_event(&epoll, -1), Some(9));
    adder.join().unwrap().unwrap();
}

/// Whatever watched the instance must not keep open the next file to have its number.
#[test]
fn a_pipe_that_takes_the_number_of_an_epoll_instance_still_closes() {
    child::run(|| {
        roam(1, || {
            let (old, other, (mut reader, writer)) = (new_epoll(), new_epoll(), pipe());
            assert_eq!(next_event(&old, MILLIS), None);
            c!(dup2(writer.as_raw_fd(), old.0.as_raw_fd())).unwrap();
            drop(writer);
            assert_eq!(next_event(&other, MILLIS), None);
            drop(old);
            assert_eq!(reader.read(&mut [0]).unwrap(), 0);
        });
    })
    .assert_success();
}

/// The kernel would refuse the shared file long before the end if the instances were nested in the
/// carrier's. The threads are anchored, so one that blocked would stop the others.
#[test]
fn hundreds_of_event_loops_share_a_file_and_a_carrier() {
    child::run(|| {
        roam(1, || {
            let shared: &'static EventFd = Box::leak(Box::new(EventFd::new().unwrap()));
            let run = move || {
                let epoll = new_epoll();
                assert_eq!(next_event(&epoll, 1), None);
                epoll.add(shared, EpollEvent::new(EpollFlags::EPOLLIN, 1)).unwrap();
                next_event(&epoll, -1)
            };
            let loops: Vec<_> = (0..600).map(|_| anchored(run)).collect();
            thread::sleep(TIMEOUT);
            loops.iter().for_each(|it| until_waiting(it.thread()));
            shared.write(1).unwrap();
            assert!(loops.into_iter().all(|it| it.join().unwrap() == Some(1)));
        });
    })
    .assert_success();
}

fn eventfd(stage: Stage) {
    let (counter, mut value) = (EventFd::new().unwrap(), 0);
    let fd = counter.as_raw_fd();
    stage.later(move || c!(eventfd_write(fd, 5)));
    assert_eq!(counter.read().unwrap(), 5);
    stage.later(move || c!(eventfd_write(fd, 6)));
    assert_eq!((c!(eventfd_read(fd, &mut value)).unwrap(), value), (0, 6));
    assert_eq!(errno(c!(read(fd, (&raw mut value).cast(), 7))), libc::EINVAL);
    c!(fcntl(fd, libc::F_SETFL, libc::O_NONBLOCK)).unwrap();
    assert_eq!(errno(c!(eventfd_read(fd, &mut value))), libc::EAGAIN);
}

fn timerfd(stage: Stage) {
    let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC).unwrap();
    stage.timed(|| {
        timer.set(Expiration::OneShot(TIMEOUT.into()), TimerSetTimeFlags::empty()).unwrap();
        timer.wait().unwrap();
    });
}

unsafe extern "C" {
    fn __read_chk(fd: c_int, buf: *mut c_void, len: usize, room: usize) -> isize;
    fn __recv_chk(fd: c_int, buf: *mut c_void, len: usize, room: usize, flags: c_int) -> isize;
    fn __recvfrom_chk(
        fd: c_int,
        buf: *mut c_void,
        len: usize,
        room: usize,
        flags: c_int,
        peer: *mut libc::sockaddr,
        size: *mut libc::socklen_t,
    ) -> isize;
    fn __poll_chk(entries: *mut pollfd, count: libc::nfds_t, timeout: c_int, room: usize) -> c_int;
    fn __ppoll_chk(
        entries: *mut pollfd,
        count: libc::nfds_t,
        time: *const timespec,
        mask: *const sigset_t,
        room: usize,
    ) -> c_int;
}

const FORMS: usize = 5;

/// Waits for a byte in one of the fortified forms. It says that it has room for `room` of them.
fn checked(form: usize, fd: RawFd, room: usize) -> isize {
    let (mut byte, mut entry) = (0_u8, pollfd { fd, events: POLLIN, revents: 0 });
    let (buf, entries) = ((&raw mut byte).cast(), room * size_of::<pollfd>());
    // SAFETY: there is one byte, and one entry.
    unsafe {
        match form {
            0 => __read_chk(fd, buf, 1, room),
            1 => __recv_chk(fd, buf, 1, room, 0),
            2 => __recvfrom_chk(fd, buf, 1, room, 0, null_mut(), null_mut()),
            3 => __poll_chk(&mut entry, 1, -1, entries) as isize,
            _ => __ppoll_chk(&mut entry, 1, null(), null(), entries) as isize,
        }
    }
}

fn fortified(stage: Stage) {
    for form in 0..FORMS {
        let (near, mut far) = UnixStream::pair().unwrap();
        stage.later(move || far.write_all(b"!"));
        assert_eq!(checked(form, near.as_raw_fd(), 1), 1);
    }
}

#[test]
fn the_fortified_forms_keep_their_checks() {
    for form in 0..FORMS {
        let outcome = child::run_with_env(&[("FORM", &form.to_string())], || {
            roam(1, || {
                let (near, _) = UnixStream::pair().unwrap();
                checked(std::env::var("FORM").unwrap().parse().unwrap(), near.as_raw_fd(), 0);
            });
        });
        outcome.assert_aborted("buffer overflow detected");
    }
}

#[test]
fn waiting_for_children_leaves_the_descriptors_to_the_program() {
    child::run(|| {
        roam(1, || {
            let (input, feeder) = io::pipe().unwrap();
            let open = || std::fs::read_dir("/proc/self/fd").unwrap().count();
            let start = |_| {
                let mut cat = std::process::Command::new("cat");
                let mut child = cat.stdin(input.try_clone().unwrap()).spawn().unwrap();
                anchored(move || child.wait().unwrap().success())
            };
            let (before, waiters) = (open(), (0..40).map(start).collect::<Vec<_>>());
            waiters.iter().for_each(|waiter| until_waiting(waiter.thread()));
            let taken = open().saturating_sub(before);
            drop(feeder);
            assert!(waiters.into_iter().all(|waiter| waiter.join().unwrap()));
            assert!(taken < 16, "{taken} descriptors");
        });
    })
    .assert_success();
}

#[test]
fn no_wait_calls_the_global_allocator() {
    roam(1, || {
        let ((mut near, mut far), epoll) = (UnixStream::pair().unwrap(), new_epoll());
        let mut entries = [pollfd { fd: near.as_raw_fd(), events: POLLIN, revents: 0 }; 100];
        let (mut set, none, bytes) = (set_of(&[near.as_raw_fd()]), null_mut(), vec![0; 1 << 20]);
        let mut child = std::process::Command::new("sleep").arg("0.2").spawn().unwrap();
        let reader =
            Stage::Roaming.later(move || far.read_exact(&mut vec![0; 2 << 20]).map(|()| far));
        crate::held_allocator::without_allocating(|| {
            assert!(near.write_vectored(&[io::IoSlice::new(&bytes); 2]).is_ok());
            assert!(child.wait().is_ok());
            for count in [1, 2, 100] {
                assert!(c!(poll(entries.as_mut_ptr(), count, 1)).is_ok());
            }
            assert!(c!(pselect(1024, set.as_mut_ptr().cast(), none, none, &TIME, null())).is_ok());
            assert_eq!(next_event(&epoll, 1), None);
        });
        reader.join().unwrap().unwrap();
    });
}
