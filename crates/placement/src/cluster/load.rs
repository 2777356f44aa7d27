//! What a node offers, and what its pods take.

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
            Self::Other(name) => {
                requests.other.iter().find(|(other, _)| other == name).map_or(0, |(_, amount)| *amount)
            }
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
}

#[derive(Default)]
pub(crate) struct Load {
    pods: Gauge,
    cpu: Gauge,
    memory: Gauge,
    assumed_cpu: i128,
    assumed_memory: i128,
    other: Vec<(Text, Gauge)>,
}

impl Load {
    #[inline]
    pub(crate) fn gauge(&self, resource: &Resource) -> Gauge {
        match resource {
            Resource::Pods => self.pods,
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
            Resource::Other(name) => {
                self.other.iter().find(|(other, _)| other == name).map_or_else(Gauge::default, |(_, gauge)| *gauge)
            }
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

    pub(super) fn set_allocatable(&mut self, node: Option<&Node>) {
        let nothing = Resources::default();
        let offered = node.map_or(&nothing, |node| &node.allocatable);
        (self.pods.allocatable, self.cpu.allocatable, self.memory.allocatable) = (0, offered.cpu, offered.memory);
        self.other.iter_mut().for_each(|(_, gauge)| gauge.allocatable = 0);
        for (name, amount) in &offered.other {
            if name == "pods" { &mut self.pods } else { self.other(name) }.allocatable = *amount;
        }
        self.forget_unused();
    }

    pub(super) fn account(&mut self, requests: &Requests, count: i64) {
        let times = |amount: i64| i128::from(amount) * i128::from(count);
        self.pods.requested += times(1);
        self.cpu.requested += times(requests.real.cpu);
        self.memory.requested += times(requests.real.memory);
        self.assumed_cpu += times(requests.assumed_cpu);
        self.assumed_memory += times(requests.assumed_memory);
        for (name, amount) in &requests.real.other {
            self.other(name).requested += times(*amount);
        }
        self.forget_unused();
    }

    fn other(&mut self, name: &Text) -> &mut Gauge {
        let position = self.other.iter().position(|(other, _)| other == name).unwrap_or_else(|| {
            self.other.push((name.clone(), Gauge::default()));
            self.other.len() - 1
        });
        &mut self.other[position].1
    }

    fn forget_unused(&mut self) {
        self.other.retain(|(_, gauge)| gauge.allocatable != 0 || gauge.requested != 0);
    }
}
