//! The server's defaults, as far as a controller reads them. Manifests lack them, and so do dumps that were written by
//! hand.
//!
//! They are those of the `defaults.go` files under `pkg/apis`.

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::key::{
    AUTOSCALERS, CLAIMS, DAEMON_SETS, DEPLOYMENTS, DEVICE_CLAIMS, JOBS, NAMESPACES, NODES, PODS, REPLICA_SETS,
    REPLICATION_CONTROLLERS, STATEFUL_SETS, VOLUMES,
};
use crate::documents::is_read_in_container;
use crate::json::{containers, entries, field, fill, items, items_mut, merge, text};

/// A pod that has been ready since then is available, whatever its `minReadySeconds`.
const LONG_AGO: &str = "2000-01-01T00:00:00Z";

pub(crate) fn complete(resource: &str, object: &mut Value) {
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    let is_rolling = |strategy: &Value| matches!(text(&strategy["type"]), "" | "RollingUpdate");
    let rolling = |strategy: &Value, terms: Value| {
        is_rolling(strategy).then(|| json!({"type": "RollingUpdate", "rollingUpdate": terms}))
    };
    let spec = match resource {
        DEPLOYMENTS => json!({
            "replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600,
            "strategy": rolling(&spec["strategy"], json!({"maxSurge": "25%", "maxUnavailable": "25%"})),
        }),
        REPLICA_SETS => json!({"replicas": 1}),
        REPLICATION_CONTROLLERS => {
            let labels = Some(&spec["template"]["metadata"]["labels"]).filter(|_| spec["selector"].is_null());
            json!({"replicas": 1, "selector": labels})
        }
        STATEFUL_SETS => json!({
            "replicas": 1, "revisionHistoryLimit": 10, "podManagementPolicy": "OrderedReady",
            "updateStrategy": rolling(&spec["updateStrategy"], json!({"partition": 0})),
        }),
        DAEMON_SETS => json!({
            "revisionHistoryLimit": 10,
            "updateStrategy": rolling(&spec["updateStrategy"], json!({"maxSurge": 0, "maxUnavailable": 1})),
        }),
        JOBS => job(metadata, spec),
        AUTOSCALERS => json!({"minReplicas": 1}),
        CLAIMS => json!({"volumeMode": "Filesystem"}),
        VOLUMES => json!({"volumeMode": "Filesystem", "persistentVolumeReclaimPolicy": "Retain"}),
        NAMESPACES => json!({"finalizers": metadata["deletionTimestamp"].is_null().then_some(["kubernetes"])}),
        _ => Value::Null,
    };
    let is_on_a_node = resource == PODS && object["spec"]["nodeName"].is_string();
    let metadata = json!({
        "generation": object["spec"].is_object().then_some(1),
        "deletionGracePeriodSeconds": metadata["deletionTimestamp"].is_string().then_some(i64::from(is_on_a_node)),
        "labels": (resource == NAMESPACES).then(|| json!({"kubernetes.io/metadata.name": metadata["name"]})),
    });
    let has_conditions = !items(&object["status"]["conditions"]).is_empty();
    let status = match resource {
        PODS if is_on_a_node && !has_conditions && matches!(text(&object["status"]["phase"]), "" | "Running") => {
            ready()
        }
        PODS | CLAIMS | VOLUMES => json!({"phase": "Pending"}),
        DEVICE_CLAIMS => json!({}),
        NODES => json!({
            "allocatable": object["status"]["allocatable"].is_null().then_some(&object["status"]["capacity"]),
            "conditions": [{"type": "Ready", "status": "True"}],
        }),
        _ => Value::Null,
    };
    fill(object, &json!({"metadata": metadata, "spec": spec, "status": status}));
    if resource == JOBS {
        // The simulation's hours are not the Job's.
        merge(object, json!({"spec": {"activeDeadlineSeconds": null}}));
    }
}

/// Whether a pod's status needs no completing.
pub(super) fn has_status(pod: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Pod {
        status: Status,
    }
    #[derive(Deserialize)]
    struct Status {
        phase: Option<IgnoredAny>,
        conditions: Vec<IgnoredAny>,
    }
    serde_json::from_slice(pod).is_ok_and(|Pod { status }| status.phase.is_some() && !status.conditions.is_empty())
}

fn job(metadata: &Value, spec: &Value) -> Value {
    let (name, uid) = (&metadata["name"], &metadata["uid"]);
    let mut defaults = json!({
        "parallelism": 1,
        "completions": spec["parallelism"].is_null().then_some(1),
        "backoffLimit": if spec["backoffLimitPerIndex"].is_null() { 6 } else { i32::MAX },
        "completionMode": "NonIndexed",
        "podReplacementPolicy": if spec["podFailurePolicy"].is_null() { "TerminatingOrFailed" } else { "Failed" },
    });
    if spec["selector"].is_null() {
        let labels = json!({
            "batch.kubernetes.io/controller-uid": uid, "controller-uid": uid,
            "batch.kubernetes.io/job-name": name, "job-name": name,
        });
        let selector = json!({"matchLabels": {"batch.kubernetes.io/controller-uid": uid}});
        merge(&mut defaults, json!({"selector": selector, "template": {"metadata": {"labels": labels}}}));
    }
    defaults
}

/// What only a pod gets, and not a template.
pub(super) fn complete_new_pod(pod: &mut Value) {
    merge(pod, json!({"status": null}));
    fill(pod, &json!({"spec": {"restartPolicy": "Always"}, "status": {"phase": "Pending"}}));
    let spec = field(pod, "spec");
    let own = containers(spec).map(|container| &container["resources"]);
    let named: Vec<_> = own.flat_map(|own| [&own["requests"], &own["limits"]]).collect();
    let limits = entries(&spec["resources"]["limits"]);
    let limits = limits.filter(|(name, _)| named.iter().all(|amounts| amounts[name].is_null()));
    let requests: serde_json::Map<_, _> = limits.map(|(name, limit)| (name.clone(), limit.clone())).collect();
    if !requests.is_empty() {
        fill(spec, &json!({"resources": {"requests": requests}}));
    }
    let uses_host_network = spec["hostNetwork"] == true;
    for list in ["/initContainers", "/containers"] {
        for container in items_mut(spec, list) {
            fill(container, &json!({"resources": {"requests": container["resources"]["limits"]}}));
            for port in items_mut(container, "/ports").iter_mut().filter(|_| uses_host_network) {
                merge(port, json!({"hostPort": port["containerPort"]}));
            }
        }
    }
}

/// Leaves an admitted pod as small as one from a dump.
pub(super) fn prune_pod(pod: &mut Value) {
    for list in ["/spec/initContainers", "/spec/containers"] {
        for container in items_mut(pod, list).iter_mut().filter_map(Value::as_object_mut) {
            container.retain(|key, _| is_read_in_container(key.as_bytes()));
        }
    }
}

fn ready() -> Value {
    json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": LONG_AGO}]})
}

/// The status of a pod that has just started.
pub(super) fn running(now: Timestamp) -> Value {
    let mut status = ready();
    merge(&mut status, json!({"startTime": Timestamp::from_second(now.as_second()).unwrap_or(now).to_string()}));
    status
}
