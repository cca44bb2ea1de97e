//! Who does not unmount, and what interrupts and other schedulers do.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;
use std::{mem, panic, ptr, thread};

use parkway::thread::State;
use parkway::{Continuation, Runnable, Scheduler, Step, Yielder};

use crate::limit::Kind;
use crate::stage::{Stage, TIMEOUT, errno, listener, roam, tcp_pair};
use crate::{bounded, child};

const NAP: Duration = Duration::from_millis(5);

struct Queue(mpsc::Sender<Runnable>);

impl Scheduler for Queue {
    fn execute(&self, runnable: Runnable) {
        self.0.send(runnable).unwrap();
    }
}

/// Runs `body` under a scheduler of its own, which sees exactly how often it unmounts.
pub fn count_unmounts(roaming: bool, body: impl FnOnce() + Send + 'static) -> usize {
    count_unmounts_as(if roaming { Kind::Roaming } else { Kind::Anchored }, body)
}

fn count_unmounts_as(kind: Kind, body: impl FnOnce() + Send + 'static) -> usize {
    let (sender, runnables) = mpsc::channel();
    let builder = kind.builder().scheduler(Arc::new(Queue(sender)));
    // At its start and its end, a thread may wait for the lock of an allocator that is preloaded.
    let handle = builder.spawn(|| unmounts_in(body)).unwrap();
    while !handle.is_finished() {
        runnables.recv_timeout(Duration::from_secs(60)).unwrap().run().unwrap();
        RUNS.set(RUNS.get() + 1);
    }
    handle.join().unwrap()
}

thread_local!(static RUNS: Cell<usize> = const { Cell::new(0) });

/// For a thread of [`count_unmounts`].
fn unmounts_in(part: impl FnOnce()) -> usize {
    let runs = || parkway::on_carrier(|| RUNS.get());
    let before = runs();
    part();
    runs() - before
}

/// A yield, a sleep, a futex wait and a socket read.
pub fn block_in_each_way() {
    thread::yield_now();
    thread::sleep(NAP);
    thread::park_timeout(NAP);
    let (mut near, _far) = std::os::unix::net::UnixStream::pair().unwrap();
    near.set_read_timeout(Some(NAP)).unwrap();
    assert_eq!(errno(near.read(&mut [0])), libc::EAGAIN);
}

#[test]
fn only_a_thread_that_has_its_own_thread_locals_and_is_not_pinned_unmounts() {
    for kind in Kind::WITH_BLOCKS {
        assert_ne!(count_unmounts_as(kind, block_in_each_way), 0);
        assert_eq!(count_unmounts_as(kind, || parkway::pinned(block_in_each_way)), 0);
    }
    assert_eq!(count_unmounts_as(Kind::Sharing, block_in_each_way), 0);
}

#[test]
fn a_thread_unmounts_from_inside_a_continuation() {
    let generate = || {
        let mut inner = Continuation::new(|_: &Yielder<(), ()>, ()| block_in_each_way());
        assert!(matches!(inner.resume(()), Step::Done(())));
    };
    assert_ne!(count_unmounts(true, generate), 0);
}

#[test]
fn a_thread_locals_destructor_unmounts() {
    static UNMOUNTS: AtomicUsize = AtomicUsize::new(0);
    struct Blocks;

    impl Drop for Blocks {
        fn drop(&mut self) {
            UNMOUNTS.store(unmounts_in(thread::yield_now), SeqCst);
        }
    }

    thread_local!(static LOCAL: Blocks = const { Blocks });
    count_unmounts(true, || LOCAL.with(|_| ()));
    assert_eq!(UNMOUNTS.load(SeqCst), 1);
}

#[test]
fn a_panic_hook_unmounts_unless_the_panic_is_pinned() {
    child::run(|| {
        panic::set_hook(Box::new(|_| thread::yield_now()));
        let fail = || assert!(panic::catch_unwind(|| panic!("on purpose")).is_err());
        let unmounts =
            [count_unmounts(true, fail), count_unmounts(true, move || parkway::pinned(fail))];
        drop(panic::take_hook());
        assert_eq!(unmounts, [1, 0]);
    })
    .assert_success();
}

/// There are more of them than there can be spares.
#[test]
fn threads_that_unwind_wait_for_a_lock_whose_holder_is_parked() {
    const THREADS: u32 = 400;
    static LOCK: Mutex<()> = Mutex::new(());
    static ARRIVED: AtomicU32 = AtomicU32::new(0);

    struct Locks;

    impl Drop for Locks {
        fn drop(&mut self) {
            ARRIVED.fetch_add(1, SeqCst);
            drop(LOCK.lock());
        }
    }

    let runtime = parkway::Runtime::builder().carriers(1).max_spares(16).build().unwrap();
    bounded::on_os_thread(move || {
        runtime.run(|| {
            let held = LOCK.lock().unwrap();
            let unwind = || {
                let _locks = Locks;
                panic::resume_unwind(Box::new(()));
            };
            let threads: Vec<_> = (0..THREADS).map(|_| parkway::thread::spawn(unwind)).collect();
            while ARRIVED.load(SeqCst) < THREADS {
                thread::sleep(NAP);
            }
            assert!(!thread::panicking());
            drop(held);
            assert!(threads.into_iter().all(|thread| thread.join().is_err()));
        })
    });
}

