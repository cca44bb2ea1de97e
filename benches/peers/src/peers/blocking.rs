//! The workloads in plain blocking code, over whichever runtime the parent module names.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::{Barrier, JoinHandle, Mutex, TcpListener, TcpStream, sleep, spawn, yield_now};
use super::{pair_channel, sync_channel};
use crate::workload::*;

pub fn run(workload: Workload, size: u64) -> f64 {
    let stopwatch = Stopwatch::start();
    match workload {
        Workload::Yield => {
            let yielder = move |index: u64| {
                (0..size / CROWD).for_each(|_| yield_now());
                index
            };
            join_all(spawn_all(CROWD, yielder));
        }
        Workload::Spawn => (0..size / BATCH).for_each(|_| join_all(spawn_all(BATCH, black_box))),
        Workload::Pingpong => pingpong(size),
        Workload::Mutex => contend(size),
        Workload::FanIn => fan_in(size),
        Workload::SkynetChannels => {
            check_sum(answering_subtree(0, size), size);
            return stopwatch.millis();
        }
        Workload::Skynet => {
            check_sum(subtree(0, size), size);
            return stopwatch.millis();
        }
        Workload::SleepersTime => {
            let sleeper = |index: u64| {
                sleep(Duration::from_secs(1));
                index
            };
            join_all(spawn_all(size, sleeper));
            return stopwatch.millis();
        }
        Workload::Sleepers => return bytes_each(size),
        Workload::Timer => {
            let nappers =
                spawn_all(BATCH, move |_| (0..size).map(|_| nap()).collect::<Vec<Duration>>());
            let naps: Vec<Vec<Duration>> =
                nappers.into_iter().map(|napper| napper.join().unwrap()).collect();
            return late_tail(naps.concat());
        }
        Workload::Http100 | Workload::Http10000 => serve().expect("the server failed"),
        Workload::Switch => unreachable!("it needs no runtime"),
    }
    stopwatch.nanos_each(size)
}

fn spawn_all<T: Send + 'static>(
    count: u64,
    body: impl Fn(u64) -> T + Clone + Send + 'static,
) -> Vec<JoinHandle<T>> {
    let start = |index: u64| {
        let body = body.clone();
        spawn(move || body(index))
    };
    (0..count).map(start).collect()
}

fn total(handles: Vec<JoinHandle<u64>>) -> u64 {
    handles.into_iter().map(|handle| handle.join().unwrap()).sum()
}

/// Each thread must return its index.
fn join_all(handles: Vec<JoinHandle<u64>>) {
    let count = handles.len() as u64;
    check_sum(total(handles), count);
}

fn pingpong(trips: u64) {
    let ((there, requests), (back, replies)) = (pair_channel(), pair_channel());
    let partner = spawn(move || {
        for _ in 0..trips {
            let ball: u64 = requests.recv().unwrap();
            back.send(ball + 1).unwrap();
        }
    });
    let last: u64 = (0..trips).fold(0, |ball, _| {
        there.send(ball).unwrap();
        replies.recv().unwrap()
    });
    assert_eq!(last, trips);
    partner.join().unwrap();
}

fn contend(locks: u64) {
    let counter = Arc::new(Mutex::new(0_u64));
    let shared = Arc::clone(&counter);
    join_all(spawn_all(CROWD, move |index| {
        for turn in 1..=locks / CROWD {
            let mut count = shared.lock().unwrap();
            *count += 1;
            if turn % HOLD_EVERY == 0 {
                yield_now();
            }
        }
        index
    }));
    assert_eq!(*counter.lock().unwrap(), locks);
}

fn fan_in(messages: u64) {
    let (sender, receiver) = sync_channel(ROOM);
    let each: u64 = messages / CROWD;
    spawn_all(CROWD, move |index| {
        (index * each..(index + 1) * each).for_each(|number| sender.send(number).unwrap())
    });
    check_sum(receiver.iter().sum(), messages);
}

fn answering_subtree(first: u64, leaves: u64) -> u64 {
    let each @ 1.. = leaves / 10 else { return first };
    let (sender, receiver) = sync_channel(10);
    for child in 0..10 {
        let sender = sender.clone();
        spawn(move || sender.send(answering_subtree(first + child * each, each)).unwrap());
    }
    receiver.iter().take(10).sum()
}

fn subtree(first: u64, leaves: u64) -> u64 {
    match leaves / 10 {
        0 => first,
        each => total(spawn_all(10, move |child| subtree(first + child * each, each))),
    }
}

fn bytes_each(count: u64) -> f64 {
    static WAITING: AtomicU64 = AtomicU64::new(0);
    let (gate, before) = (Arc::new(Barrier::new(count as usize + 1)), footprint());
    let shared = Arc::clone(&gate);
    let sleepers = spawn_all(count, move |index| {
        WAITING.fetch_add(1, Relaxed);
        shared.wait();
        index
    });
    while WAITING.load(Relaxed) < count {
        sleep(NAP);
    }
    sleep(100 * NAP);
    let grown: f64 = footprint() - before;
    gate.wait();
    join_all(sleepers);
    grown / count as f64
}

fn nap() -> Duration {
    let start = Instant::now();
    sleep(NAP);
    start.elapsed()
}

fn serve() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?.port());
    loop {
        let (stream, _) = listener.accept()?;
        spawn(move || converse(stream));
    }
}

fn converse(mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut requests, mut buffer) = (Requests::default(), [0_u8; 1024]);
    loop {
        match stream.read(&mut buffer)? {
            0 => return Ok(()),
            length => (0..requests.ending_in(&buffer[..length]))
                .try_for_each(|_| stream.write_all(RESPONSE))?,
        }
    }
}
