//! Stacks take memory only where they are touched, and give it back.

use std::{fs, thread};

use parkway::Stack;

use crate::{KERNELS, KIB, MIB, child, descend_to, is_resident, limit, run_on};

#[test]
fn stacks_opt_out_of_huge_pages() {
    let mut stack = Stack::new(16 * MIB).unwrap();
    let limit: usize = run_on(&mut stack, limit);
    assert!(!is_resident(limit + 16 * MIB - 128 * KIB));

    // QEMU does not pass the advice on, and a kernel without huge pages has no such flag.
    if !child::is_emulated() && fs::exists("/sys/kernel/mm/transparent_hugepage").unwrap() {
        let smaps: String = fs::read_to_string("/proc/self/smaps").unwrap();
        let holds_the_stack = |line: &str| {
            let mut bounds = line.split([' ', '-']).map(|hex| usize::from_str_radix(hex, 16));
            matches!((bounds.next(), bounds.next()), (Some(Ok(start)), Some(Ok(end))) if (start..end).contains(&limit))
        };
        let mut entry = smaps.lines().skip_while(|line| !holds_the_stack(line));
        let flags: &str = entry.find(|line| line.starts_with("VmFlags")).unwrap();
        assert!(flags.split(' ').any(|flag| flag == "nh"), "{flags}");
    }
}

#[test]
fn without_a_runtime_the_pool_stays_bounded_whichever_thread_frees_the_stacks() {
    for kernel in KERNELS {
        child::run(|| {
            kernel();
            let mut stacks: Vec<Stack> = (0..200).map(|_| Stack::new(MIB).unwrap()).collect();
            let go_deep = |stack: &mut Stack| {
                run_on(stack, || descend_to(900 * KIB));
                run_on(stack, limit) + 960 * KIB
            };
            let pages: Vec<usize> = stacks.iter_mut().map(go_deep).collect();
            let resident = || pages.iter().filter(|&&page| is_resident(page)).count();
            assert_eq!(resident(), 200);
            thread::spawn(|| drop(stacks)).join().unwrap();
            assert!(resident() <= 64, "{} stacks still hold memory", resident());
        })
        .assert_success();
    }
}
