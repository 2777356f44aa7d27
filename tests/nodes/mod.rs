//! What the simulator cannot show: protobuf, validation, admission and the stock roles.

use serde_json::{Value, json};
use testbed::{
    ControlPlane, Process,
    objects::{self, Edit, condition, items},
    paths,
};

use crate::support::run;

scenarios! {
    a_silent_node_is_emptied,
    nodes_get_ranges_of_both_families,
    pods_that_no_kubelet_has_are_collected,
}

fn start(plane: &ControlPlane, controllers: &str, flags: &[&str]) -> Process {
    run(controllers, &plane.kubeconfig_flag(), &[flags, &["--use-service-account-credentials"]].concat())
}

fn held_pod(name: &str, node: &str) -> Value {
    objects::pod(name).on_node(node).finalizers(&["example.test/hold"])
}

async fn a_silent_node_is_emptied(plane: &ControlPlane) {
    let (api, pod) = (plane.api(), paths::pod("default", "p"));
    api.create_all(paths::NODES, ["alive", "silent"].map(objects::node)).await;
    api.create(&paths::leases("kube-node-lease"), objects::object("coordination.k8s.io/v1", "Lease", "alive")).await;
    let tolerations = json!([{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}]);
    api.create(&paths::pods("default"), held_pod("p", "silent").spec(json!({"tolerations": tolerations}))).await;
    api.patch_status(&pod, json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})).await;
    let flags = ["--node-monitor-period=1s", "--node-monitor-grace-period=6s"];
    let _controllers = start(plane, "nodelifecycle,taint-eviction-controller", &flags);

    let renew = async {
        for microsecond in 0.. {
            let spec = json!({"renewTime": format!("2020-01-01T00:00:00.{microsecond:06}Z")});
            api.patch(&paths::lease("kube-node-lease", "alive"), json!({"spec": spec})).await;
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        }
    };
    let is_emptied = |it: &Value| objects::is_deleting(it) && condition(it, "Ready")["status"] == "False";
    let evicted = tokio::select! {
        () = renew => unreachable!(),
        pod = api.until(&pod, "is unready and evicted", is_emptied) => pod,
    };
    assert_eq!(condition(&evicted, "DisruptionTarget")["reason"], "DeletionByTaintManager");
    let (alive, silent) = (api.get(&paths::node("alive")).await, api.get(&paths::node("silent")).await);
    assert!(condition(&alive, "Ready")["status"] == "True" && items(&alive["spec"]["taints"]).is_empty(), "{alive}");
    assert_eq!(condition(&silent, "Ready")["reason"], "NodeStatusUnknown");
}

async fn nodes_get_ranges_of_both_families(plane: &ControlPlane) {
    let api = plane.api();
    api.create(paths::NODES, objects::node("old").spec(json!({"podCIDRs": ["fd00::/64", "10.8.0.0/24"]}))).await;
    api.create(paths::NODES, objects::node("new")).await;
    let _controller = start(plane, "nodeipam", &["--allocate-node-cidrs", "--cluster-cidr=fd00::/63,10.8.0.0/23"]);
    let node = api.until(&paths::node("new"), "has ranges", |it| it["spec"]["podCIDRs"].is_array()).await;
    assert_eq!(node["spec"]["podCIDRs"], json!(["fd00:0:0:1::/64", "10.8.1.0/24"]));
}

async fn pods_that_no_kubelet_has_are_collected(plane: &ControlPlane) {
    let (api, pod) = (plane.api(), paths::pod("default", "p"));
    let taint = json!({"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"});
    api.create(paths::NODES, objects::node("fenced").spec(json!({"taints": [taint]}))).await;
    api.patch_status(&paths::node("fenced"), json!({"conditions": [{"type": "Ready", "status": "Unknown"}]})).await;
    api.create(&paths::pods("default"), held_pod("p", "fenced")).await;
    api.delete_with(&pod, json!({"gracePeriodSeconds": 600})).await;
    let _controller = start(plane, "podgc", &[]);
    let pod = api.until(&pod, "has no grace left", |it| it["metadata"]["deletionGracePeriodSeconds"] == 0).await;
    assert_eq!(pod["status"]["phase"], "Failed");
}
