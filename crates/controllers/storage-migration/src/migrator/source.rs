//! Watches StorageVersionMigrations in the newest version that discovery shows, if it shows any.

use std::collections::VecDeque;
use std::task::{self, Poll, ready};
use std::time::Duration;

use controller::{Context, Controller, ErrorKind, Index, ObjectKey, Query, Queue, Result, Signal, Source, Store};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use informer::{Event, Subscription};
use metrics::LogLimiter;

use super::Migrator;
use super::records::{GROUP, MigrationRecord, PLURAL, VERSIONS};

const DISCOVER_EVERY: Duration = Duration::from_secs(5);

/// The migrations, as syncs read them.
pub(super) struct Api {
    pub(super) version: &'static str,
    pub(super) migrations: Store<MigrationRecord>,
    pub(super) pending: Index<ObjectKey, MigrationRecord>,
}

pub(super) struct MigrationSource {
    context: Context,
    watch: Option<(&'static str, Subscription<MigrationRecord>)>,
    /// Under way while there is no watch, or its version may have been removed.
    discovery: Option<BoxFuture<'static, Result<Option<&'static str>>>>,
    is_synced: bool,
    /// The tokens of requests to catch up, which outlive a watch.
    unanswered: VecDeque<u64>,
    logged: LogLimiter<Option<ErrorKind>>,
}

impl Source<Migrator> for MigrationSource {
    fn poll(
        &mut self,
        cx: &mut task::Context<'_>,
        migrator: &mut Migrator,
        queue: &mut Queue<ObjectKey>,
    ) -> Poll<Signal> {
        if let Some(Poll::Ready(found)) = self.discovery.as_mut().map(|discovery| discovery.poll_unpin(cx)) {
            self.discovery = None;
            return Poll::Ready(self.discovered(found, migrator, queue));
        }
        let Some((version, events)) = &mut self.watch else {
            // Any later watch begins with a list that is newer than the request.
            return self.unanswered.pop_front().map_or(Poll::Pending, |token| Poll::Ready(Signal::CaughtUp(token)));
        };
        match ready!(events.poll_next_unpin(cx)) {
            Some(Event::Added(new)) if new.is_pending() => queue.add(new.resource()),
            Some(Event::Updated { old, new }) => migrator.migration_updated(queue, &old, &new),
            Some(Event::Deleted(old)) if old.is_pending() => migrator.migration_ended(queue, &old),
            Some(Event::Synced) => {
                let migrations = events.store().clone();
                let pending = migrations.index(|it: &MigrationRecord| it.is_pending().then(|| it.resource()));
                migrator.api = Some(Api { version, migrations, pending });
                migrator.enqueue_all(queue);
                return Poll::Ready(self.synced());
            }
            Some(Event::CaughtUp(token)) => {
                self.unanswered.pop_front();
                return Poll::Ready(Signal::CaughtUp(token));
            }
            Some(Event::Failed(error)) if error.kind() == ErrorKind::UnknownPath => self.discover(Duration::ZERO),
            _ => {}
        }
        Poll::Ready(Signal::Handled)
    }

    fn catch_up(&mut self, _: &mut Migrator, _: Option<u64>, token: u64) {
        self.unanswered.push_back(token);
        self.watch.iter().for_each(|(_, events)| events.catch_up(token));
    }
}

impl MigrationSource {
    pub(super) fn new(context: &Context) -> Self {
        let (watch, discovery, unanswered, logged) = Default::default();
        let mut source = Self { context: context.clone(), watch, discovery, is_synced: false, unanswered, logged };
        source.discover(Duration::ZERO);
        source
    }

    fn discover(&mut self, delay: Duration) {
        let client = self.context.client().clone();
        self.discovery.get_or_insert(Box::pin(async move {
            tokio::time::sleep(delay).await;
            for version in VERSIONS {
                if client.serves(GROUP, version, PLURAL).await? {
                    return Ok(Some(version));
                }
            }
            Ok(None)
        }));
    }

    fn discovered(
        &mut self,
        found: Result<Option<&'static str>>,
        migrator: &mut Migrator,
        queue: &mut Queue<ObjectKey>,
    ) -> Signal {
        if let Ok(newest) = found
            && newest != self.watch.as_ref().map(|(version, _)| *version)
        {
            migrator.api_removed(queue);
            self.watch = newest.map(|version| (version, self.subscribe(version)));
        }
        if self.watch.is_some() {
            return Signal::Handled;
        }
        match found.err() {
            error if !self.logged.allows(error.as_ref().map(client::Error::kind)) => {}
            Some(error) => tracing::warn!("cannot tell whether the server offers StorageVersionMigrations: {error}"),
            None => {
                tracing::warn!("the server offers no StorageVersionMigration API; the migrator starts when it does")
            }
        }
        self.discover(DISCOVER_EVERY);
        // Most clusters do not offer the API, so waiting for it counts as being ready.
        self.synced()
    }

    fn subscribe(&self, version: &'static str) -> Subscription<MigrationRecord> {
        tracing::info!(version, "watching StorageVersionMigrations");
        self.logged.clear();
        let events = self.context.subscribe_to(Query::new(GROUP, version, PLURAL));
        self.unanswered.iter().for_each(|token| events.catch_up(*token));
        events
    }

    fn synced(&mut self) -> Signal {
        if std::mem::replace(&mut self.is_synced, true) { Signal::Handled } else { Signal::Synced }
    }
}
