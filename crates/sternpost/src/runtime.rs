//! The one thread that everything runs on. Only name look-ups, exec plugins and heavy work go to others.

use std::{sync::Mutex, time::Duration};

use client::{TokenBucket, lock};
use tokio::time::Instant;

/// Under load, waking for every packet costs more than the work in it. After a burst of wake-ups the thread wakes only
/// this often, so that one read, and one write, carries many messages. A quiet process answers at once.
const WAKE_EVERY: Duration = Duration::from_millis(2);
const WAKE_BURST: u32 = 32;

pub(crate) fn run<T>(main: impl Future<Output = T>) -> anyhow::Result<T> {
    let wake_ups = Mutex::new(TokenBucket::new(WAKE_EVERY, WAKE_BURST, Instant::now()));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .on_thread_park(move || std::thread::sleep(lock(&wake_ups).take(Instant::now())))
        .build()?;
    let outcome = runtime.block_on(main);
    // A name look-up or an exec plugin that hangs must not hold up the exit.
    runtime.shutdown_background();
    Ok(outcome)
}
