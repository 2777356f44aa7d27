//! The little that the scheduler needs of kube-controller-manager, which would cost more CPU than all the rest.

use std::convert::Infallible;
use std::time::Duration;

use serde_json::json;
use testbed::objects::{is_deleting, name, text};
use tokio::time::sleep;

use super::Workload;
use super::fixtures::LOCAL_CLASS;
use crate::chaos::world::{DEVICE_CLAIMS, VOLUMES, World};

impl Workload<'_> {
    /// Runs until the end of the trial.
    pub(in crate::chaos) async fn stand_in(&self) -> Infallible {
        loop {
            sleep(Duration::from_millis(150)).await;
            let world = self.recorder.world().clone();
            self.bind_and_recycle_volumes(&world).await;
            for claim in world.all(DEVICE_CLAIMS).filter(|claim| is_deleting(claim)) {
                self.edit(claim, json!({"metadata": {"finalizers": null}})).await;
            }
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
