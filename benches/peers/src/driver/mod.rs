//! Takes the samples, in turn, and prints their medians.

mod sample;
mod table;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::Arguments;
use crate::peers::Peer;
use crate::workload::{Workload, name};
use sample::{Bench, Sample};

/// One workload on some number of carriers, with each peer's samples.
struct Row {
    workload: Workload,
    carriers: usize,
    cells: Vec<(Peer, Vec<Sample>)>,
}

fn chosen<T: ValueEnum + PartialEq>(asked: &[T], value: &T) -> bool {
    asked.is_empty() || asked.contains(value)
}

pub fn compare(arguments: &Arguments) -> anyhow::Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let bench = Bench::new(arguments.shrink)?;
    ensure!(
        arguments.carriers.iter().all(|count| (1..=bench.cores()).contains(count)),
        "--carriers must be from 1 to {}",
        bench.cores()
    );

    let mut peers: Vec<Peer> = Vec::new();
    for &peer in Peer::value_variants() {
        if (peer == Peer::Default || chosen(&arguments.peers, &peer)) && bench.build(peer)? {
            peers.push(peer);
        }
    }
    let mut rows: Vec<Row> = Vec::new();
    for &workload in
        Workload::value_variants().iter().filter(|&workload| chosen(&arguments.workloads, workload))
    {
        if workload.is_http() && !bench.can_load() {
            continue;
        }
        let single: bool = workload == Workload::Switch || workload.is_http();
        for &carriers in if single { &[1] } else { &arguments.carriers[..] } {
            let cells =
                peers.iter().filter(|peer| peer.runs(workload)).map(|&peer| (peer, Vec::new()));
            rows.push(Row { workload, carriers, cells: cells.collect() });
        }
    }

    // Whole rounds, so that a slow spell of the machine falls on all peers alike.
    for round in 1..=arguments.rounds {
        eprintln!("round {round} of {}", arguments.rounds);
        for Row { workload, carriers, cells } in &mut rows {
            for (peer, samples) in cells {
                let what = || format!("{} on {}", name(workload), name(peer));
                samples.push(bench.sample(*peer, *workload, *carriers).with_context(what)?);
            }
        }
    }
    table::print(&peers, &rows);
    Ok(())
}
