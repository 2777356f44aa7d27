//! Says who will grow a claim's volume, as `pkg/controller/volume/expand` does. The growing is left to drivers.

use std::sync::Arc;

use controller::{Context, Controller, Event, ObjectKey, Queue, Requeue, Result, Store, SyncContext, Watch, Write};
use model::storage::{Claim, ClaimPhase, ClaimRef, Disk, InTreePlugin, PersistentVolume, VolumeSource};
use serde_json::json;

use crate::{
    details::{self, RESIZER},
    object::{Object, key},
};

const WORKERS: usize = 10;
const REASON: &str = "ExternalExpanding";

struct Expander {
    claims: Store<Claim>,
    volumes: Store<PersistentVolume>,
}

pub fn start(context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start(context, WORKERS, |watches| Expander {
        claims: watches.add(Watch::new(Claim::parts()).on_change(Expander::claim_changed)),
        volumes: watches.add(Watch::new(PersistentVolume::parts()).on_change(Expander::volume_changed)),
    })
}

fn awaits_resize(volume: &PersistentVolume) -> bool {
    details::of_volume(volume).is_some_and(|it| it.pre_resize_capacity.is_some())
}

impl Expander {
    fn claim_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Claim>>, new: Option<&Arc<Claim>>) {
        let view = |it: &Arc<Claim>| (it.phase, it.requested_bytes, details::of_claim(it).map(|it| it.capacity_bytes));
        match (old, new) {
            (_, Some(claim)) if old.map(view) != new.map(view) => queue.add(&claim.meta),
            // It may have been given the resizer that a shadow expects.
            (_, Some(claim)) if queue.comparison().is_some() => queue.add(&claim.meta),
            (Some(claim), None) => queue.forget(&claim.meta),
            _ => {}
        }
    }

    fn volume_changed(
        &mut self,
        queue: &mut Queue<ObjectKey>,
        old: Option<&Arc<PersistentVolume>>,
        new: Option<&Arc<PersistentVolume>>,
    ) {
        if let Some(volume) = new
            && let Some(claim) = &volume.claim
            && old.is_none_or(|old| old.claim != volume.claim || awaits_resize(old) != awaits_resize(volume))
        {
            queue.add(key(&claim.namespace, &claim.name));
        }
    }

    fn growing(&self, key: &ObjectKey) -> Option<(Arc<Claim>, Arc<PersistentVolume>)> {
        let claim = self.claims.get(&key.namespace, &key.name).filter(|claim| claim.phase == ClaimPhase::Bound)?;
        let volume = self.volumes.get("", claim.volume_name.as_ref()?)?;
        let is_short = claim.requested_bytes > details::of_claim(&claim)?.capacity_bytes.unwrap_or_default();
        let is_bound = volume.claim == Some(ClaimRef::from(&claim.meta));
        (is_bound && (is_short || awaits_resize(&volume))).then_some((claim, volume))
    }
}

impl Controller for Expander {
    type Key = ObjectKey;

    const NAME: &'static str = "persistentvolume-expander";
    const QUEUE: &'static str = "volume_expand";
    const COMPONENT: &'static str = "volume_expand";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.claims.all().iter().for_each(|claim| queue.add(&claim.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let Some((claim, volume)) = cx.state(|state| state.growing(key)) else { return Ok(Requeue::OnChange) };
        cx.event(match &volume.source {
            VolumeSource::Migrated(migrated) => {
                name_resizer(cx, &claim, migrated.plugin.driver()).await?;
                let plugin = plugin_name(migrated.plugin);
                let message =
                    format!("CSI migration enabled for {plugin}; waiting for external resizer to expand the pvc");
                Event::normal(claim.reference(), REASON, message)
            }
            VolumeSource::Disk(Disk::Flex(_)) => {
                Event::warning(claim.reference(), "VolumeResizeFailed", "sternpost does not expand FlexVolumes")
            }
            _ => Event::normal(claim.reference(), REASON, "waiting for an external controller to expand this PVC"),
        });
        Ok(Requeue::OnChange)
    }
}

async fn name_resizer(cx: &SyncContext<Expander>, claim: &Claim, driver: &str) -> Result<()> {
    if details::of_claim(claim).and_then(|it| it.resizer.as_deref()) == Some(driver) {
        return Ok(());
    }
    // The stock role allows only the status subresource, which takes annotations too.
    let patch = json!({"metadata": {"annotations": {RESIZER: driver}}});
    let write = Write::merge_patch(claim, patch, format!("ask {driver} to expand the volume")).subresource("status");
    cx.write(write).await.map(drop).inspect_err(|error| {
        let message = format!("error setting resizer annotation to pvc {}, with error {}", claim.meta, error.message());
        cx.event(Event::warning(claim.reference(), REASON, message));
    })
}

fn plugin_name(plugin: InTreePlugin) -> &'static str {
    match plugin {
        InTreePlugin::AwsEbs => "kubernetes.io/aws-ebs",
        InTreePlugin::GcePd => "kubernetes.io/gce-pd",
        InTreePlugin::AzureDisk => "kubernetes.io/azure-disk",
        InTreePlugin::AzureFile => "kubernetes.io/azure-file",
        InTreePlugin::Cinder => "kubernetes.io/cinder",
        InTreePlugin::Vsphere => "kubernetes.io/vsphere-volume",
        InTreePlugin::Portworx => "kubernetes.io/portworx-volume",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::*;

    #[tokio::test(start_paused = true)]
    async fn growth_is_announced_and_a_migrated_volume_gets_its_resizer() {
        let rig = Rig::new();
        rig.add(VOLUMES, volume("csi", 1));
        rig.add(
            VOLUMES,
            with(volume("ebs", 1), json!({"spec": {"csi": null, "awsElasticBlockStore": {"volumeID": "vol-1"}}})),
        );
        for name in ["csi", "ebs"] {
            rig.add(CLAIMS, with(claim(name, 1), json!({"spec": {"volumeName": name}})));
        }
        rig.run(binder);
        rig.run(start);
        settle().await;
        assert!(rig.reasons("csi").is_empty() && rig.reasons("ebs").is_empty());
        for name in ["csi", "ebs"] {
            rig.patch(CLAIMS, name, json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}}));
        }
        settle().await;
        for (name, resizer) in [("csi", None), ("ebs", Some("ebs.csi.aws.com"))] {
            let claim = rig.get(CLAIMS, name);
            assert_eq!(rig.reasons(name), [REASON]);
            assert_eq!(claim["metadata"]["annotations"][RESIZER].as_str(), resizer);
            assert_eq!(claim["status"]["capacity"]["storage"], "1Gi");
        }
    }
}
