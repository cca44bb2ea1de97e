//! A bounded set of OS threads for calls that block. It starts none until one is needed.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_queue::SegQueue;

use super::spare::Retirement;
use crate::stack::overflow;
use crate::sys::thread::OsThread;
use crate::sys::{self, Deadline, Event, Mutex};

/// How long a thread of the pool stays idle before it exits.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// The most names that are resolved at once.
pub(super) const MAX_RESOLVERS: usize = 512;

/// As std's threads have.
const STACK_SIZE: usize = 2 << 20;

/// How long a thread that has retired waits to try again, if the system refuses its successor.
const RETRY: Duration = Duration::from_millis(100);

/// A job gets the bounds of its OS thread's stack, and a function to call when its work is over
/// and before it tells anybody so. Then calls made one after another never start a second thread.
pub(super) type Job = Box<dyn FnOnce(Range<usize>, &dyn Fn()) + Send>;

pub(super) struct Pool(Arc<Shared>);

struct Shared {
    max: usize,
    keep_alive: Duration,
    /// Pushed to under the lock of `threads`, so that none falls idle past a job.
    jobs: SegQueue<Job>,
    threads: Mutex<Threads>,
}

#[derive(Default)]
struct Threads {
    all: Vec<(Arc<Event>, OsThread)>,
    /// The latest to fall idle is the first to be used, so that a light load lets the rest expire.
    idle: Vec<Arc<Event>>,
    closed: bool,
}

/// What a thread of the pool does next.
enum Step {
    Run(Job),
    /// It is in the idle list. Whoever takes it out notifies it.
    Wait,
    Exit,
    /// Its last job has changed it, and it has left the pool.
    Retire {
        is_replaced: bool,
    },
}

impl Pool {
    pub(super) fn new(max: usize, keep_alive: Duration) -> Self {
        Self(Arc::new(Shared { max, keep_alive, jobs: SegQueue::new(), threads: Mutex::default() }))
    }

    /// How many threads there are, how many of them are idle, and how many jobs wait for one.
    pub(super) fn counts(&self) -> [usize; 3] {
        let threads = self.0.threads.lock();
        [threads.all.len(), threads.idle.len(), self.0.jobs.len()]
    }

    /// Fails if the pool is empty and the system refuses it a thread.
    pub(super) fn submit(&self, job: Job) -> io::Result<()> {
        let mut threads = self.0.threads.lock();
        let idle = threads.idle.pop();
        if idle.is_none() {
            self.0.grow(&mut threads)?;
        }
        self.0.jobs.push(job);
        drop(threads);
        idle.inspect(|event| event.notify());
        Ok(())
    }

    /// Makes each thread exit once there are no more jobs, and waits for that.
    pub(super) fn shutdown(&self) {
        let mut threads = self.0.threads.lock();
        threads.closed = true;
        threads.idle.drain(..).for_each(|event| event.notify());
        let all = std::mem::take(&mut threads.all);
        drop(threads);
        all.into_iter().for_each(|(_, thread)| thread.join());
    }
}

