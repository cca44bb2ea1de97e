//! Futex wakes that are made by an inline system call, and what looking out for them costs.

use std::arch::asm;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};
use std::{fs, ptr};

use libc::{FUTEX_PRIVATE_FLAG, FUTEX_WAKE, SYS_futex};
use parkway::thread;

use crate::child;
use crate::limit::{Kind, ms, on_kinds, until};
use crate::objects::{join, parked};

fn wait_for(word: &AtomicU32, wanted: u32) {
    while let seen = word.load(SeqCst)
        && seen != wanted
    {
        c!(syscall(
            SYS_futex,
            word.as_ptr(),
            FUTEX_WAIT | FUTEX_PRIVATE_FLAG,
            seen,
            ptr::null::<u8>()
        ));
    }
}

fn set_and_wake(word: &AtomicU32, value: u32) {
    word.store(value, SeqCst);
    let (operation, all) = (i64::from(FUTEX_WAKE | FUTEX_PRIVATE_FLAG), i64::from(i32::MAX));
    // SAFETY: a wake touches no memory, and these are the registers that the kernel uses.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inout("rax") SYS_futex => _, in("rdi") word, in("rsi") operation, in("rdx") all, out("rcx") _, out("r11") _);
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") SYS_futex, inout("x0") word => _, in("x1") operation, in("x2") all);
    }
}

#[test]
fn parked_threads_hear_an_os_thread() {
    on_kinds(&[Kind::Roaming], 2, || {
        let words: &[AtomicU32] = Vec::from_iter((0..200).map(|_| AtomicU32::new(0))).leak();
        let waiters = words.iter().flat_map(|word| parked(2, move || wait_for(word, 1))).collect();
        parkway::blocking(|| words.iter().for_each(|word| set_and_wake(word, 1)));
        join(waiters);
    });
}

/// At the longest pause, these rounds would outlast the test's limit.
#[test]
fn two_threads_take_turns() {
    static TURN: AtomicU32 = AtomicU32::new(0);
    on_kinds(&[Kind::Roaming], 1, || {
        let play = |first| {
            for turn in (first..100).step_by(2) {
                wait_for(&TURN, turn);
                set_and_wake(&TURN, turn + 1);
            }
        };
        join(vec![thread::spawn(move || play(1)), thread::spawn(move || play(0))]);
    });
}

/// How often the relay has gone to sleep.
fn relay_sleeps() -> u32 {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let mut texts =
        tasks.filter_map(|task| fs::read_to_string(task.unwrap().path().join("status")).ok());
    // It names itself once it runs.
    let Some(status) = texts.find(|status| status.contains("parkway-relay")) else { return 0 };
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

#[test]
fn looks_grow_rare_and_wake_nobody_whom_a_notification_passed_over() {
    static STATE: (Mutex<u32>, Condvar) = (Mutex::new(0), Condvar::new());
    child::run(|| {
        on_kinds(&[Kind::Anchored], 1, || {
            let (woken, changed) = &STATE;
            let waiters = parked(5, move || *changed.wait(woken.lock().unwrap()).unwrap() += 1);
            // A look that fell between a notification's two steps could wake the rest.
            let before = relay_sleeps();
            until(|| relay_sleeps() > before + 1);
            let (before, start) = (relay_sleeps(), std::time::Instant::now());
            changed.notify_one();
            changed.notify_one();
            let was_prompt = relay_sleeps() == before && start.elapsed() < ms(50);
            until(|| relay_sleeps() > before && *woken.lock().unwrap() >= 2);
            thread::sleep(ms(300));
            assert!(*woken.lock().unwrap() == 2 || !was_prompt);
            assert!(u64::from(relay_sleeps() - before) < 8 + start.elapsed().as_secs());
            changed.notify_all();
            join(waiters);
        });
    })
    .assert_success();
}
