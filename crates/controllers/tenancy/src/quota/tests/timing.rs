//! When figures change, and what they cost in requests.

use simulator::Interception;

use super::*;
use crate::fixtures::FAULTS;

const WIDGETS: &str = "/apis/example.test/v1/namespaces/team/widgets";

/// Does what admission does before it stores an object.
fn charge(cluster: &Cluster, name: &str) {
    let Some(held) = used(cluster, "q")[name].as_str().map(|held| held.parse::<u32>().unwrap()) else { return };
    cluster.patch(&format!("{QUOTAS}/q/status"), json!({"status": {"used": {name: (held + 1).to_string()}}})).unwrap();
}

#[tokio::test(start_paused = true)]
async fn only_what_a_quota_names_is_read_and_a_burst_costs_one_write() {
    let (cluster, network) = running();
    (0..50).for_each(|number| add(&cluster, PODS, &number.to_string(), json!({})));
    seconds(60).await;
    assert!(network.take().iter().all(|request| request.contains("/resourcequotas")));
    add_quota(&cluster, "q", &["pods"], json!({}));
    seconds(60).await;
    assert_eq!(used(&cluster, "q"), json!({"pods": "50"}));
    assert!(network.take().iter().all(|request| request.contains("/resourcequotas") || request.contains("/pods")));

    add(&cluster, "/api/v1/namespaces/other/pods", "p", json!({}));
    for number in 0..50 {
        cluster.delete(&format!("{PODS}/{number}"), json!({})).unwrap();
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    seconds(1).await;
    assert_eq!(used(&cluster, "q"), json!({"pods": "0"}));
    seconds(100).await;
    assert_eq!(network.take().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn what_admission_has_charged_stands_until_the_object_cannot_come() {
    let (cluster, _) = running();
    add_quota(&cluster, "q", &["pods"], json!({}));
    seconds(1).await;
    (0..2).for_each(|_| charge(&cluster, "pods"));
    add(&cluster, PODS, "stored", json!({}));
    seconds(59).await;
    assert_eq!(used(&cluster, "q"), json!({"pods": "2"}));
    seconds(3).await;
    assert_eq!(used(&cluster, "q"), json!({"pods": "1"}));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_stuck_terminating_stops_counting() {
    let (cluster, _) = running();
    add_quota(&cluster, "q", &["pods", "count/pods"], json!({}));
    add(&cluster, PODS, "p", json!({"spec": {"nodeName": "a"}}));
    cluster.delete(&format!("{PODS}/p"), json!({"gracePeriodSeconds": 500})).unwrap();
    seconds(999).await;
    assert_eq!(used(&cluster, "q"), json!({"pods": "1", "count/pods": "1"}));
    seconds(3).await;
    assert_eq!(used(&cluster, "q"), json!({"pods": "0", "count/pods": "1"}));
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_counted_keeps_its_figure_and_delays_no_other() {
    let (cluster, network) = running();
    network.inject("/widgets", Interception::Refuse(503, "ServiceUnavailable"));
    add(&cluster, WIDGETS, "w", json!({}));
    add(&cluster, PODS, "unreadable", json!({"spec": {"containers": [requesting("lots")]}}));
    let old = json!({"count/widgets.example.test": "7", "cpu": "7", "services": "7"});
    let hard = json!({"count/widgets.example.test": "9", "cpu": "9", "secrets": "9"});
    add(&cluster, QUOTAS, "q", json!({"spec": {"hard": hard}, "status": {"used": old}}));
    seconds(3).await;
    let mut expected = json!({"count/widgets.example.test": "7", "cpu": "7", "secrets": "0"});
    assert_eq!(used(&cluster, "q"), expected);
    cluster.add_to_discovery("example.test/v1", "widgets", "Widget", true);
    seconds(40).await;
    // The watch has started, and a release has every figure counted again.
    add(&cluster, "/api/v1/namespaces/team/secrets", "s", json!({}));
    cluster.delete("/api/v1/namespaces/team/secrets/s", json!({})).unwrap();
    seconds(160).await;
    assert_eq!(used(&cluster, "q"), expected);
    network.heal();
    seconds(100).await;
    expected["count/widgets.example.test"] = "1".into();
    assert_eq!(used(&cluster, "q"), expected);
    network.take();
    seconds(100).await;
    assert_eq!(network.take(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_status_that_is_equal_in_value_is_left_alone() {
    let (cluster, _) = running();
    let container = json!({"resources": {"requests": {"memory": "1Ki"}}});
    add(&cluster, PODS, "p", json!({"spec": {"containers": [container]}}));
    let status = json!({"hard": {"memory": "2048"}, "used": {"memory": "1024"}});
    add(&cluster, QUOTAS, "q", json!({"spec": {"hard": {"memory": "2Ki"}}, "status": status}));
    seconds(600).await;
    assert_eq!(cluster.history().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn figures_end_exact_whatever_fails() {
    for seed in 0..12 {
        let (cluster, network, mut random) = (fixtures::cluster(), Network::default(), fastrand::Rng::with_seed(seed));
        cluster.add_to_discovery("example.test/v1", "widgets", "Widget", true);
        let resources = [(PODS, "pods"), (WIDGETS, "count/widgets.example.test")];
        add_quota(&cluster, "q", &resources.map(|it| it.1), json!({}));
        let mut leader = run(&network.context(&cluster, FAULTS, seed));
        for step in 0..60 {
            let ((collection, name), object) = (resources[random.usize(..2)], random.u8(..5));
            match random.u8(..12) {
                0..5 => {
                    charge(&cluster, name);
                    let _ = cluster.create(collection, json!({"metadata": {"name": object.to_string()}}));
                }
                5..9 => drop(cluster.delete(&format!("{collection}/{object}"), json!({}))),
                9 => network.inject("/widgets", Interception::Refuse(503, "ServiceUnavailable")),
                10 => network.heal(),
                _ => {
                    leader.abort();
                    leader = run(&network.context(&cluster, FAULTS, seed + step));
                }
            }
            tokio::time::sleep(Duration::from_millis(random.u64(..4000))).await;
        }
        network.heal();
        seconds(300).await;
        let expected: Value = resources.iter().map(|(it, name)| (*name, cluster.list(it).len().to_string())).collect();
        assert_eq!(used(&cluster, "q"), expected, "seed {seed}");
        leader.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees_with_the_controller() {
    let cluster = fixtures::cluster();
    run(&fixtures::shadow(&cluster));
    run(&fixtures::slow(&cluster));
    add(&cluster, PODS, "p", json!({}));
    add_quota(&cluster, "q", &["pods"], json!({}));
    seconds(30).await;
    cluster.delete(&format!("{PODS}/p"), json!({})).unwrap();
    seconds(600).await;
    fixtures::assert_shadow_agreed("resourcequota");
}
