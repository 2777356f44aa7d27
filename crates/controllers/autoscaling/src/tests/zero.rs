//! Scaling to zero, and the condition that tells it from a pause.

use simulator::Faults;

use super::*;

fn with_minimum_of_zero(replicas: i32, queued: i32) -> Rig {
    let rig = Rig::new();
    rig.autoscale("web", replicas, json!({"metrics": [queue()], "minReplicas": 0}));
    rig.set_queue(queued);
    rig
}

fn start_newest(client: Client) -> Running {
    start_with(Features::of(features::NEWEST), client, &[NO_WINDOW])
}

async fn after(rig: &Rig, wait: Duration) -> String {
    sleep(wait).await;
    format!("{} {}", rig.replicas("web"), rig.condition("web", "ScaledToZero"))
}

fn scale_by_hand(rig: &Rig, replicas: i32) {
    rig.0.patch(&format!("{DEPLOYMENTS}/web"), json!({"spec": {"replicas": replicas}})).unwrap();
}

#[tokio::test(start_paused = true)]
async fn only_a_target_that_the_autoscaler_took_to_zero_comes_back() {
    let rig = with_minimum_of_zero(2, 0);
    let _running = start_newest(rig.0.client());
    assert_eq!(after(&rig, MOMENT).await, "0 True ScaledToZero");
    rig.set_queue(30);
    assert_eq!(after(&rig, PERIOD).await, "3 False NotScaledToZero");
    scale_by_hand(&rig, 0);
    assert_eq!(after(&rig, 3 * PERIOD).await, "0 False NotScaledToZero");
    assert_eq!(rig.condition("web", "ScalingActive"), "False ScalingDisabled");
}

#[tokio::test(start_paused = true)]
async fn a_higher_minimum_or_a_scale_by_hand_ends_the_time_at_zero() {
    for is_by_hand in [false, true] {
        let rig = with_minimum_of_zero(2, 0);
        let _running = start_newest(rig.0.client());
        assert_eq!(after(&rig, MOMENT).await, "0 True ScaledToZero");
        rig.set_queue(20);
        match is_by_hand {
            true => scale_by_hand(&rig, 2),
            false => rig.respecify("web", json!({"minReplicas": 2, "metrics": [cpu(50)]})),
        }
        assert_eq!(after(&rig, PERIOD).await, "2 False NotScaledToZero");
    }
}

#[tokio::test(start_paused = true)]
async fn through_lost_writes_and_restarts_no_target_is_left_at_zero() {
    let faults = Faults { watch_lag: 3 * MOMENT, latency: MOMENT, failed_writes: 0.3, lost_replies: 0.3 };
    for seed in 0..10 {
        let (mut rng, rig) = (fastrand::Rng::with_seed(seed), with_minimum_of_zero(2, 0));
        for step in 0..20 {
            rig.set_queue(30 * rng.u8(..2));
            let running = start_newest(rig.0.faulty_client(faults, seed * 100 + step));
            sleep(Duration::from_millis(rng.u64(..30_000))).await;
            running.abort();
        }
        rig.set_queue(40);
        let _running = start_newest(rig.0.client());
        assert_eq!(after(&rig, 2 * PERIOD).await, "4 False NotScaledToZero", "seed {seed}");
    }
}
