//! Services and controllers, whose selectors say which pods should spread out by default.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use model::{Meta, Name, OwnerRef, Pod, Selector, Shared, Text};
use smallvec::SmallVec;

use crate::selector_index::SelectorIndex;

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

#[derive(Default)]
pub(crate) struct Workloads {
    /// By kind and namespace, then by name.
    selectors: HashMap<(Workload, Text), BTreeMap<Name, Shared<Selector>>>,
    /// By namespace.
    services: HashMap<Text, SelectorIndex<Name>>,
}

impl Workloads {
    pub(crate) fn set(&mut self, kind: Workload, meta: &Meta, selector: Option<Shared<Selector>>) {
        let key = (kind, meta.namespace.clone());
        let named = self.selectors.entry(key.clone()).or_default();
        let old = match &selector {
            Some(selector) => named.insert(meta.name.clone(), selector.clone()),
            None => named.remove(&meta.name),
        };
        if kind == Workload::Service {
            let index = self.services.entry_ref(&meta.namespace).or_default();
            // A service without a selector adds nothing to any pod's siblings.
            old.iter().filter(|it| !it.selects_everything()).for_each(|old| index.remove(&meta.name, old));
            selector.iter().filter(|it| !it.selects_everything()).for_each(|new| index.insert(&meta.name, new));
            if named.is_empty() {
                self.services.remove(&meta.namespace);
            }
        }
        if named.is_empty() {
            self.selectors.remove(&key);
        }
    }

    /// Selects the pods that share all of this pod's services and its controller, if it has any.
    pub(crate) fn siblings_of(&self, pod: &Pod) -> Option<Selector> {
        let named = |kind| self.selectors.get(&(kind, pod.meta.namespace.clone()));
        let index = self.services.get(&pod.meta.namespace);
        let mut names: SmallVec<[_; 4]> = index.into_iter().flat_map(|index| index.candidates(&pod.labels)).collect();
        // The result keys a cache, so equal pods must get their requirements in the same order.
        names.sort_unstable();
        let services = names.into_iter().filter_map(|name| named(Workload::Service)?.get(name));
        let controller = pod.meta.controller().and_then(|owner| named(Workload::of_owner(owner)?)?.get(&owner.name));
        let selectors = services.filter(|selector| selector.matches(&pod.labels)).chain(controller);
        let selector = Selector::EVERYTHING.and(selectors.flat_map(|selector| selector.requirements()).cloned());
        (!selector.selects_everything()).then_some(selector)
    }
}
