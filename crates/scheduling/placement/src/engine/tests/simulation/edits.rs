//! What users do to the simulated cluster.

use model::{DisruptionBudget, Namespace, Service};
use serde_json::json;

use super::super::generate::{APPS, NAMESPACES, one_of};
use super::super::objects::{HOST, metadata, pod, record};
use super::*;

impl Simulation<'_> {
    pub(super) fn furnish(&mut self) {
        for index in 0..self.node_names {
            let name = format!("n{index}");
            if chance(&mut self.random, 80) {
                let node = generate::node(&mut self.random, &name);
                self.write_node(name.as_str().into(), Some(node));
            }
            self.equip_node(&name);
        }
        for (namespace, selector) in NAMESPACES.into_iter().zip([json!({"matchLabels": {"app": "a"}}), json!({})]) {
            let budget: Arc<DisruptionBudget> = record(&json!({
                "metadata": metadata(namespace, namespace),
                "spec": {"selector": selector},
                "status": {"disruptionsAllowed": self.random.u8(..3)},
            }));
            self.reference.budgets.push(budget.clone());
            self.engine.budget_changed(ObjectChange { old: None, new: Some(budget) });
        }
    }

    pub(super) fn edit(&mut self) {
        match self.random.u8(..20) {
            0..9 => self.create_pods(),
            9..15 => self.edit_pod(),
            15..18 => self.edit_node(),
            18 if self.richness > 0 => self.toggle_service(),
            _ => self.label_namespace(),
        }
    }

    fn any_node_name(&mut self) -> String {
        format!("n{}", self.random.usize(..self.node_names))
    }

    fn create_pods(&mut self) {
        if self.shapes.is_empty() || self.random.bool() {
            self.shapes.push(generate::pod(&mut self.random, self.richness));
        }
        let shape = one_of(&mut self.random, &self.shapes);
        for _ in 0..one_of(&mut self.random, &[1, 1, 1, 4]) {
            self.created += 1;
            let name = format!("p{}", self.created);
            let mut pod = Pod::clone(&shape);
            (pod.meta.name, pod.meta.uid) = (name.as_str().into(), name.as_str().into());
            if self.random.bool() {
                let own = [("index", self.random.u8(..2).to_string()), ("name", name)];
                let shared = shape.labels.iter().map(|(key, value)| (key.clone(), value.clone()));
                pod.labels = shared.chain(own.map(|(key, value)| (key.into(), value.into()))).collect();
            }
            if chance(&mut self.random, 15) {
                let app = (Text::from("app"), Text::from(one_of(&mut self.random, &APPS)));
                pod.labels = pod.labels.iter().map(|(key, value)| (key.clone(), value.clone())).chain([app]).collect();
            }
            let pod = match self.random.u8(..20) {
                0..2 => bound(&Arc::new(pod), &self.any_node_name()),
                2 => edited(&Arc::new(pod), |pod| pod.pending.as_mut().unwrap().gates.push("quota".into())),
                3..7 if self.richness > 0 => self.with_claims(pod),
                _ => Arc::new(pod),
            };
            self.write_pod(&pod.meta.uid.clone(), Some(pod));
        }
    }

    /// An urgent pod that wants all of a node. Chance alone seldom finds a victim whose claims are yet to be written.
    pub(super) fn create_rival(&mut self, node: &Text) {
        self.created += 1;
        let (name, cpu) = (format!("p{}", self.created), self.reference.nodes[node].allocatable.cpu);
        let rival = pod(&name, &format!("{cpu}m"), json!({"priority": 50, "nodeSelector": {HOST: node}}));
        self.write_pod(&rival.meta.uid.clone(), Some(rival));
    }

    fn edit_pod(&mut self) {
        let Some(pod) = self.random.choice(self.pods.values().cloned().collect::<Vec<_>>()) else { return };
        let (donor, is_bound) = (one_of(&mut self.random, &self.shapes), pod.node_name.is_some());
        let new = match self.random.u8(..12) {
            0..2 => Some(edited(&pod, |pod| pod.labels = donor.labels.clone())),
            2 => Some(edited(&pod, |pod| pod.requests = donor.requests.clone())),
            3 if is_bound => Some(edited(&pod, |pod| pod.finished = true)),
            4 if is_bound => Some(edited(&pod, |pod| pod.meta.deleting = true)),
            5 if is_bound && pod.volumes.is_empty() => Some(edited(&pod, |pod| pod.unreadable = !pod.unreadable)),
            3 => Some(edited(&pod, |pod| pod.node_rules = donor.node_rules.clone())),
            4..7 => Some(edited(&pod, |pod| pod.pending.iter_mut().for_each(|pending| pending.gates.clear()))),
            7 if !is_bound && pod.claims.is_empty() && pod.volumes.is_empty() => {
                Some(bound(&pod, &self.any_node_name()))
            }
            _ => None,
        };
        self.write_pod(&pod.meta.uid, new);
    }

    fn edit_node(&mut self) {
        let name = self.any_node_name();
        let (donor, name) = (generate::node(&mut self.random, &name), Text::from(name));
        let new = match (self.nodes.get(&name), self.random.u8(..7)) {
            (None, _) => Some(donor),
            (Some(node), 0) => Some(edited(node, |node| node.labels = donor.labels.clone())),
            (Some(node), 1) => Some(edited(node, |node| node.taints = donor.taints.clone())),
            (Some(node), 2) => Some(edited(node, |node| node.allocatable = donor.allocatable.clone())),
            (Some(node), 3) => Some(edited(node, |node| node.images = donor.images.clone())),
            (Some(node), 4) => Some(edited(node, |node| node.unschedulable = !node.unschedulable)),
            (Some(node), 5) => Some(edited(node, |node| node.declared_features = donor.declared_features.clone())),
            _ => None,
        };
        self.write_node(name, new);
    }

    fn write_node(&mut self, name: Text, new: Option<Arc<Node>>) {
        let old = self.nodes.remove(&name);
        self.nodes.extend(new.clone().map(|new| (name, new)));
        self.node_events.push_back(ObjectChange { old, new });
    }

    fn toggle_service(&mut self) {
        let (namespace, app) = (one_of(&mut self.random, &NAMESPACES), one_of(&mut self.random, &APPS));
        let service: Arc<Service> =
            record(&json!({"metadata": metadata(namespace, app), "spec": {"selector": {"app": app}}}));
        let key = (namespace.into(), app.into());
        if self.reference.services.remove(&key).is_some() {
            self.engine.service_changed(ObjectChange { old: Some(service), new: None });
        } else {
            self.reference.services.insert(key, (*service.selector).clone());
            self.engine.service_changed(ObjectChange { old: None, new: Some(service) });
        }
    }

    fn label_namespace(&mut self) {
        let (name, team) = (one_of(&mut self.random, &NAMESPACES), one_of(&mut self.random, &["red", "blue"]));
        let namespace: Arc<Namespace> = record(&json!({"metadata": {"name": name, "labels": {"team": team}}}));
        self.reference.namespaces.insert(name.into(), namespace.labels.clone());
        self.engine.namespace_changed(ObjectChange { old: None, new: Some(namespace) });
    }
}
