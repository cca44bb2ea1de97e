//! What cancels a scope, and how far that reaches.

use std::io::Read;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use parkway::net::unix::UnixStream;
use parkway::sync::Barrier;
use parkway::task::{self, Builder, Error};
use parkway::thread;

use crate::limit::{HOUR, everywhere, message, ms, on_carriers, on_drop, until};
use crate::until_interrupted;

/// Opens `depth` scopes, one inside the other, and waits in the innermost.
fn nest(depth: usize, innermost: &(impl Fn() + Sync)) -> Result<(), &'static str> {
    if depth == 0 {
        innermost();
        return until_interrupted();
    }
    task::all(|scope| scope.fork(|| nest(depth - 1, innermost))).map(drop).map_err(|_| "nested")
}

#[test]
fn a_failure_reaches_sockets_and_nested_scopes() {
    everywhere(|| {
        let (mut socket, _peer) = UnixStream::pair().unwrap();
        let waiting = Barrier::new(3);
        let outcome = task::all(|scope| {
            scope.fork(|| (waiting.wait(), socket.read_exact(&mut [0])).1.map_err(|_| "read"));
            scope.fork(|| nest(3, &|| _ = waiting.wait()));
            scope.fork(|| (waiting.wait(), Err("the cause")).1);
        });
        assert!(matches!(outcome, Err(Error::Failed("the cause"))));
        assert!(!thread::is_interrupted());
    });
}

#[test]
fn the_scope_waits_for_a_subtask_that_ignores_the_interrupt() {
    everywhere(|| {
        let (started, cleaned_up) = (Barrier::new(2), AtomicBool::new(false));
        let outcome = task::all::<(), _, _>(|scope| {
            scope.fork(|| {
                let _clean_up = on_drop(|| {
                    thread::sleep(ms(10));
                    cleaned_up.store(true, SeqCst);
                });
                (started.wait(), until_interrupted()).1
            });
            started.wait();
            scope.cancel();
        });
        assert!(matches!(outcome, Err(Error::Cancelled)) && cleaned_up.into_inner());
    });
}

#[test]
fn a_panic_cancels_the_rest_and_comes_out_of_the_scope() {
    everywhere(|| {
        for in_body in [false, true] {
            let (started, ended) = (Barrier::new(2), AtomicBool::new(false));
            let fail = || -> Result<(), &str> {
                started.wait();
                panic::resume_unwind(Box::new("planned"))
            };
            let payload = panic::catch_unwind(AssertUnwindSafe(|| {
                task::each(|scope| {
                    scope.fork(|| {
                        let _ends = on_drop(|| ended.store(true, SeqCst));
                        (started.wait(), until_interrupted()).1
                    });
                    if in_body { fail().unwrap() } else { scope.fork(fail) }
                })
            }));
            assert_eq!(message(payload.unwrap_err()), "planned");
            assert!(ended.into_inner());
        }
    });
}

#[test]
fn an_interrupt_reaches_the_subtasks_while_the_owner_ignores_it() {
    everywhere(|| {
        let (owner, ended) = (thread::current(), Barrier::new(2));
        let outcome = task::all(|scope| {
            scope.fork(|| (nest(2, &|| owner.interrupt()), ended.wait()).0);
            ended.wait();
        });
        assert!(matches!(outcome, Err(Error::Interrupted)));
        assert!(thread::clear_interrupt());
    });
}

#[test]
fn an_interrupt_goes_through_a_thousand_scopes_on_a_small_stack() {
    on_carriers(1, || {
        let bottom = AtomicBool::new(false);
        thread::scope(|threads| {
            let owner = threads.spawn(|| nest(1000, &|| bottom.store(true, SeqCst)));
            until(|| bottom.load(SeqCst));
            let (small, target) = (thread::Builder::new().stack_size(1), owner.thread().clone());
            small.spawn(move || target.interrupt()).unwrap().join().unwrap();
            assert_eq!(owner.join().unwrap(), Err("nested"));
        });
    });
}

#[test]
fn an_interrupted_owner_starts_nothing_unless_it_is_shielded() {
    everywhere(|| {
        let runs = AtomicUsize::new(0);
        let open = || task::all::<_, (), _>(|scope| scope.fork(|| Ok(runs.fetch_add(1, SeqCst))));
        thread::current().interrupt();
        assert!(matches!(open(), Err(Error::Interrupted)));
        assert_eq!(thread::uninterruptible(open).unwrap(), [0]);
        assert!(thread::clear_interrupt());
    });
}

#[test]
fn a_deadline_is_never_early_and_frees_a_waiting_fork() {
    everywhere(|| {
        let start = Instant::now();
        let builder = Builder::new().limit(1).timeout(HOUR).deadline(start + ms(20));
        let outcome = builder.all::<(), _, _>(|scope| {
            scope.fork(until_interrupted);
            scope.fork(|| panic!("it started after the deadline"));
            assert!(scope.is_cancelled());
        });
        assert!(matches!(outcome, Err(Error::TimedOut)) && start.elapsed() >= ms(20));
        assert!(!thread::is_interrupted());
    });
}

#[test]
fn each_keeps_the_values_that_it_has_when_it_is_cancelled() {
    everywhere(|| {
        let outcomes = Builder::new().limit(1).each(|scope| {
            scope.fork(|| Ok(1));
            scope.fork(|| Err("early"));
            scope.fork(until_interrupted);
            scope.cancel();
            scope.fork(|| Ok(4));
        });
        use Error::{Cancelled, Failed};
        assert!(matches!(
            outcomes[..],
            [Ok(1), Err(Failed("early")), Err(Cancelled), Err(Cancelled)]
        ));
    });
}

#[test]
fn a_body_that_forks_until_cancelled_does_not_starve_its_subtasks() {
    on_carriers(1, || {
        let outcome = Builder::new().limit(8).all::<(), _, _>(|scope| {
            while !scope.is_cancelled() {
                scope.fork(|| Err("enough"));
            }
        });
        assert!(matches!(outcome, Err(Error::Failed("enough"))));
    });
}
