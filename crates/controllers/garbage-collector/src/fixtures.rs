//! Builders for tests. An object is a ConfigMap in namespace `ns` whose UID is its name.

use model::{Meta, OwnerRef, Shared};

use crate::catalog::ResourceType;
use crate::graph::ObjectId;

impl From<&str> for ObjectId {
    fn from(uid: &str) -> Self {
        Self::new(&config_maps(), &uid.into())
    }
}

pub(crate) fn resource(group: &str, plural: &str, kind: &str, namespaced: bool) -> Shared<ResourceType> {
    ResourceType { group: group.into(), version: "v1".into(), plural: plural.into(), kind: kind.into(), namespaced }
        .into()
}

pub(crate) fn config_maps() -> Shared<ResourceType> {
    resource("", "configmaps", "ConfigMap", true)
}

pub(crate) fn object(name: &str, owners: &[&str]) -> Meta {
    let reference = |&name: &&str| OwnerRef {
        api_version: "v1".into(),
        kind: "ConfigMap".into(),
        name: name.into(),
        uid: name.into(),
        ..OwnerRef::default()
    };
    let owners = owners.iter().map(reference).collect();
    Meta { namespace: "ns".into(), name: name.into(), uid: name.into(), owners, ..Meta::default() }
}

pub(crate) fn with_references(object: Meta, change: impl Fn(OwnerRef) -> OwnerRef) -> Meta {
    Meta { owners: object.owners.iter().cloned().map(change).collect(), ..object }
}

pub(crate) fn blocking(object: Meta) -> Meta {
    with_references(object, |reference| OwnerRef { block_owner_deletion: true, ..reference })
}

pub(crate) fn finalized(object: Meta, finalizer: &str) -> Meta {
    Meta { finalizers: vec![finalizer.into()].into(), ..object }
}

pub(crate) fn waiting(object: Meta) -> Meta {
    Meta { deleting: true, ..finalized(object, "foregroundDeletion") }
}

pub(crate) fn orphaning(object: Meta) -> Meta {
    Meta { deleting: true, ..finalized(object, "orphan") }
}
