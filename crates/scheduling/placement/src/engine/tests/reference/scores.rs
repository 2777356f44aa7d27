use model::Effect;

use super::*;
use crate::ScoringStrategy;

fn relative(raw: Vec<i64>) -> Vec<i64> {
    let most = raw.iter().copied().max().unwrap_or(0);
    raw.into_iter().map(|value| if most == 0 { 0 } else { 100 * value / most }).collect()
}

fn balance(fractions: Vec<f64>) -> i64 {
    let mean = fractions.iter().sum::<f64>() / fractions.len() as f64;
    let deviation = match fractions.len() {
        0 | 1 => 0.0,
        2 => (fractions[0] - fractions[1]).abs() / 2.0,
        count => (fractions.iter().map(|f| (f - mean) * (f - mean)).sum::<f64>() / count as f64).sqrt(),
    };
    ((1.0 - deviation) * 100.0) as i64
}

fn along(shape: &[(i64, i64)], x: i64) -> i64 {
    let x = x.clamp(shape[0].0, shape[shape.len() - 1].0);
    let segment = shape.windows(2).find(|pair| x <= pair[1].0).unwrap();
    let ((x0, y0), (x1, y1)) = (segment[0], segment[1]);
    y0 * 10 + (y1 - y0) * 10 * (x - x0) / (x1 - x0)
}

impl Reference {
    pub(super) fn scores(&self, pod: &Pod, nodes: &[&Node]) -> Vec<i64> {
        let occupants: Vec<_> = self.occupants.iter().collect();
        let each = |score: &dyn Fn(&Node) -> i64| nodes.iter().map(|node| score(node)).collect::<Vec<_>>();
        let mut totals = vec![0; nodes.len()];
        for (plugin, weight) in &self.profile.score {
            let scores = match plugin {
                Plugin::TaintToleration => {
                    let soft = |taint: &&model::Taint| {
                        taint.effect == Effect::PreferNoSchedule && !pod.node_rules.tolerates(taint)
                    };
                    relative(each(&|node| node.taints.iter().filter(soft).count() as i64))
                        .iter()
                        .map(|s| 100 - s)
                        .collect()
                }
                Plugin::NodeAffinity => relative(each(&|node| {
                    let terms = pod.node_rules.preferred.iter().chain(&self.profile.added_preferred_affinity);
                    terms.filter(|preferred| preferred.term.matches(node)).map(|p| i64::from(p.weight)).sum()
                })),
                Plugin::NodeResourcesFit => each(&|node| self.fit_score(pod, node, &occupants)),
                Plugin::NodeResourcesBalancedAllocation => each(&|node| self.balance_score(pod, node, &occupants)),
                Plugin::ImageLocality => each(&|node| self.image_score(pod, node)),
                Plugin::VolumeBinding if self.features.has(Feature::StorageCapacityScoring) => {
                    each(&|node| self.storage_score(pod, node))
                }
                Plugin::PodTopologySpread => self.spread_scores(pod, nodes, &occupants),
                Plugin::InterPodAffinity => self.affinity_scores(pod, nodes),
                _ => continue,
            };
            totals.iter_mut().zip(scores).for_each(|(total, score)| *total += score * i64::from(*weight));
        }
        totals
    }

    fn fit_score(&self, pod: &Pod, node: &Node, occupants: &[&Occupant]) -> i64 {
        let mut scored = Vec::new();
        for (name, weight) in &self.profile.fit.resources {
            let (room, own) = (i128::from(node.allocatable.get(name)), pod.requests.scored.get(name));
            if room == 0 || (own == 0 && name.contains('/')) {
                continue;
            }
            let others = requested(occupants, node, |other| match name.as_str() {
                "cpu" => other.requests.assumed_cpu,
                "memory" => other.requests.assumed_memory,
                _ => other.requests.real.get(name),
            });
            let used = (others + i128::from(own)).min(room);
            let score = match &self.profile.fit.strategy {
                ScoringStrategy::LeastAllocated => ((room - used) * 100 / room) as i64,
                ScoringStrategy::MostAllocated => (used * 100 / room) as i64,
                ScoringStrategy::RequestedToCapacityRatio(shape) => along(shape, (used * 100 / room) as i64),
            };
            scored.push((score, *weight));
        }
        let shaped = matches!(self.profile.fit.strategy, ScoringStrategy::RequestedToCapacityRatio(_));
        scored.retain(|(score, _)| !shaped || *score > 0);
        let sum: i64 = scored.iter().map(|(score, weight)| score * weight).sum();
        let weights = scored.iter().map(|(_, weight)| weight).sum::<i64>().max(1);
        if shaped { (sum as f64 / weights as f64).round() as i64 } else { sum / weights }
    }

