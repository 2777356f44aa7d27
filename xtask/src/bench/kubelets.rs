//! The least that nodes must do. The testbed's kubelets do more, at a cost that would drown what is measured.

use std::cell::Cell;
use std::net::Ipv4Addr;

use anyhow::{Result, bail, ensure};
use futures::{TryStreamExt, stream};
use serde_json::{Value, json};
use testbed::objects::{self, text};
use testbed::{Api, Method, paths};

use super::changes::Changes;
use super::copies;

const AT_ONCE: usize = 8;
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 128, 100, 100);

/// During `work`, each pod that is bound is ready at once, or succeeds if it is not to be restarted.
pub(super) async fn running_pods<T>(api: &Api, work: impl Future<Output = Result<T>>) -> Result<T> {
    let bound = Changes::from_now(api, paths::ALL_PODS, "status.phase%3DPending,spec.nodeName!%3D").await?;
    let events = stream::try_unfold(bound, async |mut bound| Ok(Some((bound.next().await?, bound))));
    let started = Cell::new(0);
    let run = async |event: Value| {
        let (pod, now) = (&event["object"], objects::now());
        if event["type"] != "ADDED" {
            return Ok(());
        }
        let ip = copies::address_after(FIRST_ADDRESS, started.replace(started.get() + 1)).to_string();
        let status = match text(&pod["spec"]["restartPolicy"]) {
            "Never" => json!({"phase": "Succeeded"}),
            _ => json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "startTime": now,
                "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}]}),
        };
        let path = format!("{}/status", paths::pod(objects::namespace(pod), objects::name(pod)));
        let reply = api.try_request(Method::PATCH, &path, Some(&json!({"status": status}))).await?;
        ensure!(reply.is_success() || reply.status == 404, "{path}: {}", reply.body);
        Ok(())
    };
    tokio::select! {
        outcome = work => outcome,
        outcome = events.try_for_each_concurrent(AT_ONCE, run) => bail!("the kubelets stopped: {outcome:?}"),
    }
}
