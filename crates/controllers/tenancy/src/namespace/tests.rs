//! The controller on the simulated cluster.

use serde_json::{Value, json};
use simulator::{Cluster, Faults, Interception};
use tokio::task::JoinHandle;

use super::*;
use crate::fixtures::{self, FAULTS, Network, seconds};

const TEAM: &str = "/api/v1/namespaces/team";
const PODS: &str = "/api/v1/namespaces/team/pods";
const SECRETS: &str = "/api/v1/namespaces/team/secrets";
const WIDGETS: &str = "/apis/example.test/v1/namespaces/team/widgets";
const HOLD: &str = "example.test/hold";
const DOWN: Interception = Interception::Refuse(503, "ServiceUnavailable");

fn run(context: &Context) -> JoinHandle<anyhow::Result<()>> {
    let (concurrent_namespace_syncs, namespace_sync_period) = (NonZeroUsize::MIN, Duration::from_secs(300));
    tokio::spawn(NamespaceOptions { concurrent_namespace_syncs, namespace_sync_period }.start(context))
}

fn add_namespace(cluster: &Cluster, name: &str, finalizers: &[&str]) {
    cluster
        .create("/api/v1/namespaces", json!({"metadata": {"name": name}, "spec": {"finalizers": finalizers}}))
        .unwrap();
}

fn cluster() -> Cluster {
    let cluster = fixtures::cluster();
    for (api_version, plural) in [("v1", "pods"), ("v1", "secrets"), ("v1", "services"), ("example.test/v1", "widgets")]
    {
        cluster.add_to_discovery(api_version, plural, plural, true);
    }
    let status = json!({"conditions": [{"type": "Established", "status": "True"}]});
    let spec = json!({"scope": "Namespaced", "versions": [{"served": true}]});
    let definition = json!({"metadata": {"name": "widgets.example.test"}, "spec": spec, "status": status});
    cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition).unwrap();
    add_namespace(&cluster, "team", &["kubernetes"]);
    cluster
}

fn running() -> (Cluster, Network) {
    let (cluster, network) = (cluster(), Network::default());
    run(&network.context(&cluster, Faults::default(), 0));
    (cluster, network)
}

/// A pod is on a node, so it terminates gracefully.
fn add(cluster: &Cluster, collection: &str, name: &str, finalizers: &[&str]) {
    let object = json!({"metadata": {"name": name, "finalizers": finalizers}, "spec": {"nodeName": "a"}});
    cluster.create(collection, object).unwrap();
}

/// Does what kubelets and the holders of finalizers do.
fn release(cluster: &Cluster, collection: &str) {
    for object in cluster.list(collection).iter().filter(|it| it["metadata"]["deletionTimestamp"].is_string()) {
        let path = format!("{collection}/{}", object["metadata"]["name"].as_str().unwrap());
        let _ = cluster.patch(&path, json!({"metadata": {"finalizers": null}}));
        let _ = cluster.delete(&path, json!({"gracePeriodSeconds": 0}));
    }
}

fn delete(cluster: &Cluster) {
    cluster.delete(TEAM, json!({})).unwrap();
}

fn finalize_by_hand(cluster: &Cluster) {
    cluster.patch(&format!("{TEAM}/finalize"), json!({"spec": {"finalizers": null}})).unwrap();
}

/// The messages of the conditions that are true.
fn problems(cluster: &Cluster) -> Vec<String> {
    let conditions: Vec<Value> =
        serde_json::from_value(cluster.get(TEAM).unwrap()["status"]["conditions"].take()).unwrap();
    assert_eq!(conditions.len(), 5);
    conditions.iter().filter(|it| it["status"] == "True").map(|it| it["message"].as_str().unwrap().into()).collect()
}

