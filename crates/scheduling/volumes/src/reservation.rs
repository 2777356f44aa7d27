//! From choosing a pod's volumes to seeing them bound.

use std::sync::Arc;

use model::storage::{Claim, ClaimRef, PersistentVolume};
use model::{Node, Pod, Text, Uid};

use crate::binding::{self, Match, can_mount};
use crate::claims::Key;
use crate::nodes::NodeVolumes;
use crate::{Hint, Rejection, Volumes};

/// What to report when a pod is still [`Progress::Waiting`] after `bindTimeoutSeconds`.
pub const BIND_TIMEOUT_MESSAGE: &str = "binding volumes: context deadline exceeded";

/// A change to one object. It must be guarded by that object's UID and resource version as given here, which lets at
/// most one of all the writes made from that version land, whatever was released or lost in between.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Point the volume's `claimRef` at the claim.
    BindVolume { volume: Arc<PersistentVolume>, claim: Arc<Claim> },
    /// Ask the claim's provisioner for a volume that reaches the node.
    SelectNode { claim: Arc<Claim>, node: Text },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Waiting,
    Done,
    Failed(String),
}

pub(crate) struct Reservation {
    choices: Vec<Choice>,
    /// Set when an object changed before our write reached it.
    overtaken: Option<String>,
}

struct Choice {
    claim: Arc<Claim>,
    /// Absent if the claim is to be provisioned.
    volume: Option<Text>,
}

impl Volumes {
    /// VolumeBinding's Reserve. It sets volumes aside for the pod's unbound claims and gives the writes to make, in
    /// order. There may be something to wait for even when there is nothing to write.
    pub fn reserve(&mut self, pod: &Pod, node: &Node) -> Result<Vec<Write>, Rejection> {
        let uid = &pod.meta.uid;
        debug_assert!(!self.reservations.contains_key(uid), "the pod's last reservation was not released");
        let Some(needs) = binding::Needs::of(pod, self)? else { return Ok(Vec::new()) };
        let matches = needs.choose(node, self.nodes.get(&node.name).and_then(NodeVolumes::csi))?;

        // A pod that joins another's assumption repeats the write, since the other may be released before it is sent.
        let (mut binds, mut selections, mut choices) = (Vec::new(), Vec::new(), Vec::new());
        for Match { claim, volume, capacity } in matches {
            let (key, reference) = (Key::from(&claim.meta), ClaimRef::from(&claim.meta));
            match volume {
                Some(volume) if volume.claim.as_ref() != Some(&reference) => {
                    self.pool.assume(&volume.name, reference, uid);
                    binds.push(Write::BindVolume { volume: volume.clone(), claim: claim.clone() });
                }
                None if claim.selected_node.is_none() => {
                    self.selected_nodes.hold(key.clone(), node.name.clone(), uid);
                    selections.push(Write::SelectNode { claim: claim.clone(), node: node.name.clone() });
                }
                _ => {}
            }
            if volume.is_none() {
                self.capacities.charge(claim, capacity, &node.name, uid);
            }
            self.waiters.insert(key, uid.clone());
            choices.push(Choice { claim: claim.clone(), volume: volume.map(|volume| volume.name.clone()) });
        }
        if !choices.is_empty() {
            self.reservations.insert(uid.clone(), Reservation { choices, overtaken: None });
        }
        // Existing volumes go first: they can be lost to a rival, and nothing should be provisioned if they are.
        binds.append(&mut selections);
        Ok(binds)
    }

    /// Ends the pod's reservation, if it has one. Call it after success too. Writes that landed are not undone.
    pub fn release(&mut self, pod: &Pod) -> Hint {
        let (mut hint, uid) = (Hint::default(), &pod.meta.uid);
        for choice in self.reservations.remove(uid).into_iter().flat_map(|reservation| reservation.choices) {
            let key = Key::from(&choice.claim.meta);
            self.waiters.remove(&key, uid);
            hint.classes.extend(self.capacities.withdraw(&key, uid));
            match &choice.volume {
                Some(volume) => self.pool.withdraw(volume, uid, &mut hint),
                None if self.selected_nodes.get(&key).is_some() => {
                    self.selected_nodes.withdraw(&key, uid);
                    hint.wake_users(key);
                }
                None => {}
            }
        }
        self.wake_classes(&mut hint);
        hint
    }

    /// Whether the pod may be bound yet. Ask after [`Volumes::reserve`], and again whenever [`Hint::waiting`] names it.
    pub fn binding_progress(&self, pod: &Pod, node: &Node) -> Progress {
        let Some(reservation) = self.reservations.get(&pod.meta.uid) else { return Progress::Done };
        let all_bound = match &reservation.overtaken {
            Some(cause) => Err(cause.clone()),
            None => reservation.choices.iter().try_fold(true, |all, choice| Ok(self.is_bound(choice, node)? && all)),
        };
        match all_bound {
            Ok(true) => Progress::Done,
            Ok(false) => Progress::Waiting,
            Err(cause) => Progress::Failed(format!("binding volumes: {cause}")),
        }
    }

    /// Fails the reservations that counted on a write which can no longer land.
    pub(crate) fn overtake(&mut self, pods: &[Uid], cause: String) {
        for pod in pods {
            if let Some(reservation) = self.reservations.get_mut(pod) {
                reservation.overtaken.get_or_insert_with(|| cause.clone());
            }
        }
    }

    fn is_bound(&self, choice: &Choice, node: &Node) -> Result<bool, String> {
        let (meta, key) = (&choice.claim.meta, Key::from(&choice.claim.meta));
        let checking = if choice.volume.is_some() { "binding" } else { "provisioning pvc" };
        let missing = |kind: &str, name: &str| format!("failed to check {checking}: could not find v1.{kind} {name:?}");
        let claim = (self.claims.get(&key).filter(|claim| claim.meta.uid == meta.uid))
            .ok_or_else(|| missing("PersistentVolumeClaim", &meta.to_string()))?;

        match &choice.volume {
            Some(name) if self.pool.is_assumed_for(name, claim) => return Ok(false),
            Some(name) => {
                let volume = self.pool.get(name).ok_or_else(|| missing("PersistentVolume", name))?;
                self.check_mount(volume, node)?;
                if volume.claim != Some(ClaimRef::from(meta)) {
                    return Err(format!("ClaimRef got reset for pv {name:?}"));
                }
            }
            None if self.selected_nodes.get(&key).is_some() => return Ok(false),
            None if claim.selected_node.as_ref() == Some(&node.name) => {}
            // A provisioner gives up on a node by removing the annotation.
            None => return Err(format!("provisioning failed for PVC {:?}", meta.name)),
        }
        // What counts is the volume that the claim got, whichever we asked for. Its watch may lag behind the claim's.
        let Some(volume) = claim.volume_name.as_ref().and_then(|name| self.pool.get(name)) else { return Ok(false) };
        self.check_mount(volume, node)?;
        Ok(claim.bind_completed)
    }

    fn check_mount(&self, volume: &PersistentVolume, node: &Node) -> Result<(), String> {
        let (name, node_name) = (&volume.name, &node.name);
        match can_mount(volume, node, self.nodes.get(node_name).and_then(NodeVolumes::csi)) {
            Ok(true) => Ok(()),
            Ok(false) => Err(format!(
                "pv {name:?} node affinity doesn't match node {node_name:?}: no matching NodeSelectorTerms"
            )),
            Err(error) => Err(format!("could not translate pv: {error}")),
        }
    }
}
