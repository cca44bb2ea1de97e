//! A dump as text.
//!
//! Names are the only text that may come from outside the program. They are written as Rust string
//! literals, so none can start a line or reach a terminal as an escape code.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::Dump;
use super::record::{Activity, Awaited, Frame, Group, Kind, Member};

/// How many threads of a group or a scope, and how many deadlocks and links of one, the short form
/// spells out.
const SOME_THREADS: usize = 4;
const SOME_DEADLOCKS: usize = 8;
const SOME_LINKS: usize = 32;

struct Printer<'a> {
    names: HashMap<u64, &'a str>,
    /// Those that others are waiting behind, or that are in a deadlock. They are shown first.
    culprits: HashSet<u64>,
    in_full: bool,
    working_directory: PathBuf,
}

impl Display for Dump {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let members = || self.groups.iter().flat_map(|group| &group.threads);
        let holders = members().filter_map(|member| member.waits_for.as_ref()?.holder());
        let printer = Printer {
            names: members().filter_map(|it| Some((it.id, it.name.as_deref()?))).collect(),
            culprits: holders.chain(self.deadlocks.iter().flatten().map(|link| link.id)).collect(),
            in_full: f.alternate(),
            working_directory: std::env::current_dir().unwrap_or_default(),
        };

        write!(f, "parkway dump: {}", counted(self.threads, "thread"))?;
        for (place, run) in self.groups.chunk_by(|one, next| one.state == next.state).enumerate() {
            let count: usize = run.iter().map(|group| group.threads.len()).sum();
            write!(f, "{} {count} {}", if place == 0 { ":" } else { "," }, word(run[0].state))?;
        }
        writeln!(f)?;
        for cycle in self.deadlocks.iter().take(printer.most(SOME_DEADLOCKS)) {
            writeln!(f, "\ndeadlock of {}:", counted(cycle.len(), "thread"))?;
            for link in cycle.iter().take(printer.most(SOME_LINKS)) {
                writeln!(f, "  {} {}", printer.thread(link.id), printer.wait(&link.waits_for))?;
            }
            if let Some(more) = printer.left_out(cycle.len(), SOME_LINKS) {
                writeln!(f, "  and {more} more")?;
            }
        }
        if let Some(more) = printer.left_out(self.deadlocks.len(), SOME_DEADLOCKS) {
            writeln!(f, "\nand {more} more deadlocks")?;
        }
        self.groups.iter().try_for_each(|group| printer.group(f, group))
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn word(activity: Activity) -> &'static str {
    match activity {
        Activity::Running => "running",
        Activity::Pinned => "pinned",
        Activity::Blocked => "blocked",
        Activity::Queued => "queued",
        Activity::Unstarted => "unstarted",
        Activity::Parked => "parked",
    }
}

