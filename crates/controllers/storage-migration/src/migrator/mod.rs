//! The controller for StorageVersionMigrations.

mod conditions;
mod meters;
mod records;
mod reporter;
mod shadowing;
mod task;

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::time::Duration;

use client::{Client, ErrorKind, Path};
use informer::{Context, Event, Query, Subscription};
use metrics::{Heartbeat, Readiness};
use model::Uid;
use tokio::task::{AbortHandle, JoinSet};

use self::conditions::ApiVersion;
use self::records::{CrdGeneration, Request};
use self::shadowing::Shadow;
use crate::engine::crd::{CRDS, Sightings};
use crate::engine::{CONCURRENCY, Engine, concurrency_range};
use crate::plan::{REQUEST_TIMEOUT, Settings};

const CONTROLLER: &str = "storage-version-migrator";
const GROUP: &str = "storagemigration.k8s.io";
const PLURAL: &str = "storageversionmigrations";
const DISCOVER_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "migrator")]
pub struct Options {
    /// How many objects the storage version migrator rewrites at once, across all migrations
    #[arg(long, value_name = "N", default_value_t = CONCURRENCY, value_parser = concurrency_range())]
    pub concurrent_storage_migration_writes: u16,
}

pub fn start(
    context: &Context,
    options: &Options,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + Send + use<>> {
    let concurrency = options.concurrent_storage_migration_writes.into();
    let settings = Settings { concurrency, patience: None, dry_run: false, request_timeout: REQUEST_TIMEOUT };
    let engine = Engine::new(context.client().clone(), settings);
    let crds = context.subscribe_to(Query::new(CRDS.group, CRDS.version, CRDS.plural));
    let migrator = Migrator {
        context: context.clone(),
        shadow: context.is_shadow().then(|| Shadow::new(engine.clone())),
        engine: engine.clone(),
        heartbeat: Heartbeat::new(CONTROLLER),
        readiness: Readiness::new(CONTROLLER),
    };
    meters::register();
    Ok(async move {
        tokio::select! {
            never = note_generations(crds, &engine.sightings) => match never {},
            failure = migrator.run() => failure,
        }
    })
}

struct Migrator {
    context: Context,
    engine: Engine,
    shadow: Option<Shadow>,
    heartbeat: Heartbeat,
    readiness: Readiness,
}

/// Watching CRDs from the start means that a migration's wait for API servers is usually over before it begins.
async fn note_generations(mut crds: Subscription<CrdGeneration>, sightings: &Sightings) -> std::convert::Infallible {
    loop {
        match crds.recv().await {
            Event::Added(crd) | Event::Updated { new: crd, .. } => {
                sightings.note(crd.meta.uid.clone(), crd.generation, None);
            }
            Event::Deleted(crd) => sightings.forget(&crd.meta.uid),
            _ => {}
        }
    }
}

/// Most clusters do not offer the API, so waiting for it counts as being ready.
async fn until_served(client: &Client, readiness: &Readiness) -> ApiVersion {
    let mut said = String::new();
    loop {
        let news = match newest_served(client).await {
            Ok(Some(version)) => return version,
            Ok(None) => "the server offers no StorageVersionMigration API; the migrator starts when it does".to_owned(),
            Err(error) => format!("cannot tell whether the server offers StorageVersionMigrations: {error}"),
        };
        readiness.set(true);
        if news != said {
            tracing::warn!("{news}");
            said = news;
        }
        tokio::time::sleep(DISCOVER_EVERY).await;
    }
}

async fn newest_served(client: &Client) -> client::Result<Option<ApiVersion>> {
    for version in ApiVersion::NEWEST_FIRST {
        if client.serves(GROUP, version.name(), PLURAL).await? {
            return Ok(Some(version));
        }
    }
    Ok(None)
}

impl Migrator {
    async fn run(mut self) -> anyhow::Result<()> {
        loop {
            let version = {
                let mut served = pin!(until_served(self.context.client(), &self.readiness));
                loop {
                    tokio::select! {
                        version = &mut served => break version,
                        () = self.heartbeat.probed() => {}
                    }
                }
            };
            tracing::info!(version = version.name(), "watching StorageVersionMigrations");
            self.serve(version).await?;
        }
    }

    /// Runs migrations until `version` is no longer served, as after an upgrade. They resume under the next version.
    async fn serve(&mut self, version: ApiVersion) -> anyhow::Result<()> {
        let Self { context, engine, shadow, heartbeat, readiness } = self;
        let mut requests = context.subscribe_to::<Request>(Query::new(GROUP, version.name(), PLURAL));
        let mut tasks = JoinSet::new();
        // A task keeps its place until the watch shows its end, so that a late watch cannot start it twice.
        let mut running: HashMap<Uid, AbortHandle> = HashMap::new();
        let (mut leading, mut leads, mut caught_up) = (pin!(context.leading()), shadow.is_some(), false);
        loop {
            let event = tokio::select! {
                event = requests.recv() => event,
                Some(ended) = tasks.join_next() => match ended {
                    Err(error) if error.is_panic() => return Err(error.into()),
                    _ => continue,
                },
                () = &mut leading, if !leads => {
                    leads = true;
                    requests.catch_up(0);
                    continue;
                }
                () = Shadow::work(shadow.as_mut()) => continue,
                () = heartbeat.probed() => continue,
            };
            match &event {
                Event::Synced => readiness.set(true),
                Event::CaughtUp(_) => caught_up = true,
                Event::Failed(error) if error.kind() == ErrorKind::UnknownPath => {
                    let served = context.client().serves(GROUP, version.name(), PLURAL);
                    if let Ok(Ok(false)) = tokio::time::timeout(DISCOVER_EVERY, served).await {
                        return Ok(());
                    }
                }
                _ => {}
            }
            if let Some(shadow) = shadow {
                shadow.follow(event);
            } else if caught_up {
                let all = requests.store().all();
                let turns = records::in_turn(all.iter().map(|request| &**request), |uid| running.contains_key(uid));
                let wanted: HashSet<_> = turns.iter().map(|request| &request.meta.uid).collect();
                running.extract_if(|uid, _| !wanted.contains(uid)).for_each(|(_, task)| task.abort());
                for request in turns {
                    running.entry(request.meta.uid.clone()).or_insert_with(|| {
                        let collection = Path::new(GROUP, version.name(), PLURAL);
                        tasks.spawn(task::run(engine.clone(), collection, version, request.clone()))
                    });
                }
            }
        }
    }
}
