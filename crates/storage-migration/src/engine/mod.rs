//! Carries out a migration's requests, and feeds it the replies.

pub(crate) mod crd;
mod objects;
mod observe;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use client::{Client, ErrorKind, Path};
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use self::crd::Sightings;
use crate::names::Target;
use crate::plan::{Action, Fault, Migration, Observation, Progress, Reply, Settings, Ticket};

/// The default number of rewrites in flight. It keeps a small API server busy, and leaves a large one room.
pub(crate) const CONCURRENCY: u16 = 32;

/// More than a page of rewrites could never be in flight for long.
pub(crate) fn concurrency_range() -> clap::builder::RangedI64ValueParser<u16> {
    clap::value_parser!(u16).range(1..=objects::PAGE_SIZE.into())
}

/// What the migrations of one process share.
#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) client: Client,
    pub(crate) sightings: Sightings,
    settings: Settings,
    /// Holds all migrations together to the concurrency that each one is allowed.
    rewrites: Arc<Semaphore>,
}

impl Engine {
    pub(crate) fn new(client: Client, settings: Settings) -> Self {
        let rewrites = Arc::new(Semaphore::new(settings.concurrency));
        Self { client, sightings: Sightings::default(), settings, rewrites }
    }

    /// `age` is how long ago the migration was asked for.
    pub(crate) fn start(&self, target: Target, saved: Option<Progress>, age: Duration) -> Run {
        Run {
            migration: Migration::new(self.settings.clone(), saved, age, Instant::now()),
            resource: Arc::new(self.resource(target)),
            in_flight: FuturesUnordered::new(),
        }
    }

    /// The read with which a migration begins.
    pub(crate) async fn observe(&self, target: Target) -> Result<Observation, Fault> {
        self.resource(target).observe().await
    }

    fn resource(&self, target: Target) -> Resource {
        Resource { engine: self.clone(), version: Mutex::new(target.version.clone()), target }
    }
}

/// A migration under way. Dropping it abandons its requests, which is safe at any moment.
pub(crate) struct Run {
    pub(crate) migration: Migration,
    resource: Arc<Resource>,
    in_flight: FuturesUnordered<BoxFuture<'static, (Ticket, Reply)>>,
}

impl Run {
    /// Works until the migration has a verdict, or for `span` at most.
    pub(crate) async fn work_for(&mut self, span: Duration) {
        let end = Instant::now() + span;
        loop {
            let now = Instant::now();
            while let Some((ticket, action)) = self.migration.next(now) {
                let resource = self.resource.clone();
                self.in_flight.push(Box::pin(async move { (ticket, resource.perform(action).await) }));
            }
            if self.migration.verdict().is_some() || now >= end {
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

/// The resource under migration, as the API server presents it.
struct Resource {
    engine: Engine,
    target: Target,
    /// The version that requests go through. Every observation checks that it is still served.
    version: Mutex<Option<String>>,
}

impl Resource {
    async fn perform(&self, action: Action) -> Reply {
        match action {
            Action::Observe => Reply::Observed(self.observe().await),
            Action::List(token) => Reply::Listed(self.list(token).await),
            Action::Rewrite(task) => {
                let _permit = self.engine.rewrites.acquire().await;
                let outcome = self.rewrite(&task.object).await;
                Reply::Rewrote(task, outcome)
            }
            Action::Trim(trim) => Reply::Trimmed(crd::trim(&self.engine.client, &self.target, &trim).await),
        }
    }

    fn collection(&self) -> Path {
        Path::new(&self.target.group, client::lock(&self.version).as_deref().unwrap_or_default(), &self.target.plural)
    }
}

impl From<client::Error> for Fault {
    fn from(error: client::Error) -> Self {
        Self { message: error.to_string(), lasting: matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::Invalid) }
    }
}

/// Reads one cluster-scoped object live. It lists, because Kubernetes' own role for the migrator may not get.
pub(crate) async fn find<T: DeserializeOwned>(
    client: &Client,
    collection: &Path,
    name: &str,
) -> client::Result<Option<T>> {
    #[derive(Deserialize)]
    struct List<T> {
        items: Option<Vec<T>>,
    }
    let name = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
    let list: List<T> = client.get(collection).query("fieldSelector", format!("metadata.name={name}")).json().await?;
    Ok(list.items.and_then(|mut items| items.pop()))
}
