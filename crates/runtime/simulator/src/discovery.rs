//! Aggregated discovery. It lists what a test has added, whatever objects exist.

use std::collections::BTreeMap;

use client::lock;
use serde_json::{Value, json};

use crate::Cluster;

/// Each resource's entry, by group, version and plural.
#[derive(Default)]
pub(crate) struct Discovery(BTreeMap<String, BTreeMap<String, BTreeMap<String, Value>>>);

impl Discovery {
    /// The answer at `/api` or `/apis`.
    pub(crate) fn document(&self, is_core: bool) -> Value {
        let groups = self.0.iter().filter(|(group, _)| group.is_empty() == is_core).map(|(group, versions)| {
            let versions =
                versions.iter().map(|(it, all)| json!({"version": it, "resources": Vec::from_iter(all.values())}));
            json!({"metadata": {"name": group}, "versions": versions.collect::<Value>()})
        });
        json!({"items": groups.collect::<Value>()})
    }
}

impl Cluster {
    pub fn add_to_discovery(&self, api_version: &str, plural: &str, kind: &str, namespaced: bool) {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let entry = json!({
            "resource": plural, "responseKind": {"kind": kind}, "scope": if namespaced { "Namespaced" } else { "Cluster" },
            "verbs": ["create", "delete", "get", "list", "patch", "update", "watch"],
        });
        let groups = &mut lock(&self.0).discovery.0;
        groups.entry(group.into()).or_default().entry(version.into()).or_default().insert(plural.into(), entry);
    }

    /// Its objects stay, and are still served.
    pub fn remove_from_discovery(&self, plural: &str) {
        let groups = &mut lock(&self.0).discovery.0;
        groups.values_mut().flat_map(BTreeMap::values_mut).for_each(|resources| _ = resources.remove(plural));
    }
}
