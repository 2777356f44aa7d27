//! What the controller reads of a node: its conditions and its zone.

use model::{Encoding, Extension, Node, Text, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    True,
    False,
    Unknown,
}

/// The `Ready` condition, and its `lastHeartbeatTime`. Any change to it is a sign of life.
pub(super) type Heartbeat = (Option<Status>, i64);

#[derive(Debug, PartialEq)]
pub(super) struct Health {
    pub(super) ready: Option<Status>,
    pub(super) memory_pressure: Option<Status>,
    pub(super) disk_pressure: Option<Status>,
    pub(super) pid_pressure: Option<Status>,
    pub(super) network_unavailable: Option<Status>,
    last_heartbeat: i64,
    pub(super) last_transition: i64,
    pub(super) zone: Text,
    /// It does not count towards its zone's health.
    pub(super) is_excluded: bool,
}

model::messages! {
    struct Object {
        #[prost(message, required, tag = "3")] status: NodeStatus,
    }

    struct NodeStatus {
        #[prost(message, repeated, tag = "4")] conditions: Vec<Condition>,
    }

    struct Condition {
        #[prost(string, tag = "1")] #[serde(rename = "type")] kind: String,
        #[prost(string, tag = "2")] status: String,
        #[prost(message, optional, tag = "3")] last_heartbeat_time: Option<Time>,
        #[prost(message, optional, tag = "4")] last_transition_time: Option<Time>,
    }
}

impl Health {
    pub(super) fn of(node: &Node) -> Option<&Self> {
        node.extensions.get()
    }

    pub(super) fn heartbeat(&self) -> Heartbeat {
        (self.ready, self.last_heartbeat)
    }
}

pub(super) fn is_unknown(node: &Node) -> bool {
    Health::of(node).is_some_and(|health| health.ready == Some(Status::Unknown))
}

impl Extension for Health {
    type Of = Node;

    fn decode(node: &Node, encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        let conditions = model::decode::<Object>(encoding, bytes).ok()?.status.conditions;
        let condition = |kind: &str| conditions.iter().find(|condition| condition.kind == kind);
        let status = |kind: &str| match condition(kind)?.status.as_str() {
            "True" => Some(Status::True),
            "False" => Some(Status::False),
            "Unknown" => Some(Status::Unknown),
            _ => None,
        };
        let seconds = |time: &Option<Time>| time.as_ref().map_or(0, |time| time.seconds);
        let ready = condition("Ready");
        Some(Self {
            ready: status("Ready"),
            memory_pressure: status("MemoryPressure"),
            disk_pressure: status("DiskPressure"),
            pid_pressure: status("PIDPressure"),
            network_unavailable: status("NetworkUnavailable"),
            last_heartbeat: ready.map_or(0, |it| seconds(&it.last_heartbeat_time)),
            last_transition: ready.map_or(0, |it| seconds(&it.last_transition_time)),
            zone: zone(node),
            is_excluded: node.labels.get_str("node.kubernetes.io/exclude-disruption").is_some(),
        })
    }
}

/// Spelled as in the `zone` label of Kubernetes' metrics.
fn zone(node: &Node) -> Text {
    let label = |old, new| node.labels.get_str(old).or_else(|| node.labels.get_str(new)).map_or("", Text::as_str);
    let region = label("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region");
    match (region, label("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone")) {
        ("", "") => Text::default(),
        (region, zone) => format!("{region}:\0:{zone}").into(),
    }
}
