use std::time::{Duration, Instant};

use parkway::thread::sleep;

use super::run;
use super::sync::mpsc::{
    Receiver, RecvError, RecvTimeoutError, SendError, SyncSender, TryRecvError, TrySendError,
    channel, sync_channel,
};
use crate::harness::{AGES, Count, MOMENT, join_all, panics};

const BOUNDS: [usize; 3] = [0, 1, 7];

/// Checks that senders 0 to 3 each sent 0, 1, 2, ... up to `each`.
fn expect_in_order(receiver: Receiver<(usize, usize)>, each: usize) {
    let mut next = [0; 4];
    for (sender, message) in receiver {
        assert_eq!(message, next[sender]);
        next[sender] += 1;
    }
    assert_eq!(next, [each; 4]);
}

fn full(bound: usize) -> (SyncSender<usize>, Receiver<usize>) {
    let (sender, receiver) = sync_channel(bound);
    (0..bound).for_each(|message| sender.try_send(message).unwrap());
    (sender, receiver)
}

cases! {
    fn unbounded_messages_keep_their_order(threads) {
        let (sender, receiver) = channel();
        let senders = threads.fork(4, move |me| (0..5000).try_for_each(|n| sender.send((me, n))));
        expect_in_order(receiver, 5000);
        assert_eq!(join_all(senders), [Ok(()); 4]);
    }

    fn bounded_messages_keep_their_order(threads) {
        for (sender, receiver) in BOUNDS.map(sync_channel) {
            let senders = threads.fork(4, move |me| (0..200).try_for_each(|n| sender.send((me, n))));
            expect_in_order(receiver, 200);
            assert_eq!(join_all(senders), [Ok(()); 4]);
        }
    }

    fn a_full_channel_holds_its_sender_back(threads) {
        for bound in BOUNDS {
            let ((sender, receiver), sent) = (full(bound), Count::new());
            assert_eq!(sender.try_send(9), Err(TrySendError::Full(9)));
            let sender = threads.spawn(move || (sender.send(bound), sent.up()));
            sleep(MOMENT);
            assert_eq!(sent.get(), 0);
            assert_eq!(receiver.recv(), Ok(0));
            assert_eq!(sender.join(), (Ok(()), 1));
            assert!(receiver.iter().eq(1..=bound));
        }
    }

    fn polling_meets_a_waiter_at_a_rendezvous(threads) {
        let (sender, receiver) = sync_channel(0);
        let other = threads.spawn(move || {
            sender.send(1).unwrap();
            while sender.try_send(2).is_err() {}
        });
        assert_eq!(std::iter::repeat_with(|| receiver.try_recv()).find_map(Result::ok), Some(1));
        assert_eq!(receiver.recv(), Ok(2));
        other.join();
    }

    fn messages_outlive_their_senders(_) {
        let (sender, receiver) = channel();
        let clone = sender.clone();
        (1..=3).for_each(|message| sender.send(message).unwrap());
        drop(sender);
        assert!(receiver.try_iter().eq(1..=3));
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
        clone.send(4).unwrap();
        drop(clone);
        assert_eq!(receiver.recv_timeout(Duration::ZERO), Ok(4));
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Disconnected));
        assert_eq!(receiver.recv(), Err(RecvError));
        assert_eq!(receiver.recv_timeout(AGES), Err(RecvTimeoutError::Disconnected));
    }

    fn the_last_sender_wakes_the_receiver(threads) {
        for (sender, receiver) in BOUNDS.map(sync_channel::<()>) {
            let receiver = threads.spawn(move || receiver.recv());
            sleep(MOMENT);
            drop(sender);
            assert_eq!(receiver.join(), Err(RecvError));
        }
    }

    fn waiting_senders_get_their_messages_back(threads) {
        for (sender, receiver) in BOUNDS.map(full) {
            let late = sender.clone();
            let senders = threads.fork(3, move |me| sender.send(me));
            sleep(MOMENT);
            drop(receiver);
            assert_eq!(join_all(senders), [0, 1, 2].map(|me| Err(SendError(me))));
            assert_eq!(late.try_send(3), Err(TrySendError::Disconnected(3)));
        }
    }

    fn the_receiver_takes_unread_messages_with_it(_) {
        let ((sender, receiver), drops) = (channel(), Count::new());
        (0..100).for_each(|_| sender.send(drops.token()).unwrap());
        drop(receiver);
        assert_eq!(drops.get(), 100);
        assert!(sender.send(drops.token()).is_err());
    }

    fn an_unread_message_may_own_a_sender_of_its_channel(_) {
        let ((sender, receiver), drops) = (channel::<Box<dyn Send>>(), Count::new());
        sender.send(Box::new((sender.clone(), drops.token()))).unwrap();
        drop((sender, receiver));
        assert_eq!(drops.get(), 1);
    }

    fn a_timeout_is_never_early_and_leaves_the_channel_usable(threads) {
        let (sender, receiver) = sync_channel(0);
        for timeout in [Duration::ZERO, Duration::from_micros(50), MOMENT] {
            let start = Instant::now();
            assert_eq!(receiver.recv_timeout(timeout), Err(RecvTimeoutError::Timeout));
            assert!(start.elapsed() >= timeout);
        }
        assert_eq!(sender.try_send(0), Err(TrySendError::Full(0)));
        let sender = threads.spawn(move || (sleep(MOMENT), sender.send(1).unwrap()));
        assert_eq!(receiver.recv_timeout(Duration::MAX), Ok(1));
        sender.join();
    }

    fn messages_may_be_empty_or_large(_) {
        let (sender, receiver) = sync_channel(2);
        assert_eq!([(); 3].map(|()| sender.try_send(()).is_ok()), [true, true, false]);
        assert_eq!(receiver.try_iter().count(), 2);
        let (sender, receiver) = channel();
        (0..20).for_each(|byte| sender.send([byte; 5000]).unwrap());
        assert!((0..20_u8).all(|byte| receiver.recv().unwrap() == [byte; 5000]));
    }

    fn an_impossible_bound_panics(_) {
        assert!(panics(|| sync_channel::<u64>(usize::MAX / 4)));
    }

    fn formatting(_) {
        let ((sender, receiver), (bounded, _)) = (channel::<()>(), sync_channel::<()>(0));
        assert_eq!(format!("{sender:?} {bounded:?}"), "Sender { .. } SyncSender { .. }");
        assert_eq!(format!("{:?}", receiver.iter()), "Iter { rx: Receiver { .. } }");
        assert_eq!(format!("{:?}", receiver.try_iter()), "TryIter { rx: Receiver { .. } }");
        assert_eq!(format!("{:?}", receiver.into_iter()), "IntoIter { rx: Receiver { .. } }");
    }
}
