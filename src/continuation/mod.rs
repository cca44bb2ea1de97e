//! Continuations.
