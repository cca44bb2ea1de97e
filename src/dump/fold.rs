//! Groups the threads of a dump by their state and backtrace.
//!
//! Frames inside parkway and std do not set threads apart. Two threads that wait in the same
//! `Mutex::lock` may have reached their parks by different paths, and belong in one group.

use std::collections::HashSet;
use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;
use std::{cmp, mem};

use super::record::{Activity, Awaited, Frame, Group, Member};
use super::survey::{Likeness, Sighting, Survey};
use super::symbols::Symbols;

pub(super) fn fold(survey: Survey) -> Vec<Group> {
    let waits = survey.sightings.iter().filter_map(|seen| seen.member.waits_for.as_ref());
    let holders: HashSet<u64> = waits.filter_map(Awaited::holder).collect();

    let mut symbols = Symbols::default();
    let mut groups: Vec<Group> = Vec::new();
    let mut known: HashMap<(Likeness, Vec<Call>), usize> = HashMap::new();
    let mut group_of: Vec<usize> = vec![0; survey.likenesses.len()];
    for (mut likeness, number) in survey.likenesses {
        let backtrace = symbols.backtrace(&mem::take(&mut likeness.returns));
        let own = backtrace.iter().position(|frame| !frame.is_internal);
        let outside = &backtrace[own.map_or(0, |own| own.saturating_sub(1))..];
        let Likeness { activity: state, kind, spawned_at, scope_opened_at, pinned_at, .. } =
            likeness;
        group_of[number as usize] =
            match known.entry((likeness, outside.iter().map(call).collect())) {
                Entry::Occupied(same) => {
                    keep_what_is_shared(&mut groups[*same.get()].backtrace, &backtrace);
                    *same.get()
                }
                Entry::Vacant(first) => {
                    let threads: Vec<Member> = Vec::new();
                    groups.push(Group {
                        state,
                        kind,
                        spawned_at,
                        scope_opened_at,
                        pinned_at,
                        backtrace,
                        threads,
                    });
                    *first.insert(groups.len() - 1)
                }
            };
    }

    for Sighting { thread, likeness, activity, member, .. } in survey.sightings {
        if thread.is_virtual() || activity == Activity::Blocked || holders.contains(&member.id) {
            groups[group_of[likeness as usize]].threads.push(member);
        }
    }
    groups.retain(|group| !group.threads.is_empty());
    groups.sort_by_key(|it| (it.state, cmp::Reverse(it.threads.len()), it.threads[0].id));
    groups
}

/// A frame as a reader would tell it from another.
#[derive(PartialEq, Eq, Hash)]
enum Call {
    Source(Option<String>, Option<String>, Option<u32>),
    Address(usize),
}

fn call(frame: &Arc<Frame>) -> Call {
    match frame.is_internal {
        // Which of its lines is no concern of the program's.
        true => Call::Source(frame.function.clone(), None, None),
        false if frame.line.is_none() => Call::Address(frame.offset),
        false => Call::Source(frame.function.clone(), frame.file.clone(), frame.line),
    }
}

fn keep_what_is_shared(backtrace: &mut Vec<Arc<Frame>>, other: &[Arc<Frame>]) {
    let pairs = backtrace.iter().rev().zip(other.iter().rev());
    let shared = pairs.take_while(|(one, other)| call(one) == call(other)).count();
    backtrace.drain(..backtrace.len() - shared);
}
