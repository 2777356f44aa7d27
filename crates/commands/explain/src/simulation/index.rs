//! What refers to what in a snapshot.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use garbage_collector::{ObjectId, ResourceType};
use model::{Labels, Name, OwnerRef, Pod, Selector, Shared, Text};
use serde_json::Value;

use super::key::{CLAIMS, Key};
use crate::cluster::{Snapshot, Stored, built_in};

/// The kinds of which a change can make the first object.
const MADE: [(&str, &str); 7] = [
    ("", "Pod"),
    ("", "PersistentVolumeClaim"),
    ("", "ReplicationController"),
    ("apps", "Deployment"),
    ("apps", "ReplicaSet"),
    ("apps", "StatefulSet"),
    ("resource.k8s.io", "ResourceClaim"),
];

pub(crate) struct Index<'a> {
    pub(crate) snapshot: &'a Arc<Snapshot>,
    resources: HashMap<String, Shared<ResourceType>>,
    dependents: HashMap<ObjectId, Vec<&'a Stored>>,
    /// The controllers that objects name, by kind, namespace and name. The snapshot may lack them.
    controllers: BTreeMap<(Text, Text, Name), &'a OwnerRef>,
    on_node: HashMap<&'a Text, Vec<&'a Stored>>,
    /// The pods that mount each claim.
    users: HashMap<Key, Vec<&'a Stored>>,
    by_labels: HashMap<&'a Text, HashMap<&'a Labels, Vec<&'a Stored>>>,
}

impl<'a> Index<'a> {
    pub(crate) fn new(snapshot: &'a Arc<Snapshot>) -> Self {
        let (resources, dependents, controllers, on_node, users, by_labels) = Default::default();
        let mut index = Self { snapshot, resources, dependents, controllers, on_node, users, by_labels };
        for resource in snapshot.objects.resources() {
            index.resources.insert(resource.to_string(), resource.clone());
            snapshot.objects.of(&resource.group, &resource.kind).iter().for_each(|stored| index.add(stored));
        }
        let by_labels = index.by_labels.values_mut().flat_map(HashMap::values_mut);
        index.dependents.values_mut().chain(index.on_node.values_mut()).chain(by_labels).for_each(Vec::shrink_to_fit);
        index
    }

    /// For a question that makes objects. A deletion must not take a kind that it has not read for an empty one.
    pub(crate) fn with_new_kinds(mut self) -> Self {
        for resource in MADE.iter().filter_map(|(group, kind)| built_in(group, kind)) {
            self.resources.entry(resource.to_string()).or_insert_with(|| resource.into());
        }
        self
    }

    fn add(&mut self, stored: &'a Stored) {
        let meta = stored.meta();
        for owner in meta.owners.iter() {
            let dependents = self.dependents.entry(ObjectId::of_owner(owner)).or_default();
            if dependents.is_empty() {
                self.controllers.insert((owner.kind.clone(), meta.namespace.clone(), owner.name.clone()), owner);
            }
            dependents.push(stored);
        }
        let Some(pod) = stored.pod() else { return };
        pod.node_name.iter().for_each(|node| self.on_node.entry(node).or_default().push(stored));
        claims_of(pod).for_each(|claim| self.users.entry(claim).or_default().push(stored));
        self.by_labels.entry(&pod.meta.namespace).or_default().entry(&pod.labels).or_default().push(stored);
    }

    pub(crate) fn resources(&self) -> impl Iterator<Item = &Shared<ResourceType>> {
        self.resources.values()
    }

    pub(crate) fn resource(&self, resource: &str) -> Option<&Shared<ResourceType>> {
        self.resources.get(resource)
    }

    pub(crate) fn all(&self, resource: &str) -> &'a [Stored] {
        self.resource(resource).map_or(&[], |it| self.snapshot.objects.of(&it.group, &it.kind))
    }

    pub(crate) fn in_namespace(&self, resource: &str, namespace: &str) -> &'a [Stored] {
        self.resource(resource).map_or(&[], |it| self.snapshot.objects.in_namespace(&it.group, &it.kind, namespace))
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&'a Stored> {
        let resource = self.resource(&key.resource)?;
        self.snapshot.objects.get(&resource.group, &resource.kind, &key.namespace, &key.name)
    }

    pub(crate) fn json(&self, stored: &Stored) -> Value {
        self.snapshot.objects.json(stored)
    }

    pub(crate) fn dependents(&self, owner: &ObjectId) -> &[&'a Stored] {
        self.dependents.get(owner).map_or(&[], Vec::as_slice)
    }

    /// The owners of this kind whose names start with `prefix`, as their dependents refer to them.
    pub(crate) fn owners(&self, kind: &str, namespace: &Text, prefix: &str) -> Vec<&'a OwnerRef> {
        let from = self.controllers.range((kind.into(), namespace.clone(), prefix.into())..);
        let named = from.take_while(|(it, _)| it.0 == kind && it.1 == *namespace && it.2.starts_with(prefix));
        named.map(|(_, owner)| *owner).collect()
    }

    pub(crate) fn on_node(&self, node: &Text) -> &[&'a Stored] {
        self.on_node.get(node).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn users(&self, claim: &Key) -> &[&'a Stored] {
        self.users.get(claim).map_or(&[], Vec::as_slice)
    }

    /// In order of name.
    pub(crate) fn selected(&self, namespace: &Text, selector: &Selector) -> Vec<&'a Stored> {
        let groups = self.by_labels.get(namespace).into_iter().flatten();
        let mut pods: Vec<_> = groups.filter(|(it, _)| selector.matches(it)).flat_map(|(_, it)| it).copied().collect();
        pods.sort_by_key(|stored| &stored.meta().name);
        pods
    }
}

pub(super) fn claims_of(pod: &Pod) -> impl Iterator<Item = Key> {
    pod.volumes.iter().filter_map(|it| Some(Key::new(CLAIMS, &pod.meta.namespace, &it.claim_name(&pod.meta.name)?)))
}
