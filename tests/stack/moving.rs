//! More stacks than there are mappings to guard at once, as before Linux 6.13.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, mpsc};
use std::{fs, panic, ptr};

use parkway::sync::{Barrier, Semaphore};
use parkway::thread::{self, Builder};
use parkway::{Continuation, Runnable, Runtime, Scheduler, Stack, Step, Yielder};

use crate::limit::{Kind, ms, until};
use crate::usage::use_up_mappings;
use crate::{KIB, child, limit, mappings, page_size, recurse_for_ever, run_on, seccomp};

/// How many mappings stacks are left. It would hold the guards of 4,200, of which 3,150 stay in place.
const ROOM: usize = 8400;
const STACKS: usize = 4400;

/// Returns `false` where the limit is too high to reach.
fn crowd_the_process() -> bool {
    seccomp::deny_guard_regions();
    use_up_mappings(ROOM)
}

/// Has the kernel try the byte below `limit`. A signal handler may call this.
fn is_guarded(limit: usize) -> bool {
    // SAFETY: the kernel checks the address, and only reads. `errno` is the caller's own.
    unsafe {
        let before = libc::__errno_location().read();
        libc::syscall(libc::SYS_faccessat, libc::AT_FDCWD, limit - 1, libc::F_OK);
        libc::__errno_location().replace(before) == libc::EFAULT
    }
}

/// Checks the guard of the stack that it was made on, at the latest when it is dropped.
struct Witness(usize);

impl Witness {
    fn new() -> Self {
        let witness = Self(limit());
        witness.check();
        witness
    }

    fn check(&self) {
        if !is_guarded(self.0) {
            eprintln!("the stack at {:#x} runs without its guard", self.0);
            std::process::abort();
        }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.check();
    }
}

/// Runs `body` on many threads at once. It gets its number, and a call that waits for all the others.
fn crowd(builder: impl Fn() -> Builder, body: impl Fn(usize, &dyn Fn()) + Sync) {
    let (all, body) = (&Barrier::new(STACKS), &body);
    thread::scope(|scope| {
        for number in 0..STACKS {
            let builder = builder().stack_size(128 * KIB);
            builder.spawn_scoped(scope, move || body(number, &|| _ = all.wait())).unwrap();
        }
    });
}

/// Makes `count` mappings, or as many as the kernel allows. They stay until the result is called.
fn make_mappings(count: usize) -> (usize, impl FnOnce()) {
    let (flags, length) = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, count * page_size());
    // SAFETY: the mapping is new, and nothing else uses it.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), length, libc::PROT_NONE, flags, -1, 0);
        let split = |&page: &usize| {
            libc::mprotect(start.byte_add(page * page_size()), 1, libc::PROT_READ) == 0
        };
        let made = 2 * (0..count).step_by(2).take_while(split).count();
        (made, move || assert_eq!(libc::munmap(start, length), 0))
    }
}

#[test]
fn a_thread_has_its_guard_after_every_kind_of_switch_and_the_program_has_room() {
    for kind in [Kind::Roaming, Kind::Sharing] {
        child::run(|| {
            if !crowd_the_process() {
                return;
            }
            let (before, one_at_a_time) = (mappings(), Semaphore::new(1));
            kind.runtime(2).run(|| {
                crowd(Builder::new, |number, meet| {
                    let witness = Witness::new();
                    let contend = || drop((one_at_a_time.acquire(), thread::yield_now()));
                    // A thread that starts as another ends takes its stack over.
                    let spawn = || {
                        let small = || Builder::new().stack_size(128 * KIB);
                        let start = |()| small().spawn(|| drop(Witness::new())).unwrap();
                        [(); 2].map(start).into_iter().for_each(|child| child.join().unwrap());
                    };
                    let sleep = || thread::sleep(ms(1));
                    let offload = || parkway::blocking(|| ());
                    let rare: [&dyn Fn(); 4] = [&contend, &spawn, &sleep, &offload];
                    for switch in [meet, &thread::yield_now].iter().chain(rare.get(number % 16)) {
                        switch();
                        witness.check();
                    }
                    if number == 0 {
                        assert!(mappings() < before + ROOM - ROOM / 8, "{}", mappings() - before);
                    }
                    meet();
                });
            });
            // The C library keeps the stacks and heaps of OS threads.
            assert!(mappings() < before + 200, "{before} to {}", mappings());
        })
        .assert_success();
    }
}

