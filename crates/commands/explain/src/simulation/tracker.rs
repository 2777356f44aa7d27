//! Tells what a question causes from what the cluster had yet to do.
//!
//! A workload that the question applies is free to act. Any other may only replace the pods that it loses: its further
//! pods are left unscheduled, and its deletions are refused.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use model::{Pod, Text, Uid};
use serde_json::Value;

use super::key::{Key, PODS};
use crate::json::{controller, text};

/// Where a DaemonSet's pod says that it must go.
const PINNED_TO: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms\
                         /0/matchFields/0/values/0";

/// In the order in which they are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Origin {
    Applied,
    Drained,
    Failed,
    Preempted,
    AddedNode,
    AlreadyPending,
}

/// What an answer says of a pod.
#[derive(Clone, Debug)]
pub(crate) struct Provenance {
    /// `namespace/name`. A replacement has that of the pod that it replaces.
    pub(crate) name: String,
    pub(crate) workload: Text,
    pub(crate) origin: Origin,
    /// The node that it had to leave.
    pub(crate) left: Option<Text>,
    /// The place of its workload among the manifests.
    pub(crate) position: usize,
}

#[derive(Clone)]
pub(crate) struct Departure {
    pub(crate) pod: Arc<Pod>,
    pub(crate) provenance: Provenance,
}

#[derive(Default)]
pub(crate) struct Tracker {
    /// The applied workload that each owner is or belongs to.
    pub(crate) applied: HashMap<Uid, Key>,
    /// Of each applied workload, its place among the manifests and how many pods it has made.
    progress: HashMap<Key, (usize, usize)>,
    pub(crate) added_nodes: HashSet<Text>,
    /// The pods of Helm hooks that count as finished. Nothing moves them.
    pub(crate) finished: HashSet<Uid>,
    /// Pods that may be deleted.
    pub(crate) doomed: HashMap<Uid, Departure>,
    /// Deleted pods without a replacement, by the UID of their controller.
    pub(crate) unreplaced: BTreeMap<Uid, VecDeque<Departure>>,
    /// New pods that the scheduler has yet to be shown.
    pub(super) arrivals: HashMap<Uid, Provenance>,
    /// Why the server last refused a pod of each workload.
    pub(crate) refusals: HashMap<Text, String>,
    /// How many pods applied workloads have deleted.
    pub(crate) replaced: usize,
    /// How many new pods replace none.
    pub(super) added: usize,
}

/// Why a pod is being made.
pub(super) enum Reason {
    /// With its controller, and its place among that one's departures.
    Replaces(Uid, usize),
    Applied(Key),
    AddedNode(Text),
}

impl Tracker {
    pub(crate) fn apply(&mut self, owner: Uid, workload: &Key) {
        let position = self.progress.len();
        self.progress.entry(workload.clone()).or_insert((position, 0));
        self.applied.insert(owner, workload.clone());
    }

    /// The applied workload whose controller, or whose ReplicaSet, controls the object.
    pub(super) fn workload_of(&self, object: &Value) -> Option<&Key> {
        self.applied.get(&text(&controller(object)?["uid"]).into())
    }

    /// `earlier` is given for a pod that this simulation has placed.
    pub(super) fn doom(&mut self, pod: &Arc<Pod>, origin: Origin, earlier: Option<&Provenance>) {
        let mut provenance = earlier.cloned().unwrap_or_else(|| Provenance::of(pod, origin));
        if let Some(workload) = pod.meta.controller().and_then(|owner| self.applied.get(&owner.uid)) {
            provenance.workload = workload.title();
        }
        if (provenance.origin, origin) != (Origin::AlreadyPending, Origin::Preempted) {
            provenance.origin = origin;
        }
        provenance.left.clone_from(&pod.node_name);
        self.doomed.insert(pod.meta.uid.clone(), Departure { pod: pod.clone(), provenance });
    }

    /// Whether the deletion of this pod would be the question's doing.
    pub(super) fn may_go(&self, pod: &Value) -> bool {
        let uid = text(&pod["metadata"]["uid"]).into();
        self.doomed.contains_key(&uid) || (self.workload_of(pod).is_some() && !self.finished.contains(&uid))
    }

    /// Notes that the deletion of a running pod has begun.
    pub(super) fn let_go(&mut self, pod: &Value) {
        match self.doomed.remove(&text(&pod["metadata"]["uid"]).into()) {
            Some(departure) if departure.provenance.origin != Origin::Applied => {
                let owner = departure.pod.meta.controller().map(|owner| owner.uid.clone());
                self.unreplaced.entry(owner.unwrap_or_default()).or_default().push_back(departure);
            }
            _ => self.replaced += 1,
        }
    }

