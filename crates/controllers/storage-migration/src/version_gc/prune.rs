//! Removes departed API servers from a StorageVersion.

use k8s_openapi::api::apiserverinternal::v1alpha1::{StorageVersion, StorageVersionCondition, StorageVersionStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

pub(crate) const ALL_EQUAL: &str = "AllEncodingVersionsEqual";

#[derive(Debug, PartialEq)]
pub(super) enum Pruned {
    /// Includes an object without entries, which an API server has just created and is about to fill.
    Untouched,
    Status(StorageVersionStatus),
    Empty,
}

pub(super) fn prune(object: &StorageVersion, is_alive: impl Fn(&str) -> bool, now: &Time) -> Pruned {
    let mut status = object.status.clone();
    let entries = status.storage_versions.get_or_insert_default();
    let before = entries.len();
    entries.retain(|entry| entry.api_server_id.as_deref().is_some_and(&is_alive));
    if entries.len() == before {
        return Pruned::Untouched;
    }
    let Some((first, rest)) = entries.split_first() else { return Pruned::Empty };
    let agree = rest.iter().all(|entry| entry.encoding_version == first.encoding_version);
    status.common_encoding_version = first.encoding_version.clone().filter(|_| agree);

    let (truth, reason, message) = match status.common_encoding_version {
        Some(_) => ("True", "CommonEncodingVersionSet", "Common encoding version set"),
        None => ("False", "CommonEncodingVersionUnset", "Common encoding version unset"),
    };
    let same_version = status.common_encoding_version == object.status.common_encoding_version;
    let conditions = status.conditions.get_or_insert_default();
    let unchanged = conditions.iter().find(|old| old.type_ == ALL_EQUAL && old.status == truth && same_version);
    let since = unchanged.and_then(|old| old.last_transition_time.clone()).unwrap_or_else(|| now.clone());
    conditions.retain(|old| old.type_ != ALL_EQUAL);
    conditions.push(StorageVersionCondition {
        type_: ALL_EQUAL.into(),
        status: truth.into(),
        reason: reason.into(),
        message: message.into(),
        observed_generation: object.metadata.generation,
        last_transition_time: Some(since),
    });
    Pruned::Status(status)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const THEN: &str = "2020-01-01T00:00:00Z";
    const NOW: &str = "2021-01-01T00:00:00Z";

    /// Servers named `dead` have no lease.
    fn pruned(entries: &[(&str, &str)], common: Option<&str>) -> Pruned {
        let entries: Vec<_> =
            entries.iter().map(|(id, to)| json!({"apiServerID": id, "encodingVersion": to})).collect();
        let status = if common.is_some() { "True" } else { "False" };
        let condition =
            json!({"type": ALL_EQUAL, "status": status, "reason": "", "message": "", "lastTransitionTime": THEN});
        let object = json!({"metadata": {"generation": 3}, "spec": {},
            "status": {"storageVersions": entries, "commonEncodingVersion": common, "conditions": [condition]}});
        prune(&serde_json::from_value(object).unwrap(), |id| id != "dead", &Time(NOW.parse().unwrap()))
    }

    fn status(pruned: Pruned) -> Value {
        let Pruned::Status(status) = pruned else { panic!("{pruned:?}") };
        json!(status)
    }

    #[test]
    fn only_the_last_departure_deletes() {
        assert_eq!(pruned(&[], None), Pruned::Untouched);
        assert_eq!(pruned(&[("a", "v1"), ("b", "v2")], None), Pruned::Untouched);
        assert_eq!(pruned(&[("dead", "v1")], Some("v1")), Pruned::Empty);
    }

    #[test]
    fn survivors_that_agree_set_the_common_version() {
        let condition = json!({"type": ALL_EQUAL, "status": "True", "reason": "CommonEncodingVersionSet",
            "message": "Common encoding version set", "observedGeneration": 3, "lastTransitionTime": NOW});
        let wanted = json!({"storageVersions": [{"apiServerID": "b", "encodingVersion": "v2"}],
            "commonEncodingVersion": "v2", "conditions": [condition]});
        assert_eq!(status(pruned(&[("dead", "v1"), ("b", "v2")], None)), wanted);
    }

    #[test]
    fn the_transition_time_moves_only_with_the_outcome() {
        for (entries, before, after, since) in [
            (&[("dead", "v1"), ("a", "v1")][..], Some("v1"), Some("v1"), THEN),
            (&[("dead", "v1"), ("a", "v2")], Some("v1"), Some("v2"), NOW),
            (&[("dead", "v1"), ("a", "v1"), ("b", "v2")], None, None, THEN),
        ] {
            let status = status(pruned(entries, before));
            assert_eq!(status["commonEncodingVersion"].as_str(), after);
            assert_eq!(status["conditions"][0]["lastTransitionTime"], since);
        }
    }
}
