//! NodeVolumeLimits: a node holds only so many distinct volumes of each CSI driver, and may need to have the driver.

use std::time::Duration;

use features::Feature;
use hashbrown::{HashMap, HashSet};
use model::storage::{
    AttachmentSource, Claim, CsiNode, CsiVolume, InTreePlugin, PodVolume, VolumeAttachment, VolumeSource,
};
use model::{Pod, Text};

use crate::binding::is_scheduled_as_csi;
use crate::claims::{self, Key};
use crate::detaches::{DETACH_TIMEOUT, Detach};
use crate::nodes::NodeVolumes;
use crate::slots::{Holders, Slot, SlotId, Tally};
use crate::{Code, Rejection, Trial, Volumes};

/// With this many stuck detaches on a node, the driver is at fault, and each further victim would go for nothing.
const STUCK_DETACHES_OF_BROKEN_DRIVER: usize = 2;

/// A slot that a pod asks for, perhaps by way of an in-tree plugin.
#[derive(Debug)]
struct Demand {
    slot: Slot,
    plugin: Option<InTreePlugin>,
}

/// The pod's demands. A claim that cannot be resolved fails the filter and not PreFilter, which lets VolumeBinding
/// give its more telling message first.
#[derive(Debug)]
pub(crate) struct Needs(Result<Vec<Demand>, Rejection>);

impl Needs {
    pub(crate) fn of(pod: &Pod, state: &Volumes) -> Option<Self> {
        let demands = pod.volumes.iter().filter_map(|volume| state.demand(pod, volume).transpose());
        let demands = demands.collect::<Result<Vec<_>, _>>();
        (!demands.as_ref().is_ok_and(Vec::is_empty)).then_some(Self(demands))
    }

    pub(crate) fn check(&self, here: Option<&NodeVolumes>, trial: Trial<'_>, state: &Volumes) -> Result<(), Rejection> {
        let demands = self.0.as_ref().map_err(Rejection::clone)?;
        let csi = here.and_then(NodeVolumes::csi);
        if let Some(driver) = demands.iter().find_map(|demand| demand.missing_driver(csi, state)) {
            let reason = format!("{driver} CSI driver is not installed on the node");
            return Err(Rejection::new(Code::Unschedulable, reason));
        }
        let Some((here, csi)) = here.zip(csi) else { return Ok(()) };

        // Only the slots of the pods that come and go are worked out here.
        let mut shifts: HashMap<Slot, i64> = HashMap::new();
        for (pods, step) in [(trial.without, -1), (trial.with, 1)] {
            for slot in pods.iter().flat_map(|pod| state.slots(pod, csi)) {
                *shifts.entry(slot).or_default() += step;
            }
        }
        let holders = &here.tally.holders;
        if trial.after_detaches {
            for slot in here.tally.unused_with(Detach::Expected) {
                shifts.entry(slot.clone()).or_default();
            }
        }
        // An attachment goes after the last pod that used it, unless this pod wants it or detaching is stuck.
        let is_held = |slot: &Slot| {
            let Holders { pods, attached, detach } = holders.get(slot).copied().unwrap_or_default();
            let stays = || match detach {
                Detach::NotDue => here.tally.fails_to_detach(&slot.driver),
                Detach::Expected => false,
                Detach::Stuck => true,
            };
            let is_wanted = || demands.iter().any(|it| it.on(csi, state) == Some(slot));
            match shifts.get(slot) {
                Some(shift) => i64::from(pods) + shift > 0 || (attached && (is_wanted() || stays())),
                None => pods > 0 || attached,
            }
        };

        for (driver, limit) in csi.limits.iter() {
            let wanted =
                demands.iter().filter_map(|demand| demand.on(csi, state)).filter(|slot| slot.driver == *driver);
            let new = count_distinct(wanted.filter(|slot| !is_held(slot)));
            let shifted = shifts.keys().filter(|slot| slot.driver == *driver);
            let shift: i64 = shifted.map(|slot| i64::from(is_held(slot)) - i64::from(holders.contains_key(slot))).sum();
            if new > 0 && i64::from(here.tally.used(driver)) + shift + new as i64 > i64::from(*limit) {
                return Err(Rejection::new(Code::Unschedulable, "node(s) exceed max volume count"));
            }
        }
        Ok(())
    }
}

