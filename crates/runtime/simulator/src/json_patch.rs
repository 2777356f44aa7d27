//! The part of JSON patches (RFC 6902) that controllers use: testing or setting a field, appending an item, and removing
//! either.

use serde_json::Value;

use crate::Refusal;

pub(crate) fn apply(object: &mut Value, operations: &[Value]) -> Result<(), Refusal> {
    operations.iter().try_for_each(|operation| {
        apply_one(object, operation).ok_or_else(|| Refusal::new(422, "Invalid", format!("cannot apply {operation}")))
    })
}

fn apply_one(object: &mut Value, operation: &Value) -> Option<()> {
    if operation["op"] == "test" {
        let found = object.pointer(operation["path"].as_str()?).unwrap_or(&Value::Null);
        return (*found == operation["value"]).then_some(());
    }
    let (parent, name) = operation["path"].as_str()?.rsplit_once('/')?;
    let name = name.replace("~1", "/").replace("~0", "~");
    match (operation["op"].as_str()?, object.pointer_mut(parent)?) {
        ("add", Value::Object(fields)) => drop(fields.insert(name, operation["value"].clone())),
        ("add", Value::Array(items)) if name == "-" => items.push(operation["value"].clone()),
        ("remove", Value::Object(fields)) => drop(fields.remove(&name)?),
        ("remove", Value::Array(items)) => drop(items.remove(name.parse().ok().filter(|at| *at < items.len())?)),
        _ => return None,
    }
    Some(())
}
