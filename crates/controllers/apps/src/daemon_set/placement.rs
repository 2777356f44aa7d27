//! Which nodes a daemon belongs on, and how its pods are tied to them, as in `pkg/controller/daemon/util`.

use model::{Effect, Encoded, Encoding, Node, NodeRules, Pod, Record, Shared, Text};
use serde_json::{Map, Value, json};

use super::record::DaemonSet;
use crate::history::{NewPod, POD_REVISION_LABEL, set_field};

pub(super) const GENERATION_LABEL: &str = "pod-template-generation";

/// The taints under `node.kubernetes.io/` that every daemon tolerates.
const TOLERATED: [(&str, &str); 6] = [
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
];
const TOLERATED_ON_HOST_NETWORK: (&str, &str) = ("network-unavailable", "NoSchedule");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Eligibility {
    Wanted,
    /// A pod that is there may stay, but none is made.
    Allowed,
    Unwanted,
    NoSuchNode,
}

pub(super) struct Placement {
    only_node: Option<Text>,
    rules: Shared<NodeRules>,
}

impl Placement {
    /// The error says why the template's rules cannot be followed.
    pub(super) fn of(set: &DaemonSet) -> Result<Self, String> {
        let spec = Value::from(tolerant_pod(set).spec);
        // Nothing else in the template can make these unreadable.
        let mut rules = Map::new();
        for path in [&["nodeSelector"][..], &["tolerations"], &["affinity", "nodeAffinity"]] {
            if let Some(value) = path.iter().try_fold(&spec, |parent, field| parent.get(field)) {
                set_field(&mut rules, path, value.clone());
            }
        }
        let pod = Pod::decode(Encoding::Json, json!({"spec": rules}).to_string().as_bytes());
        let pod = pod.map_err(|error| error.to_string())?.record;
        if let Some(field) = pod.pending.and_then(|pending| pending.unsupported_field) {
            return Err(format!("{field} is not supported"));
        }
        let only_node = spec["nodeName"].as_str().filter(|name| !name.is_empty()).map(Text::from);
        Ok(Self { only_node, rules: pod.node_rules })
    }

    pub(super) fn judge(&self, node: Option<&Node>) -> Eligibility {
        let Some(node) = node else { return Eligibility::NoSuchNode };
        let is_selected = self.only_node.as_ref().is_none_or(|name| *name == node.name) && self.rules.selects(node);
        let mut untolerated = node.taints.iter().filter(|taint| !self.rules.tolerates(taint)).map(|taint| taint.effect);
        if !is_selected || untolerated.clone().any(|effect| effect == Effect::NoExecute) {
            Eligibility::Unwanted
        } else if untolerated.any(|effect| effect != Effect::PreferNoSchedule) {
            Eligibility::Allowed
        } else {
            Eligibility::Wanted
        }
    }
}

/// The node that a pod is on, or is waiting for. Empty if it names none.
pub(super) fn node_of(pod: &Pod) -> Text {
    let named = || pod.node_rules.required.as_ref()?.named_nodes()?.into_iter().next();
    pod.node_name.clone().or_else(named).unwrap_or_default()
}

/// A pod for each node, which the scheduler can bind to that node alone.
pub(super) fn new_pods<'a>(set: &DaemonSet, hash: &str, nodes: &'a [Text]) -> impl Iterator<Item = Encoded> + use<'a> {
    let mut template = tolerant_pod(set);
    template.label(POD_REVISION_LABEL, hash);
    if let Some(generation) = &set.template_generation {
        template.label(GENERATION_LABEL, generation);
    }
    nodes.iter().map(move |node| {
        let mut pod = template.clone();
        let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]);
        let path = ["affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"];
        set_field(&mut pod.spec, &path, terms);
        pod.encode()
    })
}

/// The standard tolerations replace any of the template's that differ only in having a time limit.
fn tolerant_pod(set: &DaemonSet) -> NewPod {
    let mut pod = NewPod::new(set, &set.template);
    let on_host_network = pod.spec.get("hostNetwork") == Some(&Value::Bool(true));
    pod.edit_list("tolerations", |tolerations| {
        for (taint, effect) in TOLERATED.into_iter().chain(on_host_network.then_some(TOLERATED_ON_HOST_NETWORK)) {
            let standard =
                json!({"key": format!("node.kubernetes.io/{taint}"), "operator": "Exists", "effect": effect});
            let is_alike =
                |own: &Value| ["key", "operator", "effect"].iter().all(|field| own[field] == standard[field]);
            if !tolerations.iter().any(is_alike) {
                tolerations.push(standard.clone());
            }
            tolerations.iter_mut().filter(|own| is_alike(own)).for_each(|own| own.clone_from(&standard));
        }
    });
    pod
}
