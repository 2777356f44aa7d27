//! Plays the rest of the cluster for the scheduler's engine: binds land, victims go, and controllers replace them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use model::storage::{Claim, StorageClass};
use model::{Meta, Node, Pod, Text, Uid};
use placement::{Action, ActionResult, Config, Engine, ObjectChange};
use volumes::{StorageChange, Update, Write};

use super::workload::{Kind, Workload, pinned};
use super::{MAX_NODES, MAX_PODS, claims, drain};
use crate::cluster::Snapshot;
use crate::scheduling::{self, HOSTNAME, added};

pub(super) struct Scenario<'a> {
    pub(super) config: Config,
    pub(super) snapshot: &'a Snapshot,
    pub(super) workloads: Vec<Workload>,
    pub(super) drained: BTreeSet<Text>,
    pub(super) like: Option<Arc<Node>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Origin {
    Applied,
    Drained,
    Preempted,
    AlreadyPending,
}

/// A pod that needs a node.
pub(super) struct PendingPod {
    pub(super) pod: Arc<Pod>,
    pub(super) origin: Origin,
    pub(super) workload: Text,
    pub(super) message: Option<Text>,
}

pub(super) struct Preemption {
    pub(super) victim: Arc<Pod>,
    pub(super) by: Arc<Pod>,
    pub(super) node: Text,
}

pub(super) struct Outcome {
    pub(super) engine: Engine,
    pub(super) nodes: Vec<Arc<Node>>,
    /// The pods that stay where they are, or that come with an added node.
    pub(super) residents: Vec<Arc<Pod>>,
    pub(super) pending_pods: Vec<PendingPod>,
    pub(super) evicted: Vec<Arc<Pod>>,
    pub(super) preemptions: Vec<Preemption>,
    positions: HashMap<Uid, usize>,
}

impl Scenario<'_> {
    /// How many nodes can be added before their DaemonSet and static pods take the new pods past the limit.
    pub(super) fn most_added_nodes(&self) -> usize {
        let applied: usize = self.workloads.iter().map(|workload| workload.size(self.snapshot)).sum();
        let daemon_sets = self.workloads.iter().filter(|workload| workload.kind == Kind::DaemonSet).count();
        let on_each = daemon_sets + self.kept_pods().filter(|pod| self.is_copied(pod)).count();
        MAX_PODS.saturating_sub(applied).checked_div(on_each).map_or(MAX_NODES, |nodes| nodes.min(MAX_NODES))
    }

    /// The cluster's pods that no applied workload replaces.
    fn kept_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let replaced: HashSet<_> = self.workloads.iter().flat_map(|w| &w.replaces).map(|pod| &pod.meta.uid).collect();
        self.snapshot.pods.iter().filter(move |pod| !replaced.contains(&pod.meta.uid))
    }

    /// Whether each added node gets a pod like this one.
    fn is_copied(&self, pod: &Pod) -> bool {
        let is_on_like = self.like.as_ref().is_some_and(|like| pod.node_name.as_ref() == Some(&like.name));
        is_on_like && !pod.meta.deleting && drain::belongs_to_node(pod)
    }

    pub(super) fn play(&self, added_nodes: usize) -> Outcome {
        let cordon = |node: &Arc<Node>| match self.drained.contains(&node.name) {
            true => Arc::new(Node { unschedulable: true, ..Node::clone(node) }),
            false => node.clone(),
        };
        let copies: Vec<_> =
            self.like.iter().flat_map(|like| (1..=added_nodes).map(|number| copy(like, number))).collect();
        let nodes = self.snapshot.nodes.iter().map(cordon).chain(copies.iter().cloned()).collect();
        let (residents, pending_pods, evicted, preemptions, positions) = Default::default();
        let engine = scheduling::engine(&self.config, self.snapshot);
        let mut outcome = Outcome { engine, nodes, residents, pending_pods, evicted, preemptions, positions };
        outcome.nodes.iter().for_each(|node| outcome.engine.node_changed(added(node)));
        let like = self.like.as_ref().map(|like| &like.name);
        if let Some(drivers) =
            self.snapshot.csi_nodes.iter().find(|csi| like.is_some_and(|like| **like == *csi.meta.name))
        {
            for node in &copies {
                let mut drivers = drivers.clone();
                Arc::make_mut(&mut drivers).meta = node.meta.clone();
                outcome.engine.storage_changed(StorageChange::CsiNode(Update::Applied(drivers)));
            }
        }

        let mut waiting = Vec::new();
        for pod in self.kept_pods() {
            match &pod.node_name {
                None => waiting.extend((!pod.meta.deleting).then_some(pod)),
                Some(node) if self.drained.contains(node) && !drain::belongs_to_node(pod) => {
                    outcome.evicted.extend((!pod.meta.deleting).then(|| pod.clone()));
                }
                Some(_) => {
                    outcome.residents.push(pod.clone());
                    if self.is_copied(pod) {
                        outcome.residents.extend(copies.iter().map(|node| daemon_on(pod, &node.name)));
                    }
                }
            }
        }
        outcome.residents.iter().for_each(|pod| outcome.engine.pod_changed(added(pod)));
        // A DaemonSet's pods are the first to reach a node.
        let (daemons, others): (Vec<_>, Vec<_>) = self.workloads.iter().partition(|w| w.kind == Kind::DaemonSet);
        daemons.into_iter().for_each(|workload| outcome.apply(workload));
        waiting.into_iter().for_each(|pod| outcome.seek(pod.clone(), Origin::AlreadyPending, workload_of(pod), None));
        outcome.evicted.clone().iter().for_each(|pod| outcome.recreate(pod, Origin::Drained));
        others.into_iter().for_each(|workload| outcome.apply(workload));
        outcome.settle(&self.snapshot.classes);
        outcome
    }
}

