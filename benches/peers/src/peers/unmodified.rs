//! std's own threads, locks, channels and sockets, inside `parkway::run`.

#[path = "blocking.rs"]
mod workloads;

use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Barrier, Mutex};
use std::thread::{JoinHandle, sleep, spawn, yield_now};

use anyhow::ensure;

use super::Run;

pub fn start(carriers: usize) -> anyhow::Result<Run> {
    ensure!(cfg!(feature = "unmodified"), "this peer needs `--features unmodified`");
    parkway::Runtime::builder().carriers(carriers).build_global()?;
    Ok(Box::new(|workload, size| parkway::run(|| workloads::run(workload, size))))
}

fn pair_channel() -> (SyncSender<u64>, Receiver<u64>) {
    sync_channel(1)
}
