//! Tests that know only the names `thread` and `thread_local!`.

use super::{check, check_locals, thread, thread_local};

mod locals;
mod parking;
mod scopes;
mod spawning;
mod types;
