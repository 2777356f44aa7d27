//! Resident memory after each round of creating and deleting namespaces whose names and labels were never seen before.

use anyhow::Result;
use serde_json::json;
use testbed::objects::{self, Edit};
use testbed::{Api, ControlPlane, paths};

use super::report::Figures;
use super::subject::{Running, Subject};
use super::{apps, cluster, kubelets, usage, whole};

const ROUNDS: usize = 10;
const REPLICAS: usize = 10;

pub(super) async fn measure(plane: &ControlPlane, subject: &Subject, nodes: usize) -> Result<Figures> {
    let api = plane.api();
    kubelets::running_pods(api, async {
        let (running, mut figures) = (whole::start(plane, subject, nodes).await?, Figures::from([]));
        for round in 1..=ROUNDS {
            let names = Vec::from_iter((0..nodes.div_ceil(60)).map(|index| format!("round-{round}-{index}")));
            futures::future::join_all(names.iter().enumerate().map(|(node, name)| fill(api, name, node))).await;
            for name in &names {
                until_running(api, &running, name).await?;
            }
            whole::remove_tenants(api, &running, &names).await?;
            figures = figures.with(&format!("mib_after_round_{round:02}"), usage::resident_mib(&running.0)?);
        }
        Ok(figures)
    })
    .await
}

async fn fill(api: &Api, name: &str, node: usize) {
    let on_one_node =
        json!({"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": cluster::node_name(node)}}}});
    let yearly = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": apps::job(name)["spec"]}});
    let quota = objects::object("v1", "ResourceQuota", name).spec(json!({"hard": {"secrets": "10"}}));
    api.create(paths::NAMESPACES, whole::tenant(name)).await;
    for object in [
        objects::config_map(name),
        quota,
        apps::service(name, json!({"app": name})),
        apps::budget(name, json!({"app": name})),
        apps::deployment(name, REPLICAS),
        apps::workload("StatefulSet", &format!("db-{name}")).spec(json!({"replicas": 2})),
        apps::workload("DaemonSet", &format!("agent-{name}")).spec(on_one_node),
        apps::job(name),
        objects::object("batch/v1", "CronJob", name).spec(yearly),
    ] {
        let plural = format!("{}s", objects::text(&object["kind"]).to_lowercase());
        api.create(&paths::namespaced(objects::text(&object["apiVersion"]), name, &plural), &object).await;
    }
}

async fn until_running(api: &Api, running: &Running, name: &str) -> Result<()> {
    let daemon_sets = paths::namespaced("apps/v1", name, "daemonsets");
    apps::until_served(api, running, name, 1, REPLICAS).await?;
    cluster::until_each(api, running, &apps::budgets(name), 1, |budget| apps::covers(budget, REPLICAS)).await?;
    cluster::until_each(api, running, &paths::stateful_sets(name), 1, |set| set["status"]["readyReplicas"] == 2)
        .await?;
    cluster::until_each(api, running, &daemon_sets, 1, |set| set["status"]["numberReady"] == 1).await?;
    cluster::until_each(api, running, &paths::jobs(name), 1, apps::is_complete).await
}
