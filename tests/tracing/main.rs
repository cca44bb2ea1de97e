//! `parkway::tracing::registry` does what `tracing-subscriber`'s does, for any number of threads.

#![cfg(all(feature = "tracing", feature = "third-party", not(parkway_emulated)))]

#[path = "../common/child.rs"]
mod child;
#[path = "../common/limit.rs"]
mod limit;

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use parkway::sync::Barrier;
use parkway::thread;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::{
    Dispatch, Span, Subscriber, debug, debug_span, dispatcher, info, info_span, trace, warn,
};
use tracing_subscriber::fmt::{self, format::FmtSpan};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, filter};

use limit::{Kind, limited, on_kinds};

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    /// A writer may wait.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        thread::yield_now();
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Log {
    fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        let log = self.clone();
        let layer = fmt::layer().without_time().with_target(false).with_level(false);
        layer.with_span_events(FmtSpan::NEW | FmtSpan::CLOSE).with_writer(move || log.clone())
    }

    fn take(&self) -> String {
        String::from_utf8(std::mem::take(&mut self.0.lock().unwrap())).unwrap()
    }
}

/// Has `count` threads inside a span each, all at once.
fn serve(count: usize) {
    let log = Log::default();
    let all = parkway::tracing::registry().with(EnvFilter::new("debug"));
    all.with(log.layer().with_filter(LevelFilter::INFO)).with(Log::default().layer()).init();
    let runtime = Kind::Roaming.runtime(2);
    let all_in = Arc::new(Barrier::new(count));
    let spawn = |id| {
        let all_in = all_in.clone();
        runtime.spawn(move || {
            let _spans = (info_span!("request", id).entered(), debug_span!("detail").entered());
            all_in.wait();
            info!(id);
        })
    };
    Vec::from_iter((0..count).map(spawn)).into_iter().for_each(|thread| thread.join().unwrap());
    let text = log.take();
    let mut lines: Vec<_> = text.lines().collect();
    let mut expected = Vec::from_iter((0..count).flat_map(|id| {
        ["new".into(), format!("id={id}"), "close".into()]
            .map(|it: String| format!("request{{id={id}}}: {it}"))
    }));
    lines.sort_unstable();
    expected.sort_unstable();
    assert_eq!(lines.len(), expected.len());
    assert_eq!(lines.iter().zip(&expected).find(|(line, expected)| line != expected), None);
}

#[test]
fn every_line_is_in_its_own_span_among_10000_threads() {
    child::run(|| serve(10_000)).assert_success();
}

#[test]
#[ignore = "it takes 2 GB"]
fn every_line_is_in_its_own_span_among_100000_threads() {
    child::run(|| serve(100_000)).assert_success();
}

/// Nested, explicit and missing parents, a parent that its child outlives, and spans that only
/// some filters let by.
fn story() {
    let outer = info_span!("outer", late = tracing::field::Empty).entered();
    outer.record("late", 1);
    let inner = debug_span!("inner", n = 2).entered();
    let leaf = info_span!("leaf");
    info!("in inner");
    debug!("detail");
    trace!("noise");
    info_span!(parent: None, "root").in_scope(|| warn!("alone"));
    info_span!(parent: &*outer, "sibling").in_scope(|| debug!("beside"));
    assert_eq!(Span::current().id(), inner.id().or(outer.id()));
    drop((inner, outer));
    leaf.in_scope(|| info!("last"));
}

/// Builds the same layers on both registries, and compares what they do.
macro_rules! same {
    ($($name:ident: |$a:ident, $b:ident| $($layer:expr),*;)*) => {$(
        #[test]
        fn $name() {
            fn tell(dispatch: impl Subscriber + Send + Sync, logs: [Log; 2]) -> impl std::fmt::Debug {
                let hint = dispatch.max_level_hint();
                dispatcher::with_default(&Dispatch::new(dispatch), story);
                (hint, logs.map(|log| log.take()))
            }

            fn compare() {
                let [$a, $b] = [Log::default(), Log::default()];
                let theirs = tell(tracing_subscriber::registry()$(.with($layer))*, [$a.clone(), $b.clone()]);
                let ours = tell(parkway::tracing::registry()$(.with($layer))*, [$a.clone(), $b.clone()]);
                assert_eq!(format!("{ours:?}"), format!("{theirs:?}"));
            }

            // What `tracing` remembers of a call site depends on every subscriber in the process.
            child::run(|| {
                on_kinds(&Kind::WITH_BLOCKS, 1, compare);
                limited(compare);
            })
            .assert_success();
        }
    )*};
}

same! {
    with_no_layer: |a, b| ;
    with_a_plain_layer: |a, b| a.layer();
    with_a_global_filter_first: |a, b| EnvFilter::new("info,[inner]=trace"), a.layer();
    with_a_global_filter_last: |a, b| a.layer(), LevelFilter::INFO;
    with_one_filtered_layer: |a, b| a.layer().with_filter(LevelFilter::INFO);
    with_two_filtered_layers: |a, b|
        a.layer().with_filter(LevelFilter::INFO), b.layer().with_filter(EnvFilter::new("debug"));
    with_a_filtered_layer_over_a_plain_one: |a, b| a.layer(), b.layer().with_filter(LevelFilter::INFO);
    with_a_plain_layer_over_a_filtered_one: |a, b| a.layer().with_filter(LevelFilter::INFO), b.layer();
    with_nested_and_boxed_filters: |a, b| vec![
        a.layer().with_filter(filter::filter_fn(|it| it.name() != "leaf")).with_filter(LevelFilter::INFO).boxed(),
        b.layer().boxed(),
    ];
    with_an_absent_layer: |a, b| None::<LevelFilter>, a.layer().with_filter(LevelFilter::DEBUG);
}

#[test]
fn a_span_is_freed_by_whichever_thread_closes_it() {
    struct Keeps(Arc<()>);

    impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Keeps {
        fn on_new_span(&self, _: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
            context.span(id).unwrap().extensions_mut().insert(self.0.clone());
        }
    }

    child::run(|| {
        let kept = Arc::new(());
        parkway::tracing::registry().with(Keeps(kept.clone())).init();
        let runtime = Kind::Roaming.runtime(2);
        let chain =
            || (0..10_000).fold(Span::none(), |parent, _| info_span!(parent: &parent, "link"));
        let (last, other) = (runtime.run(chain), runtime.run(chain));
        assert_eq!(Arc::strong_count(&kept), 20_002);
        runtime.run(move || drop(last));
        drop(other);
        assert_eq!(Arc::strong_count(&kept), 2);
    })
    .assert_success();
}
