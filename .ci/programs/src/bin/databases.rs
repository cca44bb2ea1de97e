//! Unmodified database clients, each with 1,000 std threads waiting in it at once.
//!
//!     databases POSTGRES-PORT REDIS-PORT

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, panic, process, thread};

use postgres::{Client, NoTls};
use r2d2_postgres::PostgresConnectionManager;

const THREADS: i64 = 1000;
const MOST_OS_THREADS: usize = 19;
const PATIENCE: Duration = Duration::from_secs(200);

/// Waits for the lock that the main thread holds, and then gives a number that no other call gets.
const QUERY: &str = "SELECT nextval('numbers') FROM pg_advisory_xact_lock_shared(1)";

fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never saw {what}, with {} OS threads", os_threads());
        thread::sleep(Duration::from_millis(100));
    }
}

fn os_threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

/// Makes `call` on each thread. None returns before `release`, and they give the numbers from one.
fn drive(
    client: &str,
    call: impl Fn() -> i64 + Sync,
    mut waiting: impl FnMut() -> i64,
    release: impl FnOnce(),
) {
    let mut numbers: Vec<i64> = thread::scope(|scope| {
        let calls: Vec<_> = (0..THREADS).map(|_| scope.spawn(&call)).collect();
        until("every thread wait", || waiting() == THREADS);
        // The burst may have called up spares. Those that no call is blocking retire.
        let mut count = 0;
        until("the OS threads become few", || (count = os_threads(), count <= MOST_OS_THREADS).1);
        println!("{client}: {THREADS} threads wait on {count} OS threads");
        release();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    });
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(1..=THREADS), "{client} lost or repeated a reply");
}

/// As [`drive`], for a `call` that runs [`QUERY`]. The server says how many wait, unless `waiting` does.
fn drive_postgres(
    client: &str,
    settings: &str,
    call: impl Fn() -> i64 + Sync,
    waiting: Option<&AtomicI64>,
) {
    let [mut holder, mut watcher] = [(); 2].map(|()| Client::connect(settings, NoTls).unwrap());
    let reset =
        "DROP SEQUENCE IF EXISTS numbers; CREATE SEQUENCE numbers; SELECT pg_advisory_lock(1)";
    holder.batch_execute(reset).unwrap();
    let waiting = || match waiting {
        Some(count) => count.load(Relaxed),
        None => watcher
            .query_one("SELECT count(*) FROM pg_locks WHERE NOT granted", &[])
            .unwrap()
            .get(0),
    };
    drive(client, call, waiting, || holder.close().unwrap());
    let others = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'";
    until("the connections close", || {
        watcher.query_one(others, &[]).unwrap().get::<_, i64>(0) < 50
    });
}

#[link(name = "pq")]
unsafe extern "C" {
    fn PQconnectdb(settings: *const c_char) -> *mut c_void;
    fn PQexec(connection: *mut c_void, query: *const c_char) -> *mut c_void;
    fn PQgetvalue(result: *mut c_void, row: c_int, column: c_int) -> *const c_char;
    fn PQerrorMessage(connection: *mut c_void) -> *const c_char;
    fn PQclear(result: *mut c_void);
    fn PQfinish(connection: *mut c_void);
}

fn query_with_libpq(settings: &str) -> i64 {
    let [settings, query] = [settings, QUERY].map(|text| CString::new(text).unwrap());
    // SAFETY: libpq takes a failed connection or result, and then gives no value.
    unsafe {
        let connection = PQconnectdb(settings.as_ptr());
        let result = PQexec(connection, query.as_ptr());
        let value = PQgetvalue(result, 0, 0);
        assert!(!value.is_null(), "{:?}", CStr::from_ptr(PQerrorMessage(connection)));
        let number = CStr::from_ptr(value).to_str().unwrap().parse().unwrap();
        PQclear(result);
        PQfinish(connection);
        number
    }
}

fn drive_redis(port: &str) {
    let client = redis::Client::open(format!("redis://127.0.0.1:{port}/")).unwrap();
    let connect = || client.get_connection_with_timeout(PATIENCE).unwrap();
    let pop = || redis::cmd("BLPOP").arg("numbers").arg(0).query::<(String, i64)>(&mut connect());
    let mut watcher = connect();
    let waiting = || {
        let info: redis::InfoDict = redis::cmd("INFO").arg("clients").query(&mut watcher).unwrap();
        info.get("blocked_clients").unwrap()
    };
    let numbers = Vec::from_iter(1..=THREADS);
    let push = || redis::cmd("RPUSH").arg("numbers").arg(numbers).exec(&mut connect()).unwrap();
    drive("redis", || pop().unwrap().1, waiting, push);
}

fn drive_all() {
    let [postgres, redis] = [1, 2].map(|place| env::args().nth(place).expect("it takes two ports"));
    drive_redis(&redis);

    let settings = &format!("host=127.0.0.1 port={postgres} user=postgres sslmode=disable");
    let query = |client: &mut Client| client.query_one(QUERY, &[]).unwrap().get(0);
    drive_postgres("libpq", settings, || query_with_libpq(settings), None);
    drive_postgres(
        "postgres",
        settings,
        || query(&mut Client::connect(settings, NoTls).unwrap()),
        None,
    );

    let manager = PostgresConnectionManager::new(settings.parse().unwrap(), NoTls);
    let pool =
        r2d2::Pool::builder().max_size(20).connection_timeout(PATIENCE).build(manager).unwrap();
    let asked = AtomicI64::new(0);
    let pooled = || (asked.fetch_add(1, Relaxed), query(&mut pool.get().unwrap())).1;
    drive_postgres("r2d2", settings, pooled, Some(&asked));
}

fn main() {
    // The other threads would wait for ever.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(1)
    }));
    parkway::run(drive_all);
}
