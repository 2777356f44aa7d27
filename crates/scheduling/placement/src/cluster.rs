//! Nodes and the pods on them, with the indexes that let a decision work on sets of nodes.

mod columns;
mod index;
mod journal;
mod load;
mod members;
mod peers;
mod placements;
mod ports;

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use hashbrown::HashMap;
use model::{Labels, Node, Pod, Text, Uid};

pub(crate) use self::columns::Amounts;
use self::columns::Columns;
pub(crate) use self::index::NodeIndex;
use self::journal::Journal;
pub(crate) use self::journal::{Cache, Entry, Follower};
pub(crate) use self::load::{Gauge, Load, Resource};
pub(crate) use self::peers::Peer;
use self::peers::Peers;
pub(crate) use self::placements::Placements;
use self::ports::Ports;

/// A position in the columns. It is reused once its node and that node's pods are gone.
pub(crate) type NodeId = usize;
pub(crate) type NodeSet = FixedBitSet;

/// Pods can be bound to a name before its node is seen, and after it is deleted.
#[derive(Default)]
struct Slot {
    node: Option<Arc<Node>>,
    lowest_priority: Option<i32>,
    pods: Vec<Arc<Pod>>,
}

#[derive(Default)]
pub(crate) struct Cluster {
    ids: HashMap<Text, NodeId>,
    vacant: Vec<NodeId>,
    slots: Vec<Slot>,
    loads: Vec<Load>,
    namespaces: HashMap<Text, Labels>,
    no_labels: Labels,
    node_count: usize,
    pod_count: usize,
    /// The slots that have a node.
    pub(crate) live: NodeSet,
    /// Nodes whose load is unknown, because one of their pods could not be decoded.
    pub(crate) unreadable: NodeSet,
    pub(crate) columns: Columns,
    pub(crate) index: NodeIndex,
    pub(crate) peers: Peers,
    pub(crate) ports: Ports,
    pub(crate) journal: Journal,
}

impl Cluster {
    pub(crate) fn node_count(&self) -> usize {
        self.node_count
    }

    pub(crate) fn pod_count(&self) -> usize {
        self.pod_count
    }

    /// One more than the highest id.
    pub(crate) fn width(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn empty_set(&self) -> NodeSet {
        NodeSet::with_capacity(self.width())
    }

    /// The id of a node that exists.
    pub(crate) fn find(&self, name: &Text) -> Option<NodeId> {
        self.ids.get(name).copied().filter(|&id| self.live.contains(id))
    }

    pub(crate) fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.slots[id].node.as_ref()
    }

