//! The scheduler's engine, which knows every pod of the snapshot and follows the simulator's writes.
//!
//! Its own clock stands still, so the only pods that are tried again are those that some event may have helped.

mod actions;
mod device_claims;
mod following;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use model::{Effect, Node, NodeRules, NodeSelector, NodeTerm, Pod, Requirement, Text, Toleration, Uid};
use placement::{Action, ActionResult, Config, Engine, ObjectChange};

use super::{Origin, Provenance, belongs_to_node};
use crate::cluster::Snapshot;
use crate::scheduling::{self, added};

pub(crate) struct Scheduler<'a> {
    pub(crate) engine: Engine,
    snapshot: &'a Snapshot,
    pub(crate) nodes: BTreeMap<Text, Arc<Node>>,
    /// What the engine has of each pod, where that is not what the snapshot has.
    shown: HashMap<Uid, Option<Arc<Pod>>>,
    /// The pods that have needed a node, and are still there.
    pub(crate) new_pods: HashMap<Uid, NewPod>,
    /// Those of them that the engine has yet to be shown.
    held: Vec<Uid>,
    pub(crate) preemptions: Vec<Preemption>,
    /// Pods that come from now on take only free room.
    pub(crate) forbids_preemption: bool,
}

pub(crate) struct NewPod {
    pub(crate) pod: Arc<Pod>,
    pub(crate) provenance: Provenance,
    pub(crate) node: Option<Text>,
    /// Why it was last refused.
    pub(crate) message: Option<Text>,
}

#[derive(Clone)]
pub(crate) struct Preemption {
    pub(crate) victim: String,
    pub(crate) by: String,
    pub(crate) node: Text,
}

impl<'a> Scheduler<'a> {
    pub(super) fn new(config: &Config, snapshot: &'a Snapshot) -> Self {
        let (shown, new_pods, held, preemptions) = Default::default();
        let nodes = snapshot.nodes.iter().map(|node| (node.name.clone(), node.clone())).collect();
        let engine = scheduling::engine(config, snapshot);
        let mut this = Self { engine, snapshot, nodes, shown, new_pods, held, preemptions, forbids_preemption: false };
        snapshot.nodes.iter().for_each(|node| this.engine.node_changed(added(node)));
        for pod in snapshot.pods.iter().filter(|pod| !pod.finished) {
            if pod.node_name.is_some() {
                this.engine.pod_changed(added(pod));
                this.engine.take_notes().for_each(drop);
            } else if !pod.meta.deleting {
                this.expect(pod.clone(), Provenance::of(pod, Origin::AlreadyPending));
            }
        }
        this
    }

