//! The check, made once, that blocks work here.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::library::Library;
use super::{Libc, host, identity};
use crate::stack::os::page_size;
use crate::switch::sanitizer;
use crate::sys::Mutex;

static OUTCOME: OnceLock<Result<Libc, String>> = OnceLock::new();
static INSTALLED: AtomicBool = AtomicBool::new(false);

/// Whether this process can have blocks. `Unsupported` gives the cause, and is final. Any other
/// error is a lack of memory or of OS threads, and the next call tries again.
pub(crate) fn support() -> io::Result<()> {
    library().map(drop)
}

/// The C library, or why it will not do. A lack of memory or of threads is not remembered.
pub(super) fn library() -> io::Result<&'static Libc> {
    static INSTALLING: Mutex<()> = Mutex::new(());

    // A probe takes the loader's lock, which a caller in a library's constructor holds already. So
    // it runs under no lock of ours, and the first to finish counts.
    if OUTCOME.get().is_none() {
        let _ = OUTCOME.set(match probe() {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => Err(error.to_string()),
            other => Ok(other?),
        });
    }
    let outcome = OUTCOME.wait().as_ref();
    let library = outcome.map_err(|why| io::Error::new(io::ErrorKind::Unsupported, &**why))?;
    // Acquire pairs with the release below.
    if !INSTALLED.load(Acquire) {
        let _alone = INSTALLING.lock();
        if !INSTALLED.load(Acquire) {
            library.install()?;
            host::watch_forks();
            INSTALLED.store(true, Release);
        }
    }
    Ok(library)
}

fn probe() -> io::Result<Libc> {
    match sanitizer::NAME {
        Some(name) => Err(refusal(&format!("{name} knows only those of OS threads"))),
        None => Libc::probe(),
    }
}

/// The C library, if the check has been made and has passed.
#[inline]
pub(super) fn passed() -> Option<&'static Libc> {
    OUTCOME.get()?.as_ref().ok()
}

/// The C library, for code that has a block in hand.
#[inline]
pub(super) fn checked() -> &'static Libc {
    passed().expect("there is a block, so the check has passed")
}

/// Says why this process cannot have blocks.
pub(super) fn refusal(reason: &str) -> io::Error {
    let message = format!("threads cannot have their own thread-locals here: {reason}");
    io::Error::new(io::ErrorKind::Unsupported, message)
}

pub(super) fn differs(habit: &str) -> io::Error {
    refusal(&format!("this {} does not {habit}", Libc::NAME))
}

pub(super) fn require(holds: bool, habit: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(differs(habit)) }
}

/// Slots are aligned to a page at most.
pub(super) fn require_alignment(align: usize) -> io::Result<()> {
    if align > page_size() {
        let reason = format!("a thread-local is aligned to {align} bytes, more than a page");
        return Err(refusal(&reason));
    }
    Ok(())
}

/// A pthread key with no destructor, for the checks to use. Its number also tells this copy of the
/// crate from any other in the program.
pub(super) struct OwnKey {
    pub(super) number: libc::pthread_key_t,
    /// The lowest id of this copy's blocks.
    pub(super) first_id: u32,
}

impl OwnKey {
    pub(super) fn new() -> io::Result<Self> {
        let mut key = 0;
        // SAFETY: the call only writes the key.
        match unsafe { libc::pthread_key_create(&mut key, None) } {
            0 => Ok(Self { number: key, first_id: identity::first_id(key) }),
            _ => Err(refusal("the program has used up its pthread keys")),
        }
    }
}

impl Drop for OwnKey {
    fn drop(&mut self) {
        // SAFETY: the key is ours.
        unsafe { libc::pthread_key_delete(self.number) };
    }
}
