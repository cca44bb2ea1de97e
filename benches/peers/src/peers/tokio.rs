//! The workloads as tasks on tokio's multi-thread runtime.

use std::hint::black_box;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::task::{JoinHandle, spawn, yield_now};
use tokio::time::sleep;

use super::Run;
use crate::workload::*;

pub fn start(carriers: usize) -> io::Result<Run> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(carriers)
        .enable_all()
        .build()?;
    Ok(Box::new(move |workload, size| {
        runtime.block_on(runtime.spawn(run(workload, size))).unwrap()
    }))
}

async fn run(workload: Workload, size: u64) -> f64 {
    let stopwatch = Stopwatch::start();
    match workload {
        Workload::Yield => {
            let yielder = |index: u64| async move {
                for _ in 0..size / CROWD {
                    yield_now().await;
                }
                index
            };
            join_all(spawn_all(CROWD, yielder)).await;
        }
        Workload::Spawn => {
            for _ in 0..size / BATCH {
                join_all(spawn_all(BATCH, |index| async move { black_box(index) })).await;
            }
        }
        Workload::Pingpong => pingpong(size).await,
        Workload::Mutex => contend(size).await,
        Workload::FanIn => fan_in(size).await,
        Workload::SkynetChannels => {
            check_sum(answering_subtree(0, size).await, size);
            return stopwatch.millis();
        }
        Workload::Skynet => {
            check_sum(subtree(0, size).await, size);
            return stopwatch.millis();
        }
        Workload::SleepersTime => {
            let sleeper = |index: u64| async move {
                sleep(Duration::from_secs(1)).await;
                index
            };
            join_all(spawn_all(size, sleeper)).await;
            return stopwatch.millis();
        }
        Workload::Sleepers => return bytes_each(size).await,
        Workload::Timer => {
            let mut all: Vec<Vec<Duration>> = Vec::new();
            for napper in spawn_all(BATCH, |_| naps(size)) {
                all.push(napper.await.unwrap());
            }
            return late_tail(all.concat());
        }
        Workload::Http100 | Workload::Http10000 => serve().await.expect("the server failed"),
        Workload::Switch => unreachable!("it needs no runtime"),
    }
    stopwatch.nanos_each(size)
}

fn spawn_all<F: Future<Output: Send> + Send + 'static>(
    count: u64,
    body: impl Fn(u64) -> F,
) -> Vec<JoinHandle<F::Output>> {
    (0..count).map(body).map(spawn).collect()
}

async fn total(handles: Vec<JoinHandle<u64>>) -> u64 {
    let mut total: u64 = 0;
    for handle in handles {
        total += handle.await.unwrap();
    }
    total
}

/// Each task must return its index.
async fn join_all(handles: Vec<JoinHandle<u64>>) {
    let count = handles.len() as u64;
    check_sum(total(handles).await, count);
}

async fn pingpong(trips: u64) {
    let ((there, mut requests), (back, mut replies)) = (mpsc::channel::<u64>(1), mpsc::channel(1));
    let partner = spawn(async move {
        for _ in 0..trips {
            back.send(requests.recv().await.unwrap() + 1).await.unwrap();
        }
    });
    let mut ball: u64 = 0;
    for _ in 0..trips {
        there.send(ball).await.unwrap();
        ball = replies.recv().await.unwrap();
    }
    assert_eq!(ball, trips);
    partner.await.unwrap();
}

async fn contend(locks: u64) {
    let counter = Arc::new(Mutex::new(0_u64));
    let contender = |index: u64| {
        let shared = Arc::clone(&counter);
        async move {
            for turn in 1..=locks / CROWD {
                let mut count = shared.lock().await;
                *count += 1;
                if turn % HOLD_EVERY == 0 {
                    yield_now().await;
                }
            }
            index
        }
    };
    join_all(spawn_all(CROWD, contender)).await;
    assert_eq!(*counter.lock().await, locks);
}

async fn received(mut receiver: mpsc::Receiver<u64>, count: u64) -> u64 {
    let mut total: u64 = 0;
    for _ in 0..count {
        total += receiver.recv().await.unwrap();
    }
    total
}

async fn fan_in(messages: u64) {
    let ((sender, receiver), each) = (mpsc::channel(ROOM), messages / CROWD);
    spawn_all(CROWD, |index| {
        let sender = sender.clone();
        async move {
            for number in index * each..(index + 1) * each {
                sender.send(number).await.unwrap();
            }
        }
    });
    check_sum(received(receiver, messages).await, messages);
}

#[allow(clippy::manual_async_fn, reason = "as for `subtree`")]
fn answering_subtree(first: u64, leaves: u64) -> impl Future<Output = u64> + Send {
    async move {
        let each @ 1.. = leaves / 10 else { return first };
        let (sender, receiver) = mpsc::channel(10);
        for child in 0..10 {
            let (sender, answer) = (sender.clone(), answering_subtree(first + child * each, each));
            spawn(async move { sender.send(answer.await).await.unwrap() });
        }
        received(receiver, 10).await
    }
}

// Spelled out, because the compiler cannot infer that a recursive `async fn` is `Send`.
#[allow(clippy::manual_async_fn)]
fn subtree(first: u64, leaves: u64) -> impl Future<Output = u64> + Send {
    async move {
        match leaves / 10 {
            0 => first,
            each => total(spawn_all(10, |child| subtree(first + child * each, each))).await,
        }
    }
}

async fn bytes_each(count: u64) -> f64 {
    static WAITING: AtomicU64 = AtomicU64::new(0);
    static GATE: Semaphore = Semaphore::const_new(0);
    let before: f64 = footprint();
    let sleepers = spawn_all(count, |index| async move {
        WAITING.fetch_add(1, Relaxed);
        drop(GATE.acquire().await);
        index
    });
    while WAITING.load(Relaxed) < count {
        sleep(NAP).await;
    }
    sleep(100 * NAP).await;
    let grown: f64 = footprint() - before;
    GATE.close();
    join_all(sleepers).await;
    grown / count as f64
}

async fn naps(count: u64) -> Vec<Duration> {
    let mut lengths: Vec<Duration> = Vec::with_capacity(count as usize);
    for _ in 0..count {
        let start = Instant::now();
        sleep(NAP).await;
        lengths.push(start.elapsed());
    }
    lengths
}

async fn serve() -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(i32::MAX as u32)?;
    println!("{}", listener.local_addr()?.port());
    loop {
        spawn(converse(listener.accept().await?.0));
    }
}

async fn converse(mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut requests, mut buffer) = (Requests::default(), [0_u8; 1024]);
    loop {
        let length: usize = stream.read(&mut buffer).await?;
        if length == 0 {
            return Ok(());
        }
        for _ in 0..requests.ending_in(&buffer[..length]) {
            stream.write_all(RESPONSE).await?;
        }
    }
}
