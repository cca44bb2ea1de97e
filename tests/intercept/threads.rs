//! `std::sync`, `std::thread`, child processes and names.

use std::io::{Read, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Condvar, Mutex, OnceLock, RwLock, mpsc};
use std::time::Duration;
use std::{io, mem, ptr, thread};

use crate::limit::Kind;
use crate::stage::{Stage, TIMEOUT, anchored, errno, pattern, roam, unmounts};

cases! {
    mutex rwlock condvar once barrier channels park sleep yield_now join other_crates bare_futex
    child_wait child_output child_by_waitid stopped_child
}

/// Has another thread call `hold`, whose argument returns only once the caller has been waiting.
fn while_held(stage: Stage, hold: impl FnOnce(&dyn Fn()) + Send + 'static) {
    let (held, is_held) = mpsc::channel();
    let (release, released) = mpsc::channel();
    thread::spawn(move || hold(&|| held.send(()).map(|()| released.recv().unwrap()).unwrap()));
    is_held.recv().unwrap();
    stage.later(move || release.send(()).unwrap());
}

fn mutex(stage: Stage) {
    let lock = Arc::new(Mutex::new(0));
    let theirs = lock.clone();
    while_held(stage, move |linger| {
        let mut value = theirs.lock().unwrap();
        linger();
        *value = 7;
    });
    assert_eq!(*lock.lock().unwrap(), 7);
}

fn rwlock(stage: Stage) {
    let lock = Arc::new(RwLock::new(0));
    let (writer, reader) = (lock.clone(), lock.clone());
    while_held(stage, move |linger| {
        let mut value = writer.write().unwrap();
        linger();
        *value = 7;
    });
    assert_eq!(*lock.read().unwrap(), 7);
    while_held(stage, move |linger| {
        let _value = reader.read().unwrap();
        linger();
    });
    assert_eq!(*lock.write().unwrap(), 7);
}

fn condvar(stage: Stage) {
    let pair = Arc::new((Mutex::new(false), Condvar::new()));
    let wait = || pair.1.wait_timeout_while(pair.0.lock().unwrap(), TIMEOUT, |set| !*set);
    assert!(stage.timed(wait).unwrap().1.timed_out());
    let theirs = pair.clone();
    stage.later(move || {
        *theirs.0.lock().unwrap() = true;
        theirs.1.notify_all();
    });
    assert!(*pair.1.wait_while(pair.0.lock().unwrap(), |set| !*set).unwrap());
}

fn once(stage: Stage) {
    let cell = Arc::new(OnceLock::new());
    let theirs = cell.clone();
    while_held(stage, move |linger| {
        theirs.get_or_init(|| {
            linger();
            1
        });
    });
    assert_eq!(*cell.get_or_init(|| 2), 1);
}

fn barrier(stage: Stage) {
    let barrier = Arc::new(Barrier::new(2));
    let theirs = barrier.clone();
    let other = stage.later(move || theirs.wait().is_leader());
    assert_ne!(barrier.wait().is_leader(), other.join().unwrap());
}

fn channels(stage: Stage) {
    let (sender, receiver) = mpsc::sync_channel(0);
    let timed_out = stage.timed(|| receiver.recv_timeout(TIMEOUT));
    assert_eq!(timed_out, Err(mpsc::RecvTimeoutError::Timeout));
    let other = stage.later(move || sender.send(1).map(|()| sender).unwrap());
    assert_eq!(receiver.recv(), Ok(1));
    let sender = other.join().unwrap();
    let other = stage.later(move || receiver.recv());
    sender.send(2).unwrap();
    assert_eq!(other.join().unwrap(), Ok(2));
}

fn park(stage: Stage) {
    stage.timed(|| thread::park_timeout(TIMEOUT));
    let (me, done) = (thread::current(), Arc::new(AtomicBool::new(false)));
    let theirs = done.clone();
    stage.later(move || {
        theirs.store(true, SeqCst);
        me.unpark();
    });
    while !done.load(SeqCst) {
        thread::park_timeout(Duration::MAX);
    }
}

