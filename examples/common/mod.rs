//! What the servers among the examples share.

#![allow(dead_code, reason = "each example uses a part")]

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parkway::net::{TcpListener, TcpStream};
use parkway::thread;

/// Raises the soft limit on descriptors, often only 1,024, to the hard one, and returns it.
pub fn raise_descriptor_limit() -> io::Result<u64> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    Ok(hard)
}

/// Binds, and prints the address, which tells the port if `address` asked for any.
pub fn listen(address: &str) -> io::Result<TcpListener> {
    raise_descriptor_limit()?;
    let listener = TcpListener::bind(address)
        .map_err(|e| io::Error::new(e.kind(), format!("cannot listen on {address}: {e}")))?;
    println!("listening on {}", listener.local_addr()?);
    Ok(listener)
}

/// Gives each connection a thread, until the calling thread is interrupted.
pub fn serve<F>(listener: TcpListener, handler: F)
where
    F: FnOnce(TcpStream) -> io::Result<()> + Clone + Send + 'static,
{
    for stream in listener.incoming() {
        let handler = handler.clone();
        match stream.and_then(|stream| thread::Builder::new().spawn(move || handler(stream))) {
            Ok(_detached) => {}
            Err(_) if thread::is_interrupted() => return,
            // Descriptors or memory have run out, and come back as connections end.
            Err(error) => {
                eprintln!("cannot take a connection: {error}");
                thread::sleep(Duration::from_millis(100));
            }
        }
    }
}

/// Prints an error as a sentence, which returning it from `main` would not.
pub fn report(result: io::Result<()>) -> ExitCode {
    result
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
