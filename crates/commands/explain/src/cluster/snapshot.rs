//! The cluster at one moment: the records that scheduling and attaching read, and whole objects.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use devices::{DeviceClass, DeviceTaintRule, ResourceClaim, ResourceSlice};
use features::Features;
use garbage_collector::ResourceType;
use jiff::Timestamp;
use model::storage::{Claim, CsiDriver, CsiNode, PersistentVolume, StorageCapacity, StorageClass, VolumeAttachment};
use model::{
    DecodeError, DisruptionBudget, Encoding, Format, Kind, Meta, Namespace, Node, Parts, Pod, Record, ReplicaSet,
    ReplicationController, Resource, Service, Shared, StatefulSet, Text,
};
use serde_json::value::{RawValue, to_raw_value};

use super::blocks::Extent;
use super::dump::Dump;
use super::live::Lister;
use super::objects::{Head, Objects};
use super::unread::Unread;
use super::{Origin, Purpose, Source, release};
use crate::output::Warnings;

/// How one kind becomes records.
pub(super) struct Reader {
    resource: Resource,
    pub(super) format: Format,
    is_for_attaching: bool,
    add: fn(&mut Snapshot, Encoding, &[u8]) -> Result<(), DecodeError>,
}

/// How much of an object goes into [`Objects`].
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keep {
    Nothing,
    Metadata,
    Whole,
    /// Whole, and already in its blocks.
    Packed(Extent),
}

fn add_record<R: Record>(
    records: &mut Vec<Arc<R>>,
    parts: Parts,
    encoding: Encoding,
    bytes: &[u8],
) -> Result<(), DecodeError> {
    let decoded = R::decode_parts(encoding, bytes, parts)
        .inspect_err(|_| records.extend(R::salvage(encoding, bytes).map(Arc::new)))?;
    records.push(Arc::new(decoded.record));
    Ok(())
}

/// Most of a node's JSON describes its machine and images, which only its record and its release are read from.
fn without_inventory(node: &[u8]) -> Option<Vec<u8>> {
    let mut node: BTreeMap<&str, &RawValue> = serde_json::from_slice(node).ok()?;
    let mut status: BTreeMap<&str, &RawValue> = serde_json::from_str(node.get("status")?.get()).ok()?;
    status.retain(|field, _| !matches!(*field, "addresses" | "images" | "nodeInfo"));
    let status = to_raw_value(&status).ok()?;
    node.insert("status", &status);
    serde_json::to_vec(&node).ok()
}

macro_rules! snapshot {
    ($(attaching: $is_for_attaching:literal { $($field:ident: $record:ty,)* })*) => {
        #[derive(Default)]
        pub(crate) struct Snapshot {
            $($(pub(crate) $field: Vec<Arc<$record>>,)*)*
            pub(crate) objects: Objects,
            pub(crate) unread: Unread,
            pub(crate) features: Features,
            /// For a dump, the latest time that it mentions.
            pub(crate) now: Timestamp,
            pub(super) pod_parts: OnceLock<Parts>,
            pub(super) nodes_by_name: OnceLock<HashMap<Text, Arc<Node>>>,
        }

        static READERS: &[Reader] = &[$($(Reader {
            resource: <$record>::RESOURCE,
            format: <$record>::FORMAT,
            is_for_attaching: $is_for_attaching,
            add: |snapshot, encoding, bytes| add_record(&mut snapshot.$field, Parts::DEFAULT, encoding, bytes),
        },)*)*];
    };
}

snapshot! {
    attaching: true {
        nodes: Node,
        pods: Pod,
        claims: Claim,
        volumes: PersistentVolume,
        drivers: CsiDriver,
        csi_nodes: CsiNode,
        attachments: VolumeAttachment,
        classes: StorageClass,
    }
    attaching: false {
        namespaces: Namespace,
        services: Service,
        replication_controllers: ReplicationController,
        replica_sets: ReplicaSet,
        stateful_sets: StatefulSet,
        budgets: DisruptionBudget,
        capacities: StorageCapacity,
        device_claims: ResourceClaim,
        device_classes: DeviceClass,
        device_slices: ResourceSlice,
        device_taint_rules: DeviceTaintRule,
    }
}

