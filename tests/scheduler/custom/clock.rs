//! A scheduler that supplies the clock, turned by hand.

use std::io::{ErrorKind, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parkway::net::unix::UnixStream;
use parkway::sync::{Condvar, Mutex, RwLock, Select, Semaphore, mpsc};
use parkway::thread::{self, JoinHandle};
use parkway::{Clock, Runnable, Scheduler, task};

use crate::Manual;
use crate::limit::{HOUR, limited, ms};

const NANOSECOND: Duration = Duration::from_nanos(1);

#[derive(Default)]
struct Timed {
    manual: Manual,
    clock: Clock,
}

impl Scheduler for Timed {
    fn execute(&self, runnable: Runnable) {
        self.manual.execute(runnable);
    }

    fn clock(&self) -> Option<Clock> {
        Some(self.clock.clone())
    }
}

impl Timed {
    /// Starts a thread, and runs all threads until they wait.
    fn start<T: Send + 'static>(
        self: &Arc<Self>,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let handle = thread::Builder::new().scheduler(self.clone()).spawn(body).unwrap();
        self.settle();
        handle
    }

    fn settle(&self) {
        while self.manual.len() > 0 {
            self.manual.step();
        }
    }

    fn advance(&self, span: Duration) {
        self.clock.advance(span);
        self.settle();
    }
}

fn with_clock(body: impl FnOnce(Arc<Timed>) + Send + 'static) {
    limited(|| body(Arc::default()));
}

fn endless() -> Result<(), thread::Interrupted> {
    thread::sleep_interruptibly(Duration::MAX)
}

/// Each lasts an hour, and returns whether it ended as a timeout should.
const TIMED_WAITS: [fn() -> bool; 15] = [
    || (thread::sleep(HOUR), true).1,
    || (thread::sleep_until(thread::now() + HOUR), true).1,
    || thread::sleep_interruptibly(HOUR).is_ok(),
    || (thread::park_timeout(HOUR), true).1,
    || thread::spawn(endless).join_timeout(HOUR).is_err_and(|it| (it.thread().interrupt(), true).1),
    || {
        let mutex = Mutex::new(());
        (mutex.lock(), mutex.lock_timeout(HOUR)).1.is_err()
    },
    || {
        let lock = RwLock::new(());
        (lock.read(), lock.write_timeout(HOUR)).1.is_err()
    },
    || Condvar::new().wait_timeout(Mutex::new(()).lock().unwrap(), HOUR).unwrap().1.timed_out(),
    || Semaphore::new(0).acquire_timeout(HOUR).is_none(),
    || mpsc::channel::<()>().1.recv_timeout(HOUR) == Err(mpsc::RecvTimeoutError::Timeout),
    || Select::new().recv(&mpsc::channel::<()>().1, drop).wait_timeout(HOUR).is_none(),
    || task::timeout(HOUR, || thread::sleep_interruptibly(2 * HOUR)).is_err(),
    || {
        task::timeout_at(thread::now() + HOUR, || UnixStream::pair().unwrap().0.read(&mut [0]))
            .is_err()
    },
    || task::timeout(2 * HOUR, || thread::sleep_interruptibly(HOUR)) == Ok(Ok(())),
    || {
        matches!(
            task::Builder::new().timeout(HOUR).try_join((endless, endless)),
            Err(task::Error::TimedOut)
        )
    },
];

#[test]
fn each_timed_wait_ends_at_the_very_nanosecond_and_leaves_no_alarm() {
    for (number, wait) in TIMED_WAITS.into_iter().enumerate() {
        with_clock(move |timed| {
            timed.advance(ms(7));
            let start = timed.clock.now();
            let handle = timed.start(move || (thread::now(), wait(), thread::now()));
            assert_eq!(timed.clock.next_deadline(), Some(start + HOUR), "wait {number}");
            timed.advance(HOUR - NANOSECOND);
            assert!(!handle.is_finished(), "wait {number}");
            timed.advance(NANOSECOND);
            assert!(handle.is_finished(), "wait {number}");
            assert_eq!(handle.join().unwrap(), (start, true, start + HOUR), "wait {number}");
            assert_eq!(timed.clock.next_deadline(), None, "wait {number}");
        });
    }
}

#[test]
fn real_time_ends_no_wait_and_an_early_wake_takes_its_alarm_away() {
    with_clock(|timed| {
        let handle = timed.start(|| thread::sleep_interruptibly(NANOSECOND));
        std::thread::sleep(ms(20));
        assert_eq!((timed.manual.len(), timed.clock.elapsed()), (0, Duration::ZERO));
        handle.thread().interrupt();
        timed.settle();
        assert!(handle.join().unwrap().is_err() && timed.clock.next_deadline().is_none());
    });
}

