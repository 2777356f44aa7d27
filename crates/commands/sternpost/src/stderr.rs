//! Standard error behind a buffer and a thread, so that a reader who stops reading stalls nothing else.

use std::{
    io::Write,
    sync::{Condvar, Mutex, PoisonError},
    time::Duration,
};

use client::lock;

/// Lines that would take the buffer past this size are dropped, and counted.
const MAX_BUFFERED: usize = 4 << 20;
/// How long a blocked reader may delay the exit.
const FLUSH_TIME: Duration = Duration::from_secs(2);

static BUFFER: Mutex<Buffer> = Mutex::new(Buffer { bytes: Vec::new(), dropped: 0, is_writing: false });
static CHANGED: Condvar = Condvar::new();

struct Buffer {
    bytes: Vec<u8>,
    dropped: u64,
    is_writing: bool,
}

pub(crate) fn start() -> std::io::Result<()> {
    std::thread::Builder::new().name("log".into()).spawn(copy_to_stderr).map(drop)
}

pub(crate) fn write(line: &str) {
    let mut buffer = lock(&BUFFER);
    if buffer.bytes.is_empty() || buffer.bytes.len() + line.len() <= MAX_BUFFERED {
        buffer.bytes.extend(line.as_bytes());
        CHANGED.notify_all();
    } else {
        buffer.dropped += 1;
    }
}

pub(crate) fn flush() {
    drop(CHANGED.wait_timeout_while(lock(&BUFFER), FLUSH_TIME, |buffer| buffer.is_writing || !buffer.bytes.is_empty()));
}

fn copy_to_stderr() {
    loop {
        let buffer = CHANGED.wait_while(lock(&BUFFER), |buffer| buffer.bytes.is_empty());
        let mut buffer = buffer.unwrap_or_else(PoisonError::into_inner);
        let taken = std::mem::replace(&mut *buffer, Buffer { bytes: Vec::new(), dropped: 0, is_writing: true });
        drop(buffer);
        // With standard error closed there is nobody to tell.
        let _ = std::io::stderr().write_all(&taken.bytes);
        if taken.dropped > 0 {
            tracing::warn!(lines = taken.dropped, "log lines were dropped, because standard error was not read");
        }
        lock(&BUFFER).is_writing = false;
        CHANGED.notify_all();
    }
}
