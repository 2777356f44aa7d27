//! The volumes that any claim may take, arranged so that finding a claim's best one is no scan.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use model::{
    Text,
    storage::{AccessModes, Claim, PersistentVolume},
};

const MODES: [AccessModes; 4] = [
    AccessModes::READ_WRITE_ONCE,
    AccessModes::READ_ONLY_MANY,
    AccessModes::READ_WRITE_MANY,
    AccessModes::READ_WRITE_ONCE_POD,
];

/// What a claim and its volume have in common: the class, the attributes class and whether the mode is `Block`.
type Group = (Text, Text, bool);
type BySizeAndName = BTreeMap<(i64, Text), Arc<PersistentVolume>>;

#[derive(Default)]
pub(super) struct AvailableVolumes(HashMap<Group, HashMap<AccessModes, BySizeAndName>>);

impl AvailableVolumes {
    /// Returns false, and does nothing, if the volume is not available.
    pub(super) fn insert(&mut self, volume: &Arc<PersistentVolume>) -> bool {
        let is_available = volume.available && volume.claim.is_none() && !volume.meta.deleting;
        if is_available {
            let volumes = self.0.entry(group(volume)).or_default().entry(volume.access_modes).or_default();
            volumes.insert((volume.capacity_bytes, volume.name.clone()), volume.clone());
        }
        is_available
    }

    pub(super) fn remove(&mut self, volume: &PersistentVolume) {
        let group = group(volume);
        let Some(by_modes) = self.0.get_mut(&group) else { return };
        if let Some(volumes) = by_modes.get_mut(&volume.access_modes) {
            volumes.remove(&(volume.capacity_bytes, volume.name.clone()));
        }
        if by_modes.values().all(BTreeMap::is_empty) {
            self.0.remove(&group);
        }
    }

    /// The volume with the fewest access modes that will do, and of those the smallest.
    pub(super) fn best_for(&self, claim: &Claim) -> Option<Arc<PersistentVolume>> {
        let by_modes = self.0.get(&(claim.class.clone(), claim.attributes_class.clone(), claim.block))?;
        let smallest =
            by_modes.iter().filter(|(modes, _)| modes.contains(claim.access_modes)).filter_map(|(_, all)| {
                let mut large_enough = all.range((claim.requested_bytes, Text::default())..).map(|(_, volume)| volume);
                large_enough.find(|volume| claim.selector.as_ref().is_none_or(|it| it.matches(&volume.labels)))
            });
        let modes = |volume: &PersistentVolume| MODES.iter().filter(|it| volume.access_modes.contains(**it)).count();
        smallest.min_by_key(|volume| (modes(volume), volume.capacity_bytes, volume.name.clone())).cloned()
    }
}

fn group(volume: &PersistentVolume) -> Group {
    (volume.class.clone(), volume.attributes_class.clone(), volume.block)
}
