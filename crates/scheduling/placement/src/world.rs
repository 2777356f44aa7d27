//! Everything that a decision reads.

use devices::Devices;
use features::Features;
use hashbrown::HashSet;
use model::{Pod, Uid};
use volumes::Volumes;

use crate::budgets::Budgets;
use crate::cluster::{Cluster, NodeId};
use crate::failed_evictions::FailedEvictions;
use crate::nominations::Nominations;
use crate::workloads::Workloads;

#[derive(Default)]
pub(crate) struct World {
    pub(crate) features: Features,
    pub(crate) cluster: Cluster,
    pub(crate) nominations: Nominations,
    pub(crate) workloads: Workloads,
    pub(crate) budgets: Budgets,
    pub(crate) volumes: Volumes,
    pub(crate) devices: Devices,
    /// Victims that we are deleting, until the watch shows it.
    pub(crate) doomed: HashSet<Uid>,
    pub(crate) failed_evictions: FailedEvictions,
}

impl World {
    pub(crate) fn new(features: Features) -> Self {
        Self { features, volumes: Volumes::new(features), devices: Devices::new(features), ..Self::default() }
    }

    pub(crate) fn nominated_node(&self, pod: &Pod) -> Option<NodeId> {
        self.cluster.find(self.nominations.node_of(&pod.meta.uid)?)
    }

    /// Whether room is still being made for the pod on its nominated node.
    pub(crate) fn awaits_victims(&self, pod: &Pod) -> bool {
        let leaving = |other: &Pod| (other.meta.deleting && other.preempted) || self.doomed.contains(&other.meta.uid);
        self.nominated_node(pod).is_some_and(|node| self.cluster.pods_below(node, pod.priority).any(|pod| leaving(pod)))
    }
}