#[test]
fn a_thread_that_waits_or_unwinds_inside_continuations_has_all_their_guards() {
    child::run(|| {
        if !crowd_the_process() {
            return;
        }
        Kind::Roaming.runtime(2).run(|| {
            crowd(Builder::new, |_, meet| {
                let outer = Witness::new();
                let nested = || {
                    run_on(&mut Stack::new(0).unwrap(), || {
                        let inner = Witness::new();
                        for switch in [meet, &thread::yield_now] {
                            switch();
                            [&outer, &inner].into_iter().for_each(Witness::check);
                        }
                        panic::resume_unwind(Box::new(()));
                    })
                };
                panic::catch_unwind(panic::AssertUnwindSafe(nested)).unwrap_err();
            });
        });
    })
    .assert_success();
}

/// Suspends from inside another continuation if it is `nested`, and overflows when it is told to.
fn generator(nested: bool) -> Continuation<bool, usize, ()> {
    Continuation::with_stack(Stack::new(0).unwrap(), move |yielder: &Yielder<bool, usize>, _| {
        let outer = Witness::new();
        let go_on = || {
            let inner = Witness::new();
            while !yielder.suspend(inner.0) {
                [&outer, &inner].into_iter().for_each(Witness::check);
            }
            recurse_for_ever();
        };
        if nested { run_on(&mut Stack::new(0).unwrap(), go_on) } else { go_on() }
    })
}

#[test]
fn a_continuation_has_its_guards_when_it_is_resumed_or_dropped_and_its_overflow_is_caught() {
    child::run(|| {
        let is_crowded = crowd_the_process();
        let mut all = Vec::new();
        // The second time they are stacks from the pool.
        for _ in 0..2 {
            all.clear();
            all.extend((0..STACKS).map(|number| generator(number % 2 == 0)));
            all.iter_mut().for_each(|one| _ = one.resume(false));
        }
        let limits = Vec::from_iter(all.iter_mut().map(|one| one.resume(false)));
        let bare = |step: &Step<_, _>| matches!(*step, Step::Yielded(limit) if !is_guarded(limit));
        let bare = limits.iter().position(bare);
        assert_eq!(bare.is_some(), is_crowded);
        all[bare.unwrap_or(0)].resume(true);
    })
    .assert_aborted("has overflowed its stack of 64 KiB");
}

#[test]
fn continuations_with_fixed_guards_do_not_keep_those_of_all_that_they_are_suspended_in() {
    fn nest(depth: usize, yielder: &Yielder<(), ()>) {
        let _witness = Witness::new();
        match depth {
            0 => yielder.suspend(()),
            _ => run_on(&mut Stack::new(0).unwrap(), || nest(depth - 1, yielder)),
        }
    }
    child::run(|| {
        crowd_the_process();
        let outer = |_| Continuation::with_stack(Stack::new(0).unwrap(), |y, ()| nest(7, y));
        let mut all = Vec::from_iter((0..STACKS / 6).map(outer));
        assert!(all.iter_mut().all(|one| one.resume(()).is_yielded()));
        // The rest are unwound.
        assert!(all.iter_mut().step_by(2).all(|one| one.resume(()).is_done()));
    })
    .assert_success();
}

#[test]
fn the_overflow_of_a_thread_whose_guard_had_gone_is_caught() {
    child::run(|| {
        let is_crowded = crowd_the_process();
        let (tell, told) = mpsc::channel();
        let start = |_| {
            let tell = tell.clone();
            let dive = move || (tell.send(limit()), thread::park(), recurse_for_ever());
            (Builder::new().stack_size(0).spawn(dive).unwrap(), told.recv().unwrap())
        };
        let mut threads = Vec::from_iter((0..STACKS).map(start));
        let bare = threads.iter().position(|&(_, limit)| !is_guarded(limit));
        assert_eq!(bare.is_some(), is_crowded);
        let (diver, _) = threads.swap_remove(bare.unwrap_or(0));
        diver.thread().unpark();
        diver.join().unwrap().0.unwrap();
    })
    .assert_aborted("has overflowed its stack of 64 KiB");
}

