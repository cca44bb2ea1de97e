//! The workloads, and what every Rust peer's version of them shares.

use std::fs;
use std::time::{Duration, Instant};

use clap::ValueEnum;

/// How many threads yield, contend for the mutex, or send to one.
pub const CROWD: u64 = 100;
/// How many threads are spawned at a time, or sleep on timers.
pub const BATCH: u64 = 1000;
/// A thread yields with the mutex held once in this many times.
pub const HOLD_EVERY: u64 = 64;
/// The capacity of the channel that a crowd sends to.
pub const ROOM: usize = 16;
pub const NAP: Duration = Duration::from_millis(1);
pub const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    Switch,
    Yield,
    Spawn,
    Pingpong,
    Mutex,
    FanIn,
    Skynet,
    SkynetChannels,
    Timer,
    SleepersTime,
    Sleepers,
    #[value(name = "http-100")]
    Http100,
    #[value(name = "http-10000")]
    Http10000,
}

impl Workload {
    /// How many operations, threads or connections, and the unit of the reading.
    pub fn size_and_unit(self) -> (u64, &'static str) {
        match self {
            Self::Switch => (20_000_000, "ns"),
            Self::Yield => (2_000_000, "ns"),
            Self::Spawn | Self::Pingpong | Self::FanIn => (500_000, "ns"),
            Self::Mutex => (2_000_000, "ns"),
            Self::Skynet | Self::SleepersTime => (1_000_000, "ms"),
            Self::SkynetChannels => (100_000, "ms"),
            Self::Timer => (200, "µs"),
            Self::Sleepers => (1_000_000, "bytes"),
            Self::Http100 => (100, "µs"),
            Self::Http10000 => (10_000, "µs"),
        }
    }

    pub fn is_http(self) -> bool {
        matches!(self, Self::Http100 | Self::Http10000)
    }

    /// The sleepers are measured on cold memory.
    pub fn warms_up(self) -> bool {
        !matches!(self, Self::Sleepers | Self::SleepersTime)
    }
}

/// The name by which the command line knows a value.
pub fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("none is skipped").get_name().to_owned()
}

pub struct Stopwatch(Instant);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn nanos_each(self, operations: u64) -> f64 {
        self.0.elapsed().as_secs_f64() * 1e9 / operations as f64
    }

    pub fn millis(self) -> f64 {
        self.0.elapsed().as_secs_f64() * 1e3
    }
}

/// Checks that `total` is the sum of the numbers below `count`.
pub fn check_sum(total: u64, count: u64) {
    assert_eq!(total, count * (count - 1) / 2);
}

/// The 99th percentile of how late the naps ended, in microseconds.
pub fn late_tail(mut naps: Vec<Duration>) -> f64 {
    naps.sort_unstable();
    assert!(naps[0] >= NAP, "a sleep ended early");
    (naps[naps.len() * 99 / 100] - NAP).as_secs_f64() * 1e6
}

/// Resident memory and page tables, in bytes.
pub fn footprint() -> f64 {
    let status: String = fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let kibibytes = |field: &str| -> Option<f64> {
        status.split(field).nth(1)?.split_whitespace().next()?.parse().ok()
    };
    ["VmRSS:", "VmPTE:"]
        .map(|field| kibibytes(field).expect("Linux reports it"))
        .iter()
        .sum::<f64>()
        * 1024.0
}

/// Counts HTTP requests that have no body, however they are split over reads.
#[derive(Default)]
pub struct Requests {
    last_four: u32,
}

impl Requests {
    pub fn ending_in(&mut self, bytes: &[u8]) -> usize {
        let ends = |&&byte: &&u8| {
            self.last_four = self.last_four << 8 | u32::from(byte);
            self.last_four == u32::from_be_bytes(*b"\r\n\r\n")
        };
        bytes.iter().filter(ends).count()
    }
}