impl Outcome {
    /// The pods without a node that more nodes might help.
    pub(super) fn left_out(&self) -> usize {
        let pending = self.pending_pods.iter().filter(|s| s.pod.node_name.is_none() && !drain::belongs_to_node(&s.pod));
        let lost = self.preemptions.iter().filter(|p| !self.positions.contains_key(&p.victim.meta.uid));
        pending.count() + lost.count()
    }

    fn apply(&mut self, workload: &Workload) {
        let refusal = workload.refusal.as_ref().map(|why| Text::from(format!("the API server would refuse it: {why}")));
        let title = Text::from(workload.title());
        for pod in workload.pods(&self.nodes) {
            self.seek(pod.into(), Origin::Applied, title.clone(), refusal.clone());
        }
    }

    fn seek(&mut self, pod: Arc<Pod>, origin: Origin, workload: Text, refusal: Option<Text>) {
        if refusal.is_none() {
            self.engine.pod_changed(added(&pod));
        }
        self.positions.insert(pod.meta.uid.clone(), self.pending_pods.len());
        self.pending_pods.push(PendingPod { pod, origin, workload, message: refusal });
    }

    /// The replacement keeps the name and UID, so that it can be told which pod it stands for.
    fn recreate(&mut self, pod: &Pod, origin: Origin) {
        let mut unbound = Pod { node_name: None, start_time: None, pending: Some(Box::default()), ..pod.clone() };
        if let Some(node) = pod.node_name.as_ref().filter(|_| drain::belongs_to_node(pod)) {
            unbound.node_rules = pinned(&pod.node_rules, node).into();
        }
        let unbound = Arc::new(unbound);
        if let Some(&position) = self.positions.get(&pod.meta.uid) {
            self.engine.pod_changed(added(&unbound));
            self.pending_pods[position].pod = unbound;
        } else if pod.meta.controller().is_some() && !pod.meta.deleting {
            self.seek(unbound, origin, workload_of(pod), None);
        }
    }

    /// Time stands still, so the only pods that are tried again are those that some event may have helped.
    fn settle(&mut self, classes: &[Arc<StorageClass>]) {
        loop {
            self.engine.take_notes().for_each(drop);
            let actions: Vec<_> = self.engine.take_actions().collect();
            if actions.is_empty() && !self.engine.schedule_next() {
                break;
            }
            actions.into_iter().for_each(|action| self.perform(action, classes));
        }
        let victims: HashSet<_> = self.preemptions.iter().map(|preemption| &preemption.victim.meta.uid).collect();
        self.residents.retain(|pod| !victims.contains(&pod.meta.uid));
    }

