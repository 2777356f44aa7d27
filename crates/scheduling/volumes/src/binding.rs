//! VolumeBinding: bound volumes must reach the node, and every other claim needs a volume or a provisioner there.

use std::borrow::Cow;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use model::storage::{
    Claim, ClaimPhase, CsiNode, InTreePlugin, PersistentVolume, PodVolume, StorageCapacity, StorageClass,
    TranslateError, VolumeSource,
};
use model::{Node, Pod, Text};
use smallvec::SmallVec;

use crate::capacity::{self, Room};
use crate::claims::{self, Key};
use crate::node_index::NodeIndex;
use crate::pool::rank;
use crate::{Code, Rejection, Volumes};

const OUT_OF_REACH: &str = "node(s) didn't match PersistentVolume's node affinity";
const NO_VOLUME: &str = "node(s) didn't find available persistent volumes to bind";
const NO_SPACE: &str = "node(s) did not have enough free storage";
const VOLUME_MISSING: &str = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)";

#[derive(Debug)]
pub(crate) struct Needs {
    /// The volume of each bound claim, unless it is missing.
    bound: Vec<Option<Arc<PersistentVolume>>>,
    /// Claims that are already being provisioned, and then the rest, smallest first.
    unbound: Vec<Unbound>,
    /// Where there is room to provision, for each of their classes whose driver says.
    rooms: HashMap<Text, NodeIndex<Room>>,
}

#[derive(Debug)]
struct Unbound {
    claim: Arc<Claim>,
    class: Arc<StorageClass>,
    selected_node: Option<Text>,
    candidates: NodeIndex<Arc<PersistentVolume>>,
    /// Another pod's reservation has already counted the claim against a capacity.
    is_charged: bool,
}

/// How one unbound claim is to be served: by an existing volume, or else by provisioning.
pub(crate) struct Match<'a> {
    pub claim: &'a Arc<Claim>,
    pub volume: Option<&'a Arc<PersistentVolume>>,
    /// What provisioning it would take room from.
    pub capacity: Option<&'a StorageCapacity>,
}

type Matches<'a> = SmallVec<[Match<'a>; 4]>;

impl Needs {
    pub(crate) fn of(pod: &Pod, state: &Volumes) -> Result<Option<Self>, Rejection> {
        let (mut claims, mut seen) = (Vec::new(), HashSet::new());
        for (key, volume) in claims::of_pod(pod) {
            let claim = usable_claim(pod, volume, &key, state)?;
            // A claim that is mounted twice still takes one volume.
            if seen.insert(&claim.meta.name) {
                claims.push(claim);
            }
        }
        if claims.is_empty() {
            return Ok(None);
        }
        let bound = claims.iter().filter_map(|claim| claim.bound_volume());
        let bound = bound.map(|name| state.pool.get(name).cloned()).collect();
        claims.retain(|claim| claim.bound_volume().is_none());
        let unbound = claims.iter().map(|claim| Unbound::of(claim, claims.len(), state));
        let mut unbound = unbound.collect::<Result<Vec<_>, _>>()?;
        unbound.sort_by_key(|unbound| unbound.selected_node.is_none().then_some(unbound.claim.requested_bytes));
        let mut rooms = HashMap::new();
        for Unbound { claim, class, .. } in &unbound {
            if state.drivers.get(&class.provisioner).is_some_and(|driver| driver.reports_capacity) {
                rooms.entry_ref(&claim.class).or_insert_with(|| state.capacities.of_class(&claim.class));
            }
        }
        Ok(Some(Self { bound, unbound, rooms }))
    }

    pub(crate) fn has_unbound(&self) -> bool {
        !self.unbound.is_empty()
    }

