//! Deletes a finished Job once its `ttlSecondsAfterFinished` have passed.

mod job;
mod shadowing;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use client::{Client, DeleteOptions, FairQueue, Flow, Path, Propagation};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use informer::{Context, Event, Subscription, WorkQueue};
use jiff::Timestamp;
use metrics::{Heartbeat, Histogram, Readiness};
use model::{Decoded, Uid};

use self::job::{Expiry, Job};

const CONTROLLER: &str = "ttl-after-finished";
/// Timers do not follow the wall clock, so a long wait is taken in parts in case the clock is set meanwhile.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

static LATENESS: LazyLock<Histogram> = LazyLock::new(|| {
    let name = "ttl_after_finished_controller_job_deletion_duration_seconds";
    metrics::histogram(name, "Time from a Job's expiry to its deletion", metrics::exponential_buckets(0.1, 2.0, 14))
});

#[derive(Clone, Debug, clap::Args)]
#[group(id = "ttl-after-finished")]
pub struct Options {
    /// How many expired Jobs are handled at once. A namespace with less than its share of them may go beyond that
    #[arg(long, value_name = "N", default_value = "5")]
    pub concurrent_ttl_after_finished_syncs: NonZeroUsize,
}

pub fn start(
    context: &Context,
    options: &Options,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + Send + use<>> {
    let (own, jobs, readiness) = (context.clone(), context.subscribe(), Readiness::new(CONTROLLER));
    let workers = options.concurrent_ttl_after_finished_syncs.get();
    Ok(async move {
        if own.is_shadow() { shadowing::run(jobs, readiness).await } else { run(own, jobs, readiness, workers).await }
    })
}

async fn run(
    context: Context,
    mut events: Subscription<Job>,
    readiness: Readiness,
    workers: usize,
) -> anyhow::Result<()> {
    let (mut jobs, mut work) = (HashMap::<Uid, Arc<Job>>::new(), FuturesUnordered::new());
    let (mut leading, mut leads, mut caught_up) = (pin!(context.leading()), false, false);
    let (mut queue, heartbeat) = (WorkQueue::named("ttl_jobs_to_delete"), Heartbeat::new(CONTROLLER));
    let mut expired = FairQueue::<Arc<Job>>::new(workers);
    LazyLock::force(&LATENESS);
    loop {
        tokio::select! {
            event = events.recv() => match event {
                Event::Added(job) | Event::Updated { new: job, .. } => {
                    if caught_up {
                        queue.add(job.meta.uid.clone());
                    }
                    jobs.insert(job.meta.uid.clone(), job);
                }
                Event::Deleted(job) => {
                    queue.forget(&job.meta.uid);
                    jobs.remove(&job.meta.uid);
                }
                Event::Synced => readiness.set(true),
                Event::CaughtUp(_) => {
                    caught_up = true;
                    jobs.keys().for_each(|uid| queue.add(uid.clone()));
                }
                Event::Failed(_) => {}
            },
            () = &mut leading, if !leads => {
                leads = true;
                events.catch_up(0);
            }
            uid = queue.next() => {
                match jobs.get(&uid).map(|job| (job, job.expiry(Timestamp::now()))) {
                    Some((job, Expiry::Reached)) => expired.push(Flow::of(&job.meta.namespace), job.clone()),
                    Some((_, Expiry::In(wait))) => {
                        queue.succeeded(&uid);
                        queue.add_after(uid, wait.min(LONGEST_WAIT));
                    }
                    Some((job, Expiry::Undated)) => {
                        tracing::warn!(job = %job.meta, "kept, since its finishing condition has no lastTransitionTime");
                        queue.succeeded(&uid);
                    }
                    Some((_, Expiry::None)) | None => queue.succeeded(&uid),
                }
            }
            Some((flow, uid, result)) = work.next() => {
                expired.done(flow);
                match result {
                    // If the server's Job had not expired, it may change back to ours without an event.
                    Ok(()) => crate::recheck(&mut queue, uid),
                    Err(error) => crate::retry(&mut queue, &uid, &error),
                }
            }
            () = heartbeat.probed() => {}
        }
        while let Some((flow, job)) = expired.pop() {
            let client = context.client();
            work.push(async move { (flow, job.meta.uid.clone(), delete_if_expired(client, &job).await) });
        }
    }
}

/// The TTL may have changed since the watch showed it, so only a live read decides.
async fn delete_if_expired(client: &Client, seen: &Job) -> client::Result<()> {
    let path = Path::of::<Job>().object(&seen.meta);
    let Decoded { record: live, resource_version } = client.get(&path).record::<Job>().await?;
    if live.meta.uid == seen.meta.uid && live.expiry(Timestamp::now()) == Expiry::Reached {
        let guarded = DeleteOptions::default().uid(&live.meta.uid).resource_version(resource_version);
        client.delete(&path, &guarded.propagation(Propagation::Foreground)).discard().await?;
        LATENESS.observe(live.remaining(Timestamp::now()).map_or(0.0, |left| -left.as_secs_f64()));
        tracing::debug!(job = %live.meta, "deleted an expired Job");
    }
    Ok(())
}
