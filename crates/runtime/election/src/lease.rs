//! The Lease object. Whatever the election does not read is written back as it came.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::ensure;
use client::Path;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Lists the controllers of a group that are each elected through a Lease of their own, with commas between.
pub const SEPARATE_CONTROLLERS: &str = "sternpost/separate-controllers";
/// Lists what the holder runs. It outlasts a change to a stock holder.
pub const RUNNING_CONTROLLERS: &str = "sternpost/controllers";
/// The holder's description of itself. It too outlasts a change to a stock holder.
pub const HOLDER: &str = "sternpost/holder";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeaseName {
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl LeaseName {
    /// Refuses what the server would refuse for ever.
    pub fn new(namespace: &str, name: &str) -> anyhow::Result<Self> {
        ensure!(
            namespace.len() <= 63 && is_label(namespace),
            "{namespace:?} cannot name a namespace: use up to 63 lower-case letters, digits and inner hyphens"
        );
        ensure!(
            name.len() <= 253 && name.split('.').all(is_label),
            "{name:?} cannot name a Lease: use up to 253 lower-case letters, digits, and inner hyphens and dots"
        );
        Ok(Self { namespace: namespace.into(), name: name.into() })
    }

    /// The Lease of one controller, in the same namespace.
    pub(crate) fn of_controller(&self, controller: &str) -> anyhow::Result<Self> {
        Self::new(&self.namespace, &own_lease_name(controller))
    }

    pub(crate) fn collection(&self) -> Path {
        Path::new("coordination.k8s.io", "v1", "leases").namespace(&self.namespace)
    }

    pub(crate) fn path(&self) -> Path {
        self.collection().name(&self.name)
    }
}

/// The Lease of a controller that a holder of its group's Lease has left out.
pub fn own_lease_name(controller: &str) -> String {
    format!("sternpost-{controller}")
}

fn is_label(text: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    !text.is_empty() && text.bytes().all(is_allowed) && !text.starts_with('-') && !text.ends_with('-')
}

impl fmt::Display for LeaseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Lease {
    pub(crate) metadata: Metadata,
    pub(crate) spec: Spec,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) name: String,
    pub(crate) uid: String,
    /// Makes an update conditional. Empty if the Lease has yet to be created.
    pub(crate) resource_version: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<String, String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Metadata {
    pub(crate) fn separate_controllers(&self) -> impl Iterator<Item = &str> {
        self.annotations.get(SEPARATE_CONTROLLERS).into_iter().flat_map(|list| list.split_terminator(','))
    }

    /// Without a description, a predecessor's must not pass for ours.
    pub(crate) fn describe_holder(&mut self, description: Option<&String>) {
        match description {
            Some(description) => self.annotations.insert(HOLDER.into(), description.clone()),
            None => self.annotations.remove(HOLDER),
        };
    }

    /// Sets an annotation, unless the list is empty.
    pub(crate) fn set_controllers(&mut self, annotation: &str, controllers: &BTreeSet<String>) {
        if !controllers.is_empty() {
            let list: Vec<_> = controllers.iter().map(String::as_str).collect();
            self.annotations.insert(annotation.into(), list.join(","));
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) holder_identity: String,
    pub(crate) lease_duration_seconds: i64,
    pub(crate) acquire_time: Option<String>,
    pub(crate) renew_time: Option<String>,
    pub(crate) lease_transitions: i32,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_checked_as_the_server_checks_them() {
        assert_eq!(LeaseName::new("kube-system", "a.b-1").unwrap().to_string(), "kube-system/a.b-1");
        for name in ["", "Batch", "a/b", "-a", "a-", "a..b", "a b", &"a".repeat(254)] {
            assert!(LeaseName::new("default", name).is_err(), "{name}");
        }
        assert!(LeaseName::new("a.b", "lease").is_err());
    }
}
