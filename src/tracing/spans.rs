//! The store beneath the layers: `tracing-subscriber`'s own, whose slab is used from carriers only.
//!
//! Looking a span up and entering it do not ask the slab who the caller is, so they stay on the
//! thread, and the stack of entered spans is the thread's own.

use std::any::TypeId;
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use tracing_core::span::{Attributes, Current, Id, Record};
use tracing_core::{Dispatch, Event, Interest, LevelFilter, Metadata, Subscriber, dispatcher};
use tracing_subscriber::filter::FilterId;
use tracing_subscriber::layer::{Identity, Layer, Layered};
use tracing_subscriber::registry::{Data, LookupSpan, Registry, SpanData};

use super::filters::{self, Verdict};
use super::forward;
use crate::sched::{current, on_carrier};

thread_local! {
    /// A close is on its way down through the layers.
    static CLOSING: Cell<bool> = const { Cell::new(false) };
}

/// Layers that find a `Registry` beneath them at a close free its span themselves, on the thread.
/// During `close` they find none. At other times they must, for its stack of entered spans.
pub(super) fn closing(close: impl FnOnce() -> bool) -> bool {
    CLOSING.set(true);
    close()
}

/// What the first layer of a [`Registry`](super::Registry) is put on. Name it where you would name
/// `tracing_subscriber::Registry` as a type, as in `Box<dyn Layer<Spans>>`.
#[derive(Debug)]
pub struct Spans {
    registry: Arc<Registry>,
    /// One for each per-layer filter.
    verdicts: Vec<Verdict>,
    is_bare: AtomicBool,
    freeing: OnceLock<Layered<Identity, Closed>>,
}

impl Spans {
    pub(super) fn new() -> Self {
        let (registry, verdicts, freeing) = Default::default();
        Self { registry, verdicts, is_bare: AtomicBool::new(true), freeing }
    }

    pub(super) fn note_layer(&self) {
        self.is_bare.store(false, Relaxed);
    }

    /// Frees a span that every layer has seen close. The caller gets its reference to its parent.
    pub(super) fn free(&self, id: Id) -> Option<Id> {
        // The registry drops that reference through the default dispatcher. With a second one,
        // that is never the last, so no layer is called on the carrier.
        let span = self.registry.span_data(&id);
        let parent = span.and_then(|span| Some(self.registry.clone_span(span.parent()?)));
        let dispatch = parent.is_some().then(|| dispatcher::get_default(Dispatch::clone));
        let is_default = |it: &Dispatch| it.downcast_ref().is_some_and(|it| ptr::eq(self, it));
        let freeing = self
            .freeing
            .get_or_init(|| Identity::new().with_subscriber(Closed(Arc::clone(&self.registry))));
        on_carrier(|| {
            let dispatch = dispatch.filter(|_| !dispatcher::get_default(is_default));
            let _default = dispatch.as_ref().map(dispatcher::set_default);
            freeing.try_close(id)
        });
        parent
    }
}

impl Subscriber for Spans {
    forward! { registry:
        fn register_callsite(metadata: &'static Metadata<'static>) -> Interest;
        fn enabled(metadata: &Metadata<'_>) -> bool;
        fn event_enabled(event: &Event<'_>) -> bool;
        fn event(event: &Event<'_>);
        fn record(id: &Id, values: &Record<'_>);
        fn record_follows_from(id: &Id, follows: &Id);
        fn enter(id: &Id);
        fn exit(id: &Id);
        fn clone_span(id: &Id) -> Id;
        fn current_span() -> Current;
    }

    /// It asks for nothing beyond what its layers do.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        (!self.is_bare.load(Relaxed)).then_some(LevelFilter::OFF)
    }

    fn new_span(&self, attributes: &Attributes<'_>) -> Id {
        if !current::virtual_thread().is_some_and(|me| me.has_block()) {
            return self.registry.new_span(attributes);
        }
        let entered = attributes.is_contextual().then(|| self.registry.current_span());
        let parent = entered.as_ref().map_or(attributes.parent(), Current::id).cloned();
        let (metadata, refused) =
            (attributes.metadata(), filters::refused(&self.verdicts, attributes));
        on_carrier(|| {
            // The values are for the layers. The registry keeps none.
            let values = metadata.fields().value_set(&[]);
            let attributes = match parent {
                Some(parent) => Attributes::child_of(parent, metadata, &values),
                None => Attributes::new_root(metadata, &values),
            };
            filters::refusing(&self.verdicts, refused, &attributes, || {
                self.registry.new_span(&attributes)
            })
        })
    }

    fn try_close(&self, id: Id) -> bool {
        CLOSING.set(false);
        self.registry.try_close(id)
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            Some(ptr::from_ref(self).cast())
        } else if id == TypeId::of::<Registry>() {
            (!CLOSING.get()).then_some(Arc::as_ptr(&self.registry).cast())
        } else if self.is_bare.load(Relaxed) {
            // The first layer takes a `Registry` beneath it to have per-layer filters, since it
            // answers for all of them. It knows that one by its type, and asks any other.
            // SAFETY: the caller's promise. The layer is a static, so the pointer lasts.
            unsafe { filters::any_filtered().downcast_raw(id) }
        } else {
            None
        }
    }
}

impl<'a> LookupSpan<'a> for Spans {
    type Data = Data<'a>;

    #[inline]
    fn span_data(&'a self, id: &Id) -> Option<Data<'a>> {
        self.registry.span_data(id)
    }

    fn register_filter(&mut self) -> FilterId {
        self.verdicts.push(Verdict::new(self.verdicts.len()));
        // It holds the only other reference, and is made again when it is needed.
        self.freeing.take();
        Arc::get_mut(&mut self.registry).expect("there is no other reference").register_filter()
    }
}

/// Says that any span has just closed, so that a layer on top frees it from the registry.
#[derive(Debug)]
struct Closed(Arc<Registry>);

impl Subscriber for Closed {
    forward! { 0:
        fn enabled(metadata: &Metadata<'_>) -> bool;
        fn event(event: &Event<'_>);
        fn new_span(attributes: &Attributes<'_>) -> Id;
        fn record(id: &Id, values: &Record<'_>);
        fn record_follows_from(id: &Id, follows: &Id);
        fn enter(id: &Id);
        fn exit(id: &Id);
    }

    fn try_close(&self, _: Id) -> bool {
        true
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        (id == TypeId::of::<Registry>()).then_some(Arc::as_ptr(&self.0).cast())
    }
}
