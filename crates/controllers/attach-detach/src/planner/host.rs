//! A node's side of the handshake with the kubelet. One request per node is out at a time.
//!
//! The kubelet lists a volume in `volumesInUse`, then looks for it in `volumesAttached`, and only then mounts it. So a
//! volume that is in neither list at one instant stays unmounted. To reach such an instant, the node is read live and
//! the volume is withdrawn on condition that the node has not changed since.

use super::detach::{DetachPermission, is_dead, permission};
use super::slot::Release;
use super::time::{Backoff, Clock, ECHO_TIMEOUT};
use super::{Planner, Role};
use crate::identity::SlotId;
use crate::protocol::{Failure, LiveNode, Remark, Request, StatusWrite};
use crate::view::{Listing, NodeView};
use model::Text;
use std::time::Instant;

/// How many unseen writes are remembered for each node. Repeats of one list count once.
const REMEMBERED_WRITES: usize = 16;

#[derive(Default)]
pub(super) struct Host {
    /// Outlives the Node, since a deleted node's volumes may still be mounted.
    last_seen: Option<NodeView>,
    deleted: bool,
    /// A list that was written and that the watch has not shown yet, and how long to wait for that.
    unechoed: Option<(Vec<Listing>, Instant)>,
    /// The lists that were sent and that the watch may yet show, oldest first. Any other is not ours.
    sent: Vec<Vec<Listing>>,
    /// Someone else has changed the list, and who it was has yet to be read.
    pub(super) overwritten: bool,
    phase: Phase,
    backoff: Backoff,
}

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    /// Comes before any write, which would make the list ours and so erase who wrote it.
    ReadingWriter,
    /// `leaving` were due before the read was sent, so its answer speaks for them alone.
    Reading {
        leaving: Vec<SlotId>,
    },
    Read {
        leaving: Vec<SlotId>,
        live: Option<Box<LiveNode>>,
    },
    Writing {
        attached: Vec<Listing>,
        leaving: Vec<SlotId>,
        /// For a conditional write, the list in the one version of the node that it can change.
        replaces: Vec<Listing>,
        echoed: bool,
    },
}

impl Host {
    pub(super) fn node(&self) -> Option<&NodeView> {
        self.last_seen.as_ref().filter(|_| !self.deleted)
    }

    pub(super) fn last_seen(&self) -> Option<&NodeView> {
        self.last_seen.as_ref()
    }

    /// Whether someone else has changed the list since the watch last showed the node.
    pub(super) fn was_overwritten(&mut self, node: &NodeView) -> bool {
        if self.node().is_none_or(|last| last.uid != node.uid || last.attached == node.attached) {
            return false;
        }
        let ours = self.sent.iter().position(|sent| *sent == node.attached);
        self.sent = self.sent.split_off(ours.map_or(0, |position| position + 1));
        ours.is_none()
    }

    pub(super) fn watch_showed(&mut self, node: NodeView) {
        if self.last_seen.as_ref().is_some_and(|last| last.uid != node.uid) {
            self.unechoed = None;
            self.backoff = Backoff::default();
        }
        self.unechoed.take_if(|(written, _)| *written == node.attached);
        if let Phase::Writing { attached, echoed, .. } = &mut self.phase {
            *echoed |= *attached == node.attached;
        }
        self.last_seen = Some(node);
        self.deleted = false;
    }

    pub(super) fn watch_removed(&mut self) {
        self.deleted = true;
        if let Some(node) = &mut self.last_seen {
            node.ready = false;
        }
    }
}

