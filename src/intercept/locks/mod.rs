//! libc's own locks, whose waits inside libc pass by the entry point for futexes.
