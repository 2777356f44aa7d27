//! What a pod costs. Its totals are those of `k8s.io/component-helpers/resource`.

use std::collections::BTreeMap;

use model::{Encoding, Extension, Pod, Shared, Time, nullable};

use crate::quota::{
    amount::{Amount, ResourceList},
    usage::{Scopes, Usage},
};

#[derive(Debug, PartialEq)]
pub(in crate::quota) struct PodUsage(pub(in crate::quota) Shared<Usage>);

model::messages! {
    struct WirePod {
        #[prost(message, required, tag = "1")] metadata: Metadata,
        #[prost(message, required, tag = "2")] spec: Spec,
        #[prost(message, required, tag = "3")] status: Status,
    }

    struct Metadata {
        #[prost(message, optional, tag = "9")] deletion_timestamp: Option<Time>,
        #[prost(int64, optional, tag = "10")] deletion_grace_period_seconds: Option<i64>,
    }

    struct Spec {
        #[prost(message, repeated, tag = "2")] #[serde(deserialize_with = "nullable")] containers: Vec<Container>,
        #[prost(int64, optional, tag = "5")] active_deadline_seconds: Option<i64>,
        #[prost(message, required, tag = "18")] affinity: Affinity,
        #[prost(message, repeated, tag = "20")] init_containers: Vec<Container>,
        #[prost(string, tag = "24")] priority_class_name: String,
        #[prost(btree_map = "string, message", tag = "32")] overhead: ResourceList,
        #[prost(message, optional, tag = "40")] resources: Option<Resources>,
    }

    struct Container {
        #[prost(string, tag = "1")] name: String,
        #[prost(message, required, tag = "8")] resources: Resources,
        #[prost(string, tag = "24")] restart_policy: String,
    }

    struct Resources {
        #[prost(btree_map = "string, message", tag = "1")] limits: ResourceList,
        #[prost(btree_map = "string, message", tag = "2")] requests: ResourceList,
    }

    struct Affinity {
        #[prost(message, required, tag = "2")] pod_affinity: Terms,
        #[prost(message, required, tag = "3")] pod_anti_affinity: Terms,
    }

    struct Terms {
        #[prost(message, repeated, tag = "1")]
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Vec<Term>,
        #[prost(message, repeated, tag = "2")]
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: Vec<WeightedTerm>,
    }

    struct WeightedTerm {
        #[prost(message, required, tag = "2")] pod_affinity_term: Term,
    }

    struct Term {
        #[prost(string, repeated, tag = "2")] namespaces: Vec<String>,
        #[prost(message, optional, tag = "4")] namespace_selector: Option<Present>,
    }

    struct Present {}

    struct Status {
        #[prost(message, repeated, tag = "2")] conditions: Vec<Condition>,
        #[prost(message, repeated, tag = "8")] container_statuses: Vec<ContainerStatus>,
        #[prost(string, tag = "9")] qos_class: String,
        #[prost(message, repeated, tag = "10")] init_container_statuses: Vec<ContainerStatus>,
    }

    struct Condition {
        #[prost(string, tag = "1")] #[serde(rename = "type")] kind: String,
        #[prost(string, tag = "5")] reason: String,
    }

    struct ContainerStatus {
        #[prost(string, tag = "1")] name: String,
        #[prost(btree_map = "string, message", tag = "10")] allocated_resources: ResourceList,
        #[prost(message, optional, tag = "11")] resources: Option<Resources>,
    }
}

impl Extension for PodUsage {
    type Of = Pod;

    fn decode(record: &Pod, encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        let pod: WirePod = model::decode(encoding, bytes).ok()?;
        if record.finished {
            return Some(Self(Usage::new(BTreeMap::new(), pod.scopes()).into()));
        }
        let mut amounts = BTreeMap::from([("pods".to_owned(), Amount::count(1))]);
        for (side, prefix) in [(Side::Requests, "requests"), (Side::Limits, "limits")] {
            amounts.extend(pod.total(side)?.into_iter().map(|(name, amount)| (format!("{prefix}.{name}"), amount)));
        }
        let mut usage = Usage::new(amounts, pod.scopes());
        // The timestamp has the grace period in it already, but admission adds it again.
        let Metadata { deletion_timestamp, deletion_grace_period_seconds: grace } = pod.metadata;
        usage.ends_at = deletion_timestamp.zip(grace).map(|(time, grace)| time.seconds.saturating_add(grace));
        Some(Self(usage.into()))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Requests,
    Limits,
}

type Totals<'a> = BTreeMap<&'a str, Amount>;

fn parse(list: &ResourceList) -> Option<Totals<'_>> {
    list.iter().map(|(name, quantity)| Some((name.as_str(), quantity.parse()?))).collect()
}

