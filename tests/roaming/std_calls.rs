//! Ordinary programs whose calls into std block the carrier. On default settings they still end.

#![forbid(unsafe_code)]

use std::fs::File;
use std::hint::black_box;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use parkway::sync::mpsc;
use parkway::{Runtime, thread};

use crate::limit::limited;

fn on_default_settings(body: fn()) {
    for carriers in [1, 2] {
        limited(move || Runtime::builder().carriers(carriers).build().unwrap().run(body));
    }
}

/// The send yields now and then, and the next thread blocks the carrier on the holder's lock.
#[test]
fn a_std_mutex_may_be_held_over_a_send() {
    const WRITERS: u32 = 8;
    const CHANGES: u32 = 2000;
    on_default_settings(|| {
        let (version, (changes, log)) = (std::sync::Mutex::new(0), mpsc::channel());
        let change = || {
            let mut version = version.lock().unwrap();
            *version += 1;
            changes.send(*version).unwrap();
        };
        thread::scope(|scope| {
            (0..WRITERS).for_each(|_| drop(scope.spawn(|| (0..CHANGES).for_each(|_| change()))));
        });
        assert!(log.try_iter().eq(1..=WRITERS * CHANGES));
    });
}

/// The reader blocks its carrier before the writer has had a turn.
#[test]
fn one_thread_feeds_a_child_process_while_its_parent_reads_the_output() {
    fn through_cat(number: u8) {
        // More than a pipe holds, so that the writer blocks too.
        let input: Vec<u8> = vec![number; 200_000];
        let mut command = Command::new("cat");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut stdin, sent) = (child.stdin.take().unwrap(), input.clone());
        thread::spawn(move || stdin.write_all(&sent).unwrap());
        assert!(child.wait_with_output().unwrap().stdout == input);
    }
    on_default_settings(|| {
        thread::scope(|scope| (0..4).for_each(|n| drop(scope.spawn(move || through_cat(n)))));
    });
}

#[test]
fn a_buffer_that_fits_on_a_std_threads_stack_fits_on_the_default_one() {
    on_default_settings(|| {
        let mut buffer = [1_u8; 1536 << 10];
        File::open("/dev/zero").unwrap().read_exact(&mut buffer).unwrap();
        assert_eq!(black_box(&buffer).last(), Some(&0));
    });
}
