//! What the controller's rules make of one Deployment, for `explain`.

use model::{Deployment, Name, PodTemplate, ReplicaSet, Uid};
use serde_json::json;

use super::{
    replica_sets::Revision,
    sizes::{self, Bounds, Size},
    templates::{is_same_template, means_the_same, take_template},
};

pub struct Inspection {
    /// The ReplicaSet that has the Deployment's template.
    pub new_set: Option<Uid>,
    pub next_step: NextStep,
    /// Pods, as the ReplicaSets have counted them.
    pub updated: i64,
    pub old: i64,
    pub available: i64,
    /// What `maxSurge` and `maxUnavailable` come to.
    pub max_replicas: i64,
    pub min_available: i64,
}

#[derive(Debug, PartialEq)]
pub enum NextStep {
    /// Every ReplicaSet has its final size.
    None,
    Paused,
    Create,
    /// The ReplicaSets that get another size now.
    Scale(Vec<(Name, i64)>),
    /// A ReplicaSet has yet to reach the size that it was given.
    AwaitsOldPods,
    AwaitsAvailability,
}

/// `None` unless the records have [`Parts::WORKLOAD`](model::Parts::WORKLOAD), from JSON.
pub fn inspect(deployment: &Deployment, sets: &[ReplicaSet]) -> Option<Inspection> {
    let rollout = deployment.rollout.as_deref()?;
    let mut all: Vec<_> = sets.iter().filter_map(|set| Revision::new(set, false)).collect();
    all.sort_by_cached_key(|set| (set.replication.metadata.created, set.meta.name.clone()));
    let meaning = |template: &PodTemplate| take_template(&mut json!({"spec": {"template": template.to_wire()}}));
    let is_new = |it: &PodTemplate| {
        is_same_template(it, &rollout.template) || means_the_same(&meaning(it), &meaning(&rollout.template))
    };
    let new = all.iter_mut().find(|set| is_new(&set.replication.template)).map(|set| {
        set.size.is_new = true;
        set.meta.uid.clone()
    });
    let bounds = Bounds::new(deployment.replicas, rollout.rolling_update.as_ref());
    let sizes = Vec::from_iter(all.iter().map(|set| set.size));
    let old = || sizes.iter().filter(|size| !size.is_new);
    let stops_old = rollout.rolling_update.is_none() && !old().all(Size::is_empty);
    let mut resizes = if rollout.paused || sizes::is_scaling(bounds, &sizes) {
        sizes::scale(bounds, &sizes, rollout.status.replicas)
    } else if stops_old {
        sizes::stop_old(&sizes)
    } else {
        sizes::roll(bounds, &sizes)
    };
    resizes.retain(|(index, replicas)| sizes[*index].replicas != *replicas);
    let has_old = old().any(|size| size.replicas > 0);
    let next_step = match new {
        _ if rollout.paused && (new.is_none() || has_old) => NextStep::Paused,
        _ if !resizes.is_empty() => NextStep::Scale(
            resizes.into_iter().map(|(index, replicas)| (all[index].meta.name.clone(), replicas)).collect(),
        ),
        None if !stops_old => NextStep::Create,
        _ if old().any(|size| !size.is_observed || size.pods > size.replicas) => NextStep::AwaitsOldPods,
        _ if has_old => NextStep::AwaitsAvailability,
        _ => NextStep::None,
    };
    Some(Inspection {
        new_set: new,
        next_step,
        updated: sizes.iter().filter(|size| size.is_new).map(|size| size.pods).sum(),
        old: old().map(|size| size.pods).sum(),
        available: sizes.iter().map(|size| size.available).sum(),
        max_replicas: bounds.max_replicas,
        min_available: bounds.min_available,
    })
}
