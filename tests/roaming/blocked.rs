//! A blocked call costs one OS thread, and nothing else.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, RwLock, mpsc};
use std::time::{Duration, Instant};

use parkway::thread::{self, JoinHandle};
use parkway::{Runtime, pinned};

use crate::{PATIENCE, block_for, child, os_threads, runtime, seccomp, wait_until};

const SPARE: &str = "parkway-spare";

/// Where threads block their OS threads.
#[derive(Default)]
struct Gate {
    lock: RwLock<()>,
    arrived: AtomicUsize,
}

impl Gate {
    /// Calls `meanwhile` while `count` threads are at the gate or on their way, and then joins them.
    fn hold_up<R>(runtime: &Runtime, count: usize, meanwhile: impl FnOnce(&Self) -> R) -> R {
        let gate = Arc::new(Self::default());
        let closed = gate.lock.write().unwrap();
        let pass = |own: Arc<Self>| {
            move || pinned(|| (own.arrived.fetch_add(1, SeqCst), drop(own.lock.read())).1)
        };
        let threads: Vec<_> = (0..count).map(|_| runtime.spawn(pass(gate.clone()))).collect();
        let result = meanwhile(&gate);
        drop(closed);
        threads.into_iter().map(JoinHandle::join).for_each(Result::unwrap);
        result
    }

    fn wait_for(&self, count: usize) {
        wait_until("they have all blocked", || self.arrived.load(SeqCst) == count);
    }
}

#[test]
fn a_burst_of_blocked_calls_all_begin_and_hold_no_descriptors() {
    child::run(|| {
        let (runtime, count) = (runtime(2), if child::is_emulated() { 300 } else { 1000 });
        let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
        runtime.run(|| ());
        let before = descriptors();
        Gate::hold_up(&runtime, count, |gate| {
            gate.wait_for(count);
            runtime.run(|| thread::sleep(Duration::from_millis(1)));
            wait_until("no descriptor is held", || descriptors() <= before);
            assert!((count - 1..count + 100).contains(&runtime.metrics().spares));
        });
        wait_until("the spares exit", || os_threads(SPARE).is_empty());
    })
    .assert_success();
}

#[test]
fn the_limit_holds_and_is_reported_and_the_runtime_recovers() {
    struct Warnings(Mutex<Vec<String>>);

    impl log::Log for Warnings {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            let text = record.args().to_string();
            self.0.lock().unwrap().extend(text.contains("limit of 8 spares").then_some(text));
        }
        fn flush(&self) {}
    }

    child::run_with_env(&[("PARKWAY_MAX_SPARES", " 8 ")], || {
        static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
        log::set_logger(&WARNINGS).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        let runtime = runtime(1);
        for _ in 0..2 {
            let seen = Gate::hold_up(&runtime, 30, |gate| {
                gate.wait_for(9);
                wait_until("there is a warning", || !WARNINGS.0.lock().unwrap().is_empty());
                block_for(Duration::from_millis(50));
                (gate.arrived.load(SeqCst), runtime.metrics().spares)
            });
            assert_eq!(seen, (9, 8));
        }
        assert!(WARNINGS.0.lock().unwrap()[0].contains("max_spares"));
    })
    .assert_success();
}

#[test]
fn a_limit_that_is_no_number_is_refused() {
    child::run_with_env(&[("PARKWAY_MAX_SPARES", "many")], || {
        let error = Runtime::builder().build().unwrap_err().to_string();
        assert!(error.contains("PARKWAY_MAX_SPARES") && error.contains("number"), "{error}");
        Runtime::builder().max_spares(usize::MAX).build().unwrap().run(|| ());
    })
    .assert_success();
}

#[test]
fn the_kernels_refusal_is_reported_and_the_runtime_recovers() {
    if child::is_emulated() {
        return;
    }
    child::run(|| {
        let runtime = runtime(1);
        runtime.run(|| ());
        wait_until("there is no spare", || runtime.metrics().spares == 0);
        let deny = |call| seccomp::deny(call, libc::EAGAIN).unwrap();
        std::thread::spawn(move || [libc::SYS_clone, libc::SYS_clone3].map(deny)).join().unwrap();
        let (reader, writer) = std::io::pipe().unwrap();
        nix::unistd::dup2_stderr(writer).unwrap();
        let mut lines = std::io::BufRead::lines(std::io::BufReader::new(reader));
        let is_warning = |line: &String| line.contains("cannot start an OS thread");
        let warning = Gate::hold_up(&runtime, 5, |_| lines.by_ref().flatten().find(is_warning));
        assert!(warning.unwrap().contains("RLIMIT_NPROC"));
    })
    .assert_success();
}

