//! Jobs and CronJobs, for what the simulator cannot show: protobuf, validation, the stock roles and the stock controllers.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use testbed::{
    Api, ControlPlane, Process,
    objects::{self, Edit, condition, items, name},
    paths, until,
};

use crate::support::run;

scenarios! {
    an_indexed_job_follows_its_policies,
    a_cron_jobs_run_is_counted_once_across_handovers,
    an_announced_job_is_created_only_if_it_never_existed,
}

const CONTROLLERS: &str = "job,cronjob";
const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
const CRON_JOBS: &str = "/apis/batch/v1/namespaces/default/cronjobs";
const INDEX: &str = "batch.kubernetes.io/job-completion-index";

fn start(plane: &ControlPlane) -> Process {
    run(CONTROLLERS, &plane.kubeconfig_flag(), &["--use-service-account-credentials"])
}

async fn pending(api: &Api, count: usize) -> Vec<Value> {
    until(&format!("{count} pods are pending"), async || {
        let mut pods = api.list(&paths::pods("default")).await;
        pods.retain(|pod| pod["status"]["phase"] == "Pending");
        pods.sort_by_key(|pod| pod["metadata"]["labels"][INDEX].to_string());
        (pods.len() == count).then_some(pods)
    })
    .await
}

/// It ended long ago, so its replacement need not wait.
async fn exit(api: &Api, pod: &Value, code: i32) {
    let state = json!({"terminated": {"exitCode": code, "finishedAt": "2020-01-01T00:00:00Z"}});
    let container = json!({"name": pod["spec"]["containers"][0]["name"], "state": state});
    let status = json!({"phase": if code == 0 { "Succeeded" } else { "Failed" }, "containerStatuses": [container]});
    api.patch_status(&paths::pod("default", name(pod)), status).await;
}

async fn an_indexed_job_follows_its_policies(plane: &ControlPlane) {
    let (api, _running, path) = (plane.api(), start(plane), format!("{JOBS}/work"));
    let on = |code, action| json!({"action": action, "onExitCodes": {"operator": "In", "values": [code, 99]}});
    let job = objects::job("work").annotation("kept", "yes").spec(json!({
        "completionMode": "Indexed", "completions": 4, "parallelism": 4, "backoffLimitPerIndex": 1,
        "podFailurePolicy": {"rules": [on(3, "FailIndex"), on(4, "Ignore")]},
        "template": {"spec": {"initContainers": [{"name": "init", "image": "example.test/init", "workingDir": "/w"}]}},
    }));
    api.create(JOBS, job).await;
    let first = pending(api, 4).await;
    let spec = &first[2]["spec"];
    assert_eq!([&spec["hostname"], &spec["initContainers"][0]["workingDir"]], ["work-2", "/w"]);
    for list in ["containers", "initContainers"] {
        let variable = &spec[list][0]["env"][0];
        assert_eq!(variable["valueFrom"]["fieldRef"]["fieldPath"], format!("metadata.labels['{INDEX}']"));
    }
    for (pod, code) in first.iter().zip([0, 1, 3, 4]) {
        exit(api, pod, code).await;
    }
    api.until(&path, "has counted the first pods", |job| job["status"]["failed"] == 2).await;

    // The failures of an index are forgotten with its last pod, so suspension comes last.
    let second = pending(api, 2).await;
    exit(api, &second[0], 1).await;
    api.until(&path, "has two failed indexes", |job| job["status"]["failedIndexes"] == "1,2").await;
    api.patch(&path, json!({"spec": {"suspend": true}})).await;
    api.until_event("default", "work", "Suspended").await;
    api.until_gone(&paths::pod("default", name(&second[1]))).await;
    api.patch(&path, json!({"spec": {"suspend": false}})).await;
    exit(api, &pending(api, 1).await[0], 0).await;

    let job = api.until(&path, "has failed", |job| condition(job, "Failed")["reason"] == "FailedIndexes").await;
    let counts = ["succeeded", "failed", "completedIndexes"].map(|field| &job["status"][field]);
    assert_eq!(json!([counts, job["metadata"]["annotations"]["kept"]]), json!([[2, 3, "0,3"], "yes"]));
    assert!(api.list(&paths::pods("default")).await.iter().all(|pod| items(&pod["metadata"]["finalizers"]).is_empty()));
}

