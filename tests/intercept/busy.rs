//! A connection that is read often is not asked about each time, and still follows every change.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{mem, ptr};

use libc::{EAGAIN, ECANCELED, EINTR, SA_RESTART, SYS_dup3, SYS_ioctl, SYS_setsockopt};
use parkway::thread;
use socket2::SockRef;

use crate::child;
use crate::stage::{Stage, TIMEOUT, anchored, errno, roam, tcp_pair, unmounts};

thread_local!(static QUESTIONS: Cell<u32> = const { Cell::new(0) });

/// Counts the calls, of which each careful wait makes one.
#[unsafe(no_mangle)]
unsafe extern "C" fn getsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    size: *mut u32,
) -> c_int {
    QUESTIONS.set(QUESTIONS.get() + 1);
    // SAFETY: the caller owes this function what it owes the kernel.
    unsafe { libc::syscall(libc::SYS_getsockopt, fd, level, name, value, size) as c_int }
}

/// Waits briefly for a byte. Returns whether the read asked the kernel anything.
fn trade(mut near: &TcpStream, mut far: &TcpStream) -> bool {
    far.set_nodelay(true).unwrap();
    // A fresh budget, so that the writer starts only when the read waits.
    thread::yield_now();
    thread::scope(|scope| {
        let before = QUESTIONS.get();
        scope.spawn(|| far.write_all(b"!").unwrap());
        assert_eq!(near.read(&mut [0; 8]).unwrap(), 1);
        QUESTIONS.get() != before
    })
}

fn make_busy(near: &TcpStream, far: &TcpStream) {
    while (0..5).any(|_| trade(near, far)) {}
}

fn set_unseen(socket: &TcpStream, nonblocking: bool) {
    c!(syscall(SYS_ioctl, socket.as_raw_fd(), libc::FIONBIO, &c_int::from(nonblocking))).unwrap();
}

/// In a process of its own, where no other test takes a number or changes a mode.
fn with_busy_pair(body: fn(TcpStream, TcpStream)) {
    child::run(|| beside_quiet_waits(body)).assert_success();
}

fn beside_quiet_waits(body: fn(TcpStream, TcpStream)) {
    roam(1, move || {
        // No spare runs it or its children, so they run only while it waits.
        let busy = anchored(move || {
            let ((near, far), (quiet, end)) = (tcp_pair(), UnixStream::pair().unwrap());
            thread::scope(|scope| {
                // Beside these waits, one of 10 ms is brief, which even an emulator can manage.
                (0..400).for_each(|_| _ = scope.spawn(|| (&quiet).read(&mut [0]).unwrap()));
                let _end = end;
                make_busy(&near, &far);
                body(near, far);
            });
        });
        busy.join().unwrap();
    });
}

#[test]
fn a_flag_that_is_set_through_libc_counts_without_a_wait() {
    with_busy_pair(|near, far| {
        let duplicate = near.try_clone().unwrap();
        let by_ioctl = |on| duplicate.set_nonblocking(on).unwrap();
        let by_fcntl = |on| SockRef::from(&duplicate).set_nonblocking(on).unwrap();
        for set in [&by_ioctl as &dyn Fn(bool), &by_fcntl] {
            set(true);
            assert_eq!(unmounts(|| errno((&near).read(&mut [0; 8]))), (false, EAGAIN));
            set(false);
            make_busy(&near, &far);
        }
    });
}

#[test]
fn a_number_that_is_replaced_through_libc_is_read_without_a_wait() {
    with_busy_pair(|mut near, _far| {
        let _old = near.try_clone().unwrap();
        let (new, mut far) = tcp_pair();
        far.write_all(b"new").unwrap();
        new.peek(&mut [0]).unwrap();
        c!(dup2(new.as_raw_fd(), near.as_raw_fd())).unwrap();
        assert_eq!(unmounts(|| near.read(&mut [0; 8]).unwrap()), (false, 3));
        make_busy(&near, &far);
    });
}

#[test]
fn a_number_that_is_closed_and_duplicated_again_is_asked_about() {
    with_busy_pair(|near, far| {
        let (copy, number) = (near.try_clone().unwrap(), near.as_raw_fd());
        drop(near);
        let again = c!(fcntl(copy.as_raw_fd(), libc::F_DUPFD_CLOEXEC, number)).unwrap();
        assert_eq!(again as c_int, number);
        // SAFETY: the descriptor is new.
        assert!(trade(&unsafe { TcpStream::from_raw_fd(number) }, &far));
    });
}

#[test]
fn a_timeout_that_is_set_through_libc_counts_and_the_connection_is_busy_again() {
    with_busy_pair(|mut near, far| {
        near.set_read_timeout(Some(TIMEOUT)).unwrap();
        assert_eq!(errno(Stage::Roaming.timed(|| near.read(&mut [0; 8]))), EAGAIN);
        near.set_read_timeout(Some(1000 * TIMEOUT)).unwrap();
        make_busy(&near, &far);
    });
}

#[test]
fn a_flag_that_is_set_during_a_read_does_not_end_it() {
    with_busy_pair(|mut near, mut far| {
        let duplicate = near.try_clone().unwrap();
        thread::yield_now();
        thread::spawn(move || {
            duplicate.set_nonblocking(true).unwrap();
            thread::sleep(TIMEOUT);
            far.write_all(b"late").unwrap();
        });
        assert_eq!(near.read(&mut [0; 8]).unwrap(), 4);
    });
}

#[test]
fn a_flag_that_is_set_unseen_counts_and_ends_the_trust() {
    with_busy_pair(|mut near, far| {
        set_unseen(&near, true);
        assert_eq!(errno(near.read(&mut [0; 8])), EAGAIN);
        assert_eq!(unmounts(|| errno(near.read(&mut [0; 8]))), (false, EAGAIN));
        set_unseen(&near, false);
        assert!((0..5).all(|_| trade(&near, &far)));
    });
}

