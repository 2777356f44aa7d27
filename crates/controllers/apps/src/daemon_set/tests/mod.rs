//! The controller on the simulated cluster.

mod histories;

use std::{collections::BTreeSet, time::Duration};

use model::{Encoding, Node, Record};
use serde_json::{Value, json};
use simulator::Faults;
use tokio::time::sleep;

use super::{Basis, Coverage, DaemonSet, Placement, Rules};
use crate::history::testing::*;

/// A set on this many nodes, named from `n0` up, whose leader has just started.
fn start(nodes: usize, spec: Value) -> Rig {
    let mut rig = Rig::new("daemonsets", spec);
    (0..nodes).for_each(|number| rig.add_node(&format!("n{number}")));
    rig.lead(Faults::default(), 0);
    rig
}

fn rolling(limit: &str, value: impl Into<Value>) -> Value {
    json!({"updateStrategy": {"rollingUpdate": {limit: value.into()}}})
}

fn taint(rig: &Rig, node: &str, key: &str, effect: &str) {
    let _ =
        rig.cluster.patch(&format!("{NODES}/{node}"), json!({"spec": {"taints": [{"key": key, "effect": effect}]}}));
}

fn hosts(rig: &Rig) -> Vec<String> {
    let mut hosts: Vec<_> = rig.cluster.list(PODS).iter().map(|pod| node(pod).to_owned()).collect();
    hosts.sort();
    hosts
}

/// The fewest nodes with a healthy pod since all of them had one, and the most pods that were not terminating.
fn extremes(rig: &Rig, nodes: usize) -> (usize, usize) {
    let (mut fewest, mut most) = (None, 0);
    rig.replay(|pods, _, _| {
        let covered = pods.values().filter(|pod| is_healthy(pod)).map(|pod| node(pod)).collect::<BTreeSet<_>>().len();
        fewest = fewest.map(|fewest| covered.min(fewest)).or((covered == nodes).then_some(nodes));
        most = most.max(pods.values().filter(|pod| !is_terminating(pod)).count());
    });
    (fewest.unwrap(), most)
}

