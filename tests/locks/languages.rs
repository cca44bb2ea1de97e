//! The locks of C++ and C11, in a library that is loaded while the program runs.

use std::ffi::c_int;

use parkway::thread;

use crate::limit::{Kind, ms, on_kinds};
use crate::objects::{function, join, parked};

#[test]
fn their_waits_unmount_and_their_futures_block() {
    const SHUT: c_int = 0;
    const PASS: c_int = 1;
    const OPEN: c_int = 2;
    const FUTURE: c_int = 7;

    on_kinds(&[Kind::Roaming], 1, || {
        let act: extern "C" fn(c_int, c_int) -> c_int = function("languages.cc", c"act");
        assert_eq!(act(SHUT, 0), 0);
        for gate in 0..FUTURE {
            let waiters = parked(20, move || act(PASS, gate));
            act(OPEN, gate);
            assert_eq!(join(waiters), [1; 20], "gate {gate}");
        }
        let waiters = (0..3).map(|_| thread::spawn(move || act(PASS, FUTURE))).collect();
        thread::sleep(ms(20));
        act(OPEN, FUTURE);
        assert_eq!(join(waiters), [1; 3]);
    });
}
