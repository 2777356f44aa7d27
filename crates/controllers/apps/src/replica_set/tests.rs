//! The controller on the simulated cluster.

use std::time::Duration;

use controller::Context;
use jiff::SignedDuration;
use model::ReplicaSet;
use serde_json::{Value, json};
use simulator::{Cluster, Faults};
use tokio::{task::JoinHandle, time::sleep};

const PODS: &str = "/api/v1/namespaces/default/pods";
const SETS: &str = "/apis/apps/v1/namespaces/default/replicasets";
const WEB: &str = "/apis/apps/v1/namespaces/default/replicasets/web";
const A_WHILE: Duration = Duration::from_secs(60);

fn cluster() -> Cluster {
    Cluster::new("2030-01-01T00:00:00Z".parse().unwrap())
}

fn start(cluster: &Cluster, faults: Faults, seed: u64) -> JoinHandle<anyhow::Result<()>> {
    tokio::spawn(super::start::<ReplicaSet>(&Context::new(cluster.faulty_client(faults, seed)), 5, true))
}

fn set(app: &str, replicas: i32) -> Value {
    let template = json!({"metadata": {"labels": {"app": app, "tier": "a"}}, "spec": {"fromTheFuture": [1]}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": app}}, "template": template});
    json!({"metadata": {"name": app}, "spec": spec})
}

fn add_pod(cluster: &Cluster, name: &str, metadata: Value, spec: Value, status: Value) {
    let pod = json!({"metadata": {"name": name, "labels": {"app": "web"}}, "spec": spec, "status": status});
    cluster.create(PODS, pod).unwrap();
    cluster.patch(&format!("{PODS}/{name}"), json!({"metadata": metadata})).unwrap();
}

fn ready(cluster: &Cluster, seconds_ago: i64, restarts: i32) -> Value {
    let since = cluster.now() - SignedDuration::from_secs(seconds_ago);
    let conditions = json!([{"type": "Ready", "status": "True", "lastTransitionTime": since}]);
    json!({"phase": "Running", "conditions": conditions, "containerStatuses": [{"restartCount": restarts}]})
}

fn active(cluster: &Cluster) -> Vec<Value> {
    let is_active = |pod: &Value| pod["metadata"]["deletionTimestamp"].is_null() && pod["status"]["phase"] != "Failed";
    cluster.list(PODS).into_iter().filter(is_active).collect()
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn pods_created(cluster: &Cluster) -> usize {
    cluster.history().iter().filter(|change| change.resource == "pods" && change.old.is_none()).count()
}

#[tokio::test(start_paused = true)]
async fn pods_get_the_whole_template_and_a_lagging_watch_causes_no_extra_one() {
    for seed in 0..5 {
        let cluster = cluster();
        let _running = start(&cluster, Faults { watch_lag: 20 * Duration::from_secs(1), ..Faults::default() }, seed);
        sleep(A_WHILE).await;
        let owner = cluster.create(SETS, set("web", 7)).unwrap();
        sleep(2 * A_WHILE).await;
        assert_eq!(pods_created(&cluster), 7, "seed {seed}");
        for pod in active(&cluster) {
            assert_eq!(pod["spec"], json!({"fromTheFuture": [1]}));
            assert_eq!(pod["metadata"]["ownerReferences"][0]["uid"], owner["metadata"]["uid"]);
            assert!(name(&pod).starts_with("web-"));
        }
        assert_eq!(cluster.get(WEB).unwrap()["status"]["fullyLabeledReplicas"], 7);
    }
}

#[tokio::test(start_paused = true)]
async fn scaling_down_follows_kubernetes_order() {
    let cluster = cluster();
    let (none, on) = (|| json!({}), |node| json!({"nodeName": node}));
    let cheap = json!({"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-5"}});
    let pods = [
        ("unscheduled", none(), none(), none()),
        ("pending", none(), on("a"), json!({"phase": "Pending"})),
        ("unknown", none(), on("b"), json!({"phase": "Unknown"})),
        ("unready", none(), on("c"), json!({"phase": "Running"})),
        ("cheap", cheap, on("d"), ready(&cluster, 900_000, 0)),
        ("crowded", none(), on("e"), ready(&cluster, 200_000, 0)),
        ("young", none(), on("f"), ready(&cluster, 0, 0)),
        ("restarted", none(), on("g"), ready(&cluster, 50_000, 3)),
        ("steady", none(), on("h"), ready(&cluster, 50_000, 0)),
        ("oldest", none(), on("e"), ready(&cluster, 900_000, 0)),
    ];
    for (name, metadata, spec, status) in pods.iter().rev().cloned() {
        add_pod(&cluster, name, metadata, spec, status);
    }
    let mut web = set("web", 10);
    web["metadata"]["ownerReferences"] = json!([{"kind": "Deployment", "name": "web", "uid": "d", "controller": true}]);
    cluster.create(SETS, web).unwrap();
    let _running = start(&cluster, Faults::default(), 0);
    for (gone, (expected, ..)) in pods.iter().enumerate() {
        cluster.patch(WEB, json!({"spec": {"replicas": 9 - gone}})).unwrap();
        sleep(A_WHILE).await;
        let left = active(&cluster);
        assert!(left.len() == 9 - gone && left.iter().all(|pod| name(pod) != *expected), "{expected} stays");
    }
    assert_eq!(pods_created(&cluster), 10);
}

#[tokio::test(start_paused = true)]
async fn availability_comes_with_time_alone_and_a_settled_set_is_not_written() {
    let cluster = cluster();
    add_pod(&cluster, "ready", json!({}), json!({}), ready(&cluster, 0, 0));
    let mut web = set("web", 1);
    web["spec"]["minReadySeconds"] = 3600.into();
    cluster.create(SETS, web).unwrap();
    let first = start(&cluster, Faults::default(), 0);
    let counts = || ["readyReplicas", "availableReplicas"].map(|it| cluster.get(WEB).unwrap()["status"][it].as_i64());
    sleep(Duration::from_secs(3599)).await;
    assert_eq!(counts(), [Some(1), Some(0)]);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(counts(), [Some(1), Some(1)]);

    first.abort();
    let (writes, _successor) = (cluster.history().len(), start(&cluster, Faults::default(), 0));
    sleep(A_WHILE).await;
    assert_eq!(cluster.history().len(), writes);
}

#[tokio::test(start_paused = true)]
async fn terminating_pods_are_counted_until_they_end_and_unknown_status_fields_stay() {
    let cluster = cluster();
    for name in ["a", "b", "c"] {
        add_pod(&cluster, name, json!({}), json!({"nodeName": "node"}), ready(&cluster, 0, 0));
    }
    cluster.create(SETS, set("web", 0)).unwrap();
    let foreign = json!({"fromTheFuture": 1, "conditions": [{"type": "Foreign", "fromTheFuture": 2}]});
    cluster.patch(&format!("{WEB}/status"), json!({"status": foreign})).unwrap();
    let _running = start(&cluster, Faults::default(), 0);
    let status = async || {
        sleep(A_WHILE).await;
        cluster.get(WEB).unwrap()["status"].take()
    };
    assert_eq!(status().await["terminatingReplicas"], 3);
    cluster.patch(&format!("{PODS}/a/status"), json!({"status": {"phase": "Failed"}})).unwrap();
    cluster.patch(&format!("{PODS}/b"), json!({"metadata": {"labels": {"app": "other"}}})).unwrap();
    let status = status().await;
    assert_eq!([&status["replicas"], &status["terminatingReplicas"]], [0, 1]);
    assert_eq!([&status["fromTheFuture"], &status["conditions"][0]["fromTheFuture"]], [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_set_that_is_orphaning_takes_no_pod_back() {
    for seed in 0..20 {
        let cluster = cluster();
        let _running = start(&cluster, Faults { watch_lag: Duration::from_secs(5), ..Faults::default() }, seed);
        let owner = cluster.create(SETS, set("web", 2)).unwrap();
        sleep(A_WHILE).await;
        cluster.delete(WEB, json!({"propagationPolicy": "Orphan"})).unwrap();
        let release = json!({"metadata": {"ownerReferences": [{"$patch": "delete", "uid": owner["metadata"]["uid"]}]}});
        for pod in active(&cluster) {
            cluster.patch(&format!("{PODS}/{}", name(&pod)), release.clone()).unwrap();
        }
        sleep(A_WHILE).await;
        assert!(active(&cluster).iter().all(|pod| pod["metadata"]["ownerReferences"].is_null()), "seed {seed}");
        assert_eq!(pods_created(&cluster), 2, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_while_a_stock_manager_runs_the_controller() {
    const SYSTEM: &str = "/api/v1/namespaces/kube-system/pods";
    let cluster = cluster();
    let add_manager = |name: &str, controllers: &str| {
        let container = json!({"command": ["kube-controller-manager", format!("--controllers={controllers}")]});
        let metadata = json!({"name": name, "labels": {"component": "kube-controller-manager"}});
        cluster.create(SYSTEM, json!({"metadata": metadata, "spec": {"containers": [container]}})).unwrap();
    };
    let pods_after_scaling_to = async |replicas: u8| {
        sleep(A_WHILE).await;
        cluster.patch(WEB, json!({"spec": {"replicas": replicas}})).unwrap();
        sleep(A_WHILE).await;
        active(&cluster).len()
    };
    add_manager("off", "*,-replicaset");
    add_manager("on", "*");
    cluster.create(SETS, set("web", 1)).unwrap();
    let _running = start(&cluster, Faults::default(), 0);
    assert_eq!(pods_after_scaling_to(2).await, 0);
    cluster.delete(&format!("{SYSTEM}/on"), Value::Null).unwrap();
    assert_eq!(pods_after_scaling_to(3).await, 3);
    add_manager("on", "replicaset-controller");
    assert_eq!(pods_after_scaling_to(4).await, 3);
}

#[tokio::test(start_paused = true)]
async fn lost_replies_cause_no_extra_pod() {
    let cluster = cluster();
    cluster.create(SETS, set("web", 5)).unwrap();
    let _running = start(&cluster, Faults { lost_replies: 1.0, watch_lag: A_WHILE, ..Faults::default() }, 0);
    sleep(60 * A_WHILE).await;
    assert_eq!(pods_created(&cluster), 5);
    assert_eq!(cluster.get(WEB).unwrap()["status"]["replicas"], 5);
}

#[tokio::test(start_paused = true)]
async fn through_lag_lost_replies_and_new_leaders_every_set_ends_with_its_replicas() {
    let (watch_lag, latency) = (Duration::from_secs(3), Duration::from_millis(200));
    for seed in 0..25 {
        let (mut rng, cluster) = (fastrand::Rng::with_seed(seed), cluster());
        let faults = Faults { watch_lag, latency, failed_writes: 0.1, lost_replies: 0.1 };
        let mut leader = start(&cluster, faults, seed);
        for app in ["web", "api"] {
            cluster.create(SETS, set(app, 3)).unwrap();
        }
        for step in 0..40 {
            sleep(Duration::from_millis(rng.u64(..2000))).await;
            let (app, pod) = (rng.choice(["web", "api", "none"]).unwrap(), rng.choice(active(&cluster)));
            let pod = format!("{PODS}/{}", pod.as_ref().map_or("none", name));
            let _ = match rng.u8(..6) {
                0 => cluster.patch(&format!("{SETS}/{app}"), json!({"spec": {"replicas": rng.u8(..6)}})),
                1 => cluster.patch(&pod, json!({"metadata": {"labels": {"app": app}}})),
                2 => cluster.patch(&format!("{pod}/status"), json!({"status": {"phase": "Failed"}})),
                3 => cluster.delete(&pod, Value::Null),
                4 => cluster.create(PODS, json!({"metadata": {"generateName": "stray-", "labels": {"app": app}}})),
                _ => {
                    leader.abort();
                    leader = start(&cluster, faults, seed + step);
                    continue;
                }
            };
        }
        sleep(60 * A_WHILE).await;
        leader.abort();
        for set in cluster.list(SETS) {
            let is_owned = |pod: &Value| pod["metadata"]["ownerReferences"][0]["uid"] == set["metadata"]["uid"];
            let is_selected = |pod: &Value| pod["metadata"]["labels"]["app"] == name(&set);
            assert!(active(&cluster).iter().all(|pod| is_owned(pod) == is_selected(pod)), "seed {seed}");
            let owned = active(&cluster).iter().filter(|pod| is_owned(pod)).count();
            assert!(set["spec"]["replicas"] == owned && set["status"]["replicas"] == owned, "seed {seed}: {set}");
            assert_eq!(set["status"]["observedGeneration"], set["metadata"]["generation"], "seed {seed}");
            assert!(set["status"]["conditions"].is_null(), "seed {seed}: {set}");
        }
    }
}
