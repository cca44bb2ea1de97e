//! The calls that set floating-point modes. Only a thread that makes one has its modes switched.

use std::ffi::c_int;

use crate::sched::kernel_state::carried::before_float_change;
use crate::sys::float::Modes;
use crate::sys::interpose::weak;

weak! {
    fn fesetround(rounding: c_int) -> c_int
        = match Modes::get().rounding(rounding as u64).filter(|_| before_float_change()) {
            Some(modes) => {
                modes.set();
                0
            }
            None => 1,
        };
}

/// Each of these takes one word, and its work is left to the mathematics library.
macro_rules! left_to_libm {
    ($($name:ident)*) => {
        weak! {$(
            #[cfg(not(target_feature = "crt-static"))]
            fn $name(argument: usize) -> c_int |next|
                = next.filter(|_| before_float_change()).map_or(-1, |next| next(argument));
        )*}
    };
}

left_to_libm!(fesetenv feupdateenv feholdexcept fesetmode feenableexcept fedisableexcept);

/// Keeps that library linked to a program that calls only what is defined here.
#[cfg(not(target_feature = "crt-static"))]
#[used]
static LIBM: unsafe extern "C" fn() -> c_int = {
    unsafe extern "C" {
        fn fegetround() -> c_int;
    }
    fegetround
};
