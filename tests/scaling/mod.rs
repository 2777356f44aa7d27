//! Budgets and autoscalers on the real server: protobuf, validation, the stock roles and the stock controllers.

use serde_json::{Value, json};
use testbed::{
    Api, ControlPlane, Method, Process, holds,
    objects::{self, Edit, condition, controller},
    paths, until,
};

use crate::support::run;

scenarios! {
    a_budget_paces_evictions_and_follows_its_owner,
    an_autoscaler_scales_a_custom_resource_whose_apis_come_late,
}

const NAMESPACE: &str = "default";
const LONG_AGO: &str = "2020-01-01T00:00:00Z";

fn start(plane: &ControlPlane, controller: &str, flags: &[&str]) -> Process {
    let as_stock = ["--leader-elect=true", "--use-service-account-credentials"];
    run(controller, &plane.kubeconfig_flag(), &[&as_stock, flags].concat())
}

async fn add_ready_pod(api: &Api, name: &str, owner: &Value) {
    api.create(&paths::pods(NAMESPACE), objects::pod(name).label("app", "web").owners([controller(owner)])).await;
    let conditions = json!([{"type": "Ready", "status": "True", "lastTransitionTime": LONG_AGO}]);
    let status = json!({"phase": "Running", "startTime": LONG_AGO, "conditions": conditions});
    api.patch_status(&paths::pod(NAMESPACE, name), status).await;
}

/// Hands over to the stock controller, which must find nothing to change at `path`.
async fn hand_over(
    plane: &ControlPlane,
    ours: Process,
    controller: &str,
    flags: &[&str],
    path: &str,
    is_at_work: impl AsyncFn(),
) {
    assert_eq!(ours.terminate().await.code(), Some(0));
    let settled = plane.api().get(path).await;
    let _stock = plane.run_controller_manager(controller, flags);
    is_at_work().await;
    holds("the stock controller changes nothing", async || plane.api().get(path).await == settled).await;
}

async fn a_budget_paces_evictions_and_follows_its_owner(plane: &ControlPlane) {
    let (api, budgets) = (plane.api(), paths::namespaced("policy/v1", NAMESPACE, "poddisruptionbudgets"));
    let ours = start(plane, "disruption", &[]);
    let deployment = api.create(&paths::deployments(NAMESPACE), objects::deployment("web", 3)).await;
    let set = objects::deployment("web", 9).with(json!({"kind": "ReplicaSet"})).owners([controller(&deployment)]);
    let set = api.create(&paths::replica_sets(NAMESPACE), set).await;
    for name in ["a", "b", "c"] {
        add_ready_pod(api, name, &set).await;
    }
    let budget = |app: &str| {
        let spec = json!({"maxUnavailable": "10%", "selector": {"matchLabels": {"app": app}}});
        objects::object("policy/v1", "PodDisruptionBudget", app).annotation("note", "é").spec(spec)
    };
    api.create(&budgets, budget("web")).await;
    let path = format!("{budgets}/web");
    let counts_are = async |counts: [u8; 3]| {
        let fields = ["expectedPods", "currentHealthy", "disruptionsAllowed"];
        api.until(&path, "has its counts", |it| {
            fields.map(|field| &it["status"][field]) == counts.map(Value::from).each_ref()
        })
        .await
    };
    let evict = async |name| {
        let (path, eviction) =
            (paths::pod(NAMESPACE, name) + "/eviction", objects::object("policy/v1", "Eviction", name));
        api.request(Method::POST, &path, Some(&eviction)).await.status
    };
    counts_are([3, 3, 1]).await;
    assert!(evict("a").await == 201 && evict("b").await == 429);
    counts_are([3, 2, 0]).await;
    api.patch(&paths::deployment(NAMESPACE, "web"), json!({"spec": {"replicas": 2}})).await;
    let settled = counts_are([2, 2, 1]).await;
    assert!(settled["status"]["disruptedPods"].is_null() && settled["metadata"]["annotations"]["note"] == "é");

    let pod = paths::pod(NAMESPACE, "b");
    let target =
        json!({"type": "DisruptionTarget", "status": "True", "reason": "Test", "lastTransitionTime": LONG_AGO});
    api.patch_status(&pod, json!({"conditions": [condition(&api.get(&pod).await, "Ready"), target]})).await;
    let pod =
        api.until(&pod, "is no longer a target", |it| condition(it, "DisruptionTarget")["status"] == "False").await;
    assert!(condition(&pod, "Ready")["status"] == "True" && condition(&pod, "DisruptionTarget")["reason"].is_null());

    hand_over(plane, ours, "disruption", &[], &path, async || {
        api.create(&budgets, budget("other")).await;
        api.until(&format!("{budgets}/other"), "is counted", |it| it["status"]["observedGeneration"] == 1).await;
    })
    .await;
}

