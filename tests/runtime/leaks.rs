//! What is taken is given back.

use std::hint::black_box;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

use parkway::net::unix::UnixStream;
use parkway::sync::Barrier;
use parkway::thread;

use crate::limit::{Kind, ms, until};
use crate::{child, usage};

/// Uses a timer, a poller and the blocking pool.
fn use_everything() {
    let (mut near, mut far) = UnixStream::pair().unwrap();
    thread::spawn(move || {
        thread::sleep(Duration::from_micros(1));
        far.write_all(&[parkway::blocking(|| 1)]).unwrap();
    });
    near.read_exact(&mut [0]).unwrap();
}

#[test]
fn thousands_of_runtimes_leak_no_descriptors_mappings_or_os_threads() {
    // One arena, so that the allocator's own mappings do not depend on how threads overlap.
    child::run_with_env(&[("MALLOC_ARENA_MAX", "1")], || {
        let cycle = |round: usize| {
            let runtime = Kind::ALL[round % 3].runtime(1 + round % 2);
            match round % 4 {
                0 => runtime.run(use_everything),
                1 => runtime.shutdown_timeout(Duration::MAX).unwrap(),
                _ => drop(runtime.spawn(|| ())),
            }
        };
        let (descriptors, os_threads) = (usage::descriptors(), usage::os_threads());
        (0..100).for_each(cycle);
        let (mappings, memory) = (usage::mappings(), usage::bytes("VmRSS"));
        let rounds: usize = if child::is_emulated() { 200 } else { 2000 };
        (0..rounds).for_each(cycle);

        assert_eq!(usage::descriptors(), descriptors);
        until(|| usage::os_threads() == os_threads);
        // glibc keeps the stacks of a few OS threads.
        assert!(usage::mappings() <= mappings + 16, "{mappings} to {}", usage::mappings());
        let growth: usize = usage::bytes("VmRSS").saturating_sub(memory);
        assert!(growth < 1 << 20 || child::is_emulated(), "{growth} bytes");
    })
    .assert_success();
}

#[test]
fn memory_goes_back_within_seconds_of_a_burst() {
    const THREADS: usize = 1000;
    const DEPTH: usize = 96 << 10;
    #[inline(never)]
    fn go_deep() -> usize {
        black_box(&mut [1_u8; DEPTH]).as_ptr().addr()
    }
    use Kind::*;
    for (kind, stays_busy) in [(Roaming, false), (Roaming, true), (Sharing, false), (Sharing, true)]
    {
        child::run(|| {
            let runtime = kind.runtime(2);
            runtime.run(|| ());
            let before: usize = usage::bytes("VmRSS");
            let deepest = std::sync::Mutex::new(Vec::new());
            // The process's figure would include an emulator's own memory.
            let held = || match child::is_emulated() {
                true => {
                    DEPTH
                        * deepest
                            .lock()
                            .unwrap()
                            .iter()
                            .filter(|&&at| usage::is_resident(at))
                            .count()
                }
                false => usage::bytes("VmRSS").saturating_sub(before),
            };
            let all = Barrier::new(THREADS);
            let deep = || {
                let address = go_deep();
                deepest.lock().unwrap().push(address);
                assert!(!all.wait().is_leader() || held() > THREADS * DEPTH / 2);
                all.wait();
            };
            // QEMU keeps memory of its own for each page of address space that has been mapped.
            let size: usize = if child::is_emulated() { 256 << 10 } else { 2 << 20 };
            let builders = (0..THREADS).map(|_| thread::Builder::new().stack_size(size));
            runtime.run(|| {
                thread::scope(|scope| {
                    builders.for_each(|one| drop(one.spawn_scoped(scope, deep).unwrap()))
                });
            });
            let start = Instant::now();
            while held() > THREADS * DEPTH / 16 {
                assert!(start.elapsed() < Duration::from_secs(20), "{} bytes are held", held());
                if stays_busy {
                    runtime.run(|| ());
                }
                std::thread::sleep(ms(20));
            }
        })
        .assert_success();
    }
}
