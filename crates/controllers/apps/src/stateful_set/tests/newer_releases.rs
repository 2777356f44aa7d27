//! The rules that came after 1.34.

use features::{Features, NEWEST, OLDEST};
use model::Release;
use serde_json::{Value, json};
use simulator::Faults;

use super::start;
use crate::history::testing::*;

async fn settled(release: Release, spec: Value) -> Rig {
    let mut rig = start(spec);
    rig.features = Features::of(release);
    rig.lead(Faults::default(), 0);
    rig.run(20).await;
    rig
}

fn rolling(policy: &str, max_unavailable: Value, partition: u8) -> Value {
    let rolling = json!({"maxUnavailable": max_unavailable, "partition": partition});
    json!({"replicas": 5, "podManagementPolicy": policy, "updateStrategy": {"rollingUpdate": rolling}})
}

#[tokio::test(start_paused = true)]
async fn a_broken_template_takes_down_max_unavailable_pods() {
    for (release, max_unavailable, partition, broken) in [
        (OLDEST, json!(3), 0, 1),
        (NEWEST, json!(3), 0, 3),
        (NEWEST, json!("59%"), 0, 2),
        (NEWEST, json!("1%"), 0, 1),
        (NEWEST, json!(3), 3, 2),
        (NEWEST, json!(3), 9, 0),
    ] {
        let rig = settled(release, rolling("Parallel", max_unavailable.clone(), partition)).await;
        rig.set_image("unready");
        rig.run(20).await;
        let expected = [vec!["1"; 5 - broken], vec!["unready"; broken]].concat();
        assert_eq!(rig.images(), expected, "{release} {max_unavailable} {partition}");
        // kubernetes/kubernetes#137409
        rig.set_image("1");
        rig.run(20).await;
        assert_eq!(rig.images(), ["1"; 5], "{release} {max_unavailable} {partition}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollout_without_a_partition_replaces_each_pod_once() {
    let spec = json!({"replicas": 3, "podManagementPolicy": "Parallel", "updateStrategy": {"rollingUpdate": null}});
    let rig = settled(NEWEST, spec).await;
    rig.cluster.patch(&format!("{PODS}/app-0/status"), json!({"status": {"conditions": null}})).unwrap();
    rig.set_image("2");
    rig.run(30).await;
    assert_eq!((rig.images(), rig.created("pods").len()), (vec!["2".to_owned(); 3], 6));
}

#[tokio::test(start_paused = true)]
async fn through_lag_lost_replies_and_new_leaders_max_unavailable_holds() {
    for (seed, policy) in (0..4).zip(["OrderedReady", "Parallel"].into_iter().cycle()) {
        let (mut rng, mut rig) = (fastrand::Rng::with_seed(seed), settled(NEWEST, rolling(policy, json!(2), 0)).await);
        for step in 0..10 {
            if rng.bool() {
                rig.set_image(&rng.u8(1..4).to_string());
            }
            rig.lead(UNRELIABLE, seed * 100 + step);
            rig.run(rng.u32(1..12)).await;
        }
        rig.set_image("4");
        rig.run(150).await;
        assert_eq!(rig.images(), ["4"; 5], "seed {seed}");
        let mut counts = Vec::new();
        rig.replay(|moment, _, _| counts.push(moment.values().filter(|it| is_healthy(it)).count()));
        assert_eq!(counts.into_iter().skip_while(|up| *up < 5).min(), Some(3), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn on_delete_advances_the_current_revision_once_every_pod_is_replaced() {
    for (release, advances) in [(OLDEST, false), (NEWEST, true)] {
        let on_delete = json!({"type": "OnDelete", "rollingUpdate": null});
        let rig = settled(release, json!({"replicas": 2, "updateStrategy": on_delete})).await;
        rig.set_image("2");
        for (pod, expected) in [("app-0", false), ("app-1", advances)] {
            rig.run(1).await;
            rig.cluster.delete(&format!("{PODS}/{pod}"), Value::Null).unwrap();
            rig.run(10).await;
            let [current, update] = rig.status(["currentRevision", "updateRevision"]);
            assert_eq!(current == update, expected, "{release} {pod}");
        }
    }
}
