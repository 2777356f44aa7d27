//! The ServiceCIDR record. There are few, so they are read as JSON.

use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use model::{DecodeError, Decoded, Encoding, Format, Kind, Meta, Record, Resource};
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub(super) struct ServiceCidr {
    pub(super) meta: Meta,
    pub(super) deleted_at: Option<Timestamp>,
    /// The server refuses a malformed one, and would allocate nothing from it.
    pub(super) ranges: Vec<IpNet>,
    /// The status, reason and message of its `Ready` condition.
    pub(super) ready: Option<[String; 3]>,
}

impl ServiceCidr {
    /// Whether the address can be allocated from it. A network's own address cannot, nor a broadcast address.
    pub(super) fn covers(&self, ip: IpAddr) -> bool {
        let is_reserved = |range: &IpNet| ip == range.network() || (ip.is_ipv4() && ip == range.broadcast());
        self.ranges.iter().any(|range| range.contains(&ip) && !is_reserved(range))
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Record for ServiceCidr {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        let object: Value = serde_json::from_slice(bytes)?;
        let ready = items(&object["status"]["conditions"]).find(|condition| condition["type"] == "Ready");
        let record = Self {
            meta,
            deleted_at: serde_json::from_value(object["metadata"]["deletionTimestamp"].clone())?,
            ranges: items(&object["spec"]["cidrs"]).filter_map(|range| range.as_str()?.parse().ok()).collect(),
            ready: ready.map(|it| ["status", "reason", "message"].map(|field| it[field].as_str().unwrap_or("").into())),
        };
        Ok(Decoded { record, resource_version })
    }
}

impl Kind for ServiceCidr {
    const RESOURCE: Resource = Resource { group: "networking.k8s.io", version: "v1", plural: "servicecidrs" };
}
