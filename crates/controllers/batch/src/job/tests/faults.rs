use std::{collections::HashSet, time::Duration};

use super::*;

#[tokio::test(start_paused = true)]
async fn pods_that_are_first_seen_after_the_job_has_finished_lose_their_finalizer() {
    let cluster = running(json!({})).await;
    let pod = &active(&cluster)[0];
    exit(&cluster, pod, 0);
    wait(30).await;
    add_twin(&cluster, pod);
    wait(30).await;
    assert_eq!(cluster.list(PODS).iter().map(is_tracked).collect::<Vec<_>>(), [false, false]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_fails_before_the_watch_shows_its_pods_stops_and_counts_them() {
    for seed in 0..5 {
        let cluster = cluster();
        cluster.create(JOBS, job(json!({"parallelism": 3, "activeDeadlineSeconds": 1}))).unwrap();
        start(&context(&cluster, Faults { watch_lag: Duration::from_secs(20), ..Faults::default() }, seed));
        for _ in 0..2 {
            wait(200).await;
            stop_deleted(&cluster);
        }
        assert_finished(&cluster, "Failed", "DeadlineExceeded");
        assert_eq!(counts(&cluster), [0, 0, 0, 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_on_record_as_succeeded_that_turns_failed_is_counted_once() {
    for is_indexed in [false, true] {
        let cluster = cluster();
        let mode = json!({"completionMode": "Indexed", "backoffLimitPerIndex": 0});
        let spec = json!({"completions": 2, "parallelism": 1, "backoffLimit": 0});
        cluster.create(JOBS, job(with(spec, if is_indexed { mode } else { json!({}) }))).unwrap();
        let first = start(&context(&cluster, Faults::default(), 0));
        wait(3).await;
        first.abort();
        let pod = &active(&cluster)[0];
        let recorded = match is_indexed {
            true => json!({"completedIndexes": "0", "succeeded": 1}),
            false => json!({"uncountedTerminatedPods": {"succeeded": [pod["metadata"]["uid"]]}}),
        };
        cluster.patch(&format!("{WORK}/status"), json!({"status": recorded})).unwrap();
        exit(&cluster, pod, 1);
        start(&context(&cluster, Faults::default(), 0));
        wait(30).await;
        exit(&cluster, &active(&cluster)[0], 0);
        wait(3).await;
        assert_finished(&cluster, "Complete", "CompletionsReached");
        assert_eq!(counts(&cluster), [0, 0, 2, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_whose_job_the_watch_has_not_shown_keeps_its_finalizer() {
    for seed in 0..8 {
        let cluster = cluster();
        start(&context(&cluster, Faults { watch_lag: Duration::from_secs(20), ..Faults::default() }, seed));
        wait(60).await;
        let uid = &cluster.create(JOBS, job(json!({}))).unwrap()["metadata"]["uid"];
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "work", "uid": uid, "controller": true});
        let metadata = json!({"name": "p", "labels": {"app": "work"}, "ownerReferences": [owner]});
        let metadata = with(metadata, json!({"finalizers": [Job::TRACKING_FINALIZER]}));
        cluster.create(PODS, json!({"metadata": metadata, "status": {"phase": "Succeeded"}})).unwrap();
        wait(200).await;
        assert_eq!(counts(&cluster)[2], 1, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn suspension_does_not_lose_a_success_that_the_watch_has_not_shown() {
    for seed in 0..8 {
        let cluster = cluster();
        cluster.create(JOBS, job(json!({"completions": 2}))).unwrap();
        start(&context(&cluster, Faults { watch_lag: Duration::from_secs(20), ..Faults::default() }, seed));
        wait(100).await;
        exit(&cluster, &active(&cluster)[0], 0);
        cluster.patch(WORK, json!({"spec": {"suspend": true}})).unwrap();
        wait(200).await;
        assert_eq!(counts(&cluster)[2], 1, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn through_lag_lost_replies_and_new_leaders_each_pod_is_counted_once() {
    for seed in 0..12 {
        let (mut rng, cluster) = (fastrand::Rng::with_seed(seed), cluster());
        let mode = match seed % 3 {
            0 => json!({}),
            1 => json!({"completionMode": "Indexed"}),
            _ => json!({"completionMode": "Indexed", "backoffLimitPerIndex": 1000}),
        };
        let spec = json!({"completions": 8, "parallelism": 3, "backoffLimit": 1000, "podReplacementPolicy": "Failed"});
        cluster.create(JOBS, job(with(spec, mode))).unwrap();
        let mut leader = start(&context(&cluster, FAULTS, seed));
        let (mut succeeded, mut failed) = (HashSet::new(), HashSet::new());
        for step in 0.. {
            if conditions(&status(&cluster)).len() == 2 {
                break;
            }
            assert!(step < 3000, "seed {seed} is stuck at {}", status(&cluster));
            tokio::time::sleep(Duration::from_millis(rng.u64(..2500))).await;
            let pods = active(&cluster);
            assert!(pods.len() <= 3, "seed {seed}");
            match (rng.u8(..10), rng.choice(&pods)) {
                (0..3, Some(pod)) => {
                    exit(&cluster, pod, 0);
                    succeeded.insert(pod["metadata"]["uid"].clone());
                }
                (3, Some(pod)) => {
                    exit(&cluster, pod, 1);
                    failed.insert(pod["metadata"]["uid"].clone());
                }
                (4, Some(pod)) => {
                    cluster.delete(&path(pod), Value::Null).unwrap();
                    failed.insert(pod["metadata"]["uid"].clone());
                }
                // As the pod garbage collector does.
                (5, _) => cluster.list(PODS).iter().filter(|pod| has_ended(pod)).for_each(|pod| {
                    cluster.delete(&path(pod), Value::Null).unwrap();
                }),
                (6, _) => stop_deleted(&cluster),
                (7, _) => {
                    leader.abort();
                    leader = start(&context(&cluster, FAULTS, seed + step));
                }
                _ => {}
            }
        }
        leader.abort();
        assert_finished(&cluster, "Complete", "CompletionsReached");
        assert_eq!(counts(&cluster), [0, 0, 8, failed.len() as i64], "seed {seed}");
        assert_eq!([succeeded.len(), created(&cluster, "pods").len()], [8, 8 + failed.len()], "seed {seed}");
        if seed % 3 == 2 {
            let mut attempts = [0; 8];
            for pod in created(&cluster, "pods") {
                let earlier = &mut attempts[index(&pod).unwrap() as usize];
                assert_eq!(pod["metadata"]["annotations"][JobPod::INDEX_FAILURES], earlier.to_string(), "seed {seed}");
                *earlier += 1;
            }
        }
    }
}
