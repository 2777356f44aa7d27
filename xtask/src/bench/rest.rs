//! The whole control plane takes over a cluster with nothing to do, and rests while its nodes send heartbeats.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde_json::{Value, json};
use testbed::objects::{self, text};
use testbed::{ADMIN, Api, ControlPlane, paths};

use super::report::Figures;
use super::settled::{NODE_LEASES, Settled, Shape};
use super::subject::Subject;
use super::usage::{self, Stopwatch};
use super::{apps, cluster, kubelets};

/// Long enough for Kubernetes to collect pods and to ask for discovery.
const REST: Duration = Duration::from_secs(30);
/// The kubelet's defaults: it renews its Lease every ten seconds, and reports an unchanged status every five minutes.
const RENEWAL: Duration = Duration::from_secs(10);
const RENEWALS_PER_REPORT: usize = 30;
const KUBELET: &str = "kubelet";

/// Its audit log has the subjects' writes, even those that fail or change nothing, and not the heartbeats.
pub(super) async fn plane() -> Result<ControlPlane> {
    let verbs = ["create", "update", "patch", "delete", "deletecollection"];
    let rules = json!([
        // These only ask.
        {"level": "None", "resources": [{"group": "authentication.k8s.io"}, {"group": "authorization.k8s.io"}]},
        {"level": "Metadata", "users": [ADMIN], "verbs": verbs, "omitStages": ["RequestReceived"]},
    ]);
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules});
    let builder = ControlPlane::builder().file("audit-policy-file", policy.to_string());
    let plane = builder.file("audit-log-path", "").try_start().await?;
    let resources = ["leases", "nodes/status"];
    plane.grant(KUBELET, json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["patch"]}])).await;
    Ok(plane)
}

/// The clock stops once the subject works. `cpu_seconds` is all that it uses before the rest.
pub(super) async fn measure(Settled { plane, shape }: &Settled, subject: &Subject) -> Result<Figures> {
    let start = audit_log(plane)?.len();
    let (figures, running) = kubelets::running_pods(plane.api(), async {
        let (stopwatch, running) = (Stopwatch::start(plane).await?, subject.start_whole(plane, &[]));
        apps::until_working(plane.api(), &running).await?;
        Ok((stopwatch.stop(&running, shape.pods(), "pod").await?, running))
    })
    .await?;
    usage::until_resting(&running).await?;

    let (rest, cpu_seconds) = (audit_log(plane)?.len(), usage::cpu_seconds(&running.0)?);
    tokio::join!(send_heartbeats(plane.api_as(KUBELET), *shape), tokio::time::sleep(REST));
    // By the schedule and not the clock, so that a server that falls behind flatters nobody.
    let millicores = (usage::cpu_seconds(&running.0)? - cpu_seconds) / REST.as_secs_f64() * 1e3;
    let (log, peak_mib) = (audit_log(plane)?, usage::peak_mib(&running.0)?);
    running.remove(plane).await;

    // The proof that the subject works is in `default`, and an election's winner records an event.
    let is_expected =
        |namespace: &str, resource: &str| namespace == "default" || (namespace, resource) == ("kube-system", "events");
    let (taking_over, resting) = (writes(&log[start..rest], is_expected)?, writes(&log[rest..], |_, _| false)?);
    if let (Subject::Sternpost(_), [first, others @ ..]) = (subject, &[&taking_over[..], &resting].concat()[..]) {
        bail!("with nothing to do, it sent {first} and {} more writes", others.len());
    }
    Ok((figures.with("cpu_seconds", cpu_seconds).with("peak_mib", peak_mib))
        .with("resting_millicores", millicores)
        .with("resting_writes", resting.len() as f64))
}

async fn send_heartbeats(api: Api, shape: Shape) {
    let interval = RENEWAL / shape.nodes() as u32;
    cluster::at_a_steady_rate(REST.div_duration_f64(interval) as usize, interval, async |tick| {
        let (node, now) = (shape.node_name(tick % shape.nodes()), format!("{:.6}", Timestamp::now()));
        api.patch(&paths::lease(NODE_LEASES, &node), json!({"spec": {"renewTime": now}})).await;
        if tick.is_multiple_of(RENEWALS_PER_REPORT) {
            let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": objects::now()});
            api.patch_status(&paths::node(&node), json!({"conditions": [ready]})).await;
        }
    })
    .await;
}

/// Its whole lines.
fn audit_log(plane: &ControlPlane) -> Result<String> {
    let mut log = std::fs::read_to_string(plane.flag("audit-log-path").context("there is no audit log")?)?;
    log.truncate(log.rfind('\n').map_or(0, |end| end + 1));
    Ok(log)
}

/// The writes in an audit log, but for the Leases of elections and what is expected of a namespace and resource.
fn writes(log: &str, is_expected: fn(&str, &str) -> bool) -> Result<Vec<String>> {
    let mut writes = Vec::new();
    for line in log.lines() {
        let event: Value = serde_json::from_str(line)?;
        let (namespace, resource) = (text(&event["objectRef"]["namespace"]), text(&event["objectRef"]["resource"]));
        if !is_expected(namespace, resource) && (namespace, resource) != ("kube-system", "leases") {
            writes.push(format!("{} {}", text(&event["verb"]), text(&event["requestURI"])));
        }
    }
    Ok(writes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_write_that_changes_nothing_counts_and_an_election_does_not() -> Result<()> {
        let plane = plane().await?;
        let (api, lease) = (plane.api(), objects::object("coordination.k8s.io/v1", "Lease", "a"));
        let start = audit_log(&plane)?.len();
        api.create(&paths::leases("kube-system"), &lease).await;
        api.create(&paths::leases("default"), &lease).await;
        plane.api_as(KUBELET).patch(&paths::lease("default", "a"), json!({})).await;
        api.patch(&paths::lease("default", "a"), json!({})).await;

        let expected =
            [format!("create {}", paths::leases("default")), format!("patch {}", paths::lease("default", "a"))];
        let seen = |is_expected| writes(&audit_log(&plane)?[start..], is_expected);
        testbed::until("the log has both writes", async || seen(|_, _| false).is_ok_and(|seen| seen == expected)).await;
        assert!(seen(|namespace, _| namespace == "default")?.is_empty());
        Ok(())
    }
}
