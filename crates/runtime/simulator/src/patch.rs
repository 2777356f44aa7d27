//! Merge patches, and the part of strategic merge patches that controllers use.

use serde_json::{Map, Value};

/// The lists that a strategic patch merges, with the field that identifies an item.
const MERGE_KEYS: [(&str, &str); 2] = [("ownerReferences", "uid"), ("conditions", "type")];

pub(crate) fn apply(target: &mut Value, patch: Value, is_strategic: bool) {
    let Value::Object(patch) = patch else { return *target = patch };
    let mut fields = if let Value::Object(fields) = target.take() { fields } else { Map::new() };
    for (name, value) in patch {
        if is_strategic && matches!(&*name, "finalizers" | "$deleteFromPrimitiveList/finalizers") && value.is_array() {
            change_finalizers(&mut fields, &value, name == "finalizers");
            continue;
        }
        let mut field = fields.remove(&name).unwrap_or_default();
        match (MERGE_KEYS.iter().find(|(list, _)| is_strategic && *list == name), value) {
            (Some((_, key)), Value::Array(items)) => field = merge_items(field, items, key),
            (_, value) => apply(&mut field, value, is_strategic),
        }
        if !field.is_null() {
            fields.insert(name, field);
        }
    }
    *target = fields.into();
}

/// A strategic patch treats them as a set.
fn change_finalizers(metadata: &mut Map<String, Value>, named: &Value, is_addition: bool) {
    let (held, named) = (metadata.remove("finalizers").unwrap_or_default(), named.as_array().into_iter().flatten());
    let kept = held.as_array().into_iter().flatten().filter(|held| named.clone().all(|named| named != *held));
    let finalizers: Vec<_> = named.clone().filter(|_| is_addition).chain(kept).cloned().collect();
    if !finalizers.is_empty() {
        metadata.insert("finalizers".into(), finalizers.into());
    }
}

/// The server leaves out an empty list.
fn merge_items(list: Value, patches: Vec<Value>, key: &str) -> Value {
    let mut items = if let Value::Array(items) = list { items } else { Vec::new() };
    for patch in patches {
        match items.iter_mut().find(|item| item[key] == patch[key]) {
            _ if patch["$patch"] == "delete" => items.retain(|item| item[key] != patch[key]),
            Some(item) => apply(item, patch, true),
            None => items.insert(0, patch),
        }
    }
    if items.is_empty() { Value::Null } else { items.into() }
}
