//! The Lease that a kubelet renews. No object changes more often, so almost nothing of it is read.

use controller::Query;
use model::{DecodeError, Decoded, Encoding, Format, Kind, Meta, Record, Resource};
use serde::{Deserialize, Deserializer};

pub(super) const NAMESPACE: &str = "kube-node-lease";

/// It has its node's name.
#[derive(Debug, PartialEq)]
pub(super) struct NodeLease {
    pub(super) meta: Meta,
    pub(super) renewed: Option<MicroTime>,
}

/// On the kubelet's clock, so it is only ever compared for equality.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct MicroTime {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

impl<'de> Deserialize<'de> for MicroTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = jiff::Timestamp::deserialize(deserializer)?;
        Ok(Self { seconds: time.as_second(), nanos: time.subsec_nanosecond() })
    }
}

model::messages! {
    struct Object {
        #[prost(message, required, tag = "1")] metadata: Metadata,
        #[prost(message, required, tag = "2")] spec: Spec,
    }

    struct Metadata {
        #[prost(string, tag = "1")] name: String,
        #[prost(string, tag = "5")] uid: String,
        #[prost(string, tag = "6")] resource_version: String,
    }

    struct Spec {
        #[prost(message, optional, tag = "4")] renew_time: Option<MicroTime>,
    }
}

impl NodeLease {
    pub(super) fn query() -> Query {
        Query::of::<Self>().namespace(NAMESPACE)
    }
}

impl Record for NodeLease {
    const FORMAT: Format = Format::Protobuf;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Object { metadata: Metadata { name, uid, resource_version }, spec } = model::decode(encoding, bytes)?;
        let (name, uid) = (name.as_str().into(), uid.as_str().into());
        let meta = Meta { namespace: NAMESPACE.into(), name, uid, ..Meta::default() };
        Ok(Decoded { record: Self { meta, renewed: spec.renew_time }, resource_version: resource_version.into() })
    }
}

impl Kind for NodeLease {
    const RESOURCE: Resource = Resource { group: "coordination.k8s.io", version: "v1", plural: "leases" };
}