fn sleep(stage: Stage) {
    stage.timed(|| thread::sleep(TIMEOUT));
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: TIMEOUT.as_nanos() as i64 };
    stage.timed(|| c!(nanosleep(&time, ptr::null_mut()))).unwrap();
    let until = || {
        c!(clock_gettime(libc::CLOCK_MONOTONIC, &mut time)).unwrap();
        let nanoseconds = time.tv_nsec + TIMEOUT.as_nanos() as i64;
        time.tv_sec += nanoseconds / 1_000_000_000;
        time.tv_nsec = nanoseconds % 1_000_000_000;
        c!(clock_nanosleep(libc::CLOCK_MONOTONIC, libc::TIMER_ABSTIME, &time, ptr::null_mut()))
    };
    assert_eq!(stage.timed(until).unwrap(), 0);
    time.tv_nsec = 1_000_000_000;
    assert_eq!(errno(c!(nanosleep(&time, ptr::null_mut()))), libc::EINVAL);
    let status = c!(clock_nanosleep(libc::CLOCK_MONOTONIC, 0, &time, ptr::null_mut()));
    assert_eq!(status.unwrap(), libc::EINVAL as usize);
}

fn yield_now(stage: Stage) {
    let other = stage.later(|| 3);
    while !other.is_finished() {
        thread::yield_now();
    }
    assert_eq!(other.join().unwrap(), 3);
}

fn join(stage: Stage) {
    assert_eq!(stage.later(|| 5).join().unwrap(), 5);
    let (mut value, other) = (0, stage.later(|| 6));
    thread::scope(|scope| drop(scope.spawn(|| value = other.join().unwrap())));
    assert_eq!(value, 6);
}

fn other_crates(stage: Stage) {
    let lock = Arc::new(parking_lot::Mutex::new(0));
    let theirs = lock.clone();
    while_held(stage, move |linger| {
        let mut value = theirs.lock();
        linger();
        *value = 7;
    });
    assert_eq!(*lock.lock(), 7);
    let _held = lock.lock();
    assert!(stage.timed(|| lock.try_lock_for(TIMEOUT)).is_none());

    let (sender, receiver) = crossbeam_channel::bounded(0);
    stage.later(move || sender.send(8));
    assert_eq!(receiver.recv(), Ok(8));
}

fn futex(
    word: &AtomicU32,
    operation: i32,
    value: u32,
    time: usize,
    bits: u32,
) -> io::Result<usize> {
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    c!(syscall(libc::SYS_futex, word.as_ptr(), operation, value, time, word.as_ptr().add(1), bits))
}

fn bare_futex(stage: Stage) {
    let words = Arc::new([AtomicU32::new(0), AtomicU32::new(0)]);
    let word: &AtomicU32 = &words[0];
    assert_eq!(errno(futex(word, libc::FUTEX_WAIT, 1, 0, 0)), libc::EAGAIN);
    assert_eq!(errno(futex(word, libc::FUTEX_WAIT_BITSET, 0, 0, 0)), libc::EINVAL);
    assert_eq!(futex(word, libc::FUTEX_WAKE, 1, 0, 0).unwrap(), 0);
    let time = libc::timespec { tv_sec: 0, tv_nsec: TIMEOUT.as_nanos() as i64 };
    let timed_out = stage.timed(|| futex(word, libc::FUTEX_WAIT, 0, &raw const time as usize, 0));
    assert_eq!(errno(timed_out), libc::ETIMEDOUT);

    let theirs = words.clone();
    let waker = stage.later(move || {
        loop {
            assert_eq!(futex(&theirs[0], libc::FUTEX_WAKE_BITSET, 9, 0, 0b10).unwrap(), 0);
            if let count @ 1.. = futex(&theirs[0], libc::FUTEX_WAKE_BITSET, 9, 0, 0b01).unwrap() {
                return count;
            }
        }
    });
    assert_eq!(futex(word, libc::FUTEX_WAIT_BITSET, 0, 0, 0b01).unwrap(), 0);
    assert_eq!(waker.join().unwrap(), 1);

    let theirs = words.clone();
    stage.later(move || while futex(&theirs[0], libc::FUTEX_CMP_REQUEUE, 1, 1, 0).unwrap() == 0 {});
    assert_eq!(futex(word, libc::FUTEX_WAIT, 0, 0, 0).unwrap(), 0);
    assert_eq!(errno(c!(syscall(libc::SYS_close, -1))), libc::EBADF);
}

/// A shell that runs `script` once the caller has been waiting.
fn shell(stage: Stage, script: &str) -> Child {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("read line; {script}")]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    stage.later(move || input.write_all(b"go\n").unwrap());
    child
}

fn child_wait(stage: Stage) {
    assert_eq!(shell(stage, "exit 3").wait().unwrap().code(), Some(3));
    assert_eq!(errno(c!(waitpid(std::process::id() as i32, ptr::null_mut(), 0))), libc::ECHILD);
}

