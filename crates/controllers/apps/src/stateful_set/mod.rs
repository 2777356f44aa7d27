//! Gives each ordinal of a StatefulSet its pod and its claims, and rolls the pods to the newest template.
//!
//! The rules are those of `pkg/controller/statefulset/stateful_set_control.go`.

mod claims;
mod inspect;
mod plan;
mod pods;
mod retention;
mod status;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, num::NonZeroUsize, sync::Arc};

use controller::{
    Context, Controller, Index, ObjectKey, Queue, Requeue, Result, StockController, Store, SyncContext, Watch,
};
use features::Features;
use model::{
    Name, Parts, Pod, StatefulSet, StatefulSetStatus, StatefulStrategy, StatefulWorkload, Text, storage::Claim,
};
use ownership::{Dependents, pods::in_batches};

pub use self::inspect::{Awaited, Holder, Inspection, inspect};
use self::plan::{Members, Plan};
use crate::history::{self, History, KeepsHistory, NewPod, Revisions, Wanted};

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct StatefulSetOptions {
    /// How many StatefulSets are synced at once
    #[arg(long, value_name = "N", default_value = "5")]
    pub concurrent_statefulset_syncs: NonZeroUsize,
}

impl StatefulSetOptions {
    pub fn start(
        &self,
        context: &Context,
        features: Features,
    ) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        controller::start::<StatefulSets, _>(context, self.concurrent_statefulset_syncs.get(), |watches| {
            let sets = watches.add(Watch::primary(Parts::WORKLOAD).on_change(StatefulSets::set_changed));
            let concerns =
                |pod: &Pod| Dependents::<StatefulSet, Pod>::concerns(pod) || split_ordinal(&pod.meta.name).is_some();
            let all_pods = watches.add(Watch::new(Parts::WORKLOAD).only(concerns).on_change(StatefulSets::pod_changed));
            StatefulSets {
                features,
                claims: watches.add(Watch::new(Parts::NONE).on_change(StatefulSets::claim_changed)),
                history: History::new(watches),
                sets_by_claim_prefix: sets.index(claims::prefixes),
                pods: Dependents::new(&all_pods, |pod| split_ordinal(&pod.meta.name).is_some()),
                sets,
                all_pods,
            }
        })
    }
}

struct StatefulSets {
    features: Features,
    sets: Store<StatefulSet>,
    /// By the namespace and name of their claims, less the ordinal.
    sets_by_claim_prefix: Index<(Text, Name), StatefulSet>,
    all_pods: Store<Pod>,
    pods: Dependents<StatefulSet, Pod>,
    claims: Store<Claim>,
    history: History<StatefulSet>,
}

/// One sync of one set.
struct SetSync<'a> {
    cx: &'a SyncContext<StatefulSets>,
    set: &'a Arc<StatefulSet>,
    spec: &'a StatefulWorkload,
}

impl KeepsHistory for StatefulSets {
    type Set = StatefulSet;

    const HASH_LABEL: &'static str = "controller.kubernetes.io/hash";

    fn history(&mut self) -> &mut History<StatefulSet> {
        &mut self.history
    }
}

impl Controller for StatefulSets {
    type Key = ObjectKey;

    const NAME: &'static str = "statefulset";
    const QUEUE: &'static str = "statefulset";
    const COMPONENT: &'static str = "statefulset-controller";
    const STOCK_TWIN: Option<StockController> = Some(StockController {
        names: &["statefulset-controller", "statefulset"],
        on_by_default: true,
        event_source: Self::COMPONENT,
    });

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.sets.all().iter().for_each(|set| queue.add(&set.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let set = cx.state(|state| state.sets.get(&key.namespace, &key.name));
        match set.as_ref().zip(set.as_ref().and_then(|set| set.workload.as_deref())) {
            Some((set, spec)) => SetSync { cx, set, spec }.run().await,
            None => Ok(Requeue::OnChange),
        }
    }
}

impl SetSync<'_> {
    async fn run(&self) -> Result<Requeue> {
        let Self { cx, set, spec } = *self;
        let Some(members) = self.claim_pods().await? else { return Ok(Requeue::OnChange) };
        let mut status = spec.status.clone();
        if set.meta.deleting {
            let requeue = status::count(&mut status, spec, &members, cx.now());
            return self.write_status(status).await.map(|()| requeue);
        }

        let is_observed = status.observed_generation == spec.metadata.generation;
        let recorded = is_observed.then_some(spec.status.update_revision.as_str());
        let collision_count = status.collision_count;
        let wanted = Wanted { metadata: &spec.metadata, template: &spec.template, collision_count, recorded };
        let Some(revisions) = history::record(cx, set, wanted).await? else { return Ok(Requeue::OnChange) };
        status::observe(&mut status, spec, &revisions);
        let requeue = status::count(&mut status, spec, &members, cx.now());

        let needs_repair = |ordinal, pod: &Pod| self.needs_repair(ordinal, pod);
        let features = cx.state(|state| state.features);
        let plan = Plan::new(spec, &members, &revisions.name, features, cx.now(), needs_repair, |ordinal| {
            self.is_free(ordinal)
        });
        let repaired = self.repair(&plan.repair).await;
        let replaced = self.replace(&plan, &revisions, &mut status).await;
        let truncated = self.truncate_history(&revisions, &members).await;
        status::complete_rollout(&mut status, spec, features);
        let reported = self.write_status(status).await;
        replaced.and(repaired).and(truncated).and(reported).map(|()| requeue).inspect_err(|_| cx.keep_timer(requeue))
    }

