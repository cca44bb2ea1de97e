use std::time::{Duration, Instant};

use parkway::sync::mpmc::{self, RecvError, SendError, TrySendError};
use parkway::sync::{Select, mpsc};
use parkway::thread::sleep;

use crate::harness::{AGES, MOMENT, join_all, panics, run};

cases! {
    fn it_waits_for_whichever_channel_gets_a_message(threads) {
        let ((number, numbers), (word, words)) = (mpsc::channel(), mpmc::sync_channel(0));
        let next = || {
            Select::new()
                .recv(&numbers, |number: Result<u8, _>| number.unwrap().to_string())
                .recv(&words, Result::unwrap)
                .wait()
        };
        let sender = threads.spawn(move || {
            sleep(MOMENT);
            word.send("one".to_owned()).unwrap();
            sleep(MOMENT);
            number.send(2).unwrap();
            (word, number)
        });
        assert_eq!([next(), next()], ["one", "2"]);
        sender.join();
    }

    fn a_timeout_is_never_early_and_leaves_nothing_behind(_) {
        let ((sender, receiver), (full, unread)) = (mpsc::sync_channel(0), mpsc::sync_channel(0));
        let mut message = Some(1);
        for timeout in [Duration::ZERO, MOMENT] {
            let start = Instant::now();
            let select = Select::new().recv(&receiver, drop).send(&full, &mut message, drop);
            assert_eq!(select.wait_timeout(timeout), None);
            assert!(start.elapsed() >= timeout);
        }
        assert_eq!(message, Some(1));
        assert_eq!(sender.try_send(2), Err(TrySendError::Full(2)));
        assert!(unread.try_recv().is_err());
    }

    fn only_the_chosen_message_is_sent(threads) {
        let ((left, _lefts), (right, rights)) = (mpsc::sync_channel(0), mpsc::sync_channel(0));
        let receiver = threads.spawn(move || (sleep(MOMENT), rights.recv()).1);
        let (mut first, mut second) = (Some('l'), Some('r'));
        let select = Select::new().send(&left, &mut first, |_| None).send(&right, &mut second, Some);
        assert_eq!(select.wait_timeout(AGES), Some(Some(Ok(()))));
        assert_eq!((first, second, receiver.join()), (Some('l'), None, Ok('r')));
    }

    fn a_disconnect_makes_an_arm_ready(threads) {
        let (sender, receiver) = mpmc::sync_channel::<u8>(0);
        let waiter = threads.spawn(move || Select::new().recv(&receiver, |got| got).wait());
        sleep(MOMENT);
        drop(sender);
        assert_eq!(waiter.join(), Err(RecvError));

        let (sender, receiver) = mpmc::sync_channel(0);
        let waiter = threads.spawn(move || Select::new().send(&sender, &mut Some(7), |r| r).wait());
        sleep(MOMENT);
        drop(receiver);
        assert_eq!(waiter.join(), Err(SendError(7)));
    }

    fn selects_meet_each_other_but_never_themselves(threads) {
        let (sender, receiver) = mpmc::sync_channel(0);
        let mut own = Some(0);
        let alone = Select::new().send(&sender, &mut own, drop).recv(&receiver, drop);
        assert_eq!(alone.wait_timeout(MOMENT), None);

        let logs = join_all(threads.fork(2, move |me| {
            let meet = |_| {
                Select::new()
                    .send(&sender, &mut Some(me), |sent| sent.map(|()| me).unwrap())
                    .recv(&receiver, Result::unwrap)
                    .wait()
            };
            (0..300).map(meet).collect::<Vec<_>>()
        }));
        assert_eq!(logs[0], logs[1], "both agree on who sent each time");
    }

    fn every_ready_arm_gets_its_turn_unless_biased(_) {
        let closed = [(); 3].map(|()| mpsc::channel::<()>().1);
        let select = || (0..3).fold(Select::new(), |all, n| all.recv(&closed[n], move |_| n));
        let chosen: Vec<usize> = (0..300).map(|_| select().wait()).collect();
        assert!((0..3).all(|arm| chosen.contains(&arm)));
        assert!((0..50).all(|_| select().biased().try_wait() == Some(0)));
    }

    fn ten_thousand_arms_fit_a_default_stack(threads) {
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..10_000).map(|_| mpsc::channel()).unzip();
        let sender = senders[9_876].clone();
        let select = receivers.iter().fold(Select::new(), |all, one| all.recv(one, Result::ok));
        let sender = threads.spawn(move || (sleep(10 * MOMENT), sender.send(5).unwrap()));
        assert_eq!(select.wait(), Some(5));
        sender.join();
    }

    fn with_no_arms_only_a_limited_wait_is_allowed(_) {
        let (sender, _receiver) = mpsc::channel::<()>();
        assert_eq!(Select::new().send(&sender, &mut None, drop).try_wait(), None);
        assert_eq!(Select::<()>::new().wait_timeout(MOMENT), None);
        assert!(panics(|| Select::<()>::default().wait()));
    }
}
