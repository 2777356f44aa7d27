//! The controller for StorageVersionMigrations. A key names a resource, so the migrations of one resource run in turn.
//!
//! The API's conditions are those of `pkg/controller/storageversionmigrator/storageversionmigrator.go`.

mod conditions;
mod crd_condition;
mod forecast;
mod metrics;
mod records;
mod reporter;
mod server_check;
mod summary;
mod task;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use controller::{
    AnyVersion, Context, Controller, Index, ObjectKey, Queue, Requeue, Result, Served, SyncContext, Watch,
};
use features::{Feature, Features};
use model::{Parts, Uid};

use self::conditions::State;
pub use self::metrics::register_metrics;
use self::records::{CrdGeneration, MigrationRecord};
use self::reporter::Reporter;
pub use self::summary::{MigrationState, Summary};
use self::task::Task;
use crate::engine::{CONCURRENCY, Engine, concurrency_range};
use crate::plan::{REQUEST_TIMEOUT, Settings};

/// A sync lasts as long as its migration, so any limit would let slow ones hold up the rest. The engine limits writes.
const WORKERS: usize = usize::MAX;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "migrator")]
pub struct Options {
    /// How many objects the storage version migrator rewrites at once, across all migrations
    #[arg(long, value_name = "N", default_value_t = CONCURRENCY, value_parser = concurrency_range())]
    pub concurrent_storage_migration_writes: u16,
}

struct Migrator {
    engine: Engine,
    migrations: AnyVersion<MigrationRecord>,
    /// Set on the leader while a version of the API is served and has been listed.
    api: Option<Api>,
    turns: HashMap<ObjectKey, Turn>,
    shows_on_crds: bool,
}

struct Api {
    served: Arc<Served<MigrationRecord>>,
    pending: Index<ObjectKey, MigrationRecord>,
}

/// The migration that a resource is busy with, until the watch shows its end.
struct Turn {
    migration: Uid,
    /// Its work so far, between two syncs.
    paused: Option<Task>,
}

pub fn start(
    context: &Context,
    options: &Options,
    features: Features,
) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    let concurrency = options.concurrent_storage_migration_writes.into();
    let settings = Settings { concurrency, give_up_after: None, dry_run: false, request_timeout: REQUEST_TIMEOUT };
    let engine = Engine::new(context.client().clone(), settings);
    controller::start(context, WORKERS, |watches| {
        let migrations = watches.add_any_version(Watch::new(Parts::NONE).on_change(Migrator::migration_changed));
        let crds =
            Watch::new(Parts::NONE).on_add(Migrator::crd_seen).on_update(|it, queue, _, new| it.crd_seen(queue, new));
        watches.add(crds.on_delete(|migrator, _, crd| migrator.engine.crd_edits.forget(&crd.meta.uid)));
        Migrator {
            engine,
            migrations,
            api: None,
            turns: HashMap::new(),
            shows_on_crds: features.has(Feature::StorageMigratingCondition),
        }
    })
}

impl Controller for Migrator {
    type Key = ObjectKey;

