//! The same random calls from an OS thread and from a virtual one must have the same results.
//!
//! One thread holds both ends of a channel that the kernel serves at once, so a seed decides all.
//! A call on a socket may wait for its short timeout. One on another file is made only if it will
//! not wait.

use std::ffi::c_void;
use std::io::{self, Write};
use std::net::UdpSocket;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{fs, mem};

use fastrand::Rng;
use libc::{MSG_DONTWAIT, MSG_NOSIGNAL, MSG_OOB, MSG_PEEK, MSG_TRUNC, MSG_WAITALL, SOL_SOCKET};
use libc::{POLLIN, POLLOUT, c_int, iovec};
use socket2::{Domain, SockRef, Socket, Type};

use crate::child;
use crate::pipes::{named_pipe, pipe, poll};
use crate::stage::{pattern, tcp_pair};

/// The seeds of the usual run. Later ones take in TCP and UDP, where a busy kernel may deliver late.
const QUICK: u64 = 128;
const STEPS: usize = 30;
/// More than a socket with a small buffer holds.
const LARGE: usize = 40_000;
/// Where nothing is mapped.
const BAD: usize = 0x1000;

static BROKEN_PIPES: AtomicU32 = AtomicU32::new(0);

/// A descriptor, which travels as control data.
#[repr(C)]
struct Rights(libc::cmsghdr, [c_int; 2]);

struct Script {
    random: Rng,
    ends: Vec<OwnedFd>,
    is_socket: bool,
    /// The longest transfer. How much fits in a full TCP socket depends on the time.
    longest: usize,
    file: fs::File,
    /// What is sent, and where what is received goes.
    bytes: Vec<u8>,
}

