//! States, unstarted threads, timed joins, and OS threads seen through parkway.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parkway::thread::{self, JoinHandle, State};

use crate::child;
use crate::limit::{HOUR, OnDrop, everywhere, limited, message, ms, on_carriers, on_drop};
use crate::limit::{Kind, in_single_file, runtime, until, until_waiting};

#[test]
fn a_thread_goes_through_its_states() {
    in_single_file(|| {
        let body = || {
            assert_eq!(thread::current().state(), State::Running);
            thread::yield_now();
            thread::park();
        };
        let unstarted = thread::Builder::new().unstarted(body).unwrap();
        let subject = unstarted.thread().clone();
        thread::yield_now();
        assert_eq!(subject.state(), State::New);
        let handle = unstarted.start().unwrap();
        let mut states = vec![subject.state()];
        while !handle.is_finished() {
            assert_eq!(subject.carrier(), None);
            if subject.state() == State::Parked {
                subject.unpark();
            } else {
                thread::yield_now();
            }
            states.push(subject.state());
        }
        states.dedup();
        use State::*;
        assert_eq!(states, [Started, Yielded, Parked, Unparked, Terminated]);
        handle.join().unwrap();

        subject.unpark();
        subject.interrupt();
        assert_eq!(subject.state(), Terminated);
    });
}

#[test]
fn a_thread_knows_that_it_is_virtual_and_its_carrier() {
    on_carriers(2, || {
        let me = thread::current();
        assert!(me.is_virtual() && me.carrier().unwrap() < 2);
    });
}

#[test]
fn an_os_thread_has_a_handle_too() {
    limited(|| {
        let (sender, handles) = mpsc::channel();
        let os = std::thread::Builder::new().name("plain".into()).spawn(move || {
            assert_eq!(thread::current().state(), State::Running);
            sender.send(thread::current()).unwrap();
            thread::park();
        });
        let handle = handles.recv().unwrap();
        assert!(!handle.is_virtual() && !handle.is_roaming());
        until(|| handle.state() == State::Pinned);
        assert_eq!((handle.name(), handle.carrier()), (Some("plain"), None));
        handle.unpark();
        os.unwrap().join().unwrap();
        assert_eq!(handle.state(), State::Terminated);
    });
}

#[test]
fn an_os_thread_drops_its_values_and_can_wait_while_it_exits() {
    type Farewell = RefCell<Option<OnDrop<Box<dyn FnOnce()>>>>;
    thread_local! {
        static BEFORE: Farewell = RefCell::default();
        static AFTER: Farewell = RefCell::default();
    }
    static SUM: AtomicUsize = AtomicUsize::new(0);
    fn farewell() -> Option<OnDrop<Box<dyn FnOnce()>>> {
        Some(on_drop(Box::new(|| {
            thread::sleep(ms(1));
            SUM.fetch_add(thread::spawn(|| 1).join().unwrap(), SeqCst);
        })))
    }
    limited(|| {
        BEFORE.set(farewell());
        // Whatever parkway keeps for this thread is made between the two.
        thread::sleep(ms(1));
        AFTER.set(farewell());
    });
    assert_eq!(SUM.load(SeqCst), 2);
}

#[test]
fn an_unstarted_thread_keeps_its_permit_and_its_interrupt() {
    everywhere(|| {
        let body = || {
            assert!(thread::clear_interrupt());
            thread::park();
        };
        let unstarted = thread::Builder::new().unstarted(body).unwrap();
        unstarted.thread().unpark();
        unstarted.thread().interrupt();
        assert_eq!(unstarted.thread().state(), State::New);
        let start = std::thread::spawn(|| unstarted.start().unwrap());
        start.join().unwrap().join().unwrap();
    });
}

#[test]
fn dropping_an_unstarted_thread_drops_its_closure() {
    everywhere(|| {
        let ran = Arc::new(AtomicBool::new(false));
        let shared = ran.clone();
        let unstarted = thread::Builder::new().unstarted(move || shared.store(true, SeqCst));
        let subject = unstarted.unwrap().thread().clone();
        assert_eq!(subject.state(), State::Terminated);
        assert!(!Arc::into_inner(ran).unwrap().into_inner());
    });
}

