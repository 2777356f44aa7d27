//! The task that empties the queue of events.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{StreamExt, stream::FuturesUnordered};
use metrics::LogLimiter;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Entry, QUEUE_LIMIT, Shared, State, unix_nanos};
use crate::{Client, Error, ErrorKind, Result, lock};

/// Events sent together share system calls.
const BATCH: usize = 32;
/// The longest that an event gives way to other requests.
const LONGEST_YIELD: Duration = Duration::from_secs(30);
const BUSY_RECHECK: Duration = Duration::from_millis(100);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// How often the server may fail an event. While the server is away, events wait without limit.
const MAX_FAILURES: u8 = 12;
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(10))
    .without_max_times();

pub(super) async fn run(shared: Arc<Shared>, client: Client) {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let (mut pauses, mut sweep_at, log) =
        (PAUSES.build(), Instant::now() + SWEEP_EVERY, LogLimiter::every(SWEEP_EVERY));
    // The task ends once no recorder is left and the queue is empty.
    while Arc::strong_count(&shared) > 1 || !lock(&shared.state).is_drained() {
        if Instant::now() >= sweep_at {
            lock(&shared.state).sweep();
            sweep_at = Instant::now() + SWEEP_EVERY;
        }
        if lock(&shared.state).is_drained() {
            shared.drained.notify_waiters();
            let _ = timeout_at(sweep_at, shared.queued.notified()).await;
            continue;
        }
        if client.in_flight().is_busy() && lock(&shared.state).can_wait() {
            sleep(BUSY_RECHECK).await;
            continue;
        }

        let batch = lock(&shared.state).take_batch();
        let failed = write_all(batch, &client, &host).await;
        if let Some((entry, error)) = failed.iter().find(|(_, error)| is_worth_logging(error))
            && log.allows(error.kind())
        {
            tracing::warn!(reason = entry.event.reason, "cannot record an event: {error}");
        }
        if lock(&shared.state).put_back(failed) {
            sleep(pauses.next().unwrap_or_default()).await;
        } else {
            pauses = PAUSES.build();
        }
    }
}

async fn write_all(batch: Vec<Entry>, client: &Client, host: &str) -> Vec<(Entry, Error)> {
    let mut writes = FuturesUnordered::new();
    for entry in batch {
        writes.push(async move { write(&entry, client, host).await.err().map(|error| (entry, error)) });
    }
    let mut failed = Vec::new();
    while let Some(failure) = writes.next().await {
        failed.extend(failure);
    }
    failed
}

async fn write(entry: &Entry, client: &Client, host: &str) -> Result<()> {
    // A repeat patches the event, and creates it if it has expired.
    let mut is_patch = entry.count > 1;
    loop {
        let call = if is_patch { entry.patch(client) } else { entry.create(client, host) };
        match call.discard().await {
            Err(error) if is_patch && error.is_not_found() => is_patch = false,
            // An earlier try got through, though its reply did not.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(()),
            outcome => return outcome,
        }
    }
}

/// Events often outlive the namespace of their object.
fn is_worth_logging(error: &Error) -> bool {
    error.kind() != ErrorKind::UnknownPath && !error.message().contains("because it is being terminated")
}

impl State {
    fn can_wait(&self) -> bool {
        let waited = self.queue.front().map_or(0, |oldest| unix_nanos() - oldest.last);
        !self.flushing && self.queue.len() < QUEUE_LIMIT / 2 && i128::from(waited) < LONGEST_YIELD.as_nanos() as i128
    }

    fn take_batch(&mut self) -> Vec<Entry> {
        self.writing = true;
        let mut batch: Vec<Entry> = Vec::with_capacity(BATCH);
        for entry in self.queue.drain(..BATCH.min(self.queue.len())) {
            // Two writes of one event would race, and the later says everything.
            match batch.iter_mut().find(|earlier| earlier.first == entry.first) {
                Some(earlier) => *earlier = entry,
                None => batch.push(entry),
            }
        }
        if self.queue.is_empty() {
            self.queue.shrink_to(4 * BATCH);
        }
        batch
    }

    /// Returns whether anything is to be tried again.
    fn put_back(&mut self, failed: Vec<(Entry, Error)>) -> bool {
        self.writing = false;
        let before = self.queue.len();
        for (mut entry, error) in failed {
            entry.failures += u8::from(error.kind() == ErrorKind::Server);
            if error.is_transient() && entry.failures < MAX_FAILURES {
                self.queue.push_front(entry);
            }
        }
        self.queue.len() > before
    }

    fn sweep(&mut self) {
        let due = self.correlator.sweep(Instant::now());
        self.queue.extend(due);
        if self.dropped > 0 {
            tracing::warn!("dropped {} events: {QUEUE_LIMIT} were already waiting", std::mem::take(&mut self.dropped));
        }
    }
}
