//! The metadata that every record carries.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{DecodeError, Decoded, Encoding, Format, Name, Record, Shared, Text, Uid, wire};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    /// Empty for a cluster-scoped object.
    pub namespace: Text,
    pub name: Name,
    pub uid: Uid,
    pub owners: Shared<Vec<OwnerRef>>,
    pub finalizers: Shared<Vec<Text>>,
    /// The object has a `deletionTimestamp`.
    pub deleting: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct OwnerRef {
    pub api_version: Text,
    pub kind: Text,
    pub name: Name,
    pub uid: Uid,
    pub controller: bool,
    pub block_owner_deletion: bool,
}

impl Meta {
    pub fn controller(&self) -> Option<&OwnerRef> {
        self.owners.iter().find(|owner| owner.controller)
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|held| held == finalizer)
    }
}

/// `namespace/name`, or the name alone for a cluster-scoped object.
impl fmt::Display for Meta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_key(f, &self.namespace, &self.name)
    }
}

fn write_key(f: &mut fmt::Formatter<'_>, namespace: &str, name: &str) -> fmt::Result {
    if namespace.is_empty() { f.write_str(name) } else { write!(f, "{namespace}/{name}") }
}

impl From<&wire::ObjectMeta> for Meta {
    fn from(meta: &wire::ObjectMeta) -> Self {
        let owner = |owner: &wire::OwnerReference| OwnerRef {
            api_version: (&owner.api_version).into(),
            kind: (&owner.kind).into(),
            name: Name::new(&owner.name),
            uid: owner.uid.as_str().into(),
            controller: owner.controller,
            block_owner_deletion: owner.block_owner_deletion,
        };
        Self {
            namespace: (&meta.namespace).into(),
            name: Name::new(&meta.name),
            uid: meta.uid.as_str().into(),
            owners: meta.owner_references.iter().map(owner).collect(),
            finalizers: meta.finalizers.iter().map(Text::from).collect(),
            deleting: meta.deletion_timestamp.is_some(),
        }
    }
}

impl From<&ObjectMeta> for Meta {
    fn from(meta: &ObjectMeta) -> Self {
        let owners = meta.owner_references.iter().flatten().map(|owner| OwnerRef {
            api_version: (&owner.api_version).into(),
            kind: (&owner.kind).into(),
            name: Name::new(&owner.name),
            uid: owner.uid.as_str().into(),
            controller: owner.controller == Some(true),
            block_owner_deletion: owner.block_owner_deletion == Some(true),
        });
        Self {
            namespace: meta.namespace.as_deref().unwrap_or_default().into(),
            name: meta.name.as_deref().unwrap_or_default().into(),
            uid: meta.uid.as_deref().unwrap_or_default().into(),
            owners: owners.collect(),
            finalizers: meta.finalizers.iter().flatten().map(Text::from).collect(),
            deleting: meta.deletion_timestamp.is_some(),
        }
    }
}

impl Record for Meta {
    const FORMAT: Format = Format::Metadata;

    fn meta(&self) -> &Meta {
        self
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let wire::MetadataOnly { metadata } = wire::decode(encoding, bytes)?;
        Ok(metadata.decoded(Self::from(&metadata)))
    }
}

/// What a watch needs from a bookmark, or from an object that is otherwise unreadable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub namespace: Text,
    pub name: Name,
    pub uid: Uid,
    pub resource_version: Name,
    /// This bookmark ends a streaming list.
    pub initial_events_end: bool,
}

impl Header {
    pub fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Self, DecodeError> {
        let wire::Annotated { metadata } = wire::decode(encoding, bytes)?;
        Ok(Self {
            initial_events_end: metadata.annotations.get("k8s.io/initial-events-end").is_some_and(|end| *end == "true"),
            namespace: (&metadata.namespace).into(),
            name: metadata.name.0,
            uid: metadata.uid.as_str().into(),
            resource_version: metadata.resource_version.0,
        })
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_key(f, &self.namespace, &self.name)
    }
}
