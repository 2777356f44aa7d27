//! What the controller keeps of migrations and CRDs, and whose turn it is.

use std::sync::Arc;

use controller::ObjectKey;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use model::{DecodeError, Decoded, Encoding, Format, Kind, Meta, Metadata, Name, Record, Resource, Text, Uid};
use serde::Deserialize;
use serde_json::Value;

use super::conditions;
use crate::engine::crd::CRDS;
use crate::names::Target;

/// Status has no room for progress in any API version, and `spec.continueToken` exists only in one.
pub(super) const PROGRESS: &str = "sternpost/migration-progress";
/// The API servers that an operator has checked by other means.
pub(super) const VOUCH_FOR: &str = "sternpost/vouch-for";

/// A StorageVersionMigration in any API version.
#[derive(Debug, PartialEq)]
pub(super) struct MigrationRecord {
    pub(super) meta: Meta,
    pub(super) resource_version: Name,
    pub(super) target: Target,
    pub(super) created: jiff::Timestamp,
    pub(super) vouched_for: Vec<String>,
    pub(super) progress: Option<String>,
    pub(super) conditions: Vec<Value>,
    /// `status.resourceVersion` is set, which can be done only once.
    pub(super) has_listed: bool,
}

impl MigrationRecord {
    /// Its key in the workqueue, such as `secrets` or `deployments.apps`.
    pub(super) fn resource(&self) -> ObjectKey {
        ObjectKey { namespace: Text::default(), name: self.target.to_string().into() }
    }

    /// Whether it succeeded, and the message, once it has finished.
    pub(super) fn result(&self) -> Option<(bool, &str)> {
        conditions::result(&self.conditions)
    }

    pub(super) fn is_pending(&self) -> bool {
        self.result().is_none() && !self.meta.deleting
    }
}

impl Kind for MigrationRecord {
    const RESOURCE: Resource =
        Resource { group: "storagemigration.k8s.io", version: "v1", plural: "storageversionmigrations" };
}

impl Record for MigrationRecord {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(_: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let object: Value = serde_json::from_slice(bytes)?;
        let (metadata, status) = (ObjectMeta::deserialize(&object["metadata"])?, &object["status"]);
        let [group, plural, version] =
            ["group", "resource", "version"].map(|field| object["spec"]["resource"][field].as_str().map(str::to_owned));
        let (meta, mut annotations) = (Meta::from(&metadata), metadata.annotations.unwrap_or_default());
        let vouched_for = annotations.get(VOUCH_FOR).into_iter().flat_map(|hosts| hosts.split(','));
        let record = Self {
            meta,
            resource_version: metadata.resource_version.unwrap_or_default().into(),
            target: Target { group: group.unwrap_or_default(), plural: plural.unwrap_or_default(), version },
            created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            vouched_for: vouched_for.map(|host| host.trim().to_owned()).collect(),
            progress: annotations.remove(PROGRESS),
            conditions: status["conditions"].as_array().cloned().unwrap_or_default(),
            has_listed: status["resourceVersion"].as_str().is_some_and(|version| !version.is_empty()),
        };
        Ok(Decoded { resource_version: record.resource_version.clone(), record })
    }
}

/// Of one resource's migrations, the one that is running, or else the oldest.
pub(super) fn in_turn(pending: Vec<Arc<MigrationRecord>>, running: Option<&Uid>) -> Option<Arc<MigrationRecord>> {
    pending.into_iter().min_by_key(|it| (Some(&it.meta.uid) != running, it.created, it.meta.name.clone()))
}

/// A CRD's metadata alone. Its storage version cannot change without its generation.
#[derive(Debug, PartialEq)]
pub(super) struct CrdGeneration {
    pub(super) meta: Meta,
    pub(super) generation: i64,
}

impl Kind for CrdGeneration {
    const RESOURCE: Resource = CRDS;
}

impl Record for CrdGeneration {
    const FORMAT: Format = Format::Metadata;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let generation = Metadata::of_object(encoding, bytes)?.generation;
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        Ok(Decoded { record: Self { meta, generation }, resource_version })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn migrations_of_one_resource_take_turns_oldest_first() {
        let pending = [("young", 2022), ("b", 2021), ("a", 2021)].map(|(name, year)| {
            let metadata = json!({"name": name, "uid": name, "creationTimestamp": format!("{year}-01-01T00:00:00Z")});
            let object = json!({"metadata": metadata, "spec": {"resource": {"resource": "secrets"}}});
            Arc::new(MigrationRecord::decode(Encoding::Json, object.to_string().as_bytes()).unwrap().record)
        });
        let turn = |running: &str| in_turn(pending.to_vec(), Some(&running.into())).unwrap().meta.name.clone();
        assert_eq!([turn("done"), turn("young")], ["a", "young"]);
    }
}