#[test]
fn sleepers_wake_by_deadline_and_then_in_the_order_they_came() {
    with_clock(|timed| {
        let (log, woken) = std::sync::mpsc::channel();
        for (name, nanoseconds) in [('d', 3), ('b', 2), ('a', 1), ('c', 2), ('e', 4)] {
            let log = log.clone();
            timed.start(move || (thread::sleep(nanoseconds * NANOSECOND), log.send(name)));
        }
        timed.advance(3 * NANOSECOND);
        assert_eq!(String::from_iter(woken.try_iter()), "abcd");
        timed.advance(Duration::MAX);
        assert_eq!(String::from_iter(woken.try_iter()), "e");
    });
}

#[test]
fn it_never_goes_back_or_overflows_and_for_ever_is_no_deadline() {
    with_clock(|timed| {
        let (start, handle) = (timed.clock.now(), timed.start(endless));
        assert_eq!(timed.clock.next_deadline(), None);
        timed.clock.advance_to(start + HOUR);
        timed.clock.advance_to(start);
        assert_eq!(timed.clock.elapsed(), HOUR);
        (0..2).for_each(|_| timed.advance(Duration::MAX));
        assert!(timed.clock.now() > start + 292 * 365 * 24 * HOUR && !handle.is_finished());
        handle.thread().interrupt();
        timed.settle();
    });
}

#[test]
fn a_computation_sees_its_limit_pass() {
    with_clock(|timed| {
        let clock = timed.clock.clone();
        let mut seen = Vec::new();
        let handle = timed.start(move || {
            let compute = || {
                for _ in 0..3 {
                    seen.push(thread::is_interrupted());
                    clock.advance(HOUR / 2);
                }
            };
            (task::timeout(HOUR, compute).is_err(), seen)
        });
        assert_eq!(handle.join().unwrap(), (true, vec![false, false, true]));
    });
}

#[test]
fn the_timeout_of_a_socket_is_in_real_time_even_inside_a_limit() {
    with_clock(|timed| {
        let handle = timed.start(|| {
            let (mut socket, _peer) = UnixStream::pair().unwrap();
            socket.set_read_timeout(Some(ms(5))).unwrap();
            task::timeout(NANOSECOND, || socket.read(&mut [0]).unwrap_err().kind())
        });
        assert_eq!(timed.manual.finish(handle), Ok(ErrorKind::WouldBlock));
    });
}

#[test]
fn a_pinned_wait_takes_real_time_and_moves_the_clock_to_its_deadline() {
    let waits: [fn(); 4] = [
        || parkway::pinned(|| thread::sleep(ms(3))),
        || parkway::blocking(|| thread::sleep(ms(3))),
        || {
            let mutex = Mutex::new(());
            assert!(parkway::pinned(|| (mutex.lock(), mutex.lock_timeout(ms(3))).1.is_err()));
        },
        || {
            let mutex = Mutex::new(());
            let twice = || drop((mutex.lock(), mutex.lock_interruptibly()));
            assert!(task::timeout(ms(3), || parkway::pinned(twice)).is_err());
        },
    ];
    for wait in waits {
        with_clock(move |timed| {
            let start = Instant::now();
            timed.manual.finish(timed.start(wait));
            assert_eq!((start.elapsed() >= ms(3), timed.clock.elapsed()), (true, ms(3)));
        });
    }
}

#[test]
fn a_subtask_on_another_clock_is_cancelled_by_its_owners() {
    with_clock(|timed| {
        let other = Arc::<Timed>::default();
        other.advance(2 * HOUR);
        let builder = thread::Builder::new().scheduler(other.clone());
        let owner = timed.start(|| {
            task::Builder::new().timeout(HOUR).all(|scope| scope.fork_with(builder, endless))
        });
        other.settle();
        assert_eq!((timed.manual.len(), other.clock.next_deadline()), (0, None));
        timed.advance(HOUR);
        other.settle();
        assert!(matches!(timed.manual.finish(owner), Err(task::Error::TimedOut)));
    });
}

/// In a child, since a dump holds up the wakes of the threads that other tests turn by hand.
#[test]
fn a_dump_counts_the_time_left_on_the_threads_clock() {
    crate::child::run(|| {
        let timed = Arc::<Timed>::default();
        let handle = timed.start(|| thread::sleep(HOUR));
        timed.advance(HOUR / 4);
        let line = format!("#{} sleeps, 2700.0s left", handle.thread().id().as_u64());
        let text = format!("{:#}", parkway::dump());
        timed.advance(HOUR);
        assert!(text.contains(&line), "{text}");
    })
    .assert_success();
}

#[test]
fn any_other_thread_reads_real_time() {
    crate::limit::everywhere(|| {
        let readings = [Instant::now(), thread::now(), Instant::now()];
        assert!(readings.is_sorted());
    });
}
