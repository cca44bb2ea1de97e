//! What a thread leaves behind is used again, wherever it ends.

use parkway::thread;

use crate::limit::{Kind, hog_until, limited};
use crate::{child, usage};

const BATCH: usize = 100;
const STACK: usize = 64 << 10;

/// Keeps its carrier, and spawns batches of threads until `count` of them have ended on another.
fn produce(count: usize) {
    let (home, mut ended_elsewhere) = (thread::current().carrier(), 0);
    while ended_elsewhere < count {
        let builder = || thread::Builder::new().stack_size(STACK);
        // The yield makes each take a stack of its own.
        let body = || (thread::yield_now(), thread::current().carrier()).1;
        let batch = [(); BATCH].map(|()| builder().roaming(true).spawn(body).unwrap());
        hog_until(|| batch.iter().all(|one| one.is_finished()));
        let carriers = batch.map(|one| one.join().unwrap());
        ended_elsewhere += carriers.iter().filter(|&&carrier| carrier != home).count();
    }
}

#[test]
fn pools_stay_bounded_when_threads_are_spawned_on_one_carrier_and_end_on_another() {
    const THREADS: usize = 5000;
    child::run(|| {
        limited(|| {
            Kind::Anchored.runtime(2).run(|| {
                produce(5 * BATCH);
                let before = usage::bytes("VmRSS");
                produce(THREADS);
                let metrics = parkway::Metrics::current().unwrap();
                let stacks = (metrics.stack_bytes_in_use + metrics.stack_bytes_pooled) / STACK;
                assert!(stacks < THREADS / 5, "{stacks} stacks");
                // A block or a stack that was not used again would take a page at least.
                let growth = usage::bytes("VmRSS").saturating_sub(before);
                assert!(child::is_emulated() || growth < THREADS * 1024, "{growth} bytes");
            });
        });
    })
    .assert_success();
}
