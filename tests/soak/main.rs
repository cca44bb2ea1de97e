//! Mixes parks, timers, interrupts, locks, channels and sockets on every kind of thread, round
//! after round and with dumps taken throughout, and checks that the totals agree.
//!
//! | Variable | Default |
//! |---|---|
//! | `PARKWAY_SOAK_SEED` | 1. It decides what each thread does; the kernel decides how they overlap. |
//! | `PARKWAY_SOAK_SECONDS` | 1, for each number of carriers |
//! | `PARKWAY_SOAK_CARRIERS` | 1, then 2, then 8 |

#[path = "../common/limit.rs"]
mod limit;
#[path = "../common/usage.rs"]
mod usage;

mod acts;
mod pool;
mod round;
mod world;

use std::env;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use limit::{limited, runtime, until};

/// A runtime lasts for up to this many rounds, so that shutting down is soaked too.
const MOST_ROUNDS: u32 = 20;

fn variable(name: &str) -> Option<u64> {
    let text: String = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name}={text:?}: expected a whole number")))
}

fn soak(seed: u64, carriers: usize, length: Duration) {
    let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
    let (mut rounds, mut acts): (u64, u64) = (0, 0);
    let _failure = limit::on_drop(|| {
        if std::thread::panicking() {
            eprintln!("failed with PARKWAY_SOAK_SEED={seed} PARKWAY_SOAK_CARRIERS={carriers}");
        }
    });
    while rounds == 0 || start.elapsed() < length {
        // After a failure a drop would wait for ever.
        let runtime = Arc::new(runtime(carriers, true));
        let kept = std::mem::ManuallyDrop::new(runtime.clone());
        for _ in 0..random.u32(1..=MOST_ROUNDS) {
            acts += round::play(runtime.clone(), random.u64(..));
            rounds += 1;
            if start.elapsed() >= length {
                break;
            }
        }
        limited(move || drop((runtime, std::mem::ManuallyDrop::into_inner(kept))));
    }
    let resident: usize = usage::bytes("VmRSS") >> 20;
    println!("seed {seed}, {carriers} carriers: {rounds} rounds, {acts} acts, {resident} MiB");
}

/// Takes dumps in a loop during `body`. A wake-up that one lost would stop a round.
fn while_dumping(body: impl FnOnce()) {
    let done = AtomicBool::new(false);
    let take_dumps = || {
        let (mut dumps, mut threads): (usize, usize) = (0, 0);
        while !done.load(SeqCst) {
            let start = Instant::now();
            let dump: parkway::Dump = parkway::dump();
            assert!(dump.deadlocks().is_empty(), "{dump}");
            assert!(dump.to_string().starts_with("parkway dump: "));
            (dumps, threads) = (dumps + 1, threads + dump.thread_count());
            // The races that need both cores get their turn too.
            std::thread::sleep(start.elapsed().min(Duration::from_millis(20)));
        }
        println!("{dumps} dumps, of {threads} threads in all");
        threads
    };
    std::thread::scope(|scope| {
        let (dumper, stop) = (scope.spawn(take_dumps), limit::on_drop(|| done.store(true, SeqCst)));
        body();
        drop(stop);
        assert!(dumper.join().unwrap() > 0, "no dump saw a thread");
    });
}

#[test]
fn the_totals_agree() {
    let seed: u64 = variable("PARKWAY_SOAK_SEED").unwrap_or(1);
    let length = Duration::from_secs(variable("PARKWAY_SOAK_SECONDS").unwrap_or(1));
    let counts: Vec<u64> = variable("PARKWAY_SOAK_CARRIERS").map_or(vec![1, 2, 8], |one| vec![one]);

    // This starts the background thread of custom schedulers, which stays.
    let pool = pool::Pool::new(1);
    pool.builder().spawn(|| ()).unwrap().join().unwrap();
    drop(pool);
    // So does the default runtime, to which the children of OS threads go.
    parkway::thread::spawn(|| ()).join().unwrap();
    let descriptors: usize = usage::descriptors();
    while_dumping(|| counts.into_iter().for_each(|carriers| soak(seed, carriers as usize, length)));
    until(|| usage::descriptors() == descriptors);
}
