//! The whole control plane: kube-scheduler with kube-controller-manager, or one sternpost process for both.

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::{TryStreamExt, stream};
use serde_json::{Value, json};
use testbed::objects::{self, Edit, items, text};
use testbed::{Api, ControlPlane, Method, paths};

use super::changes::Changes;
use super::cluster;
use super::report::Figures;
use super::subject::{Running, Subject};
use super::usage::{self, Stopwatch};

const DEPLOYMENTS: &str = "/apis/apps/v1/deployments";
const SLICES: &str = "/apis/discovery.k8s.io/v1/endpointslices";
const KUBELET_REQUESTS: usize = 8;
const REST: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(super) enum Whole {
    Rollout,
    Jobs,
    Daemons,
    Namespaces,
    AtRest { services: usize, replicas: usize },
}

impl Whole {
    pub(super) async fn measure(self, plane: &ControlPlane, subject: &Subject, nodes: usize) -> Result<Figures> {
        let api = plane.api();
        cluster::add_nodes(api, nodes).await;
        let bound = Changes::from_now(api, paths::ALL_PODS, "status.phase%3DPending,spec.nodeName!%3D").await?;
        tokio::select! {
            figures = self.time(plane, subject, nodes) => figures,
            outcome = run_pods(api, bound) => bail!("the kubelets stopped: {outcome:?}"),
        }
    }

    async fn time(self, plane: &ControlPlane, subject: &Subject, nodes: usize) -> Result<Figures> {
        let (api, running) = (plane.api(), start(plane, subject).await?);
        let stopwatch = Stopwatch::start(plane)?;
        match self {
            Self::Rollout => roll_out(api, &running, nodes.div_ceil(10)).await?,
            Self::Jobs => run_jobs(api, &running, nodes.div_ceil(2)).await?,
            Self::Daemons => run_daemons(api, &running, nodes).await?,
            Self::Namespaces => remove_namespaces(api, &running, nodes.div_ceil(10)).await?,
            Self::AtRest { services, replicas } => {
                deploy(api, &running, services, replicas).await?;
                running.terminate().await;
                return take_over(plane, subject, services * replicas).await;
            }
        }
        stopwatch.stop(&running).await
    }
}

/// Returns once the subject scales, schedules and collects. The nodes send no heartbeats.
async fn start(plane: &ControlPlane, subject: &Subject) -> Result<Running> {
    let (api, running) = (plane.api(), subject.start_whole(plane, &["--node-monitor-grace-period=24h"]));
    let path = paths::namespaced("apps/v1", "default", "deployments");
    api.create(&path, objects::deployment("first", 1)).await;
    until_each(api, &running, &format!("{path}?fieldSelector=metadata.name%3Dfirst"), is_rolled_out).await?;
    api.delete(&format!("{path}/first")).await;
    cluster::until_none(api, &running, &format!("{}?labelSelector=app%3Dfirst", paths::pods("default"))).await?;
    Ok(running)
}

/// The clock stops once the subject works. Its CPU and memory are read after a rest.
async fn take_over(plane: &ControlPlane, subject: &Subject, pods: usize) -> Result<Figures> {
    let versions = async || {
        let all = plane.api().list(DEPLOYMENTS).await;
        Vec::from_iter(all.iter().map(|deployment| deployment["metadata"]["resourceVersion"].clone()))
    };
    let (before, stopwatch) = (versions().await, Stopwatch::start(plane)?);
    let running = start(plane, subject).await?;
    let figures = stopwatch.stop(&running).await?;
    tokio::time::sleep(REST).await;
    ensure!(versions().await == before, "taking over rewrote a Deployment");
    until_served(plane.api(), &running, pods).await?;
    Ok(figures.with("cpu_seconds", usage::cpu_seconds(&running.0)?).with("peak_mib", usage::peak_mib(&running.0)?))
}

/// Each bound pod is ready at once, or succeeds if it is not to be restarted.
async fn run_pods(api: &Api, changes: Changes<'_>) -> Result<()> {
    let events = stream::try_unfold(changes, async |mut changes| Ok(Some((changes.next().await?, changes))));
    let last_address = Cell::new(u32::from(Ipv4Addr::new(10, 128, 0, 0)));
    let run = async |event: Value| {
        let (pod, now) = (&event["object"], objects::now());
        if event["type"] != "ADDED" {
            return Ok(());
        }
        last_address.update(|address| address + 1);
        let ip = Ipv4Addr::from(last_address.get()).to_string();
        let status = match text(&pod["spec"]["restartPolicy"]) {
            "Never" => json!({"phase": "Succeeded"}),
            _ => json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "startTime": now,
                "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}]}),
        };
        let path = format!("{}/status", paths::pod(objects::namespace(pod), objects::name(pod)));
        let reply = api.try_request(Method::PATCH, &path, Some(&json!({"status": status}))).await?;
        ensure!(reply.is_success() || reply.status == 404, "{path}: {}", reply.body);
        Ok(())
    };
    events.try_for_each_concurrent(KUBELET_REQUESTS, run).await
}

