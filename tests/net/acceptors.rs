//! Many threads in `accept` on one listener.

use std::io::Read;
use std::net;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parkway::net::{Shutdown, TcpListener, TcpStream};
use parkway::{Runtime, thread};
use socket2::SockRef;

use crate::bounded::{on_carriers, on_os_thread};
use crate::support::{LOOPBACK, MOMENT, everywhere, until_parked};

fn both_kinds() -> [TcpListener; 2] {
    [TcpListener::bind(LOOPBACK).unwrap(), net::TcpListener::bind(LOOPBACK).unwrap().into()]
}

/// The first thread to run after an arrival sees how many others are queued behind it.
#[test]
fn one_connection_does_not_wake_them_all() {
    const ACCEPTORS: usize = 100;

    let runtime = || Runtime::builder().carriers(1).roaming(false).build().unwrap();
    on_os_thread(move || {
        runtime().run(|| {
            for listener in both_kinds() {
                let address = listener.local_addr().unwrap();
                thread::scope(|scope| {
                    let accept = || listener.accept().map(|_| parkway::Metrics::current().unwrap());
                    let acceptors = [(); ACCEPTORS].map(|()| scope.spawn(accept));
                    acceptors.iter().for_each(|acceptor| until_parked(acceptor.thread()));
                    for _ in 0..ACCEPTORS {
                        assert_eq!(TcpStream::connect(address).unwrap().read(&mut [0]).unwrap(), 0);
                    }
                    for acceptor in acceptors {
                        let queued = acceptor.join().unwrap().unwrap().queued;
                        assert!(queued < 5, "{queued} threads were woken");
                    }
                });
            }
        })
    });
}

#[test]
fn those_that_leave_do_not_strand_the_rest() {
    on_carriers(2, || {
        for listener in both_kinds() {
            let address = listener.local_addr().unwrap();
            thread::scope(|scope| {
                let start = |()| {
                    let acceptor = scope.spawn(|| listener.accept().is_ok());
                    until_parked(acceptor.thread());
                    acceptor
                };
                let [first, second, rest @ ..] = [(); 10].map(start);
                for acceptor in [first, second] {
                    acceptor.thread().interrupt();
                    assert!(!acceptor.join().unwrap());
                }
                let _burst = [(); 8].map(|()| net::TcpStream::connect(address).unwrap());
                assert!(rest.into_iter().all(|acceptor| acceptor.join().unwrap()));
            });
        }
    });
}

#[test]
fn a_shutdown_ends_every_wait() {
    everywhere(|| {
        for listener in both_kinds() {
            thread::scope(|scope| {
                let acceptors = [(); 10].map(|()| scope.spawn(|| listener.accept().unwrap_err()));
                acceptors.iter().for_each(|acceptor| until_parked(acceptor.thread()));
                SockRef::from(&listener).shutdown(Shutdown::Both).unwrap();
            });
        }
    });
}

#[test]
fn none_depends_on_a_thread_whose_carrier_is_taken() {
    on_os_thread(|| {
        let listener = Arc::new(TcpListener::bind(LOOPBACK).unwrap());
        let [taken, free] = [false, true]
            .map(|roams| Runtime::builder().carriers(1).roaming(roams).build().unwrap());
        let [stuck, acceptor] = [&taken, &free].map(|runtime| {
            let listener = listener.clone();
            let acceptor = runtime.spawn(move || listener.accept().is_ok());
            until_parked(acceptor.thread());
            acceptor
        });
        let is_hogging = Arc::new(AtomicBool::new(false));
        let hog = taken.spawn({
            let is_hogging = is_hogging.clone();
            move || {
                is_hogging.store(true, SeqCst);
                while is_hogging.load(SeqCst) {
                    parkway::pinned(std::thread::yield_now);
                }
            }
        });
        while !is_hogging.load(SeqCst) {
            std::thread::yield_now();
        }
        let _client = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        assert!(acceptor.join().unwrap());
        is_hogging.store(false, SeqCst);
        hog.join().unwrap();
        stuck.thread().interrupt();
    });
}

#[test]
fn a_listener_that_is_lent_during_a_wait_still_hears_an_interrupt() {
    on_carriers(1, || {
        let listener = TcpListener::bind(LOOPBACK).unwrap();
        let clone = listener.try_clone().unwrap();
        let acceptor = thread::spawn(move || listener.accept().and_then(|_| listener.accept()));
        until_parked(acceptor.thread());
        let theirs = net::TcpListener::from(OwnedFd::from(clone));
        let _client = TcpStream::connect(theirs.local_addr().unwrap()).unwrap();
        thread::sleep(MOMENT);
        until_parked(acceptor.thread());
        acceptor.thread().interrupt();
        assert!(acceptor.join().unwrap().is_err());
    });
}
