//! libc's calls that make, end and join threads.

mod join;
