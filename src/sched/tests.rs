//! The scheduling policy, with no OS threads and no clock: a test plays each worker in turn. Its
//! threads are taken from the queues and put back, but never mounted.

use std::time::Duration;

use super::balance::{BALANCE_PERIOD, GRACE};
use super::worker::Role;
use super::{Config, Kind, Priority, Runnable, Sched, Spec, Worker, current};
use crate::sys::Deadline;

/// Calls `test` with a worker for each of `count` carriers, and then drops the threads left queued.
fn with_workers(count: usize, test: impl FnOnce(&[&Worker<'_>]) -> Result<(), String>) {
    fn nest<R>(sched: &Sched, outer: &[&Worker<'_>], f: impl FnOnce(&[&Worker<'_>]) -> R) -> R {
        let Some(carrier) = sched.carriers.get(outer.len()) else { return f(outer) };
        Worker::with((sched, outer.len()), Role::Carrier, &carrier.progress, |worker| {
            let result = nest(sched, &[outer, &[worker]].concat(), f);
            while next(worker).is_some() {}
            result
        })
    }
    let sched = Sched::new(Config::small(count, Kind::Roaming)).unwrap();
    // A panic inside a worker would end the process.
    let outcome = nest(&sched, &[], test);
    sched.finish(|| ());
    outcome.unwrap();
}

fn check<T: std::fmt::Debug>(value: T, holds: impl FnOnce(&T) -> bool) -> Result<(), String> {
    if holds(&value) { Ok(()) } else { Err(format!("{value:?}")) }
}

/// Returns the thread's id.
fn spawn(worker: &Worker<'_>, kind: Kind) -> u64 {
    let id = current::new_ids(1);
    // SAFETY: nothing is borrowed.
    worker.push_child(unsafe { super::create(Spec::bare(id, kind), || ()) }.0);
    id
}

fn next(worker: &Worker<'_>) -> Option<Runnable> {
    worker.fuel.set(1);
    worker.find_runnable()
}

/// Threads that have started on `worker`, and are parked.
fn parked(worker: &Worker<'_>, kind: Kind, count: usize) -> Vec<Runnable> {
    (0..count).map(|_| (spawn(worker, kind), next(worker).unwrap()).1).collect()
}

fn wake(worker: &Worker<'_>, runnable: Runnable) {
    wake_with(worker, runnable, Priority::Normal);
}

fn wake_with(worker: &Worker<'_>, runnable: Runnable, priority: Priority) {
    // A worker at its base would keep the first for itself.
    worker.switch.running.set(Some(runnable.as_raw()));
    if let Err(runnable) = worker.try_push(runnable, priority) {
        worker.push_roaming(runnable);
    }
    worker.switch.running.set(None);
}

/// Gives the next thread a turn, in which it yields. Returns its id.
fn turn(worker: &Worker<'_>) -> Option<u64> {
    next(worker).map(|runnable| (runnable.header().id, wake(worker, runnable)).0)
}

fn after(time: Duration) -> Deadline {
    Deadline(1 << 40).plus(time)
}

/// The counts lie on both sides of what the ring holds and of what a refill takes.
#[test]
fn threads_that_yield_take_turns_in_order() {
    for count in [2, 100, 192, 193, 256, 257, 258, 600, 2000] {
        with_workers(1, |workers| {
            let threads = parked(workers[0], Kind::Roaming, count);
            let ids: Vec<_> = threads.iter().map(|thread| thread.header().id).collect();
            threads.into_iter().for_each(|thread| wake(workers[0], thread));
            let turns: Vec<_> = (0..4 * count).filter_map(|_| turn(workers[0])).collect();
            check(turns, |turns| *turns == ids.repeat(4))
        });
    }
}

#[test]
fn started_and_unstarted_threads_of_both_kinds_take_turns() {
    with_workers(1, |workers| {
        let kinds = [Kind::Roaming, Kind::Anchored];
        let started = kinds.map(|kind| parked(workers[0], kind, 300));
        let last_started = started[1][299].header().id;
        started.into_iter().flatten().for_each(|thread| wake(workers[0], thread));
        kinds.repeat(5000).into_iter().for_each(|kind| _ = spawn(workers[0], kind));
        let class =
            |thread: Runnable| (thread.header().id > last_started, thread.header().is_roaming());
        let mut order: Vec<_> = (0..1000).filter_map(|_| next(workers[0])).map(class).collect();
        order.chunks_mut(4).for_each(<[_]>::sort_unstable);
        let each = [(false, false), (false, true), (true, false), (true, true)];
        check(order, |order| *order == each.repeat(250))
    });
}

#[test]
fn an_idle_carrier_steals_half_of_what_has_waited_and_nothing_sooner() {
    for has_started in [false, true] {
        with_workers(2, |workers| {
            if has_started {
                parked(workers[0], Kind::Roaming, 8)
                    .into_iter()
                    .for_each(|one| wake(workers[0], one));
            } else {
                (0..8).for_each(|_| _ = spawn(workers[0], Kind::Roaming));
            }
            let looks =
                [Duration::ZERO, GRACE / 2, GRACE].map(|time| workers[1].steal(after(time)));
            let stolen = std::iter::from_fn(|| next(workers[1])).count();
            check((looks, stolen), |seen| *seen == ([false, false, true], 4))
        });
    }
}

#[test]
fn a_few_children_that_are_run_promptly_stay_with_their_parent() {
    for kind in [Kind::Roaming, Kind::Anchored] {
        with_workers(2, |workers| {
            let mut stayed = 0;
            for round in 0..100 {
                (0..3).for_each(|_| _ = spawn(workers[0], kind));
                workers[1].steal(after(GRACE * round));
                stayed += std::iter::from_fn(|| next(workers[0])).count();
            }
            check(stayed, |&stayed| stayed == 300)
        });
    }
}

#[test]
fn busy_carriers_even_out_their_queues_so_that_turns_are_equal() {
    with_workers(2, |workers| {
        for (worker, count) in workers.iter().zip([200, 1]) {
            parked(worker, Kind::Roaming, count).into_iter().for_each(|one| wake(worker, one));
        }
        let mut turns = std::collections::BTreeMap::new();
        for period in 0..200 {
            for worker in workers {
                worker.balance(after(BALANCE_PERIOD * period), 0);
                (0..1000)
                    .filter_map(|_| turn(worker))
                    .for_each(|id| *turns.entry(id).or_insert(0) += 1);
            }
        }
        let mut turns: Vec<u32> = turns.into_values().collect();
        turns.sort_unstable();
        check(turns, |turns| turns.len() == 201 && 2 * turns[200] <= 3 * turns[0])
    });
}

#[test]
fn an_acceptors_anchored_children_spread_evenly_however_quickly_they_come() {
    for burst in [1, 10, 400] {
        with_workers(4, |workers| {
            let mut started: [Vec<Runnable>; 4] = Default::default();
            for _ in 0..400 / burst {
                (0..burst).for_each(|_| _ = spawn(workers[0], Kind::Anchored));
                while workers.iter().any(|worker| worker.has_work()) {
                    workers
                        .iter()
                        .zip(&mut started)
                        .for_each(|(worker, own)| own.extend(next(worker)));
                }
            }
            check(started.map(|own| own.len()), |shares| {
                shares.iter().all(|share| (85..=115).contains(share))
            })
        });
    }
}

#[test]
fn anchored_threads_that_are_long_overdue_go_even_to_a_carrier_with_more() {
    with_workers(2, |workers| {
        let _load = parked(workers[1], Kind::Anchored, 4);
        workers[1].queue.least_load.set(usize::MAX / 2);
        let _more = parked(workers[1], Kind::Anchored, 96);
        spawn(workers[0], Kind::Anchored);
        let looks = (1..).find(|&look| workers[1].steal(after(GRACE * look)));
        check(looks, |looks| *looks == Some(7))
    });
}

#[test]
fn a_spare_serves_the_inbox_while_the_carrier_keeps_the_ring_full() {
    with_workers(1, |workers| {
        let (worker, mut threads) = (workers[0], parked(workers[0], Kind::Roaming, 10));
        let from_outside = threads.pop().unwrap();
        let id = from_outside.header().id;
        threads.into_iter().for_each(|thread| wake(worker, thread));
        worker.carrier.push([from_outside]);
        let first_two =
            |spare: &Worker<'_>| [(); 2].map(|()| next(spare).map(|one| one.header().id));
        let ids = Worker::with((worker.sched, 0), Role::Spare, &Default::default(), first_two);
        check(ids, |ids| ids.contains(&Some(id)))
    });
}

#[test]
fn a_receivers_children_start_first_and_in_order_until_the_oldest_is_due() {
    with_workers(1, |workers| {
        let worker = workers[0];
        let brood = |is_favoured: bool| {
            worker.publish_progress(0);
            let ids = [(); 3].map(|()| spawn(worker, Kind::Roaming));
            is_favoured.then(|| worker.favour_children());
            ids
        };
        let start = || next(worker).map_or(0, |thread| thread.header().id);
        let (old, parents) = (brood(false), brood(true));
        let mut order = vec![start()];
        let children = brood(true);
        order.push(start());
        worker.queue.broods.favour_oldest();
        order.extend([(); 7].map(|()| start()));
        let [[a, b, c], [p, q, r], [x, y, z]] = [old, parents, children];
        check(order, |order| *order == [p, x, a, y, z, q, r, b, c])
    });
}

#[test]
fn an_endless_line_of_receivers_and_their_children_starves_no_started_thread() {
    with_workers(1, |workers| {
        let worker = workers[0];
        let started = parked(worker, Kind::Roaming, 1).remove(0);
        let id = started.header().id;
        wake(worker, started);
        let generation = |()| {
            worker.publish_progress(0);
            spawn(worker, Kind::Roaming);
            worker.favour_children();
            next(worker).map(|thread| thread.header().id)
        };
        check([(); 2].map(generation), |ids| ids.contains(&Some(id)))
    });
}

#[test]
fn threads_that_wake_each_other_to_run_soon_starve_no_other() {
    for kind in [Kind::Roaming, Kind::Anchored] {
        with_workers(1, |workers| {
            let worker = workers[0];
            let mut waiting = parked(worker, kind, 3);
            let patient = waiting.remove(0);
            let id = patient.header().id;
            wake(worker, patient);
            let two_turns = |()| {
                waiting.drain(..).for_each(|thread| wake_with(worker, thread, Priority::Soon));
                waiting.extend([next(worker), next(worker)].into_iter().flatten());
                waiting.iter().any(|thread| thread.header().id == id)
            };
            check([(); 4].map(two_turns), |has_run| has_run.contains(&true))
        });
    }
}

#[test]
fn a_turn_is_handed_on_only_to_a_thread_that_alone_was_woken_and_the_rest_keep_their_order() {
    for kind in [Kind::Roaming, Kind::Anchored] {
        for (ready, expected) in [(3, [3, 0, 1, 2]), (2, [0, 1, 2, 3])] {
            with_workers(1, |workers| {
                let (worker, mut threads) = (workers[0], parked(workers[0], kind, 4));
                let ids = expected.map(|index| Some(threads[index].header().id));
                threads.drain(..ready).for_each(|thread| wake(worker, thread));
                let before = worker.ends().ok_or("few are ready")?;
                threads.into_iter().for_each(|thread| wake(worker, thread));
                worker.hand_on(before);
                check([(); 4].map(|()| turn(worker)), |order| *order == ids)
            });
        }
    }
}

#[test]
fn a_carrier_that_is_getting_through_short_threads_keeps_them_and_one_that_is_not_does_not() {
    for (each_epoch, is_robbed) in [(200, false), (20, true), (0, true)] {
        with_workers(2, |workers| {
            (0..1000).for_each(|_| _ = spawn(workers[0], Kind::Roaming));
            let look = |epoch| {
                (0..each_epoch).for_each(|_| drop(next(workers[0])));
                workers[1].steal(after(GRACE * epoch))
            };
            check((0..4).any(look), |&has_stolen| has_stolen == is_robbed)
        });
    }
}

#[test]
fn a_tree_of_short_threads_is_shared_although_its_oldest_gets_a_turn_now_and_then() {
    with_workers(2, |workers| {
        (0..10).for_each(|_| _ = spawn(workers[0], Kind::Roaming));
        let look = |epoch| {
            workers[0].queue.broods.favour_oldest();
            for _ in 0..200 {
                workers[0].publish_progress(0);
                spawn(workers[0], Kind::Roaming);
                workers[0].favour_children();
                drop(next(workers[0]));
            }
            workers[1].steal(after(GRACE * epoch))
        };
        check((0..3).any(look), |&has_stolen| has_stolen)
    });
}
