//! Tells a debugger where the threads are, in a live process or a core file.
//!
//! `tools/parkway-gdb.py` reads this. It needs only the symbol table, since a build with no more
//! than line tables describes no types. The program never reads it.

use std::arch::global_asm;
use std::mem::offset_of;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{Control, Extras, Roster};
use crate::switch::Frozen;
use crate::sys::StaticLock;
use crate::sys::list::Links;

/// The script has the same fields in the same order. Change `format` with them.
#[repr(C)]
struct Atlas {
    format: usize,
    /// An array of the addresses at which each roster keeps its first control block.
    rosters: AtomicUsize,
    roster_count: AtomicUsize,
    // Offsets in a control block.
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
global_asm!(concat!(".hidden parkway_atlas", env!("PARKWAY_SYMBOL_SUFFIX")));

#[used]
#[unsafe(export_name = concat!("parkway_atlas", env!("PARKWAY_SYMBOL_SUFFIX")))]
static ATLAS: Atlas = Atlas {
    format: 1,
    rosters: AtomicUsize::new(0),
    roster_count: AtomicUsize::new(0),
    next: offset_of!(Control, roster) + Links::<Control>::NEXT_OFFSET,
    id: offset_of!(Control, id),
    state: offset_of!(Control, state),
    frozen: offset_of!(Control, frozen),
    spawned_at: offset_of!(Control, spawned_at),
    extras: offset_of!(Control, extras),
    name: offset_of!(Extras, name),
    frame_pointer: offset_of!(Frozen, frame_pointer),
    pc: offset_of!(Frozen, pc),
    frame_size: size_of::<Frozen>(),
};

fn edit(change: impl FnOnce(&mut Vec<usize>)) {
    static ROSTERS: StaticLock<Vec<usize>> = StaticLock::new(Vec::new());
    let mut rosters = ROSTERS.lock();
    change(&mut rosters);
    ATLAS.rosters.store(rosters.as_ptr().expose_provenance(), Relaxed);
    ATLAS.roster_count.store(rosters.len(), Relaxed);
}

/// Keeps a roster in the atlas. It should be dropped before the roster moves.
pub(crate) struct Listing(usize);

impl Listing {
    pub(crate) fn new(roster: &Roster) -> Self {
        let address: usize = roster.head_address();
        edit(|rosters| rosters.push(address));
        Self(address)
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        edit(|rosters| rosters.retain(|&address| address != self.0));
    }
}
