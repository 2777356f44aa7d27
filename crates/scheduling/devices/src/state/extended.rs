//! Extended resources that a DeviceClass provides.

use std::sync::Arc;

use features::Feature;
use model::{Name, Node, Pod, Resources, Text};

use super::{Devices, Known};
use crate::extended::Plan;
use crate::records::{DeviceClass, FINALIZER, ResourceClaim};

/// The devices of a class that a node reaches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub total: i64,
    pub in_use: i64,
}

impl Devices {
    /// Those of these resources that a class provides on the nodes whose allocatable lacks them.
    pub fn provided<'a>(&'a self, requests: &'a Resources) -> impl Iterator<Item = &'a Text> {
        requests.other.iter().map(|(resource, _)| resource).filter(|resource| self.providing(resource).is_some())
    }

    /// What stands in for the node's allocatable and requested amounts of a provided resource when it is scored.
    pub fn usage(&self, resource: &Text, node: &Node) -> Usage {
        let Some(Ok(class)) = self.providing(resource).map(|class| &class.spec) else { return Usage::default() };
        let mut offers = self.inventory.snapshot().node_devices(node).offers;
        offers.retain(|offer| class.selectors.iter().all(|it| it.matches(&offer.device.profile) == Ok(true)));
        Usage { total: offers.len() as i64, in_use: offers.iter().filter(|offer| offer.is_in_use()).count() as i64 }
    }

    /// Whether a claim for its extended resources, or the writes for one, set the pod apart from those like it.
    pub fn has_extended_claim(&self, pod: &Pod) -> bool {
        !pod.requests.extended.is_empty() && (self.is_reserving(&pod.meta.uid) || self.leftover(pod).is_some())
    }

    fn providing(&self, resource: &Text) -> Option<&DeviceClass> {
        self.features().has(Feature::DRAExtendedResource).then(|| self.classes.providing(resource))?
    }

    pub(super) fn plan(&self, pod: &Pod) -> Option<Plan> {
        let class = |resource: &Text| Some((resource.clone(), self.providing(resource)?.meta.name.as_str().into()));
        let provided: Vec<_> = pod.requests.real.other.iter().filter_map(|(resource, _)| class(resource)).collect();
        (!provided.is_empty()).then(|| Plan::new(&pod.requests.extended, &provided))
    }

    /// A claim that an earlier attempt made for the pod. One that is as good as gone does not count.
    pub(super) fn leftover(&self, pod: &Pod) -> Option<&Arc<ResourceClaim>> {
        let first = (pod.meta.uid.clone(), (pod.meta.namespace.clone(), Name::default()));
        let from_first = self.extended_claims.range(first..);
        let own = from_first.take_while(|(owner, key)| *owner == pod.meta.uid && key.0 == pod.meta.namespace);
        let mut claims = own.filter_map(|(_, key)| self.claims.get(key)).map(|Known { claim, .. }| claim);
        claims.find(|claim| !claim.meta.deleting || claim.meta.has_finalizer(FINALIZER))
    }
}
