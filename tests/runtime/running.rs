//! `run` and `spawn`, and more than one runtime.

use std::panic::{self, RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use parkway::sync::mpsc;
use parkway::{Runtime, RuntimeBuilder, ShutdownError, thread};

use crate::limit::{Kind, limited, message, ms, runtime, with_runtimes};
use crate::{child, usage};

const _: () = {
    const fn plain<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + std::fmt::Debug>() {}
    plain::<Runtime>();
    plain::<RuntimeBuilder>();
    plain::<ShutdownError>();
};

#[test]
fn run_borrows_and_returns_the_value() {
    with_runtimes(1, |runtime| {
        let mut words = vec!["one"];
        assert!(runtime.run(|| (words.push("two"), thread::current().is_virtual()).1));
        assert_eq!(runtime.run(|| &words[1]), &"two");
    });
}

#[test]
fn run_passes_a_panic_on_and_the_runtime_survives() {
    with_runtimes(1, |runtime| {
        let outcome = panic::catch_unwind(|| runtime.run(|| panic!("inside")));
        assert_eq!(message(outcome.unwrap_err()), "inside");
        assert_eq!(runtime.run(|| 1), 1);
    });
}

#[test]
fn run_waits_through_an_interrupt_and_nests_on_one_carrier() {
    with_runtimes(1, |runtime| {
        thread::current().interrupt();
        assert_eq!(runtime.run(|| runtime.run(|| (thread::sleep(ms(2)), 2).1)), 2);
    });
}

#[test]
fn many_os_threads_share_a_runtime() {
    with_runtimes(2, |runtime| {
        let sum = || (0..200).map(|n| runtime.spawn(move || n).join().unwrap()).sum::<u32>();
        let sums = std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(sum)).map(|h| h.join()));
        assert_eq!(sums.map(Result::unwrap), [19_900; 4]);
    });
}

#[test]
fn a_child_belongs_to_its_parents_runtime() {
    limited(|| {
        let runtimes = [(); 2].map(|()| runtime(1, false));
        let os_thread = || parkway::pinned(nix::unistd::gettid);
        let child = || thread::spawn(os_thread).join().unwrap();
        let homes = runtimes.each_ref().map(|runtime| runtime.run(os_thread));
        assert_ne!(homes[0], homes[1]);
        assert_eq!(runtimes[0].run(|| [child(), runtimes[1].run(child)]), homes);

        let unstarted = runtimes[0].run(|| thread::Builder::new().unstarted(os_thread).unwrap());
        assert_eq!(runtimes[1].run(|| unstarted.start().unwrap().join().unwrap()), homes[0]);
    });
}

#[test]
fn threads_of_two_runtimes_wake_each_other() {
    with_runtimes(1, |first| {
        for kind in Kind::ALL {
            let second = kind.runtime(2);
            let ((ping, pings), (pong, pongs)) = (mpsc::sync_channel(0), mpsc::sync_channel(0));
            second.spawn(move || pings.iter().for_each(|n: u32| pong.send(n + 1).unwrap()));
            let rally = move |n, _| (ping.send(n).unwrap(), pongs.recv().unwrap()).1;
            assert_eq!(first.run(|| (0..300).fold(0, rally)), 300);
        }
    });
}

#[test]
fn a_virtual_thread_can_own_a_runtime() {
    with_runtimes(1, |outer| {
        let token = Arc::new(());
        outer.run(|| {
            // The inner runtime cannot stop unless its owner frees the outer carrier.
            let (held, sibling) = (token.clone(), thread::spawn(|| thread::sleep(ms(3))));
            runtime(1, false).spawn(|| (sibling.join(), held));
            assert_eq!(Arc::strong_count(&token), 1);
        });
    });
}

#[test]
fn the_default_runtime_starts_at_the_first_spawn_and_does_not_keep_the_process() {
    child::run_with_env(&[("PARKWAY_CARRIERS", "3")], || {
        let before: usize = usage::os_threads();
        thread::sleep(ms(1));
        thread::yield_now();
        assert!(!thread::current().is_virtual());
        assert_eq!(usage::os_threads(), before);

        let racers = [(); 8].map(|()| std::thread::spawn(|| thread::spawn(thread::park)));
        racers.into_iter().for_each(|racer| drop(racer.join().unwrap()));
        // Three carriers, the monitor and the housekeeper.
        crate::limit::until(|| usage::os_threads() == before + 5);
    })
    .assert_success();
}

#[test]
fn after_a_fork_a_spawn_fails_at_once_and_a_drop_returns() {
    child::run(|| {
        let runtime = runtime(1, false);
        runtime.run(|| ());
        // SAFETY: the child only allocates, which glibc allows, and leaves by `_exit`.
        unsafe {
            let child: libc::pid_t = libc::fork();
            if child == 0 {
                let errors =
                    [thread::Builder::new().spawn(|| ()).err(), Runtime::builder().build().err()];
                drop(runtime);
                let named = errors.iter().flatten().filter(|e| e.to_string().contains("fork"));
                libc::_exit(named.count() as i32);
            }
            let mut status = 0;
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
            assert_eq!(libc::WEXITSTATUS(status), 2);
        }
        assert_eq!(runtime.run(|| 1), 1);
    })
    .assert_success();
}