impl Planner {
    pub(super) fn plan_host(&mut self, name: &Text, now: Instant) {
        let Some(mut host) = self.hosts.remove(name) else { return };
        let mut clock = Clock::new(now);
        let was_writing = matches!(host.phase, Phase::Writing { .. });
        host.phase = match std::mem::take(&mut host.phase) {
            Phase::Idle | Phase::Read { .. } if self.role != Role::Leader => Phase::Idle,
            Phase::Idle => self.sync_status(name, &mut host, &mut clock),
            Phase::Read { leaving, live } => self.release(name, &host, leaving, live.as_deref(), &mut clock),
            busy => busy,
        };
        if let (Phase::Writing { attached, .. }, false) = (&host.phase, was_writing) {
            host.sent.push(attached.clone());
            host.sent.dedup();
            host.sent.drain(..host.sent.len().saturating_sub(REMEMBERED_WRITES));
        }
        let has_slots = self.slots.range(SlotId::all_on(name)).next().is_some();
        if host.node().is_some() || has_slots || !matches!(host.phase, Phase::Idle) {
            self.host_agenda.revisit(name, clock);
            self.hosts.insert(name.clone(), host);
        }
    }

    fn sync_status(&mut self, name: &Text, host: &mut Host, clock: &mut Clock) -> Phase {
        if std::mem::take(&mut host.overwritten) {
            self.send(Request::ReadStatusWriter(name.clone()));
            return Phase::ReadingWriter;
        }
        if !host.backoff.allows(clock) {
            return Phase::Idle;
        }
        let slots = self.slots.range(SlotId::all_on(name));
        let leaving: Vec<_> =
            slots.filter(|(_, slot)| slot.release == Release::Due).map(|(id, _)| id.clone()).collect();
        if !leaving.is_empty() {
            self.send(Request::ReadNode(name.clone()));
            return Phase::Reading { leaving };
        }
        host.unechoed.take_if(|(_, deadline)| clock.reached(*deadline));
        let Some(node) = host.node().filter(|node| node.managed) else { return Phase::Idle };
        let attached = self.listings(name, &[]);
        if attached == *host.unechoed.as_ref().map_or(&node.attached, |(written, _)| written) {
            return Phase::Idle;
        }
        let write = StatusWrite { node: name.clone(), uid: node.uid.clone(), resource_version: None, attached };
        self.write_status(write, Vec::new(), Vec::new())
    }

    /// Puts the rule for detaching to the live node, and withdraws the volumes that pass.
    fn release(
        &mut self,
        name: &Text,
        host: &Host,
        mut leaving: Vec<SlotId>,
        live: Option<&LiveNode>,
        clock: &mut Clock,
    ) -> Phase {
        self.host_agenda.add(name);
        leaving.retain(|id| {
            let Some(slot) = self.slots.get_mut(id).filter(|slot| slot.release == Release::Due) else { return false };
            self.slot_agenda.add(id);
            slot.found_dead = is_dead(live.map(|live| &live.view));
            let node = live.map(|live| &live.view).or(host.last_seen());
            // Only the watch can show what a deleted node last had in use, even if another has taken its name.
            let can_tell = live.map_or(host.node().is_none(), |live| {
                live.view.managed && host.last_seen().is_none_or(|last| last.uid == live.view.uid)
            });
            let verdict =
                if can_tell { permission(self.policy, id, slot, node, clock) } else { DetachPermission::Withheld };
            match verdict {
                DetachPermission::Withheld => slot.backoff.fail(clock.now),
                DetachPermission::Given => tracing::info!(volume = slot.volume.as_deref(), node = &**name, "Detaching"),
                DetachPermission::Overruled => {
                    tracing::warn!(volume = slot.volume.as_deref(), node = &**name, "Detaching a volume in use");
                    slot.may_be_mounted = true;
                    self.remarks.push(Remark::Forced { out_of_service: node.is_some_and(|node| node.out_of_service) });
                }
            }
            verdict != DetachPermission::Withheld
        });
        let attached = self.listings(name, &leaving);
        match live {
            Some(live) if !leaving.is_empty() && live.view.attached != attached => {
                let (uid, resource_version) = (live.view.uid.clone(), Some(live.resource_version.clone()));
                let write = StatusWrite { node: name.clone(), uid, resource_version, attached };
                self.write_status(write, leaving, live.view.attached.clone())
            }
            _ => {
                self.clear(&leaving);
                Phase::Idle
            }
        }
    }

