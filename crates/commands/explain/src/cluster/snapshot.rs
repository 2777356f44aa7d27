//! The records that scheduling and attaching read.

use std::sync::Arc;

use anyhow::{Context, Result};
use client::{Client, ErrorKind, Path};
use devices::{DeviceClass, ResourceClaim, ResourceSlice};
use k8s_openapi::api::{core, node, scheduling, storage};
use model::storage::{Claim, CsiDriver, CsiNode, PersistentVolume, StorageCapacity, StorageClass, VolumeAttachment};
use model::{
    DecodeError, DisruptionBudget, Encoding, Format, Kind, Namespace, Node, Pod, Record, ReplicaSet,
    ReplicationController, Resource, Service, StatefulSet,
};

use super::unread::Unread;
use super::{Origin, Source, list, live_progress, read_dump};
use crate::documents::{decode, kind_of};
use crate::output::{Warnings, some_of};

/// Each purpose needs the kinds of those before it too.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Purpose {
    Attaching,
    Scheduling,
    Admission,
}

struct Reader {
    kind: &'static str,
    resource: Resource,
    format: Format,
    purpose: Purpose,
    add: fn(&mut Snapshot, Encoding, &[u8]) -> Result<(), DecodeError>,
}

fn add_record<R: Record>(records: &mut Vec<Arc<R>>, encoding: Encoding, bytes: &[u8]) -> Result<(), DecodeError> {
    let decoded =
        R::decode(encoding, bytes).inspect_err(|_| records.extend(R::salvage(encoding, bytes).map(Arc::new)))?;
    records.push(Arc::new(decoded.record));
    Ok(())
}

macro_rules! snapshot {
    (records { $($field:ident: $record:ty, $kind:literal, $purpose:ident;)* } whole { $($list:ident: $api:ty;)* }) => {
        #[derive(Default)]
        pub(crate) struct Snapshot {
            $(pub(crate) $field: Vec<Arc<$record>>,)*
            $(pub(crate) $list: Vec<$api>,)*
            pub(crate) unread: Unread,
        }

        const READERS: &[Reader] = &[
            $(Reader {
                kind: $kind,
                resource: <$record>::RESOURCE,
                format: <$record>::FORMAT,
                purpose: Purpose::$purpose,
                add: |snapshot, encoding, bytes| add_record(&mut snapshot.$field, encoding, bytes),
            },)*
            $(Reader {
                kind: <$api as k8s_openapi::Resource>::KIND,
                resource: Resource {
                    group: <$api as k8s_openapi::Resource>::GROUP,
                    version: <$api as k8s_openapi::Resource>::VERSION,
                    plural: <$api as k8s_openapi::Resource>::URL_PATH_SEGMENT,
                },
                format: Format::Json,
                purpose: Purpose::Admission,
                add: |snapshot, _, bytes| {
                    snapshot.$list.push(serde_json::from_slice(bytes)?);
                    Ok(())
                },
            },)*
        ];
    };
}

snapshot! {
    records {
        nodes: Node, "Node", Attaching;
        pods: Pod, "Pod", Attaching;
        claims: Claim, "PersistentVolumeClaim", Attaching;
        volumes: PersistentVolume, "PersistentVolume", Attaching;
        drivers: CsiDriver, "CSIDriver", Attaching;
        csi_nodes: CsiNode, "CSINode", Attaching;
        attachments: VolumeAttachment, "VolumeAttachment", Attaching;
        classes: StorageClass, "StorageClass", Attaching;
        namespaces: Namespace, "Namespace", Scheduling;
        services: Service, "Service", Scheduling;
        replication_controllers: ReplicationController, "ReplicationController", Scheduling;
        replica_sets: ReplicaSet, "ReplicaSet", Scheduling;
        stateful_sets: StatefulSet, "StatefulSet", Scheduling;
        budgets: DisruptionBudget, "PodDisruptionBudget", Scheduling;
        capacities: StorageCapacity, "CSIStorageCapacity", Scheduling;
        device_claims: ResourceClaim, "ResourceClaim", Scheduling;
        device_classes: DeviceClass, "DeviceClass", Scheduling;
        device_slices: ResourceSlice, "ResourceSlice", Scheduling;
    }
    whole {
        limit_ranges: core::v1::LimitRange;
        priority_classes: scheduling::v1::PriorityClass;
        runtime_classes: node::v1::RuntimeClass;
        storage_classes: storage::v1::StorageClass;
    }
}

