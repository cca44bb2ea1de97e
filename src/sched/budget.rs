//! Making a thread whose calls never wait give way now and then.

use super::{Header, current, yield_now};

/// What a thread may spend on calls that do not wait, before it gives way.
pub(super) const BUDGET: i32 = 1024;

/// A thread that is to switch at every call has no budget, so others pay nothing for that choice.
/// Only a base mounts such a thread.
pub(super) fn full_budget(thread: &Header) -> i32 {
    if thread.switches_at_every_call() { 0 } else { BUDGET }
}

/// Charges `cost`, out of 1,024, for a call that did not have to wait, and yields when the budget
/// is spent. So a socket or channel that is always ready cannot keep a carrier to itself.
#[inline]
pub(crate) fn give_way(cost: u32) {
    #[cold]
    fn spent() {
        let may_give_way = current::with_worker(|worker| {
            worker.budget.set(current::virtual_thread().map_or(BUDGET, |me| full_budget(&me)));
            worker.run_out_of_fuel();
            worker.may_give_way()
        });
        // A sharing thread that froze in mid-unwind would make its siblings seem to panic.
        if may_give_way == Some(true) && !std::thread::panicking() {
            yield_now();
        }
    }

    if spend(cost) {
        spent();
    }
}

/// The first half of [`give_way`]: charges `cost`, and returns whether the budget is spent.
#[inline]
pub(crate) fn spend(cost: u32) -> bool {
    let left = current::with_worker(|worker| {
        worker.budget.set(worker.budget.get() - cost as i32);
        worker.budget.get()
    });
    left.is_some_and(|left| left <= 0)
}
