//! What makes no system call.

use parkway::sync::{Condvar, Mutex, Once, RwLock, Semaphore};

use crate::limit::Kind;
use crate::{child, seccomp};

const DONE: i32 = 42;

fn use_every_lock() {
    let (mutex, lock, semaphore) = (Mutex::new(0), RwLock::new(0), Semaphore::new(1));
    let (condvar, once) = (Condvar::new(), Once::new());
    seccomp::allow_only_exit();
    for _ in 0..20 {
        *mutex.lock().unwrap() += 1;
        *lock.write().unwrap() += 1;
        drop((lock.read(), lock.read(), semaphore.acquire()));
        once.call_once(|| *mutex.lock().unwrap() += 2);
        condvar.notify_one();
        condvar.notify_all();
    }
    // SAFETY: it ends the process.
    unsafe { libc::_exit(*mutex.lock().unwrap() + *lock.read().unwrap()) }
}

#[test]
fn an_uncontended_lock_makes_none() {
    child::run(use_every_lock).assert_exit(DONE);
    for kind in Kind::ALL {
        child::run(|| kind.runtime(1).run(use_every_lock)).assert_exit(DONE);
    }
    let calls = || (seccomp::allow_only_exit(), _ = std::os::unix::process::parent_id()).1;
    child::run(calls).assert_signal(libc::SIGSYS);
}
