//! tokio's tasks and virtual threads, each waiting for the other.

use std::future::pending;
use std::sync::Arc;

use parkway::{block_on, thread};

use crate::limit::{limited, message, ms, until, with_runtimes};

fn tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap()
}

#[test]
fn tokio_awaits_threads_without_blocking_its_worker() {
    with_runtimes(2, |runtime| {
        let handles: Vec<_> =
            (0..200).map(|n| runtime.spawn(move || (thread::park(), n))).collect();
        let failing = runtime.spawn(|| panic!("awaited"));
        tokio().block_on(async {
            let threads: Vec<_> = handles.iter().map(|handle| handle.thread().clone()).collect();
            let tasks: Vec<_> =
                handles.into_iter().map(|h| tokio::spawn(h.into_future())).collect();
            tokio::spawn(async move { threads.iter().for_each(thread::Thread::unpark) });
            for (number, task) in tasks.into_iter().enumerate() {
                assert_eq!(task.await.unwrap().unwrap().1, number);
            }
            assert_eq!(message(failing.await.unwrap_err()), "awaited");
        });
    });
}

#[test]
fn a_thread_waits_for_a_tokio_task() {
    with_runtimes(1, |runtime| {
        let tokio = tokio();
        let task = tokio.spawn(async { (tokio::time::sleep(ms(5)).await, 8).1 });
        assert_eq!(runtime.run(|| block_on(task).unwrap()), 8);

        let aborted = tokio.spawn(pending::<()>());
        let abort = aborted.abort_handle();
        let waiter = runtime.spawn(|| block_on(aborted));
        crate::limit::until_waiting(waiter.thread());
        runtime.run(|| abort.abort());
        assert!(waiter.join().unwrap().unwrap_err().is_cancelled());
    });
}

#[test]
fn a_future_that_is_dropped_detaches_its_thread() {
    limited(|| {
        let token = Arc::new(());
        let held = token.clone();
        let handle = thread::spawn(|| (thread::park(), held));
        let subject = handle.thread().clone();
        assert!(tokio().block_on(async { tokio::time::timeout(ms(2), handle).await }).is_err());
        subject.unpark();
        until(|| Arc::strong_count(&token) == 1);
    });
}
