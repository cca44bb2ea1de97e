mod barrier;
mod condvar;
mod mpsc;
mod mutex;
mod once;
mod rwlock;
pub mod traits;
