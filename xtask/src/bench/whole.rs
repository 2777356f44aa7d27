//! The whole control plane at work: kube-scheduler with kube-controller-manager, or one sternpost process for both.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::objects::{self, Edit};
use testbed::{Api, ControlPlane, paths};

use super::report::Figures;
use super::subject::{Running, Subject};
use super::usage::{self, Stopwatch};
use super::{apps, cluster, kubelets, selectors};

#[derive(Clone, Copy)]
pub(super) enum Whole {
    Rollout,
    Jobs,
    Daemons,
    Namespaces,
    Services,
    Budgets,
}

impl Whole {
    pub(super) async fn measure(self, plane: &ControlPlane, subject: &Subject, nodes: usize) -> Result<Figures> {
        kubelets::running_pods(plane.api(), self.time(plane, subject, nodes)).await
    }

    async fn time(self, plane: &ControlPlane, subject: &Subject, nodes: usize) -> Result<Figures> {
        let (api, running) = (plane.api(), start(plane, subject, nodes).await?);
        let (cpu_before, stopwatch) = (usage::cpu_seconds(&running.0)?, Stopwatch::start(plane).await?);
        let (count, unit) = match self {
            Self::Rollout => (roll_out(api, &running, nodes.div_ceil(10)).await?, "pod"),
            Self::Jobs => (run_jobs(api, &running, nodes.div_ceil(2)).await?, "pod"),
            Self::Daemons => (run_daemons(api, &running, nodes).await?, "pod"),
            Self::Namespaces => (fill_namespaces(api, &running, nodes.div_ceil(10)).await?, "namespace"),
            Self::Services => (selectors::services(api, &running, nodes).await?, "pod"),
            Self::Budgets => (selectors::budgets(api, &running, nodes).await?, "pod"),
        };
        let figures = stopwatch.stop(&running, count, unit).await?;
        // Without start-up, which would hide a cost that grows faster than the work.
        let cpu_ms = (usage::cpu_seconds(&running.0)? - cpu_before) * 1e3;
        Ok(figures.with(&format!("cpu_ms_per_{unit}"), cpu_ms / count as f64))
    }
}

/// Adds the nodes, and returns once the subject works and has done with them.
pub(super) async fn start(plane: &ControlPlane, subject: &Subject, nodes: usize) -> Result<Running> {
    cluster::add_nodes(plane.api(), nodes).await;
    let running = subject.start_whole(plane, &[]);
    apps::until_working(plane.api(), &running).await?;
    usage::until_writes_end(plane).await?;
    Ok(running)
}

/// Returns how many pods were made, as do the next two.
async fn roll_out(api: &Api, running: &Running, services: usize) -> Result<usize> {
    const REPLICAS: usize = 20;
    let names = Vec::from_iter((0..services).map(|index| format!("web-{index}")));
    api.create_all(&apps::services("default"), names.iter().map(|name| apps::service(name, json!({"app": name}))))
        .await;
    api.create_all(&paths::deployments("default"), names.iter().map(|name| apps::deployment(name, REPLICAS))).await;
    apps::until_served(api, running, "default", services, REPLICAS).await?;
    for name in &names {
        let update = json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}});
        api.patch(&paths::deployment("default", name), update).await;
    }
    apps::until_served(api, running, "default", services, REPLICAS).await?;
    Ok(2 * services * REPLICAS)
}

async fn run_jobs(api: &Api, running: &Running, count: usize) -> Result<usize> {
    api.create_all(&paths::jobs("default"), (0..count).map(|index| apps::job(&format!("job-{index}")))).await;
    cluster::until_each(api, running, &paths::jobs("default"), count, apps::is_complete).await?;
    Ok(count * apps::JOB_PODS)
}

async fn run_daemons(api: &Api, running: &Running, nodes: usize) -> Result<usize> {
    let (path, names) = (paths::namespaced("apps/v1", "default", "daemonsets"), ["a", "b", "c"]);
    api.create_all(&path, names.map(|name| apps::workload("DaemonSet", name))).await;
    cluster::until_each(api, running, &path, names.len(), |set| set["status"]["numberReady"] == nodes).await?;
    Ok(names.len() * nodes)
}

async fn fill_namespaces(api: &Api, running: &Running, count: usize) -> Result<usize> {
    let names = Vec::from_iter((0..count).map(|index| format!("tenant-{index}")));
    api.create_all(paths::NAMESPACES, names.iter().map(|name| tenant(name))).await;
    for name in &names {
        api.create_all(&paths::config_maps(name), ["a", "b", "c", "d", "e"].map(objects::config_map)).await;
    }
    remove_tenants(api, running, &names).await?;
    Ok(count)
}

pub(super) fn tenant(name: &str) -> Value {
    objects::object("v1", "Namespace", name).label("tenant", "yes")
}

pub(super) async fn remove_tenants(api: &Api, running: &Running, names: &[String]) -> Result<()> {
    for name in names {
        api.delete(&format!("{}/{name}", paths::NAMESPACES)).await;
    }
    cluster::until_none(api, running, &format!("{}?labelSelector=tenant", paths::NAMESPACES)).await?;
    for list in ["/api/v1/configmaps", paths::ALL_PODS] {
        let is_left = |object: &Value| names.iter().any(|name| name == objects::namespace(object));
        ensure!(!api.list(list).await.iter().any(is_left), "a namespace left some of {list} behind");
    }
    Ok(())
}
