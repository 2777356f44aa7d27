//! The objects that change what the server serves: CRDs and APIServices.

use futures::stream::{Select, select};
use informer::{Context, Query, Subscription};
use model::{DecodeError, Decoded, Encoding, Format, Meta, Name, Record};

use crate::ResourceType;

const CRD_GROUP: &str = "apiextensions.k8s.io";
const CRD_PLURAL: &str = "customresourcedefinitions";

pub(super) type Definitions = Select<Subscription<Definition>, Subscription<Definition>>;

pub(super) fn subscribe(context: &Context) -> Definitions {
    let subscribe = |group, plural| context.subscribe_to(Query::new(group, "v1", plural));
    select(subscribe(CRD_GROUP, CRD_PLURAL), subscribe("apiregistration.k8s.io", "apiservices"))
}

pub(super) fn is_crds(resource: &ResourceType) -> bool {
    resource.group == CRD_GROUP && resource.plural == CRD_PLURAL
}

/// Metadata with its version, so that any change is an event without a schema ever being read.
#[derive(Debug, PartialEq)]
pub(super) struct Definition {
    meta: Meta,
    version: Name,
}

impl Record for Definition {
    const FORMAT: Format = Format::Metadata;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        Ok(Decoded { record: Self { meta, version: resource_version.clone() }, resource_version })
    }
}