    /// Every pod that holds or wants a node.
    pub(crate) fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let unchanged = self.snapshot.pods.iter().filter(|pod| !self.shown.contains_key(&pod.meta.uid));
        unchanged.chain(self.shown.values().flatten()).filter(|pod| !pod.finished)
    }

    /// The pod as it is now, if it is still there.
    pub(crate) fn current(&self, pod: &Pod) -> Option<Arc<Pod>> {
        let in_snapshot = || self.snapshot.objects.get("", "Pod", &pod.meta.namespace, &pod.meta.name)?.pod().cloned();
        self.shown.get(&pod.meta.uid).cloned().unwrap_or_else(in_snapshot).filter(|it| it.meta.uid == pod.meta.uid)
    }

    /// The pod as it is now, if that is not as the snapshot has it.
    pub(super) fn changed(&self, pod: &Uid) -> Option<Option<&Pod>> {
        self.shown.get(pod).map(Option::as_deref)
    }

    pub(super) fn expect(&mut self, pod: Arc<Pod>, provenance: Provenance) {
        let (uid, pod) = (pod.meta.uid.clone(), self.as_pending(pod));
        self.held.push(uid.clone());
        self.shown.insert(uid.clone(), None);
        self.new_pods.insert(uid, NewPod { pod, provenance, node: None, message: None });
    }

    pub(super) fn pod_changed(&mut self, pod: &Arc<Pod>, is_gone: bool) {
        let (uid, mut pod) = (&pod.meta.uid, pod.clone());
        if is_gone || pod.meta.deleting {
            self.new_pods.remove(uid);
        } else if self.new_pods.get(uid).is_some_and(|new| new.node.is_none()) {
            pod = self.as_pending(pod);
        }
        self.new_pods.get_mut(uid).into_iter().for_each(|new| new.pod = pod.clone());
        if self.current(&pod).is_some() {
            self.show(&pod, !is_gone);
        }
    }

    /// Tells the engine that the pod is now like this, or is gone.
    pub(crate) fn show(&mut self, pod: &Arc<Pod>, exists: bool) {
        let (old, new) = (self.current(pod), exists.then(|| pod.clone()));
        self.shown.insert(pod.meta.uid.clone(), new.clone());
        self.engine.pod_changed(ObjectChange { old, new });
    }

    pub(crate) fn show_node(&mut self, node: Node) {
        let new = Arc::new(node);
        let old = self.nodes.insert(new.name.clone(), new.clone());
        self.engine.node_changed(ObjectChange { old, new: Some(new) });
    }

    /// A pod that is made with a `nodeName` skips the scheduler. Its kubelet still checks the fit, but no `NoSchedule`
    /// taint, so the engine is asked just that.
    fn as_pending(&self, pod: Arc<Pod>) -> Arc<Pod> {
        if pod.node_name.is_none() && !self.forbids_preemption {
            return pod;
        }
        let mut rules = NodeRules { never_preempts: true, ..NodeRules::clone(&pod.node_rules) };
        if let Some(node) = &pod.node_name {
            let term = NodeTerm { labels: Vec::new(), names: vec![Requirement::equals(&"metadata.name".into(), node)] };
            let any = Toleration { key: None, value: None, effect: Some(Effect::NoSchedule) };
            rules.required = Some(NodeSelector { terms: vec![term] });
            rules.tolerations = rules.tolerations.iter().cloned().chain([any]).collect();
        }
        let pending = pod.pending.clone().or_else(|| Some(Box::default()));
        Arc::new(Pod { node_name: None, pending, node_rules: rules.into(), ..Pod::clone(&pod) })
    }

    /// Pods that come together are tried in a fixed order, so that answers repeat. Those of a node are the first to
    /// reach it, and those that were pending already come next.
    fn release_held(&mut self) {
        let held = std::mem::take(&mut self.held);
        let mut pods: Vec<_> = held.iter().filter_map(|uid| self.new_pods.get(uid)).collect();
        pods.sort_by_key(|NewPod { pod, provenance: it, .. }| {
            let is_new = it.origin != Origin::AlreadyPending;
            (!belongs_to_node(pod), is_new, is_new.then_some((it.position, &it.workload, it.name.len(), &it.name)))
        });
        pods.into_iter().map(|new| new.pod.clone()).collect::<Vec<_>>().iter().for_each(|pod| self.show(pod, true));
    }

    /// What the engine wants done, once it has tried every pod that it can. Searches for devices are done here.
    pub(crate) fn next_actions(&mut self) -> Vec<Action> {
        loop {
            self.engine.take_notes().for_each(drop);
            let (mut actions, mut has_searched) = (Vec::new(), false);
            for action in self.engine.take_actions().collect::<Vec<_>>() {
                if let Action::SearchDevices { ticket, search, timeout } = action {
                    self.engine.reply(ticket, ActionResult::Devices(search.run(timeout, &scheduling::clock)));
                    has_searched = true;
                } else {
                    actions.push(action);
                }
            }
            if !actions.is_empty() || !(has_searched || self.engine.schedule_next()) {
                return actions;
            }
        }
    }

    fn name_of(&self, pod: &Pod) -> String {
        self.new_pods.get(&pod.meta.uid).map_or_else(|| pod.meta.to_string(), |new| new.provenance.name.clone())
    }
}