impl Snapshot {
    pub(crate) async fn read(source: &Source, purpose: Purpose, warnings: &mut Warnings) -> Result<Self> {
        let mut snapshot = Self::default();
        match &source.origin {
            Origin::Live(client) => snapshot.list(client, purpose, warnings).await?,
            Origin::Dump(files) => {
                read_dump(files, warnings, |object| snapshot.add(object, purpose))?;
                snapshot.warn_of_gaps(purpose, warnings);
            }
        }
        Ok(snapshot)
    }

    /// Kinds that were probably left out of the command that made a dump.
    fn warn_of_gaps(&self, purpose: Purpose, warnings: &mut Warnings) {
        let has_claim = |pod: &Arc<Pod>| pod.volumes.iter().any(|volume| volume.claim_name(&pod.meta.name).is_some());
        let is_bound = |claim: &Arc<Claim>| claim.volume_name.is_some();
        let lists_volumes =
            purpose == Purpose::Attaching && self.nodes.iter().any(|node| !node.volumes_attached.is_empty());
        for (is_missing, what) in [
            (self.nodes.is_empty(), "nodes"),
            (self.pods.is_empty(), "pods, so every node counts as empty"),
            (self.claims.is_empty() && self.pods.iter().any(has_claim), "PersistentVolumeClaims, though pods use some"),
            (self.volumes.is_empty() && self.claims.iter().any(is_bound), "PersistentVolumes, though claims are bound"),
            (self.attachments.is_empty() && lists_volumes, "VolumeAttachments, though nodes list attached volumes"),
        ] {
            if is_missing {
                warnings.add(format!("the dump has no {what}"));
            }
        }
    }

    /// Ignores a kind that the purpose does not need.
    pub(crate) fn add(&mut self, object: &serde_json::Value, purpose: Purpose) -> Result<()> {
        let (group, kind) = kind_of(object);
        for reader in READERS.iter().filter(|r| r.kind == kind && r.resource.group == group && r.purpose <= purpose) {
            decode(object, |encoding, bytes| (reader.add)(self, encoding, bytes))
                .with_context(|| format!("{kind} {}", object["metadata"]["name"]))?;
        }
        Ok(())
    }

    async fn list(&mut self, client: &Client, purpose: Purpose, warnings: &mut Warnings) -> Result<()> {
        let (progress, mut forbidden) = (live_progress(), Vec::new());
        for reader in READERS.iter().filter(|reader| reader.purpose <= purpose) {
            let Resource { group, version, plural } = reader.resource;
            let take = |encoding, bytes: &[u8]| {
                if let Err(error) = (reader.add)(self, encoding, bytes) {
                    let cause = format!("a {} cannot be decoded: {error}", reader.kind);
                    warnings.add(format!("the answer is incomplete: {cause}"));
                    self.unread.add(plural, cause);
                }
            };
            match list(client, &Path::new(group, version, plural), reader.format, &progress, take).await {
                Err(error) if matches!(reader.kind, "Node" | "Pod") => return Err(error.into()),
                Err(error) if matches!(error.kind(), ErrorKind::UnknownPath | ErrorKind::Forbidden) => {
                    forbidden.extend((error.kind() == ErrorKind::Forbidden).then_some(plural));
                    self.unread.add(plural, error.to_string());
                }
                outcome => outcome?,
            }
        }
        if !forbidden.is_empty() {
            warnings.add(format!("the answer is incomplete: you may not list {}", some_of(forbidden)));
        }
        self.unread.require(&["nodes", "pods"], "what runs where")
    }
}
