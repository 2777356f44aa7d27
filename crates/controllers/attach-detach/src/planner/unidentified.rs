//! The VolumeAttachments whose volume is not known, indexed by all that can tell which volume that is.

use crate::identity::{Backing, VolumeOnNode, csi_parts};
use crate::volume::Volume;
use model::storage::{AttachmentSource, VolumeAttachment};
use model::{Name, Text};
use std::collections::{BTreeMap, BTreeSet, HashMap};

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    /// The name is a hash of the handle, this driver and the node. No index can lead from a handle to it.
    Hashed {
        driver: Name,
    },
    Volume {
        driver: Name,
        name: Name,
    },
    Inline {
        driver: Name,
        handle: Name,
    },
}

#[derive(Default)]
pub(super) struct Unidentified {
    keys: BTreeMap<VolumeOnNode, Key>,
    by_key: HashMap<Key, BTreeMap<Text, BTreeSet<VolumeOnNode>>>,
    /// Counts insertions, so that a volume need not be looked for twice among the same attachments.
    pub(super) generation: u64,
}

impl Unidentified {
    pub(super) fn insert(&mut self, id: &VolumeOnNode, attachment: &VolumeAttachment) {
        let driver = Name::new(&*attachment.attacher);
        let key = match (id.backing, &attachment.source) {
            (Backing::Foreign, AttachmentSource::Volume(name)) => Key::Volume { driver, name: Name::new(&**name) },
            (Backing::Foreign, AttachmentSource::Inline(csi)) => {
                Key::Inline { driver, handle: Name::new(&*csi.handle) }
            }
            _ => Key::Hashed { driver },
        };
        if self.keys.get(id) != Some(&key) {
            self.remove(id);
            self.by_key.entry(key.clone()).or_default().entry(id.node.clone()).or_default().insert(id.clone());
            self.keys.insert(id.clone(), key);
            self.generation += 1;
        }
    }

    pub(super) fn remove(&mut self, id: &VolumeOnNode) {
        let Some(key) = self.keys.remove(id) else { return };
        let Some(nodes) = self.by_key.get_mut(&key) else { return };
        if nodes.get_mut(&id.node).is_some_and(|ids| ids.remove(id) && ids.is_empty()) {
            nodes.remove(&id.node);
        }
        if nodes.is_empty() {
            self.by_key.remove(&key);
        }
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = &VolumeOnNode> {
        self.keys.keys()
    }

    /// The attachments under a foreign name whose source is `volume`.
    pub(super) fn with_source(&self, volume: &Volume) -> Vec<VolumeOnNode> {
        let Some((driver, handle)) = csi_parts(&volume.name).filter(|_| !self.keys.is_empty()) else { return vec![] };
        let keys = [
            Key::Volume { driver: driver.into(), name: volume.label.clone() },
            Key::Inline { driver: driver.into(), handle: handle.into() },
        ];
        keys.iter().filter_map(|key| self.by_key.get(key)).flat_map(BTreeMap::values).flatten().cloned().collect()
    }

    /// The attachments that are named after `volume`. It costs one hash for each node with any of the driver's.
    pub(super) fn named_after(&self, volume: &Volume) -> Vec<VolumeOnNode> {
        let nodes = csi_parts(&volume.name).and_then(|(it, _)| self.by_key.get(&Key::Hashed { driver: it.into() }));
        let on_node = |(node, ids): (_, &BTreeSet<_>)| ids.get(&VolumeOnNode::of_volume(&volume.name, node)).cloned();
        nodes.into_iter().flatten().filter_map(on_node).collect()
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.by_key.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::csi_name;

    #[test]
    fn a_volume_is_found_among_many_and_only_its_drivers_nodes_are_searched() {
        let mut unidentified = Unidentified::default();
        let id =
            |index: usize| VolumeOnNode::of_volume(&csi_name("d", &index.to_string()), &(index % 4).to_string().into());
        let attachment = VolumeAttachment { attacher: "d".into(), ..Default::default() };
        (0..400).for_each(|index| unidentified.insert(&id(index), &attachment));
        assert_eq!(unidentified.by_key[&Key::Hashed { driver: "d".into() }].len(), 4);

        let name = csi_name("d", "7");
        let volume = Volume { name, label: "any".into(), exclusive: true, migrated: false, inline_spec: None };
        assert_eq!(unidentified.named_after(&volume), [id(7)]);
        unidentified.insert(&id(7), &attachment);
        assert_eq!(unidentified.generation, 400, "an update calls for no new search");
        (0..400).for_each(|index| unidentified.remove(&id(index)));
        assert!(unidentified.is_empty());
    }
}
