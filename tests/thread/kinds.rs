//! Which kind a thread is: what it asks for, what it inherits, and how sharing ends.

use std::cell::Cell;

use parkway::{Runtime, task, thread};

use crate::limit::{Kind, limited};

/// Finds the caller's kind from how it behaves. It needs a runtime with one carrier.
fn my_kind() -> Kind {
    // std numbers its handles by a thread-local, so only threads that share get the same id.
    let id = || std::thread::current().id();
    let carriers_id = Kind::Sharing.builder().spawn(id).unwrap().join().unwrap();
    match (thread::current().is_roaming(), id() == carriers_id) {
        (true, false) => Kind::Roaming,
        (false, false) => Kind::Anchored,
        (false, true) => Kind::Sharing,
        (true, true) => panic!("a roaming thread has its carrier's thread-locals"),
    }
}

/// The kinds of the caller, of its children of every sort, and of a grandchild.
fn family() -> [Kind; 6] {
    let unstarted = thread::Builder::new().unstarted(my_kind).unwrap();
    [
        my_kind(),
        thread::spawn(my_kind).join().unwrap(),
        unstarted.start().unwrap().join().unwrap(),
        thread::scope(|scope| scope.spawn(my_kind).join().unwrap()),
        task::any::<_, (), _>(|scope| scope.fork(|| Ok(my_kind()))).unwrap(),
        thread::spawn(|| thread::spawn(my_kind).join().unwrap()).join().unwrap(),
    ]
}

#[test]
fn with_nothing_set_a_thread_roams_and_has_its_own_thread_locals() {
    limited(|| {
        let runtime = Runtime::builder().carriers(1).build().unwrap();
        assert_eq!(runtime.run(family), [Kind::Roaming; 6]);
    });
}

#[test]
fn descendants_inherit_the_runtimes_kind_until_one_asks_for_another() {
    limited(|| {
        for default in Kind::ALL {
            let runtime: Runtime = default.runtime(1);
            assert_eq!(runtime.run(family), [default; 6]);
            for asked in Kind::ALL {
                let founder = || asked.builder().spawn(family).unwrap().join().unwrap();
                assert_eq!(runtime.run(founder), [asked; 6], "in a runtime of {default:?}");
            }
        }
    });
}

#[test]
fn the_last_call_on_a_builder_counts() {
    limited(|| {
        let runtime: Runtime = Kind::Roaming.runtime(1);
        for (first, last) in Kind::ALL.into_iter().flat_map(|a| Kind::ALL.map(|b| (a, b))) {
            let child = || last.of(first.builder()).spawn(my_kind).unwrap().join().unwrap();
            assert_eq!(runtime.run(child), last, "after {first:?}");
        }
        for (roaming, kind) in [(true, Kind::Roaming), (false, Kind::Anchored)] {
            // SAFETY: `roaming` undoes it.
            let builder = unsafe { Runtime::builder().share_thread_locals() }.roaming(roaming);
            assert_eq!(builder.carriers(1).build().unwrap().run(my_kind), kind);
        }
    });
}

#[test]
fn sharing_does_not_pass_through_a_runtimes_own_run_or_spawn() {
    limited(|| {
        let (sharing, plain) = (Kind::Sharing.runtime(1), Kind::Roaming.runtime(1));
        let both = || [plain.run(my_kind), plain.spawn(my_kind).join().unwrap()];
        assert_eq!(sharing.run(both), [Kind::Roaming; 2]);
        let from_a_sharing_thread_of_its_own = || {
            let builder = Kind::Sharing.builder();
            thread::scope(|scope| builder.spawn_scoped(scope, both).unwrap().join().unwrap())
        };
        assert_eq!(plain.run(from_a_sharing_thread_of_its_own), [Kind::Roaming; 2]);
    });
}

#[test]
fn sharing_threads_leave_their_values_on_the_carrier_where_no_other_kind_sees_them() {
    thread_local!(static COUNT: Cell<u32> = const { Cell::new(0) });
    limited(|| {
        let count = |kind: Kind| {
            let handle = kind.builder().spawn(|| COUNT.replace(COUNT.get() + 1));
            handle.unwrap().join().unwrap()
        };
        use Kind::*;
        let kinds = [Sharing, Sharing, Anchored, Roaming, Sharing, Anchored, Roaming];
        assert_eq!(Roaming.runtime(1).run(|| kinds.map(count)), [0, 1, 0, 0, 2, 0, 0]);
    });
}

#[test]
fn a_thread_that_stays_keeps_one_os_thread_through_every_wait() {
    limited(|| {
        for kind in Kind::STAYING {
            let stay = || {
                let (first, carrier) =
                    (parkway::pinned(nix::unistd::gettid), thread::current().carrier());
                for _ in 0..20 {
                    thread::sleep(std::time::Duration::from_micros(50));
                    thread::spawn(thread::yield_now).join().unwrap();
                    assert_eq!(
                        (parkway::pinned(nix::unistd::gettid), thread::current().carrier()),
                        (first, carrier)
                    );
                }
            };
            let runtime: Runtime = kind.runtime(3);
            [(); 12].map(|()| runtime.spawn(stay)).into_iter().for_each(|one| one.join().unwrap());
        }
    });
}
