//! A thread-per-connection echo server, and 5,000 clients that check every byte it returns.
//!
//!     cargo run --release --example echo [CLIENTS]

mod common;

use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs};

use parkway::net::{TcpListener, TcpStream};
use parkway::{Runtime, thread};

const CLIENTS: usize = 5000;
const ROUNDS: usize = 40;

/// All that the server does for one connection.
fn echo(mut stream: TcpStream) -> io::Result<()> {
    let mut buffer = [0; 512];
    while let count @ 1.. = stream.read(&mut buffer)? {
        stream.write_all(&buffer[..count])?;
    }
    Ok(())
}

fn client(mut stream: &TcpStream, number: usize) -> io::Result<()> {
    for round in 0..ROUNDS {
        let message = format!("client {number:10} says hello for time number {round:10}");
        let mut reply = vec![0; message.len()];
        stream.write_all(message.as_bytes())?;
        stream.read_exact(&mut reply)?;
        if reply != message.as_bytes() {
            return Err(io::Error::other(format!("client {number} was sent the wrong bytes")));
        }
    }
    Ok(())
}

fn demonstrate(clients: usize) -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let mut streams = Vec::new();
    for _ in 0..clients {
        streams.push(TcpStream::connect(address)?);
        let (stream, _) = listener.accept()?;
        thread::Builder::new().spawn(|| echo(stream))?;
    }

    let start = Instant::now();
    thread::scope(|scope| {
        let spawn = |(number, stream)| {
            thread::Builder::new().spawn_scoped(scope, move || client(stream, number))
        };
        let threads = streams.iter().enumerate().map(spawn).collect::<io::Result<Vec<_>>>()?;
        threads.into_iter().try_for_each(|thread| thread.join().expect("a client does not panic"))
    })?;
    let (round_trips, seconds) = (clients * ROUNDS, start.elapsed().as_secs_f64());

    let status = fs::read_to_string("/proc/self/status")?;
    let field =
        |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("?").trim();
    println!("connections           {clients}, with a thread at each end");
    println!("round trips           {round_trips}, every byte checked");
    println!("round trips a second  {:.0}", round_trips as f64 / seconds);
    println!("OS threads            {}", field("Threads:"));
    println!("peak memory           {}", field("VmHWM:"));
    Ok(())
}

fn run() -> io::Result<()> {
    let wanted = match env::args().nth(1).map_or(Ok(CLIENTS), |text| text.parse()) {
        Ok(count @ 1..) => count,
        _ => return Err(io::Error::other("usage: echo [CLIENTS], a number above zero")),
    };
    let limit = common::raise_descriptor_limit()?;
    let runtime = Runtime::builder().build()?;
    // Both ends of each connection are in this process, and a few more descriptors are to come.
    let in_use = fs::read_dir("/proc/self/fd").map(|open| open.count() + 16);
    let clients = match in_use.map(|in_use| (limit as usize).saturating_sub(in_use) / 2) {
        Ok(room @ 1..) => wanted.min(room),
        Err(error) if error.raw_os_error() != Some(nix::libc::EMFILE) => return Err(error),
        _ => {
            let message =
                format!("the hard limit of {limit} descriptors (`ulimit -Hn`) is too low");
            return Err(io::Error::other(message));
        }
    };
    if clients < wanted {
        println!("The hard limit of {limit} descriptors allows {clients} clients, not {wanted}.");
    }
    runtime.run(|| demonstrate(clients))
}

fn main() -> ExitCode {
    common::report(run())
}
