//! What the autoscaler reads of a pod. Every pod has it, so it is interned: the ready pods of a workload share one copy.

use super::Requests;
use crate::{
    DecodeError, Encoding, Shared, Text,
    wire::{self, ResourceRequirements, Str, Time, messages},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Autoscaled {
    pub requests: Shared<ContainerRequests>,
    pub unready: Option<Readiness>,
}

/// A `Ready` condition that is not `True`. Times are in seconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Readiness {
    False { since: i64 },
    Unknown { since: i64 },
}

/// Thousandths, by resource.
type Amounts = Vec<(Text, i64)>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ContainerRequests {
    /// The containers and sidecars, by name.
    containers: Vec<(Text, Amounts)>,
    /// What the pod takes from its node, if it has pod-level requests.
    pod_level: Option<Amounts>,
}

impl ContainerRequests {
    /// In thousandths. An empty `container` means the pod. The error names the container that lacks the request, if one does.
    pub fn of<'a>(&'a self, resource: &str, container: &'a str) -> Result<i64, Option<&'a str>> {
        let find = |amounts: &Amounts| amounts.iter().find(|(name, _)| *name == resource).map(|(_, amount)| *amount);
        if let Some(amounts) = self.pod_level.as_ref().filter(|_| container.is_empty()) {
            return find(amounts).ok_or(None);
        }
        if !container.is_empty() && self.containers.iter().all(|(name, _)| *name != container) {
            return Err(Some(container));
        }
        let mut counted = self.containers.iter().filter(|(name, _)| container.is_empty() || *name == container);
        counted.try_fold(0, |sum: i64, (name, amounts)| Ok(sum.saturating_add(find(amounts).ok_or(Some(&**name))?)))
    }

    fn decode(spec: &Spec, encoding: Encoding, bytes: &[u8]) -> Result<Self, DecodeError> {
        let sidecars = spec.init_containers.iter().filter(|container| container.restart_policy == "Always");
        let containers = spec.containers.iter().chain(sidecars).map(|Container { name, resources, .. }| {
            let amounts =
                wire::quantities(&resources.requests).map(|it| it.map(|(name, it)| (name.into(), it.millis())));
            Ok((name.into(), amounts.collect::<Result<_, _>>()?))
        });
        let mut requests = Self { containers: containers.collect::<Result<_, DecodeError>>()?, pod_level: None };
        if !spec.resources.requests.is_empty() {
            let wire::Pod { spec, .. } = wire::decode(encoding, bytes)?;
            let whole = Requests::from_wire(&spec, &wire::PodStatus::default(), crate::Parts::NONE)?.real;
            let millis = |name, amount: i64| if name == "cpu" { amount } else { amount.saturating_mul(1000) };
            let amounts = whole.iter().filter(|(_, amount)| *amount > 0);
            requests.pod_level = Some(amounts.map(|(name, amount)| (name.into(), millis(name, amount))).collect());
        }
        Ok(requests)
    }
}

messages! {
    struct Pod {
        #[prost(message, required, tag = "2")] spec: Spec,
        #[prost(message, required, tag = "3")] status: Status,
    }

    struct Spec {
        #[prost(message, repeated, tag = "2")] #[serde(deserialize_with = "wire::nullable")] containers: Vec<Container>,
        #[prost(message, repeated, tag = "20")] init_containers: Vec<Container>,
        #[prost(message, required, tag = "40")] resources: ResourceRequirements,
    }

    struct Container {
        #[prost(string, tag = "1")] name: Str,
        #[prost(message, required, tag = "8")] resources: ResourceRequirements,
        #[prost(string, tag = "24")] restart_policy: Str,
    }

    struct Status {
        #[prost(message, repeated, tag = "2")] conditions: Vec<Condition>,
        #[prost(message, optional, tag = "7")] start_time: Option<Time>,
    }

    struct Condition {
        #[prost(string, tag = "1")] #[serde(rename = "type")] kind: Str,
        #[prost(string, tag = "2")] status: Str,
        #[prost(message, optional, tag = "4")] last_transition_time: Option<Time>,
    }
}

impl Autoscaled {
    /// Returns the pod's start time too.
    pub(super) fn decode(encoding: Encoding, bytes: &[u8]) -> Result<(Self, Option<u32>), DecodeError> {
        let Pod { spec, status } = wire::decode(encoding, bytes)?;
        let ready = status.conditions.into_iter().find(|condition| condition.kind == "Ready");
        let unready = ready.filter(|ready| ready.status != "True").map(|ready| {
            let since = ready.last_transition_time.unwrap_or_default().seconds;
            if ready.status == "False" { Readiness::False { since } } else { Readiness::Unknown { since } }
        });
        let part = Self { requests: ContainerRequests::decode(&spec, encoding, bytes)?.into(), unready };
        Ok((part, status.start_time.map(|time| super::compact_time(time.seconds))))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{Encoding, Parts, Pod, Record};

    fn pod(spec: Value, conditions: Value) -> Pod {
        let pod = json!({"metadata": {"name": "p"}, "spec": spec, "status": {"conditions": conditions}});
        let parts = Parts::WORKLOAD | Parts::AUTOSCALING;
        Pod::decode_parts(Encoding::Json, pod.to_string().as_bytes(), parts).unwrap().record
    }

    #[test]
    fn requests_are_those_of_containers_and_sidecars_unless_the_pod_has_its_own() {
        let container = |name, policy, requests| json!({"name": name, "restartPolicy": policy, "resources": {"requests": requests}});
        let mut spec = json!({
            "containers": [container("app", "", json!({"cpu": "1", "memory": "1k"}))],
            "initContainers": [container("setup", "", json!({"cpu": "9"})), container("proxy", "Always", json!({"cpu": "50m"}))],
        });
        let requests = pod(spec.clone(), json!([])).autoscaled().unwrap().requests.clone();
        let asked = [("cpu", ""), ("cpu", "proxy"), ("memory", "")];
        assert_eq!(asked.map(|(name, container)| requests.of(name, container)), [Ok(1050), Ok(50), Err(Some("proxy"))]);
        spec["resources"] = json!({"requests": {"cpu": "10"}});
        let requests = pod(spec, json!([])).autoscaled().unwrap().requests.clone();
        assert_eq!(asked.map(|(name, container)| requests.of(name, container)), [Ok(10_000), Ok(50), Ok(1_000_000)]);
    }

    #[test]
    fn a_change_to_it_wakes_only_its_reader() {
        let [plain, unready] = [json!([]), json!([{"type": "Ready", "status": "False"}])].map(|it| pod(json!({}), it));
        assert!(plain.differs_in(&unready, Parts::AUTOSCALING) && !plain.differs_in(&unready, Parts::WORKLOAD));
    }
}
