//! Parking inside `pinned`.

use std::panic;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parkway::pinned;
use parkway::thread::{self, State, Thread};

use crate::child;
use crate::limit::{HOUR, in_single_file, ms, on_carriers, until, with_runtimes};

#[test]
fn a_pinned_park_keeps_its_carrier_and_can_be_woken() {
    with_runtimes(1, |runtime| {
        type WaitAndWake = (fn(), fn(&Thread));
        let waits: [WaitAndWake; 4] = [
            (thread::park, Thread::unpark),
            (|| thread::park_timeout(HOUR), Thread::unpark),
            (thread::park, Thread::interrupt),
            (|| _ = thread::sleep_interruptibly(HOUR), Thread::interrupt),
        ];
        for (wait, wake) in waits {
            let handle = runtime.spawn(move || pinned(wait));
            until(|| handle.thread().state() == State::Pinned);
            assert_eq!(handle.thread().carrier(), Some(0));
            wake(handle.thread());
            handle.join().unwrap();
        }
    });
}

#[test]
fn a_pinned_wait_times_out_and_is_never_early() {
    on_carriers(1, || {
        let start = Instant::now();
        pinned(|| {
            thread::park_timeout(Duration::ZERO);
            thread::park_timeout(ms(3));
            thread::current().unpark();
            thread::sleep(ms(3));
            thread::park();
        });
        assert!(start.elapsed() >= ms(6));
        assert_eq!(thread::current().state(), State::Running);
    });
}

#[test]
fn no_sibling_that_stays_runs_inside_and_a_panic_unpins() {
    in_single_file(|| {
        let ran = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| ran.store(true, SeqCst));
            let outcome = panic::catch_unwind(|| {
                pinned(|| {
                    thread::yield_now();
                    pinned(|| thread::sleep(ms(2)));
                    thread::sleep(Duration::ZERO);
                    panic::panic_any(ran.load(SeqCst));
                })
            });
            assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&false));
            thread::yield_now();
            assert!(ran.load(SeqCst));
        });
    });
}

#[test]
fn a_pinned_thread_can_join_a_child_if_there_is_another_carrier() {
    on_carriers(2, || assert_eq!(pinned(|| thread::spawn(|| 4).join().unwrap()), 4));
}

struct Recorder(Mutex<Vec<String>>);

impl log::Log for Recorder {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        // A logger may park.
        thread::sleep(ms(1));
        if record.args().to_string().contains("while pinned") {
            let line = format!("{} {} {}", record.level(), record.target(), record.args());
            self.0.lock().unwrap().push(line);
        }
    }

    fn flush(&self) {}
}

#[test]
fn a_pinned_park_is_reported_once_with_its_place_and_length() {
    static RECORDER: Recorder = Recorder(Mutex::new(Vec::new()));
    child::run(|| {
        log::set_logger(&RECORDER).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        pinned(|| thread::sleep(ms(1)));
        on_carriers(1, || {
            pinned(thread::yield_now);
            thread::sleep(ms(1));
            assert_eq!(*RECORDER.0.lock().unwrap(), [""; 0]);

            let start = Instant::now();
            let line: u32 = line!() + 1;
            pinned(|| (0..2).for_each(|_| thread::sleep(ms(10))));
            until(|| !RECORDER.0.lock().unwrap().is_empty());
            let reports: Vec<String> = std::mem::take(&mut RECORDER.0.lock().unwrap());
            let [report] = &reports[..] else { panic!("{reports:?}") };
            assert!(report.starts_with(&format!("WARN parkway {:?}", thread::current())));
            assert!(report.contains(&format!("{}:{line}:", file!())), "{report}");
            let length: &str = report.split_once("parked for ").unwrap().1;
            let (number, unit) = length.split_at(length.find(char::is_alphabetic).unwrap());
            let scale: f64 = if unit.starts_with("ms") { 1e-3 } else { 1.0 };
            let length = Duration::from_secs_f64(number.parse::<f64>().unwrap() * scale);
            assert!((ms(10)..=start.elapsed()).contains(&length), "{report}");
        });
    })
    .assert_success();
}

/// Calls its function for each report of a pinned park.
struct OnReport(fn());

impl log::Log for OnReport {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        if record.args().to_string().contains("while pinned") {
            self.0();
        }
    }

    fn flush(&self) {}
}

fn on_report(action: fn()) {
    log::set_logger(Box::leak(Box::new(OnReport(action)))).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
}

#[test]
fn a_logger_may_wait_for_a_lock_that_the_pinned_thread_holds() {
    static REPORTS: parkway::sync::Mutex<u32> = parkway::sync::Mutex::new(0);
    child::run(|| {
        on_report(|| *REPORTS.lock().unwrap() += 1);
        on_carriers(1, || {
            let reports = REPORTS.lock().unwrap();
            let before: u32 = *reports;
            pinned(|| thread::sleep(ms(1)));
            drop(reports);
            until(|| *REPORTS.lock().unwrap() == before + 1);
        });
    })
    .assert_success();
}

/// A sharing thread pins in order not to switch, and may still hold a borrow when the pin ends.
#[test]
fn a_logger_that_parks_does_not_make_the_pinned_thread_switch() {
    static REPORTED: AtomicBool = AtomicBool::new(false);
    child::run(|| {
        on_report(|| (thread::sleep(ms(2)), REPORTED.store(true, SeqCst)).1);
        in_single_file(|| {
            let sibling = thread::spawn(|| ());
            pinned(|| thread::sleep(ms(1)));
            assert_eq!(sibling.thread().state(), State::Started);
            until(|| REPORTED.swap(false, SeqCst));
        });
    })
    .assert_success();
}

#[test]
fn a_logger_that_panics_harms_neither_the_thread_nor_later_reports() {
    static REPORTS: AtomicU32 = AtomicU32::new(0);
    child::run(|| {
        on_report(|| panic!("report {}", REPORTS.fetch_add(1, SeqCst)));
        on_carriers(1, || {
            let before: u32 = REPORTS.load(SeqCst);
            assert_eq!(pinned(|| (thread::sleep(ms(1)), 7).1), 7);
            until(|| REPORTS.load(SeqCst) == before + 1);
        });
    })
    .assert_success();
}
