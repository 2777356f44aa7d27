//! Keeps one pod of a DaemonSet on each node that is eligible, and rolls the pods to the newest template.
//!
//! The rules are those of `pkg/controller/daemon/daemon_controller.go`.

mod backoff;
mod counts;
mod coverage;
mod inspect;
mod node_plan;
mod placement;
mod record;
mod revisions;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, num::NonZeroUsize, sync::Arc};

use controller::{
    Context, Controller, Event, Index, ObjectKey, Queue, Requeue, Result, StockController, Store, SyncContext, Watch,
    Write,
};
use jiff::{SignedDuration, Timestamp};
use model::{Node, Owner, Parts, Pod, Text};
use ownership::{Dependents, pods, subject};

use self::{
    coverage::{Basis, Coverage, Plan},
    node_plan::Rules,
    placement::{Placement, node_of},
    record::Status,
};
pub use self::{
    inspect::{Inspection, inspect},
    record::DaemonSet,
};
use crate::history::{self, History, KeepsHistory, Wanted};

/// The more nodes, the more changes of counts are folded into one status write.
const STATUS_PAUSE_PER_NODE: SignedDuration = SignedDuration::from_millis(1);
const LONGEST_STATUS_PAUSE: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct DaemonSetOptions {
    /// How many DaemonSets are synced at once
    #[arg(long, value_name = "N", default_value = "2")]
    pub concurrent_daemonset_syncs: NonZeroUsize,
}

impl DaemonSetOptions {
    pub fn start(&self, context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        controller::start::<DaemonSets, _>(context, self.concurrent_daemonset_syncs.get(), |watches| {
            let pods = Watch::new(Parts::WORKLOAD).only(Dependents::<DaemonSet, Pod>::concerns);
            let pods = watches.add(pods.on_change(DaemonSets::pod_changed));
            DaemonSets {
                sets: watches.add(Watch::primary(Parts::WORKLOAD).on_change(DaemonSets::set_changed)),
                nodes: watches.add(Watch::new(Parts::NONE).on_change(DaemonSets::node_changed)),
                history: History::new(watches),
                pods: Dependents::new(&pods, |_| true),
                pods_by_node: pods.index(|pod: &Pod| set_of(pod).map(|_| node_of(pod))),
                coverage: HashMap::new(),
            }
        })
    }
}

struct DaemonSets {
    sets: Store<DaemonSet>,
    nodes: Store<Node>,
    history: History<DaemonSet>,
    pods: Dependents<DaemonSet, Pod>,
    /// Only the pods of DaemonSets.
    pods_by_node: Index<Text, Pod>,
    /// A set has one from its first sync on, so a standby keeps none.
    coverage: HashMap<ObjectKey, Coverage>,
}

impl KeepsHistory for DaemonSets {
    type Set = DaemonSet;

    const HASH_LABEL: &'static str = history::POD_REVISION_LABEL;

    fn history(&mut self) -> &mut History<DaemonSet> {
        &mut self.history
    }
}

impl Controller for DaemonSets {
    type Key = ObjectKey;

    const NAME: &'static str = "daemonset";
    const QUEUE: &'static str = "daemonset";
    const COMPONENT: &'static str = "daemonset-controller";
    const STOCK_TWIN: Option<StockController> = Some(StockController {
        names: &["daemonset-controller", "daemonset"],
        on_by_default: true,
        event_source: Self::COMPONENT,
    });

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.sets.all().iter().for_each(|set| queue.add(&set.meta));
    }

    fn stand_aside(&mut self) {
        self.coverage.clear();
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let Some(set) = cx.state(|state| state.sets.get(&key.namespace, &key.name)).filter(|set| !set.meta.deleting)
        else {
            cx.state(|state| state.coverage.remove(key));
            return Ok(Requeue::OnChange);
        };
        if set.selector.selects_everything() {
            cx.event(Event::warning(subject(&*set), "SelectingAll", "The selector is empty, and would take every pod"));
            return Ok(Requeue::OnChange);
        }
        let collision_count = set.status.collision_count.unwrap_or(0);
        let wanted = Wanted { metadata: &set.metadata, template: &set.template, collision_count, recorded: None };
        let Some(revisions) = history::record(cx, &set, wanted).await? else { return Ok(Requeue::OnChange) };
        if revisions::merge_copies(cx, &set, &revisions).await? {
            return Ok(Requeue::WithBackoff);
        }

        let rules = Rules { set: &set, hash: &revisions.hash, now: cx.now() };
        let (plan, mut status) = match cx.state(|state| state.plan(key, &rules)) {
            Ok(planned) => planned,
            Err(why) => {
                cx.event(Event::warning(subject(&*set), "FailedPlacement", format!("Cannot choose nodes: {why}")));
                return Ok(Requeue::OnChange);
            }
        };
        // The plan knows only of pods that the set has, so it is void if that changes.
        let unclaimed = [cx.state(|state| state.pods.orphans_for(&set)), plan.release.clone()].concat();
        if !unclaimed.is_empty() {
            let claimed = ownership::claim(cx, &set, unclaimed, |_| true).await?;
            return Ok(claimed.map_or(Requeue::OnChange, |_| Requeue::WithBackoff));
        }

        let managed = manage(cx, &set, &revisions.hash, &plan).await;
        let truncated = revisions::truncate(cx, &set, &revisions).await;
        if revisions.collision_count != collision_count {
            status.collision_count = Some(revisions.collision_count);
        }
        let reported = write_status(cx, key, &set, status).await;
        let next = reported.as_ref().ok().copied().flatten().into_iter().chain(plan.expires).min();
        let requeue = next
            .map_or(Requeue::OnChange, |at| Requeue::After(at.duration_since(cx.now()).try_into().unwrap_or_default()));
        managed.and(truncated).and(reported).map(|_| requeue).inspect_err(|_| cx.keep_timer(requeue))
    }
}

