//! The peers, and which workloads each can run.

// `blocking.rs` is compiled once for each runtime that has std's shape.
#![allow(clippy::duplicate_mod)]

mod floors;
mod may;
mod parkway;
mod tokio;
mod unmodified;

use anyhow::bail;
use clap::ValueEnum;

use crate::workload::Workload;

/// Runs a workload of some size, and returns its reading. A server prints its port and never returns.
pub type Run = Box<dyn FnMut(Workload, u64) -> f64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Peer {
    /// parkway, with nothing set.
    Default,
    /// parkway, with threads that share their carrier's thread-locals.
    Sharing,
    /// A program that knows only std, inside `parkway::run`.
    Unmodified,
    Go,
    Jdk,
    Tokio,
    May,
    Corosensei,
    /// A bare epoll loop: the floor for a server, not a runtime.
    Epoll,
}

impl Peer {
    /// The forms of program that parkway runs.
    pub const FORMS: [Self; 3] = [Self::Default, Self::Sharing, Self::Unmodified];

    pub fn runs(self, workload: Workload) -> bool {
        use Workload::*;
        match self {
            Self::Default => true,
            // A million of its threads would take over 14 GB.
            Self::Unmodified => !matches!(workload, Switch | Sleepers | SleepersTime),
            Self::Corosensei => workload == Switch,
            Self::Epoll => workload.is_http(),
            // Each of its stacks takes two mappings, so a default kernel stops it near 32,000.
            // It has no bounded channel.
            Self::May => !matches!(
                workload,
                Switch | FanIn | Skynet | SkynetChannels | Sleepers | SleepersTime
            ),
            Self::Sharing | Self::Go | Self::Jdk | Self::Tokio => workload != Switch,
        }
    }

    pub fn start(self, carriers: usize) -> anyhow::Result<Run> {
        Ok(match self {
            Self::Default | Self::Sharing => parkway::start(carriers, self == Self::Sharing)?,
            Self::Unmodified => unmodified::start(carriers)?,
            Self::Tokio => tokio::start(carriers)?,
            Self::May => may::start(carriers),
            Self::Corosensei => Box::new(|_, size| floors::switch(size)),
            Self::Epoll => Box::new(|_, _| floors::serve().expect("the server failed")),
            Self::Go | Self::Jdk => bail!("{self:?} is a program of its own"),
        })
    }
}
