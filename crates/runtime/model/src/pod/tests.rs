use serde_json::{Value, json};

use super::*;

const MI: i64 = 1 << 20;

fn bytes(spec: Value, status: Value) -> Vec<u8> {
    let metadata = json!({"name": "p", "namespace": "team", "labels": {"app": "web", "hash": "1"}});
    json!({"metadata": metadata, "spec": spec, "status": status}).to_string().into_bytes()
}

fn pod(spec: Value, status: Value) -> Pod {
    Pod::decode(Encoding::Json, &bytes(spec, status)).unwrap().record
}

fn cpu(name: &str, amount: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": amount}}})
}

fn sidecar(amount: &str) -> Value {
    json!({"name": "sidecar", "restartPolicy": "Always", "resources": {"requests": {"cpu": amount}}})
}

#[test]
fn a_pod_record_stays_small() {
    // With an Arc's counts and malloc's header, this fills a chunk of 208 bytes.
    assert!(size_of::<Pod>() <= 184, "{}", size_of::<Pod>());
}

#[test]
fn an_init_container_runs_beside_the_sidecars_listed_before_it() {
    let requested = |init| pod(json!({"initContainers": init, "containers": [cpu("app", "1")]}), json!({})).requests;
    assert_eq!(requested(json!([sidecar("1"), cpu("setup", "2500m")])).real.cpu, 3500);
    assert_eq!(requested(json!([cpu("setup", "2500m"), sidecar("1")])).real.cpu, 2500);
    assert_eq!(requested(json!([cpu("setup", "100m"), sidecar("1")])).real.cpu, 2000);
}

#[test]
fn rounding_comes_after_the_sum_and_the_overhead() {
    let spec = json!({"containers": [cpu("a", "400u"), cpu("b", "400u")], "overhead": {"cpu": "200u"}});
    assert_eq!(pod(spec, json!({})).requests.real.cpu, 1);
}

#[test]
fn only_a_missing_request_is_assumed() {
    let requests = pod(json!({"containers": [cpu("a", "0"), {"name": "b"}]}), json!({})).requests;
    assert_eq!((requests.real.cpu, requests.real.memory), (0, 0));
    assert_eq!((requests.assumed_cpu, requests.assumed_memory), (100, 400 * MI));
}

#[test]
fn pod_level_requests_replace_the_containers_except_when_scoring_the_pod() {
    let spec = json!({"containers": [cpu("a", "1"), {"name": "b"}], "resources": {"requests": {"cpu": 3}}});
    let requests = pod(spec, json!({})).requests;
    assert_eq!((requests.real.cpu, requests.assumed_cpu, requests.scored.cpu), (3000, 3000, 1100));
    assert_eq!(requests.assumed_memory, 400 * MI);
}

#[test]
fn a_resize_holds_the_larger_size_unless_it_is_infeasible() {
    let held = |wanted, reason| {
        let status = json!({
            "containerStatuses": [{"name": "a", "resources": {"requests": {"cpu": "2"}}, "allocatedResources": {"cpu": "1"}}],
            "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
        });
        pod(json!({"containers": [cpu("a", wanted)]}), status).requests.real.cpu
    };
    assert_eq!([held("500m", "Deferred"), held("4", "Deferred"), held("4", "Infeasible")], [2000, 4000, 2000]);
}

fn separately(spec: Value, status: Value) -> Shared<Requests> {
    let parts = Parts::DEFAULT | Parts::SEPARATE_TOTALS;
    Pod::decode_parts(Encoding::Json, &bytes(spec, status), parts).unwrap().record.requests
}

fn holding(name: &str, allocated: &str, actual: &str) -> Value {
    json!({"name": name, "allocatedResources": {"cpu": allocated}, "resources": {"requests": {"cpu": actual}}})
}

#[test]
fn a_pod_level_resize_holds_the_largest_size_unless_it_is_infeasible() {
    for (wanted, reason, expected) in [("1", "Deferred", 3000), ("4", "Deferred", 4000), ("4", "Infeasible", 3000)] {
        let spec = json!({"containers": [{"name": "a"}], "resources": {"requests": {"cpu": wanted}}});
        let mut status = holding("", "2", "3");
        status["conditions"] = json!([{"type": "PodResizePending", "status": "True", "reason": reason}]);
        assert_eq!(separately(spec.clone(), status.clone()).real.cpu, expected);
        assert_eq!(pod(spec, status).requests.real.cpu, expected);
    }
}

#[test]
fn separate_totals_do_not_count_twice_what_moves_between_containers() {
    let spec = json!({"containers": [cpu("a", "1"), cpu("b", "3")]});
    let status = json!({"containerStatuses": [holding("a", "3", "3"), holding("b", "1", "1")]});
    assert_eq!(pod(spec.clone(), status.clone()).requests.real.cpu, 6000);
    assert_eq!(separately(spec.clone(), status).real.cpu, 4000);
    assert_eq!(separately(spec.clone(), json!({})), pod(spec, json!({})).requests);
}

