//! Finding every thread: for a shutdown, for a dump, and for a debugger.
//!
//! `tools/parkway-gdb.py` reads [`DEBUGGER`], in a live process or a core file. It needs only the
//! symbol table, since a build with no more than line tables describes no types.

use std::arch::global_asm;
use std::mem::offset_of;
use std::ops::DerefMut;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::header::REGISTRY;
use super::{Extras, Header, Sched, Thread, os_thread};
use crate::switch::Frozen;
use crate::sys::Mutex;
use crate::sys::list::{Links, List};

/// A list of threads that have not ended.
pub(super) struct Registry {
    list: List<Header, REGISTRY>,
    len: usize,
}

// SAFETY: it touches only its own links, and makes handles, which are `Send`.
unsafe impl Send for Registry {}

impl Registry {
    pub(super) const fn new() -> Self {
        Self { list: List::new(), len: 0 }
    }

    /// # Safety
    /// The thread is in no registry, and is removed from this one before it ends.
    #[inline]
    pub(super) unsafe fn add(&mut self, thread: NonNull<Header>) {
        self.len += 1;
        // SAFETY: the caller's promise.
        unsafe { self.list.push_back(thread) };
    }

    /// # Safety
    /// `thread` is in this registry.
    #[inline]
    pub(super) unsafe fn remove(&mut self, thread: NonNull<Header>) {
        self.len -= 1;
        // SAFETY: the caller's promise.
        unsafe { self.list.remove(thread) };
    }

    /// Takes a handle to the first thread, and moves it to the back. So the threads can be visited a
    /// few at a time, with no cursor for [`remove`](Self::remove) to look after.
    pub(super) fn rotate(&mut self) -> Option<Thread> {
        let thread = self.list.pop_front()?;
        // SAFETY: it has just left this list, and has not ended.
        unsafe {
            self.list.push_back(thread);
            Some(Thread::cloned_from(thread))
        }
    }

    pub(super) fn find(&mut self, id: u64) -> Option<Thread> {
        // SAFETY: as in `threads`.
        unsafe {
            let found = self.list.iter().find(|thread| thread.as_ref().id == id);
            found.map(|thread| Thread::cloned_from(thread))
        }
    }
}

/// Threads that are kept under a spin lock.
pub(super) trait Listed {
    fn count(&self) -> usize;

    fn threads(&mut self) -> impl Iterator<Item = Thread>;

    /// Takes a handle to each at one moment. The memory is allocated while the lock is free.
    fn snapshot<G: DerefMut<Target = Self>>(lock: impl Fn() -> G) -> Vec<Thread> {
        loop {
            let count = lock().count();
            let mut threads = Vec::with_capacity(count + count / 4);
            let mut locked = lock();
            if locked.count() <= threads.capacity() {
                locked.threads().for_each(|thread| threads.push(thread));
                return threads;
            }
        }
    }
}

impl Listed for Registry {
    fn count(&self) -> usize {
        self.len
    }

    fn threads(&mut self) -> impl Iterator<Item = Thread> {
        // SAFETY: a thread in a registry has not ended, so it still has its own reference.
        self.list.iter().map(|thread| unsafe { Thread::cloned_from(thread) })
    }
}

/// The process's schedulers, and the address of the head of each of their registries.
static ALL: Mutex<(Vec<Weak<Sched>>, Vec<usize>)> = Mutex::new((Vec::new(), Vec::new()));

/// Lists a scheduler that has started, or forgets one that has stopped.
pub(super) fn list(sched: &Arc<Sched>, listed: bool) {
    let heads = sched.carriers.iter().map(|carrier| carrier.lock().registry.list.head_address());
    let heads: Vec<_> = heads.collect();
    let (schedulers, addresses) = &mut *ALL.lock();
    if listed {
        schedulers.push(Arc::downgrade(sched));
        addresses.extend(heads);
    } else {
        schedulers.retain(|other| other.as_ptr() != Arc::as_ptr(sched));
        addresses.retain(|address| !heads.contains(address));
    }
    DEBUGGER.registries.store(addresses.as_ptr().expose_provenance(), Relaxed);
    DEBUGGER.registry_count.store(addresses.len(), Relaxed);
}

pub(crate) fn schedulers() -> Vec<Arc<Sched>> {
    ALL.lock().0.iter().filter_map(Weak::upgrade).collect()
}

/// Threads that are run in the same way.
pub(crate) struct Group {
    pub(crate) threads: Vec<Thread>,
    sched: Option<Arc<Sched>>,
}

impl Group {
    /// The id of the thread that is mounted on this carrier, if the threads have a scheduler.
    pub(crate) fn mounted_on(&self, carrier: usize) -> Option<u64> {
        self.sched.as_ref()?.carriers.get(carrier)?.progress.running()
    }
}

/// Each scheduler's threads, and the OS threads that have used parkway.
pub(crate) fn groups() -> Vec<Group> {
    let group = |sched: Arc<Sched>| Group { threads: sched.threads(), sched: Some(sched) };
    let adopted = Group { threads: os_thread::adopted(), sched: None };
    schedulers().into_iter().map(group).chain([adopted]).collect()
}

/// The script has the same fields in the same order. Change `format` with them.
#[repr(C)]
struct Debugger {
    format: usize,
    /// An array of the addresses at which each registry keeps its first thread.
    registries: AtomicUsize,
    registry_count: AtomicUsize,
    // Offsets in a thread.
    next: usize,
    id: usize,
    state: usize,
    frozen: usize,
    spawned_at: usize,
    extras: usize,
    /// In the extras.
    name: usize,
    // A frozen frame.
    frame_pointer: usize,
    pc: usize,
    frame_size: usize,
}

// A debugger finds it all the same, and a user's shared library does not export it.
global_asm!(concat!(".hidden parkway_debugger", env!("PARKWAY_SYMBOL_SUFFIX")));

#[used]
#[unsafe(export_name = concat!("parkway_debugger", env!("PARKWAY_SYMBOL_SUFFIX")))]
static DEBUGGER: Debugger = Debugger {
    format: 1,
    registries: AtomicUsize::new(0),
    registry_count: AtomicUsize::new(0),
    next: offset_of!(Header, registry) + Links::<Header>::NEXT_OFFSET,
    id: offset_of!(Header, id),
    state: offset_of!(Header, state),
    frozen: offset_of!(Header, frozen),
    spawned_at: offset_of!(Header, spawned_at),
    extras: offset_of!(Header, extras),
    name: offset_of!(Extras, name),
    frame_pointer: offset_of!(Frozen, frame_pointer),
    pc: offset_of!(Frozen, pc),
    frame_size: size_of::<Frozen>(),
};
