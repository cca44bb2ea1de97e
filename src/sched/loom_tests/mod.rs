//! Models of the scheduler's shipped code. Their threads have no blocks, even those that roam:
//! all of a model's OS threads are really one, and loom keeps their thread-locals apart.

mod parking;
mod workers;

use std::panic::Location;
use std::sync::Arc;

use super::{Config, Extras, Joiner, Kind, Runnable, Sched, Scheduler, Spec, current};
use crate::stack::{Class, Reservation};

fn sched(carriers: usize) -> Arc<Sched> {
    let (stack, kind) = (Class::DEFAULT, Kind::Sharing);
    Sched::new(Config {
        carriers,
        stack,
        kind,
        virtual_pthreads: false,
        max_blocking_threads: 1,
        max_spares: 1,
        is_parallel: false,
    })
    .unwrap()
}

fn create<T: Send + 'static>(
    kind: Kind,
    scheduler: Option<Arc<dyn Scheduler>>,
    body: impl FnOnce() -> T + Send + 'static,
) -> (Runnable, Joiner<T>) {
    let (id, class, spawned_at) = (current::new_ids(1), Class::DEFAULT, Location::caller());
    let (stack, extras) =
        (Some(Reservation::new(class).unwrap()), Extras::new(None, scheduler, None));
    // SAFETY: nothing is borrowed.
    unsafe {
        super::create(
            Spec {
                id,
                kind,
                class,
                virtual_pthreads: false,
                stack,
                block: None,
                spawned_at,
                extras,
            },
            body,
        )
    }
}
