//! VolumeBinding: bound volumes must reach the node, and every other claim needs a volume or a provisioner there.

use std::borrow::Cow;
use std::sync::Arc;

use model::storage::{
    Claim, ClaimPhase, CsiNode, InTreePlugin, PersistentVolume, PodVolume, StorageCapacity, StorageClass,
    TranslateError, VolumeSource,
};
use model::{Node, Pod, Text};
use smallvec::SmallVec;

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
}

#[derive(Debug)]
struct Unbound {
    claim: Arc<Claim>,
    class: Arc<StorageClass>,
    selected_node: Option<Text>,
    candidates: NodeIndex<Arc<PersistentVolume>>,
    /// Where there is room to provision the claim, if its driver says.
    room: Option<NodeIndex<Arc<StorageCapacity>>>,
}

/// How one unbound claim is to be served: by an existing volume, or else by provisioning.
pub(crate) type Match<'a> = (&'a Arc<Claim>, Option<&'a Arc<PersistentVolume>>);
type Matches<'a> = SmallVec<[Match<'a>; 4]>;

impl Needs {
    pub(crate) fn of(pod: &Pod, state: &Volumes) -> Result<Option<Self>, Rejection> {
        let mut claims: Vec<&Arc<Claim>> = Vec::new();
        for (key, volume) in claims::of_pod(pod) {
            let claim = usable_claim(pod, volume, &key, state)?;
            // A claim that is mounted twice still takes one volume.
            if !claims.iter().any(|listed| Arc::ptr_eq(listed, claim)) {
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
        Ok(Some(Self { bound, unbound }))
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
        let mut matches = Matches::new();
        for unbound in &self.unbound {
            let taken =
                |volume| matches.iter().any(|(_, chosen)| chosen.is_some_and(|other| Arc::ptr_eq(other, volume)));
            let reachable = unbound.candidates.near(node).filter(|volume| reaches(volume, node) && !taken(volume));
            let volume = reachable.min_by_key(|volume| rank(volume));
            if volume.is_none() {
                unbound.check_provisioning(node)?;
            }
            matches.push((&unbound.claim, volume));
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
        let selected_node = state.selected_nodes.get(&Key::from(&claim.meta)).or(claim.selected_node.as_ref()).cloned();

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

        let room = state.drivers.get(&class.provisioner).filter(|driver| driver.reports_capacity).map(|_| {
            let mut room = NodeIndex::default();
            for capacity in state.capacities.values() {
                if capacity.class == claim.class && capacity.largest_bytes >= Some(claim.requested_bytes) {
                    room.insert(capacity.nodes.requirements(), &[], capacity);
                }
            }
            room
        });
        Ok(Self { claim: claim.clone(), class: class.clone(), selected_node, candidates, room })
    }

    fn check_provisioning(&self, node: &Node) -> Result<(), &'static str> {
        let allowed = self.class.allowed_topologies.as_ref().is_none_or(|nodes| nodes.matches(node));
        if !(self.class.can_provision() && allowed) {
            return Err(NO_VOLUME);
        }
        match &self.room {
            Some(room) if !room.near(node).any(|capacity| capacity.nodes.matches(&node.labels)) => Err(NO_SPACE),
            _ => Ok(()),
        }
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
