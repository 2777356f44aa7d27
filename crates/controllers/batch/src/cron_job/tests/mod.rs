//! The controller on the simulated cluster.

mod faults;

use controller::Context;
use serde_json::{Value, json};
use simulator::{Cluster, Faults};
use tokio::task::JoinHandle;

use super::CronJobOptions;
use crate::fixtures::*;

const CRON_JOBS: &str = "/apis/batch/v1/namespaces/default/cronjobs";
const TICK: &str = "/apis/batch/v1/namespaces/default/cronjobs/tick";
/// The minute at which the cluster starts.
const START: i64 = 31_557_600;

fn start(context: &Context) -> JoinHandle<anyhow::Result<()>> {
    tokio::spawn(CronJobOptions { concurrent_cron_job_syncs: 5.try_into().unwrap() }.start(context))
}

fn with_cron_job(spec: Value) -> Cluster {
    let (cluster, template) = (cluster(), json!({"metadata": {"labels": {"a": "b"}}, "spec": {"fromTheFuture": 1}}));
    let spec = with(json!({"schedule": "* * * * *", "timeZone": "UTC", "jobTemplate": template}), spec);
    cluster.create(CRON_JOBS, json!({"metadata": {"name": "tick"}, "spec": spec})).unwrap();
    cluster
}

fn running(spec: Value) -> Cluster {
    let cluster = with_cron_job(spec);
    start(&context(&cluster, Faults::default(), 0));
    cluster
}

/// Counted from the cluster's start.
fn minutes<'a>(names: impl Iterator<Item = &'a str>) -> Vec<i64> {
    names.map(|name| name.strip_prefix("tick-").unwrap().parse::<i64>().unwrap() - START).collect()
}

fn runs(cluster: &Cluster) -> Vec<i64> {
    minutes(created(cluster, "jobs.batch").iter().map(name))
}

fn kept(cluster: &Cluster) -> Vec<i64> {
    minutes(cluster.list(JOBS).iter().map(name))
}

fn status(cluster: &Cluster) -> Value {
    cluster.get(TICK).unwrap()["status"].take()
}

fn active(cluster: &Cluster) -> Vec<i64> {
    minutes(items(&status(cluster)["active"]).map(|job| job["name"].as_str().unwrap()))
}

fn path(minute: i64) -> String {
    format!("{JOBS}/tick-{}", START + minute)
}

fn add_job(cluster: &Cluster, minute: i64, is_owned: bool) {
    let uid = &cluster.get(TICK).unwrap()["metadata"]["uid"];
    let owners = is_owned.then(|| json!([{"kind": "CronJob", "name": "tick", "uid": uid, "controller": true}]));
    let metadata = json!({"name": format!("tick-{}", START + minute), "ownerReferences": owners});
    cluster.create(JOBS, json!({"metadata": metadata})).unwrap();
}

