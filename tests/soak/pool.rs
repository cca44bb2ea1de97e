//! A scheduler of the user's own: a few OS threads that share one queue.

use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

use parkway::thread::Builder;
use parkway::{Runnable, Scheduler};

/// `None` stops one OS thread.
struct Queue(mpsc::Sender<Option<Runnable>>);

impl Scheduler for Queue {
    fn execute(&self, runnable: Runnable) {
        self.0.send(Some(runnable)).expect("the pool outlasts its threads");
    }
}

pub struct Pool {
    queue: Arc<Queue>,
    runners: Vec<JoinHandle<()>>,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        let (sender, runnables) = mpsc::channel::<Option<Runnable>>();
        let runnables = Arc::new(Mutex::new(runnables));
        let start = |_| {
            let runnables = runnables.clone();
            let next = move || runnables.lock().unwrap().recv().unwrap();
            std::thread::spawn(|| std::iter::from_fn(next).for_each(|one| one.run().unwrap()))
        };
        Self { queue: Arc::new(Queue(sender)), runners: (0..size).map(start).collect() }
    }

    /// Any OS thread may get any runnable, so the threads must roam.
    pub fn builder(&self) -> Builder {
        Builder::new().scheduler(self.queue.clone()).roaming(true)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.runners.iter().for_each(|_| self.queue.0.send(None).unwrap());
        self.runners.drain(..).for_each(|runner| runner.join().unwrap());
    }
}
