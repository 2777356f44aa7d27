//! The ResourceClaim record. Its requests and devices are left to its readers' [extensions](crate::Extension).

use serde::{Deserialize, de::IgnoredAny};

use crate::{
    DecodeError, Decoded, Encoding, Extensions, Format, Kind, Meta, Name, OwnerRef, Record, Resource, Uid, nullable,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceClaim {
    pub meta: Meta,
    /// Every write to a claim is conditional on it.
    pub resource_version: Name,
    pub is_allocated: bool,
    /// `status.reservedFor`, in its order.
    pub consumers: Vec<Consumer>,
    pub extensions: Extensions,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Consumer {
    pub is_pod: bool,
    pub name: Name,
    pub uid: Uid,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireClaim {
    #[serde(deserialize_with = "nullable")]
    status: WireStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireStatus {
    allocation: Option<IgnoredAny>,
    #[serde(deserialize_with = "nullable")]
    reserved_for: Vec<WireConsumer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireConsumer {
    api_group: Name,
    resource: Name,
    name: Name,
    uid: String,
}

impl ResourceClaim {
    /// Is `true` on a claim that a scheduler made for a pod's extended resources.
    pub const EXTENDED_RESOURCE_ANNOTATION: &str = "resource.kubernetes.io/extended-resource-claim";

    /// The pod that it was generated for.
    pub fn owner(&self) -> Option<&OwnerRef> {
        self.meta.controller().filter(|owner| owner.api_version == "v1" && owner.kind == "Pod")
    }

    pub fn is_owned_by(&self, pod: &Meta) -> bool {
        self.meta.namespace == pod.namespace && self.owner().is_some_and(|owner| owner.uid == pod.uid)
    }
}

impl Record for ResourceClaim {
    /// Only JSON shows the fields of later releases, which a scheduler must not overlook.
    const FORMAT: Format = Format::Json;

    crate::extensible!(no_other_parts);

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        let WireClaim { status } = serde_json::from_slice(bytes)?;
        let consumer = |it: WireConsumer| Consumer {
            is_pod: it.api_group.is_empty() && it.resource == "pods",
            name: it.name,
            uid: it.uid.as_str().into(),
        };
        let record = Self {
            meta,
            resource_version: resource_version.clone(),
            is_allocated: status.allocation.is_some(),
            consumers: status.reserved_for.into_iter().map(consumer).collect(),
            extensions: Extensions::default(),
        };
        Ok(Decoded { record, resource_version })
    }
}

impl Kind for ResourceClaim {
    const RESOURCE: Resource = Resource { group: "resource.k8s.io", version: "v1", plural: "resourceclaims" };
}
