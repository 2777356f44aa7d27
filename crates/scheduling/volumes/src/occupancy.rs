//! Keeps what each node holds up to date as pods come and go.

use std::sync::Arc;

use hashbrown::HashSet;
use model::storage::AccessModes;
use model::{Pod, Text};

use crate::claims::{self, Key};
use crate::nodes::{User, exclusive_disks};
use crate::slots::Tally;
use crate::{Hint, Plugin, Volumes};

impl Volumes {
    /// Notes a bound or assumed pod. A pod's volumes never change, so adding it to the same node again does nothing.
    pub fn pod_added(&mut self, pod: &Arc<Pod>, node: &Text) -> Hint {
        let mut hint = Hint::default();
        if pod.volumes.is_empty() {
            return hint;
        }
        let here = self.nodes.entry_ref(node).or_default();
        if let Some(held) = here.pods.iter_mut().find(|held| held.meta.uid == pod.meta.uid) {
            *held = pod.clone();
            return hint;
        }
        here.pods.push(pod.clone());
        for (key, _) in claims::of_pod(pod) {
            self.users.insert(key, User { pod: pod.meta.uid.clone(), node: node.clone() });
        }
        self.recount(node, &mut hint);
        hint
    }

    /// Forgets a pod that was added to this node. Its reservation is a separate matter, for [`Volumes::release`].
    pub fn pod_removed(&mut self, pod: &Pod, node: &Text) -> Hint {
        let mut hint = Hint::default();
        if pod.volumes.is_empty() {
            return hint;
        }
        let Some(here) = self.nodes.get_mut(node) else { return hint };
        let Some(position) = here.pods().position(|held| held.meta.uid == pod.meta.uid) else { return hint };
        let pod = here.pods.swap_remove(position);
        for (key, _) in claims::of_pod(&pod) {
            self.users.remove(&key, &User { pod: pod.meta.uid.clone(), node: node.clone() });
            if self.claims.get(&key).is_some_and(|claim| claim.access_modes.contains(AccessModes::READ_WRITE_ONCE_POD))
            {
                hint.wake_users(key);
            }
        }
        if exclusive_disks(&pod).next().is_some() {
            hint.wake_everyone(Plugin::VolumeRestrictions);
        }
        self.recount(node, &mut hint);
        hint
    }

    /// The nodes on which some pod uses one of these claims.
    pub(crate) fn nodes_using<'a>(&self, claims: impl IntoIterator<Item = &'a Key>) -> HashSet<Text> {
        claims.into_iter().flat_map(|claim| self.users.get(claim)).map(|user| user.node.clone()).collect()
    }

    /// Brings a node's tally up to date, and forgets a node that holds nothing.
    pub(crate) fn recount(&mut self, node: &Text, hint: &mut Hint) {
        let Some(mut here) = self.nodes.remove(node) else { return };
        let tally = Tally::of(&here, self);
        if tally.is_easier_than(&here.tally, here.csi()) || tally.differs_in_detaches(&here.tally) {
            hint.wake_everyone(Plugin::NodeVolumeLimits);
        }
        if let Some(deadline) = here.tally.next_deadline() {
            self.detach_deadlines.remove(&(deadline, node.clone()));
        }
        self.detach_deadlines.extend(tally.next_deadline().map(|deadline| (deadline, node.clone())));
        here.tally = tally;
        if !here.pods.is_empty() || !here.attachments.is_empty() || here.csi.is_some() {
            self.nodes.insert(node.clone(), here);
        }
    }
}
