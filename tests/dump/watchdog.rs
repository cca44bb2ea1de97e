//! The watchdog. A logger and stderr belong to the process, so most of these run in a child.

use std::io::{ErrorKind, Read, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parkway::net::unix::UnixStream;
use parkway::{Runtime, thread};

use crate::limit::{hog_until, ms, runtime, until, until_waiting};
use crate::usage::sleeps;
use crate::{UNRULY_NAME, assert_has, child, label};

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        assert_eq!((record.level(), record.target()), (log::Level::Warn, "parkway"));
        WARNINGS.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

fn set_logger() {
    log::set_logger(&Logger).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
}

fn warnings_about(text: &str) -> Vec<String> {
    WARNINGS.lock().unwrap().iter().filter(|line| line.contains(text)).cloned().collect()
}

fn watched(threshold: Option<Duration>) -> Runtime {
    Runtime::builder().carriers(1).roaming(false).watchdog(threshold).build().unwrap()
}

/// Blocks the carrier, using no CPU time.
fn block_for(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {
        // SAFETY: the call has no precondition.
        parkway::pinned(|| unsafe { libc::usleep(1000) });
    }
}

#[test]
fn each_stretch_is_reported_once_and_not_early() {
    child::run(|| {
        set_logger();
        // A stretch begins when the thread is mounted, which is no sooner than `start`.
        let hog = |mut start: Instant| {
            let me: String = label(&thread::current());
            for stretch in 1..=2 {
                while warnings_about(&me).len() < stretch {
                    block_for(ms(1));
                }
                assert!(start.elapsed() >= ms(40));
                block_for(ms(150));
                assert_eq!(warnings_about(&me).len(), stretch);
                // Long enough for the monitor to go to sleep.
                start = Instant::now() + ms(100);
                thread::sleep_until(start);
            }
            me
        };
        let builder = thread::Builder::new().name(UNRULY_NAME.into());
        let me: String = watched(Some(ms(40))).run(|| {
            let start = Instant::now();
            builder.spawn(move || hog(start)).unwrap().join().unwrap()
        });
        let place = format!("thread {me}, spawned at {}:", file!());
        assert_has(
            &warnings_about(&me)[0],
            &[&place, "has held carrier 0 for ", "s; make blocking"],
        );
    })
    .assert_success();
}

#[test]
fn it_can_be_turned_off_and_ignores_a_thread_that_parks() {
    child::run_with_env(&[("PARKWAY_WATCHDOG", "OFF")], || {
        set_logger();
        let by_variable = thread::spawn(|| block_for(ms(1200)));
        let (by_builder, control) = (watched(None), watched(Some(ms(500))));
        by_builder.spawn(|| block_for(ms(1200)));
        control.run(|| (0..120).for_each(|_| thread::sleep(ms(10))));
        drop((by_variable.join(), by_builder));
        assert_eq!(warnings_about("has held"), [""; 0]);
    })
    .assert_success();
}

#[test]
fn the_variable_takes_what_people_type() {
    for (text, threshold) in [("100 ms", ms(100)), ("0.25s", ms(250)), ("1.5s", ms(1500))] {
        child::run_with_env(&[("PARKWAY_WATCHDOG", text)], || {
            set_logger();
            let (runtime, start) = (runtime(1, false), Instant::now());
            runtime
                .run(|| hog_until(|| (block_for(ms(1)), !warnings_about("has held").is_empty()).1));
            assert!(start.elapsed() >= threshold, "{text}");
        })
        .assert_success();
    }
}

#[test]
fn with_no_logger_stderr_hears_only_of_a_thread_that_others_wait_behind() {
    static ALL_HELD: AtomicBool = AtomicBool::new(false);
    let outcome = child::run(|| {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        let runtimes = [(); 4].map(|()| watched(Some(ms(1))));
        let waiters = [
            runtimes[1].spawn(thread::park),
            runtimes[2].spawn(|| until(|| (thread::sleep(ms(100)), ALL_HELD.load(SeqCst)).1)),
            runtimes[3].spawn(move || near.read_exact(&mut [0]).unwrap()),
        ];
        waiters.iter().for_each(|handle| until_waiting(handle.thread()));
        let names = ["alone", "before a woken one", "before a timer", "before a socket"];
        for (runtime, name) in runtimes.iter().zip(names) {
            let builder = thread::Builder::new().name(name.into());
            let hog = runtime.spawn(|| builder.spawn(|| block_for(ms(5500))).unwrap()).join();
            until(|| hog.as_ref().unwrap().thread().carrier().is_some());
        }
        ALL_HELD.store(true, SeqCst);
        waiters[0].thread().unpark();
        far.write_all(b"x").unwrap();
    });
    outcome.assert_success();
    for name in ["a woken one", "a timer", "a socket"] {
        let lines: Vec<&str> = outcome.stderr.lines().filter(|line| line.contains(name)).collect();
        assert_eq!(lines.len(), 1, "{}", outcome.stderr);
        assert_has(
            lines[0],
            &["parkway: thread #", "other threads are waiting", "PARKWAY_WATCHDOG"],
        );
    }
    assert!(!outcome.stderr.contains("alone"), "{}", outcome.stderr);
}

#[test]
fn an_idle_runtime_is_not_woken_for_it() {
    child::run(|| {
        set_logger();
        let runtime = watched(Some(ms(1)));
        runtime.run(|| block_for(ms(5)));
        // A watchdog that kept looking would do so hundreds of times between the two.
        until(|| (sleeps(), std::thread::sleep(ms(300))).0 == sleeps());
    })
    .assert_success();
}

#[test]
fn a_threshold_that_makes_no_sense_is_refused() {
    let error = Runtime::builder().watchdog(Some(Duration::ZERO)).build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    watched(Some(Duration::MAX)).run(|| thread::sleep(ms(1)));
    child::run_with_env(&[("PARKWAY_WATCHDOG", "soon")], || {
        let error = Runtime::builder().build().unwrap_err();
        assert_has(&error.to_string(), &["PARKWAY_WATCHDOG=\"soon\"", "100ms"]);
    })
    .assert_success();
}
