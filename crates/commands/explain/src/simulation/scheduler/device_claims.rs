//! Allocates and reserves device claims on the simulator, so that their controller frees them when their pods end.

use std::sync::Arc;

use devices::{ClaimWrite, DeviceChange, ResourceClaim, Writes};
use http::Method;
use model::Meta;
use serde_json::{Value, json};

use crate::json::merge;
use crate::simulation::key::{DEVICE_CLAIMS, Key, PODS};
use crate::simulation::{Simulation, decode};

impl Simulation<'_> {
    /// If a write fails, the engine gets no receipt, and so the devices stay taken.
    pub(super) fn write_device_claims(&mut self, writes: &Writes) -> Option<()> {
        for write in &writes.claims {
            let claim = self.write_device_claim(&writes.pod, write)?;
            self.scheduler.as_mut()?.engine.devices_changed(DeviceChange::Claim(claim));
        }
        self.scheduler.as_mut()?.engine.claims_written(writes.receipt(Vec::new()));
        Some(())
    }

    fn write_device_claim(&mut self, pod: &Meta, write: &ClaimWrite) -> Option<Arc<ResourceClaim>> {
        let record = |object: Value| decode::<ResourceClaim>(object.to_string().as_bytes()).ok().map(Arc::new);
        let key = Key::new(DEVICE_CLAIMS, &pod.namespace, &write.claim.meta.name);
        let mut claim = record(match &write.new {
            Some(new) => self.cluster.create(&key.collection(), new.object.clone()).ok()?,
            None => self.get(&key)?,
        })?;
        let (write, path) =
            (write.started(claim.clone(), self.cluster.now()), Key::of(DEVICE_CLAIMS, &claim.meta).path());
        while let Some(patch) = write.next_patch(pod, Some(&claim)).ok()? {
            let path = if patch.status { format!("{path}/status") } else { path.clone() };
            claim = record(self.cluster.request(Method::PATCH, &path, patch.operations).ok()?)?;
        }
        if let Some(new) = &write.new {
            let status = json!({"status": {"extendedResourceClaimStatus": new.pod_status}});
            self.edit(&Key::of(PODS, pod), |pod| merge(pod, status));
        }
        Some(claim)
    }
}
