//! Which pods one sync creates, repairs and deletes. The work grows with the pods that exist, never with `replicas`.

use std::{collections::BTreeMap, sync::Arc};

use features::{Feature, Features};
use jiff::Timestamp;
use model::{Phase, Pod, StatefulStrategy, StatefulWorkload};

use super::revision_of;

/// The most pods in each of a plan's lists.
const BURST: usize = 500;

/// A set's pods, by ordinal.
pub(super) type Members = BTreeMap<u32, Arc<Pod>>;

#[derive(Default)]
pub(super) struct Plan {
    /// In order, nothing happens beyond the first ordinal that lacks a healthy pod.
    pub(super) awaited: Option<u32>,
    /// Pods whose labels or claims are not as they should be.
    pub(super) repair: Members,
    /// Pods to delete so that they can run again.
    pub(super) ended: Vec<Arc<Pod>>,
    pub(super) create: Vec<u32>,
    /// Pods to delete because they are surplus or outdated.
    pub(super) delete: Vec<Arc<Pod>>,
}

impl Plan {
    /// `is_free` says whether an ordinal that has no pod can be given one now.
    pub(super) fn new(
        spec: &StatefulWorkload,
        members: &Members,
        update_revision: &str,
        features: Features,
        now: Timestamp,
        needs_repair: impl Fn(u32, &Pod) -> bool,
        is_free: impl Fn(u32) -> bool,
    ) -> Self {
        let is_healthy = |pod: &Pod| {
            let lifecycle = pod.lifecycle();
            pod.is_active() && lifecycle.phase == Phase::Running && lifecycle.is_available(spec.min_ready_seconds, now)
        };
        let lacks_healthy_pod = |ordinal: &u32| !members.get(ordinal).is_some_and(|pod| is_healthy(pod));
        let awaited = if spec.is_parallel { None } else { spec.ordinals.clone().find(lacks_healthy_pod) };
        let attended = awaited.map_or(spec.ordinals.clone(), |ordinal| ordinal..ordinal + 1);
        let surplus: Vec<_> = members.iter().filter(|(ordinal, _)| !spec.ordinals.contains(ordinal)).collect();

        // Order does not hold up a repair, so that a claim that is to be kept is safe at once.
        let repairable =
            members.range(spec.ordinals.clone()).chain(surplus.iter().copied().filter(|_| awaited.is_none()));
        let repair: Members = repairable
            .filter(|(ordinal, pod)| needs_repair(**ordinal, pod))
            .map(|(n, pod)| (*n, pod.clone()))
            .collect();
        // Its claims' owners decide what a pod takes with it, so they come first.
        let deletable = |(ordinal, pod): (&u32, &Arc<Pod>)| {
            (!pod.meta.deleting && !repair.contains_key(ordinal)).then(|| pod.clone())
        };

        let missing = attended.clone().filter(|ordinal| !members.contains_key(ordinal) && is_free(*ordinal));
        let ended = members.range(attended).filter(|(_, pod)| pod.finished).filter_map(deletable);
        let mut plan = Self {
            awaited,
            create: missing.take(BURST).collect(),
            ended: ended.take(BURST).collect(),
            ..Self::default()
        };
        let outdated = || next_to_update(spec, members, update_revision, features, is_healthy);
        plan.delete = match surplus.split_last() {
            _ if awaited.is_some() => Vec::new(),
            None => outdated().into_iter().filter_map(deletable).take(BURST).collect(),
            Some(_) if spec.is_parallel => {
                surplus.iter().rev().copied().chain(outdated()).filter_map(deletable).take(BURST).collect()
            }
            // An unhealthy pod may go only if it is the only one.
            Some((last, rest)) => {
                let may_go = is_healthy(last.1) || rest.iter().all(|(_, pod)| is_healthy(pod));
                deletable(*last).filter(|_| may_go).into_iter().collect()
            }
        };
        plan.repair = repair.into_iter().take(BURST).collect();
        plan
    }
}

/// The outdated pods that a rolling update replaces now. It works from the highest ordinal down.
fn next_to_update<'a>(
    spec: &StatefulWorkload,
    members: &'a Members,
    update_revision: &str,
    features: Features,
    is_healthy: impl Fn(&Pod) -> bool,
) -> Vec<(&'a u32, &'a Arc<Pod>)> {
    let StatefulStrategy::RollingUpdate { partition, max_unavailable } = spec.strategy else { return Vec::new() };
    let is_updated = |pod: &Pod| revision_of(pod) == update_revision;
    let is_outdated = |(_, pod): &(&u32, &Arc<Pod>)| !is_updated(pod) && !pod.finished;
    let rolled = spec.ordinals.start.saturating_add(partition.unwrap_or(0)).min(spec.ordinals.end)..spec.ordinals.end;
    // Without a partition, a pod that went out of turn would come back outdated, and go again.
    if !features.has(Feature::MaxUnavailableStatefulSet) || partition.is_none() {
        let next = rolled.rev().find(|n| !members.get(n).is_some_and(|pod| is_healthy(pod) && is_updated(pod)));
        return next.and_then(|n| members.get_key_value(&n)).filter(is_outdated).into_iter().collect();
    }
    let available = members.range(spec.ordinals.clone()).filter(|(_, pod)| is_healthy(pod)).count();
    let allowance = (max_unavailable as usize).saturating_sub(spec.ordinals.len() - available);
    // Replacing a pod that is already unavailable takes nothing from the allowance.
    let (healthy, mut next): (Vec<_>, Vec<_>) =
        members.range(rolled).rev().filter(is_outdated).partition(|(_, pod)| is_healthy(pod));
    next.extend(healthy.into_iter().take(allowance));
    next
}
