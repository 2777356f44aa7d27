//! Deletes a finished Job once its `ttlSecondsAfterFinished` have passed.
//!
//! The rules are those of `pkg/controller/ttlafterfinished/ttlafterfinished_controller.go`.

mod expiry;

use std::{num::NonZeroUsize, sync::LazyLock};

use controller::{
    Context, Controller, ObjectKey, Propagation, Queue, Requeue, Result, Store, SyncContext, Watch, Write,
};
use metrics::Histogram;
use model::{Job, Parts};

use self::expiry::{Expiry, expiry, remaining};

static LATENESS: LazyLock<Histogram> = LazyLock::new(|| {
    let name = "ttl_after_finished_controller_job_deletion_duration_seconds";
    metrics::histogram(name, "Time from a Job's expiry to its deletion", metrics::exponential_buckets(0.1, 2.0, 14))
});

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// How many expired Jobs are handled at once
    #[arg(long, value_name = "N", default_value = "5")]
    pub concurrent_ttl_after_finished_syncs: NonZeroUsize,
}

struct TtlAfterFinished {
    jobs: Store<Job>,
}

pub fn register_metrics() {
    LazyLock::force(&LATENESS);
}

pub fn start(context: &Context, options: &Options) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    let workers = options.concurrent_ttl_after_finished_syncs.get();
    controller::start(context, workers, |watches| TtlAfterFinished { jobs: watches.add(Watch::primary(Parts::NONE)) })
}

impl Controller for TtlAfterFinished {
    type Key = ObjectKey;

    const NAME: &'static str = "ttl-after-finished";
    const QUEUE: &'static str = "ttl_jobs_to_delete";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.jobs.all().iter().for_each(|job| queue.add(&job.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let Some(job) = cx.state(|state| state.jobs.get(&key.namespace, &key.name)) else {
            return Ok(Requeue::OnChange);
        };
        match expiry(&job, cx.now()) {
            Expiry::Reached => {}
            Expiry::In(wait) => return Ok(Requeue::After(wait)),
            Expiry::None => return Ok(Requeue::OnChange),
            Expiry::Undated => {
                tracing::warn!(job = %job.meta, "kept, since its finishing condition has no lastTransitionTime");
                return Ok(Requeue::OnChange);
            }
        }

        // The TTL may have changed since the watch showed it, so only a live read decides.
        let Some(live) = cx.get_live(&job).await? else { return Ok(Requeue::OnChange) };
        if expiry(&live.record, cx.now()) != Expiry::Reached {
            return Ok(Requeue::SOON);
        }
        let delete = Write::delete(&*job, "delete the expired Job").at_version(&live.resource_version);
        cx.write(delete.propagation(Propagation::Foreground)).await?;
        LATENESS.observe(remaining(&live.record, cx.now()).map_or(0.0, |left| -left.as_secs_f64()));
        Ok(Requeue::OnChange)
    }
}
