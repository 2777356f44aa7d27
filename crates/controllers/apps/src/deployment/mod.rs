//! Rolls a Deployment's template out through ReplicaSets.
//!
//! The rules are those of `pkg/controller/deployment`.

mod annotations;
mod inspect;
mod replica_sets;
mod rollback;
mod sizes;
mod status;
mod templates;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, num::NonZeroUsize, sync::Arc};

use controller::{
    Context, Controller, Index, ObjectKey, Path, Queue, Requeue, Result, StockController, Store, SyncContext, Watch,
};
use features::Features;
use model::{Deployment, Operator, Owner, Parts, Pod, PodTemplate, ReplicaSet, Uid};
use ownership::Dependents;

pub use self::inspect::{Inspection, NextStep, inspect};
use self::{
    replica_sets::{Creation, ReplicaSets},
    status::Status,
};

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct DeploymentOptions {
    /// How many Deployments are synced at once
    #[arg(long, value_name = "N", default_value = "5")]
    pub concurrent_deployment_syncs: NonZeroUsize,
}

struct Deployments {
    features: Features,
    deployments: Store<Deployment>,
    all_sets: Store<ReplicaSet>,
    sets: Dependents<Deployment, ReplicaSet>,
    /// The pods that have not ended, by their ReplicaSet's UID.
    pods: Index<Uid, Pod>,
    /// For a Deployment whose template no cached ReplicaSet has: which one has it all the same, if any.
    equivalents: HashMap<Uid, (PodTemplate, Option<Uid>)>,
}

impl DeploymentOptions {
    pub fn start(
        &self,
        context: &Context,
        features: Features,
    ) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        controller::start::<Deployments, _>(context, self.concurrent_deployment_syncs.get(), |watches| {
            let deployments = watches.add(Watch::primary(Parts::WORKLOAD).on_change(Deployments::deployment_changed));
            let sets = Watch::<Deployments, ReplicaSet>::new(Parts::WORKLOAD);
            let all_sets = watches.add(sets.on_change(|state, queue, old, new| state.sets.changed(queue, old, new)));
            let pods = Watch::new(Parts::NONE).only(|pod| running_for(pod).is_some());
            let pods = watches.add(pods.on_change(Deployments::pod_changed));
            let pods = pods.index(|pod: &Pod| running_for(pod).map(|owner| owner.uid.clone()));
            let sets = Dependents::new(&all_sets, |_| true);
            Deployments { features, deployments, all_sets, sets, pods, equivalents: HashMap::new() }
        })
    }
}

impl Controller for Deployments {
    type Key = ObjectKey;

