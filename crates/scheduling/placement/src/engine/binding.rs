//! From choosing a node to seeing the pod bound. The pod occupies its node all along, however long that takes.

use std::sync::Arc;
use std::time::Duration;

use features::Feature;
use model::{Pod, Text, Uid};
use volumes::Progress;

use super::Engine;
use crate::cluster::NodeId;
use crate::{Action, Plugin, Profile, Ticket, Trigger};

pub(super) struct Assumed {
    node: Text,
    /// Of the write that is under way.
    serial: u64,
    /// Set until the pod's volumes are bound.
    volume_deadline: Option<Duration>,
    claims: Option<Box<devices::Writes>>,
    /// We have named the node in the pod's status for the time that binding takes.
    is_announced: bool,
}

impl Engine {
    pub(super) fn assume(
        &mut self,
        profile: &Profile,
        pod: &Arc<Pod>,
        id: NodeId,
        devices: Option<&devices::Findings>,
    ) {
        let uid = &pod.meta.uid;
        let Some(node) = self.world.cluster.node(id).cloned() else { return self.queue.activate(uid, Trigger::FORCED) };
        let claims = match devices.map(|findings| self.world.devices.reserve(pod, &node, findings)).transpose() {
            Ok(claims) => claims.filter(|writes| !writes.claims.is_empty()).map(|mut writes| {
                writes.binding_timeout = profile.device_binding_timeout;
                Box::new(writes)
            }),
            Err(stale) => {
                return self.retry_after_error(pod, reserve_error(Plugin::DynamicResources, &stale.to_string()));
            }
        };
        let binds_volumes = !pod.volumes.is_empty() && profile.filter.contains(&Plugin::VolumeBinding);
        let writes = if binds_volumes { self.world.volumes.reserve(pod, &node) } else { Ok(Vec::new()) };

        // The room that was kept for the pod is not free for others if the pod now takes it.
        let was_nominated = self.world.nominations.node_of(uid) == Some(&node.name);
        if was_nominated {
            self.drop_nomination(uid);
        }
        let ticket = self.ticket(pod);
        let assumed = Assumed {
            node: node.name.clone(),
            serial: ticket.serial,
            volume_deadline: None,
            claims,
            is_announced: false,
        };
        self.assumed.insert(uid.clone(), assumed);
        self.move_pod(pod, None, Some((pod, &node.name)));
        self.nominate(pod, None);
        match writes {
            Err(rejection) => self.abandon(uid, reserve_error(Plugin::VolumeBinding, &rejection.reasons.join(", "))),
            Ok(_) if !binds_volumes => self.bind(pod),
            Ok(writes) => {
                if !writes.is_empty() {
                    self.actions.push(Action::WriteVolumes { ticket, pod: pod.clone(), writes });
                }
                let deadline = self.now.saturating_add(profile.bind_timeout);
                self.assumed.entry(uid.clone()).and_modify(|assumed| assumed.volume_deadline = Some(deadline));
                self.volume_waits.insert((deadline, uid.clone()));
                self.check_volumes(uid);
            }
        }
        if !was_nominated && self.world.features.has(Feature::NominatedNodeNameForExpectation) {
            self.announce_node(pod);
        }
    }

    /// Tells autoscalers where a pod is going, unless it will be bound at once.
    fn announce_node(&mut self, pod: &Arc<Pod>) {
        if self.is_binding_unsent(&pod.meta.uid)
            && let Some(assumed) = self.assumed.get_mut(&pod.meta.uid)
        {
            assumed.is_announced = true;
            self.actions.push(Action::Nominate { pod: pod.clone(), node: Some(assumed.node.clone()) });
        }
    }

    pub(super) fn assumed_node(&self, pod: &Uid) -> Option<Text> {
        self.assumed.get(pod).map(|assumed| assumed.node.clone())
    }

    /// Whether the pod that this action was about still has the place that it was given.
    pub fn still_wants(&self, ticket: &Ticket) -> bool {
        self.assumed.get(&ticket.pod).is_some_and(|assumed| assumed.serial == ticket.serial)
    }