fn combine<'a>(totals: &mut Totals<'a>, more: &Totals<'a>, how: fn(Amount, Amount) -> Amount) {
    for (name, amount) in more {
        totals.entry(name).and_modify(|total| *total = how(*total, *amount)).or_insert(*amount);
    }
}

impl Resources {
    fn side(&self, side: Side) -> &ResourceList {
        if side == Side::Requests { &self.requests } else { &self.limits }
    }
}

impl WirePod {
    fn total(&self, side: Side) -> Option<Totals<'_>> {
        let add = |a, b| a + b;
        let (mut total, mut while_starting) = (Totals::new(), Totals::new());
        for container in &self.spec.init_containers {
            if container.restart_policy == "Always" {
                combine(&mut total, &self.resized(container, side)?, add);
            } else {
                // It runs beside the sidecars that started before it.
                let mut running = parse(container.resources.side(side))?;
                combine(&mut running, &total, add);
                combine(&mut while_starting, &running, Amount::max);
            }
        }
        for container in &self.spec.containers {
            combine(&mut total, &self.resized(container, side)?, add);
        }
        combine(&mut total, &while_starting, Amount::max);
        if let Some(resources) = &self.spec.resources {
            let is_pod_level = |name: &str| matches!(name, "cpu" | "memory") || name.starts_with("hugepages-");
            total.extend(parse(resources.side(side))?.into_iter().filter(|(name, _)| is_pod_level(name)));
        }
        let mut overhead = parse(&self.spec.overhead)?;
        overhead.retain(|name, _| side == Side::Requests || total.get(name).is_some_and(|limit| !limit.is_zero()));
        combine(&mut total, &overhead, add);
        Some(total)
    }

    /// During a resize, the most of what a container wants and what it has. A resize that is infeasible costs nothing.
    fn resized<'a>(&'a self, container: &'a Container, side: Side) -> Option<Totals<'a>> {
        let Status { conditions, container_statuses, init_container_statuses, .. } = &self.status;
        let wanted = parse(container.resources.side(side))?;
        let status = container_statuses.iter().chain(init_container_statuses).find(|it| it.name == container.name);
        let Some(ContainerStatus { resources: Some(actual), allocated_resources, .. }) = status else {
            return Some(wanted);
        };
        let is_infeasible = conditions.iter().any(|it| it.kind == "PodResizePending" && it.reason == "Infeasible");
        let mut most = if is_infeasible { Totals::new() } else { wanted };
        combine(&mut most, &parse(actual.side(side))?, Amount::max);
        if side == Side::Requests {
            combine(&mut most, &parse(allocated_resources)?, Amount::max);
        }
        Some(most)
    }

    fn scopes(&self) -> Scopes {
        let Spec { affinity, active_deadline_seconds, priority_class_name, .. } = &self.spec;
        let mut terms = [&affinity.pod_affinity, &affinity.pod_anti_affinity]
            .into_iter()
            .flat_map(|terms| terms.required.iter().chain(terms.preferred.iter().map(|it| &it.pod_affinity_term)));
        Scopes::Pod {
            has_deadline: active_deadline_seconds.is_some_and(|seconds| seconds >= 0),
            is_best_effort: self.is_best_effort(),
            has_cross_namespace_affinity: terms.any(|it| !it.namespaces.is_empty() || it.namespace_selector.is_some()),
            priority_class: (!priority_class_name.is_empty()).then(|| priority_class_name.into()),
        }
    }

    fn is_best_effort(&self) -> bool {
        let asks = |resources: &Resources| {
            let lists = [&resources.requests, &resources.limits].into_iter();
            lists
                .flat_map(|it| [it.get("cpu"), it.get("memory")])
                .flatten()
                .any(|it| it.parse().is_some_and(|it| !it.is_zero()))
        };
        match (self.status.qos_class.as_str(), &self.spec.resources) {
            ("", Some(resources)) => !asks(resources),
            ("", None) => !self.spec.containers.iter().chain(&self.spec.init_containers).any(|it| asks(&it.resources)),
            (class, _) => class == "BestEffort",
        }
    }
}
