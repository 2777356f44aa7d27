//! The statuses that a kubelet writes, as strategic merge patches so that others' conditions stay.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::objects::{items, now, uid};

pub(super) fn has_ended(pod: &Value) -> bool {
    pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed"
}

pub(super) fn running(pod: &Value) -> Value {
    let mut status = status(pod, "Running", &json!({"running": {"startedAt": now()}}));
    status["startTime"] = now().into();
    let [a, b, c, ..] = <[u8; 32]>::from(Sha256::digest(uid(pod)));
    let address = format!("10.{a}.{b}.{c}");
    (status["podIP"], status["podIPs"]) = (json!(address), json!([{"ip": address}]));
    status
}

pub(super) fn ended(pod: &Value, exit_code: i32) -> Value {
    status(pod, if exit_code == 0 { "Succeeded" } else { "Failed" }, &terminated(exit_code))
}

fn terminated(exit_code: i32) -> Value {
    let reason = if exit_code == 0 { "Completed" } else { "Error" };
    json!({"terminated": {"exitCode": exit_code, "reason": reason, "finishedAt": now()}})
}

fn status(pod: &Value, phase: &str, state: &Value) -> Value {
    let ready = phase == "Running";
    let report = |container: &Value, state: &Value| json!({"name": container["name"], "image": container["image"], "ready": ready, "state": state});
    let containers = items(&pod["spec"]["containers"]).iter().map(|container| report(container, state));
    let init_containers = items(&pod["spec"]["initContainers"]).iter().map(|container| {
        if container["restartPolicy"] == "Always" {
            report(container, state)
        } else {
            report(container, &terminated(0))
        }
    });
    let conditions = [("Initialized", true), ("ContainersReady", ready), ("Ready", ready)].map(|(kind, holds)| {
        json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now()})
    });
    json!({
        "phase": phase,
        "conditions": conditions,
        "containerStatuses": Value::from_iter(containers),
        "initContainerStatuses": Value::from_iter(init_containers),
    })
}
