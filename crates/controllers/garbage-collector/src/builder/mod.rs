//! Keeps a metadata watch on every deletable resource, and turns their events into changes to the graph.

mod catch_up;
mod definitions;
mod schedule;
mod served;

use std::collections::{HashMap, HashSet};
use std::pin::Pin;
use std::sync::LazyLock;

use client::{Discovery, ErrorKind};
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use informer::{Context, Event, MetadataEvent, MetadataWatches, Query, WatchId};
use model::Shared;
use tokio::time::{Instant, Sleep, sleep_until};

pub(crate) use self::catch_up::{CatchUp, Unread};
use self::catch_up::{Progress, Tokens};
use self::definitions::Definitions;
use self::schedule::Schedule;
use self::served::Served;
use crate::log_limiter::LogLimiter;
use crate::{Catalog, Change, ObjectId, ResourceType, Scope};

const BATCH: usize = 1024;

static SYNC_ERRORS: LazyLock<metrics::Counter> = LazyLock::new(|| {
    let help = "Failed attempts to discover the resources, or to list one for the first time";
    metrics::counter("garbagecollector_controller_resources_sync_error_total", help)
});

struct Watched {
    resource: Shared<ResourceType>,
    /// Versions watched before this one. Their objects stay in the graph until this one has listed them again.
    replaces: Vec<Shared<ResourceType>>,
    /// The server has refused to list it.
    refused: bool,
    progress: Progress,
}

#[derive(Default)]
pub struct Update {
    /// Set whenever discovery has run.
    pub catalog: Option<Catalog>,
    pub changes: Vec<Change>,
    /// A watch has synced, failed or caught up, or discovery has run.
    pub progress: bool,
}

/// The source of a [`Graph`](crate::Graph). It only reads.
pub struct GraphBuilder {
    context: Context,
    watches: MetadataWatches,
    watched: HashMap<WatchId, Watched>,
    definitions: Definitions,
    served: Served,
    schedule: Schedule,
    timer: Pin<Box<Sleep>>,
    /// At most one run, so that an older answer never follows a newer one. It yields the token current at its start.
    discovering: FuturesUnordered<BoxFuture<'static, (u64, client::Result<Discovery>)>>,
    /// That token, for the last run that succeeded.
    discovered: Option<u64>,
    /// Since when every run has succeeded.
    discovering_since: Option<Instant>,
    /// Since when every run has lacked a scope that may hold objects.
    unlisted_since: HashMap<Scope, Instant>,
    tokens: Tokens,
    log_limiter: LogLimiter<Option<ErrorKind>>,
}

impl GraphBuilder {
    pub fn new(context: &Context) -> Self {
        let now = Instant::now();
        LazyLock::force(&SYNC_ERRORS);
        Self {
            context: context.clone(),
            watches: context.metadata_watches(),
            watched: HashMap::new(),
            definitions: Definitions::new(context),
            served: Served::default(),
            schedule: Schedule::new(now),
            timer: Box::pin(sleep_until(now)),
            discovering: FuturesUnordered::new(),
            discovered: None,
            discovering_since: None,
            unlisted_since: HashMap::new(),
            tokens: Tokens::default(),
            log_limiter: LogLimiter::default(),
        }
    }

    /// Waits for something to happen. Cancel-safe.
    pub async fn next(&mut self) -> Update {
        if self.timer.deadline() != self.schedule.due {
            self.timer.as_mut().reset(self.schedule.due);
        }
        let mut update = Update::default();
        tokio::select! {
            events = self.watches.recv_many(BATCH) => {
                events.into_iter().for_each(|event| self.handle(event, &mut update));
            }
            changed = self.definitions.next() => {
                update.progress = !changed;
                if changed {
                    self.schedule.expect_change(Instant::now());
                }
            }
            () = &mut self.timer, if self.discovering.is_empty() => {
                self.schedule.started(Instant::now());
                let (context, token) = (self.context.clone(), self.tokens.any);
                self.discovering.push(Box::pin(async move { (token, context.discover().await) }));
            }
            Some((token, result)) = self.discovering.next() => match result {
                Ok(discovery) if !discovery.resources.is_empty() => self.adopt(token, &discovery, &mut update),
                outcome => self.discovery_failed(outcome.err()),
            },
        }
        update
    }