#[tokio::test(start_paused = true)]
async fn pods_follow_the_nodes_labels_and_taints() {
    let term = json!({"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    let limited = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5});
    let rig = start(6, json!({"template": {"spec": {"affinity": affinity, "tolerations": [limited]}}}));
    taint(&rig, "n0", "node.kubernetes.io/unschedulable", "NoSchedule");
    taint(&rig, "n5", "node.kubernetes.io/network-unavailable", "NoSchedule");
    sleep(Duration::from_secs(60)).await;
    assert_eq!(hosts(&rig), ["n0", "n1", "n2", "n3", "n4"], "an unbound pod counts for its node");
    let spec = rig.cluster.list(PODS)[0]["spec"].take();
    assert!(spec["tolerations"][0]["tolerationSeconds"].is_null() && spec["tolerations"][6].is_null(), "{spec}");
    assert!(spec["fromTheFuture"][0] == 1 && !spec.to_string().contains("skip"), "{spec}");

    rig.cluster.delete(&format!("{NODES}/n4"), Value::Null).unwrap();
    rig.run(5).await;
    taint(&rig, "n1", "busy", "NoSchedule");
    taint(&rig, "n2", "busy", "NoExecute");
    taint(&rig, "n5", "busy", "PreferNoSchedule");
    rig.cluster.patch(&format!("{NODES}/n3"), json!({"metadata": {"labels": {"skip": ""}}})).unwrap();
    rig.run(5).await;
    assert_eq!(hosts(&rig), ["n0", "n1", "n5"]);
    assert_eq!(rig.status(["desiredNumberScheduled", "numberAvailable", "numberMisscheduled"]), [2, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn rules_that_cannot_be_read_delete_no_pod() {
    let rig = start(1, json!({}));
    rig.run(5).await;
    rig.edit(json!({"template": {"spec": {"tolerations": [{"key": "load", "operator": "Lt", "value": "9"}]}}}));
    taint(&rig, "n0", "load", "NoExecute");
    rig.run(20).await;
    assert_eq!(hosts(&rig), ["n0"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_loses_its_labels_is_released_and_one_that_loses_its_node_is_not_made_again() {
    let rig = start(1, json!({}));
    sleep(Duration::from_secs(5)).await;
    let path = format!("{PODS}/{}", rig.names(PODS)[0]);
    rig.cluster.patch(&path, json!({"metadata": {"labels": {"app": "stray"}}})).unwrap();
    sleep(Duration::from_secs(5)).await;
    assert!(rig.cluster.get(&path).unwrap()["metadata"]["ownerReferences"].is_null());
    let changes = json!({"metadata": {"annotations": {"x": ""}}, "spec": {"affinity": null}});
    rig.cluster.patch(&format!("{PODS}/{}", rig.names(PODS)[1]), changes).unwrap();
    rig.edit(json!({"minReadySeconds": 1}));
    sleep(Duration::from_secs(60)).await;
    assert_eq!(rig.created("pods").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn both_percentages_round_up_and_availability_comes_with_time() {
    for (limit, expected) in [("maxUnavailable", (3, 5)), ("maxSurge", (5, 7))] {
        let rig = start(5, rolling(limit, "21%"));
        rig.edit(json!({"minReadySeconds": 100}));
        rig.run(100).await;
        assert_eq!(rig.status(["numberReady", "numberAvailable"]), [5, 0]);
        rig.run(5).await;
        rig.set_image("2");
        rig.run(150).await;
        assert_eq!(rig.images().iter().filter(|image| *image == "2").count(), 4, "{limit}");
        rig.run(200).await;
        assert_eq!(rig.status(["updatedNumberScheduled", "numberAvailable"]), [5, 5], "{limit}");
        assert_eq!(extremes(&rig, 5), expected, "{limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_rollout_stops_and_goes_on_when_it_is_mended() {
    for limit in ["maxUnavailable", "maxSurge"] {
        let rig = start(3, rolling(limit, 1));
        for image in ["1", "unready", "2"] {
            rig.set_image(image);
            rig.run(30).await;
        }
        assert_eq!(rig.images(), ["2"; 3], "{limit}");
        assert_eq!(rig.created("pods").len(), 7, "{limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn on_delete_and_a_matching_template_generation_replace_no_pod() {
    let rig = start(2, json!({}));
    let annotations = json!({"deprecated.daemonset.template.generation": "4"});
    rig.cluster.patch(&rig.path(), json!({"metadata": {"annotations": annotations}})).unwrap();
    rig.run(5).await;
    let relabeled = json!({"metadata": {"labels": {"controller-revision-hash": "other"}}});
    rig.cluster.patch(&format!("{PODS}/{}", rig.names(PODS)[0]), relabeled).unwrap();
    rig.run(10).await;
    assert_eq!(rig.status(["updatedNumberScheduled"]), [2]);

    rig.edit(json!({"updateStrategy": {"type": "OnDelete"}}));
    rig.set_image("2");
    rig.cluster.patch(&rig.path(), json!({"metadata": {"annotations": null}})).unwrap();
    rig.run(10).await;
    assert_eq!((rig.status(["updatedNumberScheduled"]), rig.created("pods").len()), ([0.into()], 2));
}

/// kubernetes/kubernetes#124388.
#[tokio::test(start_paused = true)]
async fn failed_pods_back_off_with_surge_as_without() {
    for (limit, first_image) in [("maxUnavailable", "failing"), ("maxSurge", "failing"), ("maxSurge", "1")] {
        let rig = start(1, rolling(limit, 1));
        rig.set_image(first_image);
        rig.run(5).await;
        rig.set_image("failing");
        rig.run(600).await;
        let failed = rig.created("pods").iter().filter(|pod| image(pod) == "failing").count();
        assert_eq!(failed, 11, "{limit} from {first_image}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_that_leaves_a_node_as_eligible_as_it_was_gives_no_work() {
    let rig = Rig::new("daemonsets", json!({"template": {"spec": {"nodeSelector": {"gpu": "yes"}}}}));
    let set = rig.cluster.get(&rig.path()).unwrap().to_string();
    let set = DaemonSet::decode(Encoding::Json, set.as_bytes()).unwrap().record;
    let basis = Basis::from(&Rules { set: &set, hash: "", now: rig.cluster.now() });
    let mut coverage = Coverage::new(basis, Placement::of(&set).unwrap(), Default::default());
    let [plain, gpu, relabeled] = [&[][..], &["gpu"], &["gpu", "other"]]
        .map(|labels| Node { labels: labels.iter().map(|key| (*key, "yes")).collect(), ..Node::default() });
    let changes = [(None, &plain), (Some(&gpu), &relabeled), (Some(&plain), &gpu)];
    assert_eq!(changes.map(|(old, new)| coverage.node_changed(&new.name, old, Some(new))), [false, false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_ready_pods_takes_few_status_writes() {
    let rig = start(300, json!({}));
    sleep(Duration::from_secs(5)).await;
    let before = rig.cluster.history().len();
    for pod in rig.cluster.list(PODS) {
        rig.start_pod(&pod);
        sleep(Duration::from_millis(10)).await;
    }
    sleep(Duration::from_secs(1)).await;
    assert_eq!(rig.status(["numberAvailable"]), [300]);
    assert_eq!(rig.cluster.history().len() - before - 300, 11);
}
