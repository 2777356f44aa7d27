//! How pods come and go.

use std::sync::Arc;

use anyhow::Result;
use model::Pod;
use serde_json::json;
use simulator::Written;

use super::key::{Key, PODS};
use super::{Origin, Simulation, belongs_to_node, decode};

impl Simulation<'_> {
    pub(super) fn follow_pod(&mut self, key: &Key, written: &Written) -> Result<()> {
        let pod = Arc::new(decode::<Pod>(&written.object)?);
        let arrival = self.admission().tracker.arrivals.remove(&pod.meta.uid);
        if written.is_new {
            self.unloading.note_pod(&pod);
        }
        if arrival.is_some() {
            self.load_claims(&pod);
        }
        match (&mut self.scheduler, arrival) {
            (Some(scheduler), Some(provenance)) => scheduler.expect(pod.clone(), provenance),
            (Some(scheduler), None) if !written.is_new => scheduler.pod_changed(&pod, written.is_gone),
            _ => {}
        }
        self.show_collector(key, &pod.meta, written);
        if pod.meta.deleting || written.is_gone {
            self.stop_pod(key, &pod, written.is_gone);
            self.replace_with_copy(&pod, written)?;
        }
        Ok(())
    }

    /// Lets a controller or the question delete the pod, and prepares for its replacement.
    pub(crate) fn doom(&mut self, pod: &Arc<Pod>, origin: Origin) {
        self.load_key(&Key::of(PODS, &pod.meta));
        if let Some(node) = pod.node_name.as_ref().filter(|_| belongs_to_node(pod)) {
            self.load_key(&Key::node(node));
        }
        if let Some(owner) = pod.meta.controller()
            && !self.load_workload(&pod.meta.namespace, owner)
            && origin != Origin::Applied
            && !pod.meta.deleting
        {
            self.to_copy.insert(pod.meta.uid.clone());
        }
        self.cause = origin;
        let earlier = self.scheduler.as_ref().and_then(|it| it.new_pods.get(&pod.meta.uid));
        self.admission().tracker.doom(pod, origin, earlier.map(|earlier| &earlier.provenance));
    }

    /// Deletes a pod as an eviction or a preemption does.
    pub(crate) fn disrupt(&mut self, pod: &Arc<Pod>, origin: Origin) {
        self.doom(pod, origin);
        let key = Key::of(PODS, &pod.meta);
        // Only a Job reads the condition, and its pods have a finalizer.
        if !pod.meta.finalizers.is_empty() {
            let condition = json!({"type": "DisruptionTarget", "status": "True"});
            let _ = self.cluster.patch(&(key.path() + "/status"), json!({"status": {"conditions": [condition]}}));
        }
        self.delete(&key, json!({}));
    }
}
