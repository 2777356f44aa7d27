//! One small ConfigMap that holds nothing secret, and whose data a controller needs.

use controller::Query;
use model::{Meta, StringMap, json_record, nullable};
use serde::Deserialize;

pub(crate) const TYPE: [&str; 2] = ["v1", "ConfigMap"];

#[derive(Debug, PartialEq)]
pub(crate) struct ConfigMap {
    pub(crate) meta: Meta,
    pub(crate) data: StringMap,
}

#[derive(Deserialize)]
struct Wire {
    #[serde(default, deserialize_with = "nullable")]
    data: StringMap,
}

json_record!(ConfigMap, "", "configmaps");

impl ConfigMap {
    fn new(meta: Meta, Wire { data }: Wire) -> Self {
        Self { meta, data }
    }

    pub(crate) fn query(namespace: &str, name: &str) -> Query {
        Query::of::<Self>().namespace(namespace).fields(&format!("metadata.name={name}"))
    }
}
