//! Other people's code that a thread's end calls does not find that thread's destroyed locals.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};

use parkway::{Runnable, Scheduler, thread};

use crate::PATIENCE;

thread_local!(static WITH_A_DESTRUCTOR: String = String::from("alive"));

fn use_the_local() {
    WITH_A_DESTRUCTOR.with(|text| assert_eq!(text, "alive"));
}

struct Forward<T>(mpsc::Sender<T>);

impl Wake for Forward<()> {
    fn wake(self: Arc<Self>) {
        use_the_local();
        self.0.send(()).unwrap();
    }
}

impl Scheduler for Forward<Runnable> {
    fn execute(&self, runnable: Runnable) {
        use_the_local();
        self.0.send(runnable).unwrap();
    }
}

#[test]
fn a_waker_may_use_thread_locals() {
    let (go, told) = parkway::sync::mpsc::channel();
    let handle = thread::Builder::new().spawn(move || {
        use_the_local();
        told.recv().unwrap()
    });
    let (sender, woken) = mpsc::channel();
    let waker = Waker::from(Arc::new(Forward(sender)));
    let mut ending = pin!(handle.unwrap().into_future());
    assert!(ending.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    go.send(()).unwrap();
    woken.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn a_joiners_scheduler_may_use_thread_locals() {
    let (sender, runnables) = mpsc::channel::<Runnable>();
    let builder = thread::Builder::new().scheduler(Arc::new(Forward(sender)));
    let parent = builder.spawn(|| thread::spawn(use_the_local).join().unwrap()).unwrap();
    while !parent.is_finished() {
        runnables.recv_timeout(PATIENCE).unwrap().run().unwrap();
    }
    parent.join().unwrap();
}
