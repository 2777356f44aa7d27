//! Whole histories: beside a shadow, and at random under faults.

use std::time::Duration;

use serde_json::{Value, json};
use simulator::Faults;

use super::{extremes, rolling, start, taint};
use crate::history::testing::*;

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees_with_the_live_controller() {
    let mut rig = start(4, json!({"revisionHistoryLimit": 1}));
    rig.lead(Faults { latency: Duration::from_millis(20), ..Faults::default() }, 0);
    rig.shadow();
    for (image, surge) in [("1", 0), ("2", 0), ("1", 2), ("3", 1)] {
        rig.set_image(image);
        rig.edit(rolling("maxSurge", surge));
        rig.run(120).await;
    }
    taint(&rig, "n0", "busy", "NoExecute");
    rig.fail_pod(&rig.names(PODS)[2]);
    rig.run(120).await;
    assert_shadow_agreed("daemonset");
}

#[tokio::test(start_paused = true)]
async fn through_lag_lost_replies_and_new_leaders_a_rollout_keeps_its_limit() {
    for seed in 0..4 {
        let (limit, bounds) = if seed % 2 == 0 { ("maxUnavailable", (4, 6)) } else { ("maxSurge", (6, 8)) };
        let (mut rng, mut rig) = (fastrand::Rng::with_seed(seed), start(6, rolling(limit, 2)));
        rig.run(5).await;
        rig.set_image("2");
        for step in 0..20 {
            match rng.bool() {
                true => rig.set_image(&rng.u8(1..4).to_string()),
                false => rig.lead(UNRELIABLE, seed * 100 + step),
            }
            rig.run(rng.u32(1..12)).await;
        }
        assert_eq!(extremes(&rig, 6), bounds, "seed {seed}");

        rig.set_image("3");
        for step in 0..30 {
            let (node, pod) = (format!("n{}", rng.u8(..8)), rng.choice(rig.names(PODS)));
            match (rng.u8(..5), pod) {
                (0, Some(pod)) => rig.fail_pod(&pod),
                (1, Some(pod)) => drop(rig.cluster.delete(&format!("{PODS}/{pod}"), Value::Null)),
                (2, _) => drop(rig.cluster.create(NODES, json!({"metadata": {"name": node}, "spec": {}}))),
                _ => taint(&rig, &node, "busy", rng.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"]).unwrap()),
            }
            // The first half meets a rollout, and the second a set at rest.
            rig.run(if step == 15 { 100 } else { rng.u32(..3) }).await;
        }
        rig.run(200).await;
        for host in rig.cluster.list(NODES) {
            let pods: Vec<_> = rig.cluster.list(PODS).into_iter().filter(|pod| node(pod) == name(&host)).collect();
            let is_right = match host["spec"]["taints"][0]["effect"].as_str() {
                Some("NoExecute") => pods.is_empty(),
                Some("NoSchedule") => pods.len() <= 1,
                _ => matches!(&pods[..], [pod] if is_healthy(pod) && image(pod) == "3"),
            };
            assert!(is_right, "seed {seed}: {host} has {pods:?}");
        }
        assert!(rig.created("controllerrevisions.apps").len() <= 3, "seed {seed}");
        // A new leader counts every node afresh.
        rig.assert_settled().await;
    }
}
