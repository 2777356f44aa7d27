//! Moves an object's `managedFields` entries off a CRD's old versions.
//!
//! The server converts an object to the version of each entry whenever it is written. Once that version is removed,
//! every apply fails, and any other write erases all owners.

use model::{DecodeError, Encoding};
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// Which entries of a CRD's objects move, and where to.
#[derive(Debug)]
pub(super) struct Versions {
    /// The `apiVersion` that requests go through.
    pub(super) current: String,
    /// Every `apiVersion` that the CRD has.
    pub(super) defined: Vec<String>,
    /// A webhook converts objects, so fields may have other paths in other versions.
    pub(super) by_webhook: bool,
    /// Those whose entries stay.
    pub(super) kept: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Entry {
    manager: String,
    operation: String,
    api_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<jiff::Timestamp>,
    fields_type: String,
    fields_v1: Map<String, Value>,
    #[serde(skip_serializing_if = "String::is_empty")]
    subresource: String,
}

impl Entry {
    /// When the manager last wrote, if it owns the field at `path`.
    pub(super) fn time_if_owns(&self, [outer, inner]: [&str; 2]) -> Option<jiff::Timestamp> {
        self.fields_v1.get(outer)?.get(inner).and(self.time)
    }
}

impl Versions {
    fn is_old(&self, entry: &Entry) -> bool {
        entry.api_version != self.current && !self.kept.contains(&entry.api_version)
    }

    pub(super) fn has_old(&self, entries: &[Entry]) -> bool {
        entries.iter().any(|entry| self.is_old(entry))
    }

    /// Whether a write that leaves the entries alone also keeps them.
    pub(super) fn can_convert(&self, entries: &[Entry]) -> bool {
        entries.iter().all(|entry| self.defined.contains(&entry.api_version))
    }

    /// Why an old entry cannot move: it owns a field that `object`, in the current version, lacks.
    pub(super) fn obstacle(&self, entries: &[Entry], object: &Value) -> Option<String> {
        entries.iter().filter(|entry| self.by_webhook && self.is_old(entry)).find_map(|entry| {
            let (Entry { manager, api_version, .. }, current) = (entry, &self.current);
            let path = missing_field(&entry.fields_v1, object)?;
            Some(format!(
                "apply it as {current} or remove the managedFields entry of {manager:?}, \
                 which owns {path} in {api_version}"
            ))
        })
    }

    /// A JSON patch that moves the old entries, provided the object is still at `resource_version`.
    pub(super) fn patch(&self, entries: Vec<Entry>, resource_version: &str) -> String {
        let mut moved: Vec<Entry> = Vec::new();
        for mut entry in entries {
            if self.is_old(&entry) {
                entry.api_version.clone_from(&self.current);
            }
            // Of two entries with one identity, the server would keep only the last.
            let is_twin = |other: &&mut Entry| {
                (&other.manager, &other.operation, &other.api_version, &other.subresource)
                    == (&entry.manager, &entry.operation, &entry.api_version, &entry.subresource)
            };
            match moved.iter_mut().find(is_twin) {
                Some(twin) => {
                    twin.time = twin.time.max(entry.time);
                    unite(&mut twin.fields_v1, entry.fields_v1);
                }
                None => moved.push(entry),
            }
        }
        json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": resource_version},
            {"op": "replace", "path": "/metadata/managedFields", "value": moved},
        ])
        .to_string()
    }
}

fn unite(fields: &mut Map<String, Value>, more: Map<String, Value>) {
    for (key, more) in more {
        match (fields.get_mut(&key), more) {
            (Some(Value::Object(children)), Value::Object(more)) => {
                // An empty set owns the field itself. Beside children, that is spelt ".".
                if children.is_empty() != more.is_empty() {
                    children.insert(".".into(), json!({}));
                }
                unite(children, more);
            }
            (_, more) => drop(fields.insert(key, more)),
        }
    }
}

/// The path of the first of `fields` that `value` does not have.
fn missing_field(fields: &Map<String, Value>, value: &Value) -> Option<String> {
    fields.iter().find_map(|(key, children)| {
        let (kind, name) = key.split_once(':')?;
        let (wanted, mut items) = (serde_json::from_str::<Value>(name).ok(), value.as_array().into_iter().flatten());
        let has_keys = |item: &&Value| {
            wanted.iter().filter_map(Value::as_object).flatten().all(|(key, value)| item.get(key) == Some(value))
        };
        let found = match kind {
            "f" => value.get(name),
            "k" => items.find(has_keys),
            "v" => items.find(|item| Some(*item) == wanted.as_ref()),
            _ => name.parse().ok().and_then(|index| items.nth(index)),
        };
        let rest = match found {
            Some(found) => missing_field(children.as_object()?, found)?,
            None => String::new(),
        };
        Some(if kind == "f" { format!(".{name}{rest}") } else { format!("[{name}]{rest}") })
    })
}