#[test]
fn separate_totals_count_init_containers_and_the_kubelets_own_totals() {
    let spec = json!({"initContainers": [cpu("setup", "2")], "containers": [cpu("a", "1")]});
    for (status, expected) in
        [(json!({"initContainerStatuses": [holding("setup", "2", "5")]}), 5000), (holding("", "7", "6"), 7000)]
    {
        assert_eq!(pod(spec.clone(), status.clone()).requests.real.cpu, 2000);
        assert_eq!(separately(spec.clone(), status).real.cpu, expected);
    }
}

#[test]
fn some_fields_need_a_feature_of_the_node() {
    let needed = |spec| pod(spec, json!({})).node_rules.needed_features.clone();
    let restarting = |action| json!({"initContainers": [{"restartPolicyRules": [{"action": action}]}]});
    assert_eq!(needed(restarting("RestartAllContainers")), ["RestartAllContainersOnContainerExits"]);
    assert_eq!(needed(json!({"hostNetwork": true, "hostUsers": false})), ["UserNamespacesHostNetworkSupport"]);
    let mounts = json!([{}, {"bindMountOptions": ["noexec"]}]);
    assert_eq!(needed(json!({"containers": [{"volumeMounts": mounts}]})), ["VolumeBindMountOptions"]);
    for spec in [restarting("Restart"), json!({"hostNetwork": true}), json!({"hostUsers": false})] {
        assert!(needed(spec).is_empty());
    }
}

#[test]
fn an_image_volume_is_an_image_and_no_storage() {
    let volumes = json!([{"name": "a", "image": {"reference": "data"}}, {"name": "b", "ephemeral": {}}]);
    let pod = pod(json!({"volumes": volumes}), json!({}));
    assert_eq!(pod.node_rules.volume_images, ["data:latest"]);
    assert_eq!(pod.volumes.len(), 1);
}

#[test]
fn only_running_containers_hold_host_ports() {
    let ports = |port| json!([{"hostPort": port, "hostIP": "0.0.0.0"}, {"containerPort": 1}]);
    let spec = json!({
        "initContainers": [{"ports": ports(1)}, {"ports": ports(2), "restartPolicy": "Always"}],
        "containers": [{"ports": ports(3)}],
    });
    let expected = [2, 3].map(|port| HostPort { port, protocol: "TCP".into(), ip: None });
    assert_eq!(pod(spec, json!({})).pod_rules.ports, expected);
}

#[test]
fn untagged_images_mean_latest() {
    let containers = ["app", "host:5000/app", "host:5000/app:1", "app@sha256:00"].map(|image| json!({"image": image}));
    let images = &pod(json!({"containers": containers}), json!({})).node_rules.images;
    assert_eq!(*images, ["app:latest", "host:5000/app:latest", "host:5000/app:1", "app@sha256:00"]);
}

#[test]
fn match_label_keys_narrow_a_spread() {
    let constraint = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "matchLabelKeys": ["hash", "absent"]});
    let rules = pod(json!({"topologySpreadConstraints": [constraint]}), json!({})).pod_rules;
    assert_eq!(
        rules.spread[0].selector,
        crate::Selector::of_labels(&[("app", "web"), ("hash", "1")].into_iter().collect())
    );
}

#[test]
fn fields_of_features_we_lack_are_noticed() {
    let unsupported = |spec| pod(spec, json!({})).pending.unwrap().unsupported_field;
    assert_eq!(
        unsupported(json!({"schedulingGroup": {"podGroupName": "g"}})),
        Some("spec.schedulingGroup (gang scheduling)")
    );
    assert!(unsupported(json!({"tolerations": [{"key": "tier", "operator": "Gt", "value": "1"}]})).is_some());
    assert_eq!(unsupported(json!({"tolerations": [{"operator": "Exists"}]})), None);
}

#[test]
fn an_unreadable_pod_still_names_its_node() {
    let broken = bytes(json!({"nodeName": "a", "containers": [cpu("app", "lots")]}), json!({}));
    assert!(Pod::decode(Encoding::Json, &broken).unwrap_err().to_string().contains("\"lots\" is not a quantity"));
    let salvaged = Pod::salvage(Encoding::Json, &broken).unwrap();
    assert!(salvaged.unreadable);
    assert_eq!((salvaged.meta.to_string(), salvaged.node_name), ("team/p".to_owned(), Some("a".into())));
}

#[test]
fn the_search_for_a_shared_port_agrees_with_comparing_every_pair() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random = || {
        let count = rng.usize(..6);
        let port = |_| {
            let (protocol, ip) = (["TCP", "UDP"][rng.usize(..2)], ["", "10.0.0.1", "10.0.0.2", "::1"][rng.usize(..4)]);
            json!({"hostPort": rng.i32(1..4), "protocol": protocol, "hostIP": ip})
        };
        pod(json!({"containers": [{"ports": Vec::from_iter((0..count).map(port))}]}), json!({})).pod_rules
    };
    let mut outcomes = [0; 2];
    for _ in 0..1000 {
        let (a, b) = (random(), random());
        let expected = a.ports.iter().any(|own| b.ports.iter().any(|other| own.conflicts_with(other)));
        assert_eq!(a.shares_a_port_with(&b), expected, "{a:?} {b:?}");
        outcomes[usize::from(expected)] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 200), "{outcomes:?}");
}
