//! This crate's `pthread_create`, which calls glibc's on the host.
//!
//! The definition is weak, so that a program or another version of this crate may have its own.

#![cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]

std::arch::global_asm!(
    ".pushsection .text.pthread_create, \"ax\"",
    ".p2align 4; .weak pthread_create; .type pthread_create, %function",
    "pthread_create:",
    #[cfg(target_arch = "x86_64")]
    "endbr64; jmp {create}",
    #[cfg(target_arch = "aarch64")]
    "hint 34; b {create}", // bti c
    ".size pthread_create, . - pthread_create",
    ".popsection",
    create = sym super::create_os_thread,
);
