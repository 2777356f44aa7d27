use serde_json::json;
use testbed::objects::{self, Edit};

use super::objects::*;
use super::{json, snapshot};

#[test]
fn bound_pods() {
    let owner = workload("ReplicaSet", "web", 1);
    let waiting = |name, reason| json!([{"name": name, "state": {"waiting": {"reason": reason}}}]);
    let statuses = json!({
        "phase": "Pending",
        "initContainerStatuses": waiting("setup", "ErrImagePull"),
        "containerStatuses": waiting("app", "PodInitializing"),
    });
    let init = status(pending("init", &owner).on_node("a"), statuses);
    let evicted = json!({"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory."});
    let pods = vec![
        warning(&init, "Failed", "pull access denied", JUST_NOW),
        init,
        crashing("etcd-a", &owner).annotation("kubernetes.io/config.mirror", "1"),
        status(pending("evicted", &owner).on_node("a"), evicted),
    ];
    let dump = [nodes(), pods].concat();
    snapshot("pods", &dump, &["pod init", "po/etcd-a", "pod evicted"]);
    let answer = json(&dump, "pod etcd-a");
    assert_eq!((&answer["static"], objects::items(&answer["nodes"]).len()), (&json!(true), 1));
    assert_eq!(answer["status"][0]["reason"], "CrashLoopBackOff");
}

#[test]
fn a_pod_is_counted_by_the_release_of_nodes_that_come_after_it() {
    let container = |name, cpu| objects::container(name, json!({"cpu": cpu}));
    let running = |name, cpu| json!({"name": name, "resources": {"requests": {"cpu": cpu}}});
    let swapping = stored(objects::pod("swapping")).spec(json!({"containers": [container("x", 1), container("y", 2)]}));
    let swapping = status(swapping.on_node("a"), json!({"containerStatuses": [running("x", 2), running("y", 1)]}));
    let fits = |version: &str| {
        let node = status(objects::node("a"), json!({"nodeInfo": {"kubeletVersion": version}}));
        json(&[swapping.clone(), stored(objects::pod("new")), node], "pod new")["fits"].clone()
    };
    assert_eq!([fits("v1.36.0"), fits("v1.37.0")], [false, true]);
}
