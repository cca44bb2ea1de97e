//! Reads each thread in turn.

use std::collections::HashMap;
use std::mem;

use super::record::{Activity, Awaited, Kind, Member, Membership, Place};
use crate::sched::registry::{self, Group};
use crate::sched::state::State;
use crate::sched::unwind::Unwinder;
use crate::sched::wait::{Blocker, HOLDER_SHIFT};
use crate::sched::{Clock, Origin, Thread, clock};
use crate::sys::Deadline;
use crate::sys::atomic::Ordering::Relaxed;

/// What the threads of a group have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct GroupKey {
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
pub(super) struct Sample {
    pub(super) thread: Thread,
    /// The index of its scheduler's group.
    pub(super) group: u32,
    /// The number that `keys` has for its key.
    pub(super) key: u32,
    pub(super) activity: Activity,
    pub(super) member: Member,
}

pub(super) struct Snapshot {
    groups: Vec<Group>,
    /// By id.
    pub(super) samples: Vec<Sample>,
    pub(super) keys: HashMap<GroupKey, u32>,
    /// The threads of each scope, by the address of its origin. The handles were all taken before
    /// any wait was read, and keep these origins alive, so no other can have had the same address.
    scopes: HashMap<usize, Vec<u64>>,
}

fn origin_of(thread: &Thread) -> Option<&Origin> {
    thread.header().supervisor().map(|supervisor| supervisor.origin())
}

impl Snapshot {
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
        let samples = Vec::with_capacity(threads.len());
        let mut snapshot = Self { groups, samples, keys: HashMap::new(), scopes };
        let mut unwinder = Unwinder::default();
        let mut last: Option<(GroupKey, u32)> = None;
        for (_, group, thread) in threads {
            let Some((key, member)) = snapshot.look(&thread, group, &mut unwinder) else {
                continue;
            };
            let (activity, next) = (key.activity, snapshot.keys.len() as u32);
            // Neighbours are mostly alike, and comparing is quicker than hashing.
            let number = match &last {
                Some((same, number)) if *same == key => *number,
                _ => {
                    let number = *snapshot.keys.entry(key.clone()).or_insert(next);
                    last.insert((key, number)).1
                }
            };
            snapshot.samples.push(Sample { thread, group, key: number, activity, member });
        }
        snapshot
    }

    /// `None` if the thread has ended.
    fn look(
        &self,
        thread: &Thread,
        group: u32,
        unwinder: &mut Unwinder,
    ) -> Option<(GroupKey, Member)> {
        let (header, origin) = (thread.header(), origin_of(thread));
        let kind = match (header.is_virtual(), header.is_roaming()) {
            (false, _) => Kind::Os,
            (true, false) => Kind::Anchored,
            (true, true) => Kind::Roaming,
        };
        let (mut waits_for, mut deadline, mut pinned_at) = (None, Deadline::NEVER, None);
        let (state, returns) = unwinder.inspect(thread, |held| {
            waits_for = Some(awaited(held.wait().blocker));
            (deadline, pinned_at) = (held.wait().deadline, held.pinned_at());
        });
        let activity = match state {
            State::Terminated => return None,
            State::New | State::Started => Activity::Unstarted,
            State::Running | State::Parking | State::Yielding => Activity::Running,
            State::Unparked | State::Yielded => Activity::Queued,
            State::Pinned if kind == Kind::Os => Activity::Blocked,
            State::Pinned => Activity::Pinned,
            State::Parked => Activity::Parked,
        };
        if activity == Activity::Queued {
            waits_for = self.carrier_wait(thread, group);
        } else if let Some(Awaited::Scope { origin, threads }) = &mut waits_for {
            *threads = self.scopes.get(origin).cloned().unwrap_or_default();
        }
        let is_mounted = matches!(activity, Activity::Running | Activity::Pinned);
        let member = Member {
            id: header.id,
            name: header.with_name(|name| name.map(Box::from)),
            carrier: header.last_carrier().filter(|_| is_mounted).map(|index| index as u32),
            scope: origin.map(|Origin { name, owner, .. }| {
                Box::new(Membership { name: name.as_deref().map(Box::from), owner: *owner })
            }),
            waits_for,
            seconds_left: seconds_until(deadline, header.clock()),
        };
        let key = GroupKey {
            activity,
            kind,
            spawned_at: (kind != Kind::Os).then_some(Place(header.spawned_at)),
            scope_opened_at: origin.map(|origin| Place(origin.opened_at)),
            pinned_at: pinned_at.filter(|_| kind != Kind::Os).map(Place),
            wait: member.waits_for.as_ref().map(mem::discriminant),
            returns,
        };
        Some((key, member))
    }

    /// The carrier that the thread is anchored to, and who else is on it now.
    pub(super) fn carrier_wait(&self, thread: &Thread, group: u32) -> Option<Awaited> {
        let carrier = thread.header().last_carrier().filter(|_| !thread.is_roaming())?;
        let holder = self.groups[group as usize].mounted_on(carrier);
        Some(Awaited::Carrier { carrier, holder: holder.filter(|&id| id != thread.header().id) })
    }

    pub(super) fn index_of(&self, id: u64) -> Option<usize> {
        self.samples.binary_search_by_key(&id, |sample| sample.member.id).ok()
    }
}

/// What a held thread waits for. This must not allocate, so it leaves a scope's threads out.
pub(super) fn awaited(blocker: Blocker<'_>) -> Awaited {
    match blocker {
        Blocker::Permit => Awaited::Unpark,
        Blocker::Sleep => Awaited::Sleep,
        Blocker::Join { thread } => Awaited::Join { thread },
        Blocker::Scope { origin } => Awaited::Scope { origin, threads: Vec::new() },
        Blocker::Lock { kind, address, holder } => {
            let holder = holder.map(|word| word.load(Relaxed) >> HOLDER_SHIFT);
            Awaited::Lock { lock: kind, address, holder: holder.filter(|&id| id != 0) }
        }
        Blocker::Socket { fd, direction } => Awaited::Socket { fd, direction },
        Blocker::Other(what) => Awaited::Other { what },
        Blocker::Part { whole, .. } => awaited(*whole),
    }
}

fn seconds_until(deadline: Deadline, clock: Option<&Clock>) -> Option<f64> {
    (deadline != Deadline::NEVER).then(|| {
        let now = clock::now_beside(deadline, clock);
        deadline.since(now).as_secs_f64() - now.since(deadline).as_secs_f64()
    })
}
