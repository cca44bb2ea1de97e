//! `tracing-subscriber` for any number of threads. This needs the `tracing` feature.
//!
//! Its registry keeps spans in a slab with a shard for each thread, and panics at the 4,097th.
//! [`registry`] takes the place of `tracing_subscriber::registry`, and has a shard for each carrier.
//!
//! ```
//! use tracing_subscriber::{fmt, prelude::*};
//!
//! parkway::tracing::registry().with(fmt::layer()).init();
//!
//! let serve = |id| move || tracing::info_span!("request", id).in_scope(|| tracing::info!("done"));
//! let threads: Vec<_> = (0..10).map(serve).map(parkway::thread::spawn).collect();
//! threads.into_iter().for_each(|thread| thread.join().unwrap());
//! ```

// Only `tracing_subscriber::Registry` can make the extensions that layers keep their data in, so
// one of those is still at the bottom. `Spans` lies between it and the layers, and moves the making
// of a span to the carrier. The freeing has to wait for the last layer, so `Registry` does it, on top.

mod filters;
mod spans;

use std::any::TypeId;

use tracing_core::span::{Attributes, Current, Id, Record};
use tracing_core::{Dispatch, Event, Interest, LevelFilter, Metadata, Subscriber};
use tracing_subscriber::layer::{Layer, Layered};

pub use spans::Spans;

/// A registry with no layers yet. Add them with [`Registry::with`].
pub fn registry() -> Registry {
    Registry(Spans::new())
}

/// A subscriber that keeps spans for its layers, as `tracing_subscriber::Registry` does.
///
/// Layers and filters run on the thread that logs, with its thread-locals, and may wait. Only the
/// values in a span's extensions are dropped [on the carrier](crate::on_carrier).
#[derive(Debug)]
pub struct Registry<S = Spans>(S);

impl<S: Subscriber> Registry<S> {
    /// Adds a layer. It takes the place of `SubscriberExt::with`, so a chain of those needs no change.
    pub fn with<L: Layer<S>>(self, layer: L) -> Registry<Layered<L, S>> {
        let layered = Registry(layer.with_subscriber(self.0));
        layered.spans().note_layer();
        layered
    }

    fn spans(&self) -> &Spans {
        (&self.0 as &dyn Subscriber).downcast_ref().expect("every registry is built on one")
    }
}

/// Implements methods of [`Subscriber`] by those of a field.
macro_rules! forward {
    ($field:tt: $(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[inline]
        fn $name(&self, $($argument: $type),*) $(-> $result)? {
            self.$field.$name($($argument),*)
        }
    )*};
}
use forward;

impl<S: Subscriber> Subscriber for Registry<S> {
    forward! { 0:
        fn on_register_dispatch(dispatch: &Dispatch);
        fn register_callsite(metadata: &'static Metadata<'static>) -> Interest;
        fn max_level_hint() -> Option<LevelFilter>;
        fn enabled(metadata: &Metadata<'_>) -> bool;
        fn event_enabled(event: &Event<'_>) -> bool;
        fn event(event: &Event<'_>);
        fn new_span(attributes: &Attributes<'_>) -> Id;
        fn record(id: &Id, values: &Record<'_>);
        fn record_follows_from(id: &Id, follows: &Id);
        fn enter(id: &Id);
        fn exit(id: &Id);
        fn clone_span(id: &Id) -> Id;
        fn current_span() -> Current;
    }

    fn try_close(&self, id: Id) -> bool {
        let close = |id: &Id| spans::closing(|| self.0.try_close(id.clone()));
        if !close(&id) {
            return false;
        }
        let mut closed = Some(id);
        while let Some(id) = closed {
            closed = self.spans().free(id).filter(close);
        }
        true
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            return Some(std::ptr::from_ref(self).cast());
        }
        // SAFETY: the caller's promise. A layer on top of this one must not free spans.
        unsafe { self.0.downcast_raw(id) }
            .filter(|_| id != TypeId::of::<tracing_subscriber::Registry>())
    }
}
