//! Plays the drivers' provisioners, which make a volume when the binder asks for one, and erase a released one.

use model::storage::{Claim, topology::ZONE};
use serde_json::{Value, json};

use super::Simulation;
use super::key::{CSI_NODES, Key, STORAGE_CLASSES, VOLUMES};
use crate::json::{items, merge, text};

const ASKED_OF: &str = "volume.kubernetes.io/storage-provisioner";

impl Simulation<'_> {
    pub(super) fn provision(&mut self, key: &Key, is_new: bool) {
        let is_unbound = |claim: &Value| text(&claim["spec"]["volumeName"]).is_empty();
        let Some(claim) = self.get(key).filter(|claim| is_unbound(claim) && self.scheduler.is_some()) else { return };
        self.stand_in_for_class(&claim);
        let (annotations, class) = (&claim["metadata"]["annotations"], text(&claim["spec"]["storageClassName"]));
        let volume = Key::new(VOLUMES, "", &format!("pvc-{}", text(&claim["metadata"]["uid"]).replace('/', "-")));
        // A claim that was waiting for its provisioner before the question goes on waiting.
        let (Some(driver), false) = (annotations[ASKED_OF].as_str(), is_new) else { return };
        if self.get(&volume).is_some() {
            return;
        }
        let class = self.get(&Key::new(STORAGE_CLASSES, "", class)).unwrap_or_default();
        let terms = match annotations[Claim::SELECTED_NODE].as_str() {
            Some(node) => self.topology_of(node, driver),
            None => {
                let name = text(&class["metadata"]["name"]);
                self.warn(format!("new claims of class {name:?} are assumed to get volumes that their pods can reach"));
                items(&class["allowedTopologies"]).iter().map(|it| it["matchLabelExpressions"].clone()).collect()
            }
        };
        let term = |labels: &Value| {
            let within = |label: &Value| json!({"key": label["key"], "operator": "In", "values": label["values"]});
            json!({"matchExpressions": Value::from_iter(items(labels).iter().map(within))})
        };
        let terms: Vec<_> = terms.iter().filter(|labels| !items(labels).is_empty()).map(term).collect();
        let mut object = volume_for(&claim, &volume.name);
        let spec = json!({
            "csi": {"driver": driver, "volumeHandle": volume.name},
            "persistentVolumeReclaimPolicy": class["reclaimPolicy"].as_str().unwrap_or("Delete"),
            "nodeAffinity": (!terms.is_empty()).then(|| json!({"required": {"nodeSelectorTerms": terms}})),
        });
        let annotations = json!({"pv.kubernetes.io/provisioned-by": driver});
        merge(&mut object, json!({"metadata": {"annotations": annotations}, "spec": spec}));
        let _ = self.create(&volume, object);
    }

    /// The node's labels by which the driver places volumes. A driver that is not known goes by the zone.
    fn topology_of(&self, node: &str, driver: &str) -> Vec<Value> {
        let key = Key::new(CSI_NODES, "", node);
        let drivers = self.get(&key).or_else(|| Some(self.index.json(self.index.get(&key)?))).unwrap_or_default();
        let known = items(&drivers["spec"]["drivers"]).iter().find(|it| it["name"] == driver);
        let keys = known.map_or(vec![ZONE], |known| items(&known["topologyKeys"]).iter().map(text).collect());
        let node = self.node(&node.into());
        let label = |key: &str| Some(json!({"key": key, "values": [node?.labels.get_str(key)?]}));
        vec![keys.into_iter().filter_map(label).collect()]
    }

    pub(super) fn reclaim(&mut self, key: &Key) {
        let Some(volume) = self.get(key).filter(|volume| volume["status"]["phase"] != "Bound") else { return };
        let is_deleting = volume["metadata"]["deletionTimestamp"].is_string();
        if is_deleting {
            self.retain_finalizers(key, |it| !it.starts_with("external-") && it != "kubernetes.io/pv-controller");
        } else if volume["status"]["phase"] == "Released" && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        {
            self.delete(key, json!({}));
        }
    }
}

/// A volume that is reserved for the claim and suits it, without a source.
pub(super) fn volume_for(claim: &Value, name: &str) -> Value {
    let (metadata, wanted) = (&claim["metadata"], &claim["spec"]);
    let spec = json!({
        "claimRef": {"namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"]},
        "capacity": {"storage": wanted["resources"]["requests"]["storage"]},
        "accessModes": wanted["accessModes"],
        "volumeMode": wanted["volumeMode"],
        "storageClassName": wanted["storageClassName"],
        "volumeAttributesClassName": wanted["volumeAttributesClassName"],
    });
    let mut volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}});
    merge(&mut volume, json!({"spec": spec}));
    volume
}