    const NAME: &'static str = "deployment";
    const QUEUE: &'static str = "deployment";
    const COMPONENT: &'static str = "deployment-controller";
    const STOCK_TWIN: Option<StockController> = Some(StockController {
        names: &["deployment-controller", "deployment"],
        on_by_default: true,
        event_source: Self::COMPONENT,
    });

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.deployments.all().iter().for_each(|deployment| queue.add(&deployment.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let deployment = cx.state(|state| state.deployments.get(&key.namespace, &key.name));
        let Some((deployment, rollout)) = deployment.as_ref().and_then(|it| Some((it, it.rollout.as_deref()?))) else {
            return Ok(Requeue::OnChange);
        };
        let candidates = cx.state(|state| state.sets.candidates(deployment));
        let Some(sets) = ownership::claim(cx, deployment, candidates, |_| true).await? else {
            return Ok(Requeue::OnChange);
        };
        let mut status = Status::new(deployment, rollout, cx.now());
        let outcome = async {
            let mut sets = ReplicaSets::identify(cx, deployment, rollout, &sets).await?;
            let requeue = roll_out(&mut sets, &mut status).await;
            status.write(cx).await.and(requeue)
        };
        match outcome.await {
            // The change that we lack is on its way, and brings another sync.
            Err(error) if error.is_conflict() => Ok(Requeue::SOON),
            outcome => outcome,
        }
    }
}

/// Takes the next step. `status` is left as it should be written, also after a failure.
async fn roll_out(sets: &mut ReplicaSets<'_>, status: &mut Status<'_>) -> Result<Requeue> {
    let (deployment, rollout) = (sets.deployment, sets.rollout);
    if deployment.meta.deleting {
        status.count(sets);
        return Ok(Requeue::OnChange);
    }
    status.note_pause();
    sets.annotate_new().await?;
    status.note_revision(sets);

    if rollout.paused || sizes::is_scaling(sets.bounds, &sets.sizes()) {
        sets.resize(sizes::scale(sets.bounds, &sets.sizes(), rollout.status.replicas)).await?;
        if rollout.paused {
            sets.delete_beyond_history_limit().await?;
        }
        status.count(sets);
        return Ok(Requeue::OnChange);
    }
    if let Some(revision) = rollback::requested(rollout) {
        return rollback::perform(sets, revision).await;
    }

    let mut requeue = None;
    if rollout.rolling_update.is_some() || stop_old_pods(sets, &mut requeue).await? {
        match sets.create_new().await? {
            Creation::Exists => status.note_revision(sets),
            Creation::NotYetCached => return Ok(Requeue::SOON),
            Creation::NameTaken => return Ok(status.note_collision()),
            Creation::Refused(error, message) => {
                status.note_refusal(message);
                return Err(error);
            }
        }
        sets.resize(sizes::roll(sets.bounds, &sets.sizes())).await?;
    }
    status.count(sets);
    if status.is_complete() {
        sets.delete_beyond_history_limit().await?;
    }
    let deadline = status.judge_progress(sets);
    Ok(requeue.unwrap_or(deadline))
}

/// The first half of `Recreate`. True once no pod of an old ReplicaSet runs, or can yet be made.
async fn stop_old_pods(sets: &mut ReplicaSets<'_>, requeue: &mut Option<Requeue>) -> Result<bool> {
    sets.resize(sizes::stop_old(&sets.sizes())).await?;
    let has_pods = |uid| sets.cx.state(|state| state.pods.count(uid) > 0);
    if sets.old_sets().any(|set| !set.size.is_empty() || has_pods(&set.meta.uid)) {
        return Ok(false);
    }
    if sets.old_sets().next().is_none()
        || sets.new_set().is_some_and(|new| new.size.replicas > 0)
        || sets.cx.is_shadow()
    {
        return Ok(true);
    }
    // The pod watch may be further behind than that of the ReplicaSets, whose status leaves out terminating pods.
    let labels = sets.deployment.selector.requirements().iter().filter_map(|it| match &it.operator {
        Operator::In(values) => {
            Some(format!("{} in ({})", it.key, Vec::from_iter(values.iter().map(|it| &**it)).join(",")))
        }
        _ => None,
    });
    let pods = sets.cx.get(&Path::of::<Pod>().namespace(&sets.deployment.meta.namespace));
    let pods = pods.query("labelSelector", Vec::from_iter(labels).join(",")).records::<Pod>().await?;
    let is_old = |uid: &Uid| sets.old_sets().any(|set| set.meta.uid == *uid);
    *requeue = pods.iter().filter_map(|pod| running_for(pod)).any(|owner| is_old(&owner.uid)).then_some(Requeue::SOON);
    Ok(requeue.is_none())
}

/// The ReplicaSet of a pod that has not ended. It may be terminating.
fn running_for(pod: &Pod) -> Option<&model::OwnerRef> {
    pod.meta.controller().filter(|owner| !pod.finished && owner.kind == ReplicaSet::KIND)
}

impl Deployments {
    fn deployment_changed(
        &mut self,
        _: &mut Queue<ObjectKey>,
        old: Option<&Arc<Deployment>>,
        new: Option<&Arc<Deployment>>,
    ) {
        self.sets.owner_changed(old, new);
        if let (Some(old), None) = (old, new) {
            self.equivalents.remove(&old.meta.uid);
        }
    }

    /// `Recreate` waits for the last pod of each old ReplicaSet.
    fn pod_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        let Some((pod, owner)) = old.and_then(|old| Some((old, running_for(old)?))) else { return };
        if new.and_then(|new| running_for(new)) != Some(owner) && self.pods.count(&owner.uid) == 0 {
            self.sets.changed(queue, self.all_sets.get(&pod.meta.namespace, &owner.name).as_ref(), None);
        }
    }
}
