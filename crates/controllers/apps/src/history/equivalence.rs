//! Whether two revisions mean the same template, though different releases wrote them.
//!
//! The defaults are those of `pkg/apis/core/v1/defaults.go`.

use model::RevisionData;
use serde_json::{Map, Value};

/// Whether the two differ only in their encoding, in nulls and in known defaults.
pub(super) fn means_the_same(a: &RevisionData, b: &RevisionData) -> bool {
    a == b || normalized(a).is_some_and(|a| Some(a) == normalized(b))
}

/// Whether two pod templates differ only in nulls and in known defaults.
pub fn templates_mean_the_same(mut a: Value, mut b: Value) -> bool {
    normalize("", &mut a);
    normalize("", &mut b);
    a == b
}

/// Whether `newer` has all that `older` has, and at most more fields.
pub(super) fn only_adds_fields(older: &RevisionData, newer: &RevisionData) -> bool {
    normalized(older).zip(normalized(newer)).is_some_and(|(older, newer)| is_within(&older, &newer))
}

fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(part), Value::Object(whole)) => {
            part.iter().all(|(key, part)| whole.get(key).is_some_and(|whole| is_within(part, whole)))
        }
        (Value::Array(part), Value::Array(whole)) => {
            part.len() == whole.len() && part.iter().zip(whole).all(|(part, whole)| is_within(part, whole))
        }
        _ => part == whole,
    }
}

fn normalized(data: &RevisionData) -> Option<Value> {
    let mut template = Value::Object(data.template()?);
    normalize("", &mut template);
    Some(template)
}

/// `name` is that of the field that holds `value`, or the list that it is in.
fn normalize(name: &str, value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(name, value)| normalize(name, value));
            let is_implied = |(field, value): &(&String, &Value)| is_default(name, fields, field, value);
            let implied: Vec<_> = fields.iter().filter(is_implied).map(|(field, _)| field.clone()).collect();
            fields.retain(|field, _| !implied.contains(field));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| normalize(name, item)),
        // A StatefulSet's revision has been through floating point.
        Value::Number(number) => *value = number.as_f64().into(),
        _ => {}
    }
}

fn is_default(parent: &str, siblings: &Map<String, Value>, field: &str, value: &Value) -> bool {
    let is_empty = value.as_object().is_some_and(Map::is_empty);
    let sibling = |name| siblings.get(name).and_then(Value::as_str).unwrap_or_default();
    match (parent, field) {
        _ if value.is_null() => true,
        (_, "metadata" | "resources") | ("spec", "securityContext") => is_empty,
        ("spec", "dnsPolicy") => value == "ClusterFirst",
        ("spec", "restartPolicy") => value == "Always",
        ("spec", "schedulerName") => value == "default-scheduler",
        ("spec", "serviceAccount") => value == sibling("serviceAccountName"),
        ("spec", "terminationGracePeriodSeconds") => *value == 30.0,
        ("spec", "volumeMode") => value == "Filesystem",
        ("containers" | "initContainers", "imagePullPolicy") => value == pull_policy(sibling("image")),
        ("containers" | "initContainers", "terminationMessagePath") => value == "/dev/termination-log",
        ("containers" | "initContainers", "terminationMessagePolicy") => value == "File",
        ("livenessProbe" | "readinessProbe" | "startupProbe", _) => match field {
            "timeoutSeconds" | "successThreshold" => *value == 1.0,
            "failureThreshold" => *value == 3.0,
            "periodSeconds" => *value == 10.0,
            _ => false,
        },
        ("ports", "protocol") => value == "TCP",
        ("httpGet", "path") => value == "/",
        ("httpGet", "scheme") => value == "HTTP",
        ("grpc", "service") | ("hostPath", "type") => value == "",
        ("fieldRef", "apiVersion") => value == "v1",
        ("fileKeyRef", "optional") => *value == false,
        ("resourceFieldRef", "divisor") => value == "0",
        ("image", "pullPolicy") => value == pull_policy(sibling("reference")),
        ("configMap" | "downwardAPI" | "projected" | "secret", "defaultMode") => *value == f64::from(0o644),
        ("serviceAccountToken", "expirationSeconds") => *value == 3600.0,
        _ => false,
    }
}

fn pull_policy(image: &str) -> &'static str {
    let (name, has_digest) = image.split_once('@').map_or((image, false), |(name, _)| (name, true));
    match name.rsplit_once(':').map(|(_, tag)| tag).filter(|tag| !tag.contains('/')) {
        Some("latest") => "Always",
        None if !has_digest => "Always",
        _ => "IfNotPresent",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with_container(container: Value) -> RevisionData {
        json!({"spec": {"template": {"spec": {"containers": [container]}}}}).to_string().into_bytes().into()
    }

    #[test]
    fn a_default_changes_nothing_and_any_other_value_does() {
        let probe = |period| json!({"httpGet": {"scheme": "HTTP"}, "periodSeconds": period});
        let bare = with_container(json!({"image": "host:5000/app", "readinessProbe": {"httpGet": {}}}));
        for (policy, period, is_same) in [("Always", 10, true), ("IfNotPresent", 10, false), ("Always", 5, false)] {
            let container = json!({
                "image": "host:5000/app", "imagePullPolicy": policy, "readinessProbe": probe(period), "resources": {},
            });
            assert_eq!(means_the_same(&bare, &with_container(container)), is_same, "{policy} {period}");
        }
    }

    #[test]
    fn data_that_is_no_template_equals_no_other() {
        assert!(!means_the_same(&b"[1]".to_vec().into(), &b"{".to_vec().into()));
    }
}