impl Shared {
    /// Starts a thread if there is room. Fails only if that leaves the pool empty: otherwise one of
    /// the others will come to a job in time.
    fn grow(self: &Arc<Self>, threads: &mut Threads) -> io::Result<()> {
        if threads.all.len() < self.max {
            let event = Arc::new(Event::new());
            let (shared, own) = (self.clone(), event.clone());
            // One of std's threads could not begin while the loader runs a constructor.
            match sys::thread::spawn_sized(c"parkway-pool", STACK_SIZE, move || shared.work(&own)) {
                Ok(thread) => threads.all.push((event, thread)),
                Err(errno) if threads.all.is_empty() => {
                    return Err(sys::thread::explain(errno.into()));
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn work(self: &Arc<Self>, me: &Arc<Event>) {
        // A job may resume a continuation. Without a signal stack, its overflow is a plain SIGSEGV.
        let _signal_stack = overflow::prepare_protection().map(|stack| stack.install());
        let stack = sys::thread::stack();
        let next = Cell::new(self.next_step(me));
        loop {
            match next.replace(Step::Exit) {
                Step::Run(job) => job(stack.clone(), &|| next.set(self.next_step(me))),
                Step::Wait => {
                    while !me.wait(Deadline::after(self.keep_alive)) {
                        if !sys::thread::has_children() && self.expire(me) {
                            return;
                        }
                    }
                    next.set(self.next_step(me));
                }
                Step::Exit => return,
                Step::Retire { is_replaced } => {
                    while !is_replaced && !self.replace() {
                        Event::new().wait(Deadline::after(RETRY));
                    }
                    return Retirement::finish();
                }
            }
        }
    }

    /// Sees that the queue does not miss a thread that has left. Returns `false` if it still does.
    fn replace(self: &Arc<Self>) -> bool {
        let mut threads = self.threads.lock();
        self.jobs.is_empty() || self.grow(&mut threads).is_ok()
    }

    fn next_step(self: &Arc<Self>, me: &Arc<Event>) -> Step {
        if Retirement::sched().is_some() {
            self.threads.lock().all.retain(|(other, _)| !Arc::ptr_eq(other, me));
            // Now, because the job may yet keep this OS thread for the rest of its caller's life.
            return Step::Retire { is_replaced: self.replace() };
        }
        if let Some(job) = self.jobs.pop() {
            return Step::Run(job);
        }
        let mut threads = self.threads.lock();
        match self.jobs.pop() {
            Some(job) => Step::Run(job),
            None if threads.closed => Step::Exit,
            None => {
                threads.idle.push(me.clone());
                Step::Wait
            }
        }
    }

    /// Takes a thread out of the pool, unless it has just been given a job.
    fn expire(&self, me: &Arc<Event>) -> bool {
        let mut threads = self.threads.lock();
        let was_idle = threads.idle.extract_if(.., |other| Arc::ptr_eq(other, me)).count() > 0;
        // Dropping its handle detaches it, so that its stack is freed without a join.
        threads.all.retain(|(other, _)| !(was_idle && Arc::ptr_eq(other, me)));
        was_idle
    }
}

#[cfg(all(test, not(parkway_loom)))]
mod tests {
    use std::process::{Command, Stdio};
    use std::sync::{Barrier, RwLock, mpsc};
    use std::thread;

    use super::*;

    fn eventually(mut condition: impl FnMut() -> bool) {
        let limit = Deadline::after(Duration::from_secs(20));
        while !condition() {
            assert!(Deadline::now() < limit, "it never happened");
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn start<T: Send + 'static>(
        pool: &Pool,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> impl FnOnce() -> T {
        let (sender, receiver) = mpsc::channel();
        let job = move |_, done: &dyn Fn()| {
            let value = work();
            done();
            sender.send(value).unwrap();
        };
        pool.submit(Box::new(job)).unwrap();
        move || receiver.recv_timeout(Duration::from_secs(20)).unwrap()
    }

    #[test]
    fn calls_in_a_row_share_one_thread() {
        let pool = Pool::new(8, Duration::MAX);
        assert_eq!(pool.counts(), [0, 0, 0]);
        (0..100).for_each(|number| assert_eq!(start(&pool, move || number)(), number));
        assert_eq!(pool.counts(), [1, 1, 0]);
        pool.shutdown();
        assert_eq!(pool.counts(), [0, 0, 0]);
    }

    #[test]
    fn jobs_beyond_the_limit_queue_and_outlast_a_shutdown() {
        static GATE: RwLock<()> = RwLock::new(());
        let (pool, closed) = (Pool::new(3, KEEP_ALIVE), GATE.write().unwrap());
        let jobs = [(); 5].map(|()| start(&pool, || drop(GATE.read())));
        eventually(|| pool.counts() == [3, 0, 2]);
        thread::scope(|scope| {
            scope.spawn(|| pool.shutdown());
            eventually(|| pool.0.threads.lock().closed);
            drop(closed);
        });
        jobs.into_iter().for_each(|finish| finish());
        assert_eq!(pool.counts(), [0, 0, 0]);
    }

    #[test]
    fn it_shrinks_under_a_light_load_and_then_to_nothing() {
        let (pool, all) = (Pool::new(4, Duration::from_millis(50)), Arc::new(Barrier::new(4)));
        let jobs = [(); 4].map(|()| all.clone()).map(|all| start(&pool, move || all.wait()));
        jobs.into_iter().for_each(|finish| _ = finish());
        eventually(|| (start(&pool, || ())(), pool.counts()[0]).1 == 1);
        eventually(|| pool.counts() == [0, 0, 0]);
        assert_eq!(start(&pool, || 7)(), 7);
    }

    #[test]
    fn a_thread_stays_for_as_long_as_its_child_lives() {
        let pool = Pool::new(1, Duration::from_millis(1));
        let fork = || Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let mut child = start(&pool, fork)();
        thread::sleep(Duration::from_millis(50));
        assert_eq!(pool.counts()[0], 1);
        child.stdin = None;
        eventually(|| pool.counts() == [0, 0, 0]);
        child.wait().unwrap();
    }

    #[test]
    fn no_job_is_lost_to_a_thread_that_is_expiring() {
        let pool = Pool::new(1, Duration::ZERO);
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| (0..300).for_each(|n| assert_eq!(start(&pool, move || n)(), n)));
            }
        });
    }
}
