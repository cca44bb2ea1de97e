//! One sample: a peer in a process of its own, confined to its cores.

use std::env;
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::{prctl, signal::Signal};
use nix::time::ClockId;
use nix::unistd::Pid;

use crate::peers::Peer;
use crate::workload::{Workload, name};

const SOURCES: &str = env!("CARGO_MANIFEST_DIR");
const LOAD_SECONDS: u64 = 5;

pub(super) struct Sample {
    pub(super) reading: f64,
    /// For a server, the 99th percentile of its latency in milliseconds.
    pub(super) tail: Option<f64>,
}

pub(super) struct Bench {
    cores: Vec<usize>,
    program: PathBuf,
    shrink: u64,
}

/// Ends the server when the sample is over, however that goes.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn is_installed(program: &str) -> bool {
    let absent: bool = Command::new(program)
        .arg("-v")
        .output()
        .is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    if absent {
        eprintln!("{program} is not on the PATH, so what needs it is left out");
    }
    !absent
}

fn javac_knows_virtual_threads() -> io::Result<bool> {
    let known: bool =
        Command::new("javac").args(["--release", "21", "-version"]).output()?.status.success();
    if !known {
        eprintln!(
            "javac cannot compile Java 21, which virtual threads need, so the JDK is left out"
        );
    }
    Ok(known)
}

fn output(command: &mut Command) -> anyhow::Result<String> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{command:?} failed: {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// The child runs on `cores` only, and ends with this process.
fn confine(mut command: Command, cores: &[usize]) -> anyhow::Result<Command> {
    let mut set = CpuSet::new();
    cores.iter().try_for_each(|&core| set.set(core))?;
    let enter = move || {
        Ok(sched_setaffinity(Pid::from_raw(0), &set).and(prctl::set_pdeathsig(Signal::SIGKILL))?)
    };
    // SAFETY: the closure makes two system calls, and does not allocate.
    unsafe { command.pre_exec(enter) };
    Ok(command)
}

impl Bench {
    pub(super) fn new(shrink: u64) -> anyhow::Result<Self> {
        ensure!([1, 10, 100].contains(&shrink), "--shrink must be 1, 10 or 100");
        let allowed: CpuSet = sched_getaffinity(Pid::from_raw(0))?;
        let cores: Vec<usize> =
            (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect();
        Ok(Self { cores, program: env::current_exe()?, shrink })
    }

    pub(super) fn cores(&self) -> usize {
        self.cores.len()
    }

    pub(super) fn can_load(&self) -> bool {
        self.cores() > 1 && is_installed("wrk")
    }

    fn built(&self, name: &str) -> PathBuf {
        self.program.with_file_name(name)
    }

    /// Returns `false` if the peer's compiler is not installed, or is too old.
    pub(super) fn build(&self, peer: Peer) -> anyhow::Result<bool> {
        let (compiler, flags, product, source): (&str, &[&str], &str, &str) = match peer {
            Peer::Go => ("go", &["build", "-o"], "go-peer", "go/peer.go"),
            Peer::Jdk => ("javac", &["-d"], "jdk-peer", "java/Peer.java"),
            Peer::Unmodified => {
                let flags =
                    &["build", "--quiet", "--release", "--features=unmodified", "--target-dir"];
                (env!("CARGO"), flags, "unmodified", "--manifest-path=Cargo.toml")
            }
            _ => return Ok(true),
        };
        if !is_installed(compiler) || (peer == Peer::Jdk && !javac_knows_virtual_threads()?) {
            return Ok(false);
        }
        output(
            Command::new(compiler)
                .args(flags)
                .arg(self.built(product))
                .arg(source)
                .current_dir(SOURCES),
        )?;
        Ok(true)
    }

    pub(super) fn sample(
        &self,
        peer: Peer,
        workload: Workload,
        carriers: usize,
    ) -> anyhow::Result<Sample> {
        let size: u64 = workload.size_and_unit().0 / self.shrink;
        let mut command = Command::new(match peer {
            Peer::Go => self.built("go-peer"),
            Peer::Jdk => "java".into(),
            Peer::Unmodified => self.built("unmodified/release/peers"),
            _ => self.program.clone(),
        });
        match peer {
            Peer::Go => &mut command,
            Peer::Jdk => {
                command.args(["-XX:+UseParallelGC", "-cp"]).arg(self.built("jdk-peer")).arg("Peer")
            }
            _ => command.arg("one").arg(name(&peer)),
        };
        command.arg(name(&workload)).arg(carriers.to_string()).arg(size.to_string());
        let mut command: Command = confine(command, &self.cores[..carriers])?;
        if !workload.is_http() {
            return Ok(Sample { reading: output(&mut command)?.trim().parse()?, tail: None });
        }

        let mut server = Server(command.stdout(Stdio::piped()).spawn()?);
        let announcement =
            BufReader::new(server.0.stdout.take().expect("it is piped")).lines().next();
        let port: u16 = announcement.context("the server did not start")??.parse()?;
        let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(server.0.id() as i32))?;
        self.load(port, 100, if peer == Peer::Jdk { 10 } else { 1 })?;
        let before = Duration::from(clock.now()?);
        let (requests, tail) = self.load(port, size, LOAD_SECONDS)?;
        let reading = (Duration::from(clock.now()?) - before).as_secs_f64() * 1e6 / requests as f64;
        Ok(Sample { reading, tail: Some(tail) })
    }

    /// Returns how many requests were answered, and within how many milliseconds 99 in 100 were.
    fn load(&self, port: u16, connections: u64, seconds: u64) -> anyhow::Result<(u64, f64)> {
        let seconds: u64 = seconds.div_ceil(self.shrink);
        let mut wrk = Command::new("wrk");
        wrk.args(
            format!(
                "-t1 -c{connections} -d{seconds} --timeout {LOAD_SECONDS} --latency http://127.0.0.1:{port}/"
            )
            .split(' '),
        );
        let report: String = output(&mut confine(wrk, &self.cores[1..2])?)?;
        ensure!(!report.contains("Socket errors") && !report.contains("Non-2xx"), "{report}");
        read_report(&report).context(report)
    }
}

fn read_report(report: &str) -> Option<(u64, f64)> {
    let requests = report.split(" requests in").next()?.split_whitespace().last()?;
    let tail = report.lines().find_map(|line| line.trim().strip_prefix("99%"))?.trim();
    let units = [("us", 1e-3), ("ms", 1.0), ("s", 1e3)];
    let (number, millis) =
        units.iter().find_map(|(unit, millis)| Some((tail.strip_suffix(unit)?, millis)))?;
    Some((requests.parse().ok()?, number.parse::<f64>().ok()? * millis))
}
