//! The little that the scheduler needs of kube-controller-manager, which would cost more CPU than all the rest.

use std::convert::Infallible;
use std::time::Duration;

use serde_json::{Value, json};
use testbed::Method;
use testbed::objects::{Edit, controller, is_deleting, items, name, object, text, uid};
use tokio::time::sleep;

use super::fixtures::{DEVICE_API, DEVICE_CLASS, LOCAL_CLASS};
use super::{Workload, namespaced, path};
use crate::chaos::world::{DEVICE_CLAIMS, PODS, VOLUMES, World, device_claim_of};

impl Workload<'_> {
    /// Runs until the end of the trial.
    pub(in crate::chaos) async fn stand_in(&self) -> Infallible {
        loop {
            sleep(Duration::from_millis(150)).await;
            let world = self.recorder.world().clone();
            self.bind_and_recycle_volumes(&world).await;
            self.create_and_release_device_claims(&world).await;
            self.finish_removing_pods(&world).await;
            self.advance_pods(&world).await;
        }
    }

    async fn create_and_release_device_claims(&self, world: &World) {
        for pod in world.all(PODS).filter(|pod| !is_deleting(pod)) {
            let Some(name) = device_claim_of(pod).filter(|name| world.get(DEVICE_CLAIMS, name).is_none()) else {
                continue;
            };
            let devices = json!({"requests": [{"name": "gpu", "exactly": {"deviceClassName": DEVICE_CLASS}}]});
            let claim = object(DEVICE_API, "ResourceClaim", name).spec(json!({"devices": devices}));
            self.create(namespaced(claim).owners([controller(pod)])).await;
        }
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

    async fn bind_and_recycle_volumes(&self, world: &World) {
        for volume in world.all(VOLUMES).filter(|volume| volume["spec"]["storageClassName"] == LOCAL_CLASS) {
            let Some(reference) = volume["spec"].get("claimRef") else { continue };
            match world.by_uid(text(&reference["uid"])) {
                None => self.edit(volume, json!({"spec": {"claimRef": null}})).await,
                Some(claim) if claim["spec"]["volumeName"].is_null() => {
                    let metadata = json!({"annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
                    self.edit(claim, json!({"metadata": metadata, "spec": {"volumeName": name(volume)}})).await
                }
                Some(claim) if claim["status"]["phase"] != "Bound" => {
                    self.edit(claim, json!({"status": {"phase": "Bound"}})).await
                }
                Some(_) => None,
            };
        }
    }
}
