//! Traits and signatures. Most of this is checked by compiling.

use std::error::Error;
use std::fmt::Debug;
use std::hash::Hash;
use std::marker::PhantomPinned;
use std::num::NonZero;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::rc::Rc;

use super::{check, thread, thread_local};

const _: () = {
    const fn shared<T: Send + Sync + Unpin + Debug>() {}
    const fn plain<T: Send + Sync + Unpin + Debug + UnwindSafe + RefUnwindSafe>() {}
    const fn by_reference<T: RefUnwindSafe>() {}
    const fn cloned<T: Clone>() {}
    const fn key<T: Copy + Eq + Hash>() {}
    const fn error<T: Copy + Eq + Error>() {}

    plain::<thread::Builder>();
    plain::<thread::Thread>();
    cloned::<thread::Thread>();
    plain::<thread::ThreadId>();
    key::<thread::ThreadId>();
    plain::<thread::AccessError>();
    error::<thread::AccessError>();
    plain::<thread::LocalKey<Rc<std::cell::Cell<u8>>>>();
    shared::<thread::JoinHandle<Rc<PhantomPinned>>>();
    shared::<thread::ScopedJoinHandle<'static, (std::cell::Cell<u8>, PhantomPinned)>>();
    shared::<thread::Scope<'static, 'static>>();
    by_reference::<thread::Scope<'static, 'static>>();

    // Callers may name the type parameters, so their order is part of the API.
    let _: fn(fn() -> u8) -> thread::JoinHandle<u8> = thread::spawn::<fn() -> u8, u8>;
    let _ = thread::Builder::spawn::<fn() -> u8, u8>;
    let _ = thread::Builder::spawn_unchecked::<fn() -> u8, u8>;
    let _ = thread::Builder::spawn_scoped::<fn() -> u8, u8>;
    let _ = thread::Scope::spawn::<fn() -> u8, u8>;
    let _ = thread::LocalKey::<()>::with::<fn(&()) -> u8, u8>;
    let _: fn(thread::JoinHandle<u8>) -> std::thread::Result<u8> = thread::JoinHandle::join;
    let _: fn() -> std::io::Result<NonZero<usize>> = thread::available_parallelism;
};

#[test]
fn debug_output_has_the_same_shape() {
    thread_local!(static KEY: u8 = const { 0 });
    check(|| {
        let handle = thread::Builder::new().name("a \"b\"".into()).spawn(|| ()).unwrap();
        let id = format!("{:?}", handle.thread().id());
        let number = id.strip_prefix("ThreadId(").and_then(|rest| rest.strip_suffix(')'));
        assert!(number.unwrap().parse::<NonZero<u64>>().is_ok());
        assert_eq!(
            format!("{:?}", handle.thread()),
            format!(r#"Thread {{ id: {id}, name: Some("a \"b\""), .. }}"#)
        );
        assert_eq!(format!("{handle:?} {KEY:?}"), "JoinHandle { .. } LocalKey { .. }");
        assert!(format!("{:?}", thread::Builder::new()).starts_with("Builder { name: None, "));
        thread::scope(|scope| {
            assert!(format!("{scope:?}").starts_with("Scope { num_running_threads: 0, "));
            assert_eq!(format!("{:?}", scope.spawn(|| ())), "ScopedJoinHandle { .. }");
        });
    });
}
