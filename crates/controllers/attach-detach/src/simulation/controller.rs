//! The planner behind unreliable watches and an unreliable network.

use super::cluster::{Cluster, Objects};
use crate::planner::{Planner, Policy};
use crate::protocol::{Action, Failure, Foreign, Remark, Reply, Request};
use fastrand::Rng;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// The states of the cluster that a watch has yet to show, after the one it showed last.
#[derive(Default)]
struct Watch {
    shown: Rc<Objects>,
    backlog: VecDeque<Rc<Objects>>,
}

pub(super) struct Controller {
    planner: Planner,
    /// Of nodes, attachments and pods.
    watches: [Watch; 3],
    watched_version: u64,
    requests: Vec<Request>,
    replies: Vec<Reply>,
    /// Requests that were reported lost, and the time by which the server gives up on each.
    stragglers: Vec<(Request, Instant)>,
    /// Such a status can undo a later one, and is then rightly reported as stale.
    has_landed_late_status: bool,
}

fn take_any<T>(items: &mut Vec<T>, rng: &mut Rng) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(rng.usize(..items.len())))
}

impl Controller {
    pub(super) fn start(cluster: &Cluster) -> Self {
        let mut controller = Self {
            planner: Planner::new(Policy { force_detach: true, verify: true, write_timeout: WRITE_TIMEOUT }),
            watches: Default::default(),
            watched_version: 0,
            requests: Vec::new(),
            replies: Vec::new(),
            stragglers: Vec::new(),
            has_landed_late_status: false,
        };
        controller.watch(cluster);
        (0..3).for_each(|watch| _ = controller.deliver(watch, usize::MAX));
        controller.planner.lead(cluster.now);
        controller
    }

    /// Whatever the old process had sent lands or is dropped before the new one starts, as a lease ensures.
    pub(super) fn crash(&mut self, cluster: &mut Cluster, rng: &mut Rng) {
        for request in self.requests.drain(..).chain(self.stragglers.drain(..).map(|(request, _)| request)) {
            if rng.bool() {
                land(cluster, &request);
            }
        }
        cluster.note_restart();
        *self = Self::start(cluster);
    }

    pub(super) fn watch(&mut self, cluster: &Cluster) {
        if std::mem::replace(&mut self.watched_version, cluster.version) != cluster.version {
            let objects = Rc::new(cluster.objects.clone());
            self.watches.iter_mut().for_each(|watch| watch.backlog.push_back(objects.clone()));
        }
    }

    /// Skips to the present, so that objects which came and went meanwhile are never seen.
    pub(super) fn relist(&mut self, cluster: &mut Cluster, watch: usize) {
        if watch == 0 {
            cluster.note_gap_on_deleted_nodes();
        }
        self.watches[watch].backlog = [Rc::new(cluster.objects.clone())].into();
    }

    /// Delivers up to `limit` changes of one watch, and says how many it delivered.
    pub(super) fn deliver(&mut self, index: usize, limit: usize) -> usize {
        let (watch, planner, mut changes) = (&mut self.watches[index], &mut self.planner, 0);
        while changes < limit
            && let Some(new) = watch.backlog.pop_front()
        {
            let old = std::mem::replace(&mut watch.shown, new.clone());
            let differs = [old.nodes != new.nodes, old.attachments != new.attachments, old.pods != new.pods];
            if differs[index] {
                [show_nodes, show_attachments, show_pods][index](planner, &old, &new);
                changes += 1;
            }
        }
        changes
    }

    pub(super) fn plan(&mut self, cluster: &mut Cluster, decisions: usize) {
        let [nodes, _, pods] = &self.watches;
        if decisions == usize::MAX
            && nodes.shown.nodes == cluster.objects.nodes
            && pods.shown.pods == cluster.objects.pods
        {
            cluster.note_informed();
        }
        for action in self.planner.plan(decisions, cluster.now) {
            if let Action::Send(request) = action {
                self.requests.push(request);
            }
        }
    }

