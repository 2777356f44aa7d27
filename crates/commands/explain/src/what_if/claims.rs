//! What the API server and the volume controller do with a new claim.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use model::storage::{Claim, ClaimPhase, CsiVolume, InTreePlugin, PersistentVolume, StorageClass, VolumeSource};
use model::{Meta, Name, Text};

use crate::cluster::Snapshot;
use crate::output::Warnings;

const IS_DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";

/// The namespace and name of each claim.
pub(super) type Known = HashSet<(Text, Name)>;

pub(super) fn known(snapshot: &Snapshot) -> Known {
    snapshot.claims.iter().map(|claim| (claim.meta.namespace.clone(), claim.meta.name.clone())).collect()
}

/// Gives the claims from position `first` on the default class, and binds those that do not wait for a pod.
pub(super) fn provision(snapshot: &mut Snapshot, first: usize, warnings: &mut Warnings) {
    let default = snapshot.storage_classes.iter().map(|class| &class.metadata).rfind(|metadata| {
        metadata.annotations.iter().flatten().any(|(key, value)| key == IS_DEFAULT && value == "true")
    });
    let default = Text::from(default.and_then(|metadata| metadata.name.as_deref()).unwrap_or_default());
    let volumes: HashMap<_, _> = snapshot.volumes.iter().map(|volume| (volume.name.clone(), volume.clone())).collect();
    let stocked: HashSet<_> = volumes.values().filter(|volume| volume.available).map(|volume| &volume.class).collect();
    for claim in snapshot.claims.iter_mut().skip(first).map(Arc::make_mut) {
        let named = claim.volume_name.as_ref().and_then(|name| volumes.get(name));
        if named.is_none() {
            if claim.class.is_empty() && claim.volume_name.is_none() {
                claim.class = default.clone();
            }
            let (name, class) = (&claim.class, snapshot.classes.iter().rfind(|class| *class.meta.name == *claim.class));
            if class.is_some_and(|class| class.waits_for_consumer) {
                continue;
            }
            // With no classes at all, they were more likely left out of a dump.
            let is_provided = class.map_or(snapshot.classes.is_empty(), |class| class.can_provision());
            if !is_provided && !stocked.contains(name) {
                warnings.add(format!("no provisioner or free volume serves the storage class {name:?}"));
                continue;
            }
            warnings.add(format!("new claims of class {name:?} are assumed to get volumes that any node can reach"));
        }
        snapshot.volumes.push(bind(claim, named.map(|volume| &**volume), &snapshot.classes).into());
    }
}

/// Binds the claim to the volume, or to a new one.
pub(super) fn bind(
    claim: &mut Claim,
    volume: Option<&PersistentVolume>,
    classes: &[Arc<StorageClass>],
) -> PersistentVolume {
    let mut volume = volume.cloned().unwrap_or_else(|| new_volume(claim, classes));
    (volume.claim, volume.available) = (Some((&claim.meta).into()), false);
    (claim.volume_name, claim.bind_completed, claim.phase) = (Some(volume.name.clone()), true, ClaimPhase::Bound);
    claim.resource_version.push('1');
    volume.resource_version.push('1');
    volume
}

/// It belongs to its class's driver, so that it counts against a node's limit on volumes.
fn new_volume(claim: &Claim, classes: &[Arc<StorageClass>]) -> PersistentVolume {
    let name = Text::from(format!("pvc-{}", claim.meta.uid));
    let class = classes.iter().rfind(|class| *class.meta.name == *claim.class).filter(|class| class.can_provision());
    let source = class.map_or(VolumeSource::Other, |class| {
        let migrated = InTreePlugin::named(&class.provisioner).map(|plugin| plugin.driver().into());
        VolumeSource::Csi(CsiVolume {
            driver: migrated.unwrap_or_else(|| class.provisioner.clone()),
            handle: name.clone(),
        })
    });
    let meta = Meta { name: name.as_str().into(), uid: name.as_str().into(), ..Meta::default() };
    PersistentVolume { meta, name, class: claim.class.clone(), source, ..PersistentVolume::default() }
}
