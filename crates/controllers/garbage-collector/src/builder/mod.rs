//! Keeps a metadata watch on every deletable resource, and turns their events into changes to the graph.
//!
//! Mirrors `pkg/controller/garbagecollector/graph_builder.go`.

mod catch_up;
mod definitions;
mod schedule;
mod served;

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::task::{self, Poll};

use client::{Discovery, ErrorKind};
use futures::FutureExt;
use futures::future::BoxFuture;
use informer::{Context, Event, MetadataEvent, MetadataWatches, Query, WatchId};
use metrics::LogLimiter;
use model::{Decoded, Meta, Shared};
use tokio::time::Instant;

pub(crate) use self::catch_up::CatchUp;
use self::catch_up::{Progress, Tokens};
use self::definitions::Definitions;
use self::schedule::Schedule;
use self::served::Served;
use crate::catalog::{Address, Catalog, ResourceType};
use crate::graph::{GraphChange, ObjectId};
use crate::ledger::Scope;
use crate::metrics::SYNC_ERRORS;

struct Watched {
    resource: Shared<ResourceType>,
    /// Versions watched before this one. Their objects stay in the graph until this one has listed them again.
    replaces: Vec<Shared<ResourceType>>,
    /// The server has refused to list it.
    refused: bool,
    progress: Progress,
}

#[derive(Default)]
pub(crate) struct GraphUpdate {
    /// Set whenever discovery has run.
    pub(crate) catalog: Option<Catalog>,
    pub(crate) changes: Vec<GraphChange>,
    /// A watch has synced, failed or caught up, or discovery has run.
    pub(crate) progress: bool,
}

pub(crate) struct GraphBuilder {
    context: Context,
    watches: MetadataWatches,
    watched: HashMap<WatchId, Watched>,
    definitions: Definitions,
    served: Served,
    schedule: Schedule,
    /// At most one run, so that an older answer never follows a newer one. It yields the token current at its start.
    discovering: Option<BoxFuture<'static, (u64, client::Result<Discovery>)>>,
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
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            context: context.clone(),
            watches: context.metadata_watches(),
            watched: HashMap::new(),
            definitions: Definitions::new(context),
            served: Served::default(),
            schedule: Schedule::new(),
            discovering: None,
            discovered: None,
            discovering_since: None,
            unlisted_since: HashMap::new(),
            tokens: Tokens::default(),
            log_limiter: LogLimiter::default(),
        }
    }

    /// Takes in what has happened, with at most `limit` events of objects.
    pub(crate) fn poll(&mut self, cx: &mut task::Context<'_>, limit: usize) -> Poll<GraphUpdate> {
        let mut update = GraphUpdate::default();
        if let Poll::Ready(has_changed) = self.definitions.poll(cx) {
            if has_changed {
                self.schedule.expect_change();
            }
            update.progress = !has_changed;
            return Poll::Ready(update);
        }
        if self.discovering.is_none() && self.schedule.poll_due(cx).is_ready() {
            let (context, token) = (self.context.clone(), self.tokens.any);
            self.discovering = Some(Box::pin(async move { (token, context.discover().await) }));
        }
        if let Some(Poll::Ready((token, result))) = self.discovering.as_mut().map(|run| run.poll_unpin(cx)) {
            self.discovering = None;
            match result {
                Ok(discovery) if !discovery.resources.is_empty() => self.adopt(token, &discovery, &mut update),
                outcome => self.discovery_failed(outcome.err()),
            }
            return Poll::Ready(update);
        }
        let events = task::ready!(pin!(self.watches.recv_many(limit)).poll(cx));
        events.into_iter().for_each(|event| self.handle(event, &mut update));
        Poll::Ready(update)
    }

    /// Whether every resource has been listed or refused.
    pub(crate) fn is_settled(&self) -> bool {
        self.discovered.is_some() && self.watched.values().all(|watched| watched.progress.synced || watched.refused)
    }

    /// The resources that have not been listed, whose objects the graph lacks.
    pub(crate) fn unsynced(&self) -> impl Iterator<Item = &ResourceType> {
        self.watched.values().filter(|watched| !watched.progress.synced).map(|watched| &*watched.resource)
    }

    /// The object as its watch shows it. `None` if the watch is behind, or if an aggregated API may serve the object,
    /// since one may ignore preconditions.
    pub(crate) fn watched_object(&self, address: &Address) -> Option<Decoded<Meta>> {
        let (Address { resource, namespace, name }, defined) = (address, &self.definitions.defined);
        if !defined.is_listed || defined.aggregated.contains(&(resource.group.clone(), resource.version.clone())) {
            return None;
        }
        let (id, _) = self.watched.iter().find(|(_, it)| it.resource == *resource && it.progress.is_current())?;
        self.watches.get(*id, namespace, name)
    }

    /// A request met a path that is not served.
    pub(crate) fn doubt_discovery(&mut self) {
        self.schedule.doubt();
    }

    fn handle(&mut self, (id, event): MetadataEvent, update: &mut GraphUpdate) {
        let Some(watched) = self.watched.get_mut(&id) else { return };
        watched.progress.follow(&event);
        match event {
            Event::Added(object) | Event::Updated { new: object, .. } => {
                return update.changes.push(GraphChange::Observed(watched.resource.clone(), object));
            }
            Event::Deleted(object) => {
                return update
                    .changes
                    .push(GraphChange::Removed(ObjectId::new(&watched.resource, &object.metadata().uid)));
            }
            Event::Synced => update.changes.extend(watched.replaces.drain(..).map(GraphChange::Unwatched)),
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

    fn adopt(&mut self, token: u64, discovery: &Discovery, update: &mut GraphUpdate) {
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
        update.changes.extend(retired.into_iter().map(GraphChange::Unwatched));
    }

    fn time_unlisted(&mut self, now: Instant) {
        self.discovering_since.get_or_insert(now);
        let before = std::mem::take(&mut self.unlisted_since);
        for scope in self.served.unlisted(&self.definitions.defined) {
            let since = before.get(&scope).copied().unwrap_or_else(|| {
                // A server that is starting lists it a moment later, and no event says so.
                self.schedule.expect_change();
                now
            });
            self.unlisted_since.insert(scope, since);
        }
    }

    fn discovery_failed(&mut self, error: Option<client::Error>) {
        self.discovering_since = None;
        self.doubt_discovery();
        SYNC_ERRORS.inc();
        if self.log_limiter.allows(error.as_ref().map(client::Error::kind)) {
            let cause = error.map_or("the server lists no resources".to_owned(), |error| error.to_string());
            tracing::warn!("discovery failed: {cause}");
        }
    }
}
