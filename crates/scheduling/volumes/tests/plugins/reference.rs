//! The four plugins written plainly: no indexes, and everything worked out again for every question.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use features::{Feature, Features};
use model::storage::topology::ZONE;
use model::storage::*;
use model::{Name, Node, Pod, Text, Uid};
use volumes::{Plugin, Write};

/// Objects by name, all claims and pods being in one namespace.
#[derive(Default)]
pub(crate) struct Reference {
    pub features: Features,
    pub claims: BTreeMap<Name, Claim>,
    pub volumes: BTreeMap<Name, PersistentVolume>,
    pub classes: BTreeMap<Name, StorageClass>,
    pub drivers: BTreeMap<Name, CsiDriver>,
    pub csi_nodes: BTreeMap<Name, CsiNode>,
    pub capacities: BTreeMap<Name, StorageCapacity>,
    pub attachments: BTreeMap<Name, VolumeAttachment>,
    pub placed: Vec<(Arc<Pod>, Text)>,
    /// The writes of the pods that are reserved. Each counts for as long as its object is unchanged.
    pub reserved: BTreeMap<Uid, Vec<Write>>,
    /// By claim.
    pub charges: BTreeMap<Name, Charge>,
}

/// Room that a claim takes while pods wait for it to be provisioned.
pub(crate) struct Charge {
    capacity: Name,
    bytes: i64,
    node: Text,
    pods: Vec<Uid>,
}

/// What reserving a node would do.
struct Plan<'a> {
    writes: Vec<Write>,
    /// Each claim to provision, with the capacity that it newly takes room from.
    provisioned: Vec<(&'a Claim, Option<Name>)>,
}

fn claim_names(pod: &Pod) -> Vec<Name> {
    pod.volumes.iter().filter_map(|volume| volume.claim_name(&pod.meta.name)).map(Name::from).collect()
}

impl Reference {
    pub(crate) fn fits(&self, plugin: Plugin, pod: &Pod, node: &Node, without: &[&Pod], with: &[&Pod]) -> bool {
        let staying = self.placed.iter().filter(|(placed, _)| without.iter().all(|gone| gone.meta != placed.meta));
        let pods = |here_only: bool| -> Vec<&Pod> {
            let placed = staying.clone().filter(|(_, name)| !here_only || *name == node.name);
            placed.map(|(pod, _)| &**pod).chain(with.iter().copied()).collect()
        };
        match plugin {
            Plugin::VolumeRestrictions => self.is_unrestricted(pod, &pods(true), &pods(false)),
            Plugin::NodeVolumeLimits => {
                self.has_drivers(pod, node) && self.is_within_limits(pod, node, &pods(true), without)
            }
            Plugin::VolumeBinding => self.writes(pod, node).is_some(),
            Plugin::VolumeZone => self.is_in_zone(pod, node),
        }
    }

    /// The pod's claims, if they all exist and are its to use.
    fn claims_of(&self, pod: &Pod) -> Option<Vec<&Claim>> {
        let claims = pod.volumes.iter().filter_map(|volume| Some((volume, volume.claim_name(&pod.meta.name)?)));
        claims
            .map(|(volume, name)| {
                self.claims.get(&*name).filter(|it| !volume.is_ephemeral() || it.is_controlled_by(&pod.meta))
            })
            .collect()
    }

    fn named_claims_pass(&self, pod: &Pod, test: impl Fn(&Claim) -> bool) -> bool {
        pod.volumes.iter().all(|volume| match &volume.source {
            PodSource::Claim(name) => self.claims.get(name).is_some_and(&test),
            _ => true,
        })
    }

    fn is_unrestricted(&self, pod: &Pod, neighbours: &[&Pod], everyone: &[&Pod]) -> bool {
        let clash = |a: &PodVolume, b: &PodVolume| match (a.disk(), b.disk()) {
            (Some(Disk::GcePd(a)), Some(Disk::GcePd(b))) => a.pd_name == b.pd_name && !(a.read_only && b.read_only),
            _ => false,
        };
        let mut theirs = neighbours.iter().flat_map(|other| other.volumes.iter());
        !theirs.any(|other| pod.volumes.iter().any(|own| clash(own, other)))
            && self.named_claims_pass(pod, |claim| {
                claim.access_modes != AccessModes::READ_WRITE_ONCE_POD
                    || everyone.iter().all(|other| !claim_names(other).contains(&claim.meta.name))
            })
    }

