//! The serialised forms, whose names are public.

use parkway::sync::Mutex;
use parkway::{dump, task, thread};
use serde_json::{Value, json};

use crate::limit::{HOUR, runtime, until};
use crate::{UNRULY_NAME, child, number, waiting};

#[test]
fn a_dump_has_every_thread_and_keeps_names_as_they_are() {
    static LOCK: Mutex<()> = Mutex::new(());
    child::run(|| {
        let stuck = waiting(UNRULY_NAME, || drop((LOCK.lock(), LOCK.lock())));
        let owner = waiting("owner", || {
            task::Builder::new().name("naps".into()).each(|scope| {
                (0..10).for_each(|_| scope.fork(|| thread::sleep_interruptibly(HOUR)));
            })
        });
        until(|| parkway::Metrics::current().unwrap().parked == 12);
        until(|| dump().to_string().starts_with("parkway dump: 12 threads: 12 parked"));
        let text: String = serde_json::to_string(&dump()).unwrap();
        assert!(!text.contains(['\n', '\r', '\u{1b}']));
        let all: Value = serde_json::from_str(&text).unwrap();
        let (stuck, owner) = (number(stuck.thread()), number(owner.thread()));

        let wait = &all["deadlocks"][0][0]["waits_for"];
        let lock =
            json!({"type": "lock", "lock": "Mutex", "address": wait["address"], "holder": stuck});
        assert_eq!(all["deadlocks"], json!([[{"id": stuck, "waits_for": lock}]]));
        let member = json!({
            "id": stuck, "name": UNRULY_NAME, "carrier": null, "scope": null,
            "waits_for": lock, "seconds_left": null,
        });
        assert_eq!((&all["threads"], &all["groups"][1]["threads"]), (&json!(12), &json!([member])));

        let naps: &Value = &all["groups"][0];
        assert_eq!((&naps["state"], &naps["pinned_at"]), (&json!("parked"), &Value::Null));
        assert_eq!(naps["kind"], "roaming");
        for place in ["spawned_at", "scope_opened_at"] {
            assert!(naps[place].as_str().unwrap().starts_with(concat!(file!(), ":")));
        }
        let threads: &Vec<Value> = naps["threads"].as_array().unwrap();
        let ids: Vec<&Value> = threads.iter().map(|thread| &thread["id"]).collect();
        assert_eq!(
            all["groups"][2]["threads"][0]["waits_for"],
            json!({"type": "scope", "threads": ids})
        );
        assert_eq!(
            (ids.len(), &threads[9]["scope"]),
            (10, &json!({"name": "naps", "owner": owner}))
        );
        assert!((3000.0..=3600.0).contains(&threads[9]["seconds_left"].as_f64().unwrap()));
        let is_ours =
            |frame: &&Value| frame["file"].as_str().is_some_and(|it| it.ends_with(file!()));
        let frame: &Value = naps["backtrace"].as_array().unwrap().iter().find(is_ours).unwrap();
        assert!(
            frame["function"].is_string() && frame["line"].is_u64() && frame["offset"].is_u64()
        );
    })
    .assert_success();
}

#[test]
fn metrics_are_a_flat_object() {
    let metrics: Value = serde_json::to_value(runtime(2, false).metrics()).unwrap();
    assert_eq!(metrics["version"], 2);
    assert_eq!((&metrics["carriers"], &metrics["alive"]), (&json!(2), &json!(0)));
}