    fn balance_score(&self, pod: &Pod, node: &Node, occupants: &[&Occupant]) -> i64 {
        let (names, own) = (&self.profile.balanced_resources, |name: &str| pod.requests.real.get(name));
        if names.iter().all(|name| own(name) == 0) {
            return 0;
        }
        let counted =
            names.iter().filter(|name| node.allocatable.get(name) > 0 && (own(name) > 0 || !name.contains('/')));
        let fraction = |name: &Text, added: i64| {
            let used = requested(occupants, node, |other| other.requests.real.get(name)) + i128::from(added);
            (used as f64 / node.allocatable.get(name) as f64).min(1.0)
        };
        let after = balance(counted.clone().map(|name| fraction(name, own(name))).collect());
        let before = balance(counted.map(|name| fraction(name, 0)).collect());
        if self.features.has(Feature::BalancedAllocationRatesChange) { (150 + after - before) / 2 } else { after }
    }

    fn storage_score(&self, pod: &Pod, node: &Node) -> i64 {
        let Some(&Need::LocalDisk { bytes }) = self.needs.get(&pod.meta.uid) else { return 0 };
        let free = self.local_disks.values().filter(|disk| disk.owner.is_none() && disk.node == node.name);
        let smallest = free.map(|disk| disk.bytes).filter(|size| *size >= bytes).min();
        smallest.map_or(0, |size| along(&self.profile.storage_shape, bytes * 100 / size))
    }

    fn image_score(&self, pod: &Pod, node: &Node) -> i64 {
        let worth = |name: &Text| {
            let holders =
                self.nodes.values().filter(|other| other.images.iter().any(|image| image.name == *name)).count();
            let bytes = node.images.iter().find(|image| image.name == *name).map_or(0, |image| image.bytes);
            (bytes as f64 * (holders as f64 / self.nodes.len() as f64)) as i64
        };
        let (low, high) = (23 << 20, (1000 << 20) * pod.node_rules.images.len() as i64);
        let volumes = pod.node_rules.volume_images.iter().filter(|_| self.features.has(Feature::ImageVolumeLocality));
        100 * (pod.node_rules.images.iter().chain(volumes).map(worth).sum::<i64>().clamp(low, high) - low)
            / (high - low)
    }

    fn spread_scores(&self, pod: &Pod, nodes: &[&Node], occupants: &[&Occupant]) -> Vec<i64> {
        let constraints = self.constraints(pod, false);
        let lenient = pod.pod_rules.spread.is_empty() && self.profile.default_spread == DefaultSpread::System;
        let scorable = |node: &Node| !constraints.is_empty() && (lenient || has_every_key(node, &constraints));
        let crowding = |node: &Node, constraint: &SpreadConstraint| {
            let domain = |node: &Node| match constraint.topology_key.as_str() {
                HOST => node.name.clone(),
                _ => node.labels.get(&constraint.topology_key).cloned().unwrap_or_default(),
            };
            let domains: BTreeSet<_> = nodes.iter().filter(|node| scorable(node)).map(|node| domain(node)).collect();
            let counted =
                |other: &Node| constraint.topology_key == HOST || (scorable(other) && included(pod, other, constraint));
            let fellows = self.nodes.values().filter(|other| domain(other) == domain(node) && counted(other));
            let count: i64 = fellows.map(|other| siblings_on(occupants, other, pod, constraint)).sum();
            count as f64 * ((domains.len() + 2) as f64).ln() + f64::from(constraint.max_skew - 1)
        };
        let total = |node: &Node| {
            let present = constraints.iter().filter(|constraint| node.labels.get(&constraint.topology_key).is_some());
            present.map(|constraint| crowding(node, constraint)).sum::<f64>().round() as i64
        };
        let raw: Vec<_> = nodes.iter().map(|node| scorable(node).then(|| total(node))).collect();
        let (least, most) = (raw.iter().flatten().min().unwrap_or(&0), raw.iter().flatten().max().unwrap_or(&0));
        raw.iter()
            .map(|raw| raw.map_or(0, |raw| if *most == 0 { 100 } else { 100 * (most + least - raw) / most }))
            .collect()
    }

    fn affinity_scores(&self, pod: &Pod, nodes: &[&Node]) -> Vec<i64> {
        let skipped = self.profile.ignore_preferred_terms_of_existing_pods && pod.pod_rules.preferred.is_empty();
        let pull = |node: &Node, occupant: &Occupant| -> i64 {
            let (other, hard) = (&*occupant.pod, self.profile.hard_pod_affinity_weight);
            (pod.pod_rules.preferred.iter().map(|weighted| (&weighted.term, other, weighted.weight)))
                .chain(other.pod_rules.preferred.iter().map(|weighted| (&weighted.term, pod, weighted.weight)))
                .chain(other.pod_rules.affinity.iter().map(|term| (term, pod, hard)))
                .filter(|(term, target, _)| {
                    self.together(occupant, node, &term.topology_key) && self.term_matches(term, target)
                })
                .map(|(.., weight)| i64::from(weight))
                .sum()
        };
        let raw: Vec<i64> =
            nodes.iter().map(|node| self.occupants.iter().map(|occupant| pull(node, occupant)).sum()).collect();
        let (least, most) = (*raw.iter().min().unwrap_or(&0), *raw.iter().max().unwrap_or(&0));
        let scale = |raw: &i64| (100.0 * ((raw - least) as f64 / (most - least) as f64)) as i64;
        raw.iter().map(|raw| if skipped || least == most { 0 } else { scale(raw) }).collect()
    }
}
