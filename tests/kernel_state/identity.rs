//! A thread's id, name and stack, as libc gives them.

use std::collections::HashSet;
use std::ffi::CStr;
use std::ops::Range;
use std::{mem, ptr};

use parkway::thread;

use crate::limit::{Kind, on_kinds, with_own_thread_locals};
use crate::{Bystander, child, os_thread, unmounts, wait_in_every_way};

fn gettid() -> i32 {
    unsafe { libc::gettid() }
}

#[test]
fn each_thread_has_an_id_of_its_own_wherever_it_runs() {
    with_own_thread_locals(|| {
        let threads: Vec<_> = (0..50).map(|_| Bystander::new()).collect();
        let ids: HashSet<_> = threads.iter().map(|thread| thread.ask(gettid)).collect();
        assert_eq!(ids.len(), threads.len());
        let mine = gettid();
        wait_in_every_way();
        assert_eq!([gettid(), parkway::blocking(gettid)], [mine; 2]);
        assert_eq!(unsafe { libc::syscall(libc::SYS_gettid) }, mine.into());
        assert!(!ids.contains(&mine));
    });
}

#[test]
fn inside_pinned_the_id_is_the_kernels() {
    with_own_thread_locals(|| {
        let is_real = || {
            parkway::pinned(|| {
                let link = std::fs::read_link("/proc/thread-self").unwrap();
                link.ends_with(gettid().to_string())
            })
        };
        assert!(is_real() && parkway::blocking(is_real));
    });
}

#[test]
fn the_id_of_a_thread_that_has_ended_is_refused() {
    child::run(|| {
        on_kinds(&Kind::WITH_BLOCKS, 1, || {
            let other = Bystander::new();
            let (id, process) = (other.ask(gettid), std::process::id());
            let probe = || unsafe { libc::syscall(libc::SYS_tgkill, process, id, 0) };
            assert_eq!(probe(), 0);
            other.finish();
            assert_eq!((probe(), nix::errno::Errno::last_raw()), (-1, libc::ESRCH));
        });
    })
    .assert_success();
}

fn name_of(thread: libc::pthread_t) -> String {
    let mut name = [0_u8; 16];
    assert_eq!(unsafe { libc::pthread_getname_np(thread, name.as_mut_ptr().cast(), 16) }, 0);
    CStr::from_bytes_until_nul(&name).unwrap().to_str().unwrap().to_owned()
}

fn own_name() -> String {
    let mut name = [0_u8; 16];
    assert_eq!(unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) }, 0);
    CStr::from_bytes_until_nul(&name).unwrap().to_str().unwrap().to_owned()
}

#[test]
fn a_name_is_the_threads_own_and_costs_no_os_thread() {
    on_kinds(&Kind::WITH_BLOCKS, 2, || {
        let rename = || {
            assert_eq!(
                unsafe { libc::prctl(libc::PR_SET_NAME, c"more than 15 bytes".as_ptr()) },
                0
            );
            assert_eq!(own_name(), "more than 15 by");
            assert!(unmounts());
            let comm = std::fs::read_to_string(format!("/proc/self/task/{}/comm", os_thread()));
            assert!(!comm.is_ok_and(|name| name.starts_with("more")));
        };
        crate::stays_its_own(rename, own_name);
    });
}

#[test]
fn a_thread_can_name_another_and_a_dump_shows_that() {
    on_kinds(&Kind::WITH_BLOCKS, 2, || {
        let other = Bystander::new();
        let set = |name: &CStr| unsafe { libc::pthread_setname_np(other.pthread(), name.as_ptr()) };
        assert_eq!([set(c"écrivain"), set(c"more than 15 bytes")], [0, libc::ERANGE]);
        assert_eq!([name_of(other.pthread()), other.ask(own_name)], ["écrivain"; 2]);
        assert!(parkway::dump().to_string().contains("écrivain"));
        let own = || name_of(unsafe { libc::pthread_self() });
        let built = thread::Builder::new().name("from the builder".into()).spawn(own);
        assert_eq!(built.unwrap().join().unwrap(), "from the builde");
    });
}

fn stack_of(thread: libc::pthread_t) -> Range<usize> {
    unsafe {
        let (mut attributes, mut low, mut size, mut guard) = (mem::zeroed(), ptr::null_mut(), 0, 0);
        assert_eq!(libc::pthread_getattr_np(thread, &mut attributes), 0);
        assert_eq!(libc::pthread_attr_getstack(&attributes, &mut low, &mut size), 0);
        assert_eq!(libc::pthread_attr_getguardsize(&attributes, &mut guard), 0);
        libc::pthread_attr_destroy(&mut attributes);
        assert!(guard > 0 || cfg!(target_env = "musl"));
        low.addr()..low.addr() + size
    }
}

fn a_local() -> usize {
    let local = 0;
    std::hint::black_box(&raw const local).addr()
}

#[test]
fn the_stacks_bounds_hold_the_threads_locals() {
    with_own_thread_locals(|| {
        let check = || {
            let stack = stack_of(unsafe { libc::pthread_self() });
            assert!(stack.contains(&a_local()));
            stack.len()
        };
        check();
        parkway::blocking(check);
        let small = thread::Builder::new().stack_size(64 << 10).spawn(check).unwrap();
        assert!((64 << 10..128 << 10).contains(&small.join().unwrap()));
        let other = Bystander::new();
        assert!(stack_of(other.pthread()).contains(&other.ask(a_local)));
    });
}
