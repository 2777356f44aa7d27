//! Workloads with their Services, and the state that they must reach.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::objects::{self, Edit, items, text};
use testbed::{Api, paths};

use super::cluster;
use super::subject::Running;

pub(super) const JOB_PODS: usize = 4;

pub(super) fn services(namespace: &str) -> String {
    paths::namespaced("v1", namespace, "services")
}

pub(super) fn budgets(namespace: &str) -> String {
    paths::namespaced("policy/v1", namespace, "poddisruptionbudgets")
}

fn slices(namespace: &str) -> String {
    paths::namespaced("discovery.k8s.io/v1", namespace, "endpointslices")
}

fn template(app: &str) -> Value {
    json!({"metadata": {"labels": {"app": app}}, "spec": cluster::pod(app, 10, 16)["spec"]})
}

/// A kind of `apps/v1`, whose pods are labelled `app=NAME`.
pub(super) fn workload(kind: &str, name: &str) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template(name)});
    objects::object("apps/v1", kind, name).spec(spec)
}

pub(super) fn deployment(name: &str, replicas: usize) -> Value {
    workload("Deployment", name).spec(json!({"replicas": replicas}))
}

pub(super) fn job(name: &str) -> Value {
    objects::job(name).spec(json!({"completions": JOB_PODS, "parallelism": JOB_PODS, "template": template("job")}))
}

pub(super) fn service(name: &str, selector: Value) -> Value {
    let spec = json!({"selector": selector, "ports": [{"port": 80, "targetPort": "http"}]});
    objects::object("v1", "Service", name).spec(spec)
}

pub(super) fn budget(name: &str, selector: Value) -> Value {
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": selector}});
    objects::object("policy/v1", "PodDisruptionBudget", name).spec(spec)
}

pub(super) fn is_complete(job: &Value) -> bool {
    objects::condition(job, "Complete")["status"] == "True" && job["status"]["succeeded"] == JOB_PODS
}

pub(super) fn covers(budget: &Value, pods: usize) -> bool {
    budget["status"]["currentHealthy"] == pods && budget["status"]["disruptionsAllowed"] == pods - 1
}

fn is_rolled_out(deployment: &Value) -> bool {
    let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
    status["observedGeneration"] == deployment["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| status[count] == *wanted)
}

/// A pod's name starts with its Service's.
fn is_of(endpoint: &Value, service: &str) -> bool {
    text(&endpoint["targetRef"]["name"]).strip_prefix(service).is_some_and(|rest| rest.starts_with('-'))
}

/// Waits until the slices and the Endpoints of each of `services` have its `pods` as ready, and no other.
pub(super) async fn until_listed(
    api: &Api,
    running: &Running,
    namespace: &str,
    services: usize,
    pods: usize,
) -> Result<()> {
    cluster::until(running, "the slices have each pod, and no other", async || {
        let slices = api.list(&slices(namespace)).await;
        let is_right = |slice: &Value| {
            let service = text(&slice["metadata"]["labels"]["kubernetes.io/service-name"]);
            items(&slice["endpoints"]).iter().all(|it| it["conditions"]["ready"] == true && is_of(it, service))
        };
        let listed: usize = slices.iter().map(|slice| items(&slice["endpoints"]).len()).sum();
        listed == services * pods && slices.iter().all(is_right)
    })
    .await?;
    cluster::until_each(api, running, &paths::namespaced("v1", namespace, "endpoints"), services, |endpoints| {
        let addresses = items(&endpoints["subsets"][0]["addresses"]);
        addresses.len() == pods && addresses.iter().all(|address| is_of(address, objects::name(endpoints)))
    })
    .await
}

/// Waits until each of `services` has rolled out its Deployment, and lists those pods.
pub(super) async fn until_served(
    api: &Api,
    running: &Running,
    namespace: &str,
    services: usize,
    pods: usize,
) -> Result<()> {
    cluster::until_each(api, running, &paths::deployments(namespace), services, is_rolled_out).await?;
    until_listed(api, running, namespace, services, pods).await
}

/// Waits until the subject has scaled, scheduled, listed and collected a pod in `default`.
pub(super) async fn until_working(api: &Api, running: &Running) -> Result<()> {
    let (services, deployments, slices) = (services("default"), paths::deployments("default"), slices("default"));
    api.create(&services, service("first", json!({"app": "first"}))).await;
    api.create(&deployments, deployment("first", 1)).await;
    let is_ready = |slice: &Value| slice["endpoints"][0]["conditions"]["ready"] == true;
    cluster::until(running, "a first pod is served", async || api.list(&slices).await.iter().any(is_ready)).await?;
    for collection in [services, deployments] {
        api.delete(&format!("{collection}/first")).await;
    }
    cluster::until_none(api, running, &format!("{}?labelSelector=app%3Dfirst", paths::pods("default"))).await?;
    cluster::until_none(api, running, &format!("{slices}?labelSelector=kubernetes.io/service-name%3Dfirst")).await
}
