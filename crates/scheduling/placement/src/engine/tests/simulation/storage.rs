//! Disks and devices in the simulated cluster. Their watches do not lag here; their own crates test that.

use model::storage::{PodSource, PodVolume};
use model::{ClaimSource, Meta, PodClaim};
use serde_json::{Value, json};
use volumes::Update::{Applied, Deleted};

use super::super::objects::{HOST, metadata, record};
use super::super::reference::{DISKS_PER_NODE, LocalDisk, Need};
use super::*;

const DRIVER: &str = "example.test";

fn disk_claim(pod: &Meta, bytes: i64, volume: Option<&str>) -> Value {
    let mut claim = json!({
        "metadata": metadata(&pod.namespace, &pod.name),
        "spec": {"storageClassName": "local", "resources": {"requests": {"storage": bytes.to_string()}}},
    });
    if let Some(volume) = volume {
        claim["spec"]["volumeName"] = volume.into();
        claim["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
    }
    claim
}

fn gpu_claim(pod: &Meta, count: usize) -> Value {
    let request =
        json!({"name": "gpu", "exactly": {"deviceClassName": "gpu", "allocationMode": "ExactCount", "count": count}});
    json!({"metadata": metadata(&pod.namespace, &pod.name), "spec": {"devices": {"requests": [request]}}})
}

impl Simulation<'_> {
    pub(super) fn equip_node(&mut self, node: &str) {
        let class = json!({
            "metadata": metadata("", "local"),
            "provisioner": "kubernetes.io/no-provisioner",
            "volumeBindingMode": "WaitForFirstConsumer",
        });
        self.engine.storage_changed(volumes::StorageChange::Class(Applied(record(&class))));
        let driver = json!({"name": DRIVER, "nodeID": node, "allocatable": {"count": DISKS_PER_NODE}});
        let limits = json!({"metadata": metadata("", node), "spec": {"drivers": [driver]}});
        self.engine.storage_changed(volumes::StorageChange::CsiNode(Applied(record(&limits))));
        for index in 0..self.random.u8(..3) {
            let name = Text::from(format!("{node}-disk{index}"));
            let disk = LocalDisk { node: node.into(), bytes: self.random.i64(1..4), owner: None };
            self.reference.local_disks.insert(name.clone(), disk);
            self.publish_disk(&name, None);
        }

        let gpus = self.random.usize(..4);
        let devices: Vec<_> = (0..gpus).map(|index| json!({"name": format!("gpu{index}")})).collect();
        let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices});
        self.engine.devices_changed(devices::DeviceChange::Slice(record(
            &json!({"metadata": metadata("", node), "spec": spec}),
        )));
        self.engine.devices_changed(devices::DeviceChange::Class(record(
            &json!({"metadata": metadata("", "gpu"), "spec": {}}),
        )));
        self.reference.free_gpus.insert(node.into(), gpus);
    }

    fn publish_disk(&mut self, name: &Text, claim: Option<&Meta>) {
        let disk = &self.reference.local_disks[name];
        let here = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": [disk.node]}]});
        let volume = json!({
            "metadata": metadata("", name),
            "spec": {
                "storageClassName": "local",
                "capacity": {"storage": disk.bytes.to_string()},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
                "claimRef": claim.map(|claim| metadata(&claim.namespace, &claim.name)),
            },
            "status": {"phase": if claim.is_some() { "Bound" } else { "Available" }},
        });
        self.engine.storage_changed(volumes::StorageChange::Volume(Applied(record(&volume))));
    }

    pub(super) fn with_claims(&mut self, mut pod: Pod) -> Arc<Pod> {
        let (bytes, gpus) = (self.random.i64(1..4), self.random.usize(1..3));
        let need =
            generate::one_of(&mut self.random, &[Need::AttachedDisk, Need::LocalDisk { bytes }, Need::Gpus(gpus)]);
        let name = pod.meta.name.clone();
        self.reference.needs.insert(pod.meta.uid.clone(), need);
        if need == Need::Gpus(gpus) {
            self.engine.devices_changed(devices::DeviceChange::Claim(record(&gpu_claim(&pod.meta, gpus))));
            pod.claims = vec![PodClaim { name: "gpu".into(), source: ClaimSource::Named(name) }].into();
            return Arc::new(pod);
        }
        let volume = (need == Need::AttachedDisk).then_some(name.as_str());
        if let Some(volume) = volume {
            let volume =
                json!({"metadata": metadata("", volume), "spec": {"csi": {"driver": DRIVER, "volumeHandle": volume}}});
            self.engine.storage_changed(volumes::StorageChange::Volume(Applied(record(&volume))));
        }
        self.engine
            .storage_changed(volumes::StorageChange::Claim(Applied(record(&disk_claim(&pod.meta, bytes, volume)))));
        pod.volumes = vec![PodVolume { name: "data".into(), source: PodSource::Claim(name.as_str().into()) }].into();
        Arc::new(pod)
    }

    pub(super) fn bind_volumes(&mut self, pod: &Uid, writes: &[volumes::Write]) {
        let [volumes::Write::BindVolume { volume, claim }] = writes else { panic!("unexpected writes: {writes:?}") };
        let disk = self.reference.local_disks.get_mut(&volume.name).unwrap();
        assert_eq!(disk.owner.replace(pod.clone()), None, "{} was promised twice", volume.name);
        self.publish_disk(&volume.name, Some(&claim.meta));
        let bound = disk_claim(&claim.meta, claim.requested_bytes, Some(&volume.name));
        self.engine.storage_changed(volumes::StorageChange::Claim(Applied(record(&bound))));
    }

    pub(super) fn hold_gpus(&mut self, writes: &devices::Writes, node: &Text) {
        let results = writes.claims[0].allocation.as_ref().unwrap()["devices"]["results"].as_array().unwrap();
        let gpus: Vec<_> = results.iter().map(|result| format!("{}/{}", result["pool"], result["device"])).collect();
        let held = self.gpus_held.values().flat_map(|(_, held)| held).find(|held| gpus.contains(held));
        assert_eq!(held, None, "a device was promised twice");
        *self.reference.free_gpus.get_mut(node).unwrap() -= gpus.len();
        self.gpus_held.insert(writes.pod.uid.clone(), (node.clone(), gpus));
    }

    /// The engine has taken a pod's place back before anything was written for it.
    pub(super) fn call_off_binding(&mut self, uid: &Uid) {
        assert!(self.remove_occupant(uid).is_some());
        self.in_flight.retain(|action| !matches!(action, Action::Bind { pod, .. } if pod.meta.uid == *uid));
        self.free_gpus_of(uid);
        *self.coverage.entry("requeued").or_default() += 1;
    }

    fn free_gpus_of(&mut self, pod: &Uid) {
        if let Some((node, gpus)) = self.gpus_held.remove(pod) {
            *self.reference.free_gpus.get_mut(&node).unwrap() += gpus.len();
        }
    }

    pub(super) fn write_claims(&mut self, writes: &devices::Writes, succeeds: bool) {
        if !writes.begin() {
            return;
        }
        if !succeeds {
            self.free_gpus_of(&writes.pod.uid);
            return self.engine.claims_written(writes.receipt(Vec::new()));
        }
        let mut claim = gpu_claim(&writes.pod, self.gpus_held[&writes.pod.uid].1.len());
        claim["metadata"]["resourceVersion"] = "2".into();
        claim["status"] = json!({"allocation": writes.claims[0].allocation});
        self.engine.claims_written(writes.receipt(vec![record(&claim)]));
    }

    /// A pod's claims go with it, and its local disk is recycled.
    pub(super) fn remove_claims_of(&mut self, pod: &Uid) {
        self.free_gpus_of(pod);
        for namespace in generate::NAMESPACES {
            let claim = Meta { namespace: namespace.into(), name: pod.to_string().into(), ..Meta::default() };
            match self.reference.needs.get(pod) {
                Some(Need::Gpus(_)) => {
                    let gone = record::<devices::ResourceClaim>(&gpu_claim(&claim, 1));
                    self.engine.devices_changed(devices::DeviceChange::ClaimDeleted(gone.meta.clone()))
                }
                Some(_) => self
                    .engine
                    .storage_changed(volumes::StorageChange::Claim(Deleted(record(&disk_claim(&claim, 1, None))))),
                None => {}
            }
        }
        let mut disks = self.reference.local_disks.iter_mut();
        if let Some(name) =
            disks.find_map(|(name, disk)| disk.owner.take_if(|owner| owner == pod).map(|_| name.clone()))
        {
            self.publish_disk(&name, None);
        }
    }
}
