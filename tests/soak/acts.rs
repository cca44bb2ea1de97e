//! The things that a worker does. It may be unparked or interrupted at any moment.

use std::cell::RefCell;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{iter, panic};

use fastrand::Rng;
use parkway::net::TcpStream;
use parkway::net::unix::UnixStream;
use parkway::sync::{Condvar, Mutex, MutexGuard, mpsc};
use parkway::thread::{self, Builder, Thread};

use crate::limit::{HOUR, on_drop};
use crate::world::{ACCOUNTS, PERMITS, Totals, World};

type Act = (&'static str, fn(&mut Worker<'_>));

pub const ACTS: [Act; 13] = [
    ("transfer", transfer),
    ("revise", revise),
    ("pass_the_gate", pass_the_gate),
    ("post", post),
    ("echo", echo),
    ("flood", flood),
    ("rally", rally),
    ("take_turns", take_turns),
    ("cancel", cancel),
    ("raise_a_family", raise_a_family),
    ("wait_pinned", wait_pinned),
    ("go_blocking", go_blocking),
    ("unwind", unwind),
];

pub struct Worker<'a> {
    world: &'a World,
    random: Rng,
    /// Its scheduler cannot run anchored threads.
    must_roam: bool,
    connection: Option<TcpStream>,
}

impl<'a> Worker<'a> {
    pub fn new(world: &'a World, random: Rng, must_roam: bool) -> Self {
        Self { world, random, must_roam, connection: None }
    }

    /// Plays one act, having written its number to `shown`.
    pub fn act(&mut self, shown: &AtomicUsize) {
        let number: usize = self.random.usize(..ACTS.len());
        shown.store(number, SeqCst);
        ACTS[number].1(self);
    }

    /// It never shares, since some acts have it park in a destructor or in mid-unwind.
    fn child(&mut self) -> Builder {
        Builder::new().roaming(self.must_roam | self.random.bool())
    }
}

fn moment(random: &mut Rng) -> Duration {
    let longest: u64 = 1 << random.u8(..19);
    Duration::from_nanos(random.u64(..longest))
}

/// Leaves the carrier in one way or another, or perhaps does not.
fn dawdle(random: &mut Rng) {
    let span: Duration = moment(random);
    match random.u8(..6) {
        0 | 1 => thread::yield_now(),
        2 => thread::park_timeout(span),
        3 => {
            let start = Instant::now();
            thread::sleep(span);
            assert!(start.elapsed() >= span, "a sleep was cut short");
        }
        _ => {}
    }
}

/// Gets something by a plain wait, or by trying its timed and interruptible twins until one works.
fn insist<T>(
    random: &mut Rng,
    plain: impl FnOnce() -> T,
    timed: impl Fn(Duration) -> Option<T>,
    interruptible: impl Fn() -> Option<T>,
) -> T {
    loop {
        let outcome: Option<T> = match random.u8(..4) {
            0 => return plain(),
            1 => interruptible().or_else(|| {
                assert!(thread::clear_interrupt(), "a wait made up an interrupt");
                None
            }),
            _ => timed(moment(random)),
        };
        if let Some(value) = outcome {
            return value;
        }
    }
}

fn lock<'a, T>(random: &mut Rng, mutex: &'a Mutex<T>) -> MutexGuard<'a, T> {
    let interruptible = || mutex.lock_interruptibly().ok().map(Result::unwrap);
    insist(random, || mutex.lock().unwrap(), |span| mutex.lock_timeout(span).ok(), interruptible)
}

fn transfer(Worker { world, random, .. }: &mut Worker<'_>) {
    let first: usize = random.usize(..ACCOUNTS - 1);
    let second: usize = random.usize(first + 1..ACCOUNTS);
    let mut from = lock(random, &world.accounts[first]);
    let mut to = lock(random, &world.accounts[second]);
    let (balances, amount) = ((*from, *to), random.i64(-100..100));
    dawdle(random);
    (*from, *to) = (balances.0 - amount, balances.1 + amount);
}

fn revise(Worker { world, random, .. }: &mut Worker<'_>) {
    let lock = &world.revision;
    if random.bool() {
        let interruptible = || lock.read_interruptibly().ok().map(Result::unwrap);
        let timed = |span| lock.read_timeout(span).ok();
        let copies = insist(random, || lock.read().unwrap(), timed, interruptible);
        let first: u64 = copies.0;
        dawdle(random);
        assert_eq!(first, copies.1, "a reader met a writer");
    } else {
        let interruptible = || lock.write_interruptibly().ok().map(Result::unwrap);
        let timed = |span| lock.write_timeout(span).ok();
        let mut copies = insist(random, || lock.write().unwrap(), timed, interruptible);
        copies.0 += 1;
        dawdle(random);
        copies.1 = copies.0;
        world.totals.revisions.given(1);
    }
}

