//! The zone of each node, and the CPU of each zone.
//!
//! The rules are those of `staging/src/k8s.io/endpointslice/topologycache/topologycache.go`.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use model::{Node, Text};

const ZONE: &str = "topology.kubernetes.io/zone";
const CONTROL_PLANE: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
/// An endpoint may get a fifth more than an even share of the traffic.
const OVERLOAD: f64 = 1.2;

#[derive(Default)]
pub(super) struct Topology {
    zones: HashMap<Text, Option<Text>>,
    /// The millicores of the nodes that count, none of them zero.
    cpu: BTreeMap<Text, i128>,
    /// Nodes that count, but lack a zone or CPU.
    incomplete: isize,
}

/// How many of a Service's endpoints should serve one zone.
pub(super) struct Share {
    pub(super) minimum: usize,
    pub(super) desired: f64,
}

pub(super) type Shares = BTreeMap<Text, Share>;

/// What a node's change has altered.
pub(super) struct Altered {
    /// Whether it exists, or its zone.
    pub(super) placement: bool,
    pub(super) capacity: bool,
}

fn zone_of(node: &Node) -> Option<Text> {
    node.labels.get_str(ZONE).filter(|zone| !zone.is_empty()).cloned()
}

/// `None` for a node that does not count.
fn capacity_of(node: &Node) -> Option<(Option<Text>, i64)> {
    let counts = node.ready && CONTROL_PLANE.iter().all(|role| node.labels.get_str(role).is_none());
    counts.then(|| (zone_of(node), node.allocatable.cpu))
}

impl Topology {
    pub(super) fn node_changed(&mut self, old: Option<&Node>, new: Option<&Node>) -> Altered {
        let [before, after] = [old, new].map(|node| node.and_then(capacity_of));
        let altered = Altered { placement: old.map(zone_of) != new.map(zone_of), capacity: before != after };
        if altered.placement {
            old.and_then(|old| self.zones.remove(&old.name));
            self.zones.extend(new.map(|new| (new.name.clone(), zone_of(new))));
        }
        if altered.capacity {
            self.count(before, -1);
            self.count(after, 1);
        }
        altered
    }

    fn count(&mut self, capacity: Option<(Option<Text>, i64)>, sign: i8) {
        match capacity {
            Some((Some(zone), cpu @ 1..)) => {
                *self.cpu.entry(zone).or_default() += i128::from(cpu) * i128::from(sign);
                self.cpu.retain(|_, cpu| *cpu != 0);
            }
            Some(_) => self.incomplete += isize::from(sign),
            None => {}
        }
    }

    /// `None` if there is no such node.
    pub(super) fn zone(&self, node: &Text) -> Option<&Option<Text>> {
        self.zones.get(node)
    }

    /// Divides ready endpoints among the zones, or says in Kubernetes' words why that is not safe.
    pub(super) fn shares(&self, endpoints: usize) -> Result<Shares, String> {
        if self.incomplete > 0 || self.cpu.len() < 2 {
            return Err(
                "Insufficient Node information: allocatable CPU or zone not specified on one or more nodes".into()
            );
        }
        let refuse = |reason| Err(format!("{reason} ({endpoints} endpoints, {} zones)", self.cpu.len()));
        if endpoints < self.cpu.len() {
            return refuse("Insufficient number of endpoints");
        }
        let total = self.cpu.values().sum::<i128>() as f64;
        let share = |cpu: i128| {
            let exact = cpu as f64 / total * endpoints as f64;
            // Dividing by the factor would sometimes round the other way than Kubernetes does.
            let minimum = (exact * OVERLOAD.recip()).ceil();
            Share { minimum: minimum as usize, desired: exact.max(minimum) }
        };
        let shares: Shares = self.cpu.iter().map(|(zone, cpu)| (zone.clone(), share(*cpu))).collect();
        if shares.values().map(|share| share.minimum).sum::<usize>() > endpoints {
            return refuse(
                "Unable to allocate minimum required endpoints to each zone without exceeding overload threshold",
            );
        }
        Ok(shares)
    }
}