async fn a_cron_jobs_run_is_counted_once_across_handovers(plane: &ControlPlane) {
    let (api, path) = (plane.api(), format!("{CRON_JOBS}/yearly"));
    let template = json!({"spec": objects::job("yearly").spec(json!({"completions": 3}))["spec"]});
    let spec = json!({"schedule": "@yearly", "timeZone": "Asia/Kathmandu", "jobTemplate": template});
    api.create(CRON_JOBS, objects::object("batch/v1", "CronJob", "yearly").spec(spec)).await;
    api.patch_status(&path, json!({"lastScheduleTime": "2020-01-01T00:00:00Z"})).await;

    let ours = start(plane);
    let cron = api.until(&path, "has run", |cron| items(&cron["status"]["active"]).len() == 1).await;
    let job = format!("{JOBS}/{}", objects::text(&cron["status"]["active"][0]["name"]));
    let pod = pending(api, 1).await.remove(0);
    ours.kill();
    exit(api, &pod, 0).await;

    let stock = plane.run_controller_manager(CONTROLLERS, &[]);
    let pod = pending(api, 1).await.remove(0);
    stock.kill();
    exit(api, &pod, 0).await;

    let _ours = start(plane);
    exit(api, &pending(api, 1).await[0], 0).await;
    let cron = api.until(&path, "has succeeded", |cron| cron["status"]["lastSuccessfulTime"].is_string()).await;
    let job = api.get(&job).await;
    assert_eq!(cron["status"]["lastSuccessfulTime"], job["status"]["completionTime"]);
    assert_eq!((&job["status"]["succeeded"], items(&cron["status"]["active"])), (&json!(3), &[][..]));
    assert_eq!([api.list(JOBS).await.len(), api.list(&paths::pods("default")).await.len()], [1, 3]);
    let scheduled = &job["metadata"]["annotations"]["batch.kubernetes.io/cronjob-scheduled-timestamp"];
    assert!(objects::text(scheduled).ends_with("-01-01T00:00:00+05:45"), "{scheduled}");
}

/// As a leader leaves it that is killed just before or just after it creates a Job. The server's restart loses the
/// changes since the first two announcements.
async fn an_announced_job_is_created_only_if_it_never_existed() {
    const ANNOUNCEMENT: &str = "sternpost/creating-job";
    let plane = &ControlPlane::start().await;
    let (api, due) = (plane.api(), Timestamp::from_second(Timestamp::now().as_second() - 60).unwrap());
    let job_name = |cron: &str| format!("{cron}-{}", due.as_second() / 60);
    let cases = ["forgotten", "forgotten-with-event", "absent", "deleted"];
    for cron in cases {
        if cron == "absent" {
            plane.server().restart().await;
        }
        let version = api.get(JOBS).await["metadata"]["resourceVersion"].take();
        let version = objects::text(&version);
        let spec = json!({"schedule": "@every 1h", "jobTemplate": {"spec": objects::job(cron)["spec"]}});
        let mut object = objects::object("batch/v1", "CronJob", cron).spec(spec);
        object["metadata"]["annotations"] = json!({ANNOUNCEMENT: format!("{},{version}", due.as_second()), "a": "b"});
        api.create(CRON_JOBS, object).await;
        let last = due - SignedDuration::from_hours(1);
        api.patch_status(&format!("{CRON_JOBS}/{cron}"), json!({"lastScheduleTime": last.to_string()})).await;
    }
    api.create(JOBS, objects::job(&job_name("deleted"))).await;
    api.delete_with(&format!("{JOBS}/{}", job_name("deleted")), json!({"propagationPolicy": "Background"})).await;
    let subject = json!({"kind": "Job", "namespace": "default", "name": job_name("forgotten-with-event")});
    let event = objects::object("v1", "Event", "ran").with(json!({"involvedObject": subject}));
    api.create("/api/v1/namespaces/default/events", event).await;

    let _ours = start(plane);
    for cron in cases {
        let is_recorded = |cron: &Value| cron["status"]["lastScheduleTime"] == due.to_string();
        let cron = api.until(&format!("{CRON_JOBS}/{cron}"), "has recorded the time", is_recorded).await;
        assert_eq!(cron["metadata"]["annotations"], json!({"a": "b"}));
    }
    assert_eq!(Vec::from_iter(api.list(JOBS).await.iter().map(name)), ["absent", "forgotten"].map(job_name));
}
