use loom::thread;

use super::*;
use crate::sched::wait::Blocker;
use crate::sys::model;

/// Stands for the kernel's receive queue, which has a lock of its own.
type Queue = loom::sync::Mutex<u32>;

/// The loop of a read that takes one byte, and knows when it has taken the last.
fn read(source: &Source, queue: &Queue, drained: &AtomicU64) {
    loop {
        let edge = source.edge(Direction::Read);
        if drained.load(Relaxed) != edge || !source.short_read_drains() {
            let mut bytes = queue.lock().unwrap();
            if let Some(left) = bytes.checked_sub(1) {
                *bytes = left;
                drop(bytes);
                if left == 0 {
                    drained.store(edge, Relaxed);
                }
                return;
            }
        }
        if let Some(state) = source.lock_at(Direction::Read, edge) {
            let wait = Wait::new(Blocker::Other("a model"));
            assert!(source.park(state, Direction::Read, wait).is_ok());
        }
    }
}

/// A lost event leaves a reader waiting, which loom reports as a deadlock.
fn explore(readers: u32, reads: u32, arrivals: &'static [u32]) {
    model(move || {
        let (source, queue) = (Arc::new(Source::default()), Arc::new(Queue::new(0)));
        let drained = Arc::new(AtomicU64::new(u64::MAX));
        let spawn = |_| {
            let (source, queue, drained) = (source.clone(), queue.clone(), drained.clone());
            thread::spawn(move || (0..reads).for_each(|_| read(&source, &queue, &drained)))
        };
        let readers: Vec<_> = (0..readers).map(spawn).collect();
        for bytes in arrivals {
            *queue.lock().unwrap() += bytes;
            source.notify(&mut source.waiters.lock(), EPOLLIN as u32);
        }
        readers.into_iter().for_each(|reader| reader.join().unwrap());
        assert_eq!(*queue.lock().unwrap(), 0);
    });
}

#[test]
fn readiness_against_a_waiter_arriving() {
    explore(1, 1, &[1]);
}

#[test]
fn readiness_against_a_short_read() {
    explore(1, 2, &[1, 1]);
}

#[test]
fn one_edge_serves_two_waiters() {
    explore(2, 1, &[2]);
}

#[test]
fn whoever_sees_the_last_edge_sees_the_hang_up() {
    model(|| {
        let source = Arc::new(Source::default());
        let reader = thread::spawn({
            let source = source.clone();
            move || {
                let edge = source.edge(Direction::Read);
                assert!(edge == 0 || !source.short_read_drains());
            }
        });
        source.notify(&mut source.waiters.lock(), (EPOLLIN | EPOLLRDHUP) as u32);
        reader.join().unwrap();
    });
}
