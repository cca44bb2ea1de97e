//! pthread keys, whose values and destructors libc keeps in a block.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use parkway::sync::Barrier;
use parkway::thread;

use crate::{child, runtime};

static DESTROYED: AtomicUsize = AtomicUsize::new(0);

fn new_key() -> libc::pthread_key_t {
    unsafe extern "C" fn count(_: *mut c_void) {
        DESTROYED.fetch_add(1, SeqCst);
    }
    let mut key = 0;
    // SAFETY: the call only writes the key, and the destructor takes any value.
    assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(count)) }, 0);
    key
}

/// Gives `key` a value, and returns whether it had one.
fn set(key: libc::pthread_key_t) -> bool {
    // SAFETY: the key exists, and its destructor does not look at the value.
    unsafe {
        let had_value = !libc::pthread_getspecific(key).is_null();
        assert_eq!(libc::pthread_setspecific(key, ptr::dangling()), 0);
        had_value
    }
}

#[test]
fn each_value_is_destroyed_and_not_left_for_the_next_thread() {
    child::run(|| {
        let key = new_key();
        runtime(1).run(|| {
            (0..100).for_each(|_| assert!(!thread::spawn(move || set(key)).join().unwrap()))
        });
        assert_eq!(DESTROYED.load(SeqCst), 100);
    })
    .assert_success();
}

#[test]
fn a_deleted_keys_values_do_not_show_through_the_key_that_takes_its_number() {
    child::run(|| {
        // musl gives a number out again only if no key has been made since, so std's come first.
        let runtime = runtime(1);
        runtime.run(|| drop(std::thread::current()));
        let (key, turn) = (new_key(), Barrier::new(3));
        let hold = || {
            assert!(!set(key));
            turn.wait();
            turn.wait();
            assert!(!set(key));
        };
        std::thread::scope(|outside| {
            outside.spawn(hold);
            runtime.run(|| {
                thread::scope(|scope| {
                    scope.spawn(hold);
                    turn.wait();
                    // SAFETY: nothing uses the key meanwhile.
                    assert_eq!(unsafe { libc::pthread_key_delete(key) }, 0);
                    assert_eq!(new_key(), key);
                    turn.wait();
                });
            });
        });
    })
    .assert_success();
}
