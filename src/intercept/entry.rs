//! Defining one of libc's entry points in the program.
//!
//! With another libc or a static one no thread has its own block, so there the names are left alone.
//! So they are under a sanitizer, which has definitions of its own that it must not lose.

/// Makes each row a function of that name. Sections come in any order, and rows may have attributes.
///
/// - A `parking` row is an expression of type `Option<Reply>`, which is evaluated only for a caller
///   that can unmount. Any other goes on to libc's own function, as does one that gets `None`.
///   `[else …]` gives the result that means failure, where that is not -1.
/// - A `wrapping` row names a function that serves every caller, and is passed libc's own.
/// - An `unwinding` row is the same, for a function that `pthread_cancel` may unwind out of.
///
/// Within its row a name means the entry point, so a function called the same needs its path.
macro_rules! entry_points {
    (@parking $(
        $(#[$attribute:meta])*
        fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty $([else $error:expr])?
            = $call:expr;
    )*) => {$(
        $(#[$attribute])*
        const _: () = {
            use ::std::mem::transmute;
            use $crate::intercept::gate;

            $crate::intercept::entry::entry_points!(@next $name);

            // `pthread_cancel` unwinds out of libc's function, and so through this one.
            #[cfg_attr(all(target_env = "gnu", not(any(target_feature = "crt-static", parkway_asan, parkway_tsan))), unsafe(no_mangle))]
            unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
                type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;

                #[allow(improper_ctypes_definitions, unused_unsafe, reason = "the ABI ends a panic")]
                unsafe extern "C" fn park($($argument: $type),*) -> Option<$result> {
                    // SAFETY: the caller owes this function what it owes libc's.
                    let reply = gate::serve_with_signals(|| unsafe { $call })?;
                    Some(reply.map_or([$($error,)? -1 as _][0], |value| value as $result))
                }

                /// Out of line, so that an OS thread needs no frame.
                #[inline(never)]
                unsafe extern "C-unwind" fn choose($($argument: $type),*) -> $result {
                    // SAFETY: as above, and libc's function has this type.
                    unsafe {
                        if gate::may_unmount() && let Some(result) = park($($argument),*) {
                            return result;
                        }
                        let Some(next) = NEXT.get() else {
                            // This glibc is older than the call.
                            $crate::sys::kernel::conclude(Err(::libc::ENOSYS));
                            return [$($error,)? -1 as _][0];
                        };
                        transmute::<*mut (), Function>(next.cast())($($argument),*)
                    }
                }

                // SAFETY: as above.
                unsafe {
                    match NEXT.known().filter(|_| !gate::is_virtual()) {
                        Some(next) => transmute::<*mut (), Function>(next.cast())($($argument),*),
                        None => choose($($argument),*),
                    }
                }
            }
        };
    )*};

    (@wrapping $($rows:tt)*) => { $crate::intercept::entry::entry_points!(@wrap "C" $($rows)*); };
    (@unwinding $($rows:tt)*) => { $crate::intercept::entry::entry_points!(@wrap "C-unwind" $($rows)*); };

    (@wrap $abi:literal $(
        $(#[$attribute:meta])*
        fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty = $wrap:path;
    )*) => {$(
        $(#[$attribute])*
        const _: () = {
            $crate::intercept::entry::entry_points!(@next $name);

            #[cfg_attr(all(target_env = "gnu", not(any(target_feature = "crt-static", parkway_asan, parkway_tsan))), unsafe(no_mangle))]
            unsafe extern $abi fn $name($($argument: $type),*) -> $result {
                type Function = unsafe extern $abi fn($($type),*) -> $result;
                // SAFETY: the caller owes this function what it owes libc's, which has this type.
                unsafe {
                    let next = ::std::mem::transmute::<*mut ::std::ffi::c_void, Function>(NEXT.require());
                    $wrap(next, $($argument),*)
                }
            }
        };
    )*};

    // The definition that a row hides, which is looked up as the program is loaded.
    (@next $name:ident) => {
        static NEXT: $crate::sys::interpose::Next =
            $crate::sys::interpose::Next::new(concat!(stringify!($name), "\0"));

        #[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
        $crate::sys::interpose::at_load!(NEXT.find());
    };

    ($($section:ident { $($rows:tt)* })*) => {
        $($crate::intercept::entry::entry_points!(@$section $($rows)*);)*
    };
}

pub(super) use entry_points;
