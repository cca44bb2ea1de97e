//! The pool of OS threads for calls that cannot park.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;
use std::{io, mem};

use super::Context;
use crate::sched::wait::{Blocker, Wait, WaitQueue};
use crate::sys::{Deadline, StaticLock, fatal};

/// How long a worker stays idle before it exits.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` on an OS thread from the runtime's pool, and parks until it has returned.
///
/// This is for calls that would otherwise block a carrier: file I/O, a C library, a long
/// computation. `work` may borrow from the caller, so an interrupt does not cut the wait short.
/// A thread spawned inside it belongs to the caller's runtime.
///
/// The pool grows on demand up to the runtime's limit, beyond which calls wait their turn, and a
/// pool thread exits after five idle seconds. On an ordinary OS thread, or inside another
/// `blocking`, `work` simply runs in place.
///
/// # Panics
/// If `work` panics, with its payload. Also if the pool is empty and the system refuses it a
/// thread, and in the child of a `fork`.
///
/// # Examples
/// ```
/// # parkway::thread::spawn(|| {
/// let path = String::from("/proc/self/status");
/// let status = parkway::blocking(|| std::fs::read_to_string(&path)).unwrap();
/// assert!(status.starts_with("Name:"));
/// # }).join().unwrap();
/// ```
#[track_caller]
pub fn blocking<F, R>(work: F) -> R
where
    F: FnOnce() -> R + Send,
    R: Send,
{
    match try_blocking(work) {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

/// [`blocking`], for callers that have room for an error.
pub(crate) fn try_blocking<R: Send>(work: impl FnOnce() -> R + Send) -> io::Result<R> {
    match Context::current()? {
        // A worker that waited for another could wait for ever, as the pool is bounded.
        Some(context) if !IS_WORKER.get() => {
            let inherited = context.clone();
            context.pool().run(move || {
                // An earlier job may have handed out this worker's `Thread`.
                crate::thread::clear_interrupt();
                inherited.enter(work)
            })
        }
        _ => Ok(work()),
    }
}

/// A handle to a bounded set of workers. It starts none until one is needed.
#[derive(Clone)]
pub(crate) struct Pool(Arc<Shared>);

struct Shared {
    max: usize,
    keep_alive: Duration,
    state: StaticLock<State>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Job>,
    /// Workers that are alive or being started.
    threads: usize,
    /// Jobs that have left the queue and not yet returned.
    running: usize,
    /// The latest to fall idle is the first to be used, so that a light load lets the rest expire.
    idle: Vec<Thread>,
    handles: Vec<JoinHandle<()>>,
    closed: bool,
}

/// A closure on the stack of a caller, who waits until `outcome` is set.
struct Job {
    work: *mut (dyn FnMut() + Send),
    outcome: Arc<Outcome>,
}

/// Whether the job was run. It is on the heap, since the caller may return as soon as it is set.
type Outcome = WaitQueue<Option<io::Result<()>>>;

// SAFETY: `work` stands for a `&mut` to a closure that is `Send`.
unsafe impl Send for Job {}

impl Job {
    fn run(&mut self) {
        // SAFETY: the caller neither touches the closure nor returns before `finish`, which
        // consumes the job.
        unsafe { (*self.work)() }
    }

    fn finish(self, result: io::Result<()>) {
        let mut outcome = self.outcome.lock();
        *outcome = Some(result);
        outcome.notify_all(0);
    }
}

/// Held while a closure is lent. Unwinding past it would free what a worker may be using.
struct Loan;

impl Drop for Loan {
    fn drop(&mut self) {
        fatal(format_args!("a thread was unwound while `blocking` still borrowed from it"));
    }
}

impl Pool {
    pub(crate) fn new(max: usize) -> Self {
        Self::with_keep_alive(max, KEEP_ALIVE)
    }

    fn with_keep_alive(max: usize, keep_alive: Duration) -> Self {
        assert!(max > 0, "a blocking pool needs room for a thread");
        Self(Arc::new(Shared { max, keep_alive, state: StaticLock::new(State::default()) }))
    }

    /// How many workers there are, how many of them are idle, and how many jobs wait for one.
    pub(crate) fn counts(&self) -> (usize, usize, usize) {
        let state = self.0.state.lock();
        (state.threads, state.idle.len(), state.queue.len())
    }

    /// Makes each worker exit as soon as it has nothing to do, and waits for that unless a job is
    /// unfinished, which might take for ever.
    pub(crate) fn shutdown(&self) {
        let mut state = self.0.state.lock();
        state.closed = true;
        let quiet = state.running == 0 && state.queue.is_empty();
        let (idle, handles) = (mem::take(&mut state.idle), mem::take(&mut state.handles));
        drop(state);
        idle.iter().for_each(Thread::unpark);
        if quiet && !IS_WORKER.get() {
            // A job's panic goes to its caller, so a worker has nothing to report.
            handles.into_iter().for_each(|handle| drop(handle.join()));
        }
    }

    fn run<R: Send>(&self, work: impl FnOnce() -> R + Send) -> io::Result<R> {
        let (mut work, mut result) = (Some(work), None);
        self.lend(&mut || {
            result = work.take().map(|work| panic::catch_unwind(AssertUnwindSafe(work)));
        })?;
        Ok(result.expect("the job has run").unwrap_or_else(|panic| panic::resume_unwind(panic)))
    }

    fn lend(&self, work: &mut (dyn FnMut() + Send + '_)) -> io::Result<()> {
        let work: *mut (dyn FnMut() + Send + '_) = work;
        // SAFETY: this only erases the lifetime. The function does not return before the job is
        // finished, and `Loan` keeps it from unwinding.
        let work: *mut (dyn FnMut() + Send + 'static) = unsafe { mem::transmute(work) };
        let outcome = Arc::new(Outcome::new(None));
        let loan = Loan;
        self.submit(Job { work, outcome: Arc::clone(&outcome) });
        let wait = Wait::new(Blocker::Other("a call on the blocking pool")).interruptible(false);
        loop {
            let mut outcome = outcome.lock();
            if let Some(result) = outcome.take() {
                mem::forget(loan);
                return result;
            }
            // Nothing can cancel this wait.
            let _ = outcome.wait(0, &mut (), &wait);
        }
    }

    fn submit(&self, job: Job) {
        let mut state = self.0.state.lock();
        state.queue.push_back(job);
        if let Some(worker) = state.idle.pop() {
            drop(state);
            worker.unpark();
        } else if state.threads < self.0.max {
            state.threads += 1;
            drop(state);
            self.grow();
        }
    }

    #[cold]
    fn grow(&self) {
        let shared = Arc::clone(&self.0);
        let started = thread::Builder::new().name("parkway-pool".into()).spawn(move || {
            IS_WORKER.set(true);
            shared.work();
        });
        let mut state = self.0.state.lock();
        match started {
            Ok(handle) => state.handles.push(handle),
            Err(cause) => {
                state.threads -= 1;
                // While there is any worker, it will come to the queued jobs in time.
                let stranded = if state.threads == 0 { state.queue.len() } else { 0 };
                let stranded: Vec<Job> = state.queue.drain(..stranded).collect();
                drop(state);
                let message = format!(
                    "cannot start a thread for `blocking`: {cause}; \
                     check the limits on threads (RLIMIT_NPROC, pids.max) and on memory"
                );
                for job in stranded {
                    job.finish(Err(io::Error::new(cause.kind(), message.as_str())));
                }
            }
        }
    }
}

/// What a worker does next.
enum Turn {
    Run(Job),
    Rest,
    Exit,
}

impl Shared {
    fn work(&self) {
        let me = thread::current();
        let mut turn = self.state.lock().next_turn(&me, true);
        loop {
            turn = match turn {
                Turn::Run(mut job) => {
                    job.run();
                    // The worker is idle before its caller resumes, so that calls made one after
                    // another never start a second.
                    let mut state = self.state.lock();
                    state.running -= 1;
                    let next = state.next_turn(&me, true);
                    drop(state);
                    job.finish(Ok(()));
                    next
                }
                Turn::Rest => self.rest(&me),
                Turn::Exit => return,
            };
        }
    }

    /// Sleeps until somebody takes this worker off the idle list, or it has been there too long.
    fn rest(&self, me: &Thread) -> Turn {
        let expiry = Deadline::after(self.keep_alive);
        loop {
            let left = expiry.since(Deadline::now());
            let mut state = self.state.lock();
            match state.idle.iter().rposition(|worker| worker.id() == me.id()) {
                None => return state.next_turn(me, true),
                Some(place) if left.is_zero() => {
                    state.idle.remove(place);
                    // Detached, so that its stack is freed without a join.
                    state.handles.retain(|handle| handle.thread().id() != me.id());
                    return state.next_turn(me, false);
                }
                Some(_) => drop(state),
            }
            thread::park_timeout(left);
        }
    }
}

impl State {
    fn next_turn(&mut self, worker: &Thread, may_rest: bool) -> Turn {
        if let Some(job) = self.queue.pop_front() {
            self.running += 1;
            Turn::Run(job)
        } else if may_rest && !self.closed {
            self.idle.push(worker.clone());
            Turn::Rest
        } else {
            self.threads -= 1;
            Turn::Exit
        }
    }
}

#[cfg(all(test, not(parkway_loom)))]
mod tests {
    use std::sync::{Barrier, RwLock};

    use super::*;

    fn eventually(mut condition: impl FnMut() -> bool) {
        let limit = Deadline::after(Duration::from_secs(20));
        while !condition() {
            assert!(Deadline::now() < limit, "it never happened");
            thread::sleep(Duration::from_millis(1));
        }
    }

    #[test]
    fn calls_in_a_row_share_one_worker() {
        let pool = Pool::with_keep_alive(8, Duration::MAX);
        assert_eq!(pool.counts(), (0, 0, 0));
        (0..100).for_each(|number| assert_eq!(pool.run(|| number).unwrap(), number));
        assert_eq!(pool.counts(), (1, 1, 0));
        pool.shutdown();
        assert_eq!(pool.counts(), (0, 0, 0));
    }

    #[test]
    fn jobs_beyond_the_limit_queue_and_outlast_a_shutdown() {
        let (pool, gate) = (Pool::new(3), RwLock::new(()));
        thread::scope(|scope| {
            let _closed = gate.write().unwrap();
            for _ in 0..5 {
                scope.spawn(|| pool.run(|| drop(gate.read())).unwrap());
            }
            // The counts alone also fit three jobs, of which two wait for a worker to start.
            eventually(|| pool.0.state.lock().running == 3 && pool.counts() == (3, 0, 2));
            pool.shutdown();
        });
        assert_eq!(pool.counts(), (0, 0, 0));
    }

    #[test]
    fn it_shrinks_under_a_light_load_and_then_to_nothing() {
        let (pool, all) = (Pool::with_keep_alive(4, Duration::from_millis(50)), Barrier::new(4));
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| pool.run(|| all.wait()).unwrap());
            }
        });
        eventually(|| pool.run(|| pool.counts().0).unwrap() == 1);
        eventually(|| pool.counts() == (0, 0, 0));
        assert_eq!(pool.run(|| 7).unwrap(), 7);
    }

    #[test]
    fn no_job_is_lost_to_a_worker_that_is_expiring() {
        let pool = Pool::with_keep_alive(1, Duration::ZERO);
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| (0..300).for_each(|n| assert_eq!(pool.run(|| n).unwrap(), n)));
            }
        });
    }
}
