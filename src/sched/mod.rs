//! The scheduler: the thread, its waits, and the workers that run it.
//!
//! | Files | Job |
//! |---|---|
//! | `header`, `state`, `body`, `free_list` | What a thread is: its fields, its state machine, its closure. |
//! | `handle`, `joiner`, `join_handle`, `runnable` | The ways to refer to one. |
//! | `current`, `os_thread` | Who is calling, and the threads that are OS threads. |
//! | `mount`, `unmount`, `life`, `budget` | The switch from thread to thread, the ways into it, a thread's first frame, and when it must give way. |
//! | `kernel_state` | What the kernel would keep for the thread: its id, its signals, its own OS thread. |
//! | `wait`, `timers`, `clock`, `pin`, `marks`, `dependents` | Waiting, and what ends or restricts a wait. |
//! | `shared`, `carrier`, `worker` | One runtime's scheduler, a place in it, and the OS thread there. |
//! | `run_queue`, `inbox`, `ring`, `queue`, `brood`, `catch_up` | Where runnable threads wait, and which goes next. |
//! | `event_loop`, `idle`, `balance` | A worker's loop, its sleep, and stealing. |
//! | `monitor`, `spare` | Noticing a stalled carrier, and standing in for it. |
//! | `visit`, `pool`, `custom` | Running a thread's code elsewhere. |
//! | `registry`, `inspect`, `supervisor` | What dumps, debuggers and scopes see. |
//! | `unwind`, `objects`, `rest` | Reading a frozen stack, and giving back the memory below its frames. |
//!
//! `docs/architecture.md` has the map, the glossary and the invariants.

mod balance;
mod body;
mod brood;
mod budget;
mod carrier;
mod catch_up;
pub(crate) mod clock;
pub(crate) mod current;
pub(crate) mod custom;
pub(crate) mod dependents;
mod event_loop;
mod free_list;
mod handle;
mod header;
mod idle;
mod inbox;
mod inspect;
mod join_handle;
pub(crate) mod joinable;
mod joiner;
pub(crate) mod kernel_state;
mod life;
#[cfg(all(test, parkway_loom))]
mod loom_tests;
pub(crate) mod marks;
pub(crate) mod monitor;
mod mount;
pub(crate) mod objects;
pub(crate) mod os_thread;
mod pin;
mod pool;
#[cfg(all(test, not(parkway_loom)))]
mod properties;
mod queue;
pub(crate) mod registry;
pub(crate) mod rest;
mod ring;
mod run_queue;
mod runnable;
mod shared;
pub(crate) mod spare;
pub(crate) mod state;
mod supervisor;
#[cfg(all(test, not(parkway_loom)))]
mod tests;
mod timers;
mod unmount;
pub(crate) mod unwind;
mod visit;
pub(crate) mod wait;
mod worker;

pub(crate) use body::create;
pub(crate) use budget::{give_way, spend};
pub(crate) use carrier::Carrier;
pub use clock::Clock;
pub(crate) use event_loop::run_carrier;
pub use handle::{Thread, ThreadId};
pub(crate) use header::{Extras, Header, Kind, Spec};
pub(crate) use inspect::Held;
pub use join_handle::{JoinFuture, JoinHandle};
pub(crate) use joiner::Joiner;
pub(crate) use kernel_state::{identity, stay};
pub use pin::pinned;
pub(crate) use pin::{is_inside_pinned, pinned_quietly};
use run_queue::Priority;
pub use runnable::{RunError, Runnable, Scheduler};
pub(crate) use shared::{Config, Counts, Phase, Sched};
pub(crate) use supervisor::{Origin, Supervisor};
pub(crate) use unmount::yield_now;
pub(crate) use visit::offload;
pub use visit::on_carrier;
pub(crate) use worker::Worker;
