//! A chat server. A client's first line is its name, and each later one goes to all the others.
//!
//!     cargo run --release --example chat [ADDRESS]
//!     nc 127.0.0.1 7000
//!
//! Each client has a thread that reads and one that writes, so a slow client holds nobody up.

mod common;

use std::collections::HashMap;
use std::env;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::ExitCode;
use std::time::Duration;

use parkway::Runtime;
use parkway::net::{Shutdown, TcpStream};
use parkway::sync::mpsc::{self, Receiver, SyncSender};
use parkway::sync::{Arc, Mutex};
use parkway::thread::{self, ThreadId};

/// A longer line is split.
const LONGEST_LINE: u64 = 4096;
/// A client is dropped when it falls this many lines behind, or takes none for this long.
const OUTBOX: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Room(Mutex<HashMap<ThreadId, SyncSender<Arc<str>>>>);

impl Room {
    fn broadcast(&self, from: ThreadId, line: String) {
        let line: Arc<str> = line.into();
        let mut members = self.0.lock().unwrap();
        members.retain(|&id, outbox| id == from || outbox.try_send(line.clone()).is_ok());
    }
}

/// The next line without its control characters, or `None` once the client has gone.
fn next_line(reader: &mut impl BufRead) -> Option<String> {
    let mut bytes = Vec::new();
    reader.take(LONGEST_LINE).read_until(b'\n', &mut bytes).ok().filter(|&count| count > 0)?;
    Some(String::from_utf8_lossy(&bytes).replace(char::is_control, ""))
}

/// Runs until the client has left the room or is too slow, and then ends its reader too.
fn deliver(lines: Receiver<Arc<str>>, mut stream: &TcpStream) -> io::Result<()> {
    let result = lines.iter().try_for_each(|line| stream.write_all(line.as_bytes()));
    stream.shutdown(Shutdown::Both).and(result)
}

fn chat(room: &Room, stream: &TcpStream) -> io::Result<()> {
    stream.set_write_timeout(Some(PATIENCE))?;
    let (mut reader, mut writer) = (BufReader::new(stream), stream);
    writer.write_all(b"What is your name?\n")?;
    let Some(name) = next_line(&mut reader) else { return Ok(()) };

    let (me, (outbox, lines)) = (thread::current().id(), mpsc::sync_channel(OUTBOX));
    outbox.send(format!("Welcome, {name}.\n").into()).expect("the receiver is right here");
    thread::scope(|scope| {
        // The room is locked first, so that a client that has been welcomed misses no line.
        let mut members = room.0.lock().unwrap();
        thread::Builder::new().spawn_scoped(scope, || deliver(lines, stream))?;
        members.insert(me, outbox);
        drop(members);
        room.broadcast(me, format!("* {name} has joined\n"));
        while let Some(line) = next_line(&mut reader) {
            room.broadcast(me, format!("{name}: {line}\n"));
        }
        room.0.lock().unwrap().remove(&me);
        room.broadcast(me, format!("* {name} has left\n"));
        Ok(())
    })
}

fn run() -> io::Result<()> {
    let (runtime, room) = (Runtime::builder().build()?, Arc::new(Room::default()));
    let listener = common::listen(env::args().nth(1).as_deref().unwrap_or("127.0.0.1:7000"))?;
    runtime.run(|| common::serve(listener, move |stream| chat(&room, &stream)));
    Ok(())
}

fn main() -> ExitCode {
    common::report(run())
}
