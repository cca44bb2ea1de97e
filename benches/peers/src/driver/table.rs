//! The results as a Markdown table.

use super::Row;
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

/// Each cell is a median with its range. The ratio is parkway's median over the best other one,
/// leaving out its own sharing threads and the bare epoll loop.
pub(super) fn print(peers: &[Peer], rows: &[Row]) {
    let names: Vec<String> = peers.iter().map(name).collect();
    println!("| workload | carriers | ratio | {} |", names.join(" | "));
    println!("|---|--:|--:|{}", "--:|".repeat(peers.len()));
    for row in rows {
        let samples =
            |peer: &Peer| row.cells.iter().find(|cell| cell.0 == *peer).map(|cell| &cell.1[..]);
        let rivals = peers
            .iter()
            .filter(|peer| !matches!(peer, Peer::Parkway | Peer::Sharing | Peer::Epoll));
        let best: Option<f64> = rivals.filter_map(samples).map(median).min_by(f64::total_cmp);
        let ratio: Option<f64> =
            samples(&Peer::Parkway).zip(best).map(|(ours, best)| median(ours) / best);
        let cells: Vec<String> =
            peers.iter().map(|peer| samples(peer).map(cell).unwrap_or_default()).collect();
        println!(
            "| {} ({}) | {} | {} | {} |",
            name(&row.workload),
            row.workload.size_and_unit().1,
            row.carriers,
            ratio.map(|ratio| format!("{ratio:.2}")).unwrap_or_default(),
            cells.join(" | "),
        );
    }
}
