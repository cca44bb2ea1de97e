//! State that goes with a thread from one OS thread to the next.

use std::ffi::c_int;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use nix::time::ClockId;
use parkway::thread;

use crate::limit::{self, Kind, limited, ms, on_kinds};
use crate::{
    Bystander, alone, change_mask, is_blocked, stays_its_own, unmounts, wait_in_every_way,
};

unsafe extern "C" {
    safe fn fesetround(direction: c_int) -> c_int;
    safe fn fegetround() -> c_int;
    fn fegetenv(environment: *mut [u64; 8]) -> c_int;
    fn fesetenv(environment: *const [u64; 8]) -> c_int;
}

const UPWARD: c_int = if cfg!(target_arch = "x86_64") { 0x800 } else { 0x40_0000 };

#[test]
fn a_signal_mask_is_the_threads_own_and_costs_no_os_thread() {
    alone(|| {
        let block = || {
            change_mask(libc::SIG_BLOCK, libc::SIGUSR1);
            assert!(unmounts());
        };
        stays_its_own(block, || is_blocked(libc::SIGUSR1));
        let pinned = || parkway::pinned(|| change_mask(libc::SIG_BLOCK, libc::SIGUSR1));
        stays_its_own(pinned, || is_blocked(libc::SIGUSR1));
        let on_pool = || parkway::blocking(|| change_mask(libc::SIG_BLOCK, libc::SIGUSR1));
        stays_its_own(on_pool, || is_blocked(libc::SIGUSR1));
    });
}

#[test]
fn children_get_the_mask_and_the_rounding_of_their_parent() {
    let state = || (is_blocked(libc::SIGUSR2), fegetround(), thread::current().is_virtual());
    let body = move || {
        // The default runtime starts before the change.
        assert_eq!(thread::spawn(state).join().unwrap(), (false, 0, true));
        change_mask(libc::SIG_BLOCK, libc::SIGUSR2);
        fesetround(UPWARD);
        let grandchild = thread::spawn(move || thread::spawn(state).join().unwrap());
        assert_eq!(grandchild.join().unwrap(), (true, UPWARD, true));
        change_mask(libc::SIG_UNBLOCK, libc::SIGUSR2);
        fesetround(0);
        assert_eq!(thread::spawn(state).join().unwrap(), (false, 0, true));
    };
    limited(body);
    for kind in Kind::WITH_BLOCKS {
        limited(move || kind.runtime(2).run(body));
    }
}

#[test]
fn a_rounding_mode_is_the_threads_own() {
    on_kinds(&Kind::WITH_BLOCKS, 1, || {
        let read = || (fegetround(), (black_box(1.0_f64) / black_box(3.0)).to_bits());
        stays_its_own(
            || {
                assert_eq!(
                    [fesetround(UPWARD), fesetround(1)].map(|status| status == 0),
                    [true, false]
                )
            },
            read,
        );
        if cfg!(not(target_feature = "crt-static")) {
            let borrow = || {
                let environment = Bystander::new().ask(|| {
                    let mut environment = [0; 8];
                    fesetround(UPWARD);
                    unsafe { fegetenv(&mut environment) };
                    environment
                });
                assert_eq!(unsafe { fesetenv(&environment) }, 0);
            };
            stays_its_own(borrow, read);
        }
    });
}

fn swap_signal_stack(new: Option<libc::stack_t>) -> libc::stack_t {
    let (new, mut old) =
        (new.as_ref().map_or(ptr::null(), ptr::from_ref), unsafe { mem::zeroed() });
    assert_eq!(unsafe { libc::sigaltstack(new, &mut old) }, 0);
    old
}

const SIGNAL_STACK: usize = 200 << 10;

fn install_signal_stack() -> libc::stack_t {
    let ss_sp = vec![0_u8; SIGNAL_STACK].leak().as_mut_ptr().cast();
    swap_signal_stack(Some(libc::stack_t { ss_sp, ss_flags: 0, ss_size: SIGNAL_STACK }))
}

#[test]
fn a_signal_stack_is_the_threads_own_and_costs_no_os_thread() {
    on_kinds(&Kind::WITH_BLOCKS, 2, || {
        let read = || {
            let stack = swap_signal_stack(None);
            assert_eq!(stack.ss_flags & libc::SS_DISABLE, 0);
            stack.ss_size == SIGNAL_STACK
        };
        stays_its_own(
            || assert!(install_signal_stack().ss_size != SIGNAL_STACK && unmounts()),
            read,
        );
    });
}

#[test]
fn putting_back_an_earlier_signal_stack_gives_the_present_os_threads() {
    on_kinds(&Kind::WITH_BLOCKS, 1, || {
        let carriers = install_signal_stack();
        let address = carriers.ss_sp.expose_provenance();
        let (ss_flags, ss_size) = (carriers.ss_flags, carriers.ss_size);
        parkway::blocking(move || {
            let ss_sp = ptr::with_exposed_provenance_mut(address);
            swap_signal_stack(Some(libc::stack_t { ss_sp, ss_flags, ss_size }));
            let present = swap_signal_stack(None);
            assert!(present.ss_sp != ss_sp && present.ss_size != SIGNAL_STACK);
        });
    });
}

fn time_on(clock: ClockId) -> Duration {
    clock.now().unwrap().into()
}

fn own_time() -> Duration {
    time_on(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

/// Keeps the core, since on a busy machine a thread that gives it away gets little CPU time.
fn spin_for(span: Duration, clock: ClockId) {
    let (start, began) = (time_on(clock), Instant::now());
    while time_on(clock) - start < span {
        assert!(began.elapsed() < limit::LIMIT / 2, "the clock has stopped");
    }
}

fn compute_for(span: Duration) {
    spin_for(span, ClockId::CLOCK_THREAD_CPUTIME_ID);
}

#[test]
fn a_cpu_clock_counts_its_own_thread_alone() {
    on_kinds(&Kind::WITH_BLOCKS, 1, || {
        let (other, mut clock) = (Bystander::new(), 0);
        assert_eq!(unsafe { libc::pthread_getcpuclockid(other.pthread(), &mut clock) }, 0);
        assert_eq!(ClockId::from_raw(clock).res(), ClockId::CLOCK_THREAD_CPUTIME_ID.res());
        // An emulator takes its time over code that it has not seen.
        other.ask(|| compute_for(ms(1)));
        let (mine, others) = (own_time(), time_on(ClockId::from_raw(clock)));
        other.ask(|| compute_for(ms(200)));
        assert!(own_time() - mine < ms(100));
        assert!(time_on(ClockId::from_raw(clock)) - others >= ms(200));
        parkway::blocking(|| compute_for(ms(20)));
        wait_in_every_way();
        let used = nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_THREAD);
        let used = used.unwrap().user_time();
        let used = Duration::new(used.tv_sec() as u64, used.tv_usec() as u32 * 1000);
        assert!(used - mine >= ms(19) && used <= own_time());
    });
}

#[test]
fn a_long_run_counts_although_nobody_had_asked_for_the_clock() {
    static RELIEVED: AtomicBool = AtomicBool::new(false);
    on_kinds(&[Kind::Roaming], 1, || {
        // Once the child runs, the monitor has noticed this thread.
        thread::spawn(|| RELIEVED.store(true, SeqCst));
        limit::hog_until(|| RELIEVED.load(SeqCst));
        spin_for(ms(30), ClockId::from_raw(!crate::os_thread() << 3 | 6));
        thread::sleep(ms(1));
        assert!(own_time() >= ms(30));
    });
}
