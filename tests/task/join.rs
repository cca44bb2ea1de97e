//! `task::try_join`.

use parkway::sync::mpsc;
use parkway::task::{self, Builder, Error, ScopedValue};

use crate::limit::{everywhere, ms};
use crate::until_interrupted;

#[test]
fn subtasks_of_different_types_borrow_inherit_and_run_side_by_side() {
    static USER: ScopedValue<char> = ScopedValue::new();
    everywhere(|| {
        let (word, (sender, receiver)) = (String::from("abc"), mpsc::sync_channel(0));
        let values = USER.bind('u', || {
            task::try_join((
                move || receiver.recv().map_err(|_| "nothing came"),
                || sender.send(word.len()).map_err(|_| "nobody listens"),
                || Ok((&word[1..], USER.get())),
            ))
        });
        assert_eq!(values.unwrap(), (3, (), ("bc", Some('u'))));
    });
}

#[test]
fn the_first_failure_cancels_the_rest() {
    everywhere(|| {
        let outcome =
            task::try_join((until_interrupted::<u8>, || Err::<bool, _>("no"), || Ok(1.5)));
        assert!(matches!(outcome, Err(Error::Failed("no"))));
    });
}

#[test]
fn a_builder_gives_it_a_deadline() {
    everywhere(|| {
        let outcome =
            Builder::new().timeout(ms(2)).try_join((|| Ok("quick"), until_interrupted::<u8>));
        assert!(matches!(outcome, Err(Error::TimedOut)));
    });
}
