//! Timeouts, interrupts and disconnects, raced against the operations that they cut short.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use parkway::sync::mpmc::{self, Receiver, SendError, Sender, TrySendError};
use parkway::sync::{Condvar, Mutex, RwLock, Select, Semaphore};
use parkway::thread::{self, Thread, sleep, yield_now};

use crate::harness::{Count, Threads, join_all, leak, run};

fn brief(random: &mut Rng) -> Duration {
    Duration::from_micros(random.u64(..60))
}

/// Runs `work` on `count` threads, each with its own seed, and interrupts them at random.
fn harassed<T: Send + 'static>(
    threads: &Threads,
    count: usize,
    work: impl FnOnce(usize, &mut Rng) -> T + Clone + Send + 'static,
) -> Vec<T> {
    let ((enrol, enrolled), done) = (mpmc::channel(), leak(AtomicBool::new(false)));
    let workers = threads.fork(count, move |index| {
        enrol.send(thread::current()).unwrap();
        work(index, &mut Rng::with_seed(index as u64))
    });
    let victims: Vec<Thread> = enrolled.iter().take(count).collect();
    let harasser = threads.spawn(move || {
        let mut random = Rng::with_seed(99);
        while !done.load(Relaxed) {
            victims[random.usize(..count)].interrupt();
            sleep(brief(&mut random));
        }
    });
    let results: Vec<T> = join_all(workers);
    done.store(true, Relaxed);
    harasser.join();
    results
}

/// Gives the message back if it was not sent.
fn send_somehow<T>(senders: &[Sender<T>; 2], message: T, random: &mut Rng) -> Option<T> {
    let (sender, way) = (&senders[random.usize(..2)], random.u8(..5));
    thread::clear_interrupt();
    match way {
        0 => sender.try_send(message).err().map(|error| match error {
            TrySendError::Full(message) | TrySendError::Disconnected(message) => message,
        }),
        1 => sender.send_timeout(message, brief(random)).err().map(|error| error.into_inner()),
        2 => sender.send_interruptibly(message).err().map(|error| error.into_inner()),
        _ => {
            let mut unsent = Some(message);
            let select = Select::new().send(sender, &mut unsent, Result::err);
            let refused = match way {
                3 => select.wait_timeout(brief(random)),
                _ => select.wait_interruptibly().ok(),
            };
            refused.flatten().map(|SendError(message)| message).or(unsent)
        }
    }
}

fn recv_somehow<T>(receivers: &[Receiver<T>; 2], random: &mut Rng) -> Option<T> {
    let receiver = &receivers[random.usize(..2)];
    let either = || Select::new().recv(&receivers[0], Result::ok).recv(&receivers[1], Result::ok);
    thread::clear_interrupt();
    match random.u8(..5) {
        0 => receiver.try_recv().ok(),
        1 => receiver.recv_timeout(brief(random)).ok(),
        2 => receiver.recv_interruptibly().ok()?.ok(),
        3 => either().wait_timeout(brief(random))?,
        _ => either().wait_interruptibly().ok()?,
    }
}

cases! {
    fn every_message_is_received_or_given_back_once(threads) {
        for bound in [0, 1] {
            let (first, second) = (mpmc::sync_channel(bound), mpmc::sync_channel(bound));
            let (senders, receivers) = leak(([first.0, second.0], [first.1, second.1]));
            let mut seen: Vec<usize> = harassed(threads, 6, move |me, random| {
                let step = |n| match me {
                    0..3 => send_somehow(senders, me * 400 + n, random),
                    _ => recv_somehow(receivers, random),
                };
                (0..400).filter_map(step).collect::<Vec<_>>()
            })
            .concat();
            seen.extend(receivers.iter().flat_map(Receiver::try_iter));
            seen.sort();
            assert!(seen.into_iter().eq(0..1200));
        }
    }

    fn a_send_that_races_a_disconnect_has_one_outcome(threads) {
        for round in 0..60 {
            let ((sender, receiver), drops) = (mpmc::sync_channel(round % 2), Count::new());
            let senders = threads.fork(2, move |_| {
                (0..).take_while(|_| sender.send(drops.token()).is_ok()).count()
            });
            let received = receiver.iter().take(round % 7).count();
            drop(receiver);
            let sent: usize = join_all(senders).iter().sum();
            assert!((received..=received + round % 2).contains(&sent));
            assert_eq!(drops.get(), sent + 2);
        }
    }

    fn locks_stay_exclusive_and_end_up_free(threads) {
        let (mutex, lock, semaphore) = leak((Mutex::new(0), RwLock::new(0), Semaphore::new(2)));
        let writes = harassed(threads, 6, move |_, random| {
            let bump = |value: &mut usize| {
                let before = *value;
                yield_now();
                *value = before + 1;
                1
            };
            let check = |value: &usize| {
                let before = *value;
                yield_now();
                assert_eq!(*std::hint::black_box(value), before);
                0
            };
            let step = |_| {
                thread::clear_interrupt();
                match random.u8(..10) {
                    0 => Some(bump(&mut mutex.lock().unwrap())),
                    1 => Some(bump(&mut *mutex.lock_timeout(brief(random)).ok()?)),
                    2 => Some(bump(&mut mutex.lock_interruptibly().ok()?.unwrap())),
                    3 => Some(bump(&mut lock.write().unwrap())),
                    4 => Some(bump(&mut *lock.write_timeout(brief(random)).ok()?)),
                    5 => Some(bump(&mut lock.write_interruptibly().ok()?.unwrap())),
                    6 => Some(check(&*lock.read_timeout(brief(random)).ok()?)),
                    7 => Some(check(&lock.read_interruptibly().ok()?.unwrap())),
                    8 => semaphore.acquire_timeout(brief(random)).map(|_permit| check(&0)),
                    _ => semaphore.acquire_interruptibly().ok().map(|_permit| check(&0)),
                }
            };
            (0..300).filter_map(step).sum::<usize>()
        });
        assert_eq!(*mutex.try_lock().unwrap() + *lock.try_write().unwrap(), writes.iter().sum());
        assert_eq!(semaphore.available_permits(), 2);
    }

    fn a_notification_is_not_spent_on_a_waiter_that_times_out(threads) {
        let mut random = Rng::with_seed(1);
        for _ in 0..40 {
            let ((waiting, condvar), timeout) = (leak((Mutex::new(0), Condvar::new())), brief(&mut random));
            let start = |timeout, count| {
                let waiter = threads.spawn(move || {
                    let mut waiting = waiting.lock().unwrap();
                    *waiting += 1;
                    !condvar.wait_timeout(waiting, timeout).unwrap().1.timed_out()
                });
                while *waiting.lock().unwrap() != count {
                    yield_now();
                }
                waiter
            };
            let (hasty, patient) = (start(timeout * 5, 1), start(Duration::MAX, 2));
            condvar.notify_one();
            if hasty.join() {
                condvar.notify_one();
            }
            assert!(patient.join());
        }
    }
}
