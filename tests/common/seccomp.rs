//! Filters system calls, as to make the kernel look older than it is. For use inside `child::run`.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::mem::offset_of;
use std::{io, ptr};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, seccomp_data, sock_filter};

const MADV_GUARD_INSTALL: u32 = 102;

fn load(offset: usize) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset as u32 }
}

fn unless_equal_skip(value: u32, instructions: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | BPF_JEQ | BPF_K) as u16, jt: 0, jf: instructions, k: value }
}

fn answer(action: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action }
}

/// Refuses `MADV_GUARD_INSTALL` as kernels before 6.13 do, so that guards are made by `mprotect`.
/// Call it before the first stack is made.
pub fn deny_guard_regions() {
    answer_guard_regions_with(libc::EINVAL);
}

/// Reports success for `MADV_GUARD_INSTALL` and installs nothing, as QEMU does.
pub fn fake_guard_regions() {
    answer_guard_regions_with(0);
}

fn answer_guard_regions_with(errno: i32) {
    let installed: io::Result<()> = install(&mut [
        load(offset_of!(seccomp_data, nr)),
        unless_equal_skip(libc::SYS_madvise as u32, 3),
        load(offset_of!(seccomp_data, args) + 2 * size_of::<u64>()),
        unless_equal_skip(MADV_GUARD_INSTALL, 1),
        answer(libc::SECCOMP_RET_ERRNO | errno as u32),
        answer(libc::SECCOMP_RET_ALLOW),
    ]);
    // QEMU has no seccomp, and no guard regions either.
    assert!(!has_guard_regions(), "guard regions still work; the filter gave {installed:?}");
}

/// Makes one system call fail with `errno`, on every thread. Fails under QEMU.
pub fn deny(syscall: libc::c_long, errno: i32) -> io::Result<()> {
    install(&mut [
        load(offset_of!(seccomp_data, nr)),
        unless_equal_skip(syscall as u32, 1),
        answer(libc::SECCOMP_RET_ERRNO | errno as u32),
        answer(libc::SECCOMP_RET_ALLOW),
    ])
}

/// Ends the process at this OS thread's next system call, unless that is its exit.
pub fn allow_only_exit() {
    let filter = &mut [
        load(offset_of!(seccomp_data, nr)),
        unless_equal_skip(libc::SYS_exit_group as u32, 1),
        answer(libc::SECCOMP_RET_ALLOW),
        answer(libc::SECCOMP_RET_KILL_PROCESS),
    ];
    install_with(filter, 0).unwrap();
}

fn install(filter: &mut [sock_filter]) -> io::Result<()> {
    install_with(filter, libc::SECCOMP_FILTER_FLAG_TSYNC)
}

fn install_with(filter: &mut [sock_filter], flags: libc::c_ulong) -> io::Result<()> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel only reads the program.
    let failed: bool = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize) != 0
            || libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Whether `MADV_GUARD_INSTALL` really guards a page.
pub fn has_guard_regions() -> bool {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the page is this function's own.
    unsafe {
        let page = libc::mmap(ptr::null_mut(), 1, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        assert_ne!(page, libc::MAP_FAILED);
        libc::madvise(page, 1, MADV_GUARD_INSTALL as i32);
        let guarded: bool = !is_readable(page.addr());
        libc::munmap(page, 1);
        guarded
    }
}

/// Has the kernel try the address, which it answers with an error and not a signal.
pub fn is_readable(address: usize) -> bool {
    use std::os::fd::AsRawFd;
    let (_reader, writer) = io::pipe().unwrap();
    // SAFETY: the kernel checks the address, and only reads from it.
    unsafe { libc::write(writer.as_raw_fd(), ptr::without_provenance(address), 1) == 1 }
}