fn pass_the_gate(Worker { world, random, .. }: &mut Worker<'_>) {
    let gate = &world.gate;
    let interruptible = || gate.acquire_interruptibly().ok();
    let _permit = insist(random, || gate.acquire(), |t| gate.acquire_timeout(t), interruptible);
    assert!(world.inside.fetch_add(1, SeqCst) < PERMITS, "too many permits");
    dawdle(random);
    world.inside.fetch_sub(1, SeqCst);
}

fn post(Worker { world, random, .. }: &mut Worker<'_>) {
    let (mail, amount) = (&world.mail, random.u64(1..1 << 32));
    let timed = |span| mail.send_timeout(amount, span).ok();
    insist(random, || mail.send(amount).unwrap(), timed, || mail.send_interruptibly(amount).ok());
    world.totals.mail.given(amount);
}

/// Tries a socket call again after an interrupt or a timeout.
fn retry<T>(mut call: impl FnMut() -> io::Result<T>) -> T {
    loop {
        match call() {
            Ok(value) => return value,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => {
                assert!(error.kind() == ErrorKind::Other && thread::clear_interrupt(), "{error}");
            }
        }
    }
}

fn echo(Worker { world, random, connection, .. }: &mut Worker<'_>) {
    let stream: &mut TcpStream = connection.get_or_insert_with(|| {
        let stream = thread::uninterruptible(|| TcpStream::connect(world.server)).unwrap();
        stream.set_nodelay(true).unwrap();
        // A reset leaves no port in TIME_WAIT, of which a long run would use up all.
        socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
        stream
    });
    let length: usize = random.usize(1..3000);
    let message: Vec<u8> = iter::repeat_with(|| random.u8(..)).take(length).collect();
    let timeout: Duration = moment(random) + Duration::from_nanos(1);
    stream.set_read_timeout(random.bool().then_some(timeout)).unwrap();
    let (mut reply, mut sent, mut received) = (vec![0; length], 0, 0);
    while sent < length {
        sent += retry(|| stream.write(&message[sent..]));
    }
    while received < length {
        let count: usize = retry(|| stream.read(&mut reply[received..]));
        assert_ne!(count, 0, "the server hung up");
        received += count;
    }
    assert!(reply == message, "the echo differs");
    world.totals.bytes.given(length as u64);
}

/// Writes more than a socket holds, so that the writer waits too.
fn flood(worker: &mut Worker<'_>) {
    let (mut near, mut far) = UnixStream::pair().unwrap();
    socket2::SockRef::from(&far).set_send_buffer_size(1).unwrap();
    let length: usize = worker.random.usize(..40_000);
    let writer = worker.child().spawn(move || far.write_all(&vec![7; length]).unwrap()).unwrap();
    let mut buffer = [0; 4096];
    let counts = iter::repeat_with(|| retry(|| near.read(&mut buffer)));
    assert_eq!(counts.take_while(|&count| count > 0).sum::<usize>(), length);
    writer.join().unwrap();
}

/// Two children pass a turn back and forth. One lost permit stops them for good.
fn rally(worker: &mut Worker<'_>) {
    let (turn, turns) = (AtomicU32::new(0), worker.random.u32(1..40));
    let players: [std::sync::OnceLock<Thread>; 2] = Default::default();
    let play = |me: u32, mut random: Rng| {
        for mine in (1 + me..=turns).step_by(2) {
            if random.u8(..4) == 0 {
                thread::park_timeout(moment(&mut random));
            }
            while turn.load(SeqCst) != mine {
                // An unpark may come during these, and the permit has to outlast them.
                match random.u8(..16) {
                    0 | 1 => (0..3).for_each(|_| thread::yield_now()),
                    2 => thread::sleep(moment(&mut random)),
                    _ => {}
                }
                thread::park();
            }
            turn.store(mine + 1, SeqCst);
            players[1 - me as usize].get().unwrap().unpark();
        }
    };
    thread::scope(|scope| {
        for me in 0..2 {
            let random: Rng = worker.random.fork();
            let player = worker.child().spawn_scoped(scope, move || play(me, random)).unwrap();
            players[me as usize].set(player.thread().clone()).unwrap();
        }
        turn.store(1, SeqCst);
        players[0].get().unwrap().unpark();
    });
}

