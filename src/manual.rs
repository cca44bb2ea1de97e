//! Compiles and runs the examples in the README and the manual.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => { $(#[doc = include_str!($path)] mod $name {})* };
}

pages! {
    continuations: "../docs/continuations.md",
    stacks: "../docs/stacks.md",
    switch: "../docs/switch.md",
    moving_from_std: "../docs/moving-from-std.md",
    threads: "../docs/threads.md",
    states: "../docs/states.md",
    scheduling: "../docs/scheduling.md",
    custom_schedulers: "../docs/custom-schedulers.md",
    blocks: "../docs/blocks.md",
    kernel_state: "../docs/kernel-state.md",
    sync: "../docs/sync.md",
    tasks: "../docs/tasks.md",
    when_it_hangs: "../docs/when-it-hangs.md",
    sockets: "../docs/sockets.md",
    many_threads: "../docs/many-threads.md",
}

#[cfg(feature = "intercept")]
pages! {
    intercept: "../docs/intercept.md",
    locks: "../docs/locks.md",
    whole_programs: "../docs/whole-programs.md",
    readme_with_intercept: "../README.md",
}
