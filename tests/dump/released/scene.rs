//! A program with one thread in each kind of wait, which builds with every release of the crate.
//!
//! `version-1.json` is what [`report`] gave with 0.1.0, with paths made relative and each backtrace
//! cut down to its frames in this file. It has this file's line numbers, so keep them as they are.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parkway::net::unix::UnixStream;
use parkway::sync::{Mutex, mpsc};
use parkway::thread::{self, Builder, State, Thread};
use parkway::{Runtime, task};
use serde_json::{Value, json};

const HOUR: Duration = Duration::from_secs(3600);

fn named(name: &str) -> Builder {
    Builder::new().name(name.into())
}

fn until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "the scene was never set");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[inline(never)]
fn idle() {
    loop {
        thread::park();
    }
}

/// Starts a thread, and returns once it is waiting.
fn start(runtime: &Runtime, builder: Builder, body: impl FnOnce() + Send + 'static) -> Thread {
    let thread = runtime.run(|| builder.spawn(body)).unwrap().thread().clone();
    until(|| matches!(thread.state(), State::Parked | State::Pinned));
    thread
}

/// Returns a dump and a runtime's metrics. The threads are left as they are, for ever.
pub fn report() -> Value {
    static LOCK: Mutex<()> = Mutex::new(());
    static FORKED: AtomicBool = AtomicBool::new(false);
    let runtime = Runtime::builder().carriers(1).roaming(false).watchdog(None).build().unwrap();
    let runtime: &Runtime = Box::leak(Box::new(runtime));
    let (socket, peer) = UnixStream::pair().unwrap();
    let (sender, receiver) = mpsc::channel::<()>();
    std::mem::forget((peer, sender));

    let woken = start(runtime, named("woken"), thread::park);
    start(runtime, named("deadlocked"), || drop((LOCK.lock(), LOCK.lock())));
    start(runtime, named("reader"), move || _ = (&socket).read(&mut [0]));
    start(runtime, named("receiver"), move || _ = receiver.recv());
    start(runtime, named("joiner"), || _ = named("joined").spawn(idle).unwrap().join());
    start(runtime, named("owner"), || {
        drop(task::Builder::new().name("naps".into()).each(|scope| {
            scope.fork_with(named("subtask"), || {
                FORKED.store(true, SeqCst);
                thread::sleep_interruptibly(HOUR)
            });
        }));
    });
    until(|| FORKED.load(SeqCst));
    start(runtime, named("pinned"), || {
        named("unstarted").spawn(|| ()).unwrap();
        parkway::pinned(idle);
    });
    woken.unpark();

    let elsewhere = Runtime::builder().carriers(1).build().unwrap();
    start(Box::leak(Box::new(elsewhere)), named("roaming").roaming(true), idle);
    let (handle, handles) = std::sync::mpsc::channel();
    let body = move || handle.send(thread::current()).map(|()| idle());
    std::thread::Builder::new().name("plain".into()).spawn(body).unwrap();
    let plain = handles.recv().unwrap();
    until(|| plain.state() == State::Pinned);

    json!({"metrics": runtime.metrics(), "dump": parkway::dump()})
}