impl Reader {
    pub(super) fn of(resource: &ResourceType, purpose: Purpose<'_>) -> Option<&'static Self> {
        let mut needed = READERS.iter().filter(|it| it.is_for_attaching || purpose != Purpose::Attaching);
        needed.find(|it| resource.group == it.resource.group && resource.plural == it.resource.plural)
    }
}

impl Snapshot {
    pub(crate) async fn read(source: &Source, purpose: Purpose<'_>, warnings: &mut Warnings) -> Result<Self> {
        let is_placing = !matches!(purpose, Purpose::Namespace(_));
        let snapshot = match &source.origin {
            Origin::Live(client) => {
                let features = release::features(release::of_server(client).await?, source, purpose, warnings);
                let (lister, mut snapshot) =
                    (Lister::new(client), Self { features, now: Timestamp::now(), ..Self::default() });
                lister.records(&mut snapshot, purpose, |plural| is_placing || plural == "nodes", warnings).await?;
                let namespace = if purpose.is_local() { &source.namespace } else { "" };
                lister.objects(&mut snapshot, purpose, namespace, warnings).await?;
                snapshot
            }
            Origin::Dump(paths) => Dump::read(source, paths, purpose, warnings)?.snapshot,
        };
        if is_placing {
            snapshot.warn_of_gaps(source, purpose, warnings);
            snapshot.unread.require(&["nodes", "pods"], "what runs where")?;
        }
        Ok(snapshot)
    }

    /// Adds the scheduler's records to what [`Purpose::Namespace`] read. Most answers do without, and on a large cluster
    /// they take long to list.
    pub(crate) async fn complete(&mut self, source: &Source, warnings: &mut Warnings) -> Result<()> {
        let purpose = Purpose::Namespace(&[]);
        if let Origin::Live(client) = &source.origin {
            Lister::new(client).records(self, purpose, |plural| plural != "nodes", warnings).await?;
        }
        self.warn_of_gaps(source, purpose, warnings);
        Ok(())
    }

    pub(crate) fn node(&self, name: &Text) -> Option<&Arc<Node>> {
        self.nodes_by_name
            .get_or_init(|| self.nodes.iter().map(|node| (node.name.clone(), node.clone())).collect())
            .get(name)
    }

    /// Warns of kinds that were probably left out of the command that made a dump.
    fn warn_of_gaps(&self, source: &Source, purpose: Purpose<'_>, warnings: &mut Warnings) {
        let has_claim = |pod: &Arc<Pod>| pod.volumes.iter().any(|volume| volume.claim_name(&pod.meta.name).is_some());
        let is_bound = |claim: &Arc<Claim>| claim.volume_name.is_some();
        let lists_volumes =
            purpose == Purpose::Attaching && self.nodes.iter().any(|node| !node.volumes_attached.is_empty());
        for (plural, matters, what) in [
            ("nodes", true, "nodes"),
            ("pods", true, "pods, so every node counts as empty"),
            ("persistentvolumeclaims", self.pods.iter().any(has_claim), "PersistentVolumeClaims, though pods use some"),
            ("persistentvolumes", self.claims.iter().any(is_bound), "PersistentVolumes, though claims are bound"),
            ("volumeattachments", lists_volumes, "VolumeAttachments, though nodes list attached volumes"),
        ] {
            if matters && source.is_dump() && self.unread.lacks(plural) {
                warnings.add(format!("the dump has no {what}"));
            }
        }
    }

    /// What the engine's pods must be decoded with.
    pub(crate) fn pod_parts(&self) -> Parts {
        *self.pod_parts.get_or_init(|| placement::Config { features: self.features, ..Default::default() }.pod_parts())
    }

    /// An object whose record cannot be decoded is kept all the same, since it may own others.
    pub(super) fn insert(
        &mut self,
        resource: &Shared<ResourceType>,
        reader: Option<&Reader>,
        keep: Keep,
        encoding: Encoding,
        bytes: &[u8],
    ) -> Result<(), DecodeError> {
        let mut pods = Vec::new();
        let is_pod = resource.group.is_empty() && resource.kind == "Pod";
        let outcome = match reader {
            _ if is_pod => add_record(&mut pods, self.pod_parts(), encoding, bytes),
            Some(reader) => (reader.add)(self, encoding, bytes),
            None => Ok(()),
        };
        self.pods.extend(pods.iter().filter(|_| reader.is_some()).cloned());
        if keep != Keep::Nothing {
            let head = match pods.pop() {
                Some(pod) => Head::Pod(pod),
                None => Head::Other(Arc::new(Meta::decode(encoding, bytes)?.record)),
            };
            let json = match keep {
                Keep::Whole if resource.kind == "Node" => {
                    Some(self.objects.blocks.push(without_inventory(bytes).as_deref().unwrap_or(bytes)))
                }
                Keep::Whole => Some(self.objects.blocks.push(bytes)),
                Keep::Packed(extent) => Some(extent),
                Keep::Nothing | Keep::Metadata => None,
            };
            self.objects.push(resource, head, json);
        }
        outcome
    }
}