#[test]
fn a_signal_never_finds_a_stack_without_its_guard() {
    static LIMITS: OnceLock<Vec<usize>> = OnceLock::new();
    static CHECKED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn check(_: c_int) {
        let (local, limits) = (0_u8, LIMITS.get().unwrap());
        let here = std::hint::black_box(&raw const local).addr();
        let below = limits[..limits.partition_point(|&limit| limit <= here)].last();
        if let Some(&limit) = below.filter(|&&limit| here < limit + 128 * KIB + page_size()) {
            drop(Witness(limit));
            CHECKED.fetch_add(1, SeqCst);
        }
    }
    fn signal_carriers(stop: &AtomicBool) {
        let tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap());
        let is_carrier = |task: &fs::DirEntry| {
            let name = fs::read_to_string(task.path().join("comm")).unwrap_or_default();
            ["parkway-0\n", "parkway-1\n"].contains(&name.as_str())
        };
        let id = |task: fs::DirEntry| task.file_name().to_str().unwrap().parse::<c_int>().unwrap();
        let carriers = Vec::from_iter(tasks.filter(is_carrier).map(id));
        // SAFETY: `check` is a signal handler, and the signals go to this process's own threads.
        unsafe {
            libc::signal(libc::SIGUSR1, check as *const () as usize);
            for &carrier in carriers.iter().cycle().take_while(|_| !stop.load(SeqCst)) {
                libc::syscall(libc::SYS_tgkill, libc::getpid(), carrier, libc::SIGUSR1);
                std::thread::sleep(ms(1) / 10);
            }
        }
    }
    child::run(|| {
        crowd_the_process();
        let (runtime, limits) = (Kind::Anchored.runtime(2), std::sync::Mutex::new(Vec::new()));
        let (gathered, stop) = (std::sync::Barrier::new(2), AtomicBool::new(false));
        let keep_switching = |number, meet: &dyn Fn()| {
            limits.lock().unwrap().push(limit());
            meet();
            if number == 0 {
                gathered.wait();
            }
            while CHECKED.load(SeqCst) < 1000 {
                thread::yield_now();
            }
            // No stack is given back while signals come.
            stop.store(true, SeqCst);
            meet();
        };
        std::thread::scope(|scope| {
            scope.spawn(|| runtime.run(|| crowd(Builder::new, keep_switching)));
            gathered.wait();
            let mut limits = limits.lock().unwrap().clone();
            limits.sort_unstable();
            LIMITS.set(limits).unwrap();
            signal_carriers(&stop);
        });
    })
    .assert_success();
}

#[test]
fn threads_that_block_their_os_threads_keep_their_guards_while_the_rest_take_turns() {
    const BLOCKED: usize = 40;
    child::run(|| {
        crowd_the_process();
        let (blocked, turns) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let (others, all_blocked) = (STACKS - BLOCKED, Barrier::new(STACKS - BLOCKED));
        let over = std::sync::Barrier::new(BLOCKED + 1);
        Kind::Roaming.runtime(2).run(|| {
            crowd(Builder::new, |number, meet| {
                let _witness = Witness::new();
                meet();
                if number >= others {
                    blocked.fetch_add(1, SeqCst);
                    return parkway::pinned(|| _ = over.wait());
                } else if number == 0 {
                    until(|| blocked.load(SeqCst) == BLOCKED);
                }
                all_blocked.wait();
                if turns.fetch_add(1, SeqCst) == others - 1 {
                    parkway::pinned(|| over.wait());
                }
            });
        });
    })
    .assert_success();
}

#[test]
fn a_custom_schedulers_threads_have_their_guards() {
    struct Queue(mpsc::Sender<Runnable>);
    impl Scheduler for Queue {
        fn execute(&self, runnable: Runnable) {
            self.0.send(runnable).unwrap();
        }
    }
    child::run(|| {
        crowd_the_process();
        let (sender, runnables) = mpsc::channel();
        let queue = Arc::new(Queue(sender));
        std::thread::spawn(move || runnables.iter().for_each(|one| one.run().unwrap()));
        let builder = || Builder::new().scheduler(queue.clone());
        crowd(builder, |_, meet| drop((Witness::new(), meet(), Witness::new(), meet())));
    })
    .assert_success();
}

#[test]
fn threads_go_on_when_the_program_takes_every_mapping_that_is_left() {
    child::run(|| {
        if !crowd_the_process() {
            return;
        }
        Kind::Anchored.runtime(2).run(|| {
            crowd(Builder::new, |number, meet| {
                let witness = Witness::new();
                meet();
                let taken = (number == 0).then(|| make_mappings(2 * ROOM));
                (0..2).for_each(|_| (meet(), witness.check()).1);
                if let Some((made, unmap)) = taken {
                    unmap();
                    assert!((ROOM / 2..2 * ROOM).contains(&made), "{made}");
                }
            });
        });
    })
    .assert_success();
}

/// With default settings, that is.
#[test]
fn thousands_of_threads_switch_without_a_call_for_their_guards() {
    child::run(|| {
        seccomp::deny_guard_regions();
        let runtime: Runtime = Kind::Sharing.runtime(1);
        runtime.run(|| {
            crowd(Builder::new, |number, meet| {
                let witness = Witness::new();
                meet();
                if number == 0 {
                    let deny = || seccomp::deny(libc::SYS_mprotect, libc::ENOMEM);
                    std::thread::spawn(deny).join().unwrap().unwrap();
                }
                (0..2).for_each(|_| (meet(), witness.check()).1);
            });
        });
    })
    .assert_success();
}