#[test]
fn a_timed_join_gives_the_handle_back() {
    everywhere(|| {
        let mut handle = thread::spawn(thread::park);
        for timeout in [Duration::ZERO, Duration::from_nanos(1), ms(5)] {
            let start = Instant::now();
            handle = handle.join_timeout(timeout).unwrap_err();
            assert!(start.elapsed() >= timeout);
        }
        handle.thread().unpark();
        handle.join_timeout(Duration::MAX).unwrap().unwrap();

        thread::scope(|scope| {
            let handle = scope.spawn(thread::park).join_timeout(ms(1)).unwrap_err();
            handle.thread().unpark();
            handle.join_timeout(HOUR).unwrap().unwrap();
        });
    });
}

#[test]
fn polling_with_a_timeout_of_zero_lets_the_thread_end() {
    on_carriers(1, || {
        let mut handle = thread::spawn(|| 5);
        let value = loop {
            match handle.join_timeout(Duration::ZERO) {
                Ok(outcome) => break outcome.unwrap(),
                Err(again) => handle = again,
            }
        };
        assert_eq!(value, 5);
    });
}

#[test]
fn sleep_until_is_never_early_and_takes_the_past() {
    everywhere(|| {
        let start = Instant::now();
        for span in [ms(3), ms(1), ms(0), ms(4)] {
            thread::sleep_until(start + span);
            assert!(start.elapsed() >= span);
        }
    });
}

#[test]
fn a_thread_that_joins_itself_panics() {
    everywhere(|| {
        let (sender, own) = mpsc::channel::<JoinHandle<()>>();
        let (report, reports) = mpsc::channel();
        let handle = thread::spawn(move || {
            thread::park();
            let own = std::panic::AssertUnwindSafe(own.recv().unwrap());
            let outcome = std::panic::catch_unwind(|| drop({ own }.0.join()));
            report.send(message(outcome.unwrap_err())).unwrap();
        });
        let subject = handle.thread().clone();
        until_waiting(&subject);
        sender.send(handle).unwrap();
        subject.unpark();
        until(|| subject.state() == State::Terminated);
        assert_eq!(reports.recv().unwrap(), "a thread cannot join itself");
    });
}

#[test]
fn a_thread_parks_inside_a_generator() {
    use parkway::{Continuation, Step};
    everywhere(|| {
        let mut numbers = Continuation::new(|yielder, ()| {
            for number in 0..3 {
                thread::sleep(ms(1));
                yielder.suspend(thread::spawn(move || number).join().unwrap());
            }
        });
        for number in 0..3 {
            assert!(matches!(numbers.resume(()), Step::Yielded(got) if got == number));
            thread::yield_now();
        }
    });
}

#[test]
fn an_overflow_aborts_with_the_name_and_the_size() {
    fn descend(depth: u64) -> u64 {
        let frame = std::hint::black_box([depth; 64]);
        if depth == u64::MAX { 0 } else { descend(depth + 1) + std::hint::black_box(&frame)[0] }
    }
    for kind in Kind::ALL {
        let builder = kind.builder().name("deep".into()).stack_size(128 << 10);
        child::run(|| _ = builder.spawn(|| descend(0)).unwrap().join())
            .assert_aborted("thread 'deep'")
            .assert_stderr("128 KiB")
            .assert_stderr("stack_size");
    }
}

#[test]
fn a_panic_that_has_nowhere_to_go_aborts() {
    thread_local!(static KEY: OnDrop<fn()> = on_drop(|| panic!("in a destructor")));
    let (use_it, stds_message) = (|| KEY.with(|_| ()), "thread local panicked on drop");
    child::run(|| _ = std::thread::spawn(use_it).join()).assert_aborted(stds_message);
    child::run(|| _ = thread::spawn(use_it).join()).assert_aborted(stds_message);
    child::run(|| drop(runtime(1, false).spawn(|| on_drop(|| panic!("in a destructor")))))
        .assert_aborted("a thread's result panicked when it was dropped");
}

#[test]
fn each_id_is_a_number_of_its_own() {
    on_carriers(2, || {
        let threads = [(); 100].map(|()| thread::spawn(|| thread::current().id().as_u64()));
        let mut numbers = std::collections::HashSet::from([0, thread::current().id().as_u64()]);
        for handle in threads {
            let number = handle.thread().id().as_u64();
            assert!(numbers.insert(number) && handle.join().unwrap() == number);
        }
    });
}
