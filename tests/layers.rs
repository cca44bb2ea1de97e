//! The folders of `src/` form layers, and none imports from a layer that is built on it.
//!
//! `docs/architecture.md` gives each layer's job. Comments, strings and `#[cfg(test)]` items do
//! not count as imports.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up. The modules of one layer may use one another, but not in a circle.
const LAYERS: &[&[&str]] = &[
    &["sys"],
    &["switch"],
    &["stack"],
    &["continuation"],
    &["tcb"],
    &["driver", "send_continuation"],
    &["sched"],
    &["runtime"],
    &["io"],
    &["thread", "sync", "net", "task", "block_on", "tracing"],
    &["dump", "intercept", "manual"],
    &["interpose"],
];

/// The text of each file, by its path below `src/`.
type Sources = BTreeMap<PathBuf, String>;

/// For each top-level module, the others that it uses, each with one file that does so.
type Imports = BTreeMap<String, BTreeMap<String, PathBuf>>;

fn read_sources() -> Sources {
    let root: PathBuf = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut sources, mut pending) = (Sources::new(), vec![root.clone()]);
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text: String = fs::read_to_string(&path).unwrap();
            sources.insert(path.strip_prefix(&root).unwrap().into(), text);
        }
    }
    sources
}

/// The length of the comment, string or character that `text` starts with, if it does.
fn prose_length(text: &str) -> Option<usize> {
    let through = |start: usize, end: &str| Some(start + text[start..].find(end)? + end.len());
    let after_hashes: &str = text.strip_prefix('r').unwrap_or("").trim_start_matches('#');
    if text.starts_with("//") {
        through(2, "\n").or(Some(text.len()))
    } else if text.starts_with("/*") {
        through(2, "*/")
    } else if after_hashes.starts_with('"') {
        let quote: usize = text.len() - after_hashes.len();
        through(quote + 1, &format!("\"{}", &text[1..quote]))
    } else if text.starts_with('"') {
        let mut escaped: bool = true;
        let ends = |c: char| {
            !std::mem::replace(&mut escaped, false) && {
                escaped = c == '\\';
                c == '"'
            }
        };
        Some(text.find(ends)? + 1)
    } else if text.starts_with("'\\") {
        through(3, "'")
    } else {
        // A lifetime has no closing quote.
        let (place, third) = text.strip_prefix('\'')?.char_indices().nth(1)?;
        (third == '\'').then_some(place + 2)
    }
}

/// Splits code into words, `::` and single marks.
fn tokens(mut text: &str) -> Vec<&str> {
    let mut found: Vec<&str> = Vec::new();
    while let Some(first) = text.chars().next() {
        if let Some(length) = prose_length(text) {
            text = &text[length..];
            continue;
        }
        let word: usize =
            text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
        let (token, rest) =
            text.split_at(if text.starts_with("::") { 2 } else { word.max(first.len_utf8()) });
        found.extend((!first.is_whitespace()).then_some(token));
        text = rest;
    }
    found
}

/// How a token changes the depth of brackets.
fn nesting(token: &str) -> i32 {
    i32::from(matches!(token, "{" | "(" | "[")) - i32::from(matches!(token, "}" | ")" | "]"))
}

/// Drops the items that only tests compile. Also returns those of them that are `mod NAME;`.
fn without_tests<'a>(mut rest: &[&'a str]) -> (Vec<&'a str>, Vec<&'a str>) {
    let (mut code, mut modules) = (Vec::new(), Vec::new());
    while let Some(&first) = rest.first() {
        let (["#", "[", "cfg", "(", "test", ..] | ["#", "[", "cfg", "(", "all", "(", "test", ..]) =
            rest
        else {
            code.push(first);
            rest = &rest[1..];
            continue;
        };
        let mut depth: i32 = 0;
        let ends_item = |&token: &&str| {
            depth += nesting(token);
            depth < 0 || (depth == 0 && matches!(token, ";" | "}" | ","))
        };
        let item: &[&str];
        (item, rest) = rest.split_at(rest.iter().position(ends_item).unwrap() + 1);
        if let [.., "mod", name, ";"] = item {
            modules.push(*name);
        }
    }
    (code, modules)
}