fn child_output(stage: Stage) {
    let output = shell(stage, "echo out; echo err >&2").wait_with_output().unwrap();
    assert_eq!((&*output.stdout, &*output.stderr), (&b"out\n"[..], &b"err\n"[..]));
}

fn child_by_waitid(stage: Stage) {
    let mut child = shell(stage, "exit 4");
    // SAFETY: zeroes are a valid report, and the kernel makes it one about a child.
    let (pid, status) = unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        let options = libc::WEXITED | libc::WNOWAIT;
        assert_eq!(libc::waitid(libc::P_PID, child.id(), &mut info, options), 0);
        (info.si_pid(), info.si_status())
    };
    assert_eq!((pid as u32, status), (child.id(), 4));
    assert_eq!(child.wait().unwrap().code(), Some(4));
}

fn stopped_child(stage: Stage) {
    let (mut child, mut status) = (shell(stage, "kill -STOP $$"), 0);
    let found = c!(waitpid(child.id() as i32, &mut status, libc::WUNTRACED));
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!((found.unwrap() as u32, libc::WIFSTOPPED(status)), (child.id(), true));
}

#[test]
fn a_name_is_resolved_off_the_carrier() {
    let resolve = || ("localhost", 80).to_socket_addrs().unwrap().collect::<Vec<SocketAddr>>();
    let expected = resolve();
    crate::bounded::on_os_thread(move || {
        let builder =
            parkway::Runtime::builder().carriers(1).roaming(false).max_blocking_threads(1);
        builder.build().unwrap().run(|| {
            // The pool's only thread is kept meanwhile.
            let (held, is_held) = mpsc::channel();
            let (release, released) = mpsc::channel();
            let hold = move || held.send(()).map(|()| released.recv());
            parkway::thread::spawn(|| parkway::blocking(hold));
            is_held.recv().unwrap();
            assert_eq!(unmounts(resolve), (true, expected));
            release.send(()).unwrap();
        });
    });
}

#[test]
fn joins_leave_the_blocking_pool_free() {
    crate::bounded::on_os_thread(|| {
        let builder = parkway::Runtime::builder().carriers(1).max_blocking_threads(1);
        builder.build().unwrap().run(|| {
            let (sender, receiver) = mpsc::channel();
            let sending = parkway::thread::spawn(move || {
                Stage::Roaming.later(|| ()).join().unwrap();
                parkway::blocking(|| sender.send(9))
            });
            assert_eq!(thread::spawn(move || receiver.recv()).join().unwrap(), Ok(9));
            sending.join().unwrap().unwrap();
        });
    });
}

#[test]
fn every_kind_of_thread_shares_one_lock() {
    const ROUNDS: u64 = 2000;
    roam(2, || {
        let total = Arc::new(Mutex::new(0));
        let worker = |yields: bool| {
            let total = total.clone();
            move || {
                for round in 0..ROUNDS {
                    let mut total = total.lock().unwrap();
                    let seen: u64 = *total;
                    if yields && round % 64 == 0 {
                        thread::yield_now();
                    }
                    *total = seen + 1;
                }
            }
        };
        let os: Vec<_> = (0..2).map(|_| thread::spawn(worker(false))).collect();
        let mut others: Vec<_> = (0..20).map(|_| parkway::thread::spawn(worker(true))).collect();
        others.extend((0..2).map(|_| anchored(worker(false))));
        others.extend((0..2).map(|_| Kind::Sharing.builder().spawn(worker(false)).unwrap()));
        os.into_iter().for_each(|thread| thread.join().unwrap());
        others.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(*total.lock().unwrap(), 26 * ROUNDS);
    });
}

#[test]
fn no_wake_is_lost_between_an_os_thread_and_a_roaming_one() {
    roam(1, || {
        let ((ping, pinged), (pong, ponged)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || pinged.iter().try_for_each(|number: u32| pong.send(number + 1)));
        for number in 0..5000 {
            ping.send(number).unwrap();
            assert_eq!(ponged.recv(), Ok(number + 1));
        }
    });
}

#[test]
fn a_token_goes_round_a_ring_of_sockets() {
    roam(2, || {
        let (mut first, mut last) = crate::stage::tcp_pair();
        for _ in 0..50 {
            let (mut to, next) = crate::stage::tcp_pair();
            let mut from = mem::replace(&mut last, next);
            parkway::thread::spawn(move || io::copy(&mut from, &mut to).unwrap());
        }
        let (token, mut back) = (pattern(100), [0; 100]);
        for _ in 0..100 {
            first.write_all(&token).unwrap();
            last.read_exact(&mut back).unwrap();
            assert_eq!(back[..], token);
        }
    });
}
