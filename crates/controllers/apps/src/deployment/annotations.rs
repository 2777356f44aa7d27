//! The annotations through which a Deployment and its ReplicaSets remember revisions and sizes.

use model::StringMap;

use super::sizes::Bounds;

pub(super) const REVISION: &str = "deployment.kubernetes.io/revision";
pub(super) const REVISION_HISTORY: &str = "deployment.kubernetes.io/revision-history";
pub(super) const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
pub(super) const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";
pub(super) const ROLLBACK_TO: &str = "deprecated.deployment.rollback.to";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

const MAX_HISTORY_LENGTH: usize = 2000;

/// Whether a Deployment's annotation, such as the cause of a change, goes with its template.
pub(super) fn is_copied(key: &str) -> bool {
    ![REVISION, REVISION_HISTORY, DESIRED_REPLICAS, MAX_REPLICAS, ROLLBACK_TO, LAST_APPLIED].contains(&key)
}

/// `None` if it is absent, or no count.
pub(super) fn number(annotations: &StringMap, key: &str) -> Option<i64> {
    annotations.get(key)?.parse().ok().filter(|number| key == REVISION || (0..=i32::MAX.into()).contains(number))
}

pub(super) fn of_size(bounds: Bounds) -> StringMap {
    [(DESIRED_REPLICAS, bounds.replicas), (MAX_REPLICAS, bounds.max_replicas)]
        .map(|(k, v)| (k.into(), v.to_string()))
        .into()
}

/// What the ReplicaSet with the Deployment's template lacks, if it must be at least at `revision`.
pub(super) fn lacking(set: &StringMap, deployment: StringMap, revision: i64) -> StringMap {
    let mut lacking = deployment;
    lacking.retain(|key, value| is_copied(key) && set.get(key) != Some(value));
    if number(set, REVISION).is_none_or(|current| current < revision) {
        lacking.insert(REVISION.into(), revision.to_string());
        if let Some(previous) = number(set, REVISION) {
            let earlier = set.get(REVISION_HISTORY).filter(|earlier| !earlier.is_empty());
            let history = earlier.map_or_else(|| previous.to_string(), |earlier| format!("{earlier},{previous}"));
            let mut tails = std::iter::successors(Some(&*history), |tail| Some(tail.split_once(',')?.1));
            let fitting = tails.find(|tail| tail.len() <= MAX_HISTORY_LENGTH);
            lacking.extend(fitting.map(|tail| (REVISION_HISTORY.into(), tail.into())));
        }
    }
    lacking
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_history_loses_its_oldest_revisions() {
        let history = Vec::from_iter((1000..1400).map(|it| it.to_string())).join(",");
        let set = [(REVISION.into(), "1400".into()), (REVISION_HISTORY.into(), history)].into();
        let lacking = lacking(&set, StringMap::new(), 1402);
        assert!(lacking[REVISION_HISTORY].starts_with("1001,") && lacking[REVISION_HISTORY].ends_with(",1399,1400"));
        assert_eq!(lacking[REVISION], "1402");
    }
}
