//! A runtime's settings, from its builder, the environment and the defaults, in that order.

use std::num::NonZeroUsize;
use std::time::Duration;
use std::{env, io, thread};

use super::{RuntimeBuilder, watchdog};
use crate::sched::spare::MAX_SPARES;
use crate::sched::{Config, Kind};
use crate::stack::Class;

const MAX_CARRIERS: usize = 4096;
const BLOCKING_THREADS: usize = 512;

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) config: Config,
    pub(super) watchdog: Option<Duration>,
}

impl Settings {
    pub(super) fn resolve(builder: &RuntimeBuilder) -> io::Result<Self> {
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let carriers = match builder.carriers {
            Some(count) => check_carriers(count).map_err(invalid)?,
            None => {
                variable("PARKWAY_CARRIERS", parse_carriers)?.unwrap_or(cores.min(MAX_CARRIERS))
            }
        };
        let stack = match builder.stack_size {
            Some(bytes) => Class::for_size(bytes)?,
            None => variable("PARKWAY_STACK_SIZE", parse_stack_size)?.unwrap_or(Class::THREAD),
        };
        let kind = match builder.kind {
            Some(kind) => kind,
            None => Kind::with_block(variable("PARKWAY_ROAMING", parse_switch)?.unwrap_or(true)),
        };
        let max_blocking_threads = builder.max_blocking_threads.unwrap_or(BLOCKING_THREADS);
        if max_blocking_threads == 0 {
            return Err(invalid("the blocking pool needs room for at least one thread".into()));
        }
        let max_spares = match builder.max_spares {
            Some(most) => most,
            None => variable("PARKWAY_MAX_SPARES", parse_count)?.unwrap_or(MAX_SPARES),
        };
        let watchdog = match builder.watchdog {
            Some(threshold) => threshold.map(check_threshold).transpose().map_err(invalid)?,
            None => variable("PARKWAY_WATCHDOG", parse_watchdog)?
                .unwrap_or(Some(watchdog::DEFAULT_THRESHOLD)),
        };
        let virtual_pthreads = virtual_pthreads_variable()?.unwrap_or(builder.virtual_pthreads);
        if virtual_pthreads && !cfg!(feature = "intercept") {
            crate::sys::warn(
                "virtual pthreads need the `intercept` feature, and stay OS threads".into(),
            );
        }
        let config = Config {
            carriers,
            stack,
            kind,
            virtual_pthreads,
            max_blocking_threads,
            max_spares,
            is_parallel: cores > 1,
        };
        Ok(Self { config, watchdog })
    }
}

pub(super) fn virtual_pthreads_variable() -> io::Result<Option<bool>> {
    variable("PARKWAY_VIRTUAL_PTHREADS", parse_switch)
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
}

/// An empty variable counts as unset. `parse` gets the value trimmed, and in lower case.
fn variable<T>(name: &str, parse: fn(&str) -> Result<T, String>) -> io::Result<Option<T>> {
    let Some(value) = env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let parsed = parse(&value.to_string_lossy().trim().to_lowercase());
    parsed.map(Some).map_err(|problem| invalid(format!("{name}={value:?}: {problem}")))
}

fn check_carriers(count: usize) -> Result<usize, String> {
    match count {
        1..=MAX_CARRIERS => Ok(count),
        _ => Err(format!("the number of carriers must be from 1 to {MAX_CARRIERS}, not {count}")),
    }
}

fn parse_carriers(text: &str) -> Result<usize, String> {
    check_carriers(text.parse().map_err(|_| format!("expected a number from 1 to {MAX_CARRIERS}"))?)
}

fn parse_count(text: &str) -> Result<usize, String> {
    text.replace('_', "").parse().map_err(|_| "expected a whole number, such as 10000".into())
}

fn parse_stack_size(text: &str) -> Result<Class, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
    let bytes = bytes.and_then(|bytes| usize::try_from(bytes).ok()).filter(|&bytes| bytes > 0);
    let bytes = bytes.ok_or("expected a size of up to 1 GiB, such as 65536, 64k or 1.5MiB")?;
    Class::for_size(bytes).map_err(|error| error.to_string())
}

fn check_threshold(threshold: Duration) -> Result<Duration, String> {
    if threshold < Duration::from_millis(1) {
        return Err(format!("the watchdog's threshold must be at least 1ms, not {threshold:?}"));
    }
    Ok(threshold)
}

fn parse_watchdog(text: &str) -> Result<Option<Duration>, String> {
    if parse_switch(text) == Ok(false) {
        return Ok(None);
    }
    let threshold = humantime::parse_duration(text);
    check_threshold(threshold.or(Err("expected off, or a time such as 100ms or 1.5s"))?).map(Some)
}

fn parse_switch(text: &str) -> Result<bool, String> {
    match text {
        "0" | "false" | "off" | "no" => Ok(false),
        "1" | "true" | "on" | "yes" => Ok(true),
        _ => Err("expected true or false, on or off, yes or no, 1 or 0".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_needs_its_unit() {
        assert_eq!(parse_watchdog("off"), Ok(None));
        assert_eq!(parse_watchdog("250ms"), Ok(Some(Duration::from_millis(250))));
        assert_eq!(parse_watchdog("2 s"), Ok(Some(Duration::from_secs(2))));
        assert_eq!(parse_watchdog("1.5s"), Ok(Some(Duration::from_millis(1500))));
        for text in ["100", "0ms", "-1s", "s", "on"] {
            assert!(parse_watchdog(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        let size = |text| parse_stack_size(text).map(Class::size).ok();
        for text in ["65536", "64k", "64K", "64KiB", "64 kB", "1"] {
            assert_eq!(size(text), Some(64 << 10), "{text}");
        }
        assert_eq!(size("1M"), Some(1 << 20));
        assert_eq!(size("1.5M"), Some(3 << 19));
        assert_eq!(size("1G"), Some(1 << 30));
        let too_large = ["2G", "99999999999999999999", "18014398509481984k"];
        for text in ["0", "k", "-1", "64q", "1,5M", "６４"].into_iter().chain(too_large) {
            assert_eq!(size(text), None, "{text}");
        }
    }
}
