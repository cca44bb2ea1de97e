//! Looking at each thread in turn.

use std::collections::HashMap;
use std::mem;

use super::record::{Activity, Awaited, Kind, Member, Membership, Place};
use super::unwind::Unwinder;
use crate::sched::registry::{self, Group};
use crate::sched::state::State;
use crate::sched::wait::{Blocker, HOLDER_SHIFT};
use crate::sched::{Header, Held, Origin, Thread};
use crate::sys::Deadline;
use crate::sys::atomic::Ordering::Relaxed;

/// What the threads of a group have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Likeness {
    pub(super) activity: Activity,
    pub(super) kind: Kind,
    pub(super) spawned_at: Option<Place>,
    pub(super) scope_opened_at: Option<Place>,
    pub(super) pinned_at: Option<Place>,
    /// Sets apart those that have no backtrace.
    wait: Option<mem::Discriminant<Awaited>>,
    pub(super) returns: Vec<usize>,
}

/// One thread, as it was when its turn came.
pub(super) struct Sighting {
    pub(super) thread: Thread,
    group: u32,
    /// Its number in `likenesses`.
    pub(super) likeness: u32,
    pub(super) activity: Activity,
    pub(super) member: Member,
}

pub(super) struct Survey {
    groups: Vec<Group>,
    /// By id.
    pub(super) sightings: Vec<Sighting>,
    pub(super) likenesses: HashMap<Likeness, u32>,
    /// The threads of each scope, by the address of its origin. The handles were all taken before
    /// any wait was read, and keep these origins alive, so no other can have had the same address.
    scopes: HashMap<usize, Vec<u64>>,
}

fn origin_of(thread: &Thread) -> Option<&Origin> {
    thread.header().supervisor().map(|supervisor| supervisor.origin())
}

impl Survey {
    pub(super) fn take() -> Self {
        let mut groups: Vec<Group> = registry::groups();
        let mut threads: Vec<(u64, u32, Thread)> = Vec::new();
        for (number, group) in (0..).zip(&mut groups) {
            let own = mem::take(&mut group.threads).into_iter();
            threads.extend(own.map(|thread| (thread.header().id, number, thread)));
        }
        threads.sort_by_key(|(id, ..)| *id);
        let mut scopes: HashMap<usize, Vec<u64>> = HashMap::new();
        for (id, _, thread) in &threads {
            if let Some(origin) = origin_of(thread) {
                scopes.entry(origin.address()).or_default().push(*id);
            }
        }
        let sightings = Vec::with_capacity(threads.len());
        let mut survey = Self { groups, sightings, likenesses: HashMap::new(), scopes };
        let mut unwinder = Unwinder::default();
        let mut last: Option<(Likeness, u32)> = None;
        for (_, group, thread) in threads {
            let Some((likeness, member)) = survey.look(&thread, group, &mut unwinder) else {
                continue;
            };
            let (activity, next) = (likeness.activity, survey.likenesses.len() as u32);
            // Neighbours are mostly alike, and comparing is quicker than hashing.
            let number: u32 = match &last {
                Some((same, number)) if *same == likeness => *number,
                _ => {
                    let number: u32 = *survey.likenesses.entry(likeness.clone()).or_insert(next);
                    last.insert((likeness, number)).1
                }
            };
            survey.sightings.push(Sighting { thread, group, likeness: number, activity, member });
        }
        survey
    }

    /// `None` if the thread has ended.
    fn look(
        &self,
        thread: &Thread,
        group: u32,
        unwinder: &mut Unwinder,
    ) -> Option<(Likeness, Member)> {
        let (header, origin): (&Header, Option<&Origin>) = (thread.header(), origin_of(thread));
        let kind: Kind = match (header.is_virtual(), header.is_roaming()) {
            (false, _) => Kind::Os,
            (true, false) => Kind::Anchored,
            (true, true) => Kind::Roaming,
        };
        let mut member = Member {
            id: header.id,
            name: header.name().map(Box::from),
            carrier: None,
            scope: origin.map(|Origin { name, owner, .. }| {
                Box::new(Membership { name: name.as_deref().map(Box::from), owner: *owner })
            }),
            waits_for: None,
            seconds_left: None,
        };
        let (mut pinned_at, mut returns) = (None, Vec::new());
        let state: State = Held::new(thread).map_or_else(
            |state| state,
            |held| {
                member.waits_for = Some(self.awaited(held.wait().blocker));
                member.seconds_left = seconds_until(held.wait().deadline);
                pinned_at = held.pinned_at().filter(|_| kind != Kind::Os).map(Place);
                returns = unwinder.returns(&held);
                held.state
            },
        );
        let activity: Activity = match state {
            State::Terminated => return None,
            State::New | State::Started => Activity::Unstarted,
            State::Running | State::Parking | State::Yielding => Activity::Running,
            State::Unparked | State::Yielded => Activity::Queued,
            State::Pinned if kind == Kind::Os => Activity::Blocked,
            State::Pinned => Activity::Pinned,
            State::Parked => Activity::Parked,
        };
        match activity {
            Activity::Running | Activity::Pinned => {
                member.carrier = header.last_carrier().map(|index| index as u32);
            }
            Activity::Queued => member.waits_for = self.carrier_of(thread, group),
            _ => {}
        }
        let likeness = Likeness {
            activity,
            kind,
            spawned_at: (kind != Kind::Os).then_some(Place(header.spawned_at)),
            scope_opened_at: origin.map(|origin| Place(origin.opened_at)),
            pinned_at,
            wait: member.waits_for.as_ref().map(mem::discriminant),
            returns,
        };
        Some((likeness, member))
    }

    /// The blocker must be that of a thread which is held.
    pub(super) fn awaited(&self, blocker: Blocker<'_>) -> Awaited {
        match blocker {
            Blocker::Permit => Awaited::Unpark,
            Blocker::Sleep => Awaited::Sleep,
            Blocker::Join { thread } => Awaited::Join { thread },
            Blocker::Scope { origin } => {
                Awaited::Scope { threads: self.scopes.get(&origin).cloned().unwrap_or_default() }
            }
            Blocker::Lock { kind, address, holder } => {
                let holder: Option<u64> = holder.map(|word| word.load(Relaxed) >> HOLDER_SHIFT);
                Awaited::Lock { lock: kind, address, holder: holder.filter(|&id| id != 0) }
            }
            Blocker::Socket { fd, direction } => Awaited::Socket { fd, direction },
            Blocker::Part { whole, .. } => self.awaited(*whole),
            Blocker::Other(what) => Awaited::Other { what },
        }
    }

    fn carrier_of(&self, thread: &Thread, group: u32) -> Option<Awaited> {
        let carrier: usize = thread.header().last_carrier().filter(|_| !thread.is_roaming())?;
        let holder: Option<u64> = self.groups[group as usize].mounted_on(carrier);
        Some(Awaited::Carrier { carrier, holder: holder.filter(|&id| id != thread.header().id) })
    }

    /// The carrier that the thread is anchored to, and who else is on it now.
    pub(super) fn anchorage(&self, sighting: &Sighting) -> Option<Awaited> {
        self.carrier_of(&sighting.thread, sighting.group)
    }

    pub(super) fn place_of(&self, id: u64) -> Option<usize> {
        self.sightings.binary_search_by_key(&id, |sighting| sighting.member.id).ok()
    }
}

fn seconds_until(deadline: Deadline) -> Option<f64> {
    (deadline != Deadline::NEVER).then(|| {
        let now = Deadline::now();
        deadline.since(now).as_secs_f64() - now.since(deadline).as_secs_f64()
    })
}
