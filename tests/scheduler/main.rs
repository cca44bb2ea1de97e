//! The default scheduler's fairness and placement, and schedulers of the user's own.
//!
//! These tests share the machine, so they assert order and counts, never speed.

#[path = "../common/child.rs"]
mod child;
#[path = "../common/limit.rs"]
mod limit;
#[path = "../common/seeded.rs"]
mod seeded;
#[path = "../common/usage.rs"]
mod usage;

mod abandoning;
mod custom;
mod fairness;
mod placement;
mod quiet;
mod races;
mod timers;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use parkway::net::{TcpListener, TcpStream};
use parkway::{Runnable, Scheduler, thread};

fn socket_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.set_nodelay(true).unwrap();
    (client, listener.accept().unwrap().0)
}

/// A scheduler that the test turns by hand.
#[derive(Default)]
struct Manual(Mutex<VecDeque<Runnable>>);

impl Scheduler for Manual {
    fn execute(&self, runnable: Runnable) {
        self.0.lock().unwrap().push_back(runnable);
    }
}

impl Manual {
    fn new() -> Arc<Self> {
        Arc::default()
    }

    fn builder(self: &Arc<Self>) -> thread::Builder {
        thread::Builder::new().scheduler(self.clone())
    }

    fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    /// Waits for a runnable if there is none.
    fn next(&self) -> Runnable {
        limit::until(|| self.len() > 0);
        self.0.lock().unwrap().pop_front().unwrap()
    }

    fn step(&self) {
        self.next().run().unwrap();
    }

    fn finish<T>(&self, handle: thread::JoinHandle<T>) -> T {
        while !handle.is_finished() {
            self.step();
        }
        handle.join().unwrap()
    }
}
