//! No range is given twice, and a pod is evicted only from a node that has had a `NoExecute` taint.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use testbed::objects::{condition, items, name, uid};

use super::Step;
use crate::chaos::world::{NODES, node_of};

#[derive(Default)]
pub(super) struct Tainted(BTreeSet<String>);

impl Tainted {
    pub(super) fn step(&mut self, step: &Step) -> Result<()> {
        if let Some(node) = step.new.filter(|_| step.resource == NODES) {
            if items(&node["spec"]["taints"]).iter().any(|taint| taint["effect"] == "NoExecute") {
                self.0.insert(step.name.to_owned());
            }
            let range = &node["spec"]["podCIDR"];
            let shares_it = |other: &&Value| uid(other) != uid(node) && other["spec"]["podCIDR"] == *range;
            if let Some(other) = step.before.all(NODES).find(shares_it).filter(|_| !range.is_null()) {
                bail!("its range is also that of {}", name(other));
            }
        }
        if let Some(pod) = step.deleted_by_sternpost().filter(|object| was_evicted(object)) {
            ensure!(self.0.contains(node_of(pod)), "it was evicted from a node that was never tainted");
        }
        Ok(())
    }
}

pub(super) fn was_evicted(pod: &Value) -> bool {
    condition(pod, "DisruptionTarget")["reason"] == "DeletionByTaintManager"
}
