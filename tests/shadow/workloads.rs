//! A shadow of the workload controllers, while the real kube-controller-manager does their work.

use serde_json::{Value, json};
use testbed::objects::{self, Edit, condition, name};
use testbed::{Api, ControlPlane, Nodes, Process, Tool, When, paths, until};

use super::replica::Replica;

scenarios! {
    nothing_disagrees_through_a_rollout_a_drain_and_a_job,
}

/// kube-controller-manager knows them by the same names.
const CONTROLLERS: [&str; 6] = ["replicaset", "deployment", "statefulset", "daemonset", "job", "disruption"];
const NAMESPACE: &str = "default";

async fn nothing_disagrees_through_a_rollout_a_drain_and_a_job(plane: &ControlPlane) {
    let (api, nodes, controllers) = (plane.api(), Nodes::start(plane.api()), CONTROLLERS.join(","));
    nodes.add(objects::node("a")).await;
    let shadow = Replica::start(plane, &["--shadow", &format!("--controllers={controllers}")]).await;
    let _stock = (plane.run_controller_manager(&controllers, &[]), plane.run_scheduler(&[]));

    let mut workloads = Vec::new();
    for (kind, name, replicas) in
        [("Deployment", "web", Some(3)), ("StatefulSet", "db", Some(2)), ("DaemonSet", "agent", None)]
    {
        let collection = paths::namespaced("apps/v1", NAMESPACE, &format!("{}s", kind.to_lowercase()));
        let workload = objects::deployment(name, 0).with(json!({"kind": kind, "spec": {"replicas": replicas}}));
        api.create(&collection, workload).await;
        workloads.push(format!("{collection}/{name}"));
    }
    let all_roll_out = async || {
        for workload in &workloads {
            api.until(workload, "has rolled out", has_rolled_out).await;
        }
    };
    all_roll_out().await;
    for workload in &workloads {
        api.patch(workload, json!({"spec": {"template": json!({}).annotation("version", "2")}})).await;
    }
    all_roll_out().await;

    nodes.add(objects::node("b")).await;
    drain_under_a_budget(plane, "a").await;
    all_roll_out().await;

    complete_a_job(api, &nodes).await;

    // A write of the cluster's that the shadow never comes to want is a disagreement only once it has waited for that.
    until("every comparison has ended", async || {
        let page = shadow.page("/metrics").await;
        let is_open = |line: &&str| line.starts_with("sternpost_shadow_open_comparisons") && !line.ends_with(" 0");
        page.lines().filter(is_open).find(|line| line.contains("waiting")).map_or(Ok(()), |line| Err(line.to_owned()))
    })
    .await;
    assert!(shadow.process.terminate().await.success());
    let log = shadow.process.log();
    let dissent = Vec::from_iter(log.lines().filter(|line| line.contains("disagreed: ") || line.contains("overdue: ")));
    assert!(dissent.is_empty(), "{}", dissent.join("\n"));
    for controller in CONTROLLERS {
        let summary = shadow.until_said(controller, Value::Null, "shadow summary").await;
        assert!(summary["agreed"] != 0 && summary["disagreed"] == 0 && summary["overdue"] == 0, "{summary}");
    }
    assert_eq!(shadow.proxy.count(&When::write("*")), 0);
}

fn has_rolled_out(workload: &Value) -> bool {
    let status = &workload["status"];
    let (wanted, counts) = match workload["spec"].get("replicas") {
        Some(replicas) => (replicas, ["replicas", "updatedReplicas", "availableReplicas"]),
        None => {
            (&status["desiredNumberScheduled"], ["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable"])
        }
    };
    status["observedGeneration"] == workload["metadata"]["generation"] && counts.iter().all(|it| status[it] == *wanted)
}

async fn drain_under_a_budget(plane: &ControlPlane, node: &str) {
    let budgets = paths::namespaced("policy/v1", NAMESPACE, "poddisruptionbudgets");
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable": 2});
    plane.api().create(&budgets, objects::object("policy/v1", "PodDisruptionBudget", "web").spec(spec)).await;
    plane.api().until(&format!("{budgets}/web"), "allows two", |it| it["status"]["disruptionsAllowed"] == 2).await;
    let cache = format!("--cache-dir={}", plane.sandbox().dir().join("kubectl").display());
    let kubectl =
        Process::run(Tool::Kubectl.path(), [&plane.kubeconfig_flag(), &cache, "drain", node, "--ignore-daemonsets"]);
    assert!(kubectl.exited().await.success());
}

async fn complete_a_job(api: &Api, nodes: &Nodes) {
    api.create(&paths::jobs(NAMESPACE), objects::job("batch").spec(json!({"completions": 3, "parallelism": 2}))).await;
    let running = paths::pods(NAMESPACE) + "?labelSelector=job-name%3Dbatch&fieldSelector=status.phase%3DRunning";
    for _ in 0..3 {
        let pod = until("a pod of the Job runs", async || api.list(&running).await.pop()).await;
        nodes.finish_pod(NAMESPACE, name(&pod), 0).await;
    }
    api.until(&paths::job(NAMESPACE, "batch"), "is complete", |job| condition(job, "Complete")["status"] == "True")
        .await;
}
