//! Running a future from blocking code.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use crate::sched;
use crate::sched::wait::{Blocker, Wait, WaitQueue};

/// Whether the future has been woken since it was last polled.
struct Woken(WaitQueue<bool>);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut woken = self.0.lock();
        // A waiter is woken in place of the flag being set.
        *woken = !woken.notify_one(0);
    }
}

/// Runs `future` to its end on the calling thread, which parks between polls.
///
/// It leaves the thread's permit alone, and an interrupt does not cut it short. A future that
/// needs its own runtime, as tokio's sockets and timers do, must be spawned there; its handle can
/// then be given to this.
///
/// ```
/// let sum = parkway::block_on(async {
///     let (left, right) = (parkway::thread::spawn(|| 40), parkway::thread::spawn(|| 2));
///     left.await.unwrap() + right.await.unwrap()
/// });
/// assert_eq!(sum, 42);
/// ```
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let mut future = pin!(future.into_future());
    let state = Arc::new(Woken(WaitQueue::new(false)));
    let waker = Waker::from(state.clone());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        let mut woken = state.0.lock();
        if std::mem::take(&mut *woken) {
            // A future that wakes itself is giving way.
            drop(woken);
            sched::yield_now();
        } else {
            // Nothing cancels this wait.
            let _ = woken.wait(0, &mut (), &Wait::new(Blocker::Other("a future")));
        }
    }
}
