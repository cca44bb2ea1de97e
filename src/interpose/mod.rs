//! The libc calls that change what the kernel keeps for a thread, or that ask who a thread is.
//!
//! These names are defined in every program that uses the crate's threads, with or without
//! `intercept`. Most are a system call and no more, so each is one row that goes to `system_call`,
//! as libc's `syscall` does. That is the one place which knows what each call means for a virtual
//! thread. `docs/kernel-state.md` says what users see.
//!
//! | File | Job |
//! |---|---|
//! | `system_call` | What each system call needs: nothing, another id, or an OS thread. |
//! | `plain` | libc's names for those calls. |
//! | `pthread` | The calls that take a `pthread_t`. |
//! | `mutex` | The mutexes whose owner the kernel knows. |
//! | `names`, `signals`, `clocks`, `float` | The state that a thread keeps without an OS thread. |

mod clocks;
mod float;
mod mutex;
mod names;
mod plain;
mod pthread;
mod signals;
mod system_call;
