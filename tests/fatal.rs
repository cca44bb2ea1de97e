//! The runtime's last words, and the scopes that must outlast their threads whatever happens.

#[path = "common/child.rs"]
mod child;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use std::time::Duration;
use std::{mem, panic, ptr};

use parkway::{Continuation, Yielder, task, thread};

const MESSAGE: &str = "parkway: fatal: a borrowing continuation would outlive its scope";

/// Calls this thread's `HOOK` once, in its next allocation of at least that many bytes.
struct Hooked;

#[global_allocator]
static ALLOCATOR: Hooked = Hooked;

type Hook = (usize, fn());

std::thread_local! {
    static HOOK: Cell<Option<Hook>> = const { Cell::new(None) };
}

// SAFETY: every call is passed on to the system's allocator, and no hook unwinds.
unsafe impl GlobalAlloc for Hooked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if let Some((_, hook)) = HOOK.get().filter(|&(least, _)| layout.size() >= least) {
            HOOK.set(None);
            hook();
        }
        // SAFETY: passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Causes a fatal error, with a body that catches every unwind. `at_last` is the last code to run.
fn fail(at_last: fn()) {
    // SAFETY: the signal ends a child that hangs.
    unsafe { libc::alarm(30) };
    let body = |yielder: &Yielder<(), ()>, ()| {
        for _ in 0..10_000 {
            drop(panic::catch_unwind(panic::AssertUnwindSafe(|| yielder.suspend(()))));
        }
        at_last();
        yielder.suspend(());
    };
    Continuation::scope(body, |mut continuation| continuation.resume(()));
}

#[test]
fn the_message_gets_out_while_stderr_is_locked() {
    child::run(|| {
        std::thread::spawn(|| mem::forget(io::stderr().lock())).join().unwrap();
        fail(|| ());
    })
    .assert_aborted(MESSAGE);
}

#[test]
fn it_does_not_allocate() {
    // SAFETY: it ends the process.
    child::run(|| fail(|| HOOK.set(Some((0, || unsafe { libc::_exit(1) })))))
        .assert_aborted(MESSAGE);
}

#[test]
fn it_aborts_when_stderr_is_closed_or_a_full_pipe() {
    child::run(|| {
        // SAFETY: nothing but the message uses the descriptor afterwards.
        unsafe { libc::close(libc::STDERR_FILENO) };
        fail(|| ());
    })
    .assert_signal(libc::SIGABRT);
    // QEMU writes a line of its own about the signal, and would wait for the pipe.
    if child::is_emulated() {
        return;
    }
    child::run(|| {
        let (_reader, mut writer) = io::pipe().unwrap();
        // SAFETY: both calls take only numbers.
        let size = unsafe {
            libc::dup2(writer.as_raw_fd(), libc::STDERR_FILENO);
            libc::fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ)
        };
        writer.write_all(&vec![0; size as usize]).unwrap();
        fail(|| ());
    })
    .assert_signal(libc::SIGABRT);
}

/// Whatever a hook or an allocator does may need the scope's locks, or wait for a thread that does.
#[test]
fn a_scope_calls_the_allocator_under_no_spin_lock() {
    type Scope<'scope> = task::Scope<'scope, 'static, (), ()>;
    static SCOPE: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());
    fn cancel() {
        // SAFETY: the hook is set only while the scope's body runs.
        unsafe { &*SCOPE.load(SeqCst).cast::<Scope<'_>>() }.cancel();
    }
    child::run(|| {
        // SAFETY: the signal ends a child that hangs.
        unsafe { libc::alarm(60) };
        thread::spawn(|| ()).join().unwrap();
        // Each size picks out other allocations. The smallest is one that every fork makes.
        for (least, forks) in (8..400).step_by(8).flat_map(|least| [(least, 0), (least, 14)]) {
            let outcome = task::all(|scope: &Scope<'_>| {
                let wait = || thread::sleep_interruptibly(Duration::MAX).map_err(drop);
                (0..forks).for_each(|_| scope.fork(wait));
                SCOPE.store(ptr::from_ref(scope).cast_mut().cast(), SeqCst);
                HOOK.set(Some((least, cancel)));
                scope.fork(wait);
                scope.cancel();
                HOOK.set(None);
            });
            assert!(matches!(outcome, Err(task::Error::Cancelled)));
        }
    })
    .assert_success();
}

/// By then std's own thread-locals are gone, and a wait that needs them could unwind.
#[test]
fn a_scope_in_a_pthread_keys_destructor_outlasts_its_threads() {
    static ENDED: AtomicBool = AtomicBool::new(false);
    static KEY: std::sync::OnceLock<libc::pthread_key_t> = std::sync::OnceLock::new();
    const SCOPES: [fn(); 2] = [
        || thread::scope(|scope| _ = scope.spawn(work)),
        || _ = task::all::<(), (), _>(|scope| scope.fork(|| (work(), Ok(())).1)),
    ];
    fn work() {
        thread::sleep(Duration::from_millis(100));
        ENDED.store(true, SeqCst);
    }
    /// `plan` is twice the number of rounds that are left, plus the scope's index.
    unsafe extern "C" fn destructor(plan: *mut libc::c_void) {
        if plan.addr() >= 4 {
            // SAFETY: the key exists.
            unsafe {
                libc::pthread_setspecific(KEY.get().copied().unwrap(), plan.wrapping_byte_sub(2))
            };
            return;
        }
        SCOPES[plan.addr() % 2]();
        assert!(ENDED.load(SeqCst), "the scope was left early");
    }
    child::run(|| {
        thread::spawn(|| ()).join().unwrap();
        let mut key = 0;
        // SAFETY: the destructor takes any value.
        assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(destructor)) }, 0);
        KEY.set(key).unwrap();
        for plan in 2..8 {
            // SAFETY: the key exists.
            let set =
                move || unsafe { libc::pthread_setspecific(key, ptr::without_provenance(plan)) };
            std::thread::spawn(set).join().unwrap();
            assert!(ENDED.swap(false, SeqCst), "plan {plan}");
        }
    })
    .assert_success();
}
