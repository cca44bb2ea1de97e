//! The monitor's warnings. A stuck thread may hold the logger's lock, and the monitor has spares to
//! send, so they are made from another OS thread.

use std::thread::{self as os, JoinHandle};

use crate::sys;

/// Has one OS thread at a time, so that a logger that never returns costs no more than that.
#[derive(Default)]
pub(super) struct Reporter(Option<JoinHandle<()>>);

impl Reporter {
    pub(super) fn is_free(&self) -> bool {
        self.0.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Sends `lines` to the logger if `logged` is set and a thread can start, and else to stderr.
    pub(super) fn warn(&mut self, lines: Vec<String>, logged: bool) {
        fn say(lines: &[String], logged: bool) {
            for line in lines {
                if logged {
                    log::warn!(target: "parkway", "{line}");
                } else {
                    sys::write_stderr(&format!("parkway: {line}\n"));
                }
            }
        }

        if !lines.is_empty() {
            let (builder, copy) = (os::Builder::new().name("parkway-report".into()), lines.clone());
            let started = builder.spawn(move || say(&copy, logged));
            self.0 = started.inspect_err(|_| say(&lines, false)).ok();
        }
    }
}
