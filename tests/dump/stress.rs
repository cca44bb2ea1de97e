//! Dumps against threads that keep parking and waking.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parkway::sync::{Mutex, mpsc};
use parkway::{dump, thread};

use crate::limit::{hog_until, with_runtimes};

const DUMPS: usize = 150;

/// Each thread holds one lock at a time, and so they never deadlock. But seen at different moments,
/// two of them often wait for each other.
fn take_turns(locks: &[Mutex<()>; 2], mut side: usize) {
    for _ in 0..2 {
        let _guard = locks[side].lock();
        thread::yield_now();
        side = 1 - side;
    }
}

#[test]
fn dumps_in_a_loop_lose_no_wake_up_and_invent_no_deadlock() {
    with_runtimes(2, |runtime| {
        let (stop, locks) = (AtomicBool::new(false), [Mutex::new(()), Mutex::new(())]);
        let (ping, pinged) = mpsc::sync_channel::<()>(0);
        let works: [&(dyn Fn() + Sync); 7] = [
            &|| take_turns(&locks, 0),
            &|| take_turns(&locks, 1),
            &|| take_turns(&locks, 0),
            &|| thread::spawn(thread::yield_now).join().unwrap(),
            &|| thread::sleep(Duration::from_micros(20)),
            &|| parkway::pinned(|| thread::sleep(Duration::from_micros(1))),
            &|| ping.send(()).unwrap(),
        ];
        let rounds: [AtomicU64; 7] = Default::default();
        let observe = || {
            for _ in 0..DUMPS {
                let before = rounds.each_ref().map(|count| count.load(SeqCst));
                let dump = dump();
                assert!(dump.deadlocks().is_empty(), "{dump}");
                hog_until(|| rounds.iter().zip(before).all(|(now, then)| now.load(SeqCst) > then));
            }
        };
        let ponger = std::thread::spawn(move || pinged.iter().count());
        std::thread::scope(|os| {
            let _stops = crate::limit::on_drop(|| stop.store(true, SeqCst));
            let (runtime, stop) = (&runtime, &stop);
            for (work, count) in works.into_iter().zip(&rounds) {
                os.spawn(move || {
                    runtime.run(|| {
                        while !stop.load(SeqCst) {
                            work();
                            count.fetch_add(1, SeqCst);
                            thread::yield_now();
                        }
                    });
                });
            }
            let second = os.spawn(observe);
            observe();
            second.join().unwrap();
        });
        drop(ping);
        assert_eq!(ponger.join().unwrap() as u64, rounds[6].load(SeqCst));
    });
}
