//! Whether a ReplicaSet has a Deployment's template.

use model::{Labels, PodTemplate, Quantity};
use serde_json::Value;

pub(super) const HASH_LABEL: &str = "pod-template-hash";

/// The fields of a pod's spec that hold a quantity, or a map of them.
const QUANTITIES: [&str; 5] = ["requests", "limits", "overhead", "sizeLimit", "divisor"];

/// Cheap, and enough for a ReplicaSet that was made from this very template.
pub(super) fn is_same_template(a: &PodTemplate, b: &PodTemplate) -> bool {
    let labels = |labels| Vec::from_iter(Labels::iter(labels).filter(|(key, _)| **key != HASH_LABEL));
    a.spec == b.spec && a.metadata == b.metadata && labels(&a.labels) == labels(&b.labels)
}

/// The template of a whole object, without the hash.
pub(super) fn take_template(object: &mut Value) -> Value {
    let mut template = object["spec"]["template"].take();
    template["metadata"]["labels"].as_object_mut().map(|labels| labels.remove(HASH_LABEL));
    template
}

/// Quantities count by value, so `1Gi` is `1073741824`.
pub(super) fn means_the_same(a: &Value, b: &Value) -> bool {
    a["metadata"] == b["metadata"] && is_equal(&a["spec"], &b["spec"], false)
}

fn is_equal(a: &Value, b: &Value, is_quantity: bool) -> bool {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => {
            let has = |(key, a): (&String, _)| {
                b.get(key).is_some_and(|b| is_equal(a, b, is_quantity || QUANTITIES.contains(&&**key)))
            };
            a.len() == b.len() && a.iter().all(has)
        }
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_equal(a, b, false)),
        (Value::String(a), Value::String(b)) if is_quantity && a != b => {
            a.parse::<Quantity>().is_ok_and(|a| b.parse() == Ok(a))
        }
        _ => a == b,
    }
}
