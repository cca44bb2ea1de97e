//! Continuations, through the public API.

#[path = "../common/child.rs"]
mod child;
#[path = "../common/limit.rs"]
mod limit;

mod backtraces;
mod dropping;
mod generators;
#[cfg(target_arch = "aarch64")]
mod lazy_save;
mod model;
mod nesting;
mod registers;
mod resumer_stack;
mod sending;
mod signals;
mod threads;
mod traps;
mod values;

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

type Plain = parkway::Yielder<(), ()>;

/// Records which of its tokens have been dropped, in order.
#[derive(Clone, Default)]
struct Drops(Rc<RefCell<Vec<&'static str>>>);

struct Token(Drops, &'static str);

impl Drops {
    fn token(&self, name: &'static str) -> Token {
        Token(self.clone(), name)
    }

    fn take(&self) -> Vec<&'static str> {
        self.0.take()
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.0.0.borrow_mut().push(self.1);
    }
}

/// Runs a closure when dropped.
struct Defer<F: FnMut()>(F);

impl<F: FnMut()> Drop for Defer<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

fn catch<T>(f: impl FnOnce() -> T) -> std::thread::Result<T> {
    panic::catch_unwind(AssertUnwindSafe(f))
}

#[track_caller]
fn panic_message<T>(f: impl FnOnce() -> T) -> String {
    let payload = catch(f).err().expect("it panics");
    let literal: Option<String> = payload.downcast_ref::<&str>().map(|text| text.to_string());
    literal.unwrap_or_else(|| *payload.downcast().expect("the payload is text"))
}
