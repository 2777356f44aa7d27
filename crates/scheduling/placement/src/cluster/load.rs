//! What a node offers, and what its pods take.

use hashbrown::HashMap;
use model::{Node, Requests, Resources, Text};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Resource {
    Pods,
    Cpu,
    Memory,
    Other(Text),
}

impl Resource {
    pub(crate) fn named(name: &Text) -> Self {
        match name.as_str() {
            "cpu" => Self::Cpu,
            "memory" => Self::Memory,
            _ => Self::Other(name.clone()),
        }
    }

    /// How much of it one pod with these requests takes.
    pub(crate) fn amount_in(&self, requests: &Resources) -> i64 {
        match self {
            Self::Pods => 1,
            Self::Cpu => requests.cpu,
            Self::Memory => requests.memory,
            Self::Other(name) => requests.get_other(name),
        }
    }
}

/// Sums are wider than their terms, so that absurd requests neither wrap nor leave an error behind when they go.
#[derive(Clone, Copy, Default)]
pub(crate) struct Gauge {
    pub(crate) allocatable: i64,
    pub(crate) requested: i128,
}

impl Gauge {
    pub(crate) fn free(self) -> i128 {
        i128::from(self.allocatable) - self.requested
    }

    fn is_unused(self) -> bool {
        self.allocatable == 0 && self.requested == 0
    }
}

#[derive(Clone, Default)]
pub(crate) struct Load {
    pods: Gauge,
    cpu: Gauge,
    memory: Gauge,
    assumed_cpu: i128,
    assumed_memory: i128,
    other: HashMap<Text, Gauge>,
}

impl Load {
    #[inline]
    pub(crate) fn gauge(&self, resource: &Resource) -> Gauge {
        match resource {
            Resource::Pods => self.pods,
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
            Resource::Other(name) => self.other.get(name).copied().unwrap_or_default(),
        }
    }

    /// Like [`Load::gauge`], but counting what is assumed of containers that request no CPU or memory.
    #[inline]
    pub(crate) fn assumed_gauge(&self, resource: &Resource) -> Gauge {
        match resource {
            Resource::Cpu => Gauge { requested: self.assumed_cpu, ..self.cpu },
            Resource::Memory => Gauge { requested: self.assumed_memory, ..self.memory },
            _ => self.gauge(resource),
        }
    }

    /// For scoring a resource that the node has as devices.
    pub(crate) fn set_devices(&mut self, resource: &Text, usage: devices::Usage) {
        self.other.insert(resource.clone(), Gauge { allocatable: usage.total, requested: usage.in_use.into() });
    }

    pub(super) fn set_allocatable(&mut self, node: Option<&Node>) {
        let nothing = Resources::default();
        let offered = node.map_or(&nothing, |node| &node.allocatable);
        (self.pods.allocatable, self.cpu.allocatable, self.memory.allocatable) = (0, offered.cpu, offered.memory);
        self.other.values_mut().for_each(|gauge| gauge.allocatable = 0);
        for (name, amount) in &offered.other {
            if name == "pods" { &mut self.pods } else { self.other.entry_ref(name).or_default() }.allocatable = *amount;
        }
        self.other.retain(|_, gauge| !gauge.is_unused());
    }

    pub(super) fn account(&mut self, requests: &Requests, count: i64) {
        let times = |amount: i64| i128::from(amount) * i128::from(count);
        self.pods.requested += times(1);
        self.cpu.requested += times(requests.real.cpu);
        self.memory.requested += times(requests.real.memory);
        self.assumed_cpu += times(requests.assumed_cpu);
        self.assumed_memory += times(requests.assumed_memory);
        for (name, amount) in &requests.real.other {
            let gauge = self.other.entry_ref(name).or_default();
            gauge.requested += times(*amount);
            if gauge.is_unused() {
                self.other.remove(name);
            }
        }
    }
}
