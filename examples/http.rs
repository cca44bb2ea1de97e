//! A keep-alive HTTP server with a thread for each connection. Every request gets the same page.
//!
//!     cargo run --release --example http [ADDRESS]
//!     wrk -t1 -c10000 -d10s http://127.0.0.1:8080/

mod common;

use std::env;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::ExitCode;
use std::time::Duration;

use parkway::Runtime;
use parkway::net::TcpStream;

const HEAD: &str = "HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\n";
const PAGE: &str = "Hello, world!";
const REFUSAL: &str = "HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
const LONGEST_HEAD: u64 = 16 << 10;
const IDLE_LIMIT: Duration = Duration::from_secs(60);

struct Request {
    wants_page: bool,
    keep_alive: bool,
    body_length: u64,
}

/// Reads a request up to its body. `None` is one that is malformed, too long or chunked.
fn read_head(reader: &mut impl BufRead, line: &mut String) -> Option<Request> {
    let mut head = reader.take(LONGEST_HEAD);
    line.clear();
    head.read_line(line).ok()?;
    let (_, version) = line.trim_end().rsplit_once(" HTTP/")?;
    let (wants_page, keep_alive) = (!line.starts_with("HEAD "), version == "1.1");
    let mut request = Request { wants_page, keep_alive, body_length: 0 };
    loop {
        line.clear();
        head.read_line(line).ok()?;
        if line == "\r\n" || line == "\n" {
            return Some(request);
        }
        let (name, value) = line.split_once(':')?;
        if name.eq_ignore_ascii_case("connection") {
            request.keep_alive &= !value.trim().eq_ignore_ascii_case("close");
        } else if name.eq_ignore_ascii_case("content-length") {
            request.body_length = value.trim().parse().ok()?;
        } else if name.eq_ignore_ascii_case("transfer-encoding") {
            return None;
        }
    }
}

fn answer(stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(IDLE_LIMIT))?;
    stream.set_write_timeout(Some(IDLE_LIMIT))?;
    let (mut reader, mut writer) = (BufReader::with_capacity(1024, &stream), &stream);
    let (mut line, response) = (String::new(), [HEAD, PAGE].concat());
    while !reader.fill_buf()?.is_empty() {
        let Some(request) = read_head(&mut reader, &mut line) else {
            return writer.write_all(REFUSAL.as_bytes());
        };
        if request.body_length > 0 {
            io::copy(&mut reader.by_ref().take(request.body_length), &mut io::sink())?;
        }
        writer.write_all(if request.wants_page { &response } else { HEAD }.as_bytes())?;
        if !request.keep_alive {
            break;
        }
    }
    Ok(())
}

fn run() -> io::Result<()> {
    let runtime = Runtime::builder().build()?;
    let listener = common::listen(env::args().nth(1).as_deref().unwrap_or("127.0.0.1:8080"))?;
    runtime.run(|| common::serve(listener, answer));
    Ok(())
}

fn main() -> ExitCode {
    common::report(run())
}
