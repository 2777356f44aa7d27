//! What the API server does to a new pod, as far as it affects placement.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Container, LimitRangeItem, PodAffinityTerm, PodSpec, Toleration};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;

use crate::cluster::Snapshot;

type Amounts = Option<BTreeMap<String, Quantity>>;

const BUILT_IN_PRIORITIES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

/// Fills in the defaults, and gives the reason if the pod would be refused.
pub(super) fn admit(
    spec: &mut PodSpec,
    namespace: &str,
    labels: &BTreeMap<String, String>,
    snapshot: &Snapshot,
) -> Result<Option<String>> {
    snapshot.unread.require(&["limitranges", "priorityclasses"], "the size and priority of its pods")?;
    if spec.runtime_class_name.as_ref().is_some_and(|name| !name.is_empty()) {
        snapshot.unread.require(&["runtimeclasses"], "the overhead and node rules of its pods")?;
    }
    let ranges = snapshot.limit_ranges.iter().filter(|range| range.metadata.namespace.as_deref() == Some(namespace));
    let items = ranges.flat_map(|range| &range.spec).flat_map(|spec| &spec.limits);
    let items: Vec<_> = items.filter(|item| item.type_ == "Container").collect();
    if let Some(resources) = &mut spec.resources {
        let own = spec.containers.iter().filter_map(|container| container.resources.as_ref());
        let named: Vec<_> =
            own.flat_map(|own| own.requests.iter().chain(&own.limits).flat_map(BTreeMap::keys)).collect();
        let mut limits = resources.limits.clone();
        limits.iter_mut().for_each(|limits| limits.retain(|name, _| !named.contains(&name)));
        fill(&mut resources.requests, &limits);
    }
    let mut refusal = None;
    for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
        refusal = refusal.or(size(container, &items)?);
        for port in container.ports.iter_mut().flatten().filter(|_| spec.host_network == Some(true)) {
            port.host_port = Some(port.container_port);
        }
    }
    for condition in ["not-ready", "unreachable"] {
        let (key, operator, effect) = (format!("node.kubernetes.io/{condition}"), "Exists".into(), "NoExecute".into());
        let toleration =
            Toleration { key: Some(key), operator: Some(operator), effect: Some(effect), ..Toleration::default() };
        spec.tolerations.get_or_insert_default().push(toleration);
    }
    merge_label_keys(spec, labels);
    Ok(refusal.or(prioritise(spec, snapshot).err()).or(add_runtime(spec, snapshot).err()))
}

fn fill(amounts: &mut Amounts, defaults: &Amounts) {
    for (name, amount) in defaults.iter().flatten() {
        amounts.get_or_insert_default().entry(name.clone()).or_insert_with(|| amount.clone());
    }
}

fn size(container: &mut Container, ranges: &[&LimitRangeItem]) -> Result<Option<String>> {
    let resources = container.resources.get_or_insert_default();
    fill(&mut resources.requests, &resources.limits);
    for range in ranges {
        [&range.default, &range.max].into_iter().for_each(|defaults| fill(&mut resources.limits, defaults));
        let defaults = [&range.default_request, &range.default, &range.max, &range.min];
        defaults.into_iter().for_each(|defaults| fill(&mut resources.requests, defaults));
    }
    let (requests, limits) = (&resources.requests, &resources.limits);
    let mut bounds = vec![(requests, "request", limits, "limit")];
    for range in ranges {
        bounds.extend([
            (&range.min, "LimitRange minimum", requests, "request"),
            (limits, "limit", &range.max, "LimitRange maximum"),
        ]);
    }
    for (lower, lower_is, upper, upper_is) in bounds {
        for (name, Quantity(low)) in lower.iter().flatten() {
            if let Some(Quantity(high)) = upper.as_ref().and_then(|upper| upper.get(name))
                && low.trim().parse::<model::Quantity>()? > high.trim().parse()?
            {
                return Ok(Some(format!(
                    "container {}: the {name} {lower_is} {low} exceeds the {upper_is} {high}",
                    container.name
                )));
            }
        }
    }
    Ok(None)
}

fn prioritise(spec: &mut PodSpec, snapshot: &Snapshot) -> Result<(), String> {
    let name = spec.priority_class_name.as_deref().filter(|name| !name.is_empty());
    let classes = snapshot.priority_classes.iter().rev();
    let class = match name {
        Some(_) => classes.into_iter().find(|class| class.metadata.name.as_deref() == name),
        None => classes.filter(|class| class.global_default == Some(true)).min_by_key(|class| class.value),
    };
    if let Some(class) = class {
        (spec.priority, spec.preemption_policy) = (class.value.into(), class.preemption_policy.clone());
    } else if let Some(name) = name {
        let built_in = BUILT_IN_PRIORITIES.iter().find(|(known, _)| *known == name);
        spec.priority = Some(built_in.ok_or_else(|| format!("no PriorityClass with name {name} was found"))?.1);
    }
    Ok(())
}

fn add_runtime(spec: &mut PodSpec, snapshot: &Snapshot) -> Result<(), String> {
    let Some(name) = spec.runtime_class_name.as_ref().filter(|name| !name.is_empty()) else { return Ok(()) };
    let class = snapshot.runtime_classes.iter().rfind(|class| class.metadata.name.as_ref() == Some(name));
    let class = class.ok_or_else(|| format!("RuntimeClass {name:?} not found"))?;
    spec.overhead = class.overhead.as_ref().and_then(|overhead| overhead.pod_fixed.clone());
    let scheduling = class.scheduling.clone().unwrap_or_default();
    spec.tolerations.get_or_insert_default().extend(scheduling.tolerations.unwrap_or_default());
    for (key, value) in scheduling.node_selector.unwrap_or_default() {
        if spec.node_selector.get_or_insert_default().insert(key.clone(), value.clone()).is_some_and(|own| own != value)
        {
            return Err(format!("its nodeSelector and RuntimeClass {name:?} disagree on {key}"));
        }
    }
    Ok(())
}

fn merge_label_keys(spec: &mut PodSpec, labels: &BTreeMap<String, String>) {
    let merge = |term: &mut PodAffinityTerm| {
        for (keys, operator) in [(&term.match_label_keys, "In"), (&term.mismatch_label_keys, "NotIn")] {
            for (key, value) in keys.iter().flatten().filter_map(|key| labels.get_key_value(key)) {
                let requirement = LabelSelectorRequirement {
                    key: key.clone(),
                    operator: operator.into(),
                    values: Some(vec![value.clone()]),
                };
                if let Some(selector) = &mut term.label_selector {
                    selector.match_expressions.get_or_insert_default().push(requirement);
                }
            }
        }
    };
    let Some(affinity) = &mut spec.affinity else { return };
    let near = affinity.pod_affinity.iter_mut().map(|near| {
        (
            &mut near.required_during_scheduling_ignored_during_execution,
            &mut near.preferred_during_scheduling_ignored_during_execution,
        )
    });
    let apart = affinity.pod_anti_affinity.iter_mut().map(|apart| {
        (
            &mut apart.required_during_scheduling_ignored_during_execution,
            &mut apart.preferred_during_scheduling_ignored_during_execution,
        )
    });
    for (required, preferred) in near.chain(apart) {
        let preferred = preferred.iter_mut().flatten().map(|weighted| &mut weighted.pod_affinity_term);
        required.iter_mut().flatten().chain(preferred).for_each(merge);
    }
}