impl Script {
    fn new(seed: u64) -> Self {
        let sockets = |kind| <[Socket; 2]>::from(Socket::pair(Domain::UNIX, kind, None).unwrap());
        let ends: [OwnedFd; 2] = match seed % 8 {
            0 | 1 if seed >= QUICK => <[_; 2]>::from(tcp_pair()).map(|stream| {
                stream.set_nodelay(true).unwrap();
                stream.into()
            }),
            3 if seed >= QUICK && seed % 16 == 3 => {
                let [a, b] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
                a.connect(b.local_addr().unwrap()).unwrap();
                b.connect(a.local_addr().unwrap()).unwrap();
                [a.into(), b.into()]
            }
            0..=2 => sockets(Type::STREAM).map(Into::into),
            3 => sockets(Type::DGRAM).map(Into::into),
            4 => sockets(Type::SEQPACKET).map(Into::into),
            5 => <[_; 2]>::from(pipe()).map(Into::into),
            6 => <[_; 2]>::from(named_pipe()).map(Into::into),
            _ => {
                let counter = OwnedFd::from(nix::sys::eventfd::EventFd::new().unwrap());
                [counter.try_clone().unwrap(), counter]
            }
        };
        for end in ends.iter().map(AsRawFd::as_raw_fd) {
            let _ = set(end, libc::SO_SNDBUF, 8192);
            let _ =
                [libc::SO_RCVTIMEO, libc::SO_SNDTIMEO].map(|name| set(end, name, [0_i64, 1000]));
        }
        // SAFETY: the name is a C string, and nothing else owns the descriptor.
        let mut file = unsafe { fs::File::from_raw_fd(libc::memfd_create(c"sent".as_ptr(), 0)) };
        file.write_all(&pattern(2000)).unwrap();
        let (random, is_socket) = (Rng::with_seed(seed), seed % 8 <= 4);
        let is_local = SockRef::from(&ends[0]).domain().is_ok_and(|it| it == Domain::UNIX);
        let longest = if is_local { LARGE } else { 1000 };
        Self { longest, random, ends: ends.into(), is_socket, file, bytes: Vec::new() }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn rarely_bad<T>(&mut self, good: *mut T) -> *mut T {
        if self.random.u8(..16) == 0 { BAD as *mut T } else { good }
    }

    fn flags(&mut self, choices: &[c_int]) -> c_int {
        choices.iter().filter(|_| self.random.u8(..5) == 0).fold(0, |all, flag| all | flag)
    }

    /// Makes one call, and describes it with all that came of it.
    fn step(&mut self, step: usize) -> String {
        // It starts by sending, and most data goes one way, so that reads find several messages.
        let call = if step < 4 { self.random.u8(6..12) } else { self.random.u8(..20) };
        let usual = usize::from(call >= 6);
        let end = self.pick(&[usual, usual, usual, 1 - usual]) % self.ends.len();
        let fd = self.ends[end].as_raw_fd();
        let len = self.pick(&[0, 1, 8, 8, 30, 100, self.longest]);
        self.bytes = pattern(len + 8);
        let start = self.bytes.as_mut_ptr().cast::<c_void>();
        let is_ready = |flag| poll(&[(fd, flag)], 0).0 == 1;
        let would_wait = !self.is_socket && !is_ready(if call < 6 { POLLIN } else { POLLOUT });
        let outcome = match call {
            0..12 if would_wait && !is_nonblocking(fd) => return "nothing".into(),
            0..6 => self.transfer(fd, call, start, len, true),
            6..12 => self.transfer(fd, call - 6, start, len, false),
            12..15 => self.wait(fd),
            15 if self.is_socket => self.send_file(fd, len),
            _ => self.change(end),
        };
        let sum =
            self.bytes.iter().take(200).fold(0_u32, |sum, &it| sum.rotate_left(3) ^ u32::from(it));
        format!(
            "end {end}, {len} bytes: {outcome}, sum {sum}, {} signals",
            BROKEN_PIPES.swap(0, SeqCst)
        )
    }

    fn transfer(
        &mut self,
        fd: RawFd,
        form: u8,
        start: *mut c_void,
        len: usize,
        reads: bool,
    ) -> String {
        let flags = match reads {
            true => self.flags(&[
                MSG_WAITALL,
                MSG_WAITALL,
                MSG_WAITALL,
                MSG_PEEK,
                MSG_TRUNC,
                MSG_DONTWAIT,
            ]),
            false => self.flags(&[MSG_NOSIGNAL, MSG_DONTWAIT, libc::MSG_EOR]),
        };
        let flags = flags | if self.random.u8(..30) == 0 { MSG_OOB } else { 0 };
        let (maybe_bad, cut) = (self.rarely_bad(start), self.random.usize(..=len));
        // QEMU takes a bad buffer in a list for an empty one, which no kernel does.
        let start = if child::is_emulated() { start } else { maybe_bad };
        let mut list = [(0, cut), (cut, 0), (cut, len - cut)]
            .map(|(at, iov_len)| iovec { iov_base: start.wrapping_byte_add(at), iov_len });
        let (list, count) =
            (self.rarely_bad(list.as_mut_ptr()), self.pick(&[3, 3, 3, 3, 3, 1, 0, -1]));

        let cmsg_len = size_of::<libc::cmsghdr>() + size_of::<c_int>();
        let control =
            libc::cmsghdr { cmsg_len, cmsg_level: SOL_SOCKET, cmsg_type: libc::SCM_RIGHTS };
        let mut rights = Rights(control, [if reads { -1 } else { self.file.as_raw_fd() }; 2]);
        // SAFETY: all zeroes is a header of nothing.
        let mut header: libc::msghdr = unsafe { mem::zeroed() };
        (header.msg_iov, header.msg_iovlen) = (list, count as usize);
        let has_control = self.random.u8(..3) < if reads { 1 } else { 2 };
        if has_control {
            (header.msg_control, header.msg_controllen) =
                ((&raw mut rights).cast(), size_of::<Rights>());
        }
        let message = self.rarely_bad(&raw mut header);
        let (name, result) = match (form, reads) {
            (0, true) => ("read", c!(read(fd, start, len))),
            (1, true) => ("readv", c!(readv(fd, list, count))),
            (2 | 3, true) => ("recv", c!(recv(fd, start, len, flags))),
            (_, true) => ("recvmsg", c!(recvmsg(fd, message, flags))),
            (0, false) => ("write", c!(write(fd, start, len))),
            (1, false) => ("writev", c!(writev(fd, list, count))),
            (2, false) => ("send", c!(send(fd, start, len, flags))),
            (_, false) => ("sendmsg", c!(sendmsg(fd, message, flags))),
        };
        let got_one = reads
            && rights.1[0] > 2
            && rights.0.cmsg_len == cmsg_len
            && c!(close(rights.1[0])).is_ok();
        let after = (header.msg_flags, header.msg_controllen, got_one);
        format!(
            "{name} at {:?} of {count} with {flags:#x} = {result:?} {after:?}",
            [start.addr(), list.addr(), message.addr()].map(|it| it == BAD)
        )
    }

    fn wait(&mut self, fd: RawFd) -> String {
        let events = self.flags(&[POLLIN, POLLIN, POLLOUT, libc::POLLPRI].map(c_int::from)) as i16;
        let mut entry =
            libc::pollfd { fd: self.pick(&[fd, fd, fd, fd, -1, 999]), events, revents: -1 };
        let mut time =
            libc::timespec { tv_sec: 0, tv_nsec: self.pick(&[0, 100_000, 100_000, -1, 1 << 30]) };
        let mut micros = libc::timeval { tv_sec: 0, tv_usec: self.pick(&[0, 100, 100, -1]) };
        let mut words =
            [POLLIN, POLLOUT, libc::POLLPRI].map(|it| u64::from(events & it != 0) << fd);
        let [read, write, except] = words.each_mut().map(|word| self.rarely_bad(word).cast());
        // libc itself reads the time for `ppoll` and `pselect`.
        let (entries, nap) = (self.rarely_bad(&raw mut entry), self.rarely_bad(&raw mut time));
        let (name, result) = match self.random.u8(..5) {
            0 => ("poll", c!(poll(entries, 1, 1))),
            1 => ("ppoll", c!(ppoll(entries, 1, &time, null_mut()))),
            2 => ("select", c!(select(fd + 1, read, write, except, &mut micros))),
            3 => ("pselect", c!(pselect(fd + 1, read, write, except, &time, null_mut()))),
            _ => ("nanosleep", c!(nanosleep(nap, null_mut()))),
        };
        format!(
            "{name} for {events} = {result:?} {} {:?}",
            entry.revents,
            words.map(|word| word >> fd)
        )
    }

    fn send_file(&mut self, fd: RawFd, len: usize) -> String {
        let (from, mut offset) = (self.file.as_raw_fd(), self.pick(&[0, 1990, 2000, 5000, -1]));
        c!(lseek(from, offset.max(0), libc::SEEK_SET)).unwrap();
        let place = self.pick(&[&raw mut offset, null_mut()]);
        let result = c!(sendfile(fd, from, place, len));
        // A copy takes more of the socket's room than the kernel's reference to a page does.
        for other in self.ends.iter().map(AsRawFd::as_raw_fd).filter(|&other| other != fd) {
            let start = self.bytes.as_mut_ptr().cast();
            while matches!(c!(recv(other, start, self.bytes.len(), MSG_DONTWAIT)), Ok(1..)) {}
        }
        format!("sendfile = {result:?} {offset} {:?}", c!(lseek(from, 0, libc::SEEK_CUR)))
    }

    fn change(&mut self, end: usize) -> String {
        let (fd, choice) = (self.ends[end].as_raw_fd(), self.random.u8(..14));
        let timeout = self.pick(&[libc::SO_RCVTIMEO, libc::SO_SNDTIMEO]);
        let result = match choice {
            0..4 => c!(fcntl(fd, libc::F_SETFL, self.pick(&[0, 0, libc::O_NONBLOCK]))),
            // Which of these is in force shows only in how long a call takes.
            4..8 => set(fd, timeout, self.pick(&[[0_i64, 1000], [-1, 0]])),
            8 => set(fd, libc::SO_RCVLOWAT, self.pick(&[1, 20])),
            9 => set(fd, libc::SO_PASSCRED, self.pick(&[0, 1])),
            10 => set(fd, libc::SO_PEEK_OFF, self.pick(&[-1, 0])),
            11 => c!(shutdown(fd, self.random.i32(0..3))),
            12 if self.ends.len() == 2 => c!(close(self.ends.remove(end).into_raw_fd())),
            _ => Ok(0),
        };
        format!("change {choice} = {result:?}")
    }
}

fn set<T>(fd: RawFd, name: c_int, value: T) -> io::Result<usize> {
    c!(setsockopt(fd, SOL_SOCKET, name, (&raw const value).cast(), size_of::<T>() as _))
}

fn is_nonblocking(fd: RawFd) -> bool {
    c!(fcntl(fd, libc::F_GETFL)).unwrap() as c_int & libc::O_NONBLOCK != 0
}

fn history(seed: u64) -> Vec<String> {
    let mut script = Script::new(seed);
    (0..STEPS).map(|step| script.step(step)).collect()
}

/// `SEEDS` in the environment asks for a longer run.
#[test]
fn a_virtual_thread_gets_what_an_os_thread_gets() {
    extern "C" fn count(_: c_int) {
        BROKEN_PIPES.fetch_add(1, SeqCst);
    }

    // In a process of its own, since another test's child would hold the ends open for a while.
    child::run(|| {
        // SAFETY: the handler only counts.
        unsafe { libc::signal(libc::SIGPIPE, count as *const () as usize) };
        let runtime = parkway::Runtime::builder().carriers(1).build().unwrap();
        for seed in 0..std::env::var("SEEDS").map_or(QUICK, |count| count.parse().unwrap()) {
            let (expected, actual) = (history(seed), runtime.run(move || history(seed)));
            for step in 0..STEPS {
                let before = expected[..step].join("\n");
                assert_eq!(actual[step], expected[step], "seed {seed}, after\n{before}");
            }
        }
    })
    .assert_success();
}