    /// Whether every resource has been listed or refused.
    pub fn is_settled(&self) -> bool {
        self.discovered.is_some() && self.watched.values().all(|watched| watched.progress.synced || watched.refused)
    }

    /// The resources that have not been listed, whose objects the graph lacks.
    pub fn unsynced(&self) -> impl Iterator<Item = &ResourceType> {
        self.watched.values().filter(|watched| !watched.progress.synced).map(|watched| &*watched.resource)
    }

    /// A request met a path that is not served.
    pub(crate) fn doubt_discovery(&mut self) {
        self.schedule.doubt(Instant::now());
    }

    fn handle(&mut self, (id, event): MetadataEvent, update: &mut Update) {
        let Some(watched) = self.watched.get_mut(&id) else { return };
        watched.progress.follow(&event);
        match event {
            Event::Added(object) | Event::Updated { new: object, .. } => {
                return update.changes.push(Change::Observed(watched.resource.clone(), object));
            }
            Event::Deleted(object) => {
                return update.changes.push(Change::Removed(ObjectId::new(&watched.resource, &object.metadata().uid)));
            }
            Event::Synced => update.changes.extend(watched.replaces.drain(..).map(Change::Unwatched)),
            Event::CaughtUp(_) => watched.ask(&self.watches, id, self.tokens),
            Event::Failed(error) => {
                SYNC_ERRORS.inc_by((!watched.progress.synced).into());
                watched.refused |= error.code().is_some() && error.kind() != ErrorKind::Throttled;
                if error.kind() == ErrorKind::UnknownPath {
                    self.doubt_discovery();
                }
            }
        }
        update.progress = true;
    }

    fn adopt(&mut self, token: u64, discovery: &Discovery, update: &mut Update) {
        self.discovered = Some(token);
        self.served.update(discovery, &self.definitions.defined);
        self.time_unlisted(Instant::now());
        (update.catalog, update.progress) = (Some(self.served.catalog()), true);

        let mut missing: HashSet<_> = self.served.collectable().cloned().collect();
        let mut retired = Vec::new();
        for (id, watched) in self.watched.extract_if(|_, watched| !missing.remove(&watched.resource)) {
            tracing::debug!(resource = %*watched.resource, "no longer watched");
            self.watches.stop(id);
            retired.extend(watched.replaces.into_iter().chain([watched.resource]));
        }
        for resource in missing {
            let ResourceType { group, version, plural, .. } = &*resource;
            let id = self.watches.start(Query::new(group, version, plural));
            let older =
                |old: &mut Shared<ResourceType>| *old != resource && old.group == *group && old.plural == *plural;
            let replaces = retired.extract_if(.., older).collect();
            let mut watched = Watched { resource, replaces, refused: false, progress: Progress::default() };
            watched.ask(&self.watches, id, self.tokens);
            self.watched.insert(id, watched);
        }
        update.changes.extend(retired.into_iter().map(Change::Unwatched));
    }

    fn time_unlisted(&mut self, now: Instant) {
        self.discovering_since.get_or_insert(now);
        let before = std::mem::take(&mut self.unlisted_since);
        for scope in self.served.unlisted(&self.definitions.defined) {
            let since = before.get(&scope).copied().unwrap_or_else(|| {
                // A server that is starting lists it a moment later, and no event says so.
                self.schedule.expect_change(now);
                now
            });
            self.unlisted_since.insert(scope, since);
        }
    }

    fn discovery_failed(&mut self, error: Option<client::Error>) {
        self.discovering_since = None;
        self.doubt_discovery();
        SYNC_ERRORS.inc();
        if self.log_limiter.is_new(error.as_ref().map(client::Error::kind)) {
            let cause = error.map_or("the server lists no resources".to_owned(), |error| error.to_string());
            tracing::warn!("discovery failed: {cause}");
        }
    }
}