/// The first name of a path, or of each path in a group such as `{a::b, c}`.
fn first_names<'a>(path: &[&'a str]) -> Vec<&'a str> {
    if path[0] != "{" {
        return vec![path[0]];
    }
    let (mut names, mut depth) = (Vec::new(), 0);
    for pair in path.windows(2) {
        depth += nesting(pair[0]);
        match (depth, pair) {
            (0, _) => break,
            (1, ["{" | ",", name]) if *name != "}" => names.push(*name),
            _ => {}
        }
    }
    names
}

/// The names at the crate's root that `code` reaches, from a file `depth` modules below the root.
fn names_from_root<'a>(code: &[&'a str], depth: usize) -> Vec<&'a str> {
    // The depth of brackets at which each inline module around this point began.
    let (mut names, mut brackets, mut inline_modules) = (Vec::new(), 0, Vec::new());
    for start in 0..code.len() {
        brackets += nesting(code[start]);
        inline_modules.retain(|&began| began < brackets || code[start] != "}");
        let supers: usize =
            code[start..].chunks(2).take_while(|pair| *pair == ["super", "::"]).count();
        match &code[start..] {
            ["mod", _, "{", ..] => inline_modules.push(brackets),
            ["crate", "::", path @ ..] => names.extend(first_names(path)),
            path if supers == depth + inline_modules.len() => {
                names.extend(first_names(&path[2 * supers..]))
            }
            _ => {}
        }
    }
    names
}

fn imports(sources: &Sources) -> Imports {
    let module_of = |file: &Path| -> PathBuf {
        if file.ends_with("mod.rs") {
            file.parent().unwrap().into()
        } else {
            file.with_extension("")
        }
    };
    let parsed = sources.iter().map(|(file, text)| (file, without_tests(&tokens(text))));
    let parsed: BTreeMap<&PathBuf, (Vec<&str>, Vec<&str>)> = parsed.collect();
    let mut only_for_tests: Vec<PathBuf> = Vec::new();
    for (file, (_, names)) in &parsed {
        let parent: PathBuf =
            if file.ends_with("lib.rs") { PathBuf::new() } else { module_of(file) };
        only_for_tests.extend(names.iter().map(|name| parent.join(name)));
    }

    // `crate::Runtime` is an import from the module whose `Runtime` the root re-exports.
    let mut homes: BTreeMap<&str, &str> = BTreeMap::new();
    for statement in parsed[&PathBuf::from("lib.rs")].0.split(|&token| token == ";") {
        let Some(start) = statement.iter().position(|&token| token == "use") else { continue };
        let path: &[&str] = &statement[start + 1..];
        let path: &[&str] = path.strip_prefix(&["crate", "::"]).unwrap_or(path);
        homes.extend(path[1..].iter().map(|&name| (name, path[0])));
    }

    let mut imports = Imports::new();
    for (&file, (code, _)) in parsed.iter().filter(|(file, _)| !file.ends_with("lib.rs")) {
        let module: PathBuf = module_of(file);
        if only_for_tests.iter().any(|tests| module.starts_with(tests)) {
            continue;
        }
        let user: &str = module.iter().next().unwrap().to_str().unwrap();
        let used = imports.entry(user.into()).or_default();
        for name in names_from_root(code, module.iter().count()) {
            let home: &str =
                if layer(name).is_some() { name } else { homes.get(name).unwrap_or(&name) };
            if home != user && home != "std" {
                used.entry(home.into()).or_insert_with(|| file.clone());
            }
        }
    }
    imports
}

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|modules| modules.contains(&module))
}

/// Whether imports within one layer lead from `from` to `goal`.
fn leads_to(imports: &Imports, from: &str, goal: &str) -> bool {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![from]);
    while let Some(module) = pending.pop() {
        if layer(module) == layer(goal) && seen.insert(module) {
            pending.extend(
                imports.get(module).into_iter().flat_map(BTreeMap::keys).map(String::as_str),
            );
        }
    }
    seen.contains(goal)
}

