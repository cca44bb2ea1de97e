//! Taking the verdicts of per-layer filters to the carrier.
//!
//! Each such filter leaves its verdict on a span in a private thread-local, from which the registry
//! copies it as it makes the span. Only a filter with the same number can read or write it.

use std::sync::LazyLock;

use tracing_core::span::Attributes;
use tracing_core::{Event, LevelFilter, Subscriber};
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::{Context, Layer, Layered};
use tracing_subscriber::registry::{LookupSpan, Registry};

/// A layer that turns down every event which its filter lets it see.
#[derive(Debug)]
pub(super) struct Veto;

impl Layer<Registry> for Veto {
    fn event_enabled(&self, _: &Event<'_>, _: Context<'_, Registry>) -> bool {
        false
    }
}

type Refusal = Filtered<Veto, LevelFilter, Registry>;

/// A layer with a per-layer filter.
pub(super) fn any_filtered() -> &'static Refusal {
    static LAYER: LazyLock<Refusal> = LazyLock::new(|| Veto.with_filter(LevelFilter::OFF));
    &LAYER
}

/// The way to one filter's verdict: a filter with its number, on a registry that stays empty.
#[derive(Debug)]
pub(super) struct Verdict(Layered<Refusal, Registry>);

impl Verdict {
    pub(super) fn new(number: usize) -> Self {
        let mut registry = Registry::default();
        for _ in 0..number {
            registry.register_filter();
        }
        Self(Veto.with_filter(LevelFilter::OFF).with_subscriber(registry))
    }
}

/// A bit for each filter that has refused the span which the caller is making.
pub(super) fn refused(verdicts: &[Verdict], span: &Attributes<'_>) -> u64 {
    let event = Event::new(span.metadata(), span.values());
    // This leaves the verdict as it is, and asks the layer only if it was yes.
    let bits = verdicts.iter().map(|verdict| u64::from(verdict.0.event_enabled(&event)));
    bits.zip(0..).map(|(bit, number)| bit << number).sum()
}

/// Calls `make` as if the filters in `refused` had refused `span` with these thread-locals.
pub(super) fn refusing<R>(
    verdicts: &[Verdict],
    refused: u64,
    span: &Attributes<'_>,
    make: impl FnOnce() -> R,
) -> R {
    let chosen = || verdicts.iter().zip(0..).filter(|(_, number)| refused >> number & 1 != 0);
    for (verdict, _) in chosen() {
        verdict.0.enabled(span.metadata());
    }
    let made = make();
    // An event uses the verdict up.
    for (verdict, _) in chosen() {
        verdict.0.event(&Event::new(span.metadata(), span.values()));
    }
    made
}
