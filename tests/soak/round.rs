//! One round: workers of every kind, the threads that serve them, and one that heckles them.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use parkway::Runtime;
use parkway::net::{TcpListener, TcpStream};
use parkway::sync::{Mutex, mpmc};
use parkway::thread::{self, Builder, Thread};

use crate::acts::{ACTS, Worker};
use crate::limit::{Kind, limited, on_drop};
use crate::pool::Pool;
use crate::world::{Totals, World};

const MOST_WORKERS: usize = 32;
const ACTS_EACH: usize = 40;

/// The workers, and which act each is at.
type Register = Mutex<Vec<(Thread, Arc<AtomicUsize>)>>;

/// Returns how many acts were played.
pub fn play(runtime: Arc<Runtime>, seed: u64) -> u64 {
    let register = Arc::new(Register::default());
    let _failure = on_drop(|| {
        for (thread, act) in register.lock().unwrap().iter().filter(|_| std::thread::panicking()) {
            let act: &str = ACTS.get(act.load(SeqCst)).map_or("none", |act| act.0);
            let (state, roaming) = (thread.state(), thread.is_roaming());
            eprintln!("{thread:?}, roaming: {roaming}, is {state:?}; its act is {act}");
        }
    });
    let own: Arc<Register> = register.clone();
    limited(move || stage(&runtime, &own, &mut Rng::with_seed(seed)))
}

fn stage(runtime: &Runtime, register: &Register, random: &mut Rng) -> u64 {
    let (totals, pool) = (Arc::<Totals>::default(), Pool::new(2));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (mail, letters) = mpmc::sync_channel(random.usize(..3));
    let world = World::new(mail, listener.local_addr().unwrap(), totals.clone());

    let (own, mut fork) = (totals.clone(), random.fork());
    let server = runtime.spawn(move || serve(&listener, &own, &mut fork));
    let collectors = [(); 2].map(|()| {
        let (own, letters, mut fork) = (totals.clone(), letters.clone(), random.fork());
        runtime.spawn(move || collect(&letters, &own, &mut fork))
    });

    let workers: usize = random.usize(2..=MOST_WORKERS);
    let left = AtomicUsize::new(workers);
    let work = |name: &str, random: Rng| {
        let _done = on_drop(|| _ = left.fetch_sub(1, SeqCst));
        let act = Arc::new(AtomicUsize::new(usize::MAX));
        register.lock().unwrap().push((thread::current(), act.clone()));
        let mut worker = Worker::new(&world, random, name == "custom");
        (0..ACTS_EACH).for_each(|_| worker.act(&act));
        act.store(usize::MAX, SeqCst);
    };
    std::thread::scope(|os_scope| {
        let mut fork: Rng = random.fork();
        let (left, work) = (&left, &work);
        os_scope.spawn(move || heckle(register, left, &mut fork));
        runtime.run(|| {
            thread::scope(|scope| {
                for _ in 0..workers {
                    let (name, builder) = match random.u8(..16) {
                        0 => {
                            let fork: Rng = random.fork();
                            os_scope.spawn(move || work("os", fork));
                            continue;
                        }
                        1..3 => ("custom", pool.builder()),
                        3..6 => ("anchored", Kind::Anchored.builder()),
                        6..9 => ("sharing", Kind::Sharing.builder()),
                        _ => ("roaming", Builder::new()),
                    };
                    let fork: Rng = random.fork();
                    builder
                        .name(name.into())
                        .spawn_scoped(scope, move || work(name, fork))
                        .unwrap();
                }
            });
        });
    });

    world.close();
    server.thread().interrupt();
    collectors.into_iter().chain([server]).for_each(|handle| handle.join().unwrap());
    totals.check();
    (workers * ACTS_EACH) as u64
}

/// Wakes the workers when they least expect it. Their children are left alone, so that nothing
/// makes up for a wake-up that one of those has lost.
fn heckle(register: &Register, left: &AtomicUsize, random: &mut Rng) {
    let longest: u64 = 50 << random.u8(..8);
    while left.load(SeqCst) > 0 {
        let victim = random.choice(&*register.lock().unwrap()).map(|(thread, _)| thread.clone());
        match victim {
            Some(thread) if random.bool() => thread.unpark(),
            Some(thread) => thread.interrupt(),
            None => {}
        }
        std::thread::sleep(Duration::from_micros(random.u64(..longest)));
    }
}

/// Echoes until it is interrupted.
fn serve(listener: &TcpListener, totals: &Totals, random: &mut Rng) {
    let echo = |stream: TcpStream| {
        stream.set_nodelay(true).unwrap();
        let mut buffer = [0; 1024];
        loop {
            let count: usize = match io::Read::read(&mut &stream, &mut buffer) {
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return,
                result => result.unwrap(),
            };
            assert_ne!(count, 0, "the client leaves with a reset");
            totals.bytes.taken(count as u64);
            io::Write::write_all(&mut &stream, &buffer[..count]).unwrap();
        }
    };
    thread::scope(|scope| {
        loop {
            let stream: TcpStream = match listener.accept() {
                Ok((stream, _)) => stream,
                Err(error) => return assert!(thread::is_interrupted(), "{error}"),
            };
            let builder = random.choice(Kind::ALL).unwrap().builder();
            builder.spawn_scoped(scope, move || echo(stream)).unwrap();
        }
    });
}

fn collect(letters: &mpmc::Receiver<u64>, totals: &Totals, random: &mut Rng) {
    loop {
        let letter = if random.bool() {
            letters.recv().map_err(Into::into)
        } else {
            letters.recv_timeout(Duration::from_micros(random.u64(..200)))
        };
        match letter {
            Ok(amount) => totals.mail.taken(amount),
            Err(mpmc::RecvTimeoutError::Timeout) => {}
            Err(mpmc::RecvTimeoutError::Disconnected) => return,
        }
    }
}
