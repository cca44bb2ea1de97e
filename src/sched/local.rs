//! Values that each virtual thread has its own copy of.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::error::Error;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fmt, mem};

use super::current;
use crate::sys;

/// Declares [`LocalKey`](crate::thread::LocalKey)s, with the syntax of [`std::thread_local!`].
///
/// Each thread, virtual or not, gets its own value. The values are dropped when the thread ends,
/// before `join` returns, and their destructors may park.
///
/// ```
/// use std::cell::Cell;
///
/// parkway::thread_local! {
///     static REQUESTS: Cell<u32> = const { Cell::new(0) };
/// }
///
/// REQUESTS.set(7);
/// parkway::thread::spawn(|| assert_eq!(REQUESTS.get(), 0)).join().unwrap();
/// assert_eq!(REQUESTS.get(), 7);
/// ```
#[macro_export]
macro_rules! thread_local {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $kind:ty = $value:expr);* $(;)?) => {
        $(
            $(#[$attribute])*
            $visibility static $name: $crate::thread::LocalKey<$kind> =
                $crate::thread::LocalKey::__new(|| $value);
        )*
    };
}

#[derive(Clone, Default)]
enum Slot {
    #[default]
    Unset,
    /// Counted, so that a borrow in a suspended continuation cannot outlive the value.
    Set(Rc<dyn Any>),
    Destroyed,
}

#[derive(Default)]
struct Table {
    /// By key.
    slots: Vec<Slot>,
    /// The keys that are set, oldest first.
    order: Vec<usize>,
}

/// One thread's values. Only that thread touches them, and it leaves none behind.
#[derive(Default)]
pub(super) struct Locals {
    table: Cell<Option<Box<Table>>>,
    closed: Cell<bool>,
}

impl Locals {
    /// `f` runs no user's code.
    #[inline]
    fn edit<R>(&self, f: impl FnOnce(&mut Table) -> R) -> R {
        let mut table: Box<Table> = self.table.take().unwrap_or_default();
        let result: R = f(&mut table);
        self.table.set(Some(table));
        result
    }

    #[inline]
    fn get(&self, key: usize) -> Slot {
        if self.closed.get() {
            return Slot::Destroyed;
        }
        self.edit(|table| table.slots.get(key).cloned().unwrap_or_default())
    }

    /// Returns what was there, for the caller to drop.
    fn insert(&self, key: usize, value: Rc<dyn Any>) -> Slot {
        if self.closed.get() {
            return Slot::Set(value);
        }
        self.edit(|table| {
            if table.slots.len() <= key {
                table.slots.resize(key + 1, Slot::Unset);
            }
            table.order.push(key);
            mem::replace(&mut table.slots[key], Slot::Set(value))
        })
    }

    /// Drops the values, newest first, along with any that their destructors make. After that
    /// there can be no more.
    #[inline]
    pub(super) fn close(&self) {
        if let Some(table) = self.table.take() {
            self.destroy_values(table);
        }
        self.closed.set(true);
    }

    #[inline(never)]
    fn destroy_values(&self, table: Box<Table>) {
        self.table.set(Some(table));
        let newest = |table: &mut Table| {
            table.order.pop().map(|key| mem::replace(&mut table.slots[key], Slot::Destroyed))
        };
        while let Some(value) = self.edit(newest) {
            if let Err(_payload) = panic::catch_unwind(AssertUnwindSafe(|| drop(value))) {
                sys::fatal(format_args!("a thread-local value panicked when it was dropped"));
            }
        }
        self.table.set(None);
    }
}

/// The key to a value that each thread has its own copy of, made by
/// [`thread_local!`](crate::thread_local).
///
/// Unlike a borrow of [`std::thread::LocalKey`], a borrow of this may be held across a park.
pub struct LocalKey<T: 'static> {
    initial: fn() -> T,
    index: OnceLock<usize>,
}

impl<T: 'static> LocalKey<T> {
    #[doc(hidden)]
    pub const fn __new(initial: fn() -> T) -> Self {
        Self { initial, index: OnceLock::new() }
    }

    #[inline]
    fn value(&'static self, initial: impl FnOnce() -> T) -> Result<Rc<T>, AccessError> {
        static KEYS: AtomicUsize = AtomicUsize::new(0);
        let key: usize = *self.index.get_or_init(|| KEYS.fetch_add(1, Relaxed));
        let slot: Slot = current::me().locals.get(key);
        match slot {
            Slot::Set(value) => Ok(value.downcast().expect("a key has one type")),
            Slot::Destroyed => Err(AccessError),
            Slot::Unset => {
                let value: Rc<T> = Rc::new(initial());
                let _made_meanwhile: Slot = current::me().locals.insert(key, value.clone());
                Ok(value)
            }
        }
    }

    /// Calls `f` with this thread's value, which is made at first use.
    ///
    /// # Panics
    /// If the value has been dropped, or is being dropped.
    pub fn with<F, R>(&'static self, f: F) -> R
    where
        F: FnOnce(&T) -> R,
    {
        self.try_with(f).expect(GONE)
    }

    /// As [`with`](Self::with), but fails if the value has been dropped or is being dropped.
    pub fn try_with<F, R>(&'static self, f: F) -> Result<R, AccessError>
    where
        F: FnOnce(&T) -> R,
    {
        self.value(self.initial).map(|value| f(&value))
    }

    /// Stores `value`, without running the key's initialiser.
    fn store<V>(&'static self, value: V, wrap: fn(V) -> T, assign: fn(&T, V)) {
        let mut unused: Option<V> = Some(value);
        let cell: Rc<T> =
            self.value(|| wrap(unused.take().expect("it is called once"))).expect(GONE);
        if let Some(value) = unused {
            assign(&cell, value);
        }
    }
}

const GONE: &str = "a thread-local value was used during or after its destruction";

impl<T: 'static> LocalKey<Cell<T>> {
    /// Sets the value, without running the initialiser.
    pub fn set(&'static self, value: T) {
        self.store(value, Cell::new, Cell::set);
    }

    /// A copy of the value.
    pub fn get(&'static self) -> T
    where
        T: Copy,
    {
        self.with(Cell::get)
    }

    /// Takes the value, and leaves the default.
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(Cell::take)
    }

    /// Sets the value, and returns the old one.
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }

    /// Sets the value to what `f` makes of it.
    pub fn update(&'static self, f: impl FnOnce(T) -> T)
    where
        T: Copy,
    {
        self.with(|cell| cell.update(f));
    }
}

/// Each of these panics where the same use of a [`RefCell`] would.
impl<T: 'static> LocalKey<RefCell<T>> {
    /// Calls `f` with the value borrowed.
    pub fn with_borrow<F, R>(&'static self, f: F) -> R
    where
        F: FnOnce(&T) -> R,
    {
        self.with(|cell| f(&cell.borrow()))
    }

    /// Calls `f` with the value borrowed exclusively.
    pub fn with_borrow_mut<F, R>(&'static self, f: F) -> R
    where
        F: FnOnce(&mut T) -> R,
    {
        self.with(|cell| f(&mut cell.borrow_mut()))
    }

    /// Sets the value, without running the initialiser.
    pub fn set(&'static self, value: T) {
        self.store(value, RefCell::new, |cell, value| *cell.borrow_mut() = value);
    }

    /// Takes the value, and leaves the default.
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(RefCell::take)
    }

    /// Sets the value, and returns the old one.
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

impl<T: 'static> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalKey").finish_non_exhaustive()
    }
}

/// The error of [`LocalKey::try_with`]: the value has been dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AccessError;

impl fmt::Display for AccessError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("already destroyed")
    }
}

impl Error for AccessError {}
