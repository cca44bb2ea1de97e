//! An iterator made from a continuation: a recursive function yields its items from any depth.

use parkway::{Generator, Yielder};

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
