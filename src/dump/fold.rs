//! Groups the threads of a dump by their state and backtrace.
//!
//! Frames inside parkway and std do not set threads apart. Two threads that wait in the same
//! `Mutex::lock` may have reached their parks by different paths, and belong in one group.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::{cmp, mem};

use super::record::{Activity, Awaited, Frame, Group};
use super::snapshot::{Sample, Snapshot};
use super::symbols::Symbols;

pub(super) fn fold(snapshot: Snapshot) -> Vec<Group> {
    let waits = snapshot.samples.iter().filter_map(|seen| seen.member.waits_for.as_ref());
    let holders: HashSet<u64> = waits.filter_map(Awaited::holder).collect();

    let mut symbols = Symbols::default();
    let mut groups: Vec<Group> = Vec::new();
    let mut known = HashMap::new();
    let mut group_of: Vec<usize> = vec![0; snapshot.keys.len()];
    for (mut key, number) in snapshot.keys {
        let backtrace = symbols.backtrace(&mem::take(&mut key.returns));
        let own = backtrace.iter().position(|frame| !frame.is_internal);
        let outside = &backtrace[own.map_or(0, |own| own.saturating_sub(1))..];
        let calls: Vec<_> = outside.iter().map(call).collect();
        let index = *known.entry((key.clone(), calls)).or_insert(groups.len());
        group_of[number as usize] = index;
        match groups.get_mut(index) {
            Some(same) => keep_what_is_shared(&mut same.backtrace, &backtrace),
            None => groups.push(Group {
                state: key.activity,
                kind: key.kind,
                spawned_at: key.spawned_at,
                scope_opened_at: key.scope_opened_at,
                pinned_at: key.pinned_at,
                backtrace,
                threads: Vec::new(),
            }),
        }
    }

    for Sample { thread, key, activity, member, .. } in snapshot.samples {
        if thread.is_virtual() || activity == Activity::Blocked || holders.contains(&member.id) {
            groups[group_of[key as usize]].threads.push(member);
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
