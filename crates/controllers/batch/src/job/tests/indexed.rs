use super::*;

fn indexed(size: i32, more: Value) -> Value {
    with(json!({"completionMode": "Indexed", "completions": size, "parallelism": size}), more)
}

fn pod_of(cluster: &Cluster, wanted: i32) -> Value {
    active(cluster).into_iter().find(|pod| index(pod) == Some(wanted)).unwrap()
}

fn active_indexes(cluster: &Cluster) -> Vec<i32> {
    let mut indexes: Vec<_> = active(cluster).iter().map(|pod| index(pod).unwrap()).collect();
    indexes.sort_unstable();
    indexes
}

#[tokio::test(start_paused = true)]
async fn a_pod_learns_its_index_and_keeps_the_rest_of_the_template() {
    let (cluster, mut long) = (cluster(), job(indexed(11, json!({}))));
    let own = json!({"name": "init", "env": [{"name": "JOB_COMPLETION_INDEX", "value": "mine"}]});
    long["spec"]["template"]["spec"]["initContainers"] = json!([own]);
    long["metadata"]["name"] = "w".repeat(60).into();
    cluster.create(JOBS, long).unwrap();
    start(&context(&cluster, Faults::default(), 0));
    wait(1).await;
    let pod = pod_of(&cluster, 10);
    assert_eq!(pod["metadata"]["generateName"], "w".repeat(54) + "-10-");
    assert_eq!(pod["metadata"]["labels"], json!({"app": "work", JobPod::INDEX: "10"}));
    let source = json!({"fieldRef": {"fieldPath": "metadata.labels['batch.kubernetes.io/job-completion-index']"}});
    let main =
        json!({"name": "main", "fromTheFuture": 1, "env": [{"name": "JOB_COMPLETION_INDEX", "valueFrom": source}]});
    let hostname = "w".repeat(60) + "-10";
    assert_eq!(
        pod["spec"],
        json!({"nodeName": "n", "hostname": hostname, "containers": [main], "initContainers": [own]})
    );
}

#[tokio::test(start_paused = true)]
async fn each_index_has_its_own_failures_and_backoff() {
    let on = |code, action| json!({"action": action, "onExitCodes": {"operator": "In", "values": [code]}});
    let policy = json!({"rules": [on(3, "FailIndex"), on(4, "Ignore")]});
    let cluster = running(indexed(4, json!({"backoffLimitPerIndex": 1, "podFailurePolicy": policy}))).await;
    [0, 1, 3, 4].into_iter().zip(0..).for_each(|(code, index)| exit(&cluster, &pod_of(&cluster, index), code));
    wait(9).await;
    let held: Vec<_> = cluster.list(PODS).iter().filter(|pod| is_tracked(pod)).filter_map(index).collect();
    assert_eq!((held, active_indexes(&cluster)), (vec![1, 3], vec![]));
    wait(2).await;
    let failures = |index| {
        let annotations = pod_of(&cluster, index)["metadata"]["annotations"].take();
        json!([annotations[JobPod::INDEX_FAILURES], annotations[JobPod::IGNORED_INDEX_FAILURES]])
    };
    assert_eq!([1, 3].map(failures), [json!(["1", null]), json!(["0", "1"])]);
    [1, 3].into_iter().for_each(|index| exit(&cluster, &pod_of(&cluster, index), 1));
    wait(19).await;
    assert!(active(&cluster).is_empty());
    wait(2).await;
    exit(&cluster, &pod_of(&cluster, 3), 0);
    wait(3).await;
    assert_finished(&cluster, "Failed", "FailedIndexes");
    assert_eq!(counts(&cluster), [0, 0, 2, 4]);
    assert_eq!(["completedIndexes", "failedIndexes"].map(|field| status(&cluster)[field].take()), ["0,3", "1,2"]);
}

#[tokio::test(start_paused = true)]
async fn too_many_failed_indexes_stop_the_rest() {
    let cluster = running(indexed(4, json!({"backoffLimitPerIndex": 0, "maxFailedIndexes": 1}))).await;
    for (index, left) in [(0, 3), (1, 0)] {
        exit(&cluster, &pod_of(&cluster, index), 1);
        wait(30).await;
        assert_eq!(active(&cluster).len(), left);
    }
    stop_deleted(&cluster);
    wait(3).await;
    assert_finished(&cluster, "Failed", "MaxFailedIndexesExceeded");
}

#[tokio::test(start_paused = true)]
async fn a_success_policy_stops_the_rest_without_failing_them() {
    for (rule, order) in [
        (json!({"succeededIndexes": "0,2"}), [0, 1, 2]),
        (json!({"succeededIndexes": "1-4", "succeededCount": 2}), [0, 4, 2]),
        (json!({"succeededCount": 3}), [4, 3, 2]),
    ] {
        let cluster = running(indexed(5, json!({"backoffLimit": 0, "successPolicy": {"rules": [rule]}}))).await;
        for index in order {
            exit(&cluster, &pod_of(&cluster, index), 0);
            wait(30).await;
        }
        assert_eq!(conditions(&status(&cluster)), ["SuccessCriteriaMet: SuccessPolicy"]);
        stop_deleted(&cluster);
        wait(3).await;
        assert_finished(&cluster, "Complete", "SuccessPolicy");
        assert_eq!(counts(&cluster), [0, 0, 3, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn scaling_forgets_the_indexes_that_it_cuts_off_and_a_second_pod_of_an_index_goes() {
    let cluster = running(indexed(5, json!({}))).await;
    [0, 4].into_iter().for_each(|index| exit(&cluster, &pod_of(&cluster, index), 0));
    add_twin(&cluster, &pod_of(&cluster, 1));
    for (size, indexes, completed) in [(5, vec![1, 2, 3], "0,4"), (3, vec![1, 2], "0"), (6, vec![1, 2, 3, 4, 5], "0")] {
        cluster.patch(WORK, json!({"spec": {"completions": size, "parallelism": size}})).unwrap();
        wait(30).await;
        assert_eq!(
            (active_indexes(&cluster), status(&cluster)["completedIndexes"].take()),
            (indexes, completed.into())
        );
    }
    assert_eq!(counts(&cluster), [5, 2, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn the_largest_job_is_started_a_burst_at_a_time() {
    let cluster = cluster();
    cluster.create(JOBS, job(indexed(i32::MAX, json!({})))).unwrap();
    start(&context(&cluster, Faults::default(), 0));
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    assert!(active_indexes(&cluster).into_iter().eq(0..500));
}
