//! The nodes for which a provisioner could not make a claim's volume.
//!
//! A provisioner says so by removing the claim's `selected-node` annotation. Without capacity objects nothing else
//! tells that node from the rest, so it would get the best score again.

use std::cmp::Reverse;
use std::collections::VecDeque;

use hashbrown::HashMap;
use model::storage::Claim;
use model::{Pod, Text};

use crate::Volumes;
use crate::claims::{self, Key};

/// Bounds the memory of a claim that fails for ever while nodes come and go.
const MAX_PER_CLAIM: usize = 1024;

#[derive(Default)]
pub(crate) struct FailedNodes {
    /// Oldest first, each with its place among all failures.
    by_claim: HashMap<Key, VecDeque<(u64, Text)>>,
    failures: u64,
}

impl FailedNodes {
    pub(crate) fn claim_changed(&mut self, key: &Key, old: &Claim, new: Option<&Claim>) {
        let Some(new) = new.filter(|new| new.meta.uid == old.meta.uid && new.volume_name.is_none()) else {
            self.by_claim.remove(key);
            return;
        };
        let Some(node) = old.selected_node.as_ref().filter(|_| new.selected_node.is_none()) else { return };
        self.failures += 1;
        let nodes = self.by_claim.entry(key.clone()).or_default();
        nodes.retain(|(_, other)| other != node);
        if nodes.len() == MAX_PER_CLAIM {
            nodes.pop_front();
        }
        nodes.push_back((self.failures, node.clone()));
    }
}

impl Volumes {
    /// The nodes on which provisioning has failed for one of the pod's unbound claims, the latest failure first.
    pub fn failed_nodes(&self, pod: &Pod) -> Vec<&Text> {
        let of_claims = claims::of_pod(pod).filter_map(|(key, _)| self.failed_nodes.by_claim.get(&key));
        let mut failures: Vec<_> = of_claims.flatten().collect();
        failures.sort_unstable_by_key(|(place, _)| Reverse(*place));
        failures.into_iter().map(|(_, node)| node).collect()
    }
}