    const NAME: &'static str = "storage-version-migrator";
    const QUEUE: &'static str = "storage-version-migrator-controller";
    /// Each try reads every API server's metrics, which are costly to make.
    const BACKOFF: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.follow_api(queue);
        let all = self.api.iter().flat_map(|api| api.served.store.all());
        all.for_each(|migration| queue.add(migration.resource()));
    }

    async fn sync(cx: &SyncContext<Self>, resource: &ObjectKey) -> Result<Requeue> {
        if cx.is_shadow() {
            return Ok(forecast::foresee(cx, resource).await);
        }
        let Some((served, cached)) = cx.state(|state| state.take_turn(resource)) else {
            return crd_condition::show(cx, &resource.name, None).await.map(|()| Requeue::OnChange);
        };
        let Some((reporter, migration)) = Reporter::open(cx, &served, &cached.meta).await? else {
            return Ok(Requeue::OnChange);
        };
        if let Err(error) = crd_condition::show(cx, &resource.name, Some(&migration)).await {
            tracing::warn!(migration = %migration.meta.name, "cannot show the migration on its CRD: {error}");
        }
        let mut task = cx.state(|state| {
            let paused = state.turns.get_mut(resource).and_then(|turn| turn.paused.take());
            paused.unwrap_or_else(|| Task::new(&state.engine, &migration))
        });

        // Side by side, so that a slow report holds up no rewrite.
        let reports = task.reports();
        let work = async {
            let report = task.work(&migration).await;
            (reporter.write(&report).await, report.state)
        };
        let (written, state) = tokio::select! {
            biased;
            ended = work => ended,
            () = reporter.follow(&reports) => return Ok(Requeue::OnChange),
        };
        if matches!(written, Ok(true)) && !matches!(state, State::Running(_)) {
            return Ok(Requeue::OnChange);
        }
        // Success is proven again before another try, since what failed its write may have been an etcd restore.
        cx.state(|state| state.turns.get_mut(resource).map(|turn| turn.paused = Some(task)));
        written.map(|_| Requeue::WithBackoff)
    }
}

impl Migrator {
    fn take_turn(&mut self, resource: &ObjectKey) -> Option<(Arc<Served<MigrationRecord>>, Arc<MigrationRecord>)> {
        let (api, current) = (self.api.as_ref()?, self.turns.get(resource).map(|turn| &turn.migration));
        let next = records::in_turn(api.pending.get(resource), current)?;
        if current != Some(&next.meta.uid) {
            self.turns.insert(resource.clone(), Turn { migration: next.meta.uid.clone(), paused: None });
        }
        Some((api.served.clone(), next))
    }

    fn migration_changed(
        &mut self,
        queue: &mut Queue<ObjectKey>,
        old: Option<&Arc<MigrationRecord>>,
        new: Option<&Arc<MigrationRecord>>,
    ) {
        match (old.filter(|old| old.is_pending()), new.filter(|new| new.is_pending())) {
            (Some(old), None) => self.migration_ended(queue, new.unwrap_or(old)),
            (old, Some(new)) if old.is_none_or(|old| old.vouched_for != new.vouched_for) => queue.add(new.resource()),
            _ => {}
        }
    }

    /// It has finished, or is being deleted.
    fn migration_ended(&mut self, queue: &mut Queue<ObjectKey>, migration: &MigrationRecord) {
        let (name, resource) = (&migration.meta.name, migration.resource());
        if let Some(comparison) = queue.comparison() {
            return forecast::compare(comparison, migration);
        }
        // Counted here, since the reply to the last write may be lost, or come after this event.
        if let Some((succeeded, message)) = migration.result().filter(|_| queue.is_active()) {
            metrics::count_finished(succeeded);
            match succeeded {
                true => tracing::info!(migration = %name, %resource, "migration succeeded: {message}"),
                false => tracing::error!(migration = %name, %resource, "migration failed: {message}"),
            }
        }
        if self.turns.get(&resource).is_some_and(|turn| turn.migration == migration.meta.uid) {
            self.turns.remove(&resource);
            queue.abort(&resource);
        }
        queue.forget(resource);
    }

    /// Running migrations resume from their saved progress under the next version, as after an upgrade.
    fn follow_api(&mut self, queue: &mut Queue<ObjectKey>) {
        let served = self.migrations.served();
        if served.as_ref().map(Arc::as_ptr) == self.api.as_ref().map(|api| Arc::as_ptr(&api.served)) {
            return;
        }
        self.api = served.map(|served| Api {
            pending: served.store.index(|it: &MigrationRecord| it.is_pending().then(|| it.resource())),
            served,
        });
        self.turns.drain().for_each(|(resource, _)| queue.abort(&resource));
    }

    /// Watching CRDs from the start means that a migration's wait for API servers is usually over before it begins.
    fn crd_seen(&mut self, _: &mut Queue<ObjectKey>, crd: &Arc<CrdGeneration>) {
        self.engine.crd_edits.note(crd.meta.uid.clone(), crd.generation, None);
    }
}
