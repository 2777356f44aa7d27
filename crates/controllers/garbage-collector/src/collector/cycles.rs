//! Finds objects that wait for each other in a circle, as when two mutual owners are both deleted in the foreground.

use std::collections::{HashMap, HashSet};

use model::OwnerRef;

use super::{Collector, key_of};
use crate::graph::{Graph, ObjectId, Phase, Vertex};

impl Collector {
    /// Only an object with waiting neighbours on both sides can close a cycle, so an ordinary cascade costs no search.
    pub(super) fn suspect_cycle(&mut self, id: &ObjectId) {
        let graph = &self.graph;
        let Some(vertex) = graph.get(id) else { return };
        let awaits_a_waiting_object = |alias: &Vertex| {
            alias.is_blocked() && graph.dependents(&alias.id()).any(|dependent| dependent.phase() == Phase::Waiting)
        };
        if owners_held_up(graph, vertex).next().is_some() && graph.aliases(vertex).any(awaits_a_waiting_object) {
            self.suspects.insert(id.clone());
            self.due.push(key_of(graph, vertex));
        }
    }

    /// One depth-first search serves all the suspects. Without its back edges, no cycle is left.
    pub(super) fn find_deadlocks(&mut self) {
        let mut on_path = HashMap::new();
        for suspect in std::mem::take(&mut self.suspects) {
            let Some(start) = self.graph.get(&suspect).filter(|_| !on_path.contains_key(&suspect)) else { continue };
            on_path.insert(suspect.clone(), true);
            let mut path = vec![(suspect, owners_held_up(&self.graph, start))];
            while let Some((dependent, owners)) = path.last_mut() {
                let Some(owner) = owners.next() else {
                    on_path.insert(dependent.clone(), false);
                    path.pop();
                    continue;
                };
                match on_path.get(&owner.id()) {
                    Some(true) => {
                        self.deadlocks.entry(dependent.clone()).or_default().insert(owner.uid().clone());
                        self.due.extend(self.graph.get(dependent).map(|vertex| key_of(&self.graph, vertex)));
                    }
                    Some(false) => {}
                    None => {
                        on_path.insert(owner.id(), true);
                        path.push((owner.id(), owners_held_up(&self.graph, owner)));
                    }
                }
            }
        }
    }

    /// Whether a search chose this reference as the place to break a cycle.
    pub(super) fn is_deadlock(&self, dependent: &ObjectId, reference: &OwnerRef) -> bool {
        reference.block_owner_deletion
            && self.deadlocks.get(dependent).is_some_and(|owners| owners.contains(&reference.uid))
    }

    /// Someone else may have broken the cycle since the search, and left a chain.
    pub(super) fn still_closes_cycle(&self, dependent: &ObjectId, reference: &OwnerRef) -> bool {
        let (mut seen, mut frontier) = (HashSet::new(), Vec::from_iter(held_up_by(&self.graph, reference)));
        while let Some(owner) = frontier.pop() {
            if owner.id() == *dependent {
                return true;
            }
            if seen.insert(owner.id()) {
                frontier.extend(owners_held_up(&self.graph, owner));
            }
        }
        false
    }
}

fn owners_held_up<'a>(graph: &'a Graph, dependent: &'a Vertex) -> impl Iterator<Item = &'a Vertex> {
    dependent.meta().owners.iter().flat_map(|reference| held_up_by(graph, reference))
}

fn held_up_by<'a>(graph: &'a Graph, reference: &OwnerRef) -> impl Iterator<Item = &'a Vertex> + use<'a> {
    let owner =
        graph.owner(reference).filter(|owner| reference.block_owner_deletion && owner.phase() == Phase::Waiting);
    owner.into_iter().flat_map(|owner| graph.aliases(owner))
}