    /// What `volumesAttached` should hold, in the order of [`NodeView::attached`]. `except` is sorted.
    pub(super) fn listings(&self, name: &Text, except: &[SlotId]) -> Vec<Listing> {
        let slots = self.slots.range(SlotId::all_on(name)).filter(|(id, _)| except.binary_search(id).is_err());
        let mut listings: Vec<_> = slots
            .filter_map(|(_, slot)| Some(Listing { name: slot.volume.clone()?, device_path: slot.published.clone()? }))
            .collect();
        listings.sort();
        listings
    }

    fn write_status(&mut self, write: StatusWrite, leaving: Vec<SlotId>, replaces: Vec<Listing>) -> Phase {
        let attached = write.attached.clone();
        self.send(Request::WriteStatus(write));
        Phase::Writing { attached, leaving, replaces, echoed: false }
    }

    fn clear(&mut self, leaving: &[SlotId]) {
        for id in leaving {
            if let Some(slot) = self.slots.get_mut(id) {
                slot.published = None;
                slot.lingering = false;
                slot.release = Release::Cleared;
                self.slot_agenda.add(id);
            }
        }
    }

    fn postpone(&mut self, leaving: &[SlotId], now: Instant) {
        for id in leaving {
            if let Some(slot) = self.slots.get_mut(id) {
                slot.backoff.fail(now);
                self.slot_agenda.add(id);
            }
        }
    }

    pub(super) fn node_read(&mut self, name: &Text, result: Result<Option<LiveNode>, Failure>, now: Instant) {
        let Some(host) = self.hosts.get_mut(name) else { return };
        let Phase::Reading { leaving } = std::mem::take(&mut host.phase) else { return };
        self.host_agenda.add(name);
        match result {
            Ok(live) => host.phase = Phase::Read { leaving, live: live.map(Box::new) },
            Err(error) => {
                tracing::warn!(node = &**name, %error, "Cannot read the node before a detach");
                self.postpone(&leaving, now);
            }
        }
    }

    pub(super) fn status_writer_read(&mut self, name: &Text, is_stock: Result<bool, Failure>) {
        let Some(host) = self.hosts.get_mut(name) else { return };
        host.phase = Phase::Idle;
        self.host_agenda.add(name);
        match is_stock {
            Ok(true) if self.role == Role::Leader => self.yield_to_stock(format!("wrote the status of node {name}")),
            Ok(_) => {}
            Err(error) => tracing::warn!(node = &**name, %error, "Cannot read who changed the node's attached volumes"),
        }
    }

    pub(super) fn status_written(&mut self, name: &Text, result: Result<(), Failure>, now: Instant) {
        let Some(host) = self.hosts.get_mut(name) else { return };
        let Phase::Writing { attached, leaving, replaces, echoed } = std::mem::take(&mut host.phase) else { return };
        self.host_agenda.add(name);
        match result {
            Ok(()) => {
                host.backoff = Backoff::default();
                host.unechoed = (!echoed).then_some((attached, now + ECHO_TIMEOUT));
                self.clear(&leaving);
            }
            Err(Failure::Conflict(_)) if !leaving.is_empty() => self.postpone(&leaving, now),
            Err(error) => {
                tracing::warn!(node = &**name, %error, "Cannot update the node's attached volumes");
                host.backoff.fail(now);
                // Withdrawing a volume that the node lists changes the node, and a conditional write then cannot land.
                let may_land = matches!(error, Failure::Lost(_));
                for listing in attached.iter().filter(|listing| may_land && !replaces.contains(listing)) {
                    let id = SlotId::of_volume(&listing.name, name);
                    if let Some(slot) = self.slots.get_mut(&id) {
                        slot.listing_lands_by = Some(now + self.policy.write_timeout);
                        self.slot_agenda.add(&id);
                    }
                }
            }
        }
    }
}
