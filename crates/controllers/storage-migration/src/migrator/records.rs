//! What the controller keeps of migrations and CRDs, and whose turn it is.

use std::collections::HashSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use model::{DecodeError, Decoded, Encoding, Format, Meta, Record, Uid};
use prost::Message;
use serde::Deserialize;
use serde_json::Value;

use super::conditions;
use crate::names::Target;

/// A StorageVersionMigration in any API version.
#[derive(Deserialize)]
pub(super) struct Document {
    pub(super) metadata: ObjectMeta,
    spec: Spec,
    #[serde(default)]
    pub(super) status: Status,
}

#[derive(Deserialize)]
struct Spec {
    resource: Subject,
}

#[derive(Deserialize)]
struct Subject {
    #[serde(default)]
    group: String,
    version: Option<String>,
    resource: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub(super) conditions: Vec<Value>,
    pub(super) resource_version: String,
}

/// What does not change while a migration runs, so that its progress wakes no one.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Request {
    pub(super) meta: Meta,
    pub(super) target: Target,
    pub(super) created: jiff::Timestamp,
    /// Whether it succeeded, once it has finished.
    pub(super) result: Option<bool>,
}

impl Record for Request {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(_: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Document { metadata, spec, status } = serde_json::from_slice(bytes)?;
        let Subject { group, version, resource } = spec.resource;
        let record = Self {
            meta: Meta::from(&metadata),
            target: Target { group, plural: resource, version },
            created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            result: conditions::result(&status.conditions),
        };
        Ok(Decoded { record, resource_version: metadata.resource_version.unwrap_or_default().into() })
    }
}

/// One unfinished migration for each resource: the one that is running, or else the oldest.
pub(super) fn in_turn<'a>(
    requests: impl Iterator<Item = &'a Request>,
    is_running: impl Fn(&Uid) -> bool,
) -> Vec<&'a Request> {
    let mut waiting: Vec<_> = requests.filter(|request| request.result.is_none() && !request.meta.deleting).collect();
    waiting.sort_by_key(|request| (!is_running(&request.meta.uid), request.created, &request.meta.name));
    let mut taken = HashSet::new();
    waiting.retain(|request| taken.insert((&request.target.group, &request.target.plural)));
    waiting
}

/// A CRD's metadata alone. Its storage version cannot change without its generation.
#[derive(Debug, PartialEq)]
pub(super) struct CrdGeneration {
    pub(super) meta: Meta,
    pub(super) generation: i64,
}

impl Record for CrdGeneration {
    const FORMAT: Format = Format::Metadata;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        #[derive(Message, Deserialize)]
        struct Object {
            #[prost(message, required, tag = "1")]
            metadata: Metadata,
        }
        #[derive(Message, Deserialize)]
        struct Metadata {
            #[prost(int64, tag = "7")]
            generation: i64,
        }
        let Object { metadata: Metadata { generation } } = match encoding {
            Encoding::Protobuf => Object::decode(bytes)?,
            Encoding::Json => serde_json::from_slice(bytes)?,
        };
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
        let requests = [
            ("done", "secrets", 2020, "Failed"),
            ("young", "secrets", 2022, "Running"),
            ("b", "secrets", 2021, "Running"),
            ("a", "secrets", 2021, "Running"),
            ("other", "pods", 2023, "Running"),
        ]
        .map(|(name, resource, year, condition)| {
            let metadata = json!({"name": name, "uid": name, "creationTimestamp": format!("{year}-01-01T00:00:00Z")});
            let object = json!({"metadata": metadata, "spec": {"resource": {"resource": resource}},
                "status": {"conditions": [{"type": condition, "status": "True"}]}});
            Request::decode(Encoding::Json, object.to_string().as_bytes()).unwrap().record
        });
        let turns = |running: &str| -> Vec<_> {
            let turns = in_turn(requests.iter(), |uid| *uid == running.into());
            turns.into_iter().map(|request| request.meta.name.as_str()).collect()
        };
        assert_eq!(turns("done"), ["a", "other"]);
        assert_eq!(turns("young"), ["young", "other"]);
    }
}