#[test]
fn a_flag_that_is_set_unseen_counts_although_data_keeps_coming() {
    with_busy_pair(|mut near, mut far| {
        thread::spawn(move || {
            while far.write_all(b"!").is_ok() {
                thread::sleep(TIMEOUT / 100)
            }
        });
        set_unseen(&near, true);
        assert_eq!(errno(io::copy(&mut near, &mut io::sink())), EAGAIN);
    });
}

#[test]
fn two_readers_that_move_between_carriers_lose_nothing() {
    roam(2, || {
        let (near, far) = tcp_pair();
        let echo = || io::copy(&mut &near, &mut &near).unwrap();
        thread::scope(|scope| {
            let echoes = [scope.spawn(echo), scope.spawn(echo)];
            for byte in (0..=u8::MAX).cycle().take(2000) {
                let mut back = [0; 8];
                (&far).write_all(&[byte]).unwrap();
                assert_eq!(((&far).read(&mut back).unwrap(), back[0]), (1, byte));
            }
            far.shutdown(Shutdown::Write).unwrap();
            assert_eq!(echoes.map(|echo| echo.join().unwrap()).iter().sum::<u64>(), 2000);
        });
    });
}

#[test]
fn a_timeout_that_is_set_unseen_counts_in_full() {
    with_busy_pair(|mut near, _far| {
        let time = libc::timeval { tv_sec: 0, tv_usec: TIMEOUT.as_micros() as _ };
        let (fd, size) = (near.as_raw_fd(), size_of_val(&time));
        c!(syscall(SYS_setsockopt, fd, libc::SOL_SOCKET, libc::SO_RCVTIMEO, &time, size)).unwrap();
        let start = Instant::now();
        assert_eq!(errno(near.read(&mut [0; 8])), EAGAIN);
        assert!(start.elapsed() >= TIMEOUT);
    });
}

#[test]
fn a_number_that_is_replaced_unseen_gives_the_new_sockets_data() {
    with_busy_pair(|mut near, mut old_far| {
        let _old = near.try_clone().unwrap();
        let (new, mut far) = tcp_pair();
        c!(syscall(SYS_dup3, new.as_raw_fd(), near.as_raw_fd(), libc::O_CLOEXEC)).unwrap();
        far.write_all(b"new").unwrap();
        assert_eq!(near.read(&mut [0; 8]).unwrap(), 3);
        old_far.write_all(b"older").unwrap();
        make_busy(&near, &far);
    });
}

#[test]
fn a_long_wait_ends_with_its_data_and_the_connection_is_busy_again() {
    with_busy_pair(|mut near, far| {
        let mut writer = far.try_clone().unwrap();
        Stage::Roaming.later(move || writer.write_all(b"late"));
        assert_eq!(near.read(&mut [0; 8]).unwrap(), 4);
        make_busy(&near, &far);
    });
}

#[test]
fn the_end_that_came_with_the_last_bytes_is_read() {
    with_busy_pair(|mut near, mut far| {
        far.write_all(b"last").unwrap();
        far.shutdown(Shutdown::Write).unwrap();
        assert_eq!([(); 2].map(|()| near.read(&mut [0; 8]).unwrap()), [4, 0]);
        assert_eq!(unmounts(|| near.read(&mut [0; 8]).unwrap()), (false, 0));
    });
}

#[test]
fn an_interrupt_ends_the_wait_but_hides_no_data() {
    with_busy_pair(|mut near, mut far| {
        far.write_all(b"here").unwrap();
        near.peek(&mut [0]).unwrap();
        thread::current().interrupt();
        assert_eq!(near.read(&mut [0; 8]).unwrap(), 4);
        assert_eq!(errno(near.read(&mut [0; 8])), ECANCELED);
    });
}

#[test]
fn a_time_limit_that_has_passed_hides_no_data() {
    with_busy_pair(|mut near, mut far| {
        far.write_all(b"here").unwrap();
        near.peek(&mut [0]).unwrap();
        let read = parkway::task::timeout(Duration::ZERO, || near.read(&mut [0; 8]).unwrap());
        assert_eq!(read.ok(), Some(4));
    });
}

#[test]
fn a_handler_ends_or_restarts_the_read_as_the_kernel_would() {
    extern "C" fn ignore(_: c_int) {}

    with_busy_pair(|near, far| {
        let long = Some(1000 * TIMEOUT);
        for (flags, timeout, expected) in
            [(0, None, Err(EINTR)), (SA_RESTART, None, Ok(1)), (SA_RESTART, long, Err(EINTR))]
        {
            // SAFETY: zeroes are a valid action, and the other call has no precondition.
            let (mut action, me): (libc::sigaction, _) =
                unsafe { (mem::zeroed(), libc::pthread_self()) };
            (action.sa_sigaction, action.sa_flags) = (ignore as *const () as usize, flags);
            c!(sigaction(libc::SIGUSR1, &action, ptr::null_mut())).unwrap();
            near.set_read_timeout(timeout).unwrap();
            make_busy(&near, &far);
            thread::yield_now();
            thread::scope(|scope| {
                scope.spawn(|| {
                    assert_eq!(c!(pthread_kill(me, libc::SIGUSR1)).unwrap(), 0);
                    thread::sleep(TIMEOUT);
                    expected.map(|_| (&far).write_all(b"!").unwrap())
                });
                assert_eq!(
                    (&near).read(&mut [0; 8]).map_err(|error| errno::<()>(Err(error))),
                    expected
                );
            });
        }
    });
}
