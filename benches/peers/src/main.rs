//! Runs the same workloads on parkway and its peers, and prints a table. `docs/performance.md`
//! defines the workloads.

mod driver;
mod peers;
mod workload;

use clap::Parser;

use peers::Peer;
use workload::Workload;

/// Measures parkway beside tokio and may, and beside Go and the JDK if they are on the PATH.
#[derive(Parser)]
struct Arguments {
    /// Only these peers, besides parkway's default thread.
    #[arg(long, num_args = 1..)]
    peers: Vec<Peer>,
    /// Only these workloads.
    #[arg(long, num_args = 1..)]
    workloads: Vec<Workload>,
    /// The numbers of carriers to try. Each run gets that many cores.
    #[arg(long, num_args = 1.., default_values_t = [1, 2])]
    carriers: Vec<usize>,
    /// How many samples to take of each cell.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Divides every workload's size, for a quick check that all of them run.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=100))]
    shrink: u64,
    #[command(subcommand)]
    one: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Takes one sample from a Rust peer in this process, as the table does in a child.
    One { peer: Peer, workload: Workload, carriers: usize, size: u64 },
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    match arguments.one {
        Some(Command::One { peer, workload, carriers, size }) => {
            let mut run = peer.start(carriers)?;
            if workload.warms_up() {
                run(workload, size);
            }
            println!("{}", run(workload, size));
            Ok(())
        }
        None => driver::compare(&arguments),
    }
}
