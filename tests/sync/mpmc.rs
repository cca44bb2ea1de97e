use parkway::sync::mpmc::{self, RecvError, SendError};
use parkway::thread::sleep;

use crate::harness::{Count, MOMENT, join_all, run};

cases! {
    fn each_message_reaches_one_receiver_in_order(threads) {
        for (sender, receiver) in [mpmc::sync_channel(0), mpmc::sync_channel(3), mpmc::channel()] {
            let receivers = threads.fork(3, move |_| receiver.into_iter().collect::<Vec<_>>());
            join_all(threads.fork(3, move |me| (0..300).for_each(|n| sender.send((me, n)).unwrap())));
            let shares: Vec<Vec<(usize, usize)>> = join_all(receivers);
            for share in &shares {
                assert!((0..3).all(|me| share.iter().filter(|message| message.0 == me).is_sorted()));
            }
            let mut all = shares.concat();
            all.sort();
            assert!(all.into_iter().eq((0..900).map(|n| (n / 300, n % 300))));
        }
    }

    fn the_last_sender_wakes_every_receiver(threads) {
        let (sender, receiver) = mpmc::channel::<()>();
        let receivers = threads.fork(4, move |_| receiver.recv());
        sleep(MOMENT);
        drop(sender);
        assert_eq!(join_all(receivers), [Err(RecvError); 4]);
    }

    fn only_the_last_receiver_disconnects(_) {
        let ((sender, first), drops) = (mpmc::channel(), Count::new());
        let second = first.clone();
        drop(first);
        assert!(sender.send(drops.token()).is_ok());
        assert_eq!((drops.get(), second.len(), second.capacity()), (0, 1, None));
        drop(second);
        assert_eq!((drops.get(), sender.is_empty()), (1, true));
        assert!(matches!(sender.send(drops.token()), Err(SendError(_))));
    }
}
