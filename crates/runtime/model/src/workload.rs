//! Objects that group pods: namespaces, services and the controllers that keep replicas.

use crate::wire::{self, LabelSelector, ObjectMeta, StringMap, messages};
use crate::{
    DecodeError, Decoded, Dependent, Encoding, Format, Kind, Labels, Meta, Owner, Parts, Record, Replication, Resource,
    Selector, Shared,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Namespace {
    pub meta: Meta,
    pub labels: Labels,
    pub extensions: crate::Extensions,
}

impl Record for Namespace {
    const FORMAT: Format = Format::Protobuf;

    crate::extensible!(no_other_parts);

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let wire::MetadataOnly { metadata } = wire::decode(encoding, bytes)?;
        Ok(metadata.decoded(Self {
            meta: Meta::from(&metadata),
            labels: Labels::from(&metadata.labels),
            extensions: Default::default(),
        }))
    }
}

impl Kind for Namespace {
    const RESOURCE: Resource = Resource { group: "", version: "v1", plural: "namespaces" };
}

messages! {
    struct ByLabels {
        #[prost(message, required, tag = "1")] metadata: ObjectMeta,
        #[prost(message, required, tag = "2")] spec: ByLabelsSpec,
    }

    struct ByLabelsSpec {
        #[prost(btree_map = "string, string", tag = "2")] selector: StringMap,
    }

    struct BySelector {
        #[prost(message, required, tag = "1")] metadata: ObjectMeta,
        #[prost(message, required, tag = "2")] spec: BySelectorSpec,
    }

    struct BySelectorSpec {
        #[prost(message, optional, tag = "2")] selector: Option<LabelSelector>,
    }
}

impl ByLabelsSpec {
    fn parse(&self) -> Result<Selector, DecodeError> {
        Ok(if self.selector.is_empty() { Selector::Nothing } else { Selector::of_labels(&(&self.selector).into()) })
    }
}

impl BySelectorSpec {
    pub(crate) fn parse(&self) -> Result<Selector, DecodeError> {
        Selector::from_wire(self.selector.as_ref())
    }
}

/// Declares the record of a kind that selects pods. One that is given an API version keeps replicas too.
macro_rules! selects_pods {
    ($name:ident, $message:ident, $group:literal, $plural:literal $(, $api_version:literal => $replication:ident)?) => {
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            pub meta: Meta,
            pub selector: Shared<Selector>,
            $(
                /// Part of [`Parts::WORKLOAD`].
                pub $replication: Option<Box<Replication>>,
            )?
        }

        impl Record for $name {
            const FORMAT: Format = Format::Protobuf;

            fn meta(&self) -> &Meta {
                &self.meta
            }

            fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
                let $message { metadata, spec } = wire::decode(encoding, bytes)?;
                Ok(metadata.decoded(Self { meta: Meta::from(&metadata), selector: spec.parse()?.into() $(, $replication: None)? }))
            }

            $(
                fn decode_parts(encoding: Encoding, bytes: &[u8], parts: Parts) -> Result<Decoded<Self>, DecodeError> {
                    let mut decoded = Self::decode(encoding, bytes)?;
                    if parts.contains(Parts::WORKLOAD) {
                        let replication = Replication::decode(encoding, bytes)?;
                        decoded.record.$replication = Some(Box::new(replication));
                    }
                    Ok(decoded)
                }

                fn differs_in(&self, other: &Self, parts: Parts) -> bool {
                    parts.contains(Parts::WORKLOAD) || self.meta != other.meta || self.selector != other.selector
                }
            )?
        }

        impl Kind for $name {
            const RESOURCE: Resource = Resource { group: $group, version: "v1", plural: $plural };
        }

        $(impl Owner for $name {
            const API_VERSION: &'static str = $api_version;
            const KIND: &'static str = stringify!($name);

            fn selector(&self) -> &Shared<Selector> {
                &self.selector
            }
        })?
    };
}

selects_pods!(ReplicationController, ByLabels, "", "replicationcontrollers", "v1" => replication);
selects_pods!(ReplicaSet, BySelector, "apps", "replicasets", "apps/v1" => replication);

impl Dependent for ReplicaSet {
    const NOUN: &'static str = "ReplicaSet";

    fn labels(&self) -> &Labels {
        static NONE: std::sync::LazyLock<Labels> = std::sync::LazyLock::new(Labels::default);
        self.replication.as_ref().map_or(&NONE, |replication| &replication.labels)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub meta: Meta,
    pub selector: Shared<Selector>,
    pub extensions: crate::Extensions,
}

impl Record for Service {
    const FORMAT: Format = Format::Protobuf;

    crate::extensible!(no_other_parts);

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let ByLabels { metadata, spec } = wire::decode(encoding, bytes)?;
        let (meta, selector) = (Meta::from(&metadata), spec.parse()?.into());
        Ok(metadata.decoded(Self { meta, selector, extensions: Default::default() }))
    }
}

impl Kind for Service {
    const RESOURCE: Resource = Resource { group: "", version: "v1", plural: "services" };
}
