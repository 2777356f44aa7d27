//! What a pod costs. Its totals are those of `k8s.io/component-helpers/resource`.

use std::{collections::BTreeMap, ops::Add};

use model::{Encoding, Extension, Pod, Shared};

use super::pod_wire::{Container, ContainerStatus, Metadata, Resources, Spec, WirePod};
use crate::quota::{
    amount::{Amount, ResourceList},
    usage::{Class, Scopes, Usage},
};

/// During a resize, a pod costs the most of what it wants and what it has. With `BY_TOTALS` that is judged for its
/// totals, and otherwise for each container.
#[derive(Debug, PartialEq)]
pub(in crate::quota) struct PodUsage<const BY_TOTALS: bool>(pub(in crate::quota) Shared<Usage>);

impl<const BY_TOTALS: bool> PodUsage<BY_TOTALS> {
    pub(in crate::quota) fn of(pod: &Pod) -> Class {
        Some(pod.extensions.get::<Self>()?.0.clone())
    }
}

impl<const BY_TOTALS: bool> Extension for PodUsage<BY_TOTALS> {
    type Of = Pod;

    fn decode(record: &Pod, encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        let pod: WirePod = model::decode(encoding, bytes).ok()?;
        if record.finished {
            return Some(Self(Usage::new(BTreeMap::new(), pod.scopes()).into()));
        }
        let mut amounts = BTreeMap::from([("pods".to_owned(), Amount::count(1))]);
        for (side, prefix) in [(Side::Requests, "requests"), (Side::Limits, "limits")] {
            let containers = if BY_TOTALS { pod.largest_total(side) } else { pod.add_up(|it| pod.resized(it, side)) };
            let total = pod.total(containers?, side)?;
            amounts.extend(total.into_iter().map(|(name, amount)| (format!("{prefix}.{name}"), amount)));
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
    /// The most that the containers hold at once.
    fn add_up<'a>(&'a self, amounts_of: impl Fn(&'a Container) -> Option<Totals<'a>>) -> Option<Totals<'a>> {
        let (mut total, mut while_starting) = (Totals::new(), Totals::new());
        for container in &self.spec.init_containers {
            let mut amounts = amounts_of(container)?;
            if container.restart_policy == "Always" {
                combine(&mut total, &amounts, Amount::add);
            } else {
                // It runs beside the sidecars that started before it.
                combine(&mut amounts, &total, Amount::add);
                combine(&mut while_starting, &amounts, Amount::max);
            }
        }
        for container in &self.spec.containers {
            combine(&mut total, &amounts_of(container)?, Amount::add);
        }
        combine(&mut total, &while_starting, Amount::max);
        Some(total)
    }

    /// Applies the pod's own resources and its overhead. Admission charges only the spec during a pod-level resize.
    fn total<'a>(&'a self, mut total: Totals<'a>, side: Side) -> Option<Totals<'a>> {
        if let Some(resources) = &self.spec.resources {
            let is_pod_level = |name: &str| matches!(name, "cpu" | "memory") || name.starts_with("hugepages-");
            total.extend(parse(resources.side(side))?.into_iter().filter(|(name, _)| is_pod_level(name)));
        }
        let mut overhead = parse(&self.spec.overhead)?;
        overhead.retain(|name, _| side == Side::Requests || total.get(name).is_some_and(|limit| !limit.is_zero()));
        combine(&mut total, &overhead, Amount::add);
        Some(total)
    }

    fn status_of(&self, container: &Container) -> Option<&ContainerStatus> {
        let mut statuses = self.status.container_statuses.iter().chain(&self.status.init_container_statuses);
        statuses.find(|it| it.name == container.name)
    }

    /// What such a resize wants costs nothing.
    fn is_infeasible(&self) -> bool {
        self.status.conditions.iter().any(|it| it.kind == "PodResizePending" && it.reason == "Infeasible")
    }

    /// The largest of the wanted, the allocated and the actual total. Each falls back on the one before.
    fn largest_total(&self, side: Side) -> Option<Totals<'_>> {
        let (is_infeasible, mut most) = (self.is_infeasible(), Totals::new());
        for stages in 1..=3 {
            let total = self.add_up(|container| {
                let status = self.status_of(container);
                let lists = [
                    Some(container.resources.side(side)).filter(|_| !is_infeasible),
                    status.map(|it| &it.allocated_resources).filter(|_| side == Side::Requests),
                    status.and_then(|it| Some(it.resources.as_ref()?.side(side))),
                ];
                let latest = lists[..stages].iter().flatten().rfind(|it| !it.is_empty());
                latest.map_or(Some(Totals::new()), |list| parse(list))
            });
            combine(&mut most, &total?, Amount::max);
        }
        Some(most)
    }

    /// The most of what a container wants and what it has. A plain init container is never resized.
    fn resized<'a>(&'a self, container: &'a Container, side: Side) -> Option<Totals<'a>> {
        let wanted = parse(container.resources.side(side))?;
        let is_plain_init = container.restart_policy != "Always"
            && self.spec.init_containers.iter().any(|it| it.name == container.name);
        let status = self.status_of(container).filter(|_| !is_plain_init);
        let Some(ContainerStatus { resources: Some(actual), allocated_resources, .. }) = status else {
            return Some(wanted);
        };
        let mut most = if self.is_infeasible() { Totals::new() } else { wanted };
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
