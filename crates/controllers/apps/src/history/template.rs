//! A revision's template, opened to make pods from.

use model::{Encoded, Encoding, NewMetadata, Owner, RevisionData};
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct NewPod {
    pub(crate) metadata: NewMetadata,
    pub(crate) spec: Map<String, Value>,
}

impl NewPod {
    /// Data that holds no template gives an empty pod, which the server refuses.
    pub(crate) fn new(owner: &impl Owner, data: &RevisionData) -> Self {
        let mut pod =
            data.template().and_then(|template| Self::deserialize(Value::from(template)).ok()).unwrap_or_default();
        pod.metadata.name.clear();
        pod.metadata.generate_name = NewMetadata::name_prefix(&owner.meta().name);
        pod.metadata.owner_references = vec![(&owner.controller_reference()).into()];
        pod
    }

    pub(crate) fn label(&mut self, key: &str, value: impl ToString) {
        self.metadata.labels.insert(key.into(), value.to_string());
    }

    /// Changes a list in the spec, which is left out if it ends up empty.
    pub(crate) fn edit_list(&mut self, field: &str, edit: impl FnOnce(&mut Vec<Value>)) {
        let mut items = if let Some(Value::Array(items)) = self.spec.remove(field) { items } else { Vec::new() };
        edit(&mut items);
        if !items.is_empty() {
            self.spec.insert(field.into(), items.into());
        }
    }

    pub(crate) fn encode(self) -> Encoded {
        self.metadata.with_spec(["v1", "Pod"], Encoding::Json, Value::from(self.spec).to_string().into_bytes())
    }
}

/// Sets a nested field, and makes the objects on the way to it.
pub(crate) fn set_field(object: &mut Map<String, Value>, path: &[&str], value: Value) {
    let Some((field, rest)) = path.split_first() else { return };
    let value = if rest.is_empty() {
        value
    } else {
        let mut inner = if let Some(Value::Object(inner)) = object.remove(*field) { inner } else { Map::new() };
        set_field(&mut inner, rest, value);
        inner.into()
    };
    object.insert(field.to_string(), value);
}
