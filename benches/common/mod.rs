//! What the benchmarks share: the kinds of thread, medians, and rows for `docs/performance.md`.

#![allow(dead_code, reason = "each benchmark uses a part")]

use parkway::Runtime;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Default,
    Anchored,
    Sharing,
}

impl Kind {
    pub fn runtime(self, carriers: usize) -> Runtime {
        let builder = Runtime::builder().carriers(carriers);
        let builder = match self {
            Self::Default => builder,
            Self::Anchored => builder.roaming(false),
            // SAFETY: no benchmark switches while it uses a thread-local or holds stdout's lock.
            Self::Sharing => unsafe { builder.share_thread_locals() },
        };
        builder.build().expect("the runtime starts")
    }
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The median of `rounds` samples for each of `subjects`. They take turns, so that a slow spell of
/// the machine falls on all.
pub fn medians<T, const N: usize>(
    rounds: usize,
    subjects: &[T; N],
    sample: impl Fn(&T) -> f64,
) -> [f64; N] {
    let rounds: Vec<[f64; N]> = (0..rounds).map(|_| subjects.each_ref().map(&sample)).collect();
    std::array::from_fn(|subject| median(rounds.iter().map(|round| round[subject]).collect()))
}

/// Starts a Markdown table.
pub fn heading(title: &str, columns: &[&str]) {
    println!("| {title} | {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len()));
}

/// Prints each figure with three digits, or as a whole number.
pub fn row(title: &str, figures: &[f64]) {
    let cell = |figure: &f64| {
        let decimals: usize = usize::from(*figure < 100.0) + usize::from(*figure < 10.0);
        format!(" {figure:.decimals$} |")
    };
    println!("| {title} |{}", figures.iter().map(cell).collect::<String>());
}
