//! Finds the owners that are too young to have dependents in a CRD with no served version.
//!
//! Such a CRD can stay for years, and recording every orphan deletion against it would fill the ledger. Nothing can write
//! its objects, so none refers to an owner that was created later.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::time::Duration;

use controller::Path;
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use serde_json::Value;

use super::Cx;
use crate::catalog::Address;
use crate::defined::CRDS;
use crate::graph::ObjectId;
use crate::ledger::{Ledger, Scope};

/// In seconds. Covers an API server that is late to see the CRD change, and differences between the servers' clocks.
const MARGIN: i64 = 3600;
/// For the reads of the CRDs, and again for those of the owners.
const TIMEOUT: Duration = Duration::from_secs(5);
const READS_AT_ONCE: usize = 16;

/// An entry for each owner in each unread scope, except where the owner is known to be too young.
pub(super) async fn needed_entries(cx: &Cx, unread: &BTreeSet<Scope>, owners: &[(ObjectId, Address)]) -> Ledger {
    let is_omitted = |scope: &&Scope| !owners.is_empty() && cx.state(|state| state.builder.is_omitted_crd(scope));
    let crds =
        unread.iter().filter(is_omitted).map(|it| (Path::from(CRDS).name(&it.to_string()), it.clone())).collect();
    let closed = read_all(cx, crds, |_, crd| closed_at(crd)).await;
    let paths =
        owners.iter().filter(|_| !closed.is_empty()).map(|(id, address)| (address.path(), id.clone())).collect();
    let created = read_all(cx, paths, created_at).await;

    let is_too_young =
        |scope, id| created.get(id).zip(closed.get(scope)).is_some_and(|(created, closed)| created > closed);
    let pairs = unread.iter().flat_map(|scope| owners.iter().map(move |(id, _)| (scope, id)));
    pairs.filter(|&(scope, id)| !is_too_young(scope, id)).map(|(scope, id)| (scope.clone(), id.uid.clone())).collect()
}

/// Leaves out whatever cannot be read in time.
async fn read_all<K: Eq + Hash>(
    cx: &Cx,
    paths: Vec<(Path, K)>,
    time: fn(&K, &Value) -> Option<i64>,
) -> HashMap<K, i64> {
    let reads = stream::iter(paths).map(|(path, key)| async move {
        let object = cx.get(&path).json::<Value>().await.ok()?;
        time(&key, &object).map(|time| (key, time))
    });
    let answers = reads.buffer_unordered(READS_AT_ONCE).take_until(tokio::time::sleep(TIMEOUT));
    answers.filter_map(std::future::ready).collect().await
}

fn metadata(object: &Value) -> Option<ObjectMeta> {
    serde_json::from_value(object["metadata"].clone()).ok()
}

fn created_at(owner: &ObjectId, object: &Value) -> Option<i64> {
    let metadata = metadata(object).filter(|metadata| metadata.uid == Some(owner.uid.to_string()))?;
    Some(metadata.creation_timestamp?.0.as_second())
}

/// A time after which no object of this CRD has been written. Whoever last changed `spec.versions` manages that field.
fn closed_at(crd: &Value) -> Option<i64> {
    if crd["spec"]["versions"].as_array()?.iter().any(|version| version["served"] != false) {
        return None;
    }
    let ObjectMeta { creation_timestamp, managed_fields, .. } = metadata(crd)?;
    let has_versions = |entry: &ManagedFieldsEntry| {
        entry.fields_v1.as_ref().is_some_and(|set| set.0["f:spec"]["f:versions"].is_object())
    };
    let times: Option<Vec<_>> = managed_fields?.into_iter().filter(has_versions).map(|entry| entry.time).collect();
    Some(times?.into_iter().max()?.max(creation_timestamp?).0.as_second() + MARGIN)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn hour(hour: u8) -> Value {
        format!("1970-01-01T{hour:02}:00:00Z").into()
    }

    #[test]
    fn a_crd_is_closed_an_hour_after_its_versions_are_known_to_have_last_changed() {
        let entry = |field: &str, time| json!({"time": time, "fieldsV1": {"f:spec": {field: {}}}});
        let versions = |time| entry("f:versions", time);
        for (served, entries, expected) in [
            (false, vec![versions(hour(5)), versions(hour(3)), entry("f:names", hour(9))], Some(6)),
            (false, vec![versions(hour(1))], Some(3)),
            (true, vec![versions(hour(5))], None),
            (false, vec![versions(hour(5)), versions(Value::Null)], None),
            (false, vec![entry("f:names", hour(5))], None),
        ] {
            let metadata = json!({"creationTimestamp": hour(2), "managedFields": entries});
            let crd = json!({"metadata": metadata, "spec": {"versions": [{"served": false}, {"served": served}]}});
            assert_eq!(closed_at(&crd), expected.map(|hour| hour * 3600), "{crd}");
        }
    }

    #[test]
    fn a_namesake_does_not_give_an_owner_its_age() {
        let object = json!({"metadata": {"uid": "a", "creationTimestamp": hour(1)}});
        assert_eq!(["a", "b"].map(|uid| created_at(&uid.into(), &object)), [Some(3600), None]);
    }
}
