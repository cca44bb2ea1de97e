//! Finds cycles of threads that wait for one another.
//!
//! A dump reads each thread at a different moment, so a cycle in what it read may never have
//! existed. Before one is reported, all of its threads are kept from running at once, and their
//! waits are read again.

use super::record::{Activity, Awaited, Link};
use super::snapshot::{Snapshot, awaited};
use crate::sched::Held;
use crate::sched::state::State;
use crate::sys::Deadline;

/// A thread on the path of the search, and which of its edges the search has left it by.
#[derive(Clone, Copy)]
struct Visit {
    index: usize,
    edge: usize,
}

#[derive(Clone, Copy)]
enum Status {
    Unseen,
    /// On the path, at this depth.
    Open(usize),
    Closed,
}

/// A search in depth, without recursion, since a chain of joins can be a million long.
pub(super) fn find(snapshot: &Snapshot) -> Vec<Vec<Link>> {
    let any_pinned = snapshot.samples.iter().any(|seen| seen.activity == Activity::Pinned);
    let graph = Graph { snapshot, any_pinned };
    let mut status: Vec<Status> = vec![Status::Unseen; snapshot.samples.len()];
    let mut deadlocks: Vec<Vec<Link>> = Vec::new();
    let mut path: Vec<Visit> = Vec::new();
    // The path below this depth may have threads of a cycle that has been reported.
    let mut reported: usize = 0;
    for start in 0..status.len() {
        if matches!(status[start], Status::Unseen) {
            status[start] = Status::Open(0);
            path.push(Visit { index: start, edge: 0 });
        }
        while let Some(&visit) = path.last() {
            let depth = path.len();
            let Some(awaited) = graph.edge(visit) else {
                status[visit.index] = Status::Closed;
                path.pop();
                reported = reported.min(path.len());
                continue;
            };
            match snapshot.index_of(awaited.threads()[0]).map(|index| (index, status[index])) {
                Some((index, Status::Unseen)) => {
                    status[index] = Status::Open(depth);
                    path.push(Visit { index, edge: 0 });
                    continue;
                }
                Some((_, Status::Open(from))) if from >= reported => {
                    if let Some(cycle) = graph.prove(&path[from..]) {
                        deadlocks.push(cycle);
                        reported = depth;
                    }
                }
                _ => {}
            }
            path[depth - 1].edge += 1;
        }
    }
    deadlocks
}

/// A scope's wait is the same whichever of its threads it names.
fn is_same(one: &Awaited, other: &Awaited) -> bool {
    match (one, other) {
        (Awaited::Scope { origin, .. }, Awaited::Scope { origin: other, .. }) => origin == other,
        _ => one == other,
    }
}

struct Graph<'a> {
    snapshot: &'a Snapshot,
    any_pinned: bool,
}

impl Graph<'_> {
    /// A wait for exactly one thread. Those of the thread's own wait come first, and then the one
    /// for a pinned thread on its carrier, which no deadline would get it past.
    fn edge(&self, Visit { index, edge }: Visit) -> Option<Awaited> {
        let seen = &self.snapshot.samples[index];
        let endless = seen.member.seconds_left.is_none() && seen.activity != Activity::Queued;
        let own = seen.member.waits_for.as_ref().filter(|_| endless);
        let threads = own.map_or(&[][..], Awaited::threads);
        match (own, threads.get(edge)) {
            (Some(&Awaited::Scope { origin, .. }), Some(&id)) => {
                Some(Awaited::Scope { origin, threads: vec![id] })
            }
            (own, Some(_)) => own.cloned(),
            _ if edge == threads.len() && self.any_pinned => {
                self.snapshot.carrier_wait(&seen.thread, seen.group).filter(|carrier| {
                    let holder = carrier.holder().and_then(|id| self.snapshot.index_of(id));
                    holder.is_some_and(|at| self.snapshot.samples[at].activity == Activity::Pinned)
                })
            }
            _ => None,
        }
    }

    fn prove(&self, cycle: &[Visit]) -> Option<Vec<Link>> {
        let samples = &self.snapshot.samples;
        let waits: Vec<Awaited> =
            cycle.iter().map(|&visit| self.edge(visit)).collect::<Option<_>>()?;
        let mut by_id: Vec<usize> = (0..cycle.len()).collect();
        by_id.sort_unstable_by_key(|&step| cycle[step].index);
        let mut holds: Vec<Option<Held<'_>>> = cycle.iter().map(|_| None).collect();
        for step in by_id {
            holds[step] = Held::new(&samples[cycle[step].index].thread).ok();
        }

        // Nothing may allocate until the holds end, since a held thread may have the allocator's lock.
        let is_stuck = |step: usize| {
            let following = (step + 1) % cycle.len();
            let (seen, next) = (&samples[cycle[step].index], &samples[cycle[following].index]);
            waits[step].threads() == [next.member.id]
                && match (&waits[step], &holds[step]) {
                    (Awaited::Carrier { carrier, .. }, _) => {
                        holds[following].as_ref().is_some_and(|held| held.state == State::Pinned)
                            && next.thread.carrier() == Some(*carrier)
                            && self.snapshot.carrier_wait(&seen.thread, seen.group).as_ref()
                                == Some(&waits[step])
                            && seen.thread.state() != State::Terminated
                    }
                    (_, None) => false,
                    (wait, Some(held)) => {
                        !held.is_woken()
                            && held.wait().deadline == Deadline::NEVER
                            && is_same(wait, &awaited(held.wait().blocker))
                    }
                }
        };
        let proved = (0..cycle.len()).all(is_stuck);
        // Releasing a parked thread may call its scheduler, whose lock a pinned one could have.
        holds.retain(|held| held.as_ref().is_some_and(|held| held.state == State::Parked));
        drop(holds);

        let ids = cycle.iter().map(|visit| samples[visit.index].member.id);
        proved.then(|| ids.zip(waits).map(|(id, waits_for)| Link { id, waits_for }).collect())
    }
}
