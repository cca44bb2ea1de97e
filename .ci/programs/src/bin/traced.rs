//! A `std::net` server with a thread for each connection, and a `tracing` span for each request.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::time::Duration;
use std::{env, thread};

use tracing_subscriber::{fmt, prelude::*};

unsafe extern "C" {
    safe fn listen(socket: i32, backlog: i32) -> i32;
}

fn answer(connection: usize, stream: &TcpStream) -> io::Result<()> {
    for line in BufReader::new(stream).lines() {
        if line?.is_empty() {
            let _span = tracing::info_span!("request", connection).entered();
            // Other threads enter their spans meanwhile.
            thread::sleep(Duration::from_secs(2));
            { stream }.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!")?;
            tracing::info!(connection, "answered");
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    parkway::tracing::registry().with(fmt::layer().with_ansi(false).with_writer(io::stderr)).init();
    parkway::run(|| {
        let listener = TcpListener::bind(env::args().nth(1).expect("it takes an address"))?;
        // std's backlog of 128 would turn most of a burst away.
        listen(listener.as_raw_fd(), i32::MAX);
        println!("listening on {}", listener.local_addr()?);
        for (connection, stream) in listener.incoming().enumerate() {
            let stream = stream?;
            thread::spawn(move || answer(connection, &stream));
        }
        Ok(())
    })
}