fn count_distinct<'a>(mut slots: impl Iterator<Item = &'a Slot>) -> usize {
    // This runs for every node, and most pods have one volume, which needs no set.
    let Some(first) = slots.next() else { return 0 };
    1 + slots.filter(|slot| *slot != first).collect::<HashSet<_>>().len()
}

impl Demand {
    fn new(volume: &CsiVolume, plugin: Option<InTreePlugin>) -> Self {
        Self { slot: Slot { driver: volume.driver.clone(), id: SlotId::Handle(volume.handle.clone()) }, plugin }
    }

    /// The slot, if it counts on this node. Portworx is the one plugin whose migration a node may still have off.
    fn on(&self, csi: &CsiNode, state: &Volumes) -> Option<&Slot> {
        let always = state.features.has(Feature::PortworxAlwaysMigrated);
        let migrated = |plugin| always || plugin != InTreePlugin::Portworx || csi.has_migrated(plugin);
        self.plugin.is_none_or(|plugin| is_scheduled_as_csi(plugin) && migrated(plugin)).then_some(&self.slot)
    }

    /// The driver, if it must be installed and is not. Without a CSINode, in-tree volumes do not count as CSI.
    fn missing_driver(&self, csi: Option<&CsiNode>, state: &Volumes) -> Option<&Text> {
        let driver = &self.slot.driver;
        let is_missing = || match csi {
            Some(csi) => self.on(csi, state).is_some() && !csi.drivers.contains(driver),
            None => self.plugin.is_none(),
        };
        (state.must_be_installed(driver) && is_missing()).then_some(driver)
    }
}

impl Tally {
    pub(crate) fn of(here: &NodeVolumes, state: &Volumes) -> Self {
        let mut tally = Self::default();
        let Some(csi) = here.csi().filter(|csi| !csi.limits.is_empty()) else { return tally };
        let is_limited = |slot: &Slot| csi.limits.iter().any(|(driver, _)| *driver == slot.driver);
        for slot in here.pods().flat_map(|pod| state.slots(pod, csi)).filter(is_limited) {
            tally.holders.entry(slot).or_default().pods += 1;
        }
        for attachment in &here.attachments {
            let Some(slot) = state.attached_slot(attachment).filter(is_limited) else { continue };
            let holders = tally.holders.entry(slot.clone()).or_default();
            holders.attached = true;
            if holders.pods == 0 {
                let deadline =
                    here.tally.unused.get(&slot).copied().unwrap_or(state.now.saturating_add(DETACH_TIMEOUT));
                holders.detach = if state.now < deadline { Detach::Expected } else { Detach::Stuck };
                tally.unused.insert(slot, deadline);
            }
            if attachment.detach_error.is_some() {
                holders.detach = Detach::Stuck;
            }
        }
        for slot in tally.holders.keys() {
            *tally.per_driver.entry_ref(&slot.driver).or_default() += 1;
        }
        tally
    }

    /// Whether a pod that did not fit under `before` may fit now.
    pub(crate) fn is_easier_than(&self, before: &Self, csi: Option<&CsiNode>) -> bool {
        let has_more = |a: &Self, b: &Self| a.holders.keys().any(|slot| !b.holders.contains_key(slot));
        // A pod whose volumes are all on the node passes however full it is, so going past the limit can let one in.
        let overfull = csi.is_some_and(|csi| csi.limits.iter().any(|(driver, limit)| self.used(driver) > *limit));
        has_more(before, self) || (overfull && has_more(self, before))
    }

