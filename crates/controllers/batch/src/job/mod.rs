//! Runs a Job's pods until enough have succeeded or too many have failed.
//!
//! The rules are those of `pkg/controller/job/job_controller.go`.

mod backoff;
mod conditions;
mod counting;
mod failure_policy;
mod finalizers;
mod indexes;
mod inspect;
mod metrics;
mod new_pod;
mod outcome;
mod progress;
mod scaling;
mod sync;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    fmt,
    num::NonZeroUsize,
    sync::Arc,
    time::Duration,
};

use controller::{
    Context, Controller, Flow, Index, Key, ObjectKey, Queue, Requeue, Result, StockController, Store, SyncContext,
    Watch,
};
use features::Features;
use jiff::Timestamp;
use model::{Job, JobSpec, Meta, Owner, Parts, Pod, Uid};
use ownership::Dependents;

use self::backoff::Backoff;
pub use self::{
    inspect::{Inspection, NextStep, inspect},
    metrics::register_metrics,
};

/// The most pods that one sync creates, deletes or counts.
const BURST: usize = 500;
/// Changes to a Job's pods within this time share one sync, and so one status write.
const BATCH_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct JobOptions {
    /// How many Jobs are synced at once
    #[arg(long, value_name = "N", default_value = "5")]
    pub concurrent_job_syncs: NonZeroUsize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum JobKey {
    /// Also stands for the pods of earlier Jobs of this name.
    Job(ObjectKey),
    /// A pod that has the finalizer and no controller.
    Orphan(ObjectKey),
}

struct Jobs {
    features: Features,
    jobs: Store<Job>,
    /// All but the settled ones, so a sync costs the same however many pods a Job has had.
    pods: Dependents<Job, Pod>,
    settled: Index<Uid, Pod>,
    tracked: Index<JobKey, Pod>,
    all_pods: Store<Pod>,
    /// The running Jobs whose settled pods may not all match the selector.
    unchecked: HashSet<Uid>,
    backoffs: HashMap<Uid, Backoff>,
}

impl JobOptions {
    pub fn start(
        &self,
        context: &Context,
        features: Features,
    ) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        controller::start(context, self.concurrent_job_syncs.get(), |watches| {
            let jobs = watches.add(Watch::new(Parts::WORKLOAD).on_change(Jobs::job_changed));
            let concerns = |pod: &Pod| Dependents::<Job, Pod>::concerns(pod) || pod.is_tracked_by_job();
            let pods = watches.add(Watch::new(Parts::JOB).only(concerns).on_change(Jobs::pod_changed));
            Jobs {
                features,
                jobs,
                pods: Dependents::new(&pods, is_candidate),
                settled: pods.index(|pod: &Pod| settled_owner(pod).cloned()),
                tracked: pods.index(finalizers::responsible_key),
                all_pods: pods,
                unchecked: HashSet::new(),
                backoffs: HashMap::new(),
            }
        })
    }
}

impl Controller for Jobs {
    type Key = JobKey;

    const NAME: &'static str = "job";
    const QUEUE: &'static str = "job";
    const COMPONENT: &'static str = "job-controller";
    const STOCK_TWIN: Option<StockController> =
        Some(StockController { names: &["job-controller", "job"], on_by_default: true, event_source: Self::COMPONENT });
    const BACKOFF: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

    fn enqueue_all(&mut self, queue: &mut Queue<JobKey>) {
        // Another controller may have counted pods since these were made.
        self.backoffs.clear();
        self.jobs.all().iter().filter(|job| job.run.is_some()).for_each(|job| queue.add(&job.meta));
        self.all_pods.all().iter().filter_map(|pod| finalizers::responsible_key(pod)).for_each(|key| queue.add(key));
    }

    async fn sync(cx: &SyncContext<Self>, key: &JobKey) -> Result<Requeue> {
        let job = match key {
            JobKey::Job(name) => cx.state(|state| state.jobs.get(&name.namespace, &name.name)),
            JobKey::Orphan(_) => None,
        };
        let synced = match job.as_ref().and_then(|job| Some((job, job.run.as_ref()?))) {
            Some((job, run)) => sync::sync(cx, job, run).await,
            None => Ok(Requeue::OnChange),
        };
        finalizers::release_abandoned(cx, key, job.as_deref()).await.and(synced)
    }
}

