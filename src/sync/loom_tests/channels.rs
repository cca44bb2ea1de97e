use super::*;
use crate::sync::Select;
use crate::sync::mpmc::{self, RecvError, SendError};

#[test]
fn messages_arrive_in_order_with_what_came_before_them() {
    for bound in [Some(0), Some(1), None] {
        model(move || {
            let (sender, receiver) = bound.map_or_else(mpmc::channel, mpmc::sync_channel);
            let sender = thread::spawn(move || {
                for bumps in 1..=2 {
                    let data = Box::<Data>::default();
                    (0..bumps).for_each(|_| data.bump());
                    sender.send(data).unwrap();
                }
            });
            assert!(receiver.iter().map(|data| data.get()).eq(1..=2));
            sender.join().unwrap();
        });
    }
}

#[test]
fn a_receiver_that_times_out_leaves_the_message_to_another() {
    for bound in [0, 1] {
        model(move || {
            let (sender, receiver) = mpmc::sync_channel(bound);
            let receiver = Arc::new(receiver);
            let hasty = spawn(&receiver, |receiver| receiver.recv_timeout(SOON).ok());
            let patient = spawn(&receiver, |receiver| receiver.recv().ok());
            sender.send(7).unwrap();
            drop(sender);
            assert_eq!(hasty.join().unwrap().xor(patient.join().unwrap()), Some(7));
        });
    }
}

#[test]
fn a_timed_send_is_received_or_given_back() {
    model(|| {
        let (sender, receiver) = mpmc::sync_channel(0);
        let sender = thread::spawn(move || sender.send_timeout(7, SOON).err());
        let received = receiver.recv_timeout(SOON).ok();
        drop(receiver);
        assert_eq!(received.xor(sender.join().unwrap().map(|error| error.into_inner())), Some(7));
    });
}

#[test]
fn a_disconnect_gives_back_the_message_that_was_not_received() {
    model(|| {
        let (sender, receiver) = mpmc::sync_channel(0);
        let senders = [1, 2].map(|message| {
            let sender = sender.clone();
            thread::spawn(move || sender.send(message).map_or_else(|SendError(back)| back, |()| 0))
        });
        let received = receiver.recv().unwrap();
        drop(receiver);
        assert_eq!(senders.map(|sender| sender.join().unwrap()).iter().sum::<u32>(), 3 - received);
    });
}

#[test]
fn a_select_takes_one_of_two_messages_and_leaves_the_other() {
    model(|| {
        let ends = Arc::new([mpmc::sync_channel(1), mpmc::sync_channel(1)]);
        let first = spawn(&ends, |ends| ends[0].0.send(1).unwrap());
        let second = spawn(&ends, |ends| ends[1].0.send(2).unwrap());
        let select = Select::new().recv(&ends[0].1, Result::ok).recv(&ends[1].1, Result::ok);
        let chosen = select.biased().wait().unwrap();
        first.join().unwrap();
        second.join().unwrap();
        assert!(ends.iter().flat_map(|(_, receiver)| receiver.try_iter()).eq([3 - chosen]));
    });
}

#[test]
fn a_timed_select_agrees_with_its_peer() {
    model(|| {
        let (sender, receiver) = mpmc::sync_channel(0);
        let sender = thread::spawn(move || {
            let mut unsent = Some(7);
            Select::new().send(&sender, &mut unsent, Result::unwrap).wait_timeout(SOON);
            unsent
        });
        let received = Select::new().recv(&receiver, |got| got).wait();
        assert_eq!(received.ok().xor(sender.join().unwrap()), Some(7));
    });
}

#[test]
fn crossed_selects_make_one_exchange() {
    type Ends = [(mpmc::Sender<usize>, mpmc::Receiver<usize>); 2];

    fn exchange(ends: &Ends, me: usize) -> usize {
        Select::new()
            .send(&ends[me].0, &mut Some(me), |_| me)
            .recv(&ends[1 - me].1, Result::unwrap)
            .biased()
            .wait()
    }

    model(|| {
        let ends = Arc::new([mpmc::sync_channel(0), mpmc::sync_channel(0)]);
        let other = spawn(&ends, |ends| exchange(ends, 1));
        assert_eq!(exchange(&ends, 0), other.join().unwrap());
    });
}
