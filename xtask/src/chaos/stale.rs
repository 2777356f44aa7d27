//! Stages the write that no lease can stop: sent by a leader, and delivered under its successor.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use testbed::objects::{self, DRIVER, Edit};
use testbed::{Fault, When, paths};

use super::evidence::StaleWrite;
use super::recorder::{Recorder, until};
use super::replicas::Replicas;
use super::workload::{NAMESPACE, STEADY_NODE, Workload, weightless_pod};
use super::world::{ATTACHMENTS, PODS, node_of};

/// On a busy machine a Lease can change hands at the wrong moment or the write time out, which spoils an attempt.
const ATTEMPTS: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum Bait {
    /// A pod is bound to a node that no longer matches it.
    Binding,
    /// A disk is attached for a pod that has gone.
    Attachment,
}

/// Returns the write, once it has landed under a successor that was at work before and after.
pub(super) async fn stage(
    bait: Bait,
    replicas: &Replicas,
    recorder: &Recorder,
    workload: &Workload<'_>,
) -> Result<StaleWrite> {
    let scene = Scene { bait, replicas, recorder, workload };
    for _ in 0..ATTEMPTS {
        replicas.heal();
        if let Some(write) = scene.attempt().await? {
            return Ok(write);
        }
    }
    bail!("{ATTEMPTS} attempts to land a write under a successor were spoilt; try a higher --lease-seconds")
}

struct Scene<'a> {
    bait: Bait,
    replicas: &'a Replicas,
    recorder: &'a Recorder,
    workload: &'a Workload<'a>,
}

impl Scene<'_> {
    async fn attempt(&self) -> Result<Option<StaleWrite>> {
        let (lure, canary) = (self.workload.fresh_name("lure"), self.workload.fresh_name("canary"));
        let request = match self.bait {
            Bait::Binding => When::post(&format!("*/{lure}/binding")),
            Bait::Attachment => When::post("*/volumeattachments").body(&self.write_for(&lure).name),
        };
        let holds = self.replicas.each.each_ref().map(|replica| replica.proxy.inject(request.clone(), Fault::Hold));
        self.tempt(&lure).await;
        until(&format!("a leader sends {request}"), || holds.iter().any(|hold| hold.hits() > 0)).await?;
        let leader = usize::from(holds[0].hits() == 0);
        let successor = &self.replicas.each[1 - leader];

        let meanwhile = async {
            self.withdraw(&lure).await;
            holds[1 - leader].release();
            // Only a successor that has caught up can serve a pod that is newer than the pause.
            let restarts = successor.restarts.get();
            self.tempt(&canary).await;
            until("the standby has taken over", || self.has_landed(&canary)).await?;
            let is_spoilt = self.has_landed(&lure);
            holds[leader].release();
            let held = || self.replicas.each[leader].proxy.seen(&request);
            until("the held write is answered", || held().iter().all(|write| write.status.is_some())).await?;
            if is_spoilt || held().iter().all(|write| write.status != Some(201)) {
                return Ok(None);
            }

            let write = self.write_for(&lure);
            let has_restarted = || successor.restarts.get() != restarts;
            let is_reported = || successor.reports().contains(&write);
            // Whether the report came is for the check to say.
            let _ = until("it is reported", || has_restarted() || is_reported()).await;
            Ok((is_reported() || !has_restarted()).then_some(write))
        };
        self.replicas.pause(&self.replicas.each[leader], meanwhile).await
    }

    /// Creates a pod that calls for the write.
    async fn tempt(&self, name: &str) {
        let api = self.workload.api();
        let pod = match self.bait {
            Bait::Binding => {
                self.set_label(name, json!("")).await;
                weightless_pod(name).spec(json!({"nodeSelector": {name: ""}}))
            }
            Bait::Attachment => {
                api.create_bound_volume(NAMESPACE, objects::volume(name)).await;
                weightless_pod(name).claims(&[name]).on_node(STEADY_NODE)
            }
        };
        api.create(&paths::pods(NAMESPACE), pod).await;
    }

    /// Takes away the reason for the write.
    async fn withdraw(&self, name: &str) {
        match self.bait {
            Bait::Binding => self.set_label(name, Value::Null).await,
            Bait::Attachment => {
                let pod = self.workload.api().get(&paths::pod(NAMESPACE, name)).await;
                self.workload.force_delete(&pod).await;
            }
        }
    }

    async fn set_label(&self, key: &str, value: Value) {
        self.workload.api().patch(&paths::node(STEADY_NODE), json!({"metadata": {"labels": {key: value}}})).await;
    }

    fn write_for(&self, pod: &str) -> StaleWrite {
        match self.bait {
            Bait::Binding => StaleWrite { resource: PODS, name: pod.to_owned() },
            Bait::Attachment => {
                StaleWrite { resource: ATTACHMENTS, name: objects::attachment_name(DRIVER, pod, STEADY_NODE) }
            }
        }
    }

    fn has_landed(&self, pod: &str) -> bool {
        let StaleWrite { resource, name } = self.write_for(pod);
        self.recorder.world().get(resource, &name).is_some_and(|object| !node_of(object).is_empty())
    }
}
