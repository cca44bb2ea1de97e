//! Thread dumps.
//!
//! | File | Job |
//! |---|---|
//! | `snapshot`, `fold` | Reads each thread in turn, and folds those that are alike. |
//! | `deadlock` | Finds cycles among their waits, and proves each. |
//! | `symbols` | From return addresses to names. |
//! | `record`, `text` | What a dump holds, and how it reads. |
//! | `one_thread` | The backtrace of a single thread. |
//! | `signal` | Dumping on a signal. |

mod deadlock;
mod fold;
mod one_thread;
mod record;
mod signal;
mod snapshot;
mod symbols;
mod text;

use std::fmt;

pub use one_thread::Backtrace;
pub use signal::dump_on_signal;

use crate::sched;
use crate::sys::fork;
use crate::thread::ThreadId;
use record::{Group, Link};
use snapshot::Snapshot;

/// That of the serialised form. Version 1 had no such field. A new version only adds fields.
const FORMAT_VERSION: u32 = 2;

/// Lists every virtual thread of the process: its state, what it waits for, where it was spawned,
/// and the backtrace of one that is parked. Deadlocks are named.
///
/// Any thread may call it. It needs no help from the carriers, so it works when they are all stuck,
/// and the program runs on meanwhile: each thread is seen at a different moment. It takes time and
/// memory in proportion to the number of threads, and a virtual caller keeps its carrier throughout.
///
/// # Panics
/// In the child of a `fork`, if the parent had started a runtime.
///
/// ```
/// use parkway::thread::{self, State};
///
/// let idler = thread::Builder::new().name("idler".into()).spawn(thread::park)?;
/// while idler.thread().state() != State::Parked {
///     thread::yield_now();
/// }
/// let dump = parkway::dump();
/// assert!(dump.to_string().contains(r#""idler" waits for an unpark"#));
/// assert!(dump.deadlocks().is_empty());
/// # std::io::Result::Ok(())
/// ```
#[must_use]
#[track_caller]
pub fn dump() -> Dump {
    assert!(!fork::forked(), "{}", fork::MESSAGE);
    // Other threads are held, and the symboliser takes a lock that belongs to the OS thread.
    sched::pinned_quietly(|| {
        let snapshot = Snapshot::take();
        let deadlocks = deadlock::find(&snapshot);
        let groups = fold::fold(snapshot);
        let threads = groups.iter().map(|group| group.threads.len()).sum();
        Dump { version: FORMAT_VERSION, threads, deadlocks, groups }
    })
}

/// What [`dump`] saw. It refers to no thread, and keeps none alive.
///
/// `Display` folds threads that have the same stack into one entry, names a few of each, and hides
/// the frames inside parkway and std. The alternate form, `{:#}`, has every thread and frame. So has
/// the `Serialize` that comes with the `serde` feature.
#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Dump {
    #[cfg_attr(not(feature = "serde"), expect(dead_code, reason = "it is only serialised"))]
    version: u32,
    threads: usize,
    deadlocks: Vec<Vec<Link>>,
    groups: Vec<Group>,
}

impl Dump {
    /// How many threads it lists. An OS thread is listed if it is waiting in a call of parkway's,
    /// or is known to hold a lock that another thread waits for.
    #[must_use]
    pub fn thread_count(&self) -> usize {
        self.threads
    }

    /// The cycles in which each thread waits for the next, and none has a deadline.
    ///
    /// The waits that count are for a `Mutex`, the writer of an `RwLock`, a `Once`, a join, the end
    /// of a scope, and a carrier that a [pinned](crate::pinned) thread is blocking. All the threads
    /// of a cycle were in those waits at the same instant. No two cycles share a thread.
    #[must_use]
    pub fn deadlocks(&self) -> Vec<Vec<ThreadId>> {
        let ids = |cycle: &Vec<Link>| cycle.iter().map(|link| ThreadId::new(link.id)).collect();
        self.deadlocks.iter().map(ids).collect()
    }
}

impl fmt::Debug for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dump")
            .field("threads", &self.threads)
            .field("deadlocks", &self.deadlocks())
            .finish_non_exhaustive()
    }
}
