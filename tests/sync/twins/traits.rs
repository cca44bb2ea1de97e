//! Which auto traits each type has, for each kind of content.

use std::cell::Cell;
use std::marker::{PhantomData, PhantomPinned};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::rc::Rc;

use super::sync::mpsc::{IntoIter, Iter, Receiver, Sender, SyncSender, TryIter};
use super::sync::*;

struct Probe<T: ?Sized>(PhantomData<T>);

/// An inherent constant hides the trait's, but exists only where its bound holds.
macro_rules! probes {
    ($($name:ident: $bound:ident,)*) => {
        trait Lacks {
            $(const $name: &str = "-";)*
        }
        impl<T: ?Sized> Lacks for Probe<T> {}
        $(impl<T: ?Sized + $bound> Probe<T> {
            const $name: &str = stringify!($bound);
        })*
    };
}

probes! { SEND: Send, SYNC: Sync, UNPIN: Unpin, UNWIND: UnwindSafe, REF_UNWIND: RefUnwindSafe, }

macro_rules! rows {
    ($($ty:ty),*) => {
        vec![$((
            stringify!($ty),
            std::any::type_name::<T>(),
            [
                Probe::<$ty>::SEND,
                Probe::<$ty>::SYNC,
                Probe::<$ty>::UNPIN,
                Probe::<$ty>::UNWIND,
                Probe::<$ty>::REF_UNWIND,
            ],
        )),*]
    };
}

macro_rules! table {
    ($($content:ty),*) => {
        [$({
            type T = $content;
            rows![
                Mutex<T>, MutexGuard<T>, RwLock<T>, RwLockReadGuard<T>, RwLockWriteGuard<T>,
                Condvar, WaitTimeoutResult, Barrier, BarrierWaitResult, Once, OnceLock<T>,
                LazyLock<T>, LazyLock<u8, T>,
                Sender<T>, SyncSender<T>, Receiver<T>, Iter<T>, TryIter<T>, IntoIter<T>
            ]
        }),*]
        .concat()
    };
}

pub fn auto_traits() -> Vec<(&'static str, &'static str, [&'static str; 5])> {
    table![u8, Cell<u8>, Rc<u8>, std::sync::MutexGuard<'static, u8>, &'static mut u8, PhantomPinned]
}
