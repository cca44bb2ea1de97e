//! Starting a scheduler's OS threads.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use super::housekeeper;
use super::settings::Settings;
use crate::sched::{self, Config, Sched, current, monitor};
use crate::stack::{self, overflow};
use crate::sys::{self, fork};

/// Starts a runtime: its carriers, its monitor and its housekeeper, which joins the others.
pub(super) fn start(settings: Settings) -> io::Result<(Arc<Sched>, JoinHandle<()>)> {
    let (sched, mut handles) = start_carriers(settings.config)?;
    let (sender, receiver) = mpsc::sync_channel(1);
    let own = sched.clone();
    let keep_house = move || {
        if let Ok(others) = receiver.recv() {
            housekeeper::run(&own, settings.watchdog, others);
        }
    };
    let started = sys::thread::spawn("parkway-monitor", monitor::prepare(sched.clone()))
        .map(|monitor| handles.push(monitor))
        .and_then(|()| sys::thread::spawn("parkway-upkeep", keep_house));
    match started {
        Ok(housekeeper) => {
            sender.send(handles).expect("the housekeeper waits for them");
            Ok((sched, housekeeper))
        }
        Err(error) => Err(abandon(&sched, handles, error)),
    }
}

/// Starts a scheduler that has carriers and nothing else.
pub(super) fn start_carriers(config: Config) -> io::Result<(Arc<Sched>, Vec<JoinHandle<()>>)> {
    extern "C" fn in_child() {
        // The parent's other threads must not run here too.
        current::with_worker(|worker| worker.run_out_of_fuel());
    }
    fork::check()?;
    fork::watch(in_child);
    stack::bound_heaps();
    sys::interpose::warn_if_passed_over();

    let (sched, mut handles) = (Sched::new(config)?, Vec::new());
    for index in 0..config.carriers {
        // Nothing here waits for the new thread, which may itself be waiting for the caller's `dlopen`.
        let started = overflow::prepare_protection().and_then(|signal_stack| {
            let own = sched.clone();
            sys::thread::spawn(&format!("parkway-{index}"), move || {
                let _signal_stack = signal_stack.install();
                sched::run_carrier(&own, index);
            })
        });
        match started {
            Ok(handle) => handles.push(handle),
            Err(error) => return Err(abandon(&sched, handles, error)),
        }
    }
    Ok((sched, handles))
}

/// Undoes a start that has failed, and passes its error on.
fn abandon(sched: &Arc<Sched>, handles: Vec<JoinHandle<()>>, error: io::Error) -> io::Error {
    sched.close();
    handles.into_iter().for_each(|handle| handle.join().expect("a panic ends the process"));
    sched.finish(|| ());
    error
}