/// A custom resource stands in for the metrics server.
async fn an_autoscaler_scales_a_custom_resource_whose_apis_come_late(plane: &ControlPlane) {
    const CONTROLLER: &str = "horizontalpodautoscaling";
    const FLAGS: &[&str] = &["--horizontal-pod-autoscaler-sync-period=200ms"];
    let (api, autoscalers) = (plane.api(), paths::namespaced("autoscaling/v2", NAMESPACE, "horizontalpodautoscalers"));
    let ours = start(plane, CONTROLLER, FLAGS);
    let autoscaler = |name: &str| {
        let cpu = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}});
        let memory =
            json!({"name": "memory", "container": "app", "target": {"type": "AverageValue", "averageValue": "1Gi"}});
        objects::object("autoscaling/v2", "HorizontalPodAutoscaler", name).annotation("note", "é").spec(json!({
            "scaleTargetRef": {"apiVersion": "example.test/v1", "kind": "Widget", "name": name}, "maxReplicas": 3,
            "metrics": [{"type": "Resource", "resource": cpu}, {"type": "ContainerResource", "containerResource": memory}],
        }))
    };
    api.create(&autoscalers, autoscaler("web")).await;
    let path = format!("{autoscalers}/web");
    let reports =
        async |kind, reason: &str| api.until(&path, reason, |it| condition(it, kind)["reason"] == reason).await;
    reports("AbleToScale", "FailedGetScale").await;

    let define = async |crd: Value, collection: &str| {
        api.create(paths::CRDS, crd).await;
        until("the kind is served", async || api.request(Method::GET, collection, None).await.is_success()).await;
    };
    let scale =
        json!({"specReplicasPath": ".spec.n", "statusReplicasPath": ".status.n", "labelSelectorPath": ".spec.pods"});
    let version = objects::crd_version("v1", true, true).with(json!({"subresources": {"scale": scale}}));
    let widgets = paths::namespaced("example.test/v1", NAMESPACE, "widgets");
    define(objects::crd("example.test", "Widget", &["v1"]).spec(json!({"versions": [version]})), &widgets).await;
    let widget = objects::object("example.test/v1", "Widget", "web").spec(json!({"n": 1, "pods": "app in (web)"}));
    add_ready_pod(api, "a", &api.create(&widgets, widget).await).await;
    reports("ScalingActive", "FailedGetResourceMetric").await;

    let samples = paths::namespaced("metrics.k8s.io/v1beta1", NAMESPACE, "pods");
    let names = json!({"metadata": {"name": "pods.metrics.k8s.io"}, "spec": {"names": {"plural": "pods"}}});
    let crd = objects::crd("metrics.k8s.io", "PodMetrics", &["v1beta1"]).with(names);
    define(crd.annotation("api-approved.kubernetes.io", "unapproved, a test"), &samples).await;
    let containers = json!([{"name": "app", "usage": {"cpu": "250000000n", "memory": "3072Ki"}}]);
    let sample = objects::object("metrics.k8s.io/v1beta1", "PodMetrics", "a").label("app", "web");
    api.create(&samples, sample.with(json!({"timestamp": objects::now(), "window": "15s", "containers": containers})))
        .await;
    reports("ScalingLimited", "TooManyReplicas").await;
    assert_eq!(reports("AbleToScale", "ReadyForNewScale").await["metadata"]["annotations"]["note"], "é");
    assert_eq!(api.get(&format!("{widgets}/web")).await["spec"]["n"], 3);

    hand_over(plane, ours, CONTROLLER, FLAGS, &path, async || {
        api.create(&autoscalers, autoscaler("other")).await;
        api.until(&format!("{autoscalers}/other"), "is synced", |it| it["status"]["conditions"].is_array()).await;
    })
    .await;
}
