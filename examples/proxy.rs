//! A TCP proxy that shuts down gracefully.
//!
//!     cargo run --release --example proxy LISTEN UPSTREAM [GRACE_SECONDS]
//!
//! On SIGINT or SIGTERM it stops accepting, lets open connections finish for ten seconds or as
//! long as it was told, and then interrupts the rest.

mod common;

use std::env;
use std::io::{self, ErrorKind};
use std::process::ExitCode;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use parkway::io::Pollable;
use parkway::net::{Shutdown, TcpStream};
use parkway::sync::mpsc::{self, RecvTimeoutError};
use parkway::{Runtime, thread};

const USAGE: &str = "usage: proxy LISTEN UPSTREAM [GRACE_SECONDS], such as \
                     `proxy 127.0.0.1:7000 127.0.0.1:6379`";

/// Copies one direction. Its end is passed on, and its failure ends the other direction too.
fn pump(mut from: &TcpStream, mut to: &TcpStream) {
    if io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write)).is_err() {
        // These fail only on a connection that has ended already.
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    }
}

fn relay(client: &TcpStream, upstream: &str) -> io::Result<()> {
    let server = &TcpStream::connect(upstream)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || pump(server, client))?;
        pump(client, server);
        Ok(())
    })
}

/// Call this before any other OS thread starts, so that all of them inherit the mask.
fn catch_signals() -> io::Result<Pollable<SignalFd>> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    signals.thread_block()?;
    Pollable::new(SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?)
}

fn run() -> io::Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let (address, upstream, grace) = match &arguments[..] {
        [address, upstream] => (address, upstream.clone(), Ok(10)),
        [address, upstream, grace] => (address, upstream.clone(), grace.parse()),
        _ => return Err(io::Error::other(USAGE)),
    };
    let grace = Duration::from_secs(grace.map_err(|_| io::Error::other(USAGE))?);
    let signals = catch_signals()?;
    let (runtime, listener) = (Runtime::builder().build()?, common::listen(address)?);

    // Each connection holds a sender, so the channel disconnects when the last has ended.
    let (open, all_closed) = mpsc::channel::<()>();
    let acceptor = runtime.spawn(|| {
        common::serve(listener, move |client| {
            let _open = open;
            relay(&client, &upstream).inspect_err(|error| eprintln!("{upstream}: {error}"))
        })
    });

    signals.read_with(|signals| signals.read_signal()?.ok_or(ErrorKind::WouldBlock.into()))?;
    acceptor.thread().interrupt();
    acceptor.join().expect("the acceptor does not panic");
    println!("no longer accepting");
    match all_closed.recv_timeout(grace) {
        Err(RecvTimeoutError::Timeout) => println!("interrupting the connections that are left"),
        _ => println!("all connections have finished"),
    }
    runtime.shutdown_timeout(Duration::from_secs(5)).map_err(io::Error::other)
}

fn main() -> ExitCode {
    common::report(run())
}
