//! The end of a named pipe that has had no writer since it was opened, which `poll` does not report.

use std::ffi::{CString, c_int};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{iter, mem, ptr};

use crate::child;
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

#[test]
fn is_not_lost_to_a_signal() {
    static SIGNALS: AtomicU32 = AtomicU32::new(0);

    extern "C" fn count(_: c_int) {
        SIGNALS.fetch_add(1, SeqCst);
    }

    child::run(|| {
        roam(1, || {
            // SAFETY: all are plain C data, for which zeroes are valid.
            let (mut action, mut event, mut timer): (libc::sigaction, libc::sigevent, _) =
                unsafe { mem::zeroed() };
            // Without `SA_RESTART`, so that the signal fails whichever call heeds it.
            action.sa_sigaction = count as *const () as usize;
            c!(sigaction(libc::SIGUSR1, &action, ptr::null_mut())).unwrap();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGUSR1);
            event.sigev_notify_thread_id = c!(gettid()).unwrap() as c_int;
            c!(timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer)).unwrap();
            let period = libc::timespec { tv_sec: 0, tv_nsec: 500_000 };
            let times = libc::itimerspec { it_interval: period, it_value: period };
            c!(timer_settime(timer, 0, &times, ptr::null_mut())).unwrap();

            let fifo = abandoned(b"");
            for _ in (0..100_000).take_while(|_| SIGNALS.load(SeqCst) < 1000) {
                assert_eq!(read(&fifo), 0);
            }
            c!(timer_delete(timer)).unwrap();
        });
    })
    .assert_success();
}

#[test]
fn is_seen_once_descriptors_can_be_had_again() {
    fn set_limit(rlim_cur: u64) {
        c!(setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur, rlim_max: 64 })).unwrap();
    }

    child::run(|| {
        roam(1, || {
            let (fifo, (mut reader, writer)) = (abandoned(b""), io::pipe().unwrap());
            // After one wait, the carrier has all that it needs for the next.
            let writer = Stage::Roaming.later(move || (&writer).write_all(b"!").map(|()| writer));
            assert_eq!(reader.read(&mut [0]).unwrap(), 1);
            let writer = writer.join().unwrap().unwrap();
            for call in [&(|| read(&fifo)) as &dyn Fn() -> usize, &|| splice(&fifo, &writer)] {
                set_limit(3);
                let restorer = Stage::Roaming.later(|| set_limit(64));
                assert_eq!(call(), 0);
                restorer.join().unwrap();
            }
        });
    })
    .assert_success();
}
