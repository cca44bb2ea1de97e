//! Random programs against simple models. The waits are real: each is a parked virtual thread.

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::panic::resume_unwind;
use std::time::Duration;

use parkway::sync::mpmc::{self, TryRecvError, TrySendError};
use parkway::sync::{Mutex, RwLock, RwLockWriteGuard, Semaphore};
use parkway::thread::JoinHandle;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::harness::{leak, parked, runtime};
use crate::limit::LIMIT;

fn check<S: Strategy<Value: Send + 'static>>(strategy: S, property: fn(S::Value)) {
    // Never dropped after a failure, which may strand threads.
    let runtime = ManuallyDrop::new(runtime(1));
    crate::check(strategy, |input| {
        let ended = runtime.spawn(move || property(input)).join_timeout(LIMIT).expect("it hangs");
        ended.unwrap_or_else(|payload| resume_unwind(payload));
    });
    drop(ManuallyDrop::into_inner(runtime));
}

/// Interrupts one of the waiters in `line`, if it has any, and returns it.
fn withdraw<T, X>(line: &mut VecDeque<(JoinHandle<T>, X)>, pick: usize) -> Option<(T, X)> {
    let (waiter, extra) = line.remove(pick.checked_rem(line.len())?)?;
    waiter.thread().interrupt();
    Some((waiter.join().unwrap(), extra))
}

#[test]
fn properties_hold_for_a_channel_as_a_queue_with_two_lines() {
    check((prop::option::of(0..4_usize), vec(0..7_u8, 0..60), any::<bool>()), |input| {
        let (bound, program, drop_receiver_first) = input;
        let (sender, receiver) = bound.map_or_else(mpmc::channel, mpmc::sync_channel);
        let mut buffer = VecDeque::new();
        let mut senders = VecDeque::<(JoinHandle<Option<usize>>, usize)>::new();
        let mut receivers = VecDeque::<(JoinHandle<Option<usize>>, ())>::new();
        for (n, step) in program.into_iter().enumerate() {
            let is_full = receivers.is_empty() && Some(buffer.len()) == bound;
            let is_empty = senders.is_empty() && buffer.is_empty();
            match step {
                0..3 if is_full => {
                    assert_eq!(sender.try_send(n), Err(TrySendError::Full(n)));
                    let sender = sender.clone();
                    let send = move || sender.send_interruptibly(n).err().map(|e| e.into_inner());
                    senders.push_back((parked(send), n));
                }
                0..3 => {
                    assert_eq!(sender.try_send(n), Ok(()));
                    match receivers.pop_front() {
                        Some((waiter, ())) => assert_eq!(waiter.join().unwrap(), Some(n)),
                        None => buffer.push_back(n),
                    }
                }
                3..6 if is_empty => {
                    assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
                    let receiver = receiver.clone();
                    let recv = move || match step {
                        3 => receiver.recv_interruptibly().ok()?.ok(),
                        _ => {
                            let select = parkway::sync::Select::new().recv(&receiver, Result::ok);
                            select.wait_interruptibly().ok()?
                        }
                    };
                    receivers.push_back((parked(recv), ()));
                }
                3..6 => {
                    let received = receiver.try_recv();
                    if let Some((waiter, message)) = senders.pop_front() {
                        assert_eq!(waiter.join().unwrap(), None);
                        buffer.push_back(message);
                    }
                    assert_eq!(received.ok(), buffer.pop_front());
                }
                _ => {
                    assert!(withdraw(&mut senders, n).is_none_or(|(back, n)| back == Some(n)));
                    assert!(withdraw(&mut receivers, n).is_none_or(|(got, ())| got.is_none()));
                }
            }
            assert_eq!(receiver.len(), buffer.len());
        }
        if !senders.is_empty() || drop_receiver_first && receivers.is_empty() {
            drop(receiver);
            assert_eq!(sender.try_send(0), Err(TrySendError::Disconnected(0)));
        } else {
            drop(sender);
            assert!(receiver.iter().eq(buffer));
        }
        assert!(senders.into_iter().all(|(waiter, n)| waiter.join().unwrap() == Some(n)));
        assert!(receivers.into_iter().all(|(waiter, ())| waiter.join().unwrap().is_none()));
    });
}

#[test]
fn properties_hold_for_a_semaphore_as_a_count_with_a_line() {
    check((0..3_usize, vec((0..5_u8, 0..4_usize), 0..60)), |(mut free, program)| {
        let (semaphore, mut line) = (leak(Semaphore::new(free)), VecDeque::new());
        let acquire = || semaphore.acquire_interruptibly().map(|permit| permit.forget()).is_ok();
        for (step, amount) in program {
            match step {
                0..3 if free == 0 => line.push_back((parked(acquire), ())),
                0..3 => free -= usize::from(acquire()),
                3 => {
                    semaphore.add_permits(amount);
                    let served: usize = amount.min(line.len());
                    assert!(line.drain(..served).all(|(waiter, ())| waiter.join().unwrap()));
                    free += amount - served;
                }
                _ => assert!(withdraw(&mut line, amount).is_none_or(|(got, ())| !got)),
            }
            assert_eq!(semaphore.available_permits(), free);
        }
        while withdraw(&mut line, 0).is_some() {}
    });
}

#[test]
fn properties_hold_for_a_mutex_that_passes_down_its_line_past_those_that_left() {
    check(vec((0..6_u8, 0..8_usize), 0..60), |program| {
        let (log, mut line, mut expected) = (leak(Mutex::new(Vec::new())), VecDeque::new(), vec![]);
        let mut guard = log.lock().unwrap();
        for (n, (step, pick)) in program.into_iter().chain([(5, 0)]).enumerate() {
            let append = move || log.lock_interruptibly().map(|log| log.unwrap().push(n)).is_ok();
            match step {
                0..3 => line.push_back((parked(append), n)),
                3..5 => assert!(withdraw(&mut line, pick).is_none_or(|(got, _)| !got)),
                _ => {
                    drop(guard);
                    for (waiter, n) in line.drain(..) {
                        assert!(waiter.join().unwrap());
                        expected.push(n);
                    }
                    guard = log.try_lock().unwrap();
                    assert_eq!(*guard, expected);
                }
            }
        }
    });
}

#[test]
fn properties_hold_for_a_rwlock_that_admits_readers_or_one_writer() {
    check(vec(0..8_u8, 0..60), |program| {
        let lock = RwLock::new(());
        let (mut readers, mut writer) = (Vec::new(), None);
        for step in program {
            match step {
                0 | 1 => {
                    let tried = if step == 0 { lock.try_read() } else { lock.read_timeout(TICK) };
                    assert_eq!(tried.is_ok(), writer.is_none());
                    readers.extend(tried);
                }
                2 | 3 => {
                    let tried = if step == 2 { lock.try_write() } else { lock.write_timeout(TICK) };
                    assert_eq!(tried.is_ok(), writer.is_none() && readers.is_empty());
                    writer = writer.or(tried.ok());
                }
                4 => readers.extend(writer.take().map(RwLockWriteGuard::downgrade)),
                5 => writer = None,
                _ => drop(readers.pop()),
            }
        }
    });
}

const TICK: Duration = Duration::from_nanos(1);