fn template(app: &str) -> Value {
    json!({"metadata": {"labels": {"app": app}}, "spec": cluster::pod(app, 10, 16)["spec"]})
}

/// It asks once a second, so that asking stays cheap beside what is measured.
async fn until_each(api: &Api, running: &Running, list: &str, is_done: impl Fn(&Value) -> bool) -> Result<()> {
    cluster::until(running, &format!("all of {list} are done"), async || {
        let is_done = api.list(list).await.iter().all(&is_done);
        tokio::time::sleep(Duration::from_millis(if is_done { 0 } else { 900 })).await;
        is_done
    })
    .await
}

fn is_rolled_out(deployment: &Value) -> bool {
    let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
    status["observedGeneration"] == deployment["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| status[count] == *wanted)
}

async fn until_served(api: &Api, running: &Running, pods: usize) -> Result<()> {
    until_each(api, running, DEPLOYMENTS, is_rolled_out).await?;
    cluster::until(running, "the slices have each pod, and no other", async || {
        let slices = api.list(&format!("{SLICES}?labelSelector=kubernetes.io/service-name!%3Dkubernetes")).await;
        let endpoints = Vec::from_iter(slices.iter().flat_map(|slice| items(&slice["endpoints"])));
        endpoints.len() == pods && endpoints.iter().all(|endpoint| endpoint["conditions"]["ready"] == true)
    })
    .await
}

/// Returns the path of each Deployment.
async fn deploy(api: &Api, running: &Running, services: usize, replicas: usize) -> Result<Vec<String>> {
    let names = Vec::from_iter((0..services).map(|index| format!("web-{index}")));
    let service = |name: &String| {
        let spec = json!({"selector": {"app": name}, "ports": [{"port": 80, "targetPort": "http"}]});
        objects::object("v1", "Service", name).spec(spec)
    };
    api.create_all(&paths::namespaced("v1", "default", "services"), names.iter().map(service)).await;
    let deployment =
        |name: &String| objects::deployment(name, replicas as u32).spec(json!({"template": template(name)}));
    let path = paths::namespaced("apps/v1", "default", "deployments");
    api.create_all(&path, names.iter().map(deployment)).await;
    until_served(api, running, services * replicas).await?;
    Ok(names.iter().map(|name| format!("{path}/{name}")).collect())
}

async fn roll_out(api: &Api, running: &Running, services: usize) -> Result<()> {
    const REPLICAS: usize = 20;
    for deployment in deploy(api, running, services, REPLICAS).await? {
        api.patch(&deployment, json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})).await;
    }
    until_served(api, running, services * REPLICAS).await
}

async fn run_jobs(api: &Api, running: &Running, count: usize) -> Result<()> {
    const PODS: usize = 4;
    let spec = json!({"completions": PODS, "parallelism": PODS, "template": template("job")});
    let path = paths::namespaced("batch/v1", "default", "jobs");
    api.create_all(&path, (0..count).map(|index| objects::job(&format!("job-{index}")).spec(spec.clone()))).await;
    let is_complete = |job: &Value| objects::condition(job, "Complete")["status"] == "True";
    until_each(api, running, &path, |job| is_complete(job) && job["status"]["succeeded"] == PODS).await
}

async fn run_daemons(api: &Api, running: &Running, nodes: usize) -> Result<()> {
    let daemon_set = |name| {
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template(name)});
        objects::object("apps/v1", "DaemonSet", name).spec(spec)
    };
    let path = paths::namespaced("apps/v1", "default", "daemonsets");
    api.create_all(&path, ["a", "b", "c"].map(daemon_set)).await;
    until_each(api, running, &path, |set| set["status"]["numberReady"] == nodes).await
}

async fn remove_namespaces(api: &Api, running: &Running, count: usize) -> Result<()> {
    let names = Vec::from_iter((0..count).map(|index| format!("tenant-{index}")));
    let namespace = |name: &String| objects::object("v1", "Namespace", name).label("tenant", "yes");
    api.create_all(paths::NAMESPACES, names.iter().map(namespace)).await;
    for name in &names {
        let maps = ["a", "b", "c", "d", "e"].map(|map| objects::config_map(map).label("tenant", "yes"));
        api.create_all(&paths::config_maps(name), maps).await;
    }
    for name in &names {
        api.delete(&format!("{}/{name}", paths::NAMESPACES)).await;
    }
    cluster::until_none(api, running, &format!("{}?labelSelector=tenant", paths::NAMESPACES)).await?;
    ensure!(api.list("/api/v1/configmaps?labelSelector=tenant").await.is_empty(), "a namespace left objects behind");
    Ok(())
}
