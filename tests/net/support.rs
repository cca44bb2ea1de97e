//! What the tests of sockets share.

use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, process};

use parkway::Runtime;
use parkway::net::{TcpListener, TcpStream};
use parkway::thread::{self, State, Thread};
use socket2::SockRef;

use crate::bounded::{on_carriers, on_os_thread};

pub const LOOPBACK: &str = "127.0.0.1:0";
/// Usually long enough for another thread to start waiting. No test fails if it is not.
pub const MOMENT: Duration = Duration::from_millis(10);

/// On one carrier, where a call that blocked it would hang the test; on two, roaming, kept on
/// one of them, and sharing its thread-locals; and on an OS thread.
pub fn everywhere(body: fn()) {
    on_carriers(1, body);
    on_carriers(2, body);
    // SAFETY: no test keeps a thread-local borrowed or set across a call that may switch.
    let sharing = unsafe { Runtime::builder().share_thread_locals() };
    for builder in [Runtime::builder().roaming(false), sharing] {
        on_os_thread(move || builder.carriers(2).build().unwrap().run(body));
    }
    on_os_thread(body);
}

#[track_caller]
pub fn kind<T: Debug>(result: io::Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

/// The kernel counts a timeout in ticks of up to 10 ms, so std's may be that much early.
#[track_caller]
pub fn assert_times_out<T: Debug>(timeout: Duration, call: impl FnOnce() -> io::Result<T>) {
    let start = Instant::now();
    assert_eq!(kind(call()), ErrorKind::WouldBlock);
    assert!(start.elapsed() + Duration::from_millis(10) >= timeout, "{:?}", start.elapsed());
}

pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

/// More than two sockets hold after [`shrink_buffers`].
pub const FLOOD: usize = 2 << 20;

pub fn shrink_buffers(socket: &impl AsFd) {
    SockRef::from(socket).set_send_buffer_size(64 << 10).unwrap();
    SockRef::from(socket).set_recv_buffer_size(128 << 10).unwrap();
}

pub fn tcp_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind(LOOPBACK).unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (client, listener.accept().unwrap().0)
}

pub fn until_parked(thread: &Thread) {
    while thread.state() != State::Parked {
        thread::sleep(Duration::from_micros(200));
    }
}

/// A path for a Unix socket, which is removed on drop.
pub struct SocketPath(pub PathBuf);

impl SocketPath {
    pub fn new() -> Self {
        Self(env::temp_dir().join(unique_name()))
    }
}

impl Drop for SocketPath {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub fn unique_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("parkway-{}-{}", process::id(), NEXT.fetch_add(1, Relaxed))
}
