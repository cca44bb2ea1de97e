//! What it costs with no runtime at all: corosensei's switch, and a bare epoll loop.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};

use corosensei::{Coroutine, CoroutineResult};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{Backlog, listen};

use crate::workload::{RESPONSE, Requests, Stopwatch, check_sum};

pub fn switch(size: u64) -> f64 {
    let mut numbers = black_box(Coroutine::new(move |yielder, ()| {
        (0..size).for_each(|number| yielder.suspend(number))
    }));
    let (stopwatch, mut total) = (Stopwatch::start(), 0);
    while let CoroutineResult::Yield(number) = numbers.resume(()) {
        total += number;
    }
    check_sum(total, size);
    stopwatch.nanos_each(size)
}

/// One read and one write a request. It is enough for `wrk`, whose requests fit one buffer.
pub fn serve() -> io::Result<f64> {
    const LISTENER: u64 = u64::MAX;
    let interest: EpollFlags = EpollFlags::EPOLLIN | EpollFlags::EPOLLET;
    let (listener, epoll) =
        (TcpListener::bind("127.0.0.1:0")?, Epoll::new(EpollCreateFlags::empty())?);
    listen(&listener, Backlog::MAXALLOWABLE)?;
    listener.set_nonblocking(true)?;
    epoll.add(&listener, EpollEvent::new(interest, LISTENER))?;
    println!("{}", listener.local_addr()?.port());

    let mut clients: Vec<Option<(TcpStream, Requests)>> = Vec::new();
    let (mut events, mut buffer) = ([EpollEvent::empty(); 1024], [0_u8; 1024]);
    loop {
        let count: usize = epoll.wait(&mut events, EpollTimeout::NONE)?;
        for token in events[..count].iter().map(EpollEvent::data) {
            if token == LISTENER {
                for stream in listener.incoming().map_while(Result::ok) {
                    stream.set_nonblocking(true)?;
                    stream.set_nodelay(true)?;
                    epoll.add(&stream, EpollEvent::new(interest, clients.len() as u64))?;
                    clients.push(Some((stream, Requests::default())));
                }
                continue;
            }
            clients[token as usize].take_if(|(stream, requests)| match stream.read(&mut buffer) {
                Ok(0) => true,
                Ok(length) => (0..requests.ending_in(&buffer[..length]))
                    .any(|_| stream.write_all(RESPONSE).is_err()),
                Err(error) => error.kind() != io::ErrorKind::WouldBlock,
            });
        }
    }
}
