//! A `std::net` server with a thread for each connection. Only the call in `main` is parkway's.
//!
//!     cargo run --release --features intercept --example unmodified [ADDRESS]
//!     wrk -t1 -c10000 -d10s http://127.0.0.1:8080/

mod common;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, thread};

const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!";
const LONGEST_LINE: u64 = 8 << 10;

/// Takes every request to be a `GET`, which ends at an empty line.
fn answer(stream: TcpStream) -> io::Result<()> {
    let (mut reader, mut line) = (BufReader::with_capacity(1024, &stream), Vec::new());
    loop {
        line.clear();
        reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        match line[..] {
            [b'\r', b'\n'] | [b'\n'] => (&stream).write_all(RESPONSE)?,
            [.., b'\n'] => {}
            _ => return Ok(()),
        }
    }
}

fn serve() -> io::Result<()> {
    common::raise_descriptor_limit()?;
    let listener = TcpListener::bind(env::args().nth(1).as_deref().unwrap_or("127.0.0.1:8080"))?;
    // std's backlog of 128 would turn most of a burst away.
    socket2::SockRef::from(&listener).listen(i32::MAX)?;
    println!("listening on {}", listener.local_addr()?);
    for stream in listener.incoming() {
        let spawn = |stream| thread::Builder::new().spawn(move || answer(stream));
        if let Err(error) = stream.and_then(spawn) {
            eprintln!("cannot take a connection: {error}");
            thread::sleep(Duration::from_millis(100));
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    common::report(parkway::run(serve))
}
