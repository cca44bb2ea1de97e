//! A scheduler for tests: it runs one thread at a time, and a seed decides which.
//!
//! Threads change over at every call on a lock or a channel, and wherever one parks or yields. Time
//! is simulated, and leaps to the next deadline whenever no thread can run. The same seed gives the
//! same run, as long as nothing outside takes part: a socket, `blocking` or another OS thread.

use std::panic;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use fastrand::Rng;
use parkway::thread::{self, State};
use parkway::{Clock, Runnable, Scheduler};

/// How long a turn takes on the clock. If it took no time, a thread that polls for what a sleeper
/// will do would keep it asleep.
const TURN: Duration = Duration::from_micros(1);
/// With no thread to run and no deadline for this long in real time, the threads are deadlocked.
const PATIENCE: Duration = Duration::from_secs(30);

struct Seeded {
    inbox: mpsc::Sender<Runnable>,
    clock: Clock,
    random: Mutex<Rng>,
}

impl Scheduler for Seeded {
    fn execute(&self, runnable: Runnable) {
        // After a deadlock nobody listens, and the thread is abandoned.
        let _ = self.inbox.send(runnable);
    }

    fn switches_at_every_call(&self) -> bool {
        true
    }

    fn clock(&self) -> Option<Clock> {
        Some(self.clock.clone())
    }

    fn choose(&self, count: usize) -> usize {
        self.random.lock().unwrap().usize(..count)
    }
}

/// A thread's share of the turns. With equal shares, a thread would hardly ever get far ahead of
/// another, and some races need that.
struct Share(usize);

impl Seeded {
    fn share(&self, runnable: &Runnable) -> usize {
        runnable.data(|| Share(1 << self.choose(5))).0
    }

    /// Takes one out by lot.
    fn draw(&self, ready: &mut Vec<Runnable>) -> Runnable {
        let ticket = self.choose(ready.iter().map(|one| self.share(one)).sum());
        let mut passed = 0;
        let winner = ready.iter().position(|one| {
            passed += self.share(one);
            ticket < passed
        });
        ready.swap_remove(winner.expect("the ticket is below the sum"))
    }
}

/// Runs `body` as a virtual thread on the calling OS thread, until it and all its descendants have
/// ended. If it panics or they deadlock, this panics and prints the seed.
pub fn run<T: Send + 'static>(seed: u64, body: impl FnOnce() -> T + Send + 'static) -> T {
    let ((inbox, submitted), clock) = (mpsc::channel(), Clock::new());
    let random = Mutex::new(Rng::with_seed(seed));
    let seeded = Arc::new(Seeded { inbox, clock: clock.clone(), random });
    let builder = thread::Builder::new().scheduler(seeded.clone());
    let main = builder.spawn(body).expect("the first thread starts");
    let (mut ready, mut alive) = (Vec::new(), 0_usize);
    loop {
        ready.extend(submitted.try_iter());
        if !ready.is_empty() {
            let runnable = seeded.draw(&mut ready);
            let thread = runnable.thread();
            alive += usize::from(thread.state() == State::Started);
            runnable.run().expect("the caller is an ordinary OS thread");
            alive -= usize::from(thread.state() == State::Terminated);
            clock.advance(TURN);
        } else if alive == 0 {
            break;
        } else if let Some(deadline) = clock.next_deadline() {
            clock.advance_to(deadline);
        } else {
            let woken = submitted.recv_timeout(PATIENCE);
            ready.push(woken.unwrap_or_else(|_| panic!("seed {seed}: {alive} threads are stuck")));
        }
    }
    main.join().unwrap_or_else(|payload| {
        eprintln!("the seed was {seed}");
        panic::resume_unwind(payload)
    })
}