    async fn claim_pods(&self) -> Result<Option<Members>> {
        let ordinal = |pod: &Pod| Some(split_ordinal(&pod.meta.name).filter(|(set, _)| *set == self.set.meta.name)?.1);
        let candidates = self.cx.state(|state| state.pods.candidates(self.set));
        let pods = ownership::claim(self.cx, self.set, candidates, |pod| ordinal(pod).is_some()).await?;
        Ok(pods.map(|pods| pods.into_iter().filter_map(|pod| Some((ordinal(&pod)?, pod))).collect()))
    }

    /// Counts the new pods in `status`, which saves a write when the watch shows them. A running pod is deleted only if
    /// they were all accepted.
    async fn replace(&self, plan: &Plan, revisions: &Revisions, status: &mut StatefulSetStatus) -> Result<()> {
        in_batches(&plan.ended, |pod| self.delete_pod(pod)).await?;
        if !plan.create.is_empty() {
            let current = revisions.older.iter().find(|revision| revision.meta.name == status.current_revision);
            let current = current.map(|it| (it.meta.name.as_str(), NewPod::new(&**self.set, &it.data)));
            let update = (revisions.name.as_str(), NewPod::new(&**self.set, &self.spec.template));
            let held_back = match self.spec.strategy {
                StatefulStrategy::OnDelete => 0,
                StatefulStrategy::RollingUpdate { partition, .. } => {
                    partition.unwrap_or(status.current_replicas.unsigned_abs())
                }
            };
            let first_updated = self.spec.ordinals.start.saturating_add(held_back);
            let version_of = |ordinal: u32| current.as_ref().filter(|_| ordinal < first_updated).unwrap_or(&update);
            let created = in_batches(&plan.create, |ordinal| {
                let (revision, template) = version_of(*ordinal);
                self.create_pod(*ordinal, revision, template)
            });
            match created.await {
                Err(error) if error.is_namespace_terminating() => return Ok(()),
                outcome => outcome?,
            }
            plan.create.iter().for_each(|ordinal| status::count_new_pod(status, version_of(*ordinal).0));
        }
        in_batches(&plan.delete, |pod| self.delete_pod(pod)).await
    }

    /// The current revision is the one in the stored status, since the next may fail to be written.
    async fn truncate_history(&self, revisions: &Revisions, members: &Members) -> Result<()> {
        let limit = usize::try_from(self.spec.revision_history_limit).unwrap_or(usize::MAX);
        if revisions.older.len() <= limit {
            return Ok(());
        }
        let mut in_use: HashSet<_> = members.values().map(|pod| revision_of(pod)).collect();
        in_use.insert(&self.spec.status.current_revision);
        let mut unused = revisions.older.clone();
        unused.retain(|revision| !in_use.contains(revision.meta.name.as_str()));
        unused.truncate(unused.len().saturating_sub(limit));
        history::delete(self.cx, unused).await
    }
}

impl StatefulSets {
    fn set_changed(
        &mut self,
        _: &mut Queue<ObjectKey>,
        old: Option<&Arc<StatefulSet>>,
        new: Option<&Arc<StatefulSet>>,
    ) {
        self.pods.owner_changed(old, new);
        self.history.revisions.owner_changed(old, new);
    }

    fn pod_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        self.pods.changed(queue, old, new);
        // Whoever owned the pod, a set may be waiting for its name.
        if let (Some(gone), None) = (old, new)
            && let Some(set) =
                split_ordinal(&gone.meta.name).and_then(|(set, _)| self.sets.get(&gone.meta.namespace, set))
        {
            queue.add(&set.meta);
        }
    }

    fn claim_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Claim>>, new: Option<&Arc<Claim>>) {
        let [old, new] = [old, new].map(|claim| claim.map(|claim| &claim.meta));
        if let Some(meta) = new.or(old).filter(|_| old != new)
            && let Some((prefix, _)) = split_ordinal(&meta.name)
        {
            let sets = self.sets_by_claim_prefix.get(&(meta.namespace.clone(), Name::new(prefix)));
            sets.iter().for_each(|set| queue.add(&set.meta));
        }
    }
}

/// Splits `web-3`. Only the spelling that we would write counts, so that no two names share an ordinal.
fn split_ordinal(name: &str) -> Option<(&str, u32)> {
    let (prefix, digits) = name.rsplit_once('-')?;
    let is_plain = digits == "0" || digits.starts_with(|first| matches!(first, '1'..='9'));
    Some((prefix, digits.parse().ok().filter(|_| is_plain)?))
}

/// The name of the pod's revision.
fn revision_of(pod: &Pod) -> &str {
    pod.labels.get_str(history::POD_REVISION_LABEL).map_or("", |name| name.as_str())
}
