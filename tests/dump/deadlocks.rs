//! Which cycles are named. Real deadlocks never end, so those tests run in a child.

use std::collections::HashSet;
use std::sync::Arc;

use parkway::sync::{Barrier, Mutex, Once, RwLock, mpsc};
use parkway::thread::{self, Thread, ThreadId};
use parkway::{Dump, dump, pinned, task};

use crate::limit::{HOUR, on_carriers, runtime, until, until_waiting};
use crate::{assert_has, child, finish, label, waiting};

/// Waits for a dump whose one deadlock is of exactly these threads.
#[track_caller]
fn deadlock_of(threads: &[&Thread]) -> String {
    let mut latest: Dump = dump();
    until(|| {
        latest = dump();
        !latest.deadlocks().is_empty()
    });
    let dump: Dump = latest;
    let [cycle] = &dump.deadlocks()[..] else { panic!("{dump}") };
    let expected: HashSet<ThreadId> = threads.iter().map(|thread| thread.id()).collect();
    assert!(cycle.len() == threads.len() && cycle.iter().all(|id| expected.contains(id)), "{dump}");
    dump.to_string()
}

#[test]
fn a_cycle_through_each_kind_of_wait_is_named_thread_by_thread() {
    static MUTEX: Mutex<()> = Mutex::new(());
    static RW_LOCK: RwLock<()> = RwLock::new(());
    static ONCE: Once = Once::new();
    static ALL_HOLD: Barrier = Barrier::new(3);
    child::run(|| {
        let named = |name: &str| thread::Builder::new().name(name.into());
        let (sender, subtask) = mpsc::channel();
        let owner = waiting("owner", move || {
            task::each(|scope| {
                scope.fork(|| thread::sleep_interruptibly(HOUR));
                scope.fork_with(named("subtask"), || {
                    sender.send(thread::current()).unwrap();
                    drop((ALL_HOLD.wait(), MUTEX.lock()));
                    Ok(())
                });
            })
        });
        let (subtask, of_scope) = (subtask.recv().unwrap(), owner.thread().clone());
        let reader = waiting("reader", || drop((MUTEX.lock(), ALL_HOLD.wait(), RW_LOCK.read())));
        let joiner = waiting("joiner", || ONCE.call_once(|| drop(owner.join())));
        let writer = waiting("writer", || drop((RW_LOCK.write(), ALL_HOLD.wait(), ONCE.wait())));
        let _bystander = waiting("bystander", || drop(MUTEX.lock()));

        let cycle = [&of_scope, &subtask, reader.thread(), writer.thread(), joiner.thread()];
        let (text, labels) = (deadlock_of(&cycle), cycle.map(label));
        let waits = ["for its scope:", "for Mutex", "for RwLock", "for Once", "to join"];
        let section: &str = text.split("\n\n").nth(1).unwrap();
        assert_has(section, &["deadlock of 5 threads:\n"]);
        for (step, wait) in waits.iter().enumerate() {
            let start = format!("  {} waits {wait}", labels[step]);
            let line: Option<&str> = section.lines().find(|line| line.starts_with(&start));
            assert!(line.is_some_and(|line| line.ends_with(&labels[(step + 1) % 5])), "{text}");
        }
    })
    .assert_success();
}

#[test]
fn an_os_thread_that_joins_while_it_holds_a_lock() {
    static LOCK: Mutex<()> = Mutex::new(());
    child::run(|| {
        let (sender, threads) = mpsc::channel();
        std::thread::spawn(move || {
            let (_guard, locker) = (LOCK.lock(), thread::spawn(|| drop(LOCK.lock())));
            sender.send([thread::current(), locker.thread().clone()]).unwrap();
            locker.join()
        });
        deadlock_of(&threads.recv().unwrap().each_ref());
    })
    .assert_success();
}

#[test]
fn a_pinned_thread_that_blocks_the_carrier_of_the_locks_holder() {
    static LOCK: Mutex<()> = Mutex::new(());
    child::run(|| {
        let runtime = Box::leak(Box::new(runtime(1, false)));
        let holder = runtime.spawn(|| drop((LOCK.lock(), thread::sleep(HOUR))));
        until_waiting(holder.thread());
        let pin = runtime.spawn(|| pinned(|| drop(LOCK.lock())));
        let text: String = deadlock_of(&[holder.thread(), pin.thread()]);
        let [holder, pin] = [holder.thread(), pin.thread()].map(label);
        assert_has(&text, &[&format!("{holder} waits for carrier 0, held by {pin}\n")]);
    })
    .assert_success();
}

#[test]
fn separate_cycles_are_each_named_once_however_long() {
    fn ring(size: usize) {
        let locks: &[Mutex<()>] = (0..size).map(|_| Mutex::new(())).collect::<Vec<_>>().leak();
        let all_hold = Arc::new(Barrier::new(size));
        for place in 0..size {
            let (all_hold, next) = (all_hold.clone(), &locks[(place + 1) % size]);
            thread::spawn(move || drop((locks[place].lock(), all_hold.wait(), next.lock())));
        }
    }

    child::run(|| {
        [1, 2, 1000].into_iter().for_each(ring);
        until(|| dump().deadlocks().len() == 3);
        let dump: Dump = dump();
        let sizes: HashSet<usize> = dump.deadlocks().iter().map(Vec::len).collect();
        assert_eq!(sizes, [1, 2, 1000].into());
        assert_has(&dump.to_string(), &["deadlock of 1000 threads:", "and 968 more\n"]);
    })
    .assert_success();
}

#[test]
fn a_chain_is_no_deadlock_and_nor_is_a_cycle_with_a_deadline() {
    on_carriers(2, || {
        let locks = Arc::new([Mutex::new(()), Mutex::new(())]);
        let (own, guard) = (locks.clone(), locks[0].lock());
        let timed = waiting("timed", move || {
            let _guard = own[1].lock();
            task::timeout(HOUR, || own[0].lock_interruptibly().is_ok())
        });
        let (me, impatient) = (thread::current(), timed.thread().clone());
        let (own, mine) = (locks.clone(), me.id());
        let chained = waiting("chained", move || drop(own[1].lock()));
        let observer = thread::spawn(move || {
            until_waiting(&me);
            let dump: Dump = dump();
            impatient.interrupt();
            dump
        });
        drop((locks[1].lock(), guard));
        let dump: Dump = observer.join().unwrap();
        assert_has(&dump.to_string(), &["\"timed\" waits for Mutex", " left\n"]);
        assert!(!dump.deadlocks().concat().contains(&mine), "{dump}");
        finish(timed);
        finish(chained);
    });
}