pub(super) fn of_json(object: &Value) -> Result<Vec<Entry>, DecodeError> {
    Ok(Option::deserialize(&object["metadata"]["managedFields"])?.unwrap_or_default())
}

/// The entries of an object, or of its metadata alone.
pub(super) fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Vec<Entry>, DecodeError> {
    if encoding == Encoding::Json {
        return of_json(&serde_json::from_slice(bytes)?);
    }
    let entry = |wire::Entry { manager, operation, api_version, time, fields_type, fields, subresource }| {
        let time = time.and_then(|time| jiff::Timestamp::from_second(time.seconds).ok());
        let fields_v1 = fields.map(|fields| serde_json::from_slice(&fields.json)).transpose()?.unwrap_or_default();
        Ok(Entry { manager, operation, api_version, time, fields_type, fields_v1, subresource })
    };
    wire::Object::decode(bytes)?.metadata.entries.into_iter().map(entry).collect()
}

mod wire {
    use prost::Message;

    #[derive(Message)]
    pub(super) struct Object {
        #[prost(message, required, tag = "1")]
        pub(super) metadata: Metadata,
    }

    #[derive(Message)]
    pub(super) struct Metadata {
        #[prost(message, repeated, tag = "17")]
        pub(super) entries: Vec<Entry>,
    }

    #[derive(Message)]
    pub(super) struct Entry {
        #[prost(string, tag = "1")]
        pub(super) manager: String,
        #[prost(string, tag = "2")]
        pub(super) operation: String,
        #[prost(string, tag = "3")]
        pub(super) api_version: String,
        #[prost(message, optional, tag = "4")]
        pub(super) time: Option<model::Time>,
        #[prost(string, tag = "6")]
        pub(super) fields_type: String,
        #[prost(message, optional, tag = "7")]
        pub(super) fields: Option<Fields>,
        #[prost(string, tag = "8")]
        pub(super) subresource: String,
    }

    #[derive(Message)]
    pub(super) struct Fields {
        #[prost(bytes = "vec", tag = "1")]
        pub(super) json: Vec<u8>,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn versions() -> Versions {
        Versions { current: "g/v2".into(), defined: Vec::new(), by_webhook: true, kept: vec!["g/v3".into()] }
    }

    fn entry(manager: &str, version: &str, year: u32, spec: Value) -> Entry {
        let entry = json!({"manager": manager, "operation": "Update", "apiVersion": version, "fieldsType": "FieldsV1",
            "time": format!("{year}-01-01T00:00:00Z"), "fieldsV1": {"f:spec": spec}});
        serde_json::from_value(entry).unwrap()
    }

    #[test]
    fn a_manager_with_entries_in_two_versions_keeps_the_fields_of_both() {
        let entries = vec![
            entry("a", "g/v1", 2021, json!({"f:map": {}, "f:old": {}})),
            entry("a", "g/v2", 2020, json!({"f:map": {"f:key": {}}})),
            entry("b", "g/v3", 2020, json!({"f:new": {}})),
        ];
        let united = entry("a", "g/v2", 2021, json!({"f:map": {".": {}, "f:key": {}}, "f:old": {}}));
        let patch: Value = serde_json::from_str(&versions().patch(entries.clone(), "7")).unwrap();
        assert_eq!(patch[1]["value"], json!([united, entries[2]]));
    }

    #[test]
    fn a_field_that_conversion_moved_is_named() {
        let object = json!({"spec": {"ports": [{"port": 80, "name": "web"}], "tags": ["a"]}});
        let obstacle = |version, spec| versions().obstacle(&[entry("helm", version, 2020, spec)], &object);
        let present = json!({".": {}, "f:ports": {r#"k:{"port":80}"#: {"f:name": {}}}, "f:tags": {r#"v:"a""#: {}}});
        assert_eq!(obstacle("g/v1", present), None);
        assert_eq!(obstacle("g/v3", json!({"f:size": {}})), None);
        for (spec, path) in [
            (json!({"f:size": {}}), ".spec.size"),
            (json!({"f:ports": {r#"k:{"port":80}"#: {"f:host": {}}}}), r#".spec.ports[{"port":80}].host"#),
            (json!({"f:tags": {r#"v:"b""#: {}}}), r#".spec.tags["b"]"#),
        ] {
            let message = obstacle("g/v1", spec).unwrap();
            assert!(message.ends_with(&format!(r#""helm", which owns {path} in g/v1"#)), "{message}");
        }
    }
}
