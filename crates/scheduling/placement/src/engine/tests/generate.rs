//! Random nodes, pods and profiles, drawn from few values so that they collide often.

use std::sync::Arc;

use fastrand::Rng;
use model::{Node, NodeSelector, NodeTerm, Pod, PreferredNodeTerm, Requirement, Selector, SpreadConstraint};
use serde_json::{Value, json};

use super::objects::{HOST, PREFERRED, REQUIRED, ZONE, metadata, record};
use crate::{DefaultSpread, Plugin, Profile, ScoringStrategy};

pub(super) const NAMESPACES: [&str; 2] = ["default", "other"];
pub(super) const APPS: [&str; 3] = ["a", "b", "c"];

const FEATURES: [&str; 2] = ["RestartAllContainersOnContainerExits", "UserNamespacesHostNetworkSupport"];

type Generator = fn(&mut Rng) -> Value;

pub(super) fn one_of<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

pub(super) fn chance(random: &mut Rng, percent: u8) -> bool {
    random.u8(..100) < percent
}

pub(super) fn node(r: &mut Rng, name: &str) -> Arc<Node> {
    let mut labels = json!({HOST: name, "disk": one_of(r, &["ssd", "hdd"]), "generation": r.u8(1..5).to_string()});
    if chance(r, 85) {
        labels[ZONE] = one_of(r, &["x", "x", "y", "y", "z", ""]).into();
    }
    let taints: Vec<_> = (["spot", "gpu"].iter())
        .filter_map(|key| {
            let effect = one_of(r, &["NoSchedule", "NoExecute", "PreferNoSchedule"]);
            chance(r, 8).then(|| json!({"key": key, "value": "yes", "effect": effect}))
        })
        .collect();
    let image = |n: i64| {
        let bytes = n * one_of(r, &[400_000_000, 400_000_000, 300_000_000]);
        chance(r, 30).then(|| json!({"names": [format!("image:{n}")], "sizeBytes": bytes}))
    };
    let images: Vec<_> = (1..3).filter_map(image).collect();
    let allocatable = json!({
        "cpu": one_of(r, &["2", "3500m", "4", "8"]),
        "memory": one_of(r, &["4Gi", "15.5Gi", "15.5Gi", "50E"]),
        "pods": one_of(r, &["3", "110", "110"]),
        "example.test/widget": one_of(r, &["0", "0", "2"]),
    });
    let features: Vec<_> = FEATURES.into_iter().filter(|_| chance(r, 60)).collect();
    record(&json!({
        "metadata": {"name": name, "uid": name, "labels": labels},
        "spec": {"taints": taints, "unschedulable": chance(r, 5)},
        "status": {"allocatable": allocatable, "images": images, "declaredFeatures": features},
    }))
}

fn app_selector(r: &mut Rng) -> Value {
    match r.u8(..10) {
        0 => json!({}),
        1 => json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": [one_of(r, &APPS)]}]}),
        2 => json!({"matchLabels": {"index": "0"}}),
        _ => json!({"matchLabels": {"app": one_of(r, &APPS)}}),
    }
}

fn pod_term(r: &mut Rng) -> Value {
    let mut term = json!({"labelSelector": app_selector(r), "topologyKey": one_of(r, &[HOST, ZONE])});
    match r.u8(..6) {
        0 => term["namespaceSelector"] = json!({}),
        1 => term["namespaceSelector"] = json!({"matchLabels": {"team": "red"}}),
        2 => term["namespaces"] = json!(["other"]),
        _ => {}
    }
    term
}

fn node_term(r: &mut Rng) -> Value {
    let (list, key, operators, value) = match r.u8(..4) {
        0 => ("matchExpressions", "disk", ["In", "NotIn"], "ssd".to_owned()),
        1 => ("matchExpressions", "generation", ["Gt", "Lt"], "2".to_owned()),
        2 => ("matchExpressions", ZONE, ["Exists", "DoesNotExist"], String::new()),
        _ => ("matchFields", "metadata.name", ["In", "NotIn"], format!("n{}", r.u8(..5))),
    };
    json!({list: [{"key": key, "operator": one_of(r, &operators), "values": [value]}]})
}

fn several(r: &mut Rng, item: Generator) -> Value {
    (0..r.u8(1..3)).map(|_| item(r)).collect()
}

fn spread(r: &mut Rng) -> Value {
    json!({
        "topologyKey": one_of(r, &[HOST, ZONE]),
        "labelSelector": app_selector(r),
        "maxSkew": r.u8(1..3),
        "minDomains": one_of(r, &[1, 1, 1, 3]),
        "whenUnsatisfiable": one_of(r, &["DoNotSchedule", "ScheduleAnyway"]),
        "nodeAffinityPolicy": one_of(r, &["Honor", "Ignore"]),
        "nodeTaintsPolicy": one_of(r, &["Honor", "Ignore"]),
    })
}

