//! The virtual thread.

mod state;