    fn perform(&mut self, action: Action, classes: &[Arc<StorageClass>]) {
        match action {
            Action::Bind { ticket, pod, node, claims } => {
                // Writes that have begun keep their devices.
                claims.iter().for_each(|writes| _ = writes.begin());
                let bound = Arc::new(Pod { node_name: Some(node), pending: None, ..Pod::clone(&pod) });
                self.engine.reply(ticket, ActionResult::Written(Ok(())));
                self.engine.pod_changed(ObjectChange { old: Some(pod), new: Some(bound.clone()) });
                if let Some(&position) = self.positions.get(&bound.meta.uid) {
                    self.pending_pods[position].pod = bound;
                }
            }
            Action::WriteVolumes { ticket, writes, .. } => {
                self.engine.reply(ticket, ActionResult::Written(Ok(())));
                writes.iter().for_each(|write| self.write_volume(write, classes));
            }
            Action::SearchDevices { ticket, search, timeout } => {
                self.engine.reply(ticket, ActionResult::Devices(search.run(timeout, &scheduling::clock)));
            }
            Action::Evict { ticket, preemptor, node, victims } => {
                for victim in victims {
                    self.engine.pod_changed(ObjectChange { old: Some(victim.clone()), new: None });
                    self.recreate(&victim, Origin::Preempted);
                    self.preemptions.push(Preemption { victim, by: preemptor.clone(), node: node.clone() });
                }
                self.engine.reply(ticket, ActionResult::Evicted { failed: Vec::new() });
            }
            Action::Report(report) => {
                if let Some(&position) = self.positions.get(&report.pod.meta.uid) {
                    self.pending_pods[position].message = Some(report.message);
                }
            }
            _ => {}
        }
    }

    fn write_volume(&mut self, write: &Write, classes: &[Arc<StorageClass>]) {
        let (claim, volume, node) = match write {
            Write::BindVolume { volume, claim } => (claim, Some(&**volume), None),
            Write::SelectNode { claim, node } => (claim, None, Some(node.clone())),
        };
        let mut claim = Claim { selected_node: node, ..Claim::clone(claim) };
        let volume = claims::bind(&mut claim, volume, classes);
        self.engine.storage_changed(StorageChange::Volume(Update::Applied(volume.into())));
        self.engine.storage_changed(StorageChange::Claim(Update::Applied(claim.into())));
    }
}

fn workload_of(pod: &Pod) -> Text {
    let owner = pod.meta.controller().map(|owner| format!("{} {}/{}", owner.kind, pod.meta.namespace, owner.name));
    owner.unwrap_or_else(|| format!("Pod {}", pod.meta)).into()
}

/// A fresh and healthy node of the same pool.
fn copy(like: &Node, number: usize) -> Arc<Node> {
    let name = Text::from(format!("{}-new-{number}", like.name));
    let labels =
        like.labels.iter().map(|(key, value)| (key.clone(), if key == HOSTNAME { &name } else { value }.clone()));
    Arc::new(Node {
        meta: Meta { name: name.as_str().into(), uid: name.as_str().into(), ..Meta::default() },
        labels: labels.collect(),
        taints: like.taints.iter().filter(|taint| !taint.key.starts_with("node.kubernetes.io/")).cloned().collect(),
        allocatable: like.allocatable.clone(),
        declared_features: like.declared_features.clone(),
        name,
        ..Node::default()
    })
}

fn daemon_on(pod: &Pod, node: &Text) -> Arc<Pod> {
    let name = format!("{}-{node}", pod.meta.name);
    let meta = Meta { uid: format!("{}/{node}", pod.meta.uid).as_str().into(), name: name.into(), ..pod.meta.clone() };
    Arc::new(Pod { meta, node_name: Some(node.clone()), ..pod.clone() })
}
