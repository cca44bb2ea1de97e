//! What each kind of scope returns.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parkway::sync::{Barrier, mpsc};
use parkway::task::{self, Builder, Error};
use parkway::thread;

use crate::limit::{everywhere, until};
use crate::until_interrupted;

/// Forks subtasks that return `results`, and that end in the opposite order.
fn fork_backwards<'scope>(
    scope: &'scope task::Scope<'scope, '_, u8, u8>,
    results: &[Result<u8, u8>],
) {
    let mut done: mpsc::Sender<()> = mpsc::channel().0;
    for &result in results {
        let (next_done, next_turn) = mpsc::channel();
        let mine = std::mem::replace(&mut done, next_done);
        scope.fork(move || {
            next_turn.recv().expect_err("nothing is sent");
            drop(mine);
            result
        });
    }
}

#[test]
fn results_are_in_fork_order_whatever_order_they_end_in() {
    everywhere(|| {
        let values = task::all(|scope| fork_backwards(scope, &[Ok(1), Ok(2), Ok(3)]));
        assert_eq!(values.unwrap(), [1, 2, 3]);

        let errors = task::any(|scope| fork_backwards(scope, &[Err(1), Err(2), Err(3)]));
        assert!(matches!(errors, Err(Error::AllFailed(errors)) if errors == [1, 2, 3]));

        let mixed = task::each(|scope| fork_backwards(scope, &[Ok(1), Err(2), Ok(3)]));
        assert!(matches!(mixed[..], [Ok(1), Err(Error::Failed(2)), Ok(3)]));
    });
}

#[test]
fn the_first_success_wins_over_failures_and_stops_the_rest() {
    everywhere(|| {
        let failed = Barrier::new(2);
        let winner = task::any(|scope| {
            scope.fork(until_interrupted);
            scope.fork(|| (failed.wait(), Err("refused")).1);
            scope.fork(|| (failed.wait(), Ok(7)).1);
        });
        assert_eq!(winner.unwrap(), 7);
    });
}

#[test]
fn empty_scopes() {
    everywhere(|| {
        assert!(task::all::<(), (), _>(|_| {}).unwrap().is_empty());
        assert!(task::each::<(), (), _>(|_| {}).is_empty());
        let error = task::any::<(), &str, _>(|_| {}).unwrap_err();
        assert_eq!(error.to_string(), "no subtask was forked");
    });
}

#[test]
fn subtasks_borrow_and_fork_more() {
    everywhere(|| {
        let mut halves = [[3, 1, 2], [9, 8, 7]];
        let [left, right] = &mut halves;
        let ends = task::all::<_, (), _>(|scope| {
            scope.fork(|| {
                scope.fork(|| Ok((right.sort(), right[0]).1));
                Ok((left.sort(), left[0]).1)
            });
        });
        assert_eq!((ends.unwrap(), halves), (vec![1, 7], [[1, 2, 3], [7, 8, 9]]));
    });
}

#[test]
fn subtasks_borrow_for_less_long_than_their_results_live() {
    type Failure = Box<dyn std::error::Error + Send + Sync>;
    everywhere(|| {
        let place = String::from("1");
        let words = task::all::<&'static str, Failure, _>(|scope| {
            scope.fork(|| Ok(["zero", "one"][place.parse::<usize>()?]));
        });
        assert_eq!(words.unwrap(), ["one"]);
    });
}

#[test]
fn a_limit_is_reached_and_never_passed() {
    everywhere(|| {
        let (running, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let values = Builder::new().limit(3).all::<_, (), _>(|scope| {
            for number in 0..40 {
                let (running, most) = (&running, &most);
                scope.fork(move || {
                    most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                    until(|| most.load(SeqCst) >= 3);
                    thread::yield_now();
                    running.fetch_sub(1, SeqCst);
                    Ok(number)
                });
            }
        });
        assert!(values.unwrap().into_iter().eq(0..40));
        assert_eq!(most.into_inner(), 3);
    });
}

#[test]
#[should_panic(expected = "at least one subtask")]
fn a_limit_of_zero_is_refused() {
    let _ = Builder::new().limit(0);
}

#[test]
fn a_thread_that_cannot_be_made_fails_its_subtask_and_frees_its_seat() {
    everywhere(|| {
        let outcomes = Builder::new().limit(1).each::<_, (), _>(|scope| {
            scope.fork_with(thread::Builder::new().stack_size(usize::MAX), || Ok(None));
            let named = thread::Builder::new().name("second".into());
            scope.fork_with(named, || Ok(thread::current().name().map(String::from)));
        });
        assert!(
            matches!(&outcomes[..], [Err(Error::Spawn(_)), Ok(Some(name))] if name == "second")
        );
    });
}

#[test]
fn errors_become_io_errors() {
    let kind = |error: Error<io::Error>| io::Error::from(error).kind();
    let refused = || io::Error::from(io::ErrorKind::ConnectionRefused);
    assert_eq!(kind(Error::Failed(refused())), io::ErrorKind::ConnectionRefused);
    assert_eq!(kind(Error::AllFailed(vec![refused()])), io::ErrorKind::ConnectionRefused);
    assert_eq!(kind(Error::AllFailed(Vec::new())), io::ErrorKind::Other);
    assert_eq!(kind(Error::TimedOut), io::ErrorKind::TimedOut);
    assert!(io::Error::from(Error::Interrupted).get_ref().unwrap().is::<thread::Interrupted>());
}
