//! A scheduler that runs a thread inside the call that wakes it, and so in mid-cancellation.

use std::panic;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parkway::sync::Barrier;
use parkway::{Runnable, Scheduler, task, thread};

struct Inline {
    panics_when_dropped: bool,
}

impl Scheduler for Inline {
    fn execute(&self, runnable: Runnable) {
        runnable.run().unwrap();
    }
}

impl Drop for Inline {
    fn drop(&mut self) {
        assert!(!self.panics_when_dropped, "the scheduler's destructor");
    }
}

fn inline(panics_when_dropped: bool) -> thread::Builder {
    thread::Builder::new().scheduler(Arc::new(Inline { panics_when_dropped }))
}

#[test]
fn a_scheduler_that_panics_when_dropped_does_not_end_a_scope_early() {
    static ENDED: AtomicBool = AtomicBool::new(false);
    static BEGUN: Barrier = Barrier::new(2);
    let payload = panic::catch_unwind(|| {
        task::all::<(), (), _>(|scope| {
            scope.fork(|| {
                BEGUN.wait();
                thread::sleep(std::time::Duration::from_millis(200));
                ENDED.store(true, SeqCst);
                Ok(())
            });
            BEGUN.wait();
            scope.fork_with(inline(true), || {
                thread::park();
                Ok(())
            });
            panic!("the body");
        })
        .is_ok()
    });
    assert!(ENDED.load(SeqCst));
    assert_eq!(payload.unwrap_err().downcast_ref(), Some(&"the body"));
}

#[test]
fn an_interrupt_that_was_cleared_cancels_no_later_scope() {
    let worker = inline(false).spawn(|| {
        thread::park();
        assert!(thread::clear_interrupt());
        task::all::<(), (), _>(|_| thread::park()).is_ok()
    });
    let worker = worker.unwrap();
    worker.thread().interrupt();
    worker.thread().unpark();
    assert!(worker.join().unwrap());
}
