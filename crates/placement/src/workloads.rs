//! Services and controllers, whose selectors say which pods should spread out by default.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use model::{Meta, Name, OwnerRef, Pod, Selector, Shared, Text};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Workload {
    Service,
    ReplicationController,
    ReplicaSet,
    StatefulSet,
}

impl Workload {
    fn of_owner(owner: &OwnerRef) -> Option<Self> {
        match (owner.api_version.as_str(), owner.kind.as_str()) {
            ("v1", "ReplicationController") => Some(Self::ReplicationController),
            ("apps/v1", "ReplicaSet") => Some(Self::ReplicaSet),
            ("apps/v1", "StatefulSet") => Some(Self::StatefulSet),
            _ => None,
        }
    }
}

/// Selectors by kind and namespace, then by name.
#[derive(Default)]
pub(crate) struct Workloads(HashMap<(Workload, Text), BTreeMap<Name, Shared<Selector>>>);

impl Workloads {
    pub(crate) fn set(&mut self, kind: Workload, meta: &Meta, selector: Option<Shared<Selector>>) {
        let key = (kind, meta.namespace.clone());
        let named = self.0.entry(key.clone()).or_default();
        match selector {
            Some(selector) => named.insert(meta.name.clone(), selector),
            None => named.remove(&meta.name),
        };
        if named.is_empty() {
            self.0.remove(&key);
        }
    }

    /// Selects the pods that share all of this pod's services and its controller, if it has any.
    pub(crate) fn siblings_of(&self, pod: &Pod) -> Option<Selector> {
        let named = |kind| self.0.get(&(kind, pod.meta.namespace.clone()));
        let services = named(Workload::Service).into_iter().flat_map(BTreeMap::values);
        let controller = pod.meta.controller().and_then(|owner| named(Workload::of_owner(owner)?)?.get(&owner.name));
        let selectors = services.filter(|selector| selector.matches(&pod.labels)).chain(controller);
        let selector = Selector::EVERYTHING.and(selectors.flat_map(|selector| selector.requirements()).cloned());
        (!selector.selects_everything()).then_some(selector)
    }
}
