//! Joins between a virtual thread and an OS thread.

use std::os::unix::thread::JoinHandleExt;
use std::sync::mpsc;
use std::{ptr, thread};

use crate::limit::{Kind, limited, until_waiting};
use crate::{child, is_virtual, usage};

#[test]
fn an_os_thread_joins_a_virtual_one() {
    limited(|| {
        let (sender, receiver) = mpsc::channel();
        let child = parkway::run(|| thread::spawn(move || receiver.recv().map(|()| is_virtual())));
        let joiner = parkway::thread::current();
        parkway::thread::spawn(move || (until_waiting(&joiner), sender.send(())));
        assert_eq!(child.join().unwrap(), Ok(true));
    });
}

#[test]
fn a_join_of_a_detached_os_thread_fails_at_once() {
    limited(|| {
        let (_keeps_it_alive, receiver) = mpsc::channel::<()>();
        let detached = thread::spawn(move || receiver.recv()).as_pthread_t();
        // SAFETY: the thread is alive, and glibc reports that it is detached.
        let status = parkway::run(|| unsafe { libc::pthread_join(detached, ptr::null_mut()) });
        assert_eq!(status, libc::EINVAL);
    });
}

#[test]
fn joins_of_os_threads_unmount_and_take_no_descriptor() {
    child::run(|| {
        let runtime = Kind::Anchored.runtime(1);
        let before = usage::descriptors();
        let joiners = [1, 2, 3].map(|number| {
            let (sender, receiver) = mpsc::channel::<()>();
            let outsider = thread::spawn(move || (receiver.recv(), number).1);
            (sender, runtime.spawn(move || outsider.join().unwrap()))
        });
        joiners.iter().for_each(|(_, joiner)| until_waiting(joiner.thread()));
        assert_eq!(usage::descriptors(), before);
        assert_eq!(
            joiners.map(|(sender, joiner)| (drop(sender), joiner.join().unwrap()).1),
            [1, 2, 3]
        );
    })
    .assert_success();
}
