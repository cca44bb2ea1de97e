//! `block_on`, and awaiting a `JoinHandle`.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use parkway::{block_on, thread};

use crate::limit::{everywhere, ms, on_carriers, with_runtimes};

#[test]
fn block_on_polls_once_for_each_wake() {
    everywhere(|| {
        let (mut polls, mut wakers) = (0, Vec::new());
        block_on(poll_fn(|context| {
            polls += 1;
            if polls == 4 {
                return Poll::Ready(());
            }
            let (waker, me) = (context.waker().clone(), thread::current());
            wakers.push(thread::spawn(move || {
                crate::limit::until_waiting(&me);
                waker.wake();
            }));
            Poll::Pending
        }));
        assert_eq!(wakers.into_iter().map(|waker| waker.join().unwrap()).count(), 3);
    });
}

#[test]
fn block_on_nests_and_a_waker_outlives_it() {
    everywhere(|| {
        let waker = block_on(async { block_on(poll_fn(|cx| Poll::Ready(cx.waker().clone()))) });
        waker.wake();
        let start = Instant::now();
        thread::park_timeout(ms(3));
        assert!(start.elapsed() >= ms(3));
    });
}

#[test]
fn block_on_leaves_the_permit_and_ignores_an_interrupt() {
    everywhere(|| {
        thread::current().unpark();
        thread::current().interrupt();
        block_on(thread::spawn(|| thread::sleep(ms(2)))).unwrap();
        assert!(thread::clear_interrupt());
        thread::park();
    });
}

#[test]
fn a_future_that_wakes_itself_gives_way() {
    on_carriers(1, || {
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| done.store(true, SeqCst));
            block_on(poll_fn(|context| {
                context.waker().wake_by_ref();
                if done.load(SeqCst) { Poll::Ready(()) } else { Poll::Pending }
            }));
        });
    });
}

#[derive(Default)]
struct Counter(AtomicUsize);

impl Wake for Counter {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn only_the_latest_waker_is_woken_and_none_is_kept() {
    with_runtimes(1, |runtime| {
        let handle = runtime.spawn(thread::park);
        let subject = handle.thread().clone();
        let mut future = pin!(handle.into_future());
        let counters = [(); 2].map(|()| Arc::<Counter>::default());
        for counter in &counters {
            let waker = Waker::from(counter.clone());
            assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        }
        subject.unpark();
        drop(runtime);
        assert_eq!(counters.map(|c| Arc::into_inner(c).unwrap().0.into_inner()), [0, 1]);
        assert!(future.poll(&mut Context::from_waker(Waker::noop())).is_ready());
    });
}

/// A waker is called after the thread's own thread-locals are gone.
#[test]
fn a_waker_may_use_thread_locals_and_may_panic() {
    struct Demanding;
    static MADE: AtomicUsize = AtomicUsize::new(0);
    static DROPPED: AtomicUsize = AtomicUsize::new(0);
    std::thread_local! {
        static VALUE: crate::limit::OnDrop<fn()> = {
            MADE.fetch_add(1, SeqCst);
            crate::limit::on_drop(|| _ = DROPPED.fetch_add(1, SeqCst))
        };
    }
    impl Wake for Demanding {
        fn wake(self: Arc<Self>) {
            VALUE.with(|_| ());
            thread::sleep(ms(1));
            VALUE.with(|_| ());
            panic!("in a waker");
        }
    }
    with_runtimes(1, |runtime| {
        let waker = Waker::from(Arc::new(Demanding));
        for _ in 0..5 {
            let handle = runtime.spawn(thread::park);
            let subject = handle.thread().clone();
            let future = pin!(handle.into_future());
            assert!(future.poll(&mut Context::from_waker(&waker)).is_pending());
            subject.unpark();
        }
        drop(runtime);
        assert!(MADE.load(SeqCst) > 0);
        assert_eq!(MADE.load(SeqCst), DROPPED.load(SeqCst));
    });
}
