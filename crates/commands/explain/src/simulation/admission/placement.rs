//! What the server adds to a pod's rules for nodes. Some of these plugins are off by default, and no object tells.

use model::{Effect, Pod};
use serde_json::{Value, json};

use super::Admission;
use super::classes::select_nodes;
use crate::json::{containers, entries, field, items, items_mut, push, text};

const NODE_SELECTORS: [(&str, &str); 2] = [
    ("scheduler.alpha.kubernetes.io/node-selector", "the PodNodeSelector admission plugin"),
    ("openshift.io/node-selector", "OpenShift's admission"),
];
const DEFAULT_TOLERATIONS: &str = "scheduler.alpha.kubernetes.io/defaultTolerations";

impl Admission {
    /// `replaced` is the pod whose place this one takes.
    pub(super) fn constrain(
        &mut self,
        pod: &mut Value,
        namespace: &Value,
        replaced: Option<&Pod>,
    ) -> Result<(), String> {
        merge_label_keys(pod);
        let (name, annotations) = (text(&namespace["metadata"]["name"]), &namespace["metadata"]["annotations"]);
        let spec = field(pod, "spec");
        for (annotation, plugin) in NODE_SELECTORS {
            let labels = text(&annotations[annotation]).split(',').filter_map(|label| label.split_once('='));
            let labels = Value::from_iter(labels.map(|(key, value)| (key.trim(), value.trim())));
            if entries(&labels).next().is_some() {
                self.warnings.insert(format!("the node selector of namespace {name} is assumed to apply, by {plugin}"));
                select_nodes(spec, &labels)
                    .map_err(|key| format!("its nodeSelector and that of its namespace disagree on {key}"))?;
            }
        }
        if let Ok(Value::Array(tolerations)) = serde_json::from_str(text(&annotations[DEFAULT_TOLERATIONS])) {
            tolerations.into_iter().for_each(|toleration| push(spec, "tolerations", toleration));
            self.warnings.insert(format!(
                "the default tolerations of namespace {name} are assumed to apply, by the PodTolerationRestriction \
                 admission plugin"
            ));
        }
        self.tolerate_extended_resources(spec, replaced);
        for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
            if !tolerates(spec, key, "NoExecute") {
                let toleration =
                    json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
                push(spec, "tolerations", toleration);
            }
        }
        Ok(())
    }

    /// The ExtendedResourceToleration plugin is taken to be on only where the replaced pod shows its work.
    fn tolerate_extended_resources(&mut self, spec: &mut Value, replaced: Option<&Pod>) {
        let requested = containers(spec).flat_map(|container| entries(&container["resources"]["requests"]));
        let extended = requested.filter(|(name, _)| name.contains('/') && !tolerates(spec, name, "NoSchedule"));
        for name in extended.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            let mut taints = self.snapshot.nodes.iter().flat_map(|node| node.taints.iter());
            let Some(taint) = taints.find(|it| *it.key == *name && it.effect == Effect::NoSchedule) else { continue };
            if replaced.is_some_and(|pod| pod.node_rules.tolerates(taint)) {
                push(spec, "tolerations", json!({"key": name, "operator": "Exists", "effect": "NoSchedule"}));
            } else {
                self.warnings.insert(format!(
                    "pods that ask for {name} would tolerate its taint if the ExtendedResourceToleration admission \
                     plugin is on; it is assumed to be off"
                ));
            }
        }
    }
}

fn tolerates(spec: &Value, key: &str, effect: &str) -> bool {
    let covers = |field: &Value, wanted: &str| ["", wanted].contains(&text(field));
    items(&spec["tolerations"]).iter().any(|it| covers(&it["key"], key) && covers(&it["effect"], effect))
}

/// The server writes the values of `matchLabelKeys` and `mismatchLabelKeys` into each affinity term's selector.
fn merge_label_keys(pod: &mut Value) {
    let labels = pod["metadata"]["labels"].clone();
    let merge = |term: &mut Value| {
        for (keys, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
            for key in items(&term[keys]).to_vec() {
                if let Some((value, selector)) = labels.get(text(&key)).zip(term.get_mut("labelSelector")) {
                    push(selector, "matchExpressions", json!({"key": key, "operator": operator, "values": [value]}));
                }
            }
        }
    };
    for kind in ["podAffinity", "podAntiAffinity"] {
        let terms = |strength| format!("/spec/affinity/{kind}/{strength}DuringSchedulingIgnoredDuringExecution");
        items_mut(pod, &terms("required")).iter_mut().for_each(merge);
        items_mut(pod, &terms("preferred")).iter_mut().filter_map(|it| it.get_mut("podAffinityTerm")).for_each(merge);
    }
}
