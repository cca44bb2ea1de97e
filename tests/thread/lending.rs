//! A call that lends its caller's stack returns only when the borrower has ended, even if it is
//! made as the caller exits, when the caller's thread-locals are already gone.

use std::ffi::c_void;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{LazyLock, mpsc};

use parkway::{Runtime, task, thread};

use crate::child;
use crate::limit::{Kind, LIMIT, ms};

/// Runs its argument on some other thread, and waits for it.
type Lender = fn(&(dyn Fn() + Sync));

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Kind::Roaming.runtime(1));

/// The value of a pthread key, whose destructor calls `lender`.
struct Plan {
    key: libc::pthread_key_t,
    /// The destructor sets the value again this many times, each of which starts another round.
    rounds_to_skip: u32,
    lender: Lender,
    /// Takes whether the call returned, and whether the borrower had ended by then.
    report: mpsc::Sender<(bool, bool)>,
}

impl Plan {
    fn set(self: Box<Self>) {
        // SAFETY: the key exists, and its destructor takes the box back.
        assert_eq!(unsafe { libc::pthread_setspecific(self.key, Box::into_raw(self).cast()) }, 0);
    }

    unsafe extern "C" fn destructor(value: *mut c_void) {
        // SAFETY: only `set` gives the key a value.
        let mut plan: Box<Self> = unsafe { Box::from_raw(value.cast()) };
        if plan.rounds_to_skip > 0 {
            plan.rounds_to_skip -= 1;
            return plan.set();
        }
        // Leaked, so that a borrower that is left behind fails the test and corrupts nothing.
        let ended: &AtomicBool = Box::leak(Box::default());
        let borrower =
            Box::leak(Box::new(move || (thread::sleep(ms(10)), ended.store(true, SeqCst)).1));
        let returned: bool =
            panic::catch_unwind(AssertUnwindSafe(|| (plan.lender)(borrower))).is_ok();
        plan.report.send((returned, ended.load(SeqCst))).unwrap();
    }
}

fn waits_in_a_keys_destructor(lender: Lender) {
    child::run(|| {
        // std and parkway make their own keys here, so those are destroyed before the test's.
        std::thread::spawn(move || lender(&|| ())).join().unwrap();
        let mut key: libc::pthread_key_t = 0;
        // SAFETY: the call writes only `key`.
        assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(Plan::destructor)) }, 0);

        for kind in [None, Some(Kind::Roaming), Some(Kind::Anchored)] {
            for (rounds_to_skip, has_waited_before) in (0..3).flat_map(|n| [(n, false), (n, true)])
            {
                let (report, reports) = mpsc::channel();
                let body = move || {
                    if has_waited_before {
                        thread::sleep(ms(1));
                    }
                    Box::new(Plan { key, rounds_to_skip, lender, report }).set();
                };
                match kind {
                    None => std::thread::spawn(body).join().unwrap(),
                    Some(kind) => kind.builder().spawn(body).unwrap().join().unwrap(),
                }
                let case = (kind, rounds_to_skip, has_waited_before);
                assert_eq!(reports.recv_timeout(LIMIT), Ok((true, true)), "{case:?}");
            }
        }
    })
    .assert_success();
}

#[test]
fn a_thread_scope_waits_in_a_keys_destructor() {
    waits_in_a_keys_destructor(|borrower| thread::scope(|scope| drop(scope.spawn(borrower))));
}

#[test]
fn a_task_scope_waits_in_a_keys_destructor() {
    waits_in_a_keys_destructor(|borrower| {
        let subtask = || {
            borrower();
            Ok(())
        };
        task::all::<(), (), _>(|scope| scope.fork(subtask)).unwrap();
    });
}

#[test]
fn run_waits_in_a_keys_destructor() {
    waits_in_a_keys_destructor(|borrower| RUNTIME.run(borrower));
}

#[test]
fn blocking_waits_in_a_keys_destructor() {
    waits_in_a_keys_destructor(|borrower| parkway::blocking(borrower));
}