fn finish(cluster: &Cluster, minute: i64, kind: &str) {
    let status = json!({"conditions": [{"type": kind, "status": "True"}], "completionTime": cluster.now()});
    cluster.patch(&format!("{}/status", path(minute)), json!({"status": status})).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_job_gets_the_whole_template_at_the_zones_time() {
    let cluster = running(json!({"schedule": "0 9 * * *", "timeZone": "Asia/Kathmandu"}));
    let foreign = json!({"metadata": {"annotations": {"a": "b"}}, "status": {"fromTheFuture": 1}});
    cluster.patch(&format!("{TICK}/status"), foreign).unwrap();
    wait(86_400).await;
    let [job] = &cluster.list(JOBS)[..] else { panic!("{:?}", runs(&cluster)) };
    let annotations = json!({"batch.kubernetes.io/cronjob-scheduled-timestamp": "2030-01-01T09:00:00+05:45"});
    assert_eq!([&job["metadata"]["annotations"], &job["metadata"]["labels"]], [&annotations, &json!({"a": "b"})]);
    assert_eq!((&job["spec"], runs(&cluster), active(&cluster)), (&json!({"fromTheFuture": 1}), vec![195], vec![195]));
    assert_eq!(
        [&job["metadata"]["creationTimestamp"], &status(&cluster)["lastScheduleTime"]],
        ["2030-01-01T03:15:00Z"; 2]
    );
    assert_eq!(cluster.get(TICK).unwrap()["metadata"]["annotations"], json!({"a": "b"}));
    assert_eq!(status(&cluster)["fromTheFuture"], 1);
}

#[tokio::test(start_paused = true)]
async fn the_concurrency_policy_decides_about_a_job_that_still_runs() {
    for (policy, expected) in [("Allow", vec![1, 2, 3]), ("Forbid", vec![1]), ("Replace", vec![3])] {
        let cluster = running(json!({"concurrencyPolicy": policy}));
        wait(190).await;
        assert_eq!([&kept(&cluster), &active(&cluster)], [&expected; 2], "{policy}");
        if policy == "Forbid" {
            cluster.delete(&path(1), Value::Null).unwrap();
            wait(1).await;
            assert_eq!((active(&cluster), events(&cluster, "MissingJob")), (vec![3], 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn history_keeps_the_newest_of_each_result() {
    let cluster = running(json!({"successfulJobsHistoryLimit": 2, "failedJobsHistoryLimit": 0}));
    wait(310).await;
    for (minute, kind) in [(1, "Complete"), (2, "Complete"), (3, "Failed"), (4, "Complete")] {
        finish(&cluster, minute, kind);
    }
    wait(1).await;
    assert_eq!((kept(&cluster), active(&cluster), events(&cluster, "SawCompletedJob")), (vec![2, 4, 5], vec![5], 4));
    assert_eq!(status(&cluster)["lastSuccessfulTime"], "2030-01-01T00:05:10Z");
}

#[tokio::test(start_paused = true)]
async fn only_the_latest_missed_time_runs_and_only_within_the_deadline() {
    for (schedule, deadline, expected, warning) in [
        ("* * * * *", None, vec![200, 201], "TooManyMissedTimes"),
        ("* * * * *", Some(10), vec![201], "MissSchedule"),
        ("@every 67m", Some(60), vec![201], "MissSchedule"),
    ] {
        let cluster =
            with_cron_job(json!({"schedule": schedule, "suspend": true, "startingDeadlineSeconds": deadline}));
        let controller = start(&context(&cluster, Faults::default(), 0));
        wait(200 * 60 + 30).await;
        cluster.patch(TICK, json!({"spec": {"suspend": false}})).unwrap();
        wait(60).await;
        assert_eq!((runs(&cluster), events(&cluster, warning)), (expected, 1), "{schedule}");
        controller.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_schedule_does_not_run_its_past() {
    let cluster = running(json!({"schedule": "0 3 * * *"}));
    wait(12 * 3600).await;
    cluster.patch(TICK, json!({"spec": {"schedule": "0 5 * * *"}})).unwrap();
    wait(86_400).await;
    assert_eq!(runs(&cluster), [3 * 60, 29 * 60]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_schedule_gets_an_event_and_runs_once_it_is_mended() {
    for (spec, reason) in [
        (json!({"schedule": "61 * * * *"}), "UnparseableSchedule"),
        (json!({"schedule": "0 0 30 2 *"}), "InvalidSchedule"),
        (json!({"schedule": "TZ=UTC @yearly"}), "UnsupportedSchedule"),
        (json!({"timeZone": "Moon/Tycho"}), "UnknownTimeZone"),
    ] {
        let cluster = running(spec);
        wait(90).await;
        assert_eq!((runs(&cluster), events(&cluster, reason)), (vec![], 1), "{reason}");
        cluster.patch(TICK, json!({"spec": {"schedule": "* * * * *", "timeZone": "UTC"}})).unwrap();
        wait(60).await;
        assert_eq!(runs(&cluster), [2]);
    }
}

#[tokio::test(start_paused = true)]
async fn jobs_that_others_made_stop_at_most_their_own_time() {
    let cluster = running(json!({"concurrencyPolicy": "Forbid"}));
    add_job(&cluster, 1, false);
    add_job(&cluster, 9999, true);
    wait(130).await;
    assert_eq!((active(&cluster), events(&cluster, "FailedCreate")), (vec![2], 1));
    assert!(events(&cluster, "UnexpectedJob") > 0);
}

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees_with_a_live_controller() {
    let cluster = with_cron_job(json!({"schedule": "*/5 * * * *", "successfulJobsHistoryLimit": 1}));
    start(&shadow_context(&cluster));
    start(&context(&cluster, Faults { latency: FAULTS.latency, ..Faults::default() }, 0));
    wait(100).await;
    for minute in [5, 10, 15] {
        wait(300).await;
        finish(&cluster, minute, "Complete");
    }
    wait(150).await;
    assert_eq!(kept(&cluster), [15]);
    assert_shadow_agrees("cronjob");
}
