//! What the workers of one round share, and the totals that must agree at its end.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parkway::sync::{Mutex, RwLock, Semaphore, mpmc};

pub const ACCOUNTS: usize = 3;
pub const PERMITS: u64 = 2;

/// One quantity, counted at both of its ends.
#[derive(Default)]
pub struct Total(AtomicU64, AtomicU64);

impl Total {
    pub fn given(&self, amount: u64) {
        self.0.fetch_add(amount, SeqCst);
    }

    pub fn taken(&self, amount: u64) {
        self.1.fetch_add(amount, SeqCst);
    }

    fn check(&self, what: &str) {
        assert_eq!(self.0.load(SeqCst), self.1.load(SeqCst), "{what}");
    }
}

#[derive(Default)]
pub struct Totals {
    pub mail: Total,
    pub bytes: Total,
    pub revisions: Total,
    /// Thread-local values, made and dropped.
    pub locals: Total,
}

pub struct World {
    /// The balances add up to zero.
    pub accounts: [Mutex<i64>; ACCOUNTS],
    /// The two copies differ only under the write lock.
    pub revision: RwLock<(u64, u64)>,
    pub gate: Semaphore,
    pub inside: AtomicU64,
    pub mail: mpmc::Sender<u64>,
    pub server: SocketAddr,
    pub totals: Arc<Totals>,
}

impl World {
    pub fn new(mail: mpmc::Sender<u64>, server: SocketAddr, totals: Arc<Totals>) -> Self {
        let (accounts, revision, inside) = Default::default();
        let gate = Semaphore::new(PERMITS as usize);
        Self { accounts, revision, gate, inside, mail, server, totals }
    }

    /// Checks that every lock was left free and sound, and closes the channel.
    pub fn close(self) {
        let balances = self.accounts.iter().map(|account| *account.try_lock().unwrap());
        assert_eq!(balances.sum::<i64>(), 0, "money");
        assert_eq!(self.gate.available_permits() as u64, PERMITS, "permits");
        self.totals.revisions.taken(self.revision.try_write().unwrap().1);
    }
}

impl Totals {
    pub fn check(&self) {
        self.mail.check("mail");
        self.bytes.check("bytes");
        self.revisions.check("revisions");
        self.locals.check("thread-local values");
    }
}
