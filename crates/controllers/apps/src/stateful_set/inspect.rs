//! What the controller's rules make of one StatefulSet, for `explain`.

use std::{cell::RefCell, sync::Arc};

use features::Features;
use jiff::Timestamp;
use model::{Meta, Name, Pod, StatefulSetStatus, StatefulStrategy, StatefulWorkload};

use super::{
    claims::claim_name,
    plan::{Members, Plan},
    pods::is_going,
    revision_of, split_ordinal, status,
};

pub struct Inspection {
    /// With today's counts.
    pub status: StatefulSetStatus,
    /// The first pod in order that is not available, if work waits for it.
    pub awaited: Option<Awaited>,
    /// The pods that the controller creates and deletes now.
    pub create: Vec<String>,
    pub delete: Vec<Name>,
    /// The pods that it would create, but for what is left of an earlier one.
    pub obstructed: Vec<(String, Holder)>,
    /// How many pods have an old template: those that are to get the new one, and those below the partition.
    pub outdated: usize,
    pub held_back: usize,
}

pub struct Awaited {
    pub name: String,
    pub is_outdated: bool,
}

pub enum Holder {
    Pod,
    Claim(String),
}

/// `find` takes a kind and a name, in the set's namespace.
pub fn inspect<'a>(
    set: &str,
    spec: &StatefulWorkload,
    pods: &[Arc<Pod>],
    find: impl Fn(&str, &str) -> Option<&'a Meta>,
    features: Features,
    now: Timestamp,
) -> Inspection {
    let ordinal = |pod: &Pod| Some(split_ordinal(&pod.meta.name).filter(|(prefix, _)| *prefix == set)?.1);
    let members: Members = pods.iter().filter_map(|pod| Some((ordinal(pod)?, pod.clone()))).collect();
    let (name_of, obstructed) = (|ordinal: u32| format!("{set}-{ordinal}"), RefCell::new(Vec::new()));
    let is_free = |ordinal| {
        let pod = name_of(ordinal);
        let mut claims = spec.claim_templates.iter().map(|template| claim_name(template, set, ordinal));
        let claim = claims.find(|name| find("PersistentVolumeClaim", name).is_some_and(|it| is_going(spec, &pod, it)));
        let holder = find("Pod", &pod).map(|_| Holder::Pod).or(claim.map(Holder::Claim));
        holder.map(|holder| obstructed.borrow_mut().push((pod, holder))).is_none()
    };
    let (revision, mut status) = (&spec.status.update_revision, StatefulSetStatus::clone(&spec.status));
    let plan = Plan::new(spec, &members, revision, features, now, |_, _| false, is_free);
    status::count(&mut status, spec, &members, now);

    let partition =
        if let StatefulStrategy::RollingUpdate { partition, .. } = spec.strategy { partition } else { None };
    let first_updated = spec.ordinals.start.saturating_add(partition.unwrap_or(0));
    let old = members.range(spec.ordinals.clone()).filter(|(_, pod)| revision_of(pod) != revision);
    let (outdated, held_back): (Vec<_>, Vec<_>) = old.map(|(ordinal, _)| *ordinal).partition(|it| *it >= first_updated);
    let holds_up = |awaited: &u32| {
        let is_missing = |ordinal| ordinal != *awaited && !members.contains_key(&ordinal);
        let has_surplus = members.keys().any(|ordinal| !spec.ordinals.contains(ordinal));
        has_surplus || !outdated.is_empty() || spec.ordinals.clone().any(is_missing)
    };
    Inspection {
        status,
        awaited: plan
            .awaited
            .filter(holds_up)
            .map(|it| Awaited { name: name_of(it), is_outdated: outdated.contains(&it) }),
        create: plan.create.iter().copied().map(name_of).collect(),
        delete: plan.ended.iter().chain(&plan.delete).map(|pod| pod.meta.name.clone()).collect(),
        obstructed: obstructed.into_inner(),
        outdated: outdated.len(),
        held_back: held_back.len(),
    }
}
