//! What a dump holds. The names of these fields are those of its serialised form, and so are public.

use std::panic::Location;
use std::sync::Arc;
use std::{fmt, slice};

#[cfg(feature = "serde")]
use serde::{Serialize, Serializer};

/// Threads that are in the same state, in the same place.
#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(Serialize))]
pub(super) struct Group {
    pub(super) state: Activity,
    pub(super) kind: Kind,
    /// `None` for an OS thread.
    pub(super) spawned_at: Option<Place>,
    pub(super) scope_opened_at: Option<Place>,
    pub(super) pinned_at: Option<Place>,
    /// From the innermost outwards.
    #[cfg_attr(feature = "serde", serde(serialize_with = "shared_frames"))]
    pub(super) backtrace: Vec<Arc<Frame>>,
    /// By id.
    pub(super) threads: Vec<Member>,
}

#[cfg(feature = "serde")]
pub(super) fn shared_frames<S: Serializer>(
    frames: &[Arc<Frame>],
    out: S,
) -> Result<S::Ok, S::Error> {
    out.collect_seq(frames.iter().map(|frame| &**frame))
}

/// A thread's state without the moments in between. Groups are listed in this order.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(Serialize), serde(rename_all = "snake_case"))]
pub(super) enum Activity {
    Running,
    Pinned,
    /// An OS thread that is waiting.
    Blocked,
    Queued,
    Unstarted,
    Parked,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(Serialize), serde(rename_all = "snake_case"))]
pub(super) enum Kind {
    Anchored,
    Roaming,
    Os,
}

/// What sets a thread apart from the others of its group.
#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(Serialize))]
pub(super) struct Member {
    pub(super) id: u64,
    pub(super) name: Option<Box<str>>,
    /// The one that it is mounted on.
    pub(super) carrier: Option<u32>,
    pub(super) scope: Option<Box<Membership>>,
    pub(super) waits_for: Option<Awaited>,
    /// How long the wait still had. It is negative if the thread is overdue.
    pub(super) seconds_left: Option<f64>,
}

#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(Serialize))]
pub(super) struct Membership {
    pub(super) name: Option<Box<str>>,
    pub(super) owner: u64,
}

#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(Serialize), serde(tag = "type", rename_all = "snake_case"))]
pub(super) enum Awaited {
    Unpark,
    Sleep,
    Join {
        thread: u64,
    },
    /// The end of these threads of its scope.
    Scope {
        /// The address that stands for the scope.
        #[cfg_attr(feature = "serde", serde(skip))]
        origin: usize,
        threads: Vec<u64>,
    },
    Lock {
        lock: &'static str,
        address: usize,
        holder: Option<u64>,
    },
    Socket {
        fd: i32,
        direction: &'static str,
    },
    /// The carrier that it is anchored to.
    Carrier {
        carrier: usize,
        holder: Option<u64>,
    },
    Other {
        what: &'static str,
    },
}

impl Awaited {
    /// The threads that must go on before the waiter can, where that is known.
    pub(super) fn threads(&self) -> &[u64] {
        match self {
            Self::Join { thread } => slice::from_ref(thread),
            Self::Scope { threads, .. } => threads,
            Self::Lock { holder, .. } | Self::Carrier { holder, .. } => holder.as_slice(),
            Self::Unpark | Self::Sleep | Self::Socket { .. } | Self::Other { .. } => &[],
        }
    }

    pub(super) fn holder(&self) -> Option<u64> {
        match self {
            Self::Lock { holder, .. } | Self::Carrier { holder, .. } => *holder,
            _ => None,
        }
    }
}

/// One thread of a deadlock. What it waits for names the next, and no other.
#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(Serialize))]
pub(super) struct Link {
    pub(super) id: u64,
    pub(super) waits_for: Awaited,
}

/// One call, which may have been inlined.
#[cfg_attr(feature = "serde", derive(Serialize))]
pub(super) struct Frame {
    pub(super) function: Option<String>,
    pub(super) file: Option<String>,
    pub(super) line: Option<u32>,
    /// The shared library that it is in, or `None` for the program itself.
    pub(super) library: Option<String>,
    /// An address within the call, as `addr2line` wants it for that file.
    pub(super) offset: usize,
    /// Whether it is parkway's or std's.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) is_internal: bool,
}

/// It is written as `file:line:column` in both forms.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place(pub(super) &'static Location<'static>);

/// Leaves out the file's name, which is long and seldom the only difference.
impl std::hash::Hash for Place {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.0.line(), self.0.column()).hash(state);
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(feature = "serde")]
impl Serialize for Place {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}
