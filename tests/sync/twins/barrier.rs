use super::run;
use super::sync::Barrier;
use crate::harness::{Count, join_all, leak};

cases! {
    fn each_round_waits_for_all_and_has_one_leader(threads) {
        let (barrier, arrived) = (leak(Barrier::new(5)), Count::new());
        let rounds_led = threads.fork(5, move |_| {
            let leads = |round: &usize| {
                arrived.up();
                let result = barrier.wait();
                assert!(arrived.get() >= 5 * (round + 1));
                result.is_leader()
            };
            (0..50).filter(leads).collect::<Vec<_>>()
        });
        let mut rounds_led = join_all(rounds_led).concat();
        rounds_led.sort();
        assert!(rounds_led.into_iter().eq(0..50));
    }

    fn a_group_of_zero_or_one_never_waits(_) {
        for barrier in [Barrier::new(0), Barrier::new(1)] {
            assert!(barrier.wait().is_leader() && barrier.wait().is_leader());
        }
    }

    fn formatting(_) {
        static BARRIER: Barrier = Barrier::new(1);
        assert_eq!(format!("{BARRIER:?}"), "Barrier { .. }");
        assert_eq!(format!("{:?}", BARRIER.wait()), "BarrierWaitResult { is_leader: true }");
    }
}
