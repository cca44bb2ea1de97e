//! From return addresses to functions and lines.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::Arc;

use super::record::Frame;
use crate::sched::objects;

/// How the names of parkway's and std's functions start.
const INTERNAL_PREFIXES: [&str; 6] =
    ["parkway::", "parkway_", "std::", "core::", "alloc::", "__rust_"];

/// Looks each address up once.
#[derive(Default)]
pub(super) struct Symbols {
    frames: HashMap<usize, Vec<Arc<Frame>>>,
    /// Where the debugging information has this crate's source, once that has been asked.
    own_source: OnceCell<Option<PathBuf>>,
}

impl Symbols {
    pub(super) fn backtrace(&mut self, returns: &[usize]) -> Vec<Arc<Frame>> {
        let mut backtrace: Vec<Arc<Frame>> = Vec::new();
        for &address in returns {
            let own = self.own_source.get_or_init(own_source).as_deref();
            let calls = self.frames.entry(address).or_insert_with(|| calls_at(address, own));
            backtrace.extend_from_slice(calls);
        }
        backtrace
    }
}

/// If std's source is installed, the code that is inlined from it names that copy.
fn is_in_std(file: &Path) -> bool {
    file.starts_with("/rustc") || file.ancestors().any(|folder| folder.ends_with("rustlib/src"))
}

/// The calls that return to `address`: those that were inlined, and then the real one.
fn calls_at(address: usize, own_source: Option<&Path>) -> Vec<Arc<Frame>> {
    let call = address.wrapping_sub(1);
    let (library, offset) = objects::with_object(call, |object| {
        let path = (!object.path.is_empty()).then(|| object.path.to_string_lossy().into_owned());
        Some((path, call.wrapping_sub(object.bias)))
    })
    .unwrap_or((None, call));
    let frame = |function: Option<String>, file: Option<&Path>, line: Option<u32>| {
        // With only line tables, an inlined function's name may lack its path.
        let is_internal = function.as_deref().is_some_and(is_internal)
            || file.is_some_and(|file| {
                is_in_std(file) || own_source.is_some_and(|own| file.starts_with(own))
            });
        let file = file.map(|file| file.to_string_lossy().into_owned());
        Arc::new(Frame { function, file, line, library: library.clone(), offset, is_internal })
    };
    let mut calls: Vec<Arc<Frame>> = Vec::new();
    backtrace::resolve(ptr::without_provenance_mut(address), |symbol| {
        let function = symbol.name().map(|name| format!("{name:#}"));
        calls.push(frame(function, symbol.filename(), symbol.lineno()));
    });
    if calls.is_empty() {
        calls.push(frame(None, None, None));
    }
    calls
}

fn is_internal(function: &str) -> bool {
    let path = function.trim_start_matches('<').trim_start_matches("&mut ").trim_start_matches('&');
    INTERNAL_PREFIXES.iter().any(|start| path.starts_with(start))
}

/// The `src` folder, found by looking this very function up. The build may have renamed it.
#[inline(never)]
fn own_source() -> Option<PathBuf> {
    let mut file: Option<PathBuf> = None;
    let as_if_returned_to = (own_source as fn() -> _) as usize + 1;
    backtrace::resolve(ptr::without_provenance_mut(as_if_returned_to), |symbol| {
        file = symbol.filename().map(Path::to_owned);
    });
    Some(file?.ancestors().nth(2)?.to_owned())
}
