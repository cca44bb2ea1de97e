//! What a dump says of each thread, and how it folds them.

use std::io::Read;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use parkway::net::unix::UnixStream;
use parkway::sync::Mutex;
use parkway::thread::{self, State};
use parkway::{Runnable, Scheduler, dump, pinned, task};

use crate::limit::{HOUR, hog_until, limited, on_carriers, runtime, until, until_waiting};
use crate::{UNRULY_NAME, assert_has, child, entry, finish, idle, label, waiting};

#[test]
fn each_wait_is_spelled_out() {
    on_carriers(2, || {
        let (lock, (socket, _peer)) = (Arc::new(Mutex::new(())), UnixStream::pair().unwrap());
        let (held, fd) = (lock.clone(), socket.as_raw_fd());
        let (line, holder) = (line!(), waiting("holder", move || drop((held.lock(), idle()))));
        let locker = waiting("locker", move || drop(lock.lock()));
        let reader = waiting("reader", move || (&socket).read_exact(&mut [0]));
        let sleeper = waiting("sleeper", || thread::sleep_interruptibly(HOUR));
        let asleep = sleeper.thread().clone();
        let joiner = waiting("joiner", || sleeper.join());

        let text: String = dump().to_string();
        let spawned = format!("parked, spawned at {}:{line}:", file!());
        assert_has(entry(&text, holder.thread()), &[&spawned, "waits for an unpark\n"]);
        let held_by = format!(", held by {}\n", label(holder.thread()));
        assert_has(entry(&text, locker.thread()), &["waits for Mutex 0x", &held_by]);
        assert_has(entry(&text, reader.thread()), &[&format!("waits to read fd {fd}\n")]);
        assert_has(entry(&text, &asleep), &["\"sleeper\" sleeps, 3", "s left\n"]);
        assert_has(
            entry(&text, joiner.thread()),
            &[&format!("waits to join {}\n", label(&asleep))],
        );
        assert_has(entry(&text, &thread::current()), &["running", " on carrier "]);
        assert_eq!(entry(&text, &asleep).contains("roaming"), asleep.is_roaming());

        asleep.interrupt();
        finish(holder);
        finish(locker);
        finish(reader);
        finish(joiner);
    });
}

#[test]
fn subtasks_name_their_scope_and_its_owner_names_them() {
    on_carriers(1, || {
        let (sender, subtasks) = parkway::sync::mpsc::channel();
        let (line, scope) = (line!() + 2, task::Builder::new().name("search".into()));
        let owner = waiting("owner", move || {
            scope.each(|scope| scope.fork(|| sender.send(thread::current()).map(|()| idle())))
        });
        let subtask = subtasks.recv().unwrap();
        until_waiting(&subtask);
        let text: String = dump().to_string();
        let opened = format!("in a scope opened at {}:{line}:", file!());
        let member = format!("(scope \"search\" of {})", label(owner.thread()));
        assert_has(entry(&text, &subtask), &[&opened, &member]);
        assert_has(entry(&text, owner.thread()), &[&format!("its scope: {}\n", label(&subtask))]);
        finish(owner);
    });
}

#[test]
fn threads_with_one_stack_are_one_entry_that_shows_a_holder_first() {
    static LOCK: Mutex<()> = Mutex::new(());
    child::run(|| {
        // If it were dropped by a failure, it would wait for ever.
        Box::leak(Box::new(runtime(2, false))).run(|| {
            let body = |holds: bool| drop((holds.then(|| LOCK.lock()), idle()));
            let many: Vec<_> = (0..500).map(|n| thread::spawn(move || body(n == 321))).collect();
            many.iter().for_each(|handle| until_waiting(handle.thread()));
            let locker = waiting("locker", || drop(LOCK.lock()));

            let dump = dump();
            let (text, holder) = (dump.to_string(), label(many[321].thread()));
            let first = format!("\n  {holder} waits");
            let folded =
                ["500 threads parked", &first, "\n  #", "\n  #", "\n  #", "and 496 more\n"];
            assert_has(entry(&text, many[321].thread()), &folded);
            assert!(text.lines().count() < 40, "{text}");
            assert_has(&text, &["parkway dump: 50", " threads: 1 running, ", "501 parked\n"]);
            assert_eq!(format!("{dump:#}").matches("waits for an unpark").count(), 500);

            many.into_iter().for_each(finish);
            finish(locker);
        });
        assert_eq!(dump().to_string(), "parkway dump: 0 threads\n");
    })
    .assert_success();
}

