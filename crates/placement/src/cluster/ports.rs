//! Which nodes have which host ports taken.

use hashbrown::HashMap;
use model::HostPort;

use super::{NodeId, Placements, tally};

#[derive(Default)]
pub(crate) struct Ports {
    by_number: HashMap<i32, HashMap<HostPort, Placements>>,
}

impl Ports {
    pub(super) fn account(&mut self, node: NodeId, ports: &[HostPort], count: i64) {
        for port in ports {
            let variants = self.by_number.entry(port.port).or_default();
            let holders = variants.entry(port.clone()).or_default();
            tally(holders, &node, count);
            if holders.is_empty() {
                variants.remove(port);
            }
            if variants.is_empty() {
                self.by_number.remove(&port.port);
            }
        }
    }

    /// For each taken port that clashes with a wanted one, where it is taken.
    pub(crate) fn clashes<'a>(&'a self, wanted: &'a [HostPort]) -> impl Iterator<Item = &'a Placements> {
        wanted.iter().flat_map(|wanted| {
            let variants = self.by_number.get(&wanted.port).into_iter().flatten();
            variants.filter(|(taken, _)| taken.conflicts_with(wanted)).map(|(_, holders)| holders)
        })
    }
}
