//! What a ResourceClaim costs: the most devices of each class that it could be given.

use std::collections::BTreeMap;

use model::{Encoding, Extension, ResourceClaim, Shared, StringMap, nullable};

use crate::quota::{
    amount::Amount,
    names::DEVICE_CLASS,
    usage::{Link, Scopes, Usage},
};

/// What a request for all devices is charged, since no allocation holds more.
const MAX_DEVICES: i64 = 32;

#[derive(Debug, PartialEq)]
pub(in crate::quota) struct ResourceClaimUsage(pub(in crate::quota) Shared<Usage>);

model::messages! {
    struct WireClaim {
        #[prost(message, required, tag = "1")] metadata: Metadata,
        #[prost(message, required, tag = "2")] spec: Spec,
    }

    struct Metadata {
        #[prost(btree_map = "string, string", tag = "12")] annotations: StringMap,
    }

    struct Spec {
        #[prost(message, required, tag = "1")] devices: Devices,
    }

    struct Devices {
        #[prost(message, repeated, tag = "1")] #[serde(deserialize_with = "nullable")] requests: Vec<Request>,
    }

    struct Request {
        #[prost(message, optional, tag = "2")] exactly: Option<Exact>,
        #[prost(message, repeated, tag = "3")] first_available: Vec<Alternative>,
    }

    struct Exact {
        #[prost(string, tag = "1")] device_class_name: String,
        #[prost(string, tag = "3")] allocation_mode: String,
        #[prost(int64, tag = "4")] count: i64,
    }

    struct Alternative {
        #[prost(string, tag = "2")] device_class_name: String,
        #[prost(string, tag = "4")] allocation_mode: String,
        #[prost(int64, tag = "5")] count: i64,
    }
}

impl Request {
    fn most_by_class(&self) -> BTreeMap<&str, i64> {
        let exact = self.exactly.iter().map(|it| (&it.device_class_name, &it.allocation_mode, it.count));
        let alternatives = self.first_available.iter().map(|it| (&it.device_class_name, &it.allocation_mode, it.count));
        let mut most = BTreeMap::new();
        for (class, mode, count) in exact.chain(alternatives) {
            let devices = match mode.as_str() {
                "ExactCount" => count,
                "All" => MAX_DEVICES,
                _ => 0,
            };
            most.entry(class.as_str()).and_modify(|most| *most = devices.max(*most)).or_insert(devices);
        }
        most
    }
}

impl Extension for ResourceClaimUsage {
    type Of = ResourceClaim;

    fn decode(claim: &ResourceClaim, encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        let WireClaim { metadata, spec } = model::decode(encoding, bytes).ok()?;
        let mut amounts = BTreeMap::<String, Amount>::new();
        for (class, devices) in spec.devices.requests.iter().flat_map(Request::most_by_class) {
            let total = amounts.entry(format!("{class}{DEVICE_CLASS}")).or_default();
            *total = *total + Amount::count(devices);
        }
        let mut usage = Usage::new(amounts, Scopes::None);
        let mark = metadata.annotations.get(ResourceClaim::EXTENDED_RESOURCE_ANNOTATION);
        if let Some(pod) = claim.owner().filter(|_| mark.is_some_and(|it| it == "true")) {
            usage.link = Link::Pod(Box::new((pod.name.clone(), pod.uid.clone())));
        }
        Some(Self(usage.into()))
    }
}
