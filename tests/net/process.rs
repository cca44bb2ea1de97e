//! What concerns the whole process: its limits, its signals and its children.

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::pthread::{pthread_kill, pthread_self};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use parkway::net::unix::{UnixDatagram, UnixStream};
use parkway::net::{TcpListener, TcpStream, UdpSocket};
use parkway::{Runtime, thread};

use crate::bounded::on_carriers;
use crate::child;
use crate::support::{LOOPBACK, kind, tcp_pair, until_parked};

/// Leaves room for no new descriptor, even if the runtime closes one, until the result is called.
fn use_up_descriptors() -> impl FnOnce() {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, 3, hard).unwrap();
    move || setrlimit(Resource::RLIMIT_NOFILE, soft, hard).unwrap()
}

#[test]
fn with_no_descriptors_left_accept_fails_as_stds_does_and_then_recovers() {
    child::run(|| {
        on_carriers(1, || {
            let listener = TcpListener::bind(LOOPBACK).unwrap();
            let twin = std::net::TcpListener::from(listener.try_clone().unwrap());
            let address = listener.local_addr().unwrap();
            let client = TcpStream::connect(address).unwrap();
            let make_room = use_up_descriptors();
            assert_eq!(twin.accept().unwrap_err().raw_os_error(), Some(libc::EMFILE));
            assert_eq!(listener.accept().unwrap_err().raw_os_error(), Some(libc::EMFILE));
            assert_eq!(TcpStream::connect(address).unwrap_err().raw_os_error(), Some(libc::EMFILE));
            make_room();
            assert_eq!(listener.accept().unwrap().1, client.local_addr().unwrap());

            let (private, make_room) = (TcpListener::bind(LOOPBACK).unwrap(), use_up_descriptors());
            for idle in [listener, private] {
                assert_eq!(idle.accept().unwrap_err().raw_os_error(), Some(libc::EMFILE));
            }
            make_room();
        })
    })
    .assert_success();
}

#[test]
fn a_poller_that_cannot_be_made_names_the_limit() {
    child::run(|| {
        let (mut near, _far) = UnixStream::pair().unwrap();
        near.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
        let make_room = use_up_descriptors();
        for error in [near.read(&mut [0]).unwrap_err(), Runtime::builder().build().unwrap_err()] {
            assert!(error.to_string().contains("RLIMIT_NOFILE"), "{error}");
        }
        make_room();
        assert_eq!(kind(near.read(&mut [0])), ErrorKind::WouldBlock);
    })
    .assert_success();
}

