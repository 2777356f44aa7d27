//! Whole histories: beside a shadow, and at random under faults.

use std::time::Duration;

use serde_json::json;
use simulator::Faults;

use super::{retention, start};
use crate::history::testing::*;

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees_with_the_live_controller() {
    let mut rig = start(json!({"replicas": 3, "revisionHistoryLimit": 1}));
    rig.lead(Faults { latency: Duration::from_millis(20), ..Faults::default() }, 0);
    rig.shadow();
    rig.edit(retention("Delete", "Delete"));
    for (image, replicas) in [("1", 3), ("2", 3), ("1", 1), ("3", 2)] {
        rig.set_image(image);
        rig.edit(json!({"replicas": replicas}));
        rig.run(120).await;
    }
    assert_shadow_agreed("statefulset");
}

#[tokio::test(start_paused = true)]
async fn through_lag_lost_replies_and_new_leaders_order_and_claims_hold() {
    for seed in 0..4 {
        let (mut rng, mut rig) = (fastrand::Rng::with_seed(seed), start(json!({"replicas": 4})));
        rig.edit(retention("Delete", "Retain"));
        rig.run(20).await;
        let mut scaled_from = usize::MAX;
        for step in 0..40 {
            match rng.u8(..3) {
                0 if step >= 20 => {
                    scaled_from = scaled_from.min(rig.version());
                    rig.edit(json!({"replicas": rng.u8(1..6)}));
                }
                1 => rig.set_image(&rng.u8(1..4).to_string()),
                _ => rig.lead(UNRELIABLE, seed * 100 + step),
            }
            rig.run(rng.u32(1..12)).await;
        }
        rig.set_image("3");
        rig.edit(json!({"replicas": 5}));
        rig.run(200).await;
        assert_eq!(rig.images(), ["3"; 5], "seed {seed}");
        rig.edit(json!({"replicas": 2}));
        rig.run(100).await;
        assert_eq!(rig.names(CLAIMS), ["data-app-0", "data-app-1"], "seed {seed}");
        assert_eq!(rig.status(["replicas", "availableReplicas", "currentReplicas"]), [2; 3], "seed {seed}");
        assert!(rig.created("controllerrevisions.apps").len() <= 3, "seed {seed}");
        let first_claims = rig.created("persistentvolumeclaims").into_iter().filter(|it| name(it) == "data-app-0");
        assert_eq!(first_claims.count(), 1, "seed {seed}");
        rig.assert_settled().await;

        let mut has_been_whole = false;
        rig.replay(|moment, old, new| {
            let is_up = |ordinal: &u8| moment.get(&format!("app-{ordinal}")).is_some_and(|pod| is_healthy(pod));
            let Some(pod) = new else {
                return assert!(old.is_some_and(|pod| is_terminating(pod) || pod["spec"]["nodeName"].is_null()));
            };
            if old.is_none() {
                let ordinal: u8 = name(pod).trim_start_matches("app-").parse().unwrap();
                assert!((0..ordinal).all(|it| is_up(&it)), "seed {seed}: app-{ordinal} is out of order");
                let claim = moment.get(&format!("data-app-{ordinal}")).expect("a claim before its pod");
                assert!(claim["metadata"]["ownerReferences"][0].is_null(), "seed {seed}: {claim}");
            }
            let version: usize = pod["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
            let up = (0..4).filter(is_up).count();
            has_been_whole |= up == 4;
            assert!(up >= 3 || !has_been_whole || version > scaled_from, "seed {seed}: {up} pods are up");
        });
    }
}
