//! A thread that once went deep gives that memory back while it is parked, and loses nothing by it.

use std::hint::black_box;
use std::ptr::NonNull;
use std::sync::{Arc, mpsc};

use parkway::sync::Barrier;
use parkway::thread::{self, Builder};
use parkway::{Runnable, Scheduler, Stack, remaining_stack};

use crate::limit::{HOUR, Kind};
use crate::{KIB, child, descend_to, eventually, is_resident, limit, page_size, run_on, status};

/// When QEMU emulates larger pages, `mincore` still answers for the machine's own.
fn cannot_see_memory() -> bool {
    child::is_emulated() && page_size() != 4 * KIB
}

fn depth() -> usize {
    (150 * KIB).max(10 * page_size())
}

/// Touches [`depth`] bytes of the running stack. Returns a page in the middle of that.
fn go_deep() -> usize {
    let left = remaining_stack().unwrap();
    descend_to(left - depth());
    let page = limit() + (left - depth() / 2) / page_size() * page_size();
    assert!(is_resident(page));
    page
}

/// Calls `f` below several pages of live frames, and checks them afterwards.
#[inline(never)]
fn under_live_frames(f: &mut dyn FnMut()) {
    let mut live = [0xa5_u8; 20 * KIB];
    black_box(&mut live);
    f();
    assert!(black_box(&live).iter().all(|&byte| byte == 0xa5));
}

#[test]
fn parked_threads_come_down_to_a_few_pages_each() {
    const THREADS: usize = 1000;
    // QEMU's own memory would be counted, and its pages may be larger.
    if child::is_emulated() {
        return;
    }
    child::run(|| {
        let (runtime, all) = (Kind::Roaming.runtime(2), Barrier::new(THREADS + 1));
        let before = status("VmRSS");
        let rest = || (go_deep(), all.wait(), all.wait());
        let start = || thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(rest))));
        std::thread::scope(|scope| {
            scope.spawn(|| runtime.run(start));
            all.wait();
            eventually("memory goes back", || status("VmRSS") < before + THREADS * 6 * page_size());
            all.wait();
        });
    })
    .assert_success();
}

struct Queue(mpsc::Sender<Runnable>);

impl Scheduler for Queue {
    fn execute(&self, runnable: Runnable) {
        self.0.send(runnable).unwrap();
    }
}

#[test]
fn they_do_so_in_any_wait_and_again_after_each_dive() {
    /// Goes deep, reports a page of each stack on which it has, and waits for a message.
    type Case = fn(&dyn Fn(usize), &Inbox);
    type Inbox = parkway::sync::mpmc::Receiver<()>;
    let cases: [Case; 4] = [
        |report, inbox| (report(go_deep()), inbox.recv().unwrap()).1,
        |report, inbox| (report(go_deep()), inbox.recv_timeout(HOUR).unwrap()).1,
        |report, inbox| {
            report(go_deep());
            // A wait in parkway would show as the thread's own, so this is one in the kernel.
            parkway::blocking(|| until_in_kernel(|| inbox.try_recv().is_ok()));
        },
        |report, inbox| {
            let mut stack = Stack::new(1024 * KIB).unwrap();
            report(go_deep());
            let mut inside = || (report(go_deep()), inbox.recv().unwrap()).1;
            run_on(&mut stack, || under_live_frames(&mut inside));
            assert!(stack.high_water_mark() > depth() + 20 * KIB);
        },
    ];
    if cannot_see_memory() {
        return;
    }
    child::run(|| {
        let (sender, runnables) = mpsc::channel();
        std::thread::spawn(move || runnables.iter().for_each(|one: Runnable| one.run().unwrap()));
        let custom = Arc::new(Queue(sender));
        let builders = || {
            let custom = Builder::new().scheduler(custom.clone());
            [Kind::Roaming.builder(), Kind::Sharing.builder(), custom]
        };
        let (report, pages) = mpsc::channel();
        let start = |(builder, case): (Builder, Case)| {
            let (report, (wake, inbox)) = (report.clone(), parkway::sync::mpmc::channel());
            let mut dive = move || case(&|page| report.send(page).unwrap(), &inbox);
            (
                wake,
                builder.spawn(move || (0..2).for_each(|_| under_live_frames(&mut dive))).unwrap(),
            )
        };
        let all = cases.into_iter().flat_map(|case| builders().map(|builder| (builder, case)));
        let threads = Vec::from_iter(all.map(start));
        for _ in 0..2 {
            let pages = Vec::from_iter(pages.iter().take(threads.len() + builders().len()));
            eventually("memory goes back", || !pages.iter().any(|&page| is_resident(page)));
            threads.iter().for_each(|(wake, _)| wake.send(()).unwrap());
        }
        threads.into_iter().for_each(|(_, thread)| thread.join().unwrap());
    })
    .assert_success();
}

fn until_in_kernel(done: impl Fn() -> bool) {
    while !done() {
        std::thread::sleep(crate::limit::ms(10));
    }
}

/// Runs `f` on a stack of another library's in `memory`, as the manual page of `makecontext` does.
#[cfg(target_env = "gnu")]
fn on_ucontext(memory: &mut [u8], f: fn()) {
    thread_local!(static BODY: std::cell::Cell<fn()> = const { std::cell::Cell::new(|| ()) });
    extern "C" fn start() {
        BODY.get()();
    }
    BODY.set(f);
    // SAFETY: both contexts and the memory outlast the call, and each context is entered once.
    unsafe {
        let [mut caller, mut callee]: [libc::ucontext_t; 2] = std::mem::zeroed();
        assert_eq!(libc::getcontext(&mut callee), 0);
        (callee.uc_stack.ss_sp, callee.uc_stack.ss_size) =
            (memory.as_mut_ptr().cast(), memory.len());
        callee.uc_link = &raw mut caller;
        libc::makecontext(&mut callee, start, 0);
        assert_eq!(libc::swapcontext(&raw mut caller, &callee), 0);
    }
}

fn on_lent_stack(memory: &mut [u8], f: fn()) {
    // SAFETY: the memory outlasts the stack, and a wait needs far less.
    run_on(&mut unsafe { Stack::from_memory(NonNull::from(memory)) }.unwrap(), f);
}

#[test]
fn frames_below_a_stack_that_lies_in_a_local_array_are_kept() {
    static ALL: std::sync::LazyLock<Barrier> =
        std::sync::LazyLock::new(|| Barrier::new(2 * WAYS.len() + 1));
    type Way = fn(&mut [u8], fn());
    const WAYS: &[Way] = &[
        on_lent_stack,
        #[cfg(target_env = "gnu")]
        on_ucontext,
    ];
    if cannot_see_memory() {
        return;
    }
    child::run(|| {
        let start = |(way, nested): (Way, bool)| {
            let carve = move || {
                let mut memory = [0_u8; 128 * KIB];
                under_live_frames(&mut || way(&mut memory, || _ = (ALL.wait(), ALL.wait())));
            };
            let nest = move || run_on(&mut Stack::new(1024 * KIB).unwrap(), carve);
            thread::spawn(move || if nested { nest() } else { carve() })
        };
        let all = WAYS.iter().flat_map(|&way| [(way, false), (way, true)]);
        let threads = Vec::from_iter(all.map(start));
        ALL.wait();
        // A thread that parks later has its turn no sooner than theirs, give or take a sweep.
        for _ in 0..2 {
            let (tell, told) = mpsc::channel();
            thread::spawn(move || (tell.send(go_deep()), thread::sleep(HOUR)));
            let page = told.recv().unwrap();
            eventually("memory goes back", || !is_resident(page));
        }
        ALL.wait();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    })
    .assert_success();
}
