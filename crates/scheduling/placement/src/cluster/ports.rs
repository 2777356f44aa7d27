//! Which nodes have which host ports taken.

use hashbrown::HashMap;
use model::{HostPort, Text};

use super::{NodeId, NodeSet, Placements};

/// By number and protocol, and then by address, where `None` is every address.
#[derive(Default)]
pub(crate) struct Ports(HashMap<(i32, Text), HashMap<Option<Text>, Placements>>);

impl Ports {
    pub(super) fn account(&mut self, node: NodeId, ports: &[HostPort], count: i64) {
        for HostPort { port, protocol, ip } in ports {
            let key = (*port, protocol.clone());
            let addresses = self.0.entry(key.clone()).or_default();
            let holders = addresses.entry(ip.clone()).or_default();
            holders.add(node, count);
            if holders.is_empty() {
                addresses.remove(ip);
            }
            if addresses.is_empty() {
                self.0.remove(&key);
            }
        }
    }

    /// Adds the nodes on which one of the wanted ports is taken. `nodes` must be as wide as the cluster.
    pub(crate) fn add_clashing(&self, wanted: &[HostPort], nodes: &mut NodeSet) {
        for HostPort { port, protocol, ip } in wanted {
            let Some(addresses) = self.0.get(&(*port, protocol.clone())) else { continue };
            let add = |holders: &Placements| holders.iter().for_each(|(id, _)| nodes.insert(id));
            match ip {
                Some(_) => [ip, &None].into_iter().filter_map(|ip| addresses.get(ip)).for_each(add),
                None => addresses.values().for_each(add),
            }
        }
    }
}