#[test]
fn the_child_of_a_fork_goes_to_the_kernel() {
    roam(1, || {
        let mut command = std::process::Command::new("sh");
        let nap = || {
            thread::sleep(NAP);
            thread::yield_now();
            Ok(())
        };
        // SAFETY: sleeping and yielding are async-signal-safe.
        let status = unsafe { command.args(["-c", "exit 9"]).pre_exec(nap) }.status();
        assert_eq!(status.unwrap().code(), Some(9));
    });
}

#[test]
fn the_child_of_a_bare_clone_goes_to_the_kernel_if_it_is_pinned() {
    roam(1, || {
        let parent: u32 = std::process::id();
        crate::stage::anchored(move || {
            if std::process::id() != parent {
                // SAFETY: it ends only the child.
                unsafe { libc::_exit(1) };
            }
        });
        let child = parkway::pinned(|| {
            let flags = libc::SIGCHLD as usize;
            let child = c!(syscall(libc::SYS_clone, flags, 0_usize, 0_usize, 0_usize, 0_usize));
            if matches!(child, Ok(0)) {
                thread::sleep(NAP);
                // SAFETY: as above.
                unsafe { libc::_exit(9) };
            }
            child.unwrap()
        });
        let mut status: c_int = 0;
        c!(waitpid(child as c_int, &mut status, 0)).unwrap();
        assert_eq!(libc::WEXITSTATUS(status), 9);
    });
}

fn action(number: c_int, new: Option<(usize, c_int)>) -> (usize, c_int) {
    // SAFETY: zeroes are a valid action.
    let [mut action, mut old]: [libc::sigaction; 2] = unsafe { mem::zeroed() };
    (action.sa_sigaction, action.sa_flags) = new.unwrap_or_default();
    c!(sigaction(number, if new.is_some() { &action } else { ptr::null() }, &mut old)).unwrap();
    (old.sa_sigaction, old.sa_flags & libc::SA_SIGINFO)
}

#[test]
fn a_signal_handler_does_not_unmount_and_sees_no_trampoline() {
    static SEEN: AtomicI32 = AtomicI32::new(0);

    extern "C" fn plain(number: c_int) {
        block_in_each_way();
        SEEN.store(number, SeqCst);
    }

    extern "C" fn detailed(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        block_in_each_way();
        // SAFETY: the handler was installed with `SA_SIGINFO`.
        SEEN.store(-unsafe { (*info).si_signo }, SeqCst);
    }

    child::run(|| {
        let raise = || {
            let unmounts = count_unmounts(true, || {
                c!(raise(libc::SIGUSR1)).unwrap();
                thread::yield_now();
            });
            (unmounts, SEEN.swap(0, SeqCst))
        };
        let (plain, detailed) = (plain as *const () as usize, detailed as *const () as usize);
        // SAFETY: the handler runs only where `raise` is called.
        let signal = |number: c_int, handler: usize| unsafe { libc::signal(number, handler) };
        assert_eq!(signal(libc::SIGUSR1, plain), libc::SIG_DFL);
        assert_eq!(raise(), (1, libc::SIGUSR1));
        assert_eq!(action(libc::SIGUSR1, Some((detailed, libc::SA_SIGINFO))), (plain, 0));
        assert_eq!(raise(), (1, -libc::SIGUSR1));
        assert_eq!(action(libc::SIGUSR1, None), (detailed, libc::SA_SIGINFO));
        assert_eq!(signal(libc::SIGUSR1, libc::SIG_IGN), detailed);
        assert_eq!(raise(), (1, 0));
        for invalid in [-1, 0, libc::SIGKILL, 1000] {
            assert_eq!(signal(invalid, plain), libc::SIG_ERR);
        }
    })
    .assert_success();
}

/// The signals land on a carrier that does nothing but switch.
#[test]
fn a_signal_handler_wakes_a_parked_thread() {
    static SLEEPER: OnceLock<thread::Thread> = OnceLock::new();
    static SIGNALS: AtomicU32 = AtomicU32::new(0);
    static ANSWERS: AtomicU32 = AtomicU32::new(0);
    static CARRIER: AtomicI32 = AtomicI32::new(0);
    const ROUNDS: u32 = 300;

    extern "C" fn wake(_: c_int) {
        SIGNALS.fetch_add(1, SeqCst);
        SLEEPER.get().unwrap().unpark();
    }

    child::run(|| {
        action(libc::SIGUSR1, Some((wake as *const () as usize, 0)));
        roam(1, || {
            SLEEPER.set(thread::current()).unwrap();
            let churn = || {
                while ANSWERS.load(SeqCst) < ROUNDS {
                    parkway::thread::yield_now();
                }
            };
            parkway::thread::spawn(churn);
            crate::stage::anchored(move || {
                CARRIER.store(crate::stage::os_thread().as_raw(), SeqCst);
                thread::spawn(|| {
                    for round in 1..=ROUNDS {
                        let (process, carrier) = (std::process::id(), CARRIER.load(SeqCst));
                        c!(syscall(libc::SYS_tgkill, process, carrier, libc::SIGUSR1)).unwrap();
                        while ANSWERS.load(SeqCst) < round {
                            thread::sleep(Duration::from_micros(50));
                        }
                    }
                });
                churn();
            });
            for round in 1..=ROUNDS {
                while SIGNALS.load(SeqCst) < round {
                    thread::park();
                }
                ANSWERS.store(round, SeqCst);
            }
        });
    })
    .assert_success();
}

