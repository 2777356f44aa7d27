use model::{Effect, Taint};

use super::*;

const RESOLVABLE: bool = false;
const UNRESOLVABLE: bool = true;

fn refuse_if(condition: bool, unresolvable: bool, reason: &str) -> Result<(), Refusal> {
    if condition { Err(Refusal { unresolvable, reasons: vec![format!("node(s) {reason}")] }) } else { Ok(()) }
}

impl Reference {
    pub(super) fn filter(&self, pod: &Pod, node: &Node, occupants: &[&Occupant]) -> Result<(), Refusal> {
        let (rules, here) = (&pod.node_rules, occupants.iter().filter(|occupant| occupant.node == node.name));
        let names = rules.required.as_ref().and_then(|required| required.named_nodes());
        let unnamed = names.is_some_and(|names| !names.contains(&node.name));
        refuse_if(unnamed, UNRESOLVABLE, "didn't satisfy plugin(s) [NodeAffinity]")?;
        refuse_if(
            here.clone().any(|occupant| occupant.pod.unreadable),
            UNRESOLVABLE,
            "had a pod that could not be decoded",
        )?;
        let cordon =
            Taint { key: "node.kubernetes.io/unschedulable".into(), value: "".into(), effect: Effect::NoSchedule };
        refuse_if(node.unschedulable && !rules.tolerates(&cordon), UNRESOLVABLE, "were unschedulable")?;
        refuse_if(!tolerated(pod, node), UNRESOLVABLE, "had untolerated taint(s)")?;
        let barred = self.profile.added_required_affinity.as_ref().is_some_and(|added| !added.matches(node));
        refuse_if(barred, UNRESOLVABLE, "didn't match scheduler-enforced node affinity")?;
        refuse_if(!rules.selects(node), UNRESOLVABLE, "didn't match Pod's node affinity/selector")?;
        let mut taken = here.flat_map(|occupant| &occupant.pod.pod_rules.ports);
        let clash = taken.any(|taken| pod.pod_rules.ports.iter().any(|port| port.conflicts_with(taken)));
        refuse_if(clash, RESOLVABLE, "didn't have free ports for the requested pod ports")?;
        self.fit(pod, node, occupants)?;
        self.volumes(pod, node, occupants)?;
        self.spread(pod, node, occupants)?;
        self.affinity(pod, node, occupants)?;
        let undeclared = rules.needed_features.iter().any(|feature| !node.declared_features.contains(feature));
        let checks_features = self.features.has(Feature::NodeDeclaredFeatures);
        refuse_if(checks_features && undeclared, UNRESOLVABLE, "didn't match Pod's required features")
    }

    pub(super) fn devices(&self, pod: &Pod, node: &Node) -> Result<(), Refusal> {
        match self.needs.get(&pod.meta.uid) {
            Some(Need::Gpus(wanted)) if self.free_gpus.get(&node.name).unwrap_or(&0) < wanted => {
                Err(Refusal { unresolvable: true, reasons: vec!["cannot allocate all claims".into()] })
            }
            _ => Ok(()),
        }
    }

    fn fit(&self, pod: &Pod, node: &Node, occupants: &[&Occupant]) -> Result<(), Refusal> {
        let mut refusal = Refusal { unresolvable: false, reasons: Vec::new() };
        if requested(occupants, node, |_| 1) >= node.allocatable.get("pods").into() {
            refusal.reasons.push("Too many pods".into());
        }
        for (name, amount) in pod.requests.real.iter() {
            let ignored = self.profile.fit.ignored_resource_groups.iter().any(|group| name.starts_with(&**group));
            let total = requested(occupants, node, |other| other.requests.real.get(name)) + i128::from(amount);
            if amount > 0 && !ignored && total > node.allocatable.get(name).into() {
                refusal.unresolvable |= amount > node.allocatable.get(name);
                refusal.reasons.push(format!("Insufficient {name}"));
            }
        }
        if refusal.reasons.is_empty() { Ok(()) } else { Err(refusal) }
    }

