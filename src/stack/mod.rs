//! Guarded stacks.