#[test]
fn it_works_when_every_carrier_is_stuck() {
    static RELEASED: AtomicBool = AtomicBool::new(false);
    limited(|| {
        let runtime = runtime(1, false);
        let woken = runtime.spawn(thread::park);
        until_waiting(woken.thread());
        let hog = runtime.spawn(|| hog_until(|| RELEASED.load(SeqCst)));
        until(|| runtime.metrics().running == 1 && hog.thread().state() == State::Running);
        woken.thread().unpark();
        let unstarted = runtime.spawn(|| ());

        let text: String = format!("{:#}", dump());
        RELEASED.store(true, SeqCst);
        let (hog, behind) = (hog.thread(), format!("carrier 0, held by {}", label(hog.thread())));
        assert_has(entry(&text, hog), &["running", "on carrier 0"]);
        assert_has(entry(&text, woken.thread()), &["queued", &behind]);
        assert_has(entry(&text, unstarted.thread()), &["unstarted"]);
    });
}

#[test]
fn pinned_threads_and_os_threads_are_listed() {
    limited(|| {
        let runtime = runtime(1, false);
        let (line, pin) = (line!(), runtime.spawn(|| pinned(idle)));
        let (sender, receiver) = mpsc::channel();
        let os = std::thread::spawn(move || sender.send(thread::current()).map(|()| idle()));
        let os_thread = receiver.recv().unwrap();
        [pin.thread(), &os_thread].into_iter().for_each(until_waiting);

        let text: String = format!("{:#}", dump());
        let place = format!("pinned at {}:{line}:", file!());
        assert_has(entry(&text, pin.thread()), &[&place, "on carrier 0 waits for an unpark"]);
        assert_has(entry(&text, &os_thread), &["OS thread", " blocked\n", "waits for an unpark"]);
        os_thread.interrupt();
        os.join().unwrap().unwrap();
        finish(pin);
    });
}

#[test]
fn the_threads_of_a_custom_scheduler_are_listed() {
    struct Queue(mpsc::Sender<Runnable>);

    impl Scheduler for Queue {
        fn execute(&self, runnable: Runnable) {
            self.0.send(runnable).unwrap();
        }
    }

    limited(|| {
        let (sender, queue) = mpsc::channel();
        let handle = thread::Builder::new().scheduler(Arc::new(Queue(sender))).spawn(idle).unwrap();
        assert_has(entry(&dump().to_string(), handle.thread()), &["unstarted"]);
        queue.recv().unwrap().run().unwrap();
        assert_has(entry(&dump().to_string(), handle.thread()), &["parked", "dump::idle"]);
        handle.thread().interrupt();
        while !handle.is_finished() {
            queue.recv().unwrap().run().unwrap();
        }
    });
}

#[test]
fn a_name_stays_text() {
    on_carriers(1, || {
        let scope = task::Builder::new().name(UNRULY_NAME.into());
        let builder = thread::Builder::new().name(UNRULY_NAME.into());
        let texts = scope.any::<_, (), _>(|scope| {
            scope.fork_with(builder, || Ok([dump().to_string(), format!("{:#}", dump())]));
        });
        let escaped = r#""a\"b\n\r\u{1b}[2J\u{9b}\u{202e}\\é""#;
        for text in texts.unwrap() {
            assert_has(&text, &[&format!("{escaped} (scope {escaped} of")]);
            assert!(!text.contains(['\r', '\u{1b}', '\u{9b}', '\u{202e}']));
        }
    });
}
