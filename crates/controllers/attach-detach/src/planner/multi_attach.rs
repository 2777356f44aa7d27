//! For each volume, the nodes that hold it and the nodes that wait for them to let go.

use crate::identity::VolumeOnNode;
use model::Text;
use std::collections::BTreeMap;
use tokio::time::Instant;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum AttachState {
    Unpublished,
    Published,
}

/// When a node last gave the volume up to another node. The least goes first.
pub(super) type Turn = Option<Instant>;

/// `None` sorts before the volume's nodes, and only starts a range.
type Index<T> = BTreeMap<(Text, Option<VolumeOnNode>), T>;

#[derive(Default, PartialEq)]
pub(super) struct MultiAttachIndex {
    holders: Index<AttachState>,
    waiters: Index<Turn>,
}

fn nodes_of<'a, T>(index: &'a Index<T>, volume: &'a Text) -> impl Iterator<Item = (&'a VolumeOnNode, &'a T)> {
    let entries = index.range((volume.clone(), None)..).take_while(move |((of, _), _)| of == volume);
    entries.filter_map(|((_, id), value)| Some((id.as_ref()?, value)))
}

/// Returns the value before.
fn set<T>(index: &mut Index<T>, volume: &Text, id: &VolumeOnNode, value: Option<T>) -> Option<T> {
    let key = (volume.clone(), Some(id.clone()));
    match value {
        Some(value) => index.insert(key, value),
        None => index.remove(&key),
    }
}

impl MultiAttachIndex {
    /// Records a hold and a wait, and returns the nodes whose own decisions it may change.
    pub(super) fn update(
        &mut self,
        volume: &Text,
        id: &VolumeOnNode,
        attach_state: Option<AttachState>,
        wait: Option<Turn>,
    ) -> Vec<VolumeOnNode> {
        let (held, waited) =
            (set(&mut self.holders, volume, id, attach_state), set(&mut self.waiters, volume, id, wait));
        let mut affected = Vec::new();
        let passes_its_turn = waited.is_some() && wait.is_none() && nodes_of(&self.holders, volume).next().is_none();
        if attach_state < held || passes_its_turn {
            affected.extend(nodes_of(&self.waiters, volume).map(|(id, _)| id.clone()));
        }
        if waited.is_none() && wait.is_some() {
            let may_give_way =
                nodes_of(&self.holders, volume).filter(|(_, attach_state)| **attach_state == AttachState::Unpublished);
            affected.extend(may_give_way.map(|(id, _)| id.clone()));
        }
        affected
    }

    /// The nodes other than `node` that hold `volume` at least as firmly as `least`.
    pub(super) fn other_holders(&self, volume: &Text, node: &Text, least: AttachState) -> Vec<VolumeOnNode> {
        let holders =
            nodes_of(&self.holders, volume).filter(|(id, attach_state)| **attach_state >= least && id.node != *node);
        holders.map(|(id, _)| id.clone()).collect()
    }

    pub(super) fn is_awaited(&self, volume: &Text, holder: &VolumeOnNode) -> bool {
        nodes_of(&self.waiters, volume).any(|(id, _)| id != holder)
    }

    pub(super) fn has_waiter_before(&self, volume: &Text, turn: Turn) -> bool {
        turn.is_some() && nodes_of(&self.waiters, volume).any(|(_, other)| *other < turn)
    }
}
