//! The node record.

use crate::{
    DecodeError, Decoded, Encoding, Format, Kind, Labels, Meta, Record, Resource, Resources, Shared, Text, wire,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub meta: Meta,
    /// The name again, in the form that pods refer to it by.
    pub name: Text,
    /// In seconds since the Unix epoch.
    pub created: i64,
    pub labels: Labels,
    pub unschedulable: bool,
    pub taints: Shared<Vec<Taint>>,
    /// Includes `pods`, the number of pod slots.
    pub allocatable: Shared<Resources>,
    /// One entry for each name of each image, sorted by name.
    pub images: Shared<Vec<Image>>,
    /// What the kubelet says that it can do.
    pub declared_features: Shared<Vec<Text>>,
    /// The `Ready` condition is `True`.
    pub ready: bool,
    /// The kubelet leaves attaching volumes to the control plane.
    pub attach_managed: bool,
    pub volumes_attached: Vec<AttachedVolume>,
    pub volumes_in_use: Vec<Text>,
    /// The seconds in [`Node::TTL_ANNOTATION`], if it is there and a number.
    pub ttl: Option<i64>,
    pub extensions: crate::Extensions,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Taint {
    pub key: Text,
    pub value: Text,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
    /// One from a later release. As a taint it keeps pods away.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Image {
    pub name: Text,
    pub bytes: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttachedVolume {
    pub name: Text,
    pub device_path: Text,
}

impl Effect {
    pub(crate) fn parse(effect: &str) -> Self {
        match effect {
            "NoSchedule" => Self::NoSchedule,
            "PreferNoSchedule" => Self::PreferNoSchedule,
            "NoExecute" => Self::NoExecute,
            _ => Self::Unknown,
        }
    }
}

impl Node {
    pub const TTL_ANNOTATION: &str = "node.alpha.kubernetes.io/ttl";
    pub const ATTACH_ANNOTATION: &str = "volumes.kubernetes.io/controller-managed-attach-detach";

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }
}

fn images(listed: &[wire::ContainerImage]) -> Shared<Vec<Image>> {
    let named = listed.iter().flat_map(|image| image.names.iter().map(|name| (name, image.size_bytes)));
    let mut images: Vec<_> = named.map(|(name, bytes)| Image { name: name.into(), bytes }).collect();
    images.sort_by(|a, b| a.name.cmp(&b.name));
    images.dedup_by(|a, b| a.name == b.name);
    images.shrink_to_fit();
    images.into()
}

fn declared_features(listed: &[wire::Str]) -> Shared<Vec<Text>> {
    let mut features: Vec<_> = listed.iter().map(Text::from).collect();
    features.sort_unstable();
    features.dedup();
    features.into()
}

impl Record for Node {
    const FORMAT: Format = Format::Protobuf;

    crate::extensible!(no_other_parts);

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let wire::Node { metadata, spec, status } = wire::decode(encoding, bytes)?;
        let wire::AnnotatedMeta { annotations, creation_timestamp, .. } =
            wire::decode::<wire::Annotated>(encoding, bytes)?.metadata;
        let taint = |t: &wire::Taint| Taint {
            key: (&t.key).into(),
            value: (&t.value).into(),
            effect: Effect::parse(&t.effect),
        };
        let attached = |volume: &wire::AttachedVolume| AttachedVolume {
            name: (&volume.name).into(),
            device_path: (&volume.device_path).into(),
        };
        let allocatable = wire::quantities(&status.allocatable).collect::<Result<Vec<_>, _>>()?;
        Ok(metadata.decoded(Self {
            meta: Meta::from(&metadata),
            name: (&metadata.name).into(),
            created: creation_timestamp.unwrap_or_default().seconds,
            labels: (&metadata.labels).into(),
            unschedulable: spec.unschedulable,
            taints: spec.taints.iter().map(taint).collect(),
            allocatable: Resources::new(allocatable).into(),
            images: images(&status.images),
            declared_features: declared_features(&status.declared_features),
            ready: status.conditions.iter().any(|condition| condition.kind == "Ready" && condition.status == "True"),
            attach_managed: annotations.contains_key(Self::ATTACH_ANNOTATION),
            volumes_attached: status.volumes_attached.iter().map(attached).collect(),
            volumes_in_use: status.volumes_in_use.iter().map(Text::from).collect(),
            ttl: annotations.get(Self::TTL_ANNOTATION).and_then(|seconds| seconds.parse().ok()),
            extensions: Default::default(),
        }))
    }
}

impl Kind for Node {
    const RESOURCE: Resource = Resource { group: "", version: "v1", plural: "nodes" };
}
