//! The end of a named pipe that has had no writer since it was opened, which `poll` does not report.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{iter, ptr};

use crate::stage::{Stage, roam};

cases! { is_read is_spliced }

/// A blocking reader of a pipe whose writer left `bytes` in it, and had gone before the reader came.
fn abandoned(bytes: &[u8]) -> File {
    static MADE: AtomicU32 = AtomicU32::new(0);
    let name = format!("intercept-fifo-{}-{}", std::process::id(), MADE.fetch_add(1, SeqCst));
    let path = std::env::temp_dir().join(name);
    let text = CString::new(path.as_os_str().as_encoded_bytes()).unwrap();
    c!(mkfifo(text.as_ptr(), 0o600)).unwrap();
    let open = || File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path).unwrap();
    let _keeps_the_bytes = open();
    File::options().write(true).open(&path).unwrap().write_all(bytes).unwrap();
    let fifo: File = open();
    fs::remove_file(&path).unwrap();
    c!(fcntl(fifo.as_raw_fd(), libc::F_SETFL, 0)).unwrap();
    fifo
}

fn read(mut fifo: &File) -> usize {
    fifo.read(&mut [0]).unwrap()
}

fn splice(fifo: &File, to: &io::PipeWriter) -> usize {
    c!(splice(fifo.as_raw_fd(), ptr::null_mut(), to.as_raw_fd(), ptr::null_mut(), 1, 0)).unwrap()
}

fn is_read(_: Stage) {
    let fifo = abandoned(b"x");
    assert_eq!([read(&fifo), read(&fifo)], [1, 0]);
}

fn is_spliced(_: Stage) {
    let (fifo, (_reader, writer)) = (abandoned(b"x"), io::pipe().unwrap());
    assert_eq!([splice(&fifo, &writer), splice(&fifo, &writer)], [1, 0]);
}

#[test]
fn reaches_readers_that_race_for_the_last_bytes() {
    roam(2, || {
        for _ in 0..100 {
            let fifo = abandoned(&[0; 200]);
            let drain = || iter::repeat_with(|| read(&fifo)).take_while(|&n| n > 0).sum::<usize>();
            let counts = parkway::thread::scope(|scope| {
                [(); 4].map(|()| scope.spawn(drain)).map(|reader| reader.join().unwrap())
            });
            assert_eq!(counts.iter().sum::<usize>(), 200);
        }
    });
}