#[test]
fn signals_neither_shrink_nor_restart_a_timeout() {
    extern "C" fn ignore(_: i32) {}

    child::run(|| {
        let action = SigAction::new(SigHandler::Handler(ignore), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler does nothing.
        unsafe { sigaction(Signal::SIGUSR1, &action) }.unwrap();
        let runtime = Runtime::builder().carriers(1).build().unwrap();
        let carrier = runtime.run(pthread_self);
        let (mut client, mut server) = tcp_pair();
        let reader = runtime.spawn(move || {
            let (timeout, start) = (Duration::from_millis(100), Instant::now());
            server.set_read_timeout(Some(timeout)).unwrap();
            assert_eq!(kind(server.read(&mut [0])), ErrorKind::WouldBlock);
            assert!(start.elapsed() >= timeout);
            server.set_read_timeout(None).unwrap();
            server
        });
        while !reader.is_finished() {
            pthread_kill(carrier, Signal::SIGUSR1).unwrap();
            thread::sleep(Duration::from_micros(200));
        }
        let server = reader.join().unwrap();
        let reader = runtime.spawn(move || server.peek(&mut [0]).unwrap());
        until_parked(reader.thread());
        client.write_all(b"a").unwrap();
        assert_eq!(reader.join().unwrap(), 1);
    })
    .assert_success();
}

#[test]
fn a_broken_pipe_raises_no_signal() {
    child::run(|| {
        // SAFETY: this installs no handler.
        unsafe { nix::sys::signal::signal(Signal::SIGPIPE, SigHandler::SigDfl) }.unwrap();
        let (mut near, _) = UnixStream::pair().unwrap();
        assert_eq!(kind(near.write(b"a")), ErrorKind::BrokenPipe);
        assert_eq!(kind(near.write_vectored(&[io::IoSlice::new(b"a")])), ErrorKind::BrokenPipe);
    })
    .assert_success();
}

#[test]
fn a_child_process_inherits_no_descriptor() {
    fn inherited() -> String {
        String::from_utf8(Command::new("ls").arg("/proc/self/fd").output().unwrap().stdout).unwrap()
    }

    child::run(|| {
        let before = inherited();
        on_carriers(2, move || {
            let (listener, (client, server)) = (TcpListener::bind(LOOPBACK).unwrap(), tcp_pair());
            let _others = (listener.try_clone(), client.try_clone(), UdpSocket::bind(LOOPBACK));
            let _local = (UnixStream::pair(), UnixDatagram::pair());
            let waiter = thread::spawn(move || {
                parkway::io::wait_ready(&server, parkway::io::Interest::Read, None).unwrap()
            });
            until_parked(waiter.thread());
            assert_eq!(inherited(), before);
            (&client).write_all(b"a").unwrap();
        });
    })
    .assert_success();
}

#[test]
fn after_a_fork_sockets_fail_in_the_child_and_work_in_the_parent() {
    child::run(|| {
        let runtime = Runtime::builder().carriers(1).build().unwrap();
        let (mut client, mut server) = tcp_pair();
        server.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
        assert_eq!(runtime.run(|| kind(server.read(&mut [0]))), ErrorKind::WouldBlock);
        server.set_read_timeout(None).unwrap();

        // SAFETY: the child only allocates, which glibc allows there, and makes system calls.
        match unsafe { fork() }.unwrap() {
            ForkResult::Child => {
                let refused = server.read(&mut [0]).is_err_and(|e| e.to_string().contains("fork"));
                // This must not take the socket out of the epoll instance that the parent shares.
                drop(server);
                // SAFETY: it ends the process.
                unsafe { libc::_exit(i32::from(!refused)) }
            }
            ForkResult::Parent { child } => {
                assert_eq!(waitpid(child, None).unwrap(), WaitStatus::Exited(child, 0));
            }
        }
        let reader = runtime.spawn(move || server.read(&mut [0]).unwrap());
        until_parked(reader.thread());
        client.write_all(b"a").unwrap();
        assert_eq!(reader.join().unwrap(), 1);
    })
    .assert_success();
}

#[test]
fn sockets_that_have_waited_leave_nothing_behind() {
    /// How many descriptors are open, and how many entries the epoll instances among them hold.
    fn census() -> (usize, usize) {
        // The monitor opens a file in /proc now and then.
        let lasts =
            |fd: &fs::DirEntry| fs::read_link(fd.path()).is_ok_and(|to| !to.starts_with("/proc"));
        let open: Vec<_> = fs::read_dir("/proc/self/fd").unwrap().flatten().filter(lasts).collect();
        let info = |fd: &fs::DirEntry| Path::new("/proc/self/fdinfo").join(fd.file_name());
        let texts = open.iter().filter_map(|fd| fs::read_to_string(info(fd)).ok());
        (open.len(), texts.map(|text| text.matches("tfd:").count()).sum())
    }

    child::run(|| {
        // A spare has a descriptor of its own.
        crate::single_file::run(
            || Runtime::builder().carriers(1).build().unwrap(),
            || {
                let (client, _server) = tcp_pair();
                client.set_read_timeout(Some(Duration::from_micros(1))).unwrap();
                let before = census();
                for _ in 0..20 {
                    let mut clone = client.try_clone().unwrap();
                    assert_eq!(kind(clone.read(&mut [0])), ErrorKind::WouldBlock);
                    assert_eq!(census(), (before.0 + 1, before.1 + 1));
                }
                assert_eq!(census(), before);
            },
        )
    })
    .assert_success();
}
