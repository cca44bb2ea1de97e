//! An iterator made from a continuation: a recursive function yields its items from any depth.

use parkway::{Continuation, Step, Yielder};

struct Generator<T>(Continuation<(), T, ()>);

impl<T: 'static> Generator<T> {
    fn new(body: impl FnOnce(&Yielder<(), T>) + 'static) -> Self {
        Self(Continuation::new(|yielder, ()| body(yielder)))
    }
}

impl<T> Iterator for Generator<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        if self.0.is_done() {
            return None;
        }
        match self.0.resume(()) {
            Step::Yielded(item) => Some(item),
            Step::Done(()) => None,
        }
    }
}

/// Yields the moves that take a tower of Hanoi from one peg to another.
fn move_tower(disks: u32, [from, to, spare]: [char; 3], moves: &Yielder<(), (char, char)>) {
    if disks > 0 {
        move_tower(disks - 1, [from, spare, to], moves);
        moves.suspend((from, to));
        move_tower(disks - 1, [spare, to, from], moves);
    }
}

fn main() {
    let hanoi = |disks: u32| Generator::new(move |moves| move_tower(disks, ['A', 'C', 'B'], moves));

    println!("20 disks take {} moves", hanoi(20).count());

    // Only what is asked for is computed. Dropping the generator unwinds the recursion.
    println!("64 disks begin with:");
    for (from, to) in hanoi(64).take(5) {
        println!("  {from} to {to}");
    }
}
