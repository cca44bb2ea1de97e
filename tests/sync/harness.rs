//! Runs a case on each kind of thread, and fails it if it hangs.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use parkway::Runtime;
use parkway::thread::{self, State};

use crate::limit::Kind;

/// Long enough for a thread to start waiting, as a rule. No case fails if it has not.
pub const MOMENT: Duration = Duration::from_millis(5);
/// A timeout that must not run out.
pub const AGES: Duration = Duration::from_secs(3600);
const WATCHDOG: Duration = Duration::from_secs(120);

/// Declares tests whose bodies go to the `run` that is in scope.
macro_rules! cases {
    ($($(#[$attribute:meta])* fn $name:ident($threads:pat) $body:block)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            run(|$threads| $body);
        }
    )*};
}

#[derive(Clone, Copy, Debug)]
enum Setup {
    Os,
    Virtual {
        carriers: usize,
        kind: Kind,
    },
    /// The case is on an OS thread, and its children are virtual and OS threads by turns.
    Mixed,
}

/// Starts the threads of a case.
pub struct Threads {
    setup: Setup,
    runtime: Option<Arc<Runtime>>,
    spawned: Cell<usize>,
}

pub enum Child<T> {
    Os(std::thread::JoinHandle<T>),
    Virtual(thread::JoinHandle<T>),
}

impl Threads {
    pub fn spawn<T: Send + 'static>(&self, f: impl FnOnce() -> T + Send + 'static) -> Child<T> {
        match (self.setup, self.spawned.replace(self.spawned.get() + 1) % 2) {
            (Setup::Os, _) | (Setup::Mixed, 1) => Child::Os(std::thread::spawn(f)),
            (Setup::Mixed, _) => Child::Virtual(self.runtime.as_ref().unwrap().spawn(f)),
            (Setup::Virtual { .. }, _) => Child::Virtual(thread::spawn(f)),
        }
    }

    /// Starts `f(0)` to `f(count - 1)`.
    pub fn fork<T: Send + 'static>(
        &self,
        count: usize,
        f: impl FnOnce(usize) -> T + Clone + Send + 'static,
    ) -> Vec<Child<T>> {
        let start = |index| {
            let f = f.clone();
            self.spawn(move || f(index))
        };
        (0..count).map(start).collect()
    }
}

impl<T> Child<T> {
    pub fn join(self) -> T {
        let outcome = match self {
            Self::Os(handle) => handle.join(),
            Self::Virtual(handle) => handle.join(),
        };
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
    }
}

pub fn join_all<T>(children: Vec<Child<T>>) -> Vec<T> {
    children.into_iter().map(Child::join).collect()
}

pub fn run(case: fn(&Threads)) {
    use Kind::{Anchored, Roaming, Sharing};
    on_os_threads(case);
    for (carriers, kind) in [(1, Roaming), (2, Roaming), (1, Anchored), (2, Sharing)] {
        run_as(Setup::Virtual { carriers, kind }, case);
    }
    run_as(Setup::Mixed, case);
}

pub fn on_os_threads(case: fn(&Threads)) {
    run_as(Setup::Os, case);
}

/// Threads take turns here, so a case can rely on who has parked. They are anchored, since a spare
/// may run a roaming thread beside the carrier.
pub fn on_one_carrier(case: fn(&Threads)) {
    run_as(Setup::Virtual { carriers: 1, kind: Kind::Anchored }, case);
}

fn run_as(setup: Setup, case: fn(&Threads)) {
    println!("on {setup:?}");
    watched(move || {
        let runtime: Option<Arc<Runtime>> = match setup {
            Setup::Os => None,
            Setup::Virtual { carriers, kind } => Some(kind.runtime(carriers).into()),
            Setup::Mixed => Some(runtime(2).into()),
        };
        let threads = Threads { setup, runtime: runtime.clone(), spawned: Cell::new(0) };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| match (setup, &runtime) {
            (Setup::Virtual { .. }, Some(runtime)) => runtime.run(move || case(&threads)),
            _ => case(&threads),
        }));
        if let Err(payload) = outcome {
            // Dropping it would wait for the threads that the failure has stranded.
            std::mem::forget(runtime);
            panic::resume_unwind(payload);
        }
    });
}

pub fn runtime(carriers: usize) -> Runtime {
    Runtime::builder().carriers(carriers).build().unwrap()
}

pub fn watched(body: impl FnOnce() + Send + 'static) {
    let (alive, ended) = mpsc::channel::<()>();
    let body = std::thread::spawn(move || {
        let _alive = alive;
        body();
    });
    assert_eq!(ended.recv_timeout(WATCHDOG), Err(RecvTimeoutError::Disconnected), "it hangs");
    Child::Os(body).join();
}

/// Spawns a virtual thread, and returns once it has parked.
pub fn parked<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> thread::JoinHandle<T> {
    let handle = thread::spawn(f);
    while handle.thread().state() != State::Parked {
        assert!(!handle.is_finished(), "the thread did not wait");
        thread::yield_now();
    }
    handle
}

pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

pub fn panics<T>(f: impl FnOnce() -> T) -> bool {
    panic::catch_unwind(AssertUnwindSafe(f)).is_err()
}

/// Panics without the hook's output.
pub fn fail() -> ! {
    panic::resume_unwind(Box::new("on purpose"))
}

/// Panics while it holds what `acquire` returns.
pub fn fail_holding<G>(acquire: impl FnOnce() -> G) {
    let mut acquired = false;
    assert!(panics(|| {
        let _guard = acquire();
        acquired = true;
        fail()
    }));
    assert!(acquired);
}

/// Calls its closure when dropped.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Counts events across threads.
#[derive(Default)]
pub struct Count(AtomicUsize);

impl Count {
    pub fn new() -> &'static Self {
        leak(Self::default())
    }

    /// Returns the new count.
    pub fn up(&self) -> usize {
        self.0.fetch_add(1, SeqCst) + 1
    }

    pub fn down(&self) {
        self.0.fetch_sub(1, SeqCst);
    }

    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    pub fn wait_for(&self, count: usize) {
        while self.get() < count {
            thread::sleep(Duration::from_micros(100));
        }
    }

    /// A value that counts its own drop.
    pub fn token(&'static self) -> impl Send + 'static {
        OnDrop(|| _ = self.up())
    }
}
