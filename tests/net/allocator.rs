//! Waiting for a socket or a timer, and being woken, never calls the global allocator. Nor does a
//! dump while it keeps a thread from waking.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{ErrorKind, Read, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parkway::{Runtime, thread};

use crate::bounded::on_os_thread;
use crate::child;
use crate::support::{kind, tcp_pair};

#[global_allocator]
static GLOBAL: Counting = Counting;

/// The id of an OS thread, and how often it has called the allocator since that was set.
static WATCHED: AtomicUsize = AtomicUsize::new(0);
static CALLS: AtomicUsize = AtomicUsize::new(0);

/// Once set, each of those calls needs this thread to run, as if it had the allocator's lock.
static LOCK_HOLDER: OnceLock<thread::Thread> = OnceLock::new();
static HOLDER_RUNS: AtomicUsize = AtomicUsize::new(0);

fn wait_for(holder: &thread::Thread) {
    let (runs, start) = (HOLDER_RUNS.load(Relaxed), Instant::now());
    holder.unpark();
    while HOLDER_RUNS.load(Relaxed) == runs || holder.state() != thread::State::Parked {
        if start.elapsed() > Duration::from_secs(20) {
            // An allocator must not unwind.
            std::process::abort();
        }
        std::thread::sleep(Duration::from_micros(20));
    }
}

struct Counting;

fn os_thread_id() -> usize {
    // SAFETY: the call takes no arguments.
    parkway::pinned(|| unsafe { libc::syscall(libc::SYS_gettid) as usize })
}

fn count() {
    let watched = WATCHED.load(Relaxed);
    if watched != 0 && watched == os_thread_id() {
        CALLS.fetch_add(1, Relaxed);
        if let Some(holder) = LOCK_HOLDER.get() {
            wait_for(holder);
        }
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

#[test]
fn a_dump_does_not_allocate_while_it_holds_a_thread() {
    fn dump_beside_the_holder() {
        let holder = thread::spawn(|| {
            while !thread::is_interrupted() {
                HOLDER_RUNS.fetch_add(1, Relaxed);
                thread::park();
            }
        });
        wait_for(holder.thread());
        // The first dump reads the symbols, which takes a great many allocations.
        drop(parkway::dump());
        LOCK_HOLDER.set(holder.thread().clone()).unwrap();
        WATCHED.store(os_thread_id(), Relaxed);
        let dump = parkway::dump();
        WATCHED.store(0, Relaxed);
        assert_ne!(CALLS.load(Relaxed), 0);
        assert!(dump.to_string().contains("waits for an unpark"));
    }

    child::run(dump_beside_the_holder).assert_success();
}
