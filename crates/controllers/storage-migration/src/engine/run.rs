//! Drives migrations to a result.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;

use super::Resource;
use crate::names::Target;
use crate::plan::{ActionResult, Migration, Ticket};

/// How often a run is shown.
const STEP: Duration = Duration::from_millis(200);

/// A migration under way. Dropping it abandons its requests, which is safe at any moment.
pub(crate) struct Run {
    pub(crate) migration: Migration,
    resource: Arc<Resource>,
    in_flight: FuturesUnordered<BoxFuture<'static, (Ticket, ActionResult)>>,
    /// Held while it rewrites.
    share: Option<Weak<()>>,
}

impl Run {
    pub(super) fn new(migration: Migration, resource: Resource) -> Self {
        Self { migration, resource: Arc::new(resource), in_flight: FuturesUnordered::new(), share: None }
    }

    pub(crate) fn target(&self) -> &Target {
        &self.resource.target
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        self.migration.result() == Some(&Ok(()))
    }

    /// Works until the migration has a result or `pause` says so, and calls `show` several times a second.
    pub(crate) async fn work(&mut self, pause: fn(&Migration) -> bool, show: &mut (impl FnMut(&Self) + Send)) {
        loop {
            self.step().await;
            if self.migration.result().is_some() || pause(&self.migration) {
                // No reply may wait unread, to be taken for news later.
                self.migration.pause(Instant::now());
                (self.in_flight, self.share) = Default::default();
                return;
            }
            show(self);
        }
    }

    /// Has a successful migration prove itself again. Returns whether it did so at the first try, and without a
    /// rewrite, so that what was learnt since its last result still holds.
    pub(crate) async fn recheck(&mut self, show: &mut (impl FnMut(&Self) + Send)) -> bool {
        let setbacks = self.migration.setbacks();
        self.migration.reopen(Instant::now());
        self.work(|_| false, show).await;
        self.migration.setbacks() == setbacks
    }

    /// The share is equal and waits for no one, so rewrites that hang hold up no other migration.
    fn take_share(&mut self) {
        let engine = &self.resource.engine;
        self.share = self.migration.is_sweeping().then(|| Arc::downgrade(&engine.shares));
        let sharing = Arc::weak_count(&engine.shares).max(1);
        self.migration.set_concurrency((engine.settings.concurrency / sharing).max(1));
    }

    async fn step(&mut self) {
        let end = Instant::now() + STEP;
        loop {
            let now = Instant::now();
            self.take_share();
            while let Some((ticket, action)) = self.migration.next(now) {
                let resource = self.resource.clone();
                self.in_flight.push(Box::pin(async move { (ticket, resource.perform(action).await) }));
            }
            if self.migration.result().is_some() || now >= end {
                return;
            }
            let wake = self.migration.wake_at().map_or(end, |wake| wake.min(end));
            tokio::select! {
                biased;
                Some((ticket, reply)) = self.in_flight.next() => self.migration.handle(ticket, reply, Instant::now()),
                () = tokio::time::sleep_until(wake.into()) => {}
            }
        }
    }
}