    /// `None` if the pod is not the question's doing. Only a manifest makes one without a controller.
    pub(super) fn reason_for(&self, pod: &Value) -> Option<Reason> {
        let Some(owner) = controller(pod) else { return Some(Reason::Applied(Key::of_object(PODS, pod))) };
        let (uid, kind) = (Uid::from(text(&owner["uid"])), text(&owner["kind"]));
        let is_replaced = |departure: &Departure| match kind {
            "DaemonSet" => departure.provenance.left.as_deref() == Some(node_of(pod)),
            _ => is_interchangeable(kind) || pod["metadata"]["name"] == *departure.pod.meta.name,
        };
        if let Some(place) = self.unreplaced.get(&uid).and_then(|departures| departures.iter().position(is_replaced)) {
            return Some(Reason::Replaces(uid, place));
        }
        let applied = self.applied.get(&uid).cloned().map(Reason::Applied);
        applied.or_else(|| self.added_nodes.get(&node_of(pod).into()).cloned().map(Reason::AddedNode))
    }

    /// The pod that a new one would replace.
    pub(super) fn departure(&self, reason: &Reason) -> Option<&Departure> {
        let Reason::Replaces(owner, place) = reason else { return None };
        self.unreplaced.get(owner)?.get(*place)
    }

    pub(super) fn title(&self, reason: &Reason, pod: &Value) -> Text {
        match (reason, self.departure(reason)) {
            (_, Some(departure)) => departure.provenance.workload.clone(),
            (Reason::Applied(workload), _) => workload.title(),
            _ => {
                let (owner, namespace) = (controller(pod).unwrap_or_default(), text(&pod["metadata"]["namespace"]));
                format!("{} {namespace}/{}", text(&owner["kind"]), text(&owner["name"])).into()
            }
        }
    }

    pub(super) fn arrive(&mut self, reason: Reason, pod: &Value) {
        let (key, workload) = (Key::of_object(PODS, pod), self.title(&reason, pod));
        let uid = Uid::from(text(&pod["metadata"]["uid"]));
        let kind = controller(pod).map_or("Pod", |owner| text(&owner["kind"]));
        let (name, origin, position) = match reason {
            Reason::Replaces(owner, place) => {
                let departure = self.unreplaced.get_mut(&owner).and_then(|departures| departures.remove(place));
                if self.unreplaced.get(&owner).is_some_and(VecDeque::is_empty) {
                    self.unreplaced.remove(&owner);
                }
                return self.arrivals.extend(departure.map(|departure| (uid, departure.provenance)));
            }
            Reason::Applied(workload) => {
                let name = match kind {
                    "Pod" | "StatefulSet" => key.name.to_string(),
                    "DaemonSet" => format!("{}-{}", workload.name, node_of(pod)),
                    _ => self.next_name(&workload),
                };
                (name, Origin::Applied, self.position(&workload))
            }
            Reason::AddedNode(node) => {
                (format!("{}-{node}", text(&controller(pod).unwrap_or_default()["name"])), Origin::AddedNode, 0)
            }
        };
        self.added += 1;
        let name = format!("{}/{name}", key.namespace);
        self.arrivals.insert(uid, Provenance { name, workload, origin, left: None, position });
    }

    pub(crate) fn position(&self, workload: &Key) -> usize {
        self.progress.get(workload).map_or(0, |(position, _)| *position)
    }

    pub(crate) fn next_name(&mut self, workload: &Key) -> String {
        let (_, made) = self.progress.entry(workload.clone()).or_default();
        *made += 1;
        format!("{}-{}", workload.name, *made - 1)
    }
}

impl Provenance {
    pub(super) fn of(pod: &Pod, origin: Origin) -> Self {
        let owner = pod.meta.controller().map(|owner| format!("{} {}/{}", owner.kind, pod.meta.namespace, owner.name));
        let workload = owner.unwrap_or_else(|| format!("Pod {}", pod.meta)).into();
        Self { name: pod.meta.to_string(), workload, origin, left: None, position: 0 }
    }
}

fn node_of(pod: &Value) -> &str {
    text(pod.pointer(PINNED_TO).unwrap_or(&pod["spec"]["nodeName"]))
}

/// Whether any new pod of such an owner makes up for any that it lost.
pub(super) fn is_interchangeable(owner_kind: &str) -> bool {
    matches!(owner_kind, "ReplicaSet" | "ReplicationController" | "Job")
}

/// DaemonSet pods and the mirrors of static pods, which never move.
pub(crate) fn belongs_to_node(pod: &Pod) -> bool {
    pod.meta.controller().is_some_and(|owner| matches!(owner.kind.as_str(), "DaemonSet" | "Node"))
}
