//! Finds the mistakes in a manifest's fields.

use anyhow::{Result, anyhow, bail};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// The names to offer for a field that does not exist.
const PLACEMENT_FIELDS: &str = "affinity containers cpu effect hostNetwork hostPort initContainers key labelSelector \
    labels limits matchExpressions matchLabels maxSkew minDomains namespace nodeAffinity nodeName nodeSelector \
    nodeSelectorTerms operator parallelism podAffinity podAffinityTerm podAntiAffinity ports \
    preferredDuringSchedulingIgnoredDuringExecution priorityClassName replicas requests \
    requiredDuringSchedulingIgnoredDuringExecution resources runtimeClassName schedulerName selector spec template \
    tolerations topologyKey topologySpreadConstraints value values volumeClaimTemplates volumes weight whenUnsatisfiable";

/// The values that a field of a list's item takes, by the end of its path. A typo in one would change the answer.
const CHOICES: [(&str, &str); 5] = [
    ("].effect", "NoSchedule, PreferNoSchedule, NoExecute"),
    ("].operator", "Equal, Exists, DoesNotExist, In, NotIn, Gt, Lt"),
    ("].whenUnsatisfiable", "DoNotSchedule, ScheduleAnyway"),
    ("].nodeAffinityPolicy", "Honor, Ignore"),
    ("].nodeTaintsPolicy", "Honor, Ignore"),
];

/// The least and the most of a number, by the end of its path.
const RANGES: [(&str, i32, i32); 6] = [
    ("].maxSkew", 1, i32::MAX),
    ("].minDomains", 1, i32::MAX),
    ("].weight", 1, 100),
    ("].containerPort", 1, 65535),
    ("].hostPort", 0, 65535),
    (".ordinals.start", 0, i32::MAX),
];

/// Text that cannot be empty, by the end of its path.
const REQUIRED: [&str; 3] = ["].topologyKey", "].podAffinityTerm.topologyKey", "].whenUnsatisfiable"];

/// Fails on a value that the API server would refuse, and warns of fields that Kubernetes does not have.
pub(super) fn check<K: DeserializeOwned + Serialize>(object: &Value, warn: &mut dyn FnMut(String)) -> Result<()> {
    let typed: K = serde_path_to_error::deserialize(object).map_err(|error| anyhow!("{error}"))?;
    let understood = serde_json::to_value(typed)?;
    check_fields(object, &understood, "", warn)?;
    check_bounds(&understood["spec"], "spec")
}

/// Works on what was understood, where a required field that was left out is zero or empty.
fn check_bounds(value: &Value, path: &str) -> Result<()> {
    match value {
        Value::Array(items) => {
            items.iter().enumerate().try_for_each(|(at, item)| check_bounds(item, &format!("{path}[{at}]")))
        }
        Value::Object(fields) => {
            fields.iter().try_for_each(|(key, field)| check_bounds(field, &format!("{path}.{key}")))
        }
        Value::String(text) if text.is_empty() && REQUIRED.iter().any(|end| path.ends_with(end)) => {
            bail!("{path} is required")
        }
        _ => match (value.as_i64(), RANGES.iter().find(|(end, ..)| path.ends_with(end))) {
            (Some(number), Some(&(_, least, _))) if number < least.into() => bail!("{path} must be at least {least}"),
            (Some(number), Some(&(.., most))) if number > most.into() => bail!("{path} must be at most {most}"),
            _ => Ok(()),
        },
    }
}

fn check_fields(given: &Value, understood: &Value, path: &str, warn: &mut dyn FnMut(String)) -> Result<()> {
    let is_amount = path.ends_with(".requests") || path.ends_with(".limits");
    for (at, item) in given.as_array().into_iter().flatten().enumerate() {
        check_fields(item, &understood[at], &format!("{path}[{at}]"), warn)?;
    }
    for (key, field) in given.as_object().into_iter().flatten() {
        let here = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
        let is_resource = matches!(&**key, "cpu" | "memory" | "ephemeral-storage" | "storage")
            || key.contains('/')
            || key.starts_with("hugepages-");
        if understood.get(key).is_none() {
            let distance = |known: &&str| strsim::osa_distance(&known.to_lowercase(), &key.to_lowercase());
            let near =
                PLACEMENT_FIELDS.split(' ').filter(|known| key.len() < 64 && distance(known) <= 1 + key.len() / 5);
            warn(match near.min_by_key(distance) {
                Some(known) if known == key => format!("{here} is ignored: {key} does not belong there"),
                Some(known) => format!("{here} is ignored; did you mean {known}?"),
                None => format!("{here} is ignored: there is no such field"),
            });
        } else if is_amount && !is_resource {
            warn(format!("{here} is not a resource that Kubernetes knows"));
        } else if let Some((_, allowed)) = CHOICES.iter().find(|(end, _)| here.ends_with(end))
            && field.as_str().is_some_and(|value| !value.is_empty() && !allowed.split(", ").any(|known| known == value))
        {
            bail!("{here} is {field}; expected one of {allowed}");
        } else if is_amount && field.as_str().is_some_and(|amount| amount.starts_with('-')) {
            bail!("{here} is negative");
        } else if is_amount && let Some(Err(error)) = field.as_str().map(|text| text.trim().parse::<model::Quantity>())
        {
            bail!("{here}: {error}");
        } else if is_amount && key == "memory" && field.as_str().is_some_and(|amount| amount.ends_with('m')) {
            warn(format!("{here} is in thousandths of a byte; did you mean Mi?"));
        } else {
            check_fields(field, &understood[key], &here, warn)?;
        }
    }
    Ok(())
}
