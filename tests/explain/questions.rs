//! Workloads, a Service and an autoscaler on a real server, as Kubernetes' own controllers leave them.

use serde_json::{Value, json};
use testbed::objects::{self, Edit, container, node, object};
use testbed::{paths, until};

use super::rig::{Cluster, ask};

scenarios! {
    each_answer_reaches_the_first_cause,
}

const CONTROLLERS: &str = "deployment,replicaset,statefulset,daemonset,job,cronjob,resourcequota,endpointslice,\
                           horizontalpodautoscaling";

async fn each_answer_reaches_the_first_cause(Cluster(plane): &Cluster) {
    let api = plane.api();
    let manager = plane.run_controller_manager(CONTROLLERS, &[]);
    let create = async |namespace: &str, plural: &str, object: Value| {
        api.create(&paths::namespaced(objects::text(&object["apiVersion"]), namespace, plural), object).await
    };
    let says = async |user: &str, line: &str, code: i32, words: &str| {
        until(&format!("`explain {line}` says {words:?}"), async || {
            let done = ask(plane, user, &format!("explain {line}"));
            done.code == code && done.out.contains(words)
        })
        .await;
    };
    api.create(paths::NODES, node("a")).await;
    let (shop, full) = (api.create_namespace("shop").await, api.create_namespace("full").await);
    let containers = json!([container("app", json!({"cpu": "1"})), {"name": "shipper", "image": "shipper"}]);
    let web =
        objects::deployment("web", 1).spec(json!({"template": {"spec": {"containers": containers, "nodeName": "a"}}}));
    create(shop, "deployments", web).await;
    let ports = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    create(shop, "services", object("v1", "Service", "web").spec(ports)).await;
    let target =
        json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 3});
    create(shop, "horizontalpodautoscalers", object("autoscaling/v2", "HorizontalPodAutoscaler", "web").spec(target))
        .await;
    let big = json!({"template": {"spec": {"containers": [container("app", json!({"cpu": "9"}))]}}});
    create(shop, "statefulsets", objects::deployment("db", 2).with(json!({"kind": "StatefulSet"})).spec(big)).await;
    let nightly = json!({"schedule": "0 0 29 2 *", "jobTemplate": {"spec": objects::job("nightly")["spec"]}});
    create(shop, "cronjobs", object("batch/v1", "CronJob", "nightly").spec(nightly)).await;
    create(full, "resourcequotas", object("v1", "ResourceQuota", "ceiling").spec(json!({"hard": {"pods": "0"}}))).await;
    let quota = format!("{}/ceiling", paths::namespaced("v1", full, "resourcequotas"));
    api.until(&quota, "is in force", |quota| quota["status"]["used"].is_object()).await;
    create(full, "deployments", objects::deployment("web", 1)).await;
    create(full, "jobs", objects::job("once")).await;
    let agent = objects::deployment("agent", 1).with(json!({"kind": "DaemonSet", "spec": {"replicas": null}}));
    create(full, "daemonsets", agent.spec(json!({"template": {"spec": {"tolerations": [{"operator": "Exists"}]}}})))
        .await;

    for workload in ["deploy/web", "job/once", "ds/agent"] {
        says("reader", &format!("{workload} -n {full}"), 1, "quota: ceiling").await;
    }
    says("reader", &format!("sts/db -n {shop}"), 1, "request at most 3 CPU").await;
    says("reader", &format!("cj/nightly -n {shop}"), 0, "-02-29T00:00:00Z").await;
    says("reader", &format!("hpa/web -n {shop}"), 1, "1 container: shipper").await;
    says("reader", &format!("svc/web -n {shop}"), 1, "The kubelet on a has not started it").await;

    let pods = api.list(&format!("{}?labelSelector=app%3Dweb", paths::pods(shop))).await;
    let (name, waiting) = (objects::name(&pods[0]), json!({"waiting": {"reason": "ImagePullBackOff"}}));
    api.patch_status(&paths::pod(shop, name), json!({"containerStatuses": [{"name": "app", "state": waiting}]})).await;
    says("reader", &format!("deploy/web -n {shop}"), 1, "ImagePullBackOff").await;
    says("reader", &format!("pod {name} -n {shop}"), 0, "ImagePullBackOff").await;
    let ready = json!({"phase": "Running", "podIP": "10.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]});
    api.patch_status(&paths::pod(shop, name), ready).await;

    // Someone who may not list nodes is answered too.
    let rules =
        json!([{"apiGroups": ["", "apps"], "resources": ["pods", "deployments", "replicasets"], "verbs": ["list"]}]);
    plane.grant("tenant", rules).await;
    says("tenant", &format!("deploy/web -n {shop}"), 0, "\"Done\"").await;
    assert_eq!(ask(plane, "tenant", &format!("explain deploy/web -n {shop}")).json()["warnings"], json!([]));
    says("reader", &format!("svc/web -n {shop}"), 0, "\"warnings\": []").await;
    manager.terminate().await;
}
