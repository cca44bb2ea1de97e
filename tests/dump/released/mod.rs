//! A reader of the first release's JSON can read today's.

mod scene;

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::child;

/// Fields that hold the ids of threads.
const IDS: [&str; 5] = ["id", "holder", "owner", "thread", "threads"];
/// Whole numbers that depend on the run or the build.
const INCIDENTAL: [&str; 7] = [
    "address",
    "fd",
    "offset",
    "spares",
    "spares_started",
    "stack_bytes_in_use",
    "stack_bytes_pooled",
];

/// Puts what two runs of the scene have in common in place of what differs.
fn generalise(mut report: Value) -> Value {
    let groups = report["dump"]["groups"].as_array_mut().unwrap();
    groups.sort_by_key(|group| group["threads"][0]["name"].to_string());
    let threads = groups.iter().flat_map(|group| group["threads"].as_array().unwrap());
    let names = threads.map(|it| (it["id"].as_u64().unwrap(), it["name"].clone())).collect();
    for (field, part) in report["dump"].as_object_mut().unwrap() {
        // At the top, `threads` is a count.
        if field != "threads" {
            generalise_field(field, part, &names);
        }
    }
    generalise_field("metrics", &mut report["metrics"], &names);
    report
}

fn generalise_field(field: &str, value: &mut Value, names: &HashMap<u64, Value>) {
    match value {
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(field, value)| generalise_field(field, value, names));
        }
        Value::Array(items) => {
            if field == "backtrace" {
                items.retain(|it| it["file"].as_str().is_some_and(|it| it.ends_with("/scene.rs")));
                items.truncate(1);
            }
            items.iter_mut().for_each(|item| generalise_field(field, item, names));
        }
        Value::Number(id) if IDS.contains(&field) => *value = names[&id.as_u64().unwrap()].clone(),
        Value::Number(number) if INCIDENTAL.contains(&field) => *value = json!(number.is_u64()),
        Value::Number(seconds) if field == "seconds_left" => {
            *value = json!((3000.0..=3600.0).contains(&seconds.as_f64().unwrap()));
        }
        Value::String(path) if field == "file" => *value = json!(path.rsplit('/').next()),
        // The compiler is free in naming closures.
        Value::String(name) if field == "function" => *value = json!(name.ends_with("idle")),
        _ => {}
    }
}

/// The places at which `new` lacks something that `old` has, or has another value.
fn differences(place: &str, old: &Value, new: Option<&Value>) -> Vec<String> {
    match (old, new) {
        (Value::Object(old), Some(Value::Object(new))) => old
            .iter()
            .flat_map(|(name, old)| differences(&format!("{place}.{name}"), old, new.get(name)))
            .collect(),
        (Value::Array(old), Some(Value::Array(new))) if old.len() == new.len() => (0..old.len())
            .flat_map(|at| differences(&format!("{place}[{at}]"), &old[at], new.get(at)))
            .collect(),
        _ if Some(old) == new => Vec::new(),
        _ => vec![format!("{place} was {old}, and is {new:?}")],
    }
}

fn version_1() -> Value {
    serde_json::from_str(include_str!("version-1.json")).unwrap()
}

#[test]
fn every_field_of_version_1_is_still_there_with_its_meaning() {
    child::run(|| {
        let today = scene::report();
        assert_eq!(today["dump"]["version"], 2);
        let found = differences("", &generalise(version_1()), Some(&generalise(today)));
        assert_eq!(found, [""; 0]);
    })
    .assert_success();
}

#[test]
fn the_comparison_notices_a_field_that_is_gone_or_means_something_else() {
    let mut changed = version_1();
    changed["metrics"]["added"] = json!(1);
    changed["dump"]["groups"][0]["threads"][0].as_object_mut().unwrap().remove("scope");
    let some_thread = changed["dump"]["groups"][0]["threads"][0]["id"].clone();
    changed["dump"]["deadlocks"][0][0]["waits_for"]["holder"] = some_thread;
    let found = differences("", &generalise(version_1()), Some(&generalise(changed)));
    assert_eq!(found.len(), 2, "{found:#?}");
}
