//! The results as two Markdown tables.

use super::{Row, Sample};
use crate::peers::Peer;
use crate::workload::name;

fn sorted(samples: &[f64]) -> Vec<f64> {
    let mut samples: Vec<f64> = samples.to_vec();
    samples.sort_by(f64::total_cmp);
    samples
}

fn median(samples: &[f64]) -> f64 {
    let samples: Vec<f64> = sorted(samples);
    samples[samples.len() / 2].midpoint(samples[(samples.len() - 1) / 2])
}

/// Three digits, or the whole number.
fn figure(value: f64) -> String {
    let decimals: usize = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}

fn cell(samples: &[f64]) -> String {
    let range: Vec<f64> = sorted(samples);
    format!("{} ({}–{})", figure(median(samples)), figure(range[0]), figure(range[range.len() - 1]))
}

/// One kind of reading from a [`Row`].
struct Line {
    /// The first two cells.
    label: String,
    cells: Vec<(Peer, Vec<f64>)>,
}

impl Line {
    fn of(row: &Row, title: &str, read: fn(&Sample) -> Option<f64>) -> Option<Self> {
        let readings = |(peer, samples): &(Peer, Vec<Sample>)| {
            Some((*peer, samples.iter().map(read).collect::<Option<_>>()?))
        };
        let label = format!("{} {title} | {}", name(&row.workload), row.carriers);
        Some(Self { label, cells: row.cells.iter().map(readings).collect::<Option<_>>()? })
    }

    fn samples(&self, peer: &Peer) -> Option<&[f64]> {
        self.cells.iter().find(|cell| cell.0 == *peer).map(|cell| &cell.1[..])
    }

    /// Each form's median over the best peer's, and that peer. The bare epoll loop is none.
    fn ratios(&self) -> Option<Vec<String>> {
        let rivals = self
            .cells
            .iter()
            .filter(|(peer, _)| !Peer::FORMS.contains(peer) && *peer != Peer::Epoll);
        let (rival, best) = rivals
            .map(|(peer, samples)| (peer, median(samples)))
            .min_by(|a, b| a.1.total_cmp(&b.1))?;
        let ratio = |form| Some(format!("{:.2}", median(self.samples(form)?) / best));
        Some(
            Peer::FORMS
                .iter()
                .map(|form| ratio(form).unwrap_or_default())
                .chain([name(rival)])
                .collect(),
        )
    }
}

fn table(
    first: &str,
    columns: &[String],
    lines: &[Line],
    cells: impl Fn(&Line) -> Option<Vec<String>>,
) {
    println!(
        "| {first} | carriers | {} |\n|---|--:|{}",
        columns.join(" | "),
        "--:|".repeat(columns.len())
    );
    for line in lines {
        cells(line).inspect(|cells| println!("| {} | {} |", line.label, cells.join(" | ")));
    }
}

/// The ratios, and then each peer's median with its range.
pub(super) fn print(peers: &[Peer], rows: &[Row]) {
    let lines_of = |row: &Row| {
        let unit = format!("({})", row.workload.size_and_unit().1);
        [
            Line::of(row, &unit, |sample| Some(sample.reading)),
            Line::of(row, "p99 (ms)", |sample| sample.tail),
        ]
    };
    let lines: Vec<Line> = rows.iter().flat_map(lines_of).flatten().collect();
    let forms: Vec<String> = Peer::FORMS.iter().map(name).chain(["best peer".into()]).collect();
    table("ratio", &forms, &lines, Line::ratios);
    println!();
    let names: Vec<String> = peers.iter().map(name).collect();
    let medians = |line: &Line| {
        Some(peers.iter().map(|peer| line.samples(peer).map(cell).unwrap_or_default()).collect())
    };
    table("workload", &names, &lines, medians);
}
