//! What this process is using, from `/proc`. It means something only in a child of its own.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::path::PathBuf;
use std::{fs, ptr};

fn field(status: &str, name: &str) -> usize {
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    line.unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

/// A size from the process's status, such as `VmRSS`.
pub fn bytes(name: &str) -> usize {
    field(&fs::read_to_string("/proc/self/status").unwrap(), name) << 10
}

/// Whether the page that `address` is in is mapped and has memory.
pub fn is_resident(address: usize) -> bool {
    // An emulated page may be several of the kernel's.
    let mut pages = [0_u8; 16];
    // SAFETY: the kernel only looks the address up, and writes a byte for each page.
    unsafe {
        let page = address & !(libc::sysconf(libc::_SC_PAGESIZE) as usize - 1);
        libc::mincore(page as *mut _, 1, pages.as_mut_ptr()) == 0 && pages[0] & 1 == 1
    }
}

pub fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

pub fn mappings() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

/// Leaves stacks about `room` mappings. Returns false, having done nothing, if `vm.max_map_count`
/// is so high that reaching it would take gigabytes of the kernel's memory.
pub fn use_up_mappings(room: usize) -> bool {
    let limit: usize =
        fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    if limit > 1 << 21 {
        return false;
    }
    // SAFETY: the call has no precondition.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let count: usize = limit - limit / 16 - mappings() - room;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the mapping is new, and is only split.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), count * page_size, libc::PROT_NONE, flags, -1, 0);
        for page in (0..count).step_by(2) {
            assert_eq!(libc::mprotect(start.byte_add(page * page_size), 1, libc::PROT_READ), 0);
        }
    }
    true
}

fn tasks() -> impl Iterator<Item = PathBuf> {
    fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path())
}

pub fn os_threads() -> usize {
    tasks().count()
}

/// The sum of `measure` over the OS threads that parkway has started.
fn sum_over_ours(file: &str, measure: impl Fn(&str) -> usize) -> usize {
    let texts = tasks().filter_map(|task| fs::read_to_string(task.join(file)).ok());
    let ours: Vec<String> = texts.filter(|text| text.contains("parkway-")).collect();
    assert!(!ours.is_empty(), "parkway has no OS thread");
    ours.iter().map(|text| measure(text)).sum()
}

/// How often parkway's OS threads have gone to sleep.
pub fn sleeps() -> usize {
    sum_over_ours("status", |status| field(status, "voluntary_ctxt_switches"))
}

/// The clock ticks for which parkway's OS threads have run.
pub fn cpu_ticks() -> usize {
    sum_over_ours("stat", |stat| {
        let times = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
        times.map(|ticks| ticks.parse::<usize>().unwrap()).sum()
    })
}