/// Each kind of rule appears in about `richness` percent of pods.
pub(super) fn pod(r: &mut Rng, richness: u8) -> Arc<Pod> {
    let mut container = json!({"image": format!("image:{}", r.u8(1..4))});
    for (resource, percent, amounts) in [
        ("cpu", 90, ["100m", "500m", "1", "2500m"]),
        ("memory", 80, ["64Mi", "1e9", "3Gi", "4E"]),
        ("example.test/widget", 10, ["1", "1", "2", "3"]),
    ] {
        if chance(r, percent) {
            container["resources"]["requests"][resource] = one_of(r, &amounts).into();
        }
    }
    if chance(r, richness) {
        let (protocol, ip) = (one_of(r, &["TCP", "TCP", "UDP"]), one_of(r, &["", "127.0.0.1", "127.0.0.2"]));
        container["ports"] = json!([{"hostPort": 80, "protocol": protocol, "hostIP": ip}]);
    }
    if chance(r, richness) {
        container["restartPolicyRules"] = json!([{"action": "RestartAllContainers"}]);
    }
    let mut spec = json!({
        "hostNetwork": true,
        "containers": [container],
        "priority": one_of(r, &[-5, 0, 0, 0, 10, 100]),
        "preemptionPolicy": if chance(r, 10) { "Never" } else { "PreemptLowerPriority" },
    });
    let rules: [(&[&str], Generator); 11] = [
        (&["hostUsers"], |r| r.bool().into()),
        (&["volumes"], |r| json!([{"name": "model", "image": {"reference": format!("image:{}", r.u8(1..4))}}])),
        (&["tolerations"], |r| json!([{"key": one_of(r, &["spot", "gpu", ""]), "operator": "Exists"}])),
        (&["nodeSelector"], |_| json!({"disk": "ssd"})),
        (&["topologySpreadConstraints"], |r| several(r, spread)),
        (&["affinity", "nodeAffinity", REQUIRED], |r| json!({"nodeSelectorTerms": several(r, node_term)})),
        (&["affinity", "nodeAffinity", PREFERRED], |r| {
            several(r, |r| json!({"weight": r.u8(1..=100), "preference": node_term(r)}))
        }),
        (&["affinity", "podAffinity", REQUIRED], |r| several(r, pod_term)),
        (&["affinity", "podAntiAffinity", REQUIRED], |r| several(r, pod_term)),
        (
            &["affinity", "podAffinity", PREFERRED],
            |r| json!([{"weight": r.u8(1..=100), "podAffinityTerm": pod_term(r)}]),
        ),
        (
            &["affinity", "podAntiAffinity", PREFERRED],
            |r| json!([{"weight": r.u8(1..=100), "podAffinityTerm": pod_term(r)}]),
        ),
    ];
    for (path, rule) in rules {
        if chance(r, richness) {
            *path.iter().fold(&mut spec, |value, key| &mut value[*key]) = rule(r);
        }
    }
    let mut metadata = metadata(one_of(r, &NAMESPACES), "");
    metadata["labels"] = json!({"app": one_of(r, &APPS), "index": r.u8(..2).to_string()});
    record(&json!({"metadata": metadata, "spec": spec}))
}

pub(super) fn profile(r: &mut Rng) -> Profile {
    let mut profile = Profile::default();
    if chance(r, 50) {
        return profile;
    }
    let shape = ScoringStrategy::RequestedToCapacityRatio(vec![(10, 0), (60, 10), (90, 3)]);
    profile.fit.strategy = one_of(r, &[ScoringStrategy::LeastAllocated, ScoringStrategy::MostAllocated, shape]);
    profile.fit.resources = vec![("cpu".into(), 3), ("memory".into(), 1), ("example.test/widget".into(), 2)];
    profile.balanced_resources.push("example.test/widget".into());
    profile.score.iter_mut().for_each(|(_, weight)| *weight = r.i32(1..5));
    profile.storage_shape = vec![(20, 1), (70, 10)];
    profile.hard_pod_affinity_weight = r.i32(0..50);
    profile.ignore_preferred_terms_of_existing_pods = r.bool();
    let on = |key: &str, value: &str| NodeTerm {
        labels: vec![Requirement::equals(&key.into(), &value.into())],
        names: vec![],
    };
    match r.u8(..8) {
        0 => profile.fit.ignored_resource_groups.push("example.test".into()),
        1 => profile.added_required_affinity = Some(NodeSelector { terms: vec![on("disk", "ssd"), on(ZONE, "x")] }),
        2 => profile.added_preferred_affinity.push(PreferredNodeTerm { weight: 30, term: on(ZONE, "y") }),
        3 => profile.post_filter.retain(|plugin| *plugin != Plugin::DefaultPreemption),
        4 | 5 => {
            profile.default_spread = DefaultSpread::List(vec![SpreadConstraint {
                topology_key: ZONE.into(),
                max_skew: 1,
                required: r.bool(),
                selector: Selector::Nothing,
                min_domains: 1,
                honors_node_affinity: true,
                honors_taints: false,
            }]);
        }
        _ => {}
    }
    profile
}
