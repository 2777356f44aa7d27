//! Finds objects that wait for each other in a circle, as when two mutual owners are both deleted in the foreground.

use std::collections::HashMap;

use model::{Meta, OwnerRef, Uid};

use super::Collector;
use crate::graph::{Graph, Phase};

impl Collector {
    /// Only an object with waiting neighbours on both sides can close a cycle, so an ordinary cascade costs no search.
    pub(super) fn suspect_cycle(&mut self, uid: &Uid) {
        let Some(vertex) = self.graph.get(uid) else { return };
        if vertex.is_blocked()
            && vertex.meta().owners.iter().any(|reference| holds_up(&self.graph, reference))
            && self.graph.dependents(uid).any(|dependent| dependent.phase() == Phase::Waiting)
        {
            self.suspects.insert(uid.clone());
            self.effects.due.push(uid.clone());
        }
    }

    /// One depth-first search serves all the suspects. Without its back edges, no cycle is left.
    pub(super) fn find_deadlocks(&mut self) {
        let mut on_path = HashMap::new();
        for suspect in std::mem::take(&mut self.suspects) {
            let Some(start) = self.graph.get(&suspect) else { continue };
            if on_path.contains_key(start.uid()) {
                continue;
            }
            on_path.insert(start.uid(), true);
            let mut path = vec![(start.uid(), start.meta().owners.iter())];
            while let Some((dependent, references)) = path.last_mut() {
                let Some(reference) = references.find(|reference| holds_up(&self.graph, reference)) else {
                    on_path.insert(*dependent, false);
                    path.pop();
                    continue;
                };
                match (on_path.get(&reference.uid), self.graph.get(&reference.uid)) {
                    (Some(true), _) => {
                        self.deadlocks.entry(dependent.clone()).or_default().insert(reference.uid.clone());
                        self.effects.due.push(dependent.clone());
                    }
                    (None, Some(owner)) => {
                        on_path.insert(owner.uid(), true);
                        path.push((owner.uid(), owner.meta().owners.iter()));
                    }
                    _ => {}
                }
            }
        }
    }

    pub(super) fn is_deadlock(&self, dependent: &Meta, reference: &OwnerRef) -> bool {
        reference.block_owner_deletion
            && self.deadlocks.get(&dependent.uid).is_some_and(|owners| owners.contains(&reference.uid))
    }
}

fn holds_up(graph: &Graph, reference: &OwnerRef) -> bool {
    reference.block_owner_deletion && graph.get(&reference.uid).is_some_and(|owner| owner.phase() == Phase::Waiting)
}