    /// Decides how the unbound claims would be served on a node.
    pub(crate) fn choose(&self, node: &Node, csi: Option<&CsiNode>) -> Result<Matches<'_>, Rejection> {
        let bound_fault = self.bound_fault(node, csi).map_err(|error| Rejection::new(Code::Error, error))?;
        let reasons = match (bound_fault, self.match_unbound(node)) {
            (None, Ok(matches)) => return Ok(matches),
            (Some(VOLUME_MISSING), unbound) => [unbound.err(), bound_fault],
            (_, unbound) => [bound_fault, unbound.err()],
        };
        Err(Rejection { code: Code::Unresolvable, reasons: reasons.into_iter().flatten().map(Cow::from).collect() })
    }

    fn bound_fault(&self, node: &Node, csi: Option<&CsiNode>) -> Result<Option<&'static str>, String> {
        for volume in &self.bound {
            let Some(volume) = volume else { return Ok(Some(VOLUME_MISSING)) };
            if !can_mount(volume, node, csi).map_err(|error| format!("could not translate pv: {error}"))? {
                return Ok(Some(OUT_OF_REACH));
            }
        }
        Ok(None)
    }

    fn match_unbound(&self, node: &Node) -> Result<Matches<'_>, &'static str> {
        if self.unbound.iter().filter_map(|unbound| unbound.selected_node.as_ref()).any(|name| *name != node.name) {
            return Err(NO_VOLUME);
        }
        let (mut matches, mut taken, mut needing_room) = (Matches::new(), HashSet::new(), SmallVec::<[_; 4]>::new());
        for unbound in &self.unbound {
            let untaken = unbound.candidates.near(node).filter(|volume| !taken.contains(&volume.name));
            let volume = untaken.filter(|volume| reaches(volume, node)).min_by_key(|volume| rank(volume));
            if let Some(volume) = volume {
                // Only a later claim could want it too, and most pods have one.
                taken.extend((self.unbound.len() > 1).then_some(&volume.name));
            } else if !unbound.can_provision(node) {
                return Err(NO_VOLUME);
            } else if let Some(rooms) = self.rooms.get(&unbound.claim.class).filter(|_| !unbound.is_charged) {
                if !rooms.near(node).any(|room| room.serves(&unbound.claim, node)) {
                    return Err(NO_SPACE);
                }
                needing_room.push((matches.len(), (&*unbound.claim, rooms)));
            }
            matches.push(Match { claim: &unbound.claim, volume, capacity: None });
        }
        if !needing_room.is_empty() {
            let (indices, claims): (SmallVec<[_; 4]>, SmallVec<[_; 4]>) = needing_room.into_iter().unzip();
            for (index, capacity) in indices.into_iter().zip(capacity::share_out(&claims, node).ok_or(NO_SPACE)?) {
                matches[index].capacity = Some(capacity);
            }
        }
        Ok(matches)
    }
}

impl Unbound {
    /// `rivals` counts the pod's unbound claims, which is the most volumes that one node has to offer it.
    fn of(claim: &Arc<Claim>, rivals: usize, state: &Volumes) -> Result<Self, Rejection> {
        let class = (state.classes.get(&claim.class))
            .filter(|class| class.waits_for_consumer && claim.volume_name.is_none())
            .ok_or(Rejection::unresolvable("pod has unbound immediate PersistentVolumeClaims"))?;
        let key = Key::from(&claim.meta);
        let selected_node = state.selected_nodes.get(&key).or(claim.selected_node.as_ref()).cloned();

        let mut candidates = NodeIndex::default();
        let mut offer = |volume: &Arc<PersistentVolume>| match &volume.node_affinity {
            Some(nodes) => nodes.terms.iter().for_each(|term| candidates.insert(&term.labels, &term.names, volume)),
            None => candidates.insert(&[], &[], volume),
        };
        if selected_node.is_none() {
            match state.pool.earmarked_for(claim) {
                Some(volume) => offer(volume),
                None => state.pool.free_for(claim, rivals).for_each(offer),
            }
        }

        let is_charged = state.capacities.is_charged(&key);
        Ok(Self { claim: claim.clone(), class: class.clone(), selected_node, candidates, is_charged })
    }

    fn can_provision(&self, node: &Node) -> bool {
        self.class.can_provision() && self.class.allowed_topologies.as_ref().is_none_or(|nodes| nodes.matches(node))
    }
}

fn usable_claim<'a>(pod: &Pod, volume: &PodVolume, key: &Key, state: &'a Volumes) -> Result<&'a Arc<Claim>, Rejection> {
    let name = &key.name;
    if volume.is_ephemeral() && !state.claims.contains_key(key) {
        let reason = format!("waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}");
        return Err(Rejection::unresolvable(reason));
    }
    let claim = state.claim(key)?;
    if claim.phase == ClaimPhase::Lost {
        let lost = claim.volume_name.as_deref().unwrap_or_default();
        let reason = format!("persistentvolumeclaim {name:?} bound to non-existent persistentvolume {lost:?}");
        return Err(Rejection::unresolvable(reason));
    }
    if claim.meta.deleting {
        return Err(Rejection::unresolvable(format!("persistentvolumeclaim {name:?} is being deleted")));
    }
    claims::check_owner(pod, volume, claim).map_err(Rejection::unresolvable)?;
    Ok(claim)
}

fn reaches(volume: &PersistentVolume, node: &Node) -> bool {
    volume.node_affinity.as_ref().is_none_or(|nodes| nodes.matches(node))
}

/// Whether a bound volume reaches the node, going by its CSI driver's labels where that has taken over.
pub(crate) fn can_mount<'a>(
    volume: &'a PersistentVolume,
    node: &Node,
    csi: Option<&CsiNode>,
) -> Result<bool, &'a TranslateError> {
    match &volume.source {
        VolumeSource::Migrated(migrated)
            if is_scheduled_as_csi(migrated.plugin) && csi.is_some_and(|csi| csi.has_migrated(migrated.plugin)) =>
        {
            migrated.volume.as_ref()?;
            Ok(migrated.node_affinity.as_ref().is_none_or(|nodes| nodes.matches(node)))
        }
        _ => Ok(reaches(volume, node)),
    }
}

/// kube-scheduler translates five of the seven in-tree plugins.
pub(crate) fn is_scheduled_as_csi(plugin: InTreePlugin) -> bool {
    !matches!(plugin, InTreePlugin::AzureFile | InTreePlugin::Vsphere)
}
