//! An object's `managedFields`, reduced to what the manager owns.

use client::Call;
use model::{DecodeError, Decoded, Encoding, Format, Meta, Record};
use prost::Message;

use crate::MANAGER;

/// Whether the manager was the last to change the field with this name, such as `volumesAttached`, in an object.
pub async fn manages_field(get: Call, field: &str) -> client::Result<bool> {
    let key = format!("\"f:{field}\"");
    Ok(get.record::<StockFields>().await?.record.sets.iter().any(|set| set.contains(&key)))
}

#[derive(Debug, PartialEq)]
pub(crate) struct StockFields {
    pub(crate) meta: Meta,
    /// The `fieldsV1` of each of the manager's entries, as JSON.
    pub(crate) sets: Vec<String>,
}

impl Record for StockFields {
    const FORMAT: Format = Format::Metadata;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let sets = match encoding {
            Encoding::Protobuf => {
                let entries = Object::decode(bytes)?.metadata.managed_fields.into_iter();
                let stock = entries.filter(|entry| entry.manager == MANAGER);
                stock.map(|entry| String::from_utf8_lossy(&entry.fields.raw).into_owned()).collect()
            }
            Encoding::Json => {
                let object: serde_json::Value = serde_json::from_slice(bytes)?;
                let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
                entries.filter(|entry| entry["manager"] == MANAGER).map(|entry| entry["fieldsV1"].to_string()).collect()
            }
        };
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        Ok(Decoded { record: Self { meta, sets }, resource_version })
    }
}

#[derive(Message)]
struct Object {
    #[prost(message, required, tag = "1")]
    metadata: ObjectMeta,
}

#[derive(Message)]
struct ObjectMeta {
    #[prost(message, repeated, tag = "17")]
    managed_fields: Vec<ManagedFieldsEntry>,
}

#[derive(Message)]
struct ManagedFieldsEntry {
    #[prost(string, tag = "1")]
    manager: String,
    #[prost(message, required, tag = "7")]
    fields: FieldsV1,
}

#[derive(Message)]
struct FieldsV1 {
    #[prost(bytes = "vec", tag = "1")]
    raw: Vec<u8>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_keeps_only_the_managers_entries() {
        let entry = |manager, field: &str| json!({"manager": manager, "fieldsV1": {field: {}}});
        let object = json!({"metadata": {"managedFields": [entry("kubelet", "f:a"), entry(MANAGER, "f:b")]}});
        let fields = StockFields::decode(Encoding::Json, object.to_string().as_bytes()).unwrap().record;
        assert_eq!(fields.sets, [r#"{"f:b":{}}"#]);
    }
}
