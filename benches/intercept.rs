//! What interception costs: a call from an OS thread, and a request to a `std::net` server.
//!
//!     cargo bench --features intercept --bench intercept -- [calls] [server]
//!
//! The differences are small, so both sides take turns and the medians are compared. `server`
//! needs `wrk`.

mod common;

use std::ffi::{CStr, c_int, c_long, c_void};
use std::hint::black_box;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, mem, ptr, thread};

use common::{Kind, heading, median, row};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::ClockId;

/// Times `call` with the program's function `name`, which is `ours`, and with libc's.
///
/// # Safety
/// `F` is the type of a pointer to that function.
unsafe fn compare<F: Copy>(what: &str, name: &CStr, ours: F, call: impl Fn(F)) {
    const CALLS: u32 = 200;
    // SAFETY: the caller's promise.
    let libcs: F = unsafe { mem::transmute_copy(&libc::dlsym(libc::RTLD_NEXT, name.as_ptr())) };
    let time = |function: F| {
        let start = Instant::now();
        (0..CALLS).for_each(|_| call(black_box(function)));
        start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
    };
    let (before, after): (Vec<f64>, Vec<f64>) =
        (0..2001).map(|_| (time(libcs), time(ours))).unzip();
    let added: f64 = median(after.iter().zip(&before).map(|(ours, libcs)| ours - libcs).collect());
    row(what, &[median(before), added]);
}

fn calls() {
    type Sleep =
        unsafe extern "C" fn(c_int, c_int, *const libc::timespec, *mut libc::timespec) -> c_int;
    type Recv = unsafe extern "C" fn(c_int, *mut c_void, usize, c_int) -> isize;
    type Syscall = unsafe extern "C" fn(c_long, ...) -> c_long;

    heading("A call from an OS thread (ns)", &["in libc", "added"]);
    let word: u32 = 0;
    // SAFETY: each type is libc's, and each call is refused or only reads `word`.
    unsafe {
        compare::<Sleep>(
            "a sleep that libc refuses",
            c"clock_nanosleep",
            libc::clock_nanosleep,
            |f| {
                f(libc::CLOCK_THREAD_CPUTIME_ID, 0, ptr::null(), ptr::null_mut());
            },
        );
        compare::<Recv>("recv on no descriptor", c"recv", libc::recv, |f| {
            f(-1, ptr::null_mut(), 0, 0);
        });
        let futexes = [
            ("a futex wake of nobody", libc::FUTEX_WAKE),
            ("a futex wait that returns at once", libc::FUTEX_WAIT),
        ];
        for (what, operation) in futexes {
            compare::<Syscall>(what, c"syscall", libc::syscall, |f| {
                f(
                    libc::SYS_futex,
                    &raw const word,
                    operation | libc::FUTEX_PRIVATE_FLAG,
                    1,
                    0_usize,
                );
            });
        }
    }
}

const CONNECTIONS: u64 = 10_000;
static ANSWERED: AtomicU64 = AtomicU64::new(0);
static GREETED: AtomicU64 = AtomicU64::new(0);

/// The loop of `examples/unmodified.rs`, on either kind of stream.
fn answer(stream: impl Read + Write) -> io::Result<()> {
    let (mut reader, mut line) = (BufReader::with_capacity(1024, stream), Vec::new());
    let mut is_new: bool = true;
    while reader.read_until(b'\n', &mut line)? > 0 {
        if line == b"\r\n" {
            reader
                .get_mut()
                .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!")?;
            ANSWERED.fetch_add(1, Relaxed);
            if mem::take(&mut is_new) {
                GREETED.fetch_add(1, Relaxed);
            }
        }
        line.clear();
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Server {
    ParkwayNet(Kind),
    StdNet,
}

/// Microseconds of this process's CPU for each request, once every connection has had an answer.
fn cpu_a_request(server: Server) -> io::Result<f64> {
    let runtime = match server {
        Server::ParkwayNet(kind) => kind.runtime(1),
        Server::StdNet => Kind::Default.runtime(1),
    };
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let control = socket2::Socket::from(listener.try_clone()?);
    control.listen(i32::MAX)?;
    GREETED.store(0, Relaxed);
    let mut wrk = Command::new("wrk")
        .args(["-t1", &format!("-c{CONNECTIONS}"), "-d60s", "--timeout=60s"])
        .arg(format!("http://{}/", listener.local_addr()?))
        .stdout(Stdio::null())
        .spawn()
        .map_err(|cause| io::Error::other(format!("cannot start wrk: {cause}")))?;
    let reading =
        || io::Result::Ok((ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?, ANSWERED.load(Relaxed)));
    let measure = || {
        let start = Instant::now();
        while GREETED.load(Relaxed) < CONNECTIONS {
            if start.elapsed() > Duration::from_secs(30) {
                return Err(io::Error::other("wrk did not make all its connections"));
            }
            thread::sleep(Duration::from_millis(10));
        }
        thread::sleep(Duration::from_millis(300));
        let before = reading()?;
        thread::sleep(Duration::from_millis(1000));
        let after = reading()?;
        Ok(Duration::from(after.0 - before.0).as_secs_f64() * 1e6 / (after.1 - before.1) as f64)
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            while let Ok((stream, _)) = listener.accept() {
                match server {
                    Server::StdNet => runtime.spawn(|| answer(stream)),
                    _ => runtime.spawn(|| answer(parkway::net::TcpStream::from(stream))),
                };
            }
        });
        let cost: io::Result<f64> = measure();
        control.shutdown(std::net::Shutdown::Both)?;
        wrk.kill().and_then(|()| wrk.wait()).and(cost)
    })
}

fn servers() -> io::Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    if hard < CONNECTIONS + 100 {
        return Err(io::Error::other(format!("the hard limit of {hard} descriptors is too low")));
    }
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    let servers = [
        ("`parkway::net`", Server::ParkwayNet(Kind::Default)),
        ("`parkway::net`, on sharing threads", Server::ParkwayNet(Kind::Sharing)),
        ("`std::net`", Server::StdNet),
    ];
    let mut samples: [Vec<f64>; 3] = Default::default();
    for _ in 0..5 {
        for (samples, (_, server)) in samples.iter_mut().zip(servers) {
            samples.push(cpu_a_request(server)?);
        }
    }
    heading("CPU a request (µs)", &["median", "least", "most"]);
    for (mut samples, (name, _)) in samples.into_iter().zip(servers) {
        samples.sort_by(f64::total_cmp);
        row(name, &[median(samples.clone()), samples[0], samples[samples.len() - 1]]);
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let chosen: Vec<String> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wants = |part: &str| chosen.is_empty() || chosen.iter().any(|word| word == part);
    if wants("calls") {
        calls();
    }
    if wants("server") { servers() } else { Ok(()) }
}