#[tokio::test(start_paused = true)]
async fn only_what_exists_is_deleted_and_an_empty_resource_is_listed_once() {
    let (cluster, network) = running();
    add(&cluster, SECRETS, "s", &[]);
    add(&cluster, "/api/v1/namespaces/other/secrets", "s", &[]);
    delete(&cluster);
    seconds(4).await;
    assert_eq!(cluster.list(SECRETS).len(), 1);
    seconds(600).await;
    assert!(cluster.get(TEAM).is_err());
    assert_eq!(cluster.list("/api/v1/secrets").len(), 1);
    let requests = network.take();
    let count = |pattern: &str| requests.iter().filter(|request| request.contains(pattern)).count();
    assert_eq!(["DELETE", "PUT", PODS, WIDGETS, "/team/services"].map(count), [1; 5], "{requests:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_the_server_did_not_finish_is_repeated() {
    let (cluster, _network) = running();
    for collection in [PODS, SECRETS] {
        add(&cluster, collection, "a", &[]);
        let path = format!("{collection}/a");
        let mut object = cluster.get(&path).unwrap();
        object["metadata"]["deletionTimestamp"] = object["metadata"]["creationTimestamp"].clone();
        object["metadata"]["deletionGracePeriodSeconds"] = 0.into();
        cluster.insert(&path, object).unwrap();
    }
    delete(&cluster);
    seconds(60).await;
    assert!(cluster.get(TEAM).is_err() && cluster.list(PODS).is_empty() && cluster.list(SECRETS).is_empty());
}

#[tokio::test(start_paused = true)]
async fn pods_go_first_and_each_stage_follows_at_once() {
    let (cluster, network) = running();
    add(&cluster, PODS, "p", &[]);
    add(&cluster, WIDGETS, "w", &[HOLD]);
    delete(&cluster);
    seconds(3600).await;
    assert_eq!(problems(&cluster), ["Some resources are remaining: pods. has 1 resource instances"]);
    let requests = network.take();
    assert!(requests.len() < 120 && !requests.iter().any(|request| request.contains(WIDGETS)), "{requests:#?}");

    release(&cluster, PODS);
    seconds(1).await;
    let expected = [
        "Some resources are remaining: widgets.example.test has 1 resource instances",
        "Some content in the namespace has finalizers remaining: example.test/hold in 1 resource instances",
    ];
    assert_eq!(problems(&cluster), expected);
    release(&cluster, WIDGETS);
    seconds(1).await;
    assert!(cluster.get(TEAM).is_err());
}

#[tokio::test(start_paused = true)]
async fn other_finalizers_stay_and_nothing_more_is_asked() {
    let (cluster, network) = running();
    cluster.patch(&format!("{TEAM}/finalize"), json!({"spec": {"finalizers": [HOLD, "kubernetes"]}})).unwrap();
    delete(&cluster);
    seconds(6).await;
    assert_eq!(cluster.get(TEAM).unwrap()["spec"]["finalizers"], json!([HOLD]));
    assert!(problems(&cluster).is_empty());
    network.take();
    seconds(3600).await;
    assert_eq!(network.take(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_seen_keeps_the_namespace_but_not_its_other_content() {
    type Fault = fn(&Cluster, &Network);
    let faults: [(Fault, &str); 4] = [
        (|_, network| network.inject("/widgets", DOWN), "widgets.example.test: a simulated refusal"),
        (|_, network| network.inject("/widgets", Interception::Refuse(404, "NotFound")), "1 remaining: widgets"),
        (|cluster, _| cluster.remove_from_discovery("widgets"), "Discovery omits widgets.example.test"),
        (
            |cluster, _| {
                let spec = json!({"group": "new.test", "version": "v1", "service": {}});
                let service = json!({"metadata": {"name": "v1.new.test"}, "spec": spec});
                cluster.create("/apis/apiregistration.k8s.io/v1/apiservices", service).unwrap();
            },
            "Discovery omits new.test/v1",
        ),
    ];
    for (fault, message) in faults {
        let (cluster, network) = running();
        add(&cluster, SECRETS, "s", &[]);
        fault(&cluster, &network);
        delete(&cluster);
        seconds(600).await;
        assert!(matches!(&problems(&cluster)[..], [only] if only.contains(message)), "{:?}", problems(&cluster));
        assert!(cluster.list(SECRETS).is_empty());
        network.heal();
        cluster.add_to_discovery("example.test/v1", "widgets", "Widget", true);
        cluster.add_to_discovery("new.test/v1", "things", "Thing", true);
        seconds(61).await;
        assert!(cluster.get(TEAM).is_err(), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn pods_that_cannot_be_listed_keep_everything() {
    let (cluster, network) = running();
    add(&cluster, SECRETS, "s", &[]);
    network.inject(PODS, DOWN);
    delete(&cluster);
    seconds(600).await;
    assert_eq!(cluster.list(SECRETS).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_hung_delete_delays_no_other_namespace_for_long() {
    let (cluster, network) = running();
    add(&cluster, WIDGETS, "w", &[]);
    network.inject("DELETE", Interception::Hang);
    add_namespace(&cluster, "empty", &["kubernetes"]);
    delete(&cluster);
    seconds(1).await;
    cluster.delete("/api/v1/namespaces/empty", json!({})).unwrap();
    seconds(20).await;
    assert_eq!(cluster.list("/api/v1/namespaces").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn objects_are_deleted_one_by_one_where_they_must_be() {
    let (cluster, network) = running();
    ["a", "b"].into_iter().for_each(|name| add(&cluster, PODS, name, &[]));
    network.inject(&format!("DELETE {PODS}?"), Interception::Refuse(405, "MethodNotAllowed"));
    delete(&cluster);
    seconds(6).await;
    release(&cluster, PODS);
    seconds(1).await;
    assert!(cluster.get(TEAM).is_err() && cluster.list(PODS).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_is_made_again_keeps_its_new_content() {
    let (cluster, network) = (cluster(), Network::default());
    // This list holds up the sync, and the watch is too far behind to end it.
    network.inject("/team/configmaps", Interception::Hang);
    cluster.add_to_discovery("v1", "configmaps", "ConfigMap", true);
    delete(&cluster);
    run(&network.context(&cluster, Faults { watch_lag: Duration::from_secs(1_000_000), ..Faults::default() }, 0));
    seconds(10).await;
    finalize_by_hand(&cluster);
    add_namespace(&cluster, "team", &["kubernetes"]);
    add(&cluster, SECRETS, "s", &[]);
    seconds(300).await;
    assert!(network.take().iter().any(|request| request.contains(SECRETS)));
    assert_eq!(cluster.list(SECRETS).len(), 1);
    assert_eq!(cluster.get(TEAM).unwrap()["spec"]["finalizers"], json!(["kubernetes"]));
}

#[tokio::test(start_paused = true)]
async fn a_namespace_goes_only_when_it_is_empty_whatever_fails() {
    for seed in 0..20 {
        let (cluster, network, mut random) = (cluster(), Network::default(), fastrand::Rng::with_seed(seed));
        let collections = [PODS, SECRETS, WIDGETS];
        let mut leader = run(&network.context(&cluster, FAULTS, seed));
        for number in 0..6 {
            // A server that has yet to see the deletion still admits the last of them.
            if number == 5 {
                delete(&cluster);
                tokio::time::sleep(Duration::from_millis(4900)).await;
            }
            let collection = collections[random.usize(..3)];
            add(&cluster, collection, &number.to_string(), &[HOLD][..random.usize(..2)]);
        }
        for step in 0..30 {
            match random.u8(..8) {
                0 | 1 => release(&cluster, collections[random.usize(..3)]),
                2 => network.inject(["/pods", "/secrets", "/widgets", "/apis?"][random.usize(..4)], DOWN),
                3 => cluster.remove_from_discovery("widgets"),
                4 => {
                    leader.abort();
                    leader = run(&network.context(&cluster, FAULTS, seed + step));
                }
                5 | 6 => network.heal(),
                _ => cluster.add_to_discovery("example.test/v1", "widgets", "Widget", true),
            }
            seconds(random.u64(..15)).await;
        }
        network.heal();
        cluster.add_to_discovery("example.test/v1", "widgets", "Widget", true);
        for _ in 0..10 {
            collections.iter().for_each(|collection| release(&cluster, collection));
            seconds(60).await;
        }
        leader.abort();
        let (mut pods, mut others, mut is_gone) = (0, 0, false);
        for change in cluster.history() {
            let growth = i32::from(change.new.is_some()) - i32::from(change.old.is_some());
            match change.resource.as_str() {
                "pods" => pods += growth,
                "secrets" | "widgets.example.test" => {
                    assert!(growth == 1 || pods == 0, "seed {seed}: something went before the pods");
                    others += growth;
                }
                "namespaces" if growth < 0 => is_gone = true,
                _ => {}
            }
            assert!(!is_gone || (pods, others) == (0, 0), "seed {seed}: content outlived the namespace");
        }
        assert!(is_gone, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees_with_the_controller() {
    let cluster = cluster();
    run(&fixtures::shadow(&cluster));
    run(&fixtures::slow(&cluster));
    cluster.create(PODS, json!({"metadata": {"name": "p"}})).unwrap();
    delete(&cluster);
    seconds(600).await;
    assert!(cluster.get(TEAM).is_err());
    fixtures::assert_shadow_agreed("namespace");
}