    fn is_in_zone(&self, pod: &Pod, node: &Node) -> bool {
        let volume_of = |claim: &Claim| self.volumes.get(claim.volume_name.as_deref()?);
        let is_known = |claim: &Claim| match &claim.volume_name {
            None => self.classes.get(claim.class.as_str()).is_some_and(|class| class.waits_for_consumer),
            Some(_) => volume_of(claim).is_some(),
        };
        let names = claim_names(pod);
        let mut volumes = names.iter().filter_map(|name| volume_of(self.claims.get(name)?));
        self.named_claims_pass(pod, is_known)
            && volumes
                .all(|volume| volume.labels.get_str(ZONE).zip(node.labels.get_str(ZONE)).is_none_or(|(a, b)| a == b))
    }

    fn handle(&self, volume: &str, driver: &Text) -> Option<String> {
        match &self.volumes.get(volume)?.source {
            VolumeSource::Csi(csi) if csi.driver == *driver => Some(csi.handle.to_string()),
            _ => None,
        }
    }

    fn handles(&self, pod: &Pod, driver: &Text) -> BTreeSet<String> {
        let of_volume = |volume: &PodVolume| {
            let claim = self.claims.get(&*volume.claim_name(&pod.meta.name)?)?;
            match &claim.volume_name {
                _ if volume.is_ephemeral() && !claim.is_controlled_by(&pod.meta) => None,
                Some(name) if self.volumes.contains_key(name.as_str()) => self.handle(name, driver),
                _ => (self.classes.get(claim.class.as_str())?.provisioner == *driver).then(|| claim.meta.to_string()),
            }
        };
        pod.volumes.iter().filter_map(of_volume).collect()
    }

    fn has_drivers(&self, pod: &Pod, node: &Node) -> bool {
        let required = self.drivers.values().filter(|driver| driver.must_be_installed);
        let is_installed =
            |driver| self.csi_nodes.get(node.name.as_str()).is_some_and(|csi| csi.drivers.contains(&driver));
        let mut names = required.map(|driver| Text::from(driver.meta.name.as_str()));
        !self.features.has(Feature::VolumeLimitScaling)
            || names.all(|driver| self.handles(pod, &driver).is_empty() || is_installed(driver))
    }

    fn is_within_limits(&self, pod: &Pod, node: &Node, neighbours: &[&Pod], gone: &[&Pod]) -> bool {
        let mut limits = self.csi_nodes.get(node.name.as_str()).into_iter().flat_map(|csi| csi.limits.iter());
        self.claims_of(pod).is_some()
            && limits.all(|(driver, limit)| {
                let mut used: BTreeSet<_> = neighbours.iter().flat_map(|other| self.handles(other, driver)).collect();
                let wanted = self.handles(pod, driver);
                let released: BTreeSet<_> = gone.iter().flat_map(|other| self.handles(other, driver)).collect();
                for attachment in self.attachments.values().filter(|attachment| attachment.node_name == node.name) {
                    if let AttachmentSource::Volume(name) = &attachment.source {
                        used.extend(
                            self.handle(name, driver).filter(|it| wanted.contains(it) || !released.contains(it)),
                        );
                    }
                }
                wanted.is_subset(&used) || wanted.union(&used).count() as i32 <= *limit
            })
    }

    fn claim_of(&self, volume: &PersistentVolume) -> Option<ClaimRef> {
        let assumed = self.reserved.values().flatten().find_map(|write| match write {
            Write::BindVolume { volume: written, claim } if **written == *volume => Some(ClaimRef::from(&claim.meta)),
            _ => None,
        });
        assumed.or(volume.claim.clone())
    }

    fn selected_node(&self, claim: &Claim) -> Option<Text> {
        let assumed = self.reserved.values().flatten().find_map(|write| match write {
            Write::SelectNode { claim: written, node } if **written == *claim => Some(node.clone()),
            _ => None,
        });
        assumed.or(claim.selected_node.clone())
    }

    /// What reserving the node would write, if the pod fits there.
    pub(crate) fn writes(&self, pod: &Pod, node: &Node) -> Option<Vec<Write>> {
        self.plan(pod, node).map(|plan| plan.writes)
    }

    pub(crate) fn reserve(&mut self, pod: &Pod, node: &Node) {
        let Some(Plan { writes, provisioned }) = self.plan(pod, node) else { return };
        let provisioned: Vec<_> = provisioned.into_iter().map(|(claim, capacity)| (claim.clone(), capacity)).collect();
        for (claim, capacity) in provisioned {
            if let Some(capacity) = capacity {
                let charge = Charge { capacity, bytes: claim.requested_bytes, node: node.name.clone(), pods: vec![] };
                self.charges.insert(claim.meta.name.clone(), charge);
            }
            self.charges.entry(claim.meta.name).and_modify(|charge| charge.pods.push(pod.meta.uid.clone()));
        }
        self.reserved.insert(pod.meta.uid.clone(), writes);
    }

