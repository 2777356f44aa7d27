//! The Priority, RuntimeClass and DefaultStorageClass plugins.

use serde_json::{Value, json};

use super::Admission;
use crate::json::{entries, field, fill, items, merge, number, push, text};
use crate::simulation::stand_ins::IS_DEFAULT_CLASS;

/// How many pods are opened, at most, in search of one that has a class.
const MAX_EXAMPLES: usize = 20_000;

pub(super) fn built_in_priority(name: &str) -> Option<i64> {
    match name {
        "system-cluster-critical" => Some(2_000_000_000),
        "system-node-critical" => Some(2_000_001_000),
        _ => None,
    }
}

impl Admission {
    pub(super) fn prioritise(&mut self, pod: &mut Value) -> Result<(), String> {
        let name = text(&pod["spec"]["priorityClassName"]).to_owned();
        let classes = self.policies("scheduling.k8s.io", "PriorityClass", "");
        let class = match name.as_str() {
            "" => classes.iter().filter(|it| it["globalDefault"] == true).min_by_key(|it| number(&it["value"])),
            name => classes.iter().find(|class| class["metadata"]["name"] == name),
        };
        let spec = if let Some(class) = class {
            let name = &class["metadata"]["name"];
            json!({"priorityClassName": name, "priority": class["value"], "preemptionPolicy": class["preemptionPolicy"]})
        } else if name.is_empty() {
            return Ok(());
        } else if let Some(priority) = built_in_priority(&name) {
            json!({"priority": priority})
        } else if !self.snapshot.unread.lacks("priorityclasses") {
            return Err(format!("no PriorityClass with name {name} was found"));
        } else if let Some(example) = self.example("priorityClassName", &name) {
            json!({"priority": example["priority"], "preemptionPolicy": example["preemptionPolicy"]})
        } else {
            self.warnings.insert(format!("no PriorityClasses were read, so {name:?} is assumed to have priority 0"));
            return Ok(());
        };
        merge(pod, json!({"spec": spec}));
        Ok(())
    }

    pub(super) fn add_runtime(&mut self, pod: &mut Value) -> Result<(), String> {
        let name = text(&pod["spec"]["runtimeClassName"]).to_owned();
        if name.is_empty() {
            return Ok(());
        }
        let spec = field(pod, "spec");
        let Some(class) = self.policy("node.k8s.io", "RuntimeClass", "", &name) else {
            if !self.snapshot.unread.lacks("runtimeclasses") {
                return Err(format!("RuntimeClass {name:?} not found"));
            }
            fill(spec, &json!({"overhead": self.example("runtimeClassName", &name).unwrap_or_default()["overhead"]}));
            self.warnings.insert(format!("no RuntimeClasses were read, so {name:?} is assumed to run on any node"));
            return Ok(());
        };
        merge(spec, json!({"overhead": class["overhead"]["podFixed"]}));
        items(&class["scheduling"]["tolerations"]).iter().for_each(|it| push(spec, "tolerations", it.clone()));
        select_nodes(spec, &class["scheduling"]["nodeSelector"])
            .map_err(|key| format!("its nodeSelector and RuntimeClass {name:?} disagree on {key}"))
    }

    pub(super) fn add_default_class(&mut self, claim: &mut Value) {
        let classes = self.policies("storage.k8s.io", "StorageClass", "");
        let defaults = classes.iter().map(|class| &class["metadata"]);
        let defaults = defaults.filter(|metadata| metadata["annotations"][IS_DEFAULT_CLASS] == "true");
        // An applied class has no time yet, and is the newest.
        let newest = defaults.max_by_key(|metadata| metadata["creationTimestamp"].as_str().unwrap_or("9"));
        if claim["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"].is_null() {
            fill(claim, &json!({"spec": {"storageClassName": newest.map(|metadata| &metadata["name"])}}));
        }
    }

    /// The spec of a pod that has a class, which shows what admission made of it. Pods that are alike are opened once.
    fn example(&mut self, field: &'static str, class: &str) -> Option<Value> {
        let objects = &self.snapshot.objects;
        let find = || {
            let mut seen = std::collections::HashSet::new();
            let unlike = objects.of("", "Pod").iter().filter(|stored| {
                stored.pod().is_some_and(|pod| seen.insert((pod.priority, &pod.node_rules, &pod.requests)))
            });
            let mut specs = unlike.take(MAX_EXAMPLES).map(|stored| objects.json(stored)["spec"].take());
            specs.find(|spec| spec[field] == class)
        };
        self.examples.entry((field, class.into())).or_insert_with(find).clone()
    }
}

/// Adds labels to a pod's `nodeSelector`. Fails with the key on which the two disagree.
pub(super) fn select_nodes(spec: &mut Value, labels: &Value) -> Result<(), String> {
    fill(spec, &json!({"nodeSelector": labels}));
    entries(labels)
        .find(|(key, value)| spec["nodeSelector"][key] != **value)
        .map_or(Ok(()), |(key, _)| Err(key.clone()))
}
