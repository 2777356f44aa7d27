//! What CRDs and APIServices define, whatever discovery says.
//!
//! Discovery omits them without any error while an API server starts, and omits a CRD with no served version for good.
//! Their objects exist all the same.

use std::collections::HashSet;

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use model::{DecodeError, Decoded, Encoding, Format, Meta, Name, Record, Resource, Text};

use crate::ledger::Scope;

pub const CRDS: Resource =
    Resource { group: "apiextensions.k8s.io", version: "v1", plural: "customresourcedefinitions" };
pub const API_SERVICES: Resource = Resource { group: "apiregistration.k8s.io", version: "v1", plural: "apiservices" };

/// Whether this group computes its answers and stores no objects.
pub fn is_stateless(group: &str) -> bool {
    matches!(group, "metrics.k8s.io" | "custom.metrics.k8s.io" | "external.metrics.k8s.io")
}

#[derive(Default)]
pub(crate) struct Defined {
    /// Until the definitions have been listed, any resource may be defined.
    pub(crate) is_listed: bool,
    pub(crate) resources: HashSet<Scope>,
    /// The CRDs that were seen to be deleted, and so their objects too. A scope's name does not say that it was a CRD's.
    pub(crate) deleted: HashSet<Scope>,
    /// The group and version of each aggregated API.
    pub(crate) aggregated: HashSet<(Text, Text)>,
}

impl Defined {
    /// A CRD is named `PLURAL.GROUP`, as a scope is.
    pub(crate) fn set_crd(&mut self, name: &str, exists: bool) {
        let scope = Scope::resource(name);
        let (from, to) = match exists {
            true => (&mut self.deleted, &mut self.resources),
            false => (&mut self.resources, &mut self.deleted),
        };
        from.remove(&scope);
        to.insert(scope);
    }

    pub(crate) fn set_api_service(&mut self, service: &ApiService, exists: bool) {
        let api = service.group_version.clone();
        _ = if exists && service.is_aggregated { self.aggregated.insert(api) } else { self.aggregated.remove(&api) };
    }
}

#[derive(Debug, PartialEq)]
pub struct ApiService {
    meta: Meta,
    /// Makes a change of availability an event.
    resource_version: Name,
    pub group_version: (Text, Text),
    /// Another server serves it. The other APIServices only mirror built-in groups and CRDs.
    pub is_aggregated: bool,
}

impl Record for ApiService {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(_: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        model::decode_json(bytes, |APIService { metadata, spec, .. }| {
            let (spec, text) = (spec.unwrap_or_default(), |it: Option<String>| it.as_deref().unwrap_or("").into());
            Ok(Self {
                meta: Meta::from(&metadata),
                resource_version: metadata.resource_version.unwrap_or_default().into(),
                group_version: (text(spec.group), text(spec.version)),
                is_aggregated: spec.service.is_some(),
            })
        })
    }
}
