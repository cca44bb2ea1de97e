//! Waiting for a socket or a timer, and being woken, never calls the global allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{ErrorKind, Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parkway::{Runtime, thread};

use crate::bounded::on_os_thread;
use crate::child;
use crate::support::{kind, tcp_pair};

#[global_allocator]
static GLOBAL: Counting = Counting;

/// The id of an OS thread, and how often it has called the allocator since that was set.
static WATCHED: AtomicUsize = AtomicUsize::new(0);
static CALLS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

fn os_thread_id() -> usize {
    // SAFETY: the call takes no arguments.
    unsafe { libc::syscall(libc::SYS_gettid) as usize }
}

fn count() {
    let watched = WATCHED.load(Relaxed);
    if watched != 0 && watched == os_thread_id() {
        CALLS.fetch_add(1, Relaxed);
    }
}

// SAFETY: each method is the system allocator's.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count();
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count();
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn a_carrier_polls_and_fires_timers_without_the_allocator() {
    fn converse() {
        let (mut client, server) = tcp_pair();
        let server = std::net::TcpStream::from(server);
        std::thread::spawn(move || std::io::copy(&mut &server, &mut &server));
        // The first wait registers the socket, which may allocate.
        client.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
        assert_eq!(kind(client.read(&mut [0])), ErrorKind::WouldBlock);
        client.set_read_timeout(Some(Duration::from_secs(60))).unwrap();

        WATCHED.store(os_thread_id(), Relaxed);
        for _ in 0..100 {
            client.write_all(b"a").unwrap();
            assert_eq!(client.read(&mut [0; 8]).unwrap(), 1);
            thread::sleep(Duration::from_micros(50));
        }
        assert_eq!(CALLS.load(Relaxed), 0);
        WATCHED.store(os_thread_id(), Relaxed);
        drop(std::hint::black_box(Box::new(1)));
        assert_ne!(CALLS.load(Relaxed), 0);
    }

    let runtime = || Runtime::builder().carriers(1).roaming(false).build().unwrap();
    child::run(|| on_os_thread(move || runtime().run(converse))).assert_success();
}