    /// Whether a detach that was expected or stuck under `before` no longer is, so that preemptors must choose again.
    pub(crate) fn differs_in_detaches(&self, before: &Self) -> bool {
        let mut due = before.holders.iter().filter(|(_, holders)| holders.detach != Detach::NotDue);
        due.any(|(slot, holders)| self.detach_of(slot) != holders.detach)
    }

    /// When the first of the expected detaches times out.
    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        self.unused_with(Detach::Expected).filter_map(|slot| self.unused.get(slot)).min().copied()
    }

    fn fails_to_detach(&self, driver: &Text) -> bool {
        self.unused_with(Detach::Stuck).filter(|slot| slot.driver == *driver).count() >= STUCK_DETACHES_OF_BROKEN_DRIVER
    }

    fn unused_with(&self, detach: Detach) -> impl Iterator<Item = &Slot> {
        self.unused.keys().filter(move |slot| self.detach_of(slot) == detach)
    }

    fn detach_of(&self, slot: &Slot) -> Detach {
        self.holders.get(slot).map(|holders| holders.detach).unwrap_or_default()
    }

    fn used(&self, driver: &Text) -> i32 {
        self.per_driver.get(driver).copied().unwrap_or_default()
    }
}

impl Volumes {
    pub(crate) fn must_be_installed(&self, driver: &Text) -> bool {
        self.features.has(Feature::VolumeLimitScaling)
            && self.drivers.get(driver).is_some_and(|it| it.must_be_installed)
    }

    /// The slots that a placed pod holds. A volume that cannot be resolved holds none, and stops no other pod.
    fn slots<'a>(&'a self, pod: &'a Pod, csi: &'a CsiNode) -> impl Iterator<Item = Slot> {
        pod.volumes.iter().filter_map(|volume| self.demand(pod, volume).ok()??.on(csi, self).cloned())
    }

    fn demand(&self, pod: &Pod, volume: &PodVolume) -> Result<Option<Demand>, Rejection> {
        if let Some(key) = Key::of_volume(pod, volume) {
            let claim = self.claims.get(&key).ok_or_else(|| {
                let Key { namespace, name } = &key;
                Rejection::not_found(&format!("looking up PVC {namespace}/{name}: persistentvolumeclaim"), name)
            })?;
            claims::check_owner(pod, volume, claim).map_err(|error| Rejection::new(Code::Error, error))?;
            return Ok(self.claim_demand(claim));
        }
        // No driver will ever attach a disk that fails to translate.
        let translated = volume.disk().map(|disk| (disk.inline_csi_volume(&volume.name, &pod.meta.namespace), disk));
        Ok(translated.and_then(|(volume, disk)| Some(Demand::new(&volume.ok()?, disk.in_tree_plugin()))))
    }

    fn claim_demand(&self, claim: &Claim) -> Option<Demand> {
        match claim.volume_name.as_ref().and_then(|name| self.pool.get(name)).map(|volume| &volume.source) {
            Some(VolumeSource::Csi(volume)) => Some(Demand::new(volume, None)),
            Some(VolumeSource::Migrated(disk)) => Some(Demand::new(disk.volume.as_ref().ok()?, Some(disk.plugin))),
            Some(VolumeSource::Disk(_) | VolumeSource::Other) => None,
            None => {
                let provisioner = &self.classes.get(&claim.class)?.provisioner;
                let plugin = InTreePlugin::named(provisioner);
                let driver = plugin.map_or_else(|| provisioner.clone(), |plugin| plugin.driver().into());
                Some(Demand { slot: Slot { driver, id: SlotId::Claim(claim.meta.to_string().into()) }, plugin })
            }
        }
    }

    /// An attachment holds its slot until it is gone, however long after its pod that is.
    fn attached_slot(&self, attachment: &VolumeAttachment) -> Option<Slot> {
        let AttachmentSource::Volume(name) = &attachment.source else { return None };
        let VolumeSource::Csi(volume) = &self.pool.get(name)?.source else { return None };
        Some(Slot { driver: attachment.attacher.clone(), id: SlotId::Handle(volume.handle.clone()) })
    }
}
