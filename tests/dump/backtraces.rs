//! The backtraces of parked threads.

use std::cell::OnceCell;
use std::hint::black_box;

use parkway::{Continuation, Yielder, dump, thread};

use crate::limit::{everywhere, on_carriers};
use crate::{assert_has, entry, finish, idle, waiting};

#[inline(never)]
fn outer(inside: &dyn Fn()) {
    inside();
    black_box(());
}

/// Its frame is realigned, so its size is known only from its frame pointer.
#[inline(never)]
fn realigned(inside: &dyn Fn()) {
    #[repr(align(512))]
    struct Aligned(#[allow(dead_code, reason = "it only takes up room")] [u8; 3000]);

    let local = Aligned([0xAA; 3000]);
    black_box(&local);
    inside();
    black_box(&local);
}

/// The short and the long entry of a thread that has parked in `body`.
fn entries(body: fn()) -> [String; 2] {
    let handle = waiting("subject", body);
    let dump = dump();
    let texts = [dump.to_string(), format!("{dump:#}")];
    let entries = texts.map(|text| entry(&text, handle.thread()).to_owned());
    finish(handle);
    entries
}

#[test]
fn the_short_form_has_the_programs_frames_and_the_long_form_all() {
    on_carriers(1, || {
        let [short, long] = entries(|| outer(&|| realigned(&idle)));
        let own = [
            "dump::idle at tests/dump/main.rs:",
            "realigned at",
            "outer at tests/dump/backtraces.rs:",
        ];
        assert_has(&short, &[&["park\n"], &own[..]].concat());
        assert!(!short.contains("src/sched/") && !short.contains("catch_unwind"), "{short}");
        assert_has(&long, &[&["src/sched/"], &own[..], &["catch_unwind"]].concat());
        assert!(long.trim_end().lines().last().unwrap().contains("parkway_launch"), "{long}");
    });
}

#[test]
fn it_goes_on_from_a_continuation_to_its_resumer() {
    fn in_a_continuation(inside: fn()) {
        Continuation::new(move |_: &Yielder<(), ()>, ()| inside()).resume(());
    }

    on_carriers(1, || {
        let [short, _] = entries(|| {
            outer(&|| {
                in_a_continuation(|| {
                    thread::uninterruptible(thread::yield_now);
                    realigned(&|| {
                        in_a_continuation(|| {
                            parkway::task::timeout(crate::limit::HOUR, idle).unwrap()
                        })
                    });
                });
            });
        });
        assert_has(
            &short,
            &["idle", "in_a_continuation", "realigned", "in_a_continuation", "outer"],
        );
    });
}

/// libc is built without frame pointers, and uses that register for other things.
#[test]
fn it_goes_through_a_shared_library() {
    extern "C" fn compare(_: *const libc::c_void, _: *const libc::c_void) -> libc::c_int {
        idle();
        0
    }

    on_carriers(1, || {
        let [short, _] = entries(|| {
            // SAFETY: there are two elements of one byte.
            outer(&|| unsafe { libc::qsort([0_u8; 2].as_mut_ptr().cast(), 2, 1, Some(compare)) });
        });
        assert_has(&short, &["idle", "compare", "qsort", "outer"]);
    });
}

#[test]
fn a_deep_stack_gives_its_innermost_frames() {
    #[inline(never)]
    fn descend(depth: u32) {
        if depth == 0 {
            idle()
        } else {
            descend(black_box(depth - 1))
        }
        black_box(());
    }

    on_carriers(1, || {
        let [short, _] = entries(|| descend(1000));
        assert_has(&short, &["idle", "descend"]);
        assert!((200..256).contains(&short.matches("descend at").count()), "{short}");
    });
}

#[test]
fn a_dump_fits_on_the_smallest_stack() {
    crate::child::run(|| {
        let subject = waiting("subject", idle);
        let smallest = thread::Builder::new().stack_size(1);
        let text: String = smallest.spawn(|| dump().to_string()).unwrap().join().unwrap();
        assert_has(entry(&text, subject.thread()), &["dump::idle"]);
    })
    .assert_success();
}

#[test]
fn one_parked_thread_has_the_backtrace_that_a_dump_gives_it() {
    on_carriers(1, || {
        let handle = waiting("subject", || outer(&|| realigned(&idle)));
        let backtrace = handle.thread().backtrace().unwrap();
        let (short, long) = (backtrace.to_string(), format!("{backtrace:#}"));
        assert_has(&short, &["park\n", "dump::idle at tests/dump/main.rs:", "realigned", "outer"]);
        assert!(!short.contains("src/sched/") && long.contains("src/sched/"), "{short}\n{long}");
        let text = dump().to_string();
        assert_has(entry(&text, handle.thread()), &Vec::from_iter(short.lines()));

        let subject = handle.thread().clone();
        finish(handle);
        assert!(subject.backtrace().is_none());
    });
}

#[test]
fn a_thread_of_any_kind_can_take_its_own_backtrace() {
    everywhere(|| {
        let text = OnceCell::new();
        outer(&|| realigned(&|| text.set(thread::current().backtrace().unwrap()).unwrap()));
        let text = text.get().unwrap().to_string();
        assert_has(&text, &["backtrace", "realigned at", "outer at tests/dump/backtraces.rs:"]);
        assert!(!text.contains("backtrace::backtrace"), "{text}");
    });
}

#[test]
fn a_thread_that_is_unstarted_or_mounted_elsewhere_has_no_backtrace() {
    on_carriers(2, || {
        let unstarted = thread::Builder::new().unstarted(|| ()).unwrap();
        assert!(unstarted.thread().backtrace().is_none());
        let me = thread::current();
        let ask = || std::thread::spawn(move || me.backtrace().is_none()).join().unwrap();
        assert!(parkway::pinned(ask));
    });
}
