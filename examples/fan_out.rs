//! Asks three services on loopback at once, with one deadline for all of them.
//!
//! `cargo run --example fan_out`

use std::io::{self, BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use parkway::net::{TcpListener, TcpStream};
use parkway::task::{self, Scope, ScopedValue};
use parkway::thread;

/// Reaches every subtask without being passed to any.
static USER: ScopedValue<&str> = ScopedValue::new();

/// Starts a service that answers a line after `delay`.
fn service(name: &'static str, delay: Duration) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address: SocketAddr = listener.local_addr()?;
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            thread::spawn(move || {
                let user: String = read_line(&stream)?;
                thread::sleep(delay);
                writeln!(stream, "{name} of {user}")
            });
        }
    });
    Ok(address)
}

fn read_line(stream: &TcpStream) -> io::Result<String> {
    BufReader::new(stream).lines().next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
}

/// Plain blocking code, which knows nothing of deadlines or cancellation.
fn ask(service: SocketAddr) -> io::Result<String> {
    let mut stream = TcpStream::connect(service)?;
    USER.with(|user| writeln!(stream, "{user}"))?;
    read_line(&stream)
}

fn ask_all<'scope>(scope: &'scope Scope<'scope, '_, String, io::Error>, services: [SocketAddr; 3]) {
    for service in services {
        scope.fork(move || ask(service));
    }
}

fn main() -> io::Result<()> {
    let ms = Duration::from_millis;
    let services =
        [service("profile", ms(20))?, service("orders", ms(50))?, service("advice", ms(400))?];
    let within = |time: Duration| task::Builder::new().name("page".into()).timeout(time);

    USER.bind("ada", || {
        let start = Instant::now();
        let page = within(ms(5000)).all(|scope| ask_all(scope, services))?;
        println!("all, in {:.0?}: {page:?}", start.elapsed());

        let start = Instant::now();
        let first = within(ms(5000)).any(|scope| ask_all(scope, services))?;
        println!("the first, in {:.0?}: {first:?}", start.elapsed());

        let start = Instant::now();
        let parts = within(ms(200)).each(|scope| ask_all(scope, services));
        println!("what there is after {:.0?}: {parts:?}", start.elapsed());
        Ok(())
    })
}
