use super::*;

fn status_writes(cluster: &Cluster) -> usize {
    cluster.history().iter().filter(|change| change.resource == "jobs.batch" && change.old.is_some()).count()
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_pods_costs_two_status_writes() {
    let cluster = running(json!({"completions": 20, "parallelism": 60})).await;
    let pods = active(&cluster);
    assert_eq!((pods.len(), status_writes(&cluster)), (20, 1));
    assert!(is_tracked(&pods[0]) && pods[0]["spec"] == job(json!({}))["spec"]["template"]["spec"]);
    for pod in &pods {
        exit(&cluster, pod, 0);
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    wait(1).await;
    assert_finished(&cluster, "Complete", "CompletionsReached");
    assert_eq!((counts(&cluster), status_writes(&cluster), events(&cluster, "Completed")), ([0, 0, 20, 0], 3, 1));
}

#[tokio::test(start_paused = true)]
async fn without_completions_one_success_lets_the_rest_run_out() {
    let cluster = running(json!({"parallelism": 2})).await;
    exit(&cluster, &active(&cluster)[0], 0);
    wait(30).await;
    assert_eq!((counts(&cluster), conditions(&status(&cluster))), ([1, 0, 1, 0], vec![]));
    exit(&cluster, &active(&cluster)[0], 1);
    wait(30).await;
    assert_finished(&cluster, "Complete", "CompletionsReached");
}

#[tokio::test(start_paused = true)]
async fn the_backoff_doubles_survives_a_restart_and_ends_with_a_success() {
    let cluster = cluster();
    cluster.create(JOBS, job(json!({"completions": 5, "backoffLimit": 9}))).unwrap();
    let mut leader = start(&context(&cluster, Faults::default(), 0));
    wait(1).await;
    for (code, delay) in
        [10, 20, 40, 80, 160, 320, 600, 600].map(|delay| (1, delay)).into_iter().chain([(0, 0), (1, 10)])
    {
        exit(&cluster, &active(&cluster)[0], code);
        if delay > 0 {
            wait(delay - 1).await;
            leader.abort();
            leader = start(&context(&cluster, Faults::default(), 0));
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            assert!(active(&cluster).is_empty(), "early for {delay}");
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        }
        wait(2).await;
        assert_eq!(active(&cluster).len(), 1, "late for {delay}");
    }
    exit(&cluster, &active(&cluster)[0], 1);
    wait(3).await;
    assert_finished(&cluster, "Failed", "BackoffLimitExceeded");
}

#[tokio::test(start_paused = true)]
async fn restarts_count_towards_the_limit_and_the_job_fails_once_its_pods_have_stopped() {
    let mut spec = job(json!({"parallelism": 2, "backoffLimit": 3}))["spec"].take();
    spec["template"]["spec"]["restartPolicy"] = "OnFailure".into();
    let cluster = running(spec).await;
    for (pod, statuses, restarts) in [(0, "containerStatuses", 2), (1, "initContainerStatuses", 1)] {
        assert_eq!(counts(&cluster), [2, 0, 0, 0]);
        let path = format!("{}/status", path(&active(&cluster)[pod]));
        cluster.patch(&path, json!({"status": {statuses: [{"restartCount": restarts}]}})).unwrap();
        wait(30).await;
    }
    assert_eq!(counts(&cluster), [0, 2, 0, 2]);
    assert_eq!(conditions(&status(&cluster)), ["FailureTarget: BackoffLimitExceeded"]);
    stop_deleted(&cluster);
    wait(3).await;
    assert_finished(&cluster, "Failed", "BackoffLimitExceeded");
    assert_eq!((counts(&cluster), events(&cluster, "BackoffLimitExceeded")), ([0, 0, 0, 2], 1));
}

#[tokio::test(start_paused = true)]
async fn suspension_fails_no_pod_and_restarts_the_deadline() {
    let fatal = json!({"rules": [{"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [1]}}]});
    let cluster = running(json!({"parallelism": 2, "activeDeadlineSeconds": 100, "podFailurePolicy": fatal})).await;
    cluster.patch(WORK, json!({"spec": {"suspend": true}})).unwrap();
    wait(3).await;
    exit(&cluster, &cluster.list(PODS)[0], 143);
    wait(3).await;
    stop_deleted(&cluster);
    wait(1000).await;
    assert_eq!((counts(&cluster), conditions(&status(&cluster))), ([0; 4], vec!["Suspended: JobSuspended".into()]));
    cluster.patch(WORK, json!({"spec": {"suspend": false}})).unwrap();
    wait(99).await;
    assert_eq!((counts(&cluster), conditions(&status(&cluster))), ([2, 0, 0, 0], vec![]));
    wait(2).await;
    stop_deleted(&cluster);
    wait(3).await;
    assert_finished(&cluster, "Failed", "DeadlineExceeded");
    assert_eq!(["Suspended", "Resumed"].map(|reason| events(&cluster, reason)), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn suspension_clears_the_start_time_from_1_36_and_unknown_status_fields_stay() {
    for (minor, is_cleared) in [(35, false), (36, true)] {
        let (cluster, options) = (cluster(), JobOptions { concurrent_job_syncs: 1.try_into().unwrap() });
        cluster.create(JOBS, job(json!({}))).unwrap();
        cluster.patch(&format!("{WORK}/status"), json!({"status": {"fromTheFuture": 1}})).unwrap();
        tokio::spawn(options.start(&context(&cluster, Faults::default(), 0), Features::of(model::Release(1, minor))));
        wait(3).await;
        cluster.patch(WORK, json!({"spec": {"suspend": true}})).unwrap();
        wait(3).await;
        assert_eq!(status(&cluster)["startTime"].is_null(), is_cleared);

        let template = json!({"spec": {"nodeSelector": {"pool": "spare"}}});
        cluster.patch(WORK, json!({"spec": {"suspend": false, "template": template}})).unwrap();
        wait(3).await;
        assert_eq!(active(&cluster)[0]["spec"]["nodeSelector"]["pool"], "spare");
        assert_eq!(status(&cluster)["startTime"], "2030-01-01T00:00:06Z");
        assert_eq!(status(&cluster)["fromTheFuture"], 1);
    }
}

#[tokio::test(start_paused = true)]
async fn the_replacement_policy_says_whether_a_terminating_pod_has_failed() {
    for (policy, meanwhile) in [("TerminatingOrFailed", [1, 1, 0, 1]), ("Failed", [0, 1, 0, 0])] {
        let cluster = running(json!({"podReplacementPolicy": policy})).await;
        cluster.delete(&path(&active(&cluster)[0]), Value::Null).unwrap();
        wait(8).await;
        assert!(active(&cluster).is_empty());
        wait(30).await;
        assert_eq!(counts(&cluster), meanwhile);
        stop_deleted(&cluster);
        wait(30).await;
        assert_eq!(counts(&cluster), [1, 0, 0, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_rule_that_matches_judges_a_failure() {
    let cluster = running(json!({"podFailurePolicy": {"rules": [
        {"action": "Unheard", "onExitCodes": {"operator": "In", "values": [42]}},
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "Ignore", "onExitCodes": {"containerName": "other", "operator": "In", "values": [1]}},
        {"action": "Count", "onExitCodes": {"operator": "In", "values": [1]}},
        {"action": "FailJob", "onExitCodes": {"containerName": "main", "operator": "NotIn", "values": [2]}},
    ]}}))
    .await;
    let disrupted = json!({"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}});
    cluster.patch(&format!("{}/status", path(&active(&cluster)[0])), disrupted).unwrap();
    for (code, failed) in [(42, 0), (1, 1), (2, 2), (42, 3)] {
        exit(&cluster, &active(&cluster)[0], code);
        wait(100).await;
        assert_eq!(counts(&cluster)[3], failed);
    }
    assert_finished(&cluster, "Failed", "PodFailurePolicy");
    let message = status(&cluster)["conditions"][1]["message"].to_string();
    assert!(message.contains("failed with exit code 42 matching FailJob rule at index 4"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn lower_parallelism_keeps_the_ready_pod() {
    let cluster = running(json!({"parallelism": 3})).await;
    let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    let kept = cluster.patch(&format!("{}/status", path(&active(&cluster)[1])), ready).unwrap();
    wait(3).await;
    cluster.patch(WORK, json!({"spec": {"parallelism": 1}})).unwrap();
    wait(30).await;
    assert_eq!((active(&cluster), counts(&cluster)), (vec![kept], [1, 2, 0, 0]));
    assert_eq!(status(&cluster)["ready"], 1);
}

#[tokio::test(start_paused = true)]
async fn pods_are_adopted_and_released_with_the_finalizer() {
    let cluster = cluster();
    let orphan = json!({"name": "found", "labels": {"app": "work"}, "finalizers": [Job::TRACKING_FINALIZER, "other"]});
    let found = cluster.create(PODS, json!({"metadata": orphan})).unwrap();
    cluster.create(JOBS, job(json!({"completions": 2, "parallelism": 0}))).unwrap();
    exit(&cluster, &found, 0);
    start(&context(&cluster, Faults::default(), 0));
    cluster.patch(WORK, json!({"spec": {"parallelism": 1}})).unwrap();
    wait(30).await;
    assert_eq!(counts(&cluster), [1, 0, 1, 0]);
    for pod in cluster.list(PODS) {
        cluster.patch(&path(&pod), json!({"metadata": {"labels": {"app": "other"}}})).unwrap();
        wait(30).await;
        let pod = cluster.get(&path(&pod)).unwrap();
        assert!(pod["metadata"]["ownerReferences"].is_null() && !is_tracked(&pod), "{pod}");
    }
    assert_eq!(cluster.get(&path(&found)).unwrap()["metadata"]["finalizers"], json!(["other"]));
    assert_eq!(counts(&cluster), [1, 0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_job_lets_its_pods_go_and_makes_no_more() {
    for policy in ["Background", "Foreground"] {
        let cluster = running(json!({"parallelism": 2})).await;
        cluster.delete(WORK, json!({"propagationPolicy": policy})).unwrap();
        exit(&cluster, &active(&cluster)[0], 1);
        wait(60).await;
        assert_eq!(cluster.list(PODS).iter().map(is_tracked).collect::<Vec<_>>(), [false, false]);
    }
}

#[tokio::test(start_paused = true)]
async fn what_another_controller_manages_gets_no_write() {
    let cluster = cluster();
    start(&context(&cluster, Faults { watch_lag: FAULTS.watch_lag, ..Faults::default() }, 0));
    wait(10).await;
    let uid = &cluster.create(JOBS, job(json!({"managedBy": "example.com/queue"}))).unwrap()["metadata"]["uid"];
    for (api_version, uid) in [("batch/v1", uid), ("example.com/v1", &"other".into())] {
        let owner = json!({"apiVersion": api_version, "kind": "Job", "name": "work", "uid": uid, "controller": true});
        let metadata =
            json!({"generateName": "p", "ownerReferences": [owner], "finalizers": [Job::TRACKING_FINALIZER]});
        cluster.create(PODS, json!({"metadata": metadata})).unwrap();
    }
    wait(60).await;
    assert_eq!(cluster.history().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees_with_a_live_controller() {
    let cluster = cluster();
    start(&shadow_context(&cluster));
    cluster.create(JOBS, job(json!({"completions": 4, "parallelism": 2}))).unwrap();
    wait(1).await;
    start(&context(&cluster, Faults { latency: FAULTS.latency, ..Faults::default() }, 0));
    for code in [0, 1, 1, 1, 1, 1, 0, 0, 0] {
        for _ in 0..20 {
            wait(10).await;
            assert!(metrics::encode().contains(r#"{controller="job",state="overdue"} 0"#));
        }
        exit(&cluster, &active(&cluster)[0], code);
    }
    wait(600).await;
    assert_finished(&cluster, "Complete", "CompletionsReached");
    assert_shadow_agrees("job");
}
