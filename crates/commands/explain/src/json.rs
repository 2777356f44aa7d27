//! Reads and changes objects of any shape without panicking.

use model::Quantity;
use serde_json::{Map, Value};

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or_default()
}

pub(crate) fn quantity(value: &Value) -> Option<Quantity> {
    value.as_str()?.trim().parse().ok()
}

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn items_mut<'a>(value: &'a mut Value, pointer: &str) -> &'a mut [Value] {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// A field to change. Whatever holds it becomes a mapping.
pub(crate) fn field<'a>(value: &'a mut Value, name: &str) -> &'a mut Value {
    if !value.is_object() {
        *value = Map::new().into();
    }
    &mut value[name]
}

/// Applies a JSON merge patch.
pub(crate) fn merge(target: &mut Value, patch: Value) {
    let Value::Object(patch) = patch else { return *target = patch };
    let mut fields = if let Value::Object(fields) = target.take() { fields } else { Map::new() };
    for (name, change) in patch {
        if change.is_null() {
            fields.remove(&name);
        } else {
            merge(fields.entry(name).or_insert(Value::Null), change);
        }
    }
    *target = fields.into();
}

/// Sets the fields, at any depth, that the target lacks.
pub(crate) fn fill(target: &mut Value, defaults: &Value) {
    if target.is_null() && !defaults.is_null() {
        *target = if defaults.is_object() { Map::new().into() } else { defaults.clone() };
    }
    if let Some(fields) = target.as_object_mut() {
        for (name, default) in entries(defaults).filter(|(_, default)| !default.is_null()) {
            fill(fields.entry(name).or_insert(Value::Null), default);
        }
    }
}

pub(crate) fn push(holder: &mut Value, list: &str, item: Value) {
    match field(holder, list) {
        Value::Array(items) => items.push(item),
        other => *other = vec![item].into(),
    }
}

/// The containers of a pod's spec, after its init containers.
pub(crate) fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    items(&spec["initContainers"]).iter().chain(items(&spec["containers"]))
}

/// The owner reference of an object's controller.
pub(crate) fn controller(object: &Value) -> Option<&Value> {
    items(&object["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true)
}

/// The condition of this type, if it has this status.
pub(crate) fn condition<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).iter().find(|it| it["type"] == kind && it["status"] == status)
}