    pub(super) fn has_reported_a_foreign_write(&mut self) -> bool {
        self.planner.take_remarks().iter().any(|remark| match remark {
            Remark::Foreign(kind, _) => *kind != Foreign::NodeStatus || !self.has_landed_late_status,
            _ => false,
        })
    }

    /// Lets the server get to one request.
    pub(super) fn serve(&mut self, cluster: &mut Cluster, rng: &mut Rng, faulty: bool) -> bool {
        let Some(request) = take_any(&mut self.requests, rng) else { return false };
        let lost = Failure::Lost("connection reset".into());
        self.replies.push(match faulty.then(|| rng.u8(..12)) {
            Some(0) => request.failed(Failure::Refused("forbidden".into())),
            Some(1) => {
                cluster.apply(&request);
                request.failed(lost)
            }
            Some(2) => {
                self.stragglers.push((request.clone(), cluster.now + WRITE_TIMEOUT));
                request.failed(lost)
            }
            _ => cluster.apply(&request),
        });
        true
    }

    pub(super) fn reply(&mut self, now: Instant, rng: &mut Rng) -> bool {
        take_any(&mut self.replies, rng).map(|reply| self.planner.replied(reply, now)).is_some()
    }

    pub(super) fn land_late(&mut self, cluster: &mut Cluster, rng: &mut Rng) {
        if let Some((request, _)) = take_any(&mut self.stragglers, rng) {
            self.has_landed_late_status |= matches!(request, Request::WriteStatus(_));
            land(cluster, &request);
        }
    }

    /// Stragglers whose time runs out land at the last moment or never.
    pub(super) fn pass_time(&mut self, cluster: &mut Cluster, time: Duration, rng: &mut Rng) {
        let then = cluster.now + time;
        for (request, _) in self.stragglers.extract_if(.., |(_, deadline)| *deadline <= then) {
            if rng.bool() {
                self.has_landed_late_status |= matches!(request, Request::WriteStatus(_));
                land(cluster, &request);
            }
        }
        cluster.now = then;
        cluster.note_forfeits();
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.stragglers.iter().map(|(_, deadline)| *deadline).chain(self.planner.next_deadline()).min()
    }

    pub(super) fn has_forgotten_everything(&self) -> bool {
        self.planner.is_empty()
    }
}

fn land(cluster: &mut Cluster, request: &Request) {
    cluster.apply(request);
    if matches!(request, Request::WriteStatus(write) if write.resource_version.is_none()) {
        cluster.note_unlisted();
    }
}

fn show_nodes(planner: &mut Planner, old: &Objects, new: &Objects) {
    for (name, node) in &old.nodes {
        if new.nodes.get(name).is_none_or(|new| new.uid != node.uid) {
            planner.node_removed(name);
        }
    }
    for (name, node) in new.nodes.iter().filter(|(name, node)| old.nodes.get(name) != Some(node)) {
        planner.node_changed(name, node.clone());
    }
}

fn show_attachments(planner: &mut Planner, old: &Objects, new: &Objects) {
    for (id, attachment) in &old.attachments {
        if new.attachments.get(id).is_none_or(|new| new.meta.uid != attachment.meta.uid) {
            planner.attachment_removed(attachment);
        }
    }
    for (_, attachment) in new.attachments.iter().filter(|(id, it)| old.attachments.get(id) != Some(it)) {
        planner.attachment_changed(attachment.clone().into());
    }
}

fn show_pods(planner: &mut Planner, old: &Objects, new: &Objects) {
    for (uid, (node, want)) in old.pods.iter().filter(|(uid, _)| !new.pods.contains_key(uid)) {
        planner.unwant(node, &want.volume.name, uid);
    }
    for (_, (node, want)) in new.pods.iter().filter(|(uid, _)| !old.pods.contains_key(uid)) {
        planner.want(node, want.clone());
    }
}