    /// Whether an assumed pod is still waiting for its volumes, or for the writes to its claims.
    pub(super) fn is_binding_unsent(&self, pod: &Uid) -> bool {
        self.assumed.get(pod).is_some_and(|assumed| assumed.volume_deadline.is_some())
            || self.world.devices.is_reserving(pod)
    }

    fn bind(&mut self, pod: &Arc<Pod>) {
        let ticket = self.ticket(pod);
        let Some(assumed) = self.assumed.get_mut(&pod.meta.uid) else { return };
        if let Some(deadline) = assumed.volume_deadline.take() {
            self.volume_waits.remove(&(deadline, pod.meta.uid.clone()));
        }
        assumed.serial = ticket.serial;
        let (node, claims) = (assumed.node.clone(), assumed.claims.take());
        self.actions.push(Action::Bind { ticket, pod: pod.clone(), node, claims });
    }

    pub(super) fn check_volumes(&mut self, uid: &Uid) {
        let waiting = self.assumed.get(uid).filter(|assumed| assumed.volume_deadline.is_some());
        let Some((assumed, pod)) = waiting.zip(self.queue.get(uid).map(|entry| entry.pod.clone())) else { return };
        let cluster = &self.world.cluster;
        let progress = match cluster.find(&assumed.node).and_then(|id| cluster.node(id)) {
            Some(node) => self.world.volumes.binding_progress(&pod, node),
            None => Progress::Failed(format!("binding volumes: node {:?} not found", assumed.node)),
        };
        match progress {
            Progress::Waiting => {}
            Progress::Done => self.bind(&pod),
            Progress::Failed(cause) => self.abandon(uid, volume_error(&cause)),
        }
    }

    pub(super) fn check_volumes_on(&mut self, node: &Text) {
        self.awaiting_volumes_on(node).iter().for_each(|uid| self.check_volumes(uid));
    }

    fn awaiting_volumes_on(&self, node: &Text) -> Vec<Uid> {
        let waiting = self.volume_waits.iter().map(|(_, uid)| uid);
        let here = waiting.filter(|uid| self.assumed.get(*uid).is_some_and(|assumed| assumed.node == *node));
        here.cloned().collect()
    }

    pub(super) fn expire_volume_waits(&mut self) {
        while self.volume_waits.first().is_some_and(|(deadline, _)| *deadline <= self.now)
            && let Some((_, uid)) = self.volume_waits.pop_first()
        {
            self.abandon(&uid, volume_error(volumes::BIND_TIMEOUT_MESSAGE));
        }
    }

    pub(super) fn write_failed(&mut self, ticket: &Ticket, message: String) {
        if self.still_wants(ticket) {
            self.abandon(&ticket.pod, message);
        }
    }

    /// Frees everything that an assumed pod held, and queues it again.
    pub(super) fn abandon(&mut self, uid: &Uid, message: String) {
        let Some(pod) = self.queue.get(uid).map(|entry| entry.pod.clone()) else { return };
        self.queue.binding_failed(&pod);
        // The report below writes nothing if the watch, which may not show the nomination yet, has the same failure.
        if self.assumed.get(uid).is_some_and(|assumed| assumed.is_announced) {
            self.actions.push(Action::Nominate { pod: pod.clone(), node: None });
        }
        let node = self.end_assumption(&pod);
        self.move_pod(&pod, node.as_ref(), None);
        self.retry_after_error(&pod, message);
    }

    /// Ends the reservations of an assumed pod, and returns the node that it was assumed on.
    pub(super) fn end_assumption(&mut self, pod: &Pod) -> Option<Text> {
        let uid = &pod.meta.uid;
        let assumed = self.assumed.remove(uid)?;
        if let Some(deadline) = assumed.volume_deadline {
            self.volume_waits.remove(&(deadline, uid.clone()));
        }
        let (hint, wake) = (self.world.volumes.release(pod), self.world.devices.release(uid));
        self.announce_volumes(&hint);
        self.announce_devices(&wake);
        Some(assumed.node)
    }
}

fn reserve_error(plugin: Plugin, cause: &str) -> String {
    format!("running Reserve plugin \"{plugin}\": {cause}")
}

fn volume_error(cause: &str) -> String {
    format!("running PreBind plugin \"{}\": {cause}", Plugin::VolumeBinding)
}
