//! Carriers that have nothing to do stay asleep.

use std::io::Read;
use std::time::{Duration, Instant};

use parkway::sync::mpsc;
use parkway::thread;

use crate::limit::{HOUR, ms, runtime};
use crate::{Manual, child, socket_pair, usage};

#[test]
fn an_idle_process_uses_no_cpu_and_has_no_tick() {
    child::run(|| {
        let manual = Manual::new();
        manual.builder().spawn(|| thread::sleep(HOUR)).unwrap();
        manual.step();
        let runtimes = [false, true].map(|roaming| runtime(3, roaming));
        for runtime in &runtimes {
            runtime.run(|| {
                (0..100).for_each(|_| _ = thread::spawn(|| thread::sleep(ms(1))));
                thread::spawn(thread::park);
                thread::spawn(|| thread::sleep(HOUR));
                let (_near, mut far) = socket_pair();
                thread::spawn(move || (far.read(&mut [0]), _near));
            });
        }
        // Memory is first given back, at a step a second.
        let (start, mut since, mut last) = (Instant::now(), Instant::now(), (0, 0));
        while since.elapsed() < ms(2500) {
            assert!(start.elapsed() < Duration::from_secs(30), "it never went quiet");
            let now = (usage::sleeps(), usage::cpu_ticks());
            if std::mem::replace(&mut last, now) != now {
                since = Instant::now();
            }
            std::thread::sleep(ms(50));
        }
        std::mem::forget(runtimes);
    })
    .assert_success();
}

#[test]
fn a_ping_pong_pair_wakes_no_other_carrier_for_each_message() {
    const ROUND_TRIPS: usize = 5_000;
    /// Leaves out the looks of the watcher and the monitor, which go by the clock.
    fn sleeps_during_a_rally() -> usize {
        let ((ping, pings), (pong, pongs)) = (mpsc::channel(), mpsc::channel());
        let echo = thread::spawn(move || pings.iter().for_each(|()| pong.send(()).unwrap()));
        let (before, start) = (usage::sleeps(), Instant::now());
        thread::spawn(move || {
            (0..ROUND_TRIPS).for_each(|_| (ping.send(()).unwrap(), pongs.recv().unwrap()).1);
        });
        echo.join().unwrap();
        (usage::sleeps() - before).saturating_sub(start.elapsed().as_micros() as usize / 500)
    }
    child::run(|| {
        for roaming in [false, true] {
            // If the machine is loaded the two may start on different carriers.
            let mut tries = Vec::new();
            let quiet = (0..10).any(|_| {
                tries.push(runtime(3, roaming).run(sleeps_during_a_rally));
                tries.last().unwrap() < &(ROUND_TRIPS / 10)
            });
            assert!(quiet, "{tries:?}");
        }
    })
    .assert_success();
}