fn violations(sources: &Sources) -> Vec<String> {
    let (imports, mut found) = (imports(sources), Vec::new());
    for (user, used) in &imports {
        let Some(own_layer) = layer(user) else {
            found.push(format!("`{user}` is in no layer"));
            continue;
        };
        for (other, file) in used {
            let fault: &str = match layer(other) {
                None => "is in no layer",
                Some(layer) if layer > own_layer => "is built on it",
                Some(_) if leads_to(&imports, other, user) => "leads back to it",
                Some(_) => continue,
            };
            found.push(format!("{} uses `{other}`, which {fault}", file.display()));
        }
    }
    found
}

#[test]
fn each_folder_uses_only_those_that_it_is_built_on() {
    let sources: Sources = read_sources();
    assert!(imports(&sources)["sched"].contains_key("sys"), "the real imports are not seen");
    let found: Vec<String> = violations(&sources);
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

/// The violations in a crate that has the real `lib.rs`, and `code` as `file`.
fn planted(file: &str, code: &str) -> Vec<String> {
    let root: &str = include_str!("../src/lib.rs");
    violations(&Sources::from([("lib.rs".into(), root.into()), (file.into(), code.into())]))
}

#[test]
fn a_planted_import_is_caught_however_it_is_written() {
    for code in [
        "use crate::net::TcpStream;",
        "use crate::{sys::{fatal, Deadline}, net};",
        "use super::super::net::TcpStream;",
        "mod inner { use super::super::super::net; }",
        "mod inner { fn f() {} } use super::super::net;",
        "fn f<'a>(_: &'a u8) { g('\"', '\\'', \"\\\\\"); crate::net::f() }",
        "macro_rules! m { () => { $crate::net::f() } }",
        "#[cfg(test)] mod tests { fn f() {} } use crate::net;",
        "#[cfg(not(test))] use crate::net;",
    ] {
        let expected = ["switch/planted.rs uses `net`, which is built on it"];
        assert_eq!(planted("switch/planted.rs", code), expected, "{code}");
    }
    let through_the_root: Vec<String> = planted("switch/mod.rs", "use crate::Runtime;");
    assert_eq!(through_the_root, ["switch/mod.rs uses `runtime`, which is built on it"]);
    assert_eq!(planted("extra/mod.rs", ""), ["`extra` is in no layer"]);
}

#[test]
fn a_circle_within_a_layer_is_caught() {
    let files = [("lib.rs", ""), ("net.rs", "use crate::sync;"), ("sync.rs", "use crate::task;")];
    let mut sources: Sources =
        files.into_iter().map(|(file, code)| (file.into(), code.into())).collect();
    assert_eq!(violations(&sources), [""; 0]);
    sources.insert("task.rs".into(), "use crate::net;".into());
    let found: Vec<String> = violations(&sources);
    assert_eq!(found.len(), 3);
    assert_eq!(found[2], "task.rs uses `net`, which leads back to it");
}

#[test]
fn prose_and_tests_are_not_imports() {
    for code in [
        "/// See [`crate::net`].\nfn f() {}",
        "/* crate::net */",
        "const TEXT: [&str; 2] = [\"\\\" crate::net\", r#\"\" crate::net\"#];",
        "#[cfg(test)] mod tests { fn f() {} use crate::net; }",
        "#[cfg(all(test, parkway_loom))] #[allow(unused)] use crate::net;",
        "mod inner { use super::super::net; }",
        "pub(crate) use std::{net, thread_local};",
    ] {
        assert_eq!(planted("switch/planted.rs", code), [""; 0], "{code}");
    }
    let files = [
        ("lib.rs", ""),
        ("sys/mod.rs", "#[cfg(test)] mod tests;"),
        ("sys/tests/deep.rs", "use crate::net;"),
    ];
    let sources: Sources =
        files.into_iter().map(|(file, code)| (file.into(), code.into())).collect();
    assert_eq!(violations(&sources), [""; 0]);
}