    pub(crate) fn nodes<'a>(&'a self, set: &'a NodeSet) -> impl Iterator<Item = (NodeId, &'a Arc<Node>)> {
        set.ones().filter_map(|id| Some((id, self.node(id)?)))
    }

    pub(crate) fn label(&self, id: NodeId, key: &Text) -> Option<&Text> {
        self.node(id)?.labels.get(key)
    }

    pub(crate) fn pods(&self, id: NodeId) -> &[Arc<Pod>] {
        &self.slots[id].pods
    }

    pub(crate) fn has_pods_below(&self, id: NodeId, priority: i32) -> bool {
        self.slots[id].lowest_priority.is_some_and(|lowest| lowest < priority)
    }

    pub(crate) fn pods_below(&self, id: NodeId, priority: i32) -> impl Iterator<Item = &Arc<Pod>> {
        let pods = if self.has_pods_below(id, priority) { self.pods(id) } else { &[] };
        pods.iter().filter(move |pod| pod.priority < priority)
    }

    pub(crate) fn load(&self, id: NodeId) -> &Load {
        &self.loads[id]
    }

    pub(crate) fn namespace_labels(&self, namespace: &Text) -> &Labels {
        self.namespaces.get(namespace).unwrap_or(&self.no_labels)
    }

    pub(crate) fn set_namespace(&mut self, name: Text, labels: Option<Labels>) {
        match labels {
            Some(labels) => self.namespaces.insert(name, labels),
            None => self.namespaces.remove(&name),
        };
        self.journal.record(Entry::Namespace);
    }

    /// Adds, replaces or removes a node, and says whether scheduling can tell the difference.
    pub(crate) fn set_node(&mut self, name: &Text, new: Option<Arc<Node>>) -> bool {
        let id = self.occupy(name);
        let old = std::mem::replace(&mut self.slots[id].node, new.clone());
        let (layout, changed) = match (&old, &new) {
            (Some(old), Some(new)) => {
                let layout = old.labels != new.labels || old.taints != new.taints;
                let rest = (old.unschedulable, &old.allocatable, &old.images, &old.declared_features)
                    != (new.unschedulable, &new.allocatable, &new.images, &new.declared_features);
                (layout, layout || rest)
            }
            _ => (true, true),
        };
        if changed {
            old.iter().for_each(|old| self.index.remove(id, old));
            new.iter().for_each(|new| self.index.insert(id, new));
            self.node_count = self.node_count + usize::from(new.is_some()) - usize::from(old.is_some());
            self.live.set(id, new.is_some());
            self.loads[id].set_allocatable(new.as_deref());
            self.columns.set(id, &self.loads[id]);
            self.journal.record(Entry::Node { node: id, layout });
        }
        self.vacate_if_unused(name, id);
        changed
    }

    pub(crate) fn add_pod(&mut self, node: &Text, pod: Arc<Pod>) {
        let id = self.occupy(node);
        let slot = &mut self.slots[id];
        slot.lowest_priority = Some(slot.lowest_priority.map_or(pod.priority, |lowest| lowest.min(pod.priority)));
        slot.pods.push(pod.clone());
        self.pod_count += 1;
        self.account(id, &pod, 1);
    }

    pub(crate) fn remove_pod(&mut self, node: &Text, uid: &Uid) -> Option<Arc<Pod>> {
        let (id, position) = self.locate(node, uid)?;
        let slot = &mut self.slots[id];
        let pod = slot.pods.swap_remove(position);
        if slot.pods.iter().all(|other| other.priority > pod.priority) {
            slot.lowest_priority = slot.pods.iter().map(|other| other.priority).min();
        }
        self.pod_count -= 1;
        self.account(id, &pod, -1);
        self.vacate_if_unused(node, id);
        Some(pod)
    }

    /// Swaps in a newer record of a pod, if it weighs on its node exactly as the held one does.
    pub(crate) fn refresh_pod(&mut self, node: &Text, new: &Arc<Pod>) -> bool {
        let Some((id, position)) = self.locate(node, &new.meta.uid) else { return false };
        let held = &mut self.slots[id].pods[position];
        let same = (&held.labels, &held.requests, &held.pod_rules, &held.volumes, held.priority)
            == (&new.labels, &new.requests, &new.pod_rules, &new.volumes, new.priority)
            && (held.meta.deleting, held.preempted, held.unreadable)
                == (new.meta.deleting, new.preempted, new.unreadable);
        if same {
            *held = new.clone();
        }
        same
    }

    fn locate(&self, node: &Text, uid: &Uid) -> Option<(NodeId, usize)> {
        let id = *self.ids.get(node)?;
        Some((id, self.slots[id].pods.iter().rposition(|pod| pod.meta.uid == *uid)?))
    }

    fn account(&mut self, id: NodeId, pod: &Pod, count: i64) {
        let peer = Peer::of(pod);
        self.loads[id].account(&pod.requests, count);
        self.columns.set(id, &self.loads[id]);
        self.ports.account(id, &pod.pod_rules.ports, count);
        self.peers.account(id, &peer, count);
        self.journal.record(Entry::Pod { node: id, peer, count });
        if pod.unreadable {
            self.unreadable.set(id, self.slots[id].pods.iter().any(|pod| pod.unreadable));
            self.journal.record(Entry::Node { node: id, layout: false });
        }
    }

    fn occupy(&mut self, name: &Text) -> NodeId {
        if let Some(&id) = self.ids.get(name) {
            return id;
        }
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.loads.push(Load::default());
            self.live.grow(self.slots.len());
            self.unreadable.grow(self.slots.len());
            self.slots.len() - 1
        });
        self.ids.insert(name.clone(), id);
        id
    }

    fn vacate_if_unused(&mut self, name: &Text, id: NodeId) {
        if self.slots[id].node.is_none() && self.slots[id].pods.is_empty() {
            self.slots[id] = Slot::default();
            self.ids.remove(name);
            self.vacant.push(id);
        }
    }
}

/// Adds to a count in a map that holds no zeros, and returns the new count.
pub(crate) fn tally<K: Clone + Eq + std::hash::Hash>(counts: &mut HashMap<K, i64>, key: &K, amount: i64) -> i64 {
    let total = match counts.get_mut(key) {
        Some(count) => {
            *count += amount;
            *count
        }
        None => *counts.entry(key.clone()).or_insert(amount),
    };
    if total == 0 {
        counts.remove(key);
    }
    total
}
