//! Why the API server would refuse a manifest, or a change to an object.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core, policy::v1 as policy};
use model::{Labels, Selector};
use serde::Deserialize;
use serde_json::Value;

use super::fields;
use crate::json::{containers, entries, items, number, quantity, text};
use crate::simulation::key::{
    AUTOSCALERS, BUDGETS, CLAIMS, DAEMON_SETS, DEPLOYMENTS, JOBS, Key, PODS, REPLICA_SETS, REPLICATION_CONTROLLERS,
    STATEFUL_SETS,
};

pub(super) fn check(key: &Key, object: &Value, warn: &mut dyn FnMut(String)) -> Result<()> {
    let spec = &object["spec"];
    match &*key.resource {
        PODS => return fields::check::<core::Pod>(object, warn).and_then(|()| check_pod(object)),
        CLAIMS => return fields::check::<core::PersistentVolumeClaim>(object, warn),
        BUDGETS => {
            let has_both = !spec["minAvailable"].is_null() && !spec["maxUnavailable"].is_null();
            ensure!(!has_both, "minAvailable and maxUnavailable cannot both be set");
            return fields::check::<policy::PodDisruptionBudget>(object, warn);
        }
        AUTOSCALERS => {
            let least = spec["minReplicas"].as_i64().unwrap_or(1);
            ensure!(number(&spec["maxReplicas"]) >= least, "spec.maxReplicas must be at least minReplicas");
            return Ok(());
        }
        DEPLOYMENTS => fields::check::<apps::Deployment>(object, warn)?,
        REPLICA_SETS => fields::check::<apps::ReplicaSet>(object, warn)?,
        REPLICATION_CONTROLLERS => fields::check::<core::ReplicationController>(object, warn)?,
        STATEFUL_SETS => fields::check::<apps::StatefulSet>(object, warn)?,
        DAEMON_SETS => fields::check::<apps::DaemonSet>(object, warn)?,
        JOBS => fields::check::<batch::Job>(object, warn)?,
        _ => return Ok(()),
    }
    check_workload(key, spec)
}

fn check_workload(key: &Key, spec: &Value) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    ensure!(key.name.chars().all(is_plain), "its name may have only lower-case letters, digits, - and .");
    for field in ["replicas", "parallelism", "completions"] {
        ensure!(number(&spec[field]) >= 0, "spec.{field} is negative");
    }
    let template = &spec["template"];
    check_pod(template)?;
    let restarts = matches!(text(&template["spec"]["restartPolicy"]), "" | "Always");
    let allowed = if key.resource == JOBS { "Never or OnFailure" } else { "Always" };
    ensure!(restarts != (key.resource == JOBS), "its template's restartPolicy must be {allowed}");
    let is_zero = |field: &str| [Value::from(0), "0%".into()].contains(&spec["strategy"]["rollingUpdate"][field]);
    ensure!(!(is_zero("maxSurge") && is_zero("maxUnavailable")), "maxSurge and maxUnavailable cannot both be 0");
    if key.resource != JOBS && key.resource != REPLICATION_CONTROLLERS {
        let selector = Selector::from_api(Option::deserialize(&spec["selector"])?.as_ref())?;
        ensure!(!selector.requirements().is_empty(), "spec.selector is required");
        let labels: Labels = entries(&template["metadata"]["labels"]).map(|(key, value)| (key, text(value))).collect();
        ensure!(selector.matches(&labels), "its selector does not match its template's labels");
    }
    let mounted = containers(&template["spec"]).flat_map(|container| items(&container["volumeMounts"]));
    let claimed = items(&spec["volumeClaimTemplates"]).iter().map(|claim| &claim["metadata"]);
    let volumes: HashSet<_> = claimed.chain(items(&template["spec"]["volumes"])).map(|it| text(&it["name"])).collect();
    match mounted.map(|mount| text(&mount["name"])).find(|name| !volumes.contains(name)) {
        Some(name) => bail!("a container mounts the volume {name:?}, which is not defined"),
        None => Ok(()),
    }
}

/// Also for a template.
fn check_pod(pod: &Value) -> Result<()> {
    ensure!(pod["spec"]["containers"][0].is_object(), "it has no containers");
    let mut names = HashSet::new();
    for name in containers(&pod["spec"]).map(|container| text(&container["name"])) {
        ensure!(names.insert(name), "two containers are named {name:?}");
    }
    for (key, value) in entries(&pod["metadata"]["labels"]) {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        ensure!(text(value).len() <= 63 && text(value).chars().all(is_plain), "the label {key} cannot be {value}");
    }
    Ok(())
}

/// Both have the server's defaults.
pub(super) fn check_update(key: &Key, old: &Value, new: &Value) -> Result<()> {
    let (old, new) = (&old["spec"], &new["spec"]);
    let claims = |spec: &Value| {
        let terms = |it: &Value| {
            let (name, spec) = (it["metadata"]["name"].clone(), &it["spec"]);
            (name, spec["storageClassName"].clone(), quantity(&spec["resources"]["requests"]["storage"]))
        };
        Vec::from_iter(items(&spec["volumeClaimTemplates"]).iter().map(terms))
    };
    let differs = |field: &'static str| (old[field] != new[field]).then_some(field);
    let changed = match &*key.resource {
        REPLICATION_CONTROLLERS => None,
        JOBS => (!has_same_template(old, new) && old["suspend"] != true).then_some("template"),
        STATEFUL_SETS => (differs("selector").or(differs("podManagementPolicy")))
            .or((claims(old) != claims(new)).then_some("volumeClaimTemplates")),
        _ => differs("selector"),
    };
    changed.map_or(Ok(()), |field| None.with_context(|| format!("spec.{field} of an existing one cannot be changed")))
}

/// Whether the server would store the second workload's template as it has the first's.
pub(super) fn has_same_template(old: &Value, new: &Value) -> bool {
    ::apps::templates_mean_the_same(as_stored("", &old["template"]), as_stored("", &new["template"]))
}

/// Drops what is empty, or is added by someone other than the author, and spells equal quantities alike.
fn as_stored(name: &str, value: &Value) -> Value {
    const ADDED: [&str; 3] = ["kubectl.kubernetes.io/restartedAt", "controller-uid", "job-name"];
    let is_amounts = matches!(name, "requests" | "limits");
    let stored = |(name, field): (&String, &Value)| {
        let amount = quantity(field).filter(|_| is_amounts || name == "sizeLimit");
        let field = amount.map_or_else(|| as_stored(name, field), |amount| amount.nanos().to_string().into());
        let is_omitted = match &field {
            Value::Object(fields) => fields.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Bool(false) => {
                matches!(&**name, "hostIPC" | "hostNetwork" | "hostPID" | "readOnly" | "stdin" | "tty")
            }
            field => field == "",
        };
        (!is_omitted && !ADDED.contains(&name.trim_start_matches("batch.kubernetes.io/")))
            .then(|| (name.clone(), field))
    };
    match value {
        Value::Object(fields) => fields.iter().filter_map(stored).collect(),
        Value::Array(items) => items.iter().map(|item| as_stored(name, item)).collect(),
        other => other.clone(),
    }
}
