//! Evictions, which the API server writes into the status too, and deletions that do not follow.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;

/// A budget of three pods that lets one go.
fn one_of_three() -> Rig {
    let rig = Rig::new();
    ["a", "b", "c"].into_iter().for_each(|name| rig.add_pod("web", name, &json!([])));
    rig.protect("web", json!({"minAvailable": 2}));
    rig
}

#[tokio::test(start_paused = true)]
async fn an_evicted_pod_is_unhealthy_until_it_goes_or_two_minutes_pass() {
    let rig = one_of_three();
    let _running = start(rig.0.client());
    sleep(MOMENT).await;
    assert!(rig.allow_eviction("a"));
    sleep(118 * MOMENT).await;
    assert_eq!(rig.counts("web").await, [3, 2, 2, 0]);
    sleep(MOMENT).await;
    assert_eq!(rig.counts("web").await, [3, 2, 3, 1]);
    assert!(rig.status("web")["disruptedPods"].is_null() && rig.has_event("NotDeleted"));

    assert!(rig.allow_eviction("b"));
    sleep(MOMENT).await;
    rig.remove_pod("b");
    rig.add_pod("web", "b", &json!([]));
    assert_eq!(rig.counts("web").await, [3, 2, 3, 1], "the next pod of that name counts at once");
}

/// kubernetes/kubernetes#82149
#[tokio::test(start_paused = true)]
async fn an_eviction_between_the_read_and_the_write_is_not_given_back() {
    let rig = one_of_three();
    let first = start(rig.0.client());
    sleep(MOMENT).await;
    first.abort();
    rig.add_pod("web", "d", &json!([]));
    let (server, has_evicted) = (rig.clone(), AtomicBool::new(false));
    let _running = start(rig.0.intercepted_client(Faults::default(), 0, move |request| {
        if request.method() == Method::PUT && !has_evicted.swap(true, Relaxed) {
            assert!(server.allow_eviction("a"));
        }
        Interception::Pass
    }));
    assert_eq!(rig.counts("web").await, [4, 2, 3, 1]);
    assert!(rig.0.history().iter().filter_map(|it| it.new.as_ref()).all(|it| it["status"]["disruptionsAllowed"] != 2));
}

#[tokio::test(start_paused = true)]
async fn a_disruption_target_is_taken_back_only_if_no_deletion_follows() {
    let rig = Rig::new();
    let pods = ["stale", "kubelet", "terminating", "ended", "raced"];
    for name in pods {
        rig.add_pod("web", name, &json!([]));
        let reason = if name == "kubelet" { "TerminationByKubelet" } else { "EvictionByEvictionAPI" };
        let now = rig.0.now();
        rig.set_condition(
            name,
            json!({"type": "DisruptionTarget", "status": "True", "reason": reason, "lastTransitionTime": now}),
        );
    }
    rig.0.delete(&format!("{PODS}/terminating"), Value::Null).unwrap();
    rig.0.patch(&format!("{PODS}/ended/status"), json!({"status": {"phase": "Failed"}})).unwrap();
    let server = rig.0.clone();
    let _running = start(rig.0.intercepted_client(Faults::default(), 0, move |request| {
        if request.uri().path().ends_with("/raced/status") {
            server.delete(&format!("{PODS}/raced"), Value::Null).unwrap();
        }
        Interception::Pass
    }));
    let is_target = |name| rig.0.get(&format!("{PODS}/{name}")).unwrap()["status"]["conditions"][0]["status"] == "True";
    sleep(119 * MOMENT).await;
    assert_eq!(pods.map(is_target), [true; 5]);
    sleep(2 * MOMENT).await;
    assert_eq!(pods.map(is_target), [false, true, true, true, true]);
}

#[tokio::test(start_paused = true)]
async fn through_lag_lost_replies_and_new_leaders_evictions_never_exceed_the_budget() {
    let faults = Faults { watch_lag: 20 * MOMENT, latency: MOMENT / 5, failed_writes: 0.1, lost_replies: 0.1 };
    let mut evictions = 0;
    for seed in 0..30 {
        let (mut rng, rig) = (fastrand::Rng::with_seed(seed), Rig::new());
        let (_, owner) = rig.add_owner("StatefulSet", "web", 5, json!([]));
        rig.protect("web", json!({"maxUnavailable": 2}));
        let mut leader = start(rig.0.faulty_client(faults, seed));
        let (mut absent, mut healthy, mut evicted) = (vec!["a", "b", "c", "d", "e"], Vec::new(), Vec::new());
        for step in 0..100 {
            // More than a second, which is all that timestamps tell apart.
            sleep(Duration::from_millis(rng.u64(1000..3000))).await;
            match rng.u8(..30) {
                0 => std::mem::replace(&mut leader, start(rig.0.faulty_client(faults, seed + step))).abort(),
                1..10 => healthy.extend(absent.pop().inspect(|name| rig.add_pod("web", name, &owner))),
                10..20 => absent.extend(evicted.drain(..).inspect(|name: &&str| rig.remove_pod(name))),
                _ if !healthy.is_empty() => {
                    let index = rng.usize(..healthy.len()).max(rng.usize(..healthy.len()));
                    if rig.allow_eviction(healthy[index]) {
                        evicted.push(healthy.remove(index));
                        evictions += 1;
                        assert!(healthy.len() >= 3, "seed {seed}, step {step}");
                    }
                }
                _ => {}
            }
        }
        sleep(600 * MOMENT).await;
        let left = (healthy.len() + evicted.len()) as i64;
        assert_eq!(rig.counts("web").await, [5, 3, left, (left - 3).max(0)], "seed {seed}");
        leader.abort();
    }
    assert!(evictions > 100, "{evictions}");
}