impl Jobs {
    fn job_changed(&mut self, queue: &mut Queue<JobKey>, old: Option<&Arc<Job>>, new: Option<&Arc<Job>>) {
        let Some(job) = new.or(old) else { return };
        self.pods.owner_changed(old, new);
        let generation = |job: Option<&Arc<Job>>| Some(job?.run.as_ref()?.metadata.generation);
        match (generation(old), generation(new)) {
            (Some(old), Some(new)) if old == new => add_batched(queue, (&job.meta).into()),
            (_, Some(_)) => queue.add(&job.meta),
            (_, None) => {
                self.unchecked.remove(&job.meta.uid);
                self.backoffs.remove(&job.meta.uid);
                queue.forget(&job.meta);
            }
        }
    }

    fn pod_changed(&mut self, queue: &mut Queue<JobKey>, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        metrics::pod_changed(old, new);
        let [old_orphan, new_orphan] = [old, new].map(|pod| pod.filter(|pod| pod.meta.controller().is_none()));
        self.pods.changed(queue, old_orphan, new_orphan);
        for pod in old.into_iter().chain(new) {
            match pod.meta.controller() {
                Some(owner) if owner.kind == Job::KIND => {
                    let job = ObjectKey { namespace: pod.meta.namespace.clone(), name: owner.name.clone() };
                    add_batched(queue, job.into());
                }
                None if pod.is_tracked_by_job() => queue.add(JobKey::Orphan((&pod.meta).into())),
                _ => {}
            }
        }
        if let Some(pod) = new.filter(|new| old.is_none_or(|old| old.labels != new.labels))
            && let Some(owner) = settled_owner(pod)
        {
            self.check_again(owner);
        }
    }

    fn check_again(&mut self, job: &Uid) {
        if self.backoffs.contains_key(job) {
            self.unchecked.insert(job.clone());
        }
    }

    /// What the Job may claim. That includes its settled pods at first sight, and after their labels have changed.
    fn candidates(&mut self, job: &Job) -> Vec<Arc<Pod>> {
        let mut candidates = self.pods.candidates(job);
        if self.unchecked.remove(&job.meta.uid) || !self.backoffs.contains_key(&job.meta.uid) {
            let settled = self.settled.get(&job.meta.uid);
            candidates.extend(settled.into_iter().filter(|pod| pod.meta.namespace == job.meta.namespace));
        }
        candidates
    }

    /// What remains of the Job's backoff. At first sight its settled pods tell how earlier attempts went.
    fn backoff(&mut self, job: &Job, spec: &JobSpec, pods: &[Arc<Pod>], now: Timestamp) -> Duration {
        // The handler that removes the entry may have run already.
        if self
            .jobs
            .get(&job.meta.namespace, &job.meta.name)
            .is_none_or(|it| it.meta.uid != job.meta.uid || it.run.is_none())
        {
            return Duration::ZERO;
        }
        let is_new = !self.backoffs.contains_key(&job.meta.uid);
        let tells = |pod: &&Pod| pod.is_tracked_by_job() || (is_new && !pod.meta.deleting);
        let ended = pods.iter().map(|pod| &**pod).filter(tells).filter(|pod| progress::has_ended(spec, pod));
        let backoff = self.backoffs.entry(job.meta.uid.clone()).or_default();
        backoff.observe(ended, now);
        backoff.remaining(now)
    }
}

/// A shadow must see a pod's end before the real controller has counted it.
fn add_batched(queue: &mut Queue<JobKey>, key: JobKey) {
    if queue.comparison().is_some() { queue.add(key) } else { queue.add_after(key, BATCH_PERIOD) }
}

/// The Job of a pod that has ended and needs no more counting.
fn settled_owner(pod: &Pod) -> Option<&Uid> {
    let owner = pod.meta.controller().filter(|owner| pod.finished && owner.kind == Job::KIND);
    owner.filter(|_| !pod.is_tracked_by_job()).map(|owner| &owner.uid)
}

/// An orphan is adopted only once it has lost its last Job's finalizer, so that this removal cannot undo the adoption.
fn is_candidate(pod: &Pod) -> bool {
    if pod.meta.controller().is_some() { settled_owner(pod).is_none() } else { !pod.is_tracked_by_job() }
}

impl From<ObjectKey> for JobKey {
    fn from(job: ObjectKey) -> Self {
        Self::Job(job)
    }
}

impl From<&Meta> for JobKey {
    fn from(job: &Meta) -> Self {
        Self::Job(job.into())
    }
}

impl Key for JobKey {
    fn flow(&self) -> Flow {
        let (Self::Job(object) | Self::Orphan(object)) = self;
        object.flow()
    }
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Job(job) => job.fmt(f),
            Self::Orphan(pod) => write!(f, "pod {pod}"),
        }
    }
}
