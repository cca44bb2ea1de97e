//! Blocking clients from crates.io, unmodified, with 1,000 calls in flight on two carriers.
//!
//!     cargo run --features intercept,third-party --example clients http 127.0.0.1:8080
//!     cargo run --features intercept,third-party --example clients redis 127.0.0.1:6379
//!
//! The first wants the `http` example. The second writes two keys that begin with `parkway:`, and
//! leaves neither behind.

mod common;

use std::error::Error;
use std::process::{self, ExitCode};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, io, panic};

use parkway::{Runtime, thread};
use redis::{Client, Connection, RedisResult};

const CALLS: usize = 1000;
const POOL_SIZE: u32 = 10;
const PATIENCE: Duration = Duration::from_secs(60);

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

/// Makes `call` on each of [`CALLS`] threads, and `meanwhile` on this one. Sums the results.
fn fan_out(
    call: impl Fn() -> Outcome<usize> + Sync,
    meanwhile: impl FnOnce() -> Outcome,
) -> Outcome<usize> {
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, &call);
        let calls: Vec<_> = (0..CALLS).map(spawn).collect::<io::Result<_>>()?;
        meanwhile()?;
        calls.into_iter().map(|call| call.join().unwrap_or_else(|e| panic::resume_unwind(e))).sum()
    })
}

/// Waits until `count` reaches [`CALLS`].
fn await_all(mut count: impl FnMut() -> Outcome<usize>) -> Outcome {
    let start = Instant::now();
    while count()? < CALLS {
        if start.elapsed() > PATIENCE {
            return Err(format!("only {} calls have begun", count()?).into());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn report(client: &str, calls: usize) -> Outcome {
    // Starting so many threads at once may have called up spare carriers, which retire in a second.
    std::thread::sleep(Duration::from_millis(1500));
    let threads: usize = fs::read_dir("/proc/self/task")?.count();
    println!("{client}: {calls} calls in flight on {threads} OS threads");
    Ok(())
}

/// A quick server ends some calls before the last begins. Pause it to see them all in flight.
fn http(address: &str) -> Outcome {
    let config = ureq::Agent::config_builder().proxy(None).timeout_recv_response(Some(PATIENCE));
    let agent: ureq::Agent = config.build().new_agent();
    let (begun, ended) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let get = || {
        begun.fetch_add(1, Relaxed);
        let response = agent.get(format!("http://{address}/")).call();
        ended.fetch_add(1, Relaxed);
        Ok(response?.body_mut().read_to_string()?.len())
    };
    let watch = || {
        await_all(|| Ok(begun.load(Relaxed)))?;
        report("ureq", CALLS - ended.load(Relaxed))
    };
    println!("ureq: read {} bytes", fan_out(get, watch)?);
    Ok(())
}

/// Nothing is pushed until the server itself says that every thread is blocked in `BLPOP`.
fn blocking_commands(client: &Client, key: &str) -> Outcome {
    let pop = || {
        let mut connection: Connection = client.get_connection()?;
        let popped = redis::cmd("BLPOP").arg(key).arg(PATIENCE.as_secs()).query(&mut connection);
        Ok(popped.map(|(_, number): (String, usize)| number)?)
    };
    let push = || {
        let mut connection: Connection = client.get_connection()?;
        await_all(|| {
            let info: redis::InfoDict = redis::cmd("INFO").arg("clients").query(&mut connection)?;
            Ok(info.get("blocked_clients").unwrap_or(0))
        })?;
        report("redis", CALLS)?;
        let numbers: Vec<usize> = (1..=CALLS).collect();
        Ok(redis::cmd("RPUSH").arg(key).arg(numbers).exec(&mut connection)?)
    };
    println!("redis: popped a sum of {}", fan_out(pop, push)?);
    Ok(())
}

/// The pool is kept empty until every thread has asked it for a connection.
fn pooled_commands(client: Client, key: &str) -> Outcome {
    let builder = r2d2::Pool::builder().max_size(POOL_SIZE).connection_timeout(PATIENCE);
    let (pool, asked) = (builder.build(client)?, AtomicUsize::new(0));
    let held: Vec<_> = (0..POOL_SIZE).map(|_| pool.get()).collect::<Result<_, _>>()?;
    let run = |command: &str| -> Outcome<usize> {
        let reply: RedisResult<usize> = redis::cmd(command).arg(key).query(&mut *pool.get()?);
        Ok(reply?)
    };
    let increment = || {
        asked.fetch_add(1, Relaxed);
        run("INCR")
    };
    let release = || {
        let _held = held;
        await_all(|| Ok(asked.load(Relaxed)))?;
        report("r2d2", CALLS)
    };
    println!("r2d2: counted a sum of {}", fan_out(increment, release)?);
    run("DEL").map(drop)
}

fn redis(address: &str) -> Outcome {
    let client = Client::open(format!("redis://{address}/"))?;
    blocking_commands(&client, &format!("parkway:{}:list", process::id()))?;
    pooled_commands(client, &format!("parkway:{}:count", process::id()))
}

fn run() -> io::Result<()> {
    let (show, address): (fn(&str) -> Outcome, String) =
        match (env::args().nth(1).as_deref(), env::args().nth(2)) {
            (Some("http"), Some(address)) => (http, address),
            (Some("redis"), Some(address)) => (redis, address),
            _ => return Err(io::Error::other("usage: clients http|redis ADDRESS")),
        };
    common::raise_descriptor_limit()?;
    let runtime = Runtime::builder().carriers(2).build()?;
    runtime.run(|| show(&address)).map_err(io::Error::other)
}

fn main() -> ExitCode {
    common::report(run())
}
