//! A process of its own, since it counts syncs by the workqueue's metrics.

use std::time::Duration;

use controller::Context;
use serde_json::{Value, json};
use simulator::Cluster;
use tokio::time::sleep;

const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
const A_WHILE: Duration = Duration::from_secs(60);

fn keys_queued() -> u32 {
    let text = metrics::encode();
    text.lines()
        .find_map(|line| line.strip_prefix(r#"workqueue_adds_total{name="disruption"} "#)?.parse().ok())
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_pods_change_costs_the_same_among_5000_budgets_as_among_five() {
    let labels = |number: u32| json!({"tier": "shared", "app": number.to_string()});
    let condition =
        json!({"type": "DisruptionAllowed", "status": "False", "reason": "InsufficientPods", "observedGeneration": 1});
    let settled = json!({"observedGeneration": 1, "conditions": [condition]});
    let mut costs = Vec::new();
    for budgets in [5, 5000] {
        let cluster = Cluster::new("2030-01-01T00:00:00Z".parse().unwrap());
        for number in 0..budgets {
            let spec = json!({"minAvailable": 0, "selector": {"matchLabels": labels(number)}});
            cluster
                .create(BUDGETS, json!({"metadata": {"name": number.to_string()}, "spec": spec, "status": settled}))
                .unwrap();
        }
        let running = tokio::spawn(disruption::start(&Context::new(cluster.client())));
        sleep(A_WHILE).await;
        let before = keys_queued();
        cluster
            .create("/api/v1/namespaces/default/pods", json!({"metadata": {"name": "p", "labels": labels(3)}}))
            .unwrap();
        sleep(A_WHILE).await;
        costs.push(keys_queued() - before);
        assert_eq!(cluster.get(&format!("{BUDGETS}/3")).unwrap()["status"]["expectedPods"], Value::from(1));
        running.abort();
    }
    assert!(costs[0] == costs[1] && costs[0] < 5, "{costs:?}");
}
