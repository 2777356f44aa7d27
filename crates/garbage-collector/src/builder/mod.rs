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

use self::catch_up::CatchUp;
use self::definitions::Definitions;
use self::schedule::Schedule;
use self::served::Served;
use crate::complaints::Complaints;
use crate::{Catalog, Change, ResourceType, Scope};

const BATCH: usize = 1024;

static SYNC_ERRORS: LazyLock<metrics::Counter> = LazyLock::new(|| {
    let help = "Failed attempts to discover the resources, or to list one for the first time";
    metrics::counter("garbagecollector_controller_resources_sync_error_total", help)
});

struct Watched {
    resource: Shared<ResourceType>,
    /// Versions watched before this one. Their objects stay in the graph until this one has listed them again.
    replaces: Vec<Shared<ResourceType>>,
    synced: bool,
    /// The server has refused to list it.
    refused: bool,
    /// A read has failed since the last demand to catch up.
    failing: bool,
    /// A `catch_up` call is unanswered.
    asked: bool,
    /// The token of the last one that was answered.
    caught_up: u64,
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
    catch_up: CatchUp,
    /// When each CRD last changed, for as long as discovery may not show it.
    new_crds: HashMap<Scope, Instant>,
    complaints: Complaints<Option<ErrorKind>>,
}

impl GraphBuilder {
    pub fn new(context: &Context) -> Self {
        let now = Instant::now();
        LazyLock::force(&SYNC_ERRORS);
        Self {
            context: context.clone(),
            watches: context.metadata_watches(),
            watched: HashMap::new(),
            definitions: definitions::subscribe(context),
            served: Served::default(),
            schedule: Schedule::new(now),
            timer: Box::pin(sleep_until(now)),
            discovering: FuturesUnordered::new(),
            discovered: None,
            catch_up: CatchUp::default(),
            new_crds: HashMap::new(),
            complaints: Complaints::default(),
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
            Some(event) = self.definitions.next() => {
                if matches!(event, Event::Added(_) | Event::Updated { .. } | Event::Deleted(_)) {
                    self.schedule.expect_change(Instant::now());
                }
            }
            () = &mut self.timer, if self.discovering.is_empty() => {
                self.schedule.started(Instant::now());
                let (context, token) = (self.context.clone(), self.catch_up.token);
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
        self.discovered.is_some() && self.watched.values().all(|watched| watched.synced || watched.refused)
    }

    /// The resources that have not been listed, whose objects the graph lacks.
    pub fn unsynced(&self) -> impl Iterator<Item = &ResourceType> {
        self.watched.values().filter(|watched| !watched.synced).map(|watched| &*watched.resource)
    }

    /// A request met a path that is not served.
    pub(crate) fn doubt_discovery(&mut self) {
        self.schedule.doubt(Instant::now());
    }

    fn handle(&mut self, (id, event): MetadataEvent, update: &mut Update) {
        let Some(watched) = self.watched.get_mut(&id) else { return };
        match event {
            Event::Added(object) | Event::Updated { new: object, .. } => {
                if watched.synced && definitions::is_crds(&watched.resource) {
                    // A CRD is named `PLURAL.GROUP`, as a scope is.
                    let scope = Scope::resource(&object.metadata().name);
                    if object.metadata().deleting {
                        self.new_crds.remove(&scope);
                    } else {
                        self.new_crds.insert(scope, Instant::now());
                    }
                }
                return update.changes.push(Change::Observed(watched.resource.clone(), object));
            }
            Event::Deleted(object) => return update.changes.push(Change::Removed(object.metadata().uid.clone())),
            Event::Synced => {
                watched.synced = true;
                update.changes.extend(watched.replaces.drain(..).map(Change::Unwatched));
            }
            Event::CaughtUp(token) => {
                (watched.asked, watched.caught_up) = (false, token);
                self.catch_up.ask(&self.watches, id, watched);
            }
            Event::Failed(error) => {
                watched.failing = true;
                SYNC_ERRORS.inc_by((!watched.synced).into());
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
        self.served.update(discovery);
        self.forget_old_crds();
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
            let mut watched = Watched {
                resource,
                replaces,
                synced: false,
                refused: false,
                failing: false,
                asked: false,
                caught_up: 0,
            };
            self.catch_up.ask(&self.watches, id, &mut watched);
            self.watched.insert(id, watched);
        }
        update.changes.extend(retired.into_iter().map(Change::Unwatched));
    }

    fn discovery_failed(&mut self, error: Option<client::Error>) {
        self.doubt_discovery();
        SYNC_ERRORS.inc();
        if self.complaints.is_new(error.as_ref().map(client::Error::kind)) {
            let cause = error.map_or("the server lists no resources".to_owned(), |error| error.to_string());
            tracing::warn!("discovery failed: {cause}");
        }
    }
}
