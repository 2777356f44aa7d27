//! What a pod's status says about why it does not serve.

use jiff::Timestamp;
use model::Pod;
use serde_json::Value;

use crate::cluster::Snapshot;
use crate::json::{items, text};
use crate::output::{duration, some_of};

/// A pod that has been starting for this many seconds is stuck. It is a Deployment's default progress deadline.
pub(crate) const START_DEADLINE: i64 = 600;
/// How long a kubelet may take to report a pod gone once its grace period is over.
const STOP_DEADLINE: i64 = 60;

pub(crate) struct Symptom {
    /// Kubernetes' word for it, such as `ImagePullBackOff`.
    pub(crate) reason: String,
    pub(crate) container: Option<String>,
    pub(crate) message: String,
    /// It is not a step that every pod goes through, or has lasted too long for one.
    pub(crate) blocks: bool,
}

impl Symptom {
    fn new(reason: &str, message: impl Into<String>, blocks: bool) -> Self {
        Self { reason: reason.into(), container: None, message: message.into(), blocks }
    }
}

pub(crate) fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|it| it["type"] == kind).unwrap_or(&Value::Null)
}

/// In seconds since the Unix epoch.
pub(crate) fn seconds(time: &Value) -> Option<i64> {
    text(time).parse().ok().map(Timestamp::as_second)
}

/// `Reason: message`, or whichever of the two it has.
pub(crate) fn stated(state: &Value) -> String {
    let parts = [text(&state["reason"]), text(&state["message"]).trim()];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(": ")
}

/// For how many seconds it has not been ready.
pub(crate) fn unready_for(pod: &Value, now: Timestamp) -> i64 {
    let since =
        seconds(&condition(pod, "Ready")["lastTransitionTime"]).or(seconds(&pod["metadata"]["creationTimestamp"]));
    since.map_or(0, |since| now.as_second() - since)
}

/// Empty for a pod that is ready on a healthy node, and for one that only waits for a node.
pub(crate) fn symptoms(pod: &Pod, json: &Value, snapshot: &Snapshot) -> Vec<Symptom> {
    let (status, is_late) = (&json["status"], unready_for(json, snapshot.now) > START_DEADLINE);
    let mut all = Vec::from_iter(of_node(pod, snapshot).filter(|_| !pod.finished));
    if pod.meta.deleting {
        all.push(terminating(pod, json, snapshot.now));
        return all;
    } else if pod.finished {
        let (phase, why) = (text(&status["phase"]), stated(status));
        all.push(Symptom::new(phase, format!("it has {}{}", phase.to_lowercase(), aside(&why)), false));
    } else if pod.node_name.is_none() || status["phase"].is_null() || condition(json, "Ready")["status"] == "True" {
        return all;
    }
    let is_initialized = condition(json, "Initialized")["status"] != "False";
    let init = items(&status["initContainerStatuses"]).iter().map(|it| ("init container", it));
    let main = items(&status["containerStatuses"]).iter().filter(|_| is_initialized).map(|it| ("container", it));
    all.extend(init.chain(main).filter_map(|(noun, container)| of_container(noun, container, pod.finished, is_late)));
    for gate in items(&json["spec"]["readinessGates"]).iter().map(|gate| text(&gate["conditionType"])) {
        if !pod.finished && condition(json, gate)["status"] != "True" {
            let message = format!("its readiness gate {gate} is not met{}", aside(&stated(condition(json, gate))));
            all.push(Symptom::new("ReadinessGatesNotReady", message, is_late));
        }
    }
    let (ready, node) = (condition(json, "Ready"), pod.node_name.as_deref().unwrap_or_default());
    if all.is_empty() && status["phase"] == "Pending" {
        all.push(Symptom::new("Pending", format!("the kubelet on {node} has not started it"), is_late));
    } else if all.is_empty() && !ready.is_null() {
        all.push(Symptom::new("NotReady", format!("it is not ready{}", aside(&stated(ready))), is_late));
    }
    all
}

fn aside(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!(" ({text})") }
}

fn of_node(pod: &Pod, snapshot: &Snapshot) -> Option<Symptom> {
    let name = pod.node_name.as_ref().filter(|_| !snapshot.unread.lacks("nodes"))?;
    match snapshot.node(name) {
        None => Some(Symptom::new("NodeNotFound", format!("its node, {name}, does not exist"), true)),
        Some(node) => {
            (!node.ready).then(|| Symptom::new("NodeNotReady", format!("its node, {name}, is not ready"), true))
        }
    }
}

/// The `deletionTimestamp` is when the grace period ends.
fn terminating(pod: &Pod, json: &Value, now: Timestamp) -> Symptom {
    let over = seconds(&json["metadata"]["deletionTimestamp"]).map_or(0, |end| now.as_second() - end);
    let mut message = match over {
        ..0 => format!("it is terminating, with {} of its grace period left", duration(-over)),
        _ => format!("it is still terminating, {} after its grace period", duration(over)),
    };
    if !pod.meta.finalizers.is_empty() {
        message += &format!(", and has the finalizer {}", some_of(pod.meta.finalizers.iter()));
    }
    Symptom::new("Terminating", message, over > STOP_DEADLINE)
}

fn of_container(noun: &str, container: &Value, has_ended: bool, is_late: bool) -> Option<Symptom> {
    let (name, state, last) = (text(&container["name"]), &container["state"], &container["lastState"]["terminated"]);
    let (waiting, terminated) = (&state["waiting"], &state["terminated"]);
    let exit = |end: &Value| format!("with code {}{}", end["exitCode"], aside(&stated(end)));
    let (reason, mut message, blocks) = match text(&waiting["reason"]) {
        _ if terminated.is_object() && terminated["exitCode"] != 0 => {
            (text(&terminated["reason"]), format!("exited {}", exit(terminated)), !has_ended)
        }
        // That only says that an earlier container has not finished.
        reason if has_ended || reason == "PodInitializing" || container["ready"] == true => return None,
        reason if waiting.is_object() => (
            reason,
            format!("waits{}", aside(&stated(waiting))),
            is_late || !matches!(reason, "" | "ContainerCreating"),
        ),
        _ if !state["running"].is_object() => return None,
        _ if noun == "container" => ("NotReady", "runs, and is not ready".into(), is_late),
        _ => ("NotInitialized", "is still running".into(), is_late),
    };
    if last.is_object() && !terminated.is_object() {
        message += &format!("; after {} restarts it last exited {}", container["restartCount"], exit(last));
    }
    Some(Symptom { container: Some(name.into()), ..Symptom::new(reason, format!("{noun} {name} {message}"), blocks) })
}
