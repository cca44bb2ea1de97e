//! Carriers that have nothing to do stay asleep.

use std::io::Read;
use std::time::{Duration, Instant};

use parkway::sync::mpsc;
use parkway::thread;

use crate::limit::{HOUR, Kind, ms, runtime};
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

/// `tests/roaming` has the same for threads that roam.
#[test]
fn a_ping_pong_pair_wakes_no_other_carrier_for_each_message() {
    const ROUND_TRIPS: usize = 5_000;
    type Job = Box<dyn FnOnce() + Send>;
    child::run(|| {
        for runtime in Kind::STAYING.map(|kind| kind.runtime(3)) {
            // Of four threads on three carriers, two share one.
            let mut players = [(); 4].map(|()| {
                let ((hire, jobs), (tell, told)) = (mpsc::channel::<Job>(), mpsc::channel());
                let player = runtime.spawn(move || {
                    tell.send(thread::current().carrier()).unwrap();
                    jobs.iter().take(1).for_each(|job| job());
                });
                (told.recv().unwrap(), hire, player)
            });
            players.sort_by_key(|(carrier, ..)| *carrier);
            let pair = players.windows(2).find(|pair| pair[0].0 == pair[1].0).unwrap();

            let ((ping, pings), (pong, pongs)) = (mpsc::channel(), mpsc::channel());
            let (before, start) = (usage::sleeps(), Instant::now());
            let rally = move |_| (ping.send(()).unwrap(), pongs.recv().unwrap()).1;
            pair[0].1.send(Box::new(|| (0..ROUND_TRIPS).for_each(rally))).unwrap();
            pair[1]
                .1
                .send(Box::new(move || pings.iter().for_each(|()| _ = pong.send(()))))
                .unwrap();
            players
                .into_iter()
                .for_each(|(_, hire, player)| (drop(hire), player.join().unwrap()).1);
            // The watcher and the monitor look by the clock, however few the messages.
            let (sleeps, looks) = (usage::sleeps() - before, start.elapsed().as_micros() / 500);
            assert!(sleeps < ROUND_TRIPS / 10 + looks as usize, "{sleeps} sleeps");
        }
    })
    .assert_success();
}