fn take_turns(worker: &mut Worker<'_>) {
    let (turn, changed, players) = (Mutex::new(0), Condvar::new(), worker.random.u32(2..5));
    let play = |me: u32, mut random: Rng| {
        for mine in (me..3 * players).step_by(players as usize) {
            let mut turn = lock(&mut random, &turn);
            if random.bool() && *turn != mine {
                turn = changed.wait_timeout(turn, moment(&mut random)).unwrap().0;
            }
            *changed.wait_while(turn, |turn| *turn != mine).unwrap() += 1;
            changed.notify_all();
        }
    };
    thread::scope(|scope| {
        for me in 0..players {
            let random: Rng = worker.random.fork();
            worker.child().spawn_scoped(scope, move || play(me, random)).unwrap();
        }
    });
    assert_eq!(turn.into_inner().unwrap(), 3 * players);
}

/// Interrupts a child before, during or after its entry into a wait that nothing else ends.
fn cancel(worker: &mut Worker<'_>) {
    const WAITS: [fn(); 5] = [
        thread::park,
        || thread::park_timeout(HOUR),
        || _ = thread::sleep_interruptibly(HOUR).unwrap_err(),
        || {
            let (_sender, receiver) = mpsc::channel::<()>();
            receiver.recv_interruptibly().unwrap_err();
        },
        || {
            let (mut near, _far) = UnixStream::pair().unwrap();
            near.read(&mut [0]).unwrap_err();
        },
    ];
    let wait: fn() = worker.random.choice(WAITS).unwrap();
    let handle = worker.child().spawn(move || (wait(), thread::clear_interrupt()).1).unwrap();
    dawdle(&mut worker.random);
    handle.thread().interrupt();
    let hasty = handle.join_timeout(moment(&mut worker.random));
    let patient = hasty.or_else(|handle| handle.join_interruptibly());
    assert!(patient.unwrap_or_else(|handle| handle.join()).unwrap(), "the wait ended by itself");
}

/// A thread-local value whose destructor parks.
struct Heirloom(Arc<Totals>, Rng);

impl Drop for Heirloom {
    fn drop(&mut self) {
        dawdle(&mut self.1);
        self.0.locals.taken(1);
    }
}

fn raise_a_family(worker: &mut Worker<'_>) {
    thread_local!(static HEIRLOOM: RefCell<Option<Heirloom>> = None.into());
    fn raise(size: u32, totals: Arc<Totals>, mut random: Rng) -> u32 {
        totals.locals.given(1);
        HEIRLOOM.set(Some(Heirloom(totals.clone(), random.fork())));
        let split: u32 = random.u32(..size);
        let sizes = [split, size - 1 - split].into_iter().filter(|&size| size > 0);
        let spawn = |size| {
            let (totals, random) = (totals.clone(), random.fork());
            thread::spawn(move || raise(size, totals, random))
        };
        let children: Vec<_> = sizes.map(spawn).collect();
        dawdle(&mut random);
        1 + children.into_iter().map(|child| child.join().unwrap()).sum::<u32>()
    }
    let (size, random) = (worker.random.u32(1..16), worker.random.fork());
    let totals: Arc<Totals> = worker.world.totals.clone();
    let founder = worker.child().spawn(move || raise(size, totals, random)).unwrap();
    assert_eq!(founder.join().unwrap(), size);
}

/// The waker is an OS thread, since any other might be queued behind the pinned one.
fn wait_pinned(Worker { random, .. }: &mut Worker<'_>) {
    let (done, me) = (Arc::new(AtomicBool::new(false)), thread::current());
    let flag: Arc<AtomicBool> = done.clone();
    let span: Duration = moment(random);
    parkway::pinned(|| {
        if random.u8(..4) > 0 {
            return dawdle(random);
        }
        let waker = std::thread::spawn(move || (flag.store(true, SeqCst), me.unpark()));
        thread::park_timeout(span);
        while !done.load(SeqCst) {
            thread::clear_interrupt();
            thread::park();
        }
        waker.join().unwrap();
    });
}

fn go_blocking(Worker { random, .. }: &mut Worker<'_>) {
    let (mut borrowed, value) = (0, random.u64(..));
    parkway::blocking(|| (dawdle(random), borrowed = value));
    assert_eq!(borrowed, value);
}

/// A child parks in mid-unwind, which must poison none of the world's locks.
fn unwind(worker: &mut Worker<'_>) {
    let (value, mut random) = (worker.random.u64(..), worker.random.fork());
    let child = worker.child().spawn(move || {
        let _farewell = on_drop(|| dawdle(&mut random));
        panic::resume_unwind(Box::new(value))
    });
    assert_eq!(child.unwrap().join().unwrap_err().downcast_ref(), Some(&value));
}
