//! Models of the scheduler's shipped code. Their threads have no blocks, even those that roam:
//! all of a model's OS threads are really one, and loom keeps their thread-locals apart.

mod parking;
mod workers;

use std::sync::Arc;

use super::{Config, Extras, Joiner, Kind, Runnable, Sched, Scheduler, Spec, current};
use crate::stack::{Class, Reservation};

fn sched(carriers: usize) -> Arc<Sched> {
    Sched::new(Config::small(carriers, Kind::Sharing)).unwrap()
}

fn create<T: Send + 'static>(
    kind: Kind,
    scheduler: Option<Arc<dyn Scheduler>>,
    body: impl FnOnce() -> T + Send + 'static,
) -> (Runnable, Joiner<T>) {
    let (class, extras) = (Class::DEFAULT, Extras::new(None, scheduler, None));
    let stack = Some(Reservation::new(class).unwrap());
    let spec = Spec { class, stack, extras, ..Spec::bare(current::new_ids(1), kind) };
    // SAFETY: nothing is borrowed.
    unsafe { super::create(spec, body) }
}