#[test]
fn an_interrupt_cancels_only_a_wait_for_a_socket() {
    roam(1, || {
        let (stage, me) = (Stage::Roaming, parkway::thread::current());
        let ((mut near, mut far), listener) = (tcp_pair(), listener());
        stage.later(move || {
            while me.state() != State::Parked {
                thread::yield_now();
            }
            me.interrupt();
        });
        assert_eq!(errno(near.read_exact(&mut [0])), libc::ECANCELED);
        assert_eq!(errno(listener.accept()), libc::ECANCELED);

        stage.timed(|| thread::sleep(TIMEOUT));
        let (sender, receiver) = mpsc::channel::<()>();
        assert!(stage.timed(|| receiver.recv_timeout(TIMEOUT)).is_err());
        drop(sender);
        let (mut reader, mut writer) = io::pipe().unwrap();
        stage.later(move || writer.write_all(b"!"));
        assert_eq!(reader.read(&mut [0]).unwrap(), 1);
        stage.later(move || far.write_all(b"!"));
        assert_eq!(parkway::thread::uninterruptible(|| near.read(&mut [0])).unwrap(), 1);
        assert!(parkway::thread::is_interrupted());
    });
}

#[test]
fn neither_an_interrupt_nor_a_deadline_cancels_the_start_of_a_process() {
    roam(1, || {
        let run = || {
            let mut command = std::process::Command::new("true");
            let nap = || {
                thread::sleep(TIMEOUT);
                Ok(())
            };
            // SAFETY: sleeping is async-signal-safe.
            assert!(unsafe { command.pre_exec(nap) }.status().unwrap().success());
        };
        let _late = parkway::task::timeout(NAP, run);
        parkway::thread::current().interrupt();
        run();
        assert!(parkway::thread::is_interrupted());
    });
}

#[test]
fn an_interrupt_does_not_cancel_a_write_to_standard_output_or_error() {
    child::run(|| {
        roam(1, || {
            for fd in [libc::STDOUT_FILENO, libc::STDERR_FILENO] {
                let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
                let (bytes, saved) = (vec![0_u8; 4 << 20], c!(dup(fd)).unwrap() as c_int);
                c!(dup2(near.as_raw_fd(), fd)).unwrap();
                drop(near);
                let reader = Stage::Roaming.later(move || far.read_to_end(&mut Vec::new()));
                parkway::thread::current().interrupt();
                let written = c!(write(fd, bytes.as_ptr().cast(), bytes.len()));
                c!(dup2(saved, fd)).unwrap();
                assert_eq!(written.unwrap(), bytes.len());
                assert_eq!(reader.join().unwrap().unwrap(), bytes.len());
            }
        });
    })
    .assert_success();
}

#[test]
fn a_tasks_deadline_cancels_a_wait_for_a_socket() {
    roam(1, || {
        let ((mut near, _far), mut error) = (tcp_pair(), 0);
        let outcome = parkway::task::timeout(TIMEOUT, || error = errno(near.read(&mut [0])));
        assert_eq!((outcome.is_err(), error), (true, libc::ECANCELED));
    });
}

#[test]
fn a_custom_scheduler_gets_its_thread_back_from_a_socket() {
    bounded::on_os_thread(|| {
        let ((mut near, mut far), done) = (tcp_pair(), Arc::new(AtomicBool::new(false)));
        let theirs = done.clone();
        let unmounts = count_unmounts(true, move || {
            let me = parkway::thread::current();
            thread::spawn(move || {
                while me.state() != State::Parked {
                    thread::yield_now();
                }
                far.write_all(b"!")
            });
            theirs.store(near.read(&mut [0]).unwrap() == 1, SeqCst);
        });
        assert_eq!((unmounts, done.load(SeqCst)), (1, true));
    });
}

#[test]
fn pinning_keeps_the_holder_of_a_pthread_mutex_on_its_carrier() {
    static mut LOCK: libc::pthread_mutex_t = libc::PTHREAD_MUTEX_INITIALIZER;

    roam(1, || {
        let hold = || {
            assert_eq!(c!(pthread_mutex_lock(&raw mut LOCK)).unwrap(), 0);
            thread::sleep(Duration::from_micros(100));
            assert_eq!(c!(pthread_mutex_unlock(&raw mut LOCK)).unwrap(), 0);
        };
        let spawn = |_| parkway::thread::spawn(move || parkway::pinned(hold));
        let threads: Vec<_> = (0..400).map(spawn).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}
