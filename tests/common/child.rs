//! Runs a test in a process of its own: one that aborts, or changes or measures the whole process.
//!
//! The test binary starts itself again with only the calling test selected, and there the same call
//! runs the closure instead. Include it with `#[path = "../common/child.rs"] mod child;`.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

/// Tells a child which of its test's calls it is to run.
const CASE: &str = "PARKWAY_TEST_CHILD";
/// The command that runs test binaries, if they cannot be run directly: an emulator.
const RUNNER: &str = "PARKWAY_TEST_RUNNER";
/// Shows that the closure ran to its end, and that the child did not just match no test.
const FINISHED: &str = "the child's closure returned";
const TIME_LIMIT: Duration = Duration::from_secs(120);

thread_local! {
    static CALLS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
}

/// How a child ended.
#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// In a child, a call before the one that it is to run does nothing and checks nothing.
    skipped: bool,
}

impl Outcome {
    /// The closure returned.
    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        self.check(self.status.success() && self.stdout.contains(FINISHED), "success")
    }

    #[track_caller]
    pub fn assert_exit(&self, code: i32) -> &Self {
        self.check(self.status.code() == Some(code), &format!("exit code {code}"))
    }

    #[track_caller]
    pub fn assert_signal(&self, signal: i32) -> &Self {
        self.check(self.status.signal() == Some(signal), &format!("signal {signal}"))
    }

    /// The child aborted, having written `message` to its standard error.
    #[track_caller]
    pub fn assert_aborted(&self, message: &str) -> &Self {
        self.assert_signal(libc::SIGABRT).assert_stderr(message)
    }

    #[track_caller]
    pub fn assert_stderr(&self, text: &str) -> &Self {
        self.check(self.stderr.contains(text), &format!("{text:?} on stderr"))
    }

    #[track_caller]
    fn check(&self, holds: bool, expected: &str) -> &Self {
        let Self { status, stdout, stderr, skipped } = self;
        assert!(
            holds || *skipped,
            "expected {expected}; the child had {status}\n{stdout}\n{stderr}"
        );
        self
    }
}

/// Whether the tests run under an emulator, whose own memory and mappings hide the program's.
pub fn is_emulated() -> bool {
    env::var_os(RUNNER).is_some()
}

/// Runs `body` in a child. Call it on the test's own thread. A test may call it several times if
/// it looks at the earlier outcomes only through their `assert_` methods.
pub fn run(body: impl FnOnce()) -> Outcome {
    run_with_env(&[], body)
}

/// As [`run`], with more environment variables.
pub fn run_with_env(variables: &[(&str, &str)], body: impl FnOnce()) -> Outcome {
    let call: String = CALLS.replace(CALLS.get() + 1).to_string();
    match env::var(CASE) {
        Ok(wanted) if wanted == call => be_the_child(body),
        Ok(_) => Outcome {
            status: ExitStatus::default(),
            stdout: String::new(),
            stderr: String::new(),
            skipped: true,
        },
        Err(_) => wait_for(this_test().env(CASE, call).envs(variables.iter().copied())),
    }
}

fn be_the_child(body: impl FnOnce()) -> ! {
    // SAFETY: the call only reads the limit.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
    body();
    println!("{FINISHED}");
    process::exit(0)
}

fn this_test() -> Command {
    let runner: String = env::var(RUNNER).unwrap_or_default();
    let mut words = runner.split_whitespace().map(Into::into).chain([env::current_exe().unwrap()]);
    let mut command = Command::new(words.next().unwrap());
    let test = thread::current();
    let name: &str = test.name().expect("the harness names a test's thread after it");
    command.args(words).args([name, "--exact", "--nocapture", "--include-ignored"]);
    command
}

fn wait_for(command: &mut Command) -> Outcome {
    fn collect(mut pipe: impl Read + Send + 'static) -> thread::JoinHandle<String> {
        thread::spawn(move || {
            let mut bytes = Vec::new();
            pipe.read_to_end(&mut bytes).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        })
    }

    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("the test binary starts again");
    let stdout = collect(child.stdout.take().unwrap());
    let stderr = collect(child.stderr.take().unwrap());
    let deadline: Instant = Instant::now() + TIME_LIMIT;
    while child.try_wait().unwrap().is_none() {
        if Instant::now() > deadline {
            child.kill().unwrap();
            child.wait().unwrap();
            panic!("the child hung:\n{}\n{}", stdout.join().unwrap(), stderr.join().unwrap());
        }
        thread::sleep(Duration::from_millis(2));
    }
    Outcome {
        status: child.wait().unwrap(),
        stdout: stdout.join().unwrap(),
        stderr: stderr.join().unwrap(),
        skipped: false,
    }
}
