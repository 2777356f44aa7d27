//! What administrators and kubelets would do, and the little that the scheduler needs of controllers that are off.

use std::convert::Infallible;
use std::time::Duration;

use serde_json::{Value, json};
use testbed::Method;
use testbed::objects::{Edit, condition, controller, is_deleting, items, name, object, text, uid};
use tokio::time::sleep;

use super::fixtures::{DEVICE_API, DEVICE_CLASS, LOCAL_CLASS};
use super::{Workload, namespaced, path};
use crate::chaos::world::{DEVICE_CLAIMS, NODES, PODS, VOLUMES, World, device_claim_of, has_ended, node_of};

impl Workload<'_> {
    /// Runs until the end of the trial.
    pub(in crate::chaos) async fn stand_in(&self, whole_manager: bool) -> Infallible {
        loop {
            sleep(Duration::from_millis(150)).await;
            let world = self.recorder.world().clone();
            self.recycle_volumes(&world).await;
            self.create_device_claims(&world).await;
            if whole_manager {
                self.report_pods_ready_again(&world).await;
            } else {
                self.bind_volumes(&world).await;
                self.release_device_claims(&world).await;
            }
            self.finish_removing_pods(&world).await;
            self.advance_pods(&world).await;
        }
    }

    async fn create_device_claims(&self, world: &World) {
        for pod in world.all(PODS).filter(|pod| !is_deleting(pod) && !has_ended(pod)) {
            let Some(name) = device_claim_of(pod).filter(|name| world.get(DEVICE_CLAIMS, name).is_none()) else {
                continue;
            };
            let devices = json!({"requests": [{"name": "gpu", "exactly": {"deviceClassName": DEVICE_CLASS}}]});
            let claim = object(DEVICE_API, "ResourceClaim", name).spec(json!({"devices": devices}));
            self.create(namespaced(claim).owners([controller(pod)])).await;
        }
    }

    async fn release_device_claims(&self, world: &World) {
        for claim in world.all(DEVICE_CLAIMS).filter(|claim| is_deleting(claim)) {
            // etcd may hold a version that is not served.
            let claim = claim.clone().with(json!({"apiVersion": DEVICE_API}));
            self.edit(&claim, json!({"metadata": {"finalizers": null}})).await;
        }
    }

    /// The server marks a pod and then removes it. A request that is cut off in between leaves the rest to others.
    async fn finish_removing_pods(&self, world: &World) {
        let is_due = |pod: &&Value| {
            pod["metadata"]["deletionGracePeriodSeconds"] == 0 && items(&pod["metadata"]["finalizers"]).is_empty()
        };
        for pod in world.all(PODS).filter(is_due) {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid(pod)}});
            self.send(Method::DELETE, &path(pod), options).await;
        }
    }

    /// Node lifecycle marks the pods of a node that is away.
    async fn report_pods_ready_again(&self, world: &World) {
        let is_ready = |object: &Value| condition(object, "Ready")["status"] == "True";
        for pod in world.all(PODS).filter(|pod| pod["status"]["phase"] == "Running" && !is_ready(pod)) {
            if world.get(NODES, node_of(pod)).is_some_and(is_ready) {
                let mend = |it: &Value| {
                    it.clone().with(if it["type"] == "Ready" { json!({"status": "True"}) } else { json!({}) })
                };
                let conditions = Value::from_iter(items(&pod["status"]["conditions"]).iter().map(mend));
                self.edit(pod, json!({"status": {"conditions": conditions}})).await;
            }
        }
    }

    async fn recycle_volumes(&self, world: &World) {
        for (volume, _) in claimed_local_volumes(world).filter(|(_, claim)| claim.is_none()) {
            self.edit(volume, json!({"spec": {"claimRef": null}})).await;
        }
    }

    async fn bind_volumes(&self, world: &World) {
        for (volume, claim) in claimed_local_volumes(world).filter_map(|(volume, claim)| Some((volume, claim?))) {
            if claim["spec"]["volumeName"].is_null() {
                let metadata = json!({"annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
                self.edit(claim, json!({"metadata": metadata, "spec": {"volumeName": name(volume)}})).await;
            } else if claim["status"]["phase"] != "Bound" {
                self.edit(claim, json!({"status": {"phase": "Bound"}})).await;
            }
        }
    }
}

/// Each with its claim, if that exists.
fn claimed_local_volumes(world: &World) -> impl Iterator<Item = (&Value, Option<&Value>)> {
    let local = world.all(VOLUMES).filter(|volume| volume["spec"]["storageClassName"] == LOCAL_CLASS);
    local.filter_map(|volume| Some((volume, world.by_uid(text(&volume["spec"].get("claimRef")?["uid"])))))
}
