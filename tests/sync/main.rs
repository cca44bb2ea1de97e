//! `parkway::sync`, from OS threads, from virtual threads and between the two.

#[macro_use]
mod harness;
#[path = "../common/limit.rs"]
mod limit;

mod fairness;
mod limits;
mod mpmc;
mod races;
mod select;
mod semaphore;
mod virtual_threads;

/// The cases in `twins/`, run on std itself: they pass only if they describe what std does.
mod std_twins {
    use crate::harness::on_os_threads as run;
    use std::sync;

    include!("twins/all.rs");
}

/// The same cases, run on parkway.
#[allow(clippy::duplicate_mod)]
mod parkway_twins {
    use crate::harness::run;
    use parkway::sync;

    include!("twins/all.rs");
}

#[test]
fn auto_traits_are_those_of_std() {
    let (ours, stds) = (parkway_twins::traits::auto_traits(), std_twins::traits::auto_traits());
    assert_eq!(stds[1].2[..2], ["-", "Sync"], "the probes tell a MutexGuard's traits apart");
    let differ = ours.iter().zip(&stds).filter(|(ours, stds)| ours != stds);
    let differences: Vec<String> = differ.map(|pair| format!("{pair:?}")).collect();
    assert!(differences.is_empty(), "{differences:#?}");
}