impl Printer<'_> {
    fn most(&self, some: usize) -> usize {
        if self.in_full { usize::MAX } else { some }
    }

    /// How many of `count` things are left out, if any are.
    fn left_out(&self, count: usize, some: usize) -> Option<usize> {
        count.checked_sub(self.most(some)).filter(|&more| more > 0)
    }

    fn thread(&self, id: u64) -> impl Display {
        fmt::from_fn(move |f| match self.names.get(&id) {
            Some(name) => write!(f, "#{id} {name:?}"),
            None => write!(f, "#{id}"),
        })
    }

    fn wait(&self, awaited: &Awaited) -> impl Display {
        fmt::from_fn(move |f| {
            match awaited {
                Awaited::Unpark => write!(f, "waits for an unpark"),
                Awaited::Sleep => write!(f, "sleeps"),
                Awaited::Join { thread } => write!(f, "waits to join {}", self.thread(*thread)),
                Awaited::Scope { threads, .. } => self.scope_wait(f, threads),
                Awaited::Lock { lock, address, .. } => write!(f, "waits for {lock} {address:#x}"),
                Awaited::Socket { fd, direction } => write!(f, "waits to {direction} fd {fd}"),
                Awaited::Carrier { carrier, .. } => write!(f, "waits for carrier {carrier}"),
                Awaited::Other { what } => write!(f, "waits for {what}"),
            }?;
            awaited.holder().map_or(Ok(()), |id| write!(f, ", held by {}", self.thread(id)))
        })
    }

    fn scope_wait(&self, f: &mut Formatter<'_>, threads: &[u64]) -> fmt::Result {
        write!(f, "waits for its scope")?;
        for (place, &id) in threads.iter().take(self.most(SOME_THREADS)).enumerate() {
            write!(f, "{} {}", if place == 0 { ":" } else { "," }, self.thread(id))?;
        }
        let more = self.left_out(threads.len(), SOME_THREADS);
        more.map_or(Ok(()), |more| write!(f, " and {more} more"))
    }

    fn group(&self, f: &mut Formatter<'_>, group: &Group) -> fmt::Result {
        let noun = match group.kind {
            Kind::Anchored => "thread",
            Kind::Roaming => "roaming thread",
            Kind::Os => "OS thread",
        };
        write!(f, "\n{} {}", counted(group.threads.len(), noun), word(group.state))?;
        let places = [
            (" at", group.pinned_at),
            (", spawned at", group.spawned_at),
            (", in a scope opened at", group.scope_opened_at),
        ];
        for (label, place) in places {
            place.map_or(Ok(()), |place| write!(f, "{label} {place}"))?;
        }
        writeln!(f)?;

        let members = |culprits: bool| {
            group.threads.iter().filter(move |it| self.culprits.contains(&it.id) == culprits)
        };
        for member in members(true).chain(members(false)).take(self.most(SOME_THREADS)) {
            self.member(f, member)?;
        }
        if let Some(more) = self.left_out(group.threads.len(), SOME_THREADS) {
            writeln!(f, "  and {more} more")?;
        }
        write_backtrace(f, &group.backtrace, "      ", &self.working_directory)
    }

    fn member(&self, f: &mut Formatter<'_>, member: &Member) -> fmt::Result {
        write!(f, "  {}", self.thread(member.id))?;
        if let Some(scope) = &member.scope {
            match &scope.name {
                Some(name) => write!(f, " (scope {name:?} of {})", self.thread(scope.owner)),
                None => write!(f, " (scope of {})", self.thread(scope.owner)),
            }?;
        }
        if let Some(carrier) = member.carrier {
            write!(f, " on carrier {carrier}")?;
        }
        if let Some(awaited) = &member.waits_for {
            write!(f, " {}", self.wait(awaited))?;
        }
        if let Some(seconds) = member.seconds_left {
            let tense = if seconds < 0.0 { "overdue" } else { "left" };
            write!(f, ", {:.1?} {tense}", Duration::from_secs_f64(seconds.abs()))?;
        }
        writeln!(f)
    }
}

/// The short form has the program's own frames, and those that they call directly.
pub(super) fn write_backtrace(
    f: &mut Formatter<'_>,
    frames: &[Arc<Frame>],
    indent: &str,
    working_directory: &Path,
) -> fmt::Result {
    let all = f.alternate() || frames.iter().all(|frame| frame.is_internal);
    for (place, frame) in frames.iter().enumerate() {
        let caller = frames.get(place + 1);
        if !all && frame.is_internal && caller.is_none_or(|caller| caller.is_internal) {
            continue;
        }
        match (&frame.function, &frame.library) {
            (Some(function), _) => write!(f, "{indent}{function}"),
            (None, Some(library)) => write!(f, "{indent}{:#x} in {library:?}", frame.offset),
            (None, None) => write!(f, "{indent}{:#x}", frame.offset),
        }?;
        if let (Some(file), Some(line)) = (&frame.file, frame.line)
            && (all || !frame.is_internal)
        {
            let file = Path::new(file);
            let file = file.strip_prefix(working_directory).unwrap_or(file);
            write!(f, " at {}:{line}", file.display())?;
        }
        writeln!(f)?;
    }
    Ok(())
}