    fn volumes(&self, pod: &Pod, node: &Node, occupants: &[&Occupant]) -> Result<(), Refusal> {
        let own = self.local_disks.values().find(|disk| disk.owner.as_ref() == Some(&pod.meta.uid));
        match (self.needs.get(&pod.meta.uid), own) {
            (Some(Need::AttachedDisk), _) => {
                let attaches =
                    |other: &Pod| !other.unreadable && self.needs.get(&other.meta.uid) == Some(&Need::AttachedDisk);
                let attached = requested(occupants, node, |other| attaches(other).into());
                refuse_if(attached >= DISKS_PER_NODE as i128, RESOLVABLE, "exceed max volume count")
            }
            (_, Some(disk)) => {
                refuse_if(disk.node != node.name, UNRESOLVABLE, "didn't match PersistentVolume's node affinity")
            }
            (Some(Need::LocalDisk { bytes }), None) => {
                let suits = |disk: &LocalDisk| disk.owner.is_none() && disk.node == node.name && disk.bytes >= *bytes;
                refuse_if(
                    !self.local_disks.values().any(suits),
                    UNRESOLVABLE,
                    "didn't find available persistent volumes to bind",
                )
            }
            _ => Ok(()),
        }
    }

    fn spread(&self, pod: &Pod, node: &Node, occupants: &[&Occupant]) -> Result<(), Refusal> {
        let constraints = self.constraints(pod, true);
        for constraint in &constraints {
            let domain = node.labels.get(&constraint.topology_key);
            refuse_if(
                domain.is_none(),
                UNRESOLVABLE,
                "didn't match pod topology spread constraints (missing required label)",
            )?;
            let mut counts = BTreeMap::new();
            for other in self.nodes.values().filter(|n| has_every_key(n, &constraints) && included(pod, n, constraint))
            {
                *counts.entry(other.labels.get(&constraint.topology_key)).or_insert(0) +=
                    siblings_on(occupants, other, pod, constraint);
            }
            let least = counts.values().min().filter(|_| counts.len() as i32 >= constraint.min_domains).unwrap_or(&0);
            let skew = counts.get(&domain).unwrap_or(&0) + i64::from(constraint.selector.matches(&pod.labels)) - least;
            refuse_if(skew > constraint.max_skew.into(), RESOLVABLE, "didn't match pod topology spread constraints")?;
        }
        Ok(())
    }

    fn affinity(&self, pod: &Pod, node: &Node, occupants: &[&Occupant]) -> Result<(), Refusal> {
        let wanted = &pod.pod_rules.affinity;
        let suits = |other: &Pod| wanted.iter().all(|term| self.term_matches(term, other));
        let friends = || occupants.iter().filter(|occupant| suits(&occupant.pod));
        let has_keys = wanted.iter().all(|term| node.labels.get(&term.topology_key).is_some());
        let met = wanted.iter().all(|term| friends().any(|occupant| self.together(occupant, node, &term.topology_key)));
        let in_a_domain = |occupant: &&Occupant| {
            self.nodes
                .get(&occupant.node)
                .is_some_and(|n| wanted.iter().any(|term| n.labels.get(&term.topology_key).is_some()))
        };
        let first = !friends().any(in_a_domain) && suits(pod);
        refuse_if(!(has_keys && (met || first)), UNRESOLVABLE, "didn't match pod affinity rules")?;
        let repels = |occupant: &Occupant, a: &Pod, b: &Pod| {
            let mut terms = a.pod_rules.anti_affinity.iter();
            terms.any(|term| self.together(occupant, node, &term.topology_key) && self.term_matches(term, b))
        };
        refuse_if(
            occupants.iter().any(|occupant| repels(occupant, pod, &occupant.pod)),
            RESOLVABLE,
            "didn't match pod anti-affinity rules",
        )?;
        let repelled = occupants.iter().any(|occupant| repels(occupant, &occupant.pod, pod));
        refuse_if(repelled, RESOLVABLE, "didn't satisfy existing pods anti-affinity rules")
    }
}
