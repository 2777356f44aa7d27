//! The scrape configuration, the alerts and the dashboard.

use std::fs;
use std::path::Path;

use regex::Regex;
use serde_json::{Value, json};
use testbed::objects::{self, Edit, items, name, text};
use testbed::{Api, Port, Process, Program, paths, until};
use tokio::process::Command;

use super::chores::{Chore, Controller};
use super::cluster::{Cluster, manifest, stdout};
use super::installation::Installation;
use super::kubeadm::static_pod;
use super::pod::{Pod, kubeconfig_flags};
use super::prometheus::Prometheus;
use crate::support::{BINARY, Endpoints};

scenarios! {
    each_alert_fires_when_it_should,
    every_query_finds_what_sternpost_serves,
}

async fn each_alert_fires_when_it_should() {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/deploy/alerts.yaml");
    stdout(Command::new(Program::Promtool.path()).args(["test", "rules"]).arg(&cases)).await;

    let [rules, cases] = [manifest("alerts.yaml"), cases].map(|file| fs::read_to_string(file).unwrap());
    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(cases.contains(&format!("alertname=\"{alert}\"")), "{alert} has no case");
    }
}

async fn every_query_finds_what_sternpost_serves(cluster: &Cluster) {
    let api = cluster.api();
    api.create(paths::NODES, objects::node("a")).await;
    let (_manager, _endpoints) = run_in_one_process(cluster).await;
    let installation = Installation::apply(cluster, &manifest("overlays/shadow")).await;
    let shadow = Pod::start(&installation).await;
    let pod = installation.pod.clone().with(json!({"metadata": {"name": "shadow"}}));
    create_running(api, pod, &shadow.endpoints.url).await;
    let stock_port = Port::reserve();
    create_running(api, static_pod(cluster, "scheduler", None).await, &format!(":{stock_port}")).await;

    let prometheus = Prometheus::start(cluster);
    Chore::set(api, Controller::Scheduler, "watched").await.until_done().await;
    until("both are scraped, and the stock pod is not", async || {
        let targets = prometheus.query("up").await?;
        let mut targets = Vec::from_iter(
            targets.iter().map(|it| [&it["metric"]["pod"], &it["metric"]["job"], &it["value"][1]].map(text)),
        );
        targets.sort();
        let expected = [["kube-controller-manager", "sternpost", "1"], ["shadow", "sternpost-shadow", "1"]];
        if targets == expected { Ok(()) } else { Err(format!("{targets:?}")) }
    })
    .await;
    let all_lead = r#"min(sternpost_controller_leading{job="sternpost"}) == 1"#;
    until("every controller leads", async || prometheus.query(all_lead).await).await;

    let (alerts, in_summary) = (prometheus.alerts().await, Regex::new(r"\$labels\.(\w+)").unwrap());
    assert!(!alerts.is_empty());
    for (query, summary) in alerts {
        let labels = until("an alert's names exist", async || prometheus.check_names(&query).await).await;
        assert!(in_summary.captures_iter(&summary).all(|it| labels.contains(&it[1])), "{summary}");
    }
    the_dashboard_has_data(&prometheus).await;

    for wrong in [
        "workqueue_dept",
        r#"sum(workqueue_dept{job="sternpost"})"#,
        "sum by (queue) (workqueue_depth)",
        r#"workqueue_depth{queue=~".*"}"#,
        r#"scheduler_pending_pods{queue="activ"}"#,
    ] {
        assert!(prometheus.check_names(wrong).await.is_err(), "{wrong} passes the check");
    }
}

async fn the_dashboard_has_data(prometheus: &Prometheus) {
    let dashboard: Value = serde_json::from_slice(&fs::read(manifest("dashboard.json")).unwrap()).unwrap();
    let jobs = &dashboard["templating"]["list"][1];
    let (metric, label) =
        text(&jobs["query"]).trim_start_matches("label_values(").trim_end_matches(')').split_once(", ").unwrap();
    let job = text(&jobs["current"]["value"]);
    prometheus.query(&format!("{metric}{{{label}={job:?}}}")).await.unwrap();

    let targets = Vec::from_iter(items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"])));
    let in_legend = Regex::new(r"\{\{(\w+)\}\}").unwrap();
    assert!(!targets.is_empty());
    for target in targets {
        let query = text(&target["expr"]).replace("$job", job).replace("$__rate_interval", "1m");
        let series = until("a panel has data", async || prometheus.query(&query).await).await;
        prometheus.check_names(&query).await.unwrap();
        for label in in_legend.captures_iter(text(&target["legendFormat"])) {
            assert!(series.iter().all(|it| it["metric"][&label[1]].is_string()), "{query} has no {}", &label[0]);
        }
    }
}

/// Runs the manager and the scheduler as the manual says, with the pod's `--controllers` and the manager's identity.
async fn run_in_one_process(cluster: &Cluster) -> (Process, Endpoints) {
    let plane = &cluster.plane;
    cluster.kubectl(&["apply", "-f"], &manifest("kubeadm/one-process/bindings.yaml")).await;
    let patches = cluster.files.dir().join("patches");
    fs::create_dir(&patches).unwrap();
    for file in ["kubeadm/patches", "kubeadm/one-process"].iter().flat_map(|dir| manifest(dir).read_dir().unwrap()) {
        let file = file.unwrap();
        fs::copy(file.path(), patches.join(file.file_name())).unwrap();
    }
    let pod = static_pod(cluster, "controller-manager", Some(&patches)).await;

    // The other flags name the node's files and address. This server has the migrator's API, whose metrics are needed.
    let command = items(&pod["spec"]["containers"][0]["command"]).iter().map(text);
    let kept =
        command.filter(|it| !it.starts_with("--") || it.starts_with("--controllers") || it.starts_with("--use-"));
    let (endpoints, kubeconfig) =
        (Endpoints::read_as(plane, None), plane.kubeconfig_for("system:kube-controller-manager"));
    let args = kept.chain(["--controllers=svm"]).map(String::from).chain(kubeconfig_flags(&kubeconfig));
    let process = Process::run(BINARY, args.chain(endpoints.flags.clone()));
    create_running(cluster.api(), pod, &endpoints.url).await;
    (process, endpoints)
}

/// Reports a pod as its kubelet would, with the port that `url` ends in.
async fn create_running(api: &Api, mut pod: Value, url: &str) {
    let port: u16 = url.rsplit(':').next().unwrap().parse().unwrap();
    pod["spec"]["containers"][0]["ports"][0]["containerPort"] = port.into();
    let pod = api.create(&paths::pods("kube-system"), pod.on_node("a")).await;
    let status = json!({"phase": "Running", "podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]});
    api.patch_status(&paths::pod("kube-system", name(&pod)), status).await;
}