    /// Call after every change.
    pub(crate) fn end_charges(&mut self) {
        let mut charges = std::mem::take(&mut self.charges);
        charges.retain(|name, charge| {
            charge.pods.retain(|pod| self.reserved.contains_key(pod));
            let claim = self.claims.get(name).filter(|claim| claim.volume_name.is_none());
            !charge.pods.is_empty()
                && claim.is_some_and(|claim| self.selected_node(claim).as_ref() == Some(&charge.node))
        });
        self.charges = charges;
    }

    fn plan(&self, pod: &Pod, node: &Node) -> Option<Plan<'_>> {
        let mut claims = self.claims_of(pod)?;
        let mut seen = BTreeSet::new();
        claims.retain(|claim| seen.insert(&claim.meta.name));
        claims.sort_by_key(|claim| self.selected_node(claim).is_none().then_some(claim.requested_bytes));
        let (mut taken, mut writes, mut provisioned) = (Vec::new(), Vec::new(), Vec::new());
        for claim in claims {
            if let Some(name) = &claim.volume_name {
                self.volumes.get(name.as_str()).filter(|volume| claim.bind_completed && reaches(volume, node))?;
                continue;
            }
            let class = self.classes.get(claim.class.as_str()).filter(|class| class.waits_for_consumer)?;
            let volume = match self.selected_node(claim) {
                Some(selected) if selected != node.name => return None,
                Some(_) => None,
                None => self.best_volume(claim, node, &taken),
            };
            if let Some(volume) = volume {
                taken.push(volume);
                let write = Write::BindVolume { volume: volume.clone().into(), claim: claim.clone().into() };
                writes.extend((volume.claim != Some((&claim.meta).into())).then_some(write));
            } else if class.can_provision() && class.allowed_topologies.as_ref().is_none_or(|it| it.matches(node)) {
                provisioned.push(claim);
                let write = Write::SelectNode { claim: claim.clone().into(), node: node.name.clone() };
                writes.extend(claim.selected_node.is_none().then_some(write));
            } else {
                return None;
            }
        }
        writes.sort_by_key(|write| matches!(write, Write::SelectNode { .. }));
        provisioned.sort_by_key(|claim| std::cmp::Reverse(claim.requested_bytes));
        Some(Plan { writes, provisioned: self.share_out(&provisioned, node, Vec::new())? })
    }

    fn best_volume(&self, claim: &Claim, node: &Node, taken: &[&PersistentVolume]) -> Option<&PersistentVolume> {
        let mut volumes: Vec<_> = self.volumes.values().filter(|volume| !taken.contains(volume)).collect();
        volumes.retain(|it| {
            it.class == claim.class && it.capacity_bytes >= claim.requested_bytes && it.block == claim.block
        });
        volumes.sort_by_key(|volume| volume.capacity_bytes);
        if let Some(kept) = volumes.iter().find(|it| self.claim_of(it).is_some_and(|held| held.refers_to(&claim.meta)))
        {
            return reaches(kept, node).then_some(kept);
        }
        volumes.into_iter().find(|volume| {
            self.claim_of(volume).is_none()
                && volume.available
                && volume.access_modes.contains(claim.access_modes)
                && claim.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
                && reaches(volume, node)
        })
    }

    fn share_out<'a>(
        &self,
        claims: &[&'a Claim],
        node: &Node,
        placed: Vec<(&'a Claim, Option<Name>)>,
    ) -> Option<Vec<(&'a Claim, Option<Name>)>> {
        let Some((&claim, rest)) = claims.split_first() else { return Some(placed) };
        let go_on = |capacity| self.share_out(rest, node, [&placed[..], &[(claim, capacity)]].concat());
        let driver = self.drivers.get(self.classes[claim.class.as_str()].provisioner.as_str());
        if !driver.is_some_and(|driver| driver.reports_capacity) || self.charges.contains_key(&claim.meta.name) {
            return go_on(None);
        }
        let has_room = |(name, capacity): &(&Name, &StorageCapacity)| {
            let charged = self.charges.values().filter(|charge| charge.capacity == **name).map(|charge| charge.bytes);
            let own = placed.iter().filter(|(_, it)| it.as_ref() == Some(name)).map(|(claim, _)| claim.requested_bytes);
            let others: i64 = charged.chain(own).sum();
            capacity.class == claim.class
                && capacity.nodes.matches(&node.labels)
                && capacity.largest_bytes.is_some_and(|largest| largest >= claim.requested_bytes)
                && (others == 0 || capacity.free_bytes.is_none_or(|free| others + claim.requested_bytes <= free))
        };
        self.capacities.iter().filter(has_room).find_map(|(name, _)| go_on(Some(name.clone())))
    }
}

pub(crate) fn reaches(volume: &PersistentVolume, node: &Node) -> bool {
    volume.node_affinity.as_ref().is_none_or(|nodes| nodes.matches(node))
}