async fn manage(cx: &SyncContext<DaemonSets>, set: &DaemonSet, hash: &str, plan: &Plan) -> Result<()> {
    for pod in plan.delete.iter().filter(|pod| pod.finished) {
        let found =
            |phase| format!("Found {phase} daemon pod {} on node {}, and will delete it", pod.meta, node_of(pod));
        cx.event(match pod.lifecycle().failed {
            true => Event::warning(subject(set), "FailedDaemonPod", found("failed")),
            false => Event::normal(subject(set), "SucceededDaemonPod", found("succeeded")),
        });
    }
    let mut created = Ok(());
    if !plan.create.is_empty() {
        created = pods::create(cx, set, placement::new_pods(set, hash, &plan.create)).await;
    }
    created.and(pods::delete(cx, set, &plan.delete).await)
}

/// Returns when to try again, if it is too soon after the last write.
async fn write_status(
    cx: &SyncContext<DaemonSets>,
    key: &ObjectKey,
    set: &DaemonSet,
    status: Status,
) -> Result<Option<Timestamp>> {
    if status == set.status {
        return Ok(None);
    }
    let Status { desired_number_scheduled: desired, number_available, updated_number_scheduled, .. } = status;
    let pause = STATUS_PAUSE_PER_NODE.saturating_mul(desired).min(LONGEST_STATUS_PAUSE);
    let now = cx.now();
    // A write that seems to be in the future means that the clock was set back.
    let last = cx.state(|state| state.coverage.get(key)?.status_written).filter(|last| *last <= now);
    if let Some(due) = last.and_then(|last| last.checked_add(pause).ok()).filter(|due| *due > now) {
        return Ok(Some(due));
    }
    let action = format!("report {desired} nodes, {number_available} available and {updated_number_scheduled} updated");
    let object = set.metadata.with_json_status([DaemonSet::API_VERSION, DaemonSet::KIND], &status);
    cx.write(Write::update_status(set, object, action)).await?;
    cx.state(|state| state.coverage.get_mut(key).map(|coverage| coverage.status_written = Some(now)));
    Ok(None)
}

impl DaemonSets {
    fn plan(&mut self, key: &ObjectKey, rules: &Rules<'_>) -> Result<(Plan, Status), String> {
        let basis = Basis::from(rules);
        let mut coverage = match self.coverage.remove(key).filter(|coverage| coverage.basis == basis) {
            Some(coverage) => coverage,
            None => {
                let nodes = self.nodes.all().into_iter().map(|node| node.name.clone());
                let of_pods = self.pods.of(rules.set).into_iter().map(|pod| node_of(&pod));
                Coverage::new(basis, Placement::of(rules.set)?, nodes.chain(of_pods).collect())
            }
        };
        let planned = (coverage.plan(rules, &self.nodes, &self.pods_by_node), coverage.counted(&rules.set.status));
        self.coverage.insert(key.clone(), coverage);
        Ok(planned)
    }

    fn set_changed(&mut self, _: &mut Queue<ObjectKey>, old: Option<&Arc<DaemonSet>>, new: Option<&Arc<DaemonSet>>) {
        self.pods.owner_changed(old, new);
        self.history.revisions.owner_changed(old, new);
    }

    fn pod_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        self.pods.changed(queue, old, new);
        let has_failed = |pod: &Arc<Pod>| pod.lifecycle().failed && !pod.meta.deleting;
        for pod in old.into_iter().chain(new) {
            if let Some(coverage) = set_of(pod).and_then(|set| self.coverage.get_mut(&set)) {
                coverage.unsettle(node_of(pod));
                if has_failed(pod) && new.is_none_or(|new| new.meta.deleting) {
                    coverage.backoff.failed_pod_removed(node_of(pod));
                }
            }
        }
    }

    fn node_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Node>>, new: Option<&Arc<Node>>) {
        let is_alike = old.zip(new).is_some_and(|(old, new)| old.labels == new.labels && old.taints == new.taints);
        let Some(node) = new.or(old).filter(|_| !is_alike) else { return };
        for (key, coverage) in &mut self.coverage {
            if coverage.node_changed(&node.name, old.map(|node| &**node), new.map(|node| &**node)) {
                queue.add(key.clone());
            }
        }
    }
}

fn set_of(pod: &Pod) -> Option<ObjectKey> {
    let owner = pod.meta.controller().filter(|owner| owner.kind == DaemonSet::KIND)?;
    Some(ObjectKey { namespace: pod.meta.namespace.clone(), name: owner.name.clone() })
}