/// Three seconds are the least after which the watchdog writes there.
#[test]
fn stderr_hears_nothing_of_a_long_call_while_a_spare_runs_the_rest() {
    let outcome = child::run(|| {
        let runtime = Runtime::builder().carriers(1).watchdog(Some(Duration::from_millis(1)));
        let (runtime, start) = (runtime.build().unwrap(), Instant::now());
        let take_turns = move || {
            while start.elapsed() < Duration::from_secs(5) {
                block_for(Duration::from_micros(200));
                thread::yield_now();
            }
        };
        let block = move || {
            (0..3)
                .for_each(|_| _ = thread::Builder::new().roaming(true).spawn(take_turns).unwrap());
            block_for(Duration::from_secs(5));
        };
        runtime.run(|| thread::Builder::new().roaming(false).spawn(block).unwrap());
    });
    assert!(!outcome.assert_success().stderr.contains("has held"), "{}", outcome.stderr);
}

/// Each call under the lock could go straight on, but in all they spend the thread's budget.
#[test]
fn a_locks_holder_is_not_left_behind_more_waiters_than_there_are_spares() {
    child::run(|| {
        let runtime = Runtime::builder().carriers(1).max_spares(16).build().unwrap();
        let (outer, start) = (Mutex::new(()), parkway::sync::Barrier::new(100));
        let work = || {
            let inner = parkway::sync::Mutex::new(0);
            start.wait();
            let _held = pinned(|| outer.lock());
            (0..2500).for_each(|_| *inner.lock().unwrap() += 1);
        };
        runtime.run(|| thread::scope(|scope| (0..100).for_each(|_| drop(scope.spawn(work)))));
    })
    .assert_success();
}

#[test]
fn a_child_outlives_the_idleness_of_the_spare_that_forked_it() {
    child::run(|| {
        let (runtime, (sender, receiver)) = (runtime(1), mpsc::channel());
        let fork = move || {
            let mut command = Command::new("cat");
            let ask = || {
                // SAFETY: the call is safe in the child of a fork.
                unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
                Ok(())
            };
            // SAFETY: as above.
            unsafe { command.stdin(Stdio::piped()).pre_exec(ask) };
            sender.send(command.spawn().unwrap()).unwrap();
            thread::park();
        };
        let (parent, mut child) = runtime.run(move || {
            (thread::spawn(fork), pinned(|| receiver.recv_timeout(PATIENCE).unwrap()))
        });
        block_for(Duration::from_millis(1500));
        assert!(child.wait().unwrap().success());
        wait_until("the spare exits", || os_threads(SPARE).is_empty());
        parent.thread().unpark();
    })
    .assert_success();
}

/// The constructor says that it has begun, and waits for an answer.
#[test]
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
fn threads_and_the_pool_go_on_while_a_constructor_waits_for_them() {
    use std::io::{Read, Write};
    use std::os::fd::AsRawFd;

    child::run(|| {
        let (mut near, far) = std::os::unix::net::UnixStream::pair().unwrap();
        let path = format!("{}/waits-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
        let source = "#include <unistd.h>\n__attribute__((constructor)) static void wait(void) \
                      { char c = 0; if (write(FD, &c, 1) + read(FD, &c, 1) != 2) _exit(1); }";
        fs::write(format!("{path}.c"), source).unwrap();
        let linker = format!("CARGO_TARGET_{}_UNKNOWN_LINUX_GNU_LINKER", std::env::consts::ARCH);
        let mut cc = Command::new(std::env::var(linker.to_uppercase()).unwrap_or("cc".into()));
        cc.args(["-shared", "-fPIC", "-o", &path, &format!("{path}.c")]);
        assert!(cc.arg(format!("-DFD={}", far.as_raw_fd())).status().unwrap().success());

        let (runtime, name) = (runtime(1), std::ffi::CString::new(&*path).unwrap());
        let bystander = runtime.spawn(move || {
            pinned(|| near.read_exact(&mut [0])).unwrap();
            thread::sleep(Duration::from_millis(1));
            // Each of these takes a spare that does not exist yet.
            let all = std::sync::Barrier::new(4);
            let meet = || pinned(|| all.wait());
            thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(meet))));
            parkway::blocking(|| near.write_all(&[0])).unwrap();
        });
        // SAFETY: the library's only code is above.
        let load = || unsafe { !libc::dlopen(name.as_ptr(), libc::RTLD_NOW).is_null() };
        assert!(runtime.run(|| pinned(load)));
        bystander.join().unwrap();
        [format!("{path}.c"), path].iter().for_each(|file| fs::remove_file(file).unwrap());
    })
    .assert_success();
}
