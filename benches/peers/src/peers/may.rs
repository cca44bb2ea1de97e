//! may, with a stack pool that holds a whole batch. It has no bounded channel.

#[path = "blocking.rs"]
mod workloads;

use may::coroutine::{JoinHandle, sleep, yield_now};
use may::net::{TcpListener, TcpStream};
use may::sync::spsc::channel as pair_channel;
use may::sync::{Barrier, Mutex, mpsc};

use super::Run;
use crate::workload::BATCH;

pub fn start(carriers: usize) -> Run {
    may::config().set_workers(carriers).set_pool_capacity(2 * BATCH as usize);
    Box::new(|workload, size| spawn(move || workloads::run(workload, size)).join().unwrap())
}

/// `Peer::runs` leaves out the workloads that need this.
fn sync_channel(_: usize) -> (mpsc::Sender<u64>, mpsc::Receiver<u64>) {
    unreachable!("may has no bounded channel")
}

fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    // SAFETY: the workloads use no thread-local, and little stack.
    unsafe { may::coroutine::spawn(body) }
}
