//! TTL after finished. No garbage collector runs, so a Job deleted in the foreground stays to be inspected.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use testbed::objects::{self, Edit, is_deleting, text};
use testbed::{Api, Fault, When, paths, until};

use super::rig::Rig;

scenarios! {
    a_job_goes_when_it_expires,
    a_ttl_extended_during_the_delete_is_honoured,
    a_ttl_removed_behind_the_watch_is_honoured,
    a_namespace_whose_deletes_hang_delays_no_other,
}

const NAMESPACE: &str = "default";

fn ttl(seconds: Option<i32>) -> Value {
    json!({"spec": {"ttlSecondsAfterFinished": seconds}})
}

async fn create(api: &Api, name: &str, seconds: Option<i32>) -> String {
    api.create(&paths::jobs(NAMESPACE), objects::job(name).with(ttl(seconds))).await;
    paths::job(NAMESPACE, name)
}

async fn a_job_goes_when_it_expires(rig: &Rig) {
    let (api, proxy, _controller) = (rig.plane.api(), &rig.proxy, rig.run("ttl-after-finished"));
    let (running, timeless) = (create(api, "running", Some(0)).await, create(api, "timeless", None).await);
    let done = create(api, "done", Some(3)).await;
    proxy.inject(When::delete(&done).times(1), Fault::Status(503));
    api.complete_job(NAMESPACE, "timeless").await;
    api.complete_job(NAMESPACE, "done").await;

    let job = api.until(&done, "is deleted", is_deleting).await;
    let time = |field: &Value| text(field).parse::<Timestamp>().unwrap();
    let kept_for = time(&job["metadata"]["deletionTimestamp"]).duration_since(time(&job["status"]["completionTime"]));
    assert!(kept_for >= SignedDuration::from_secs(3), "{kept_for}");
    assert_eq!(job["metadata"]["finalizers"], json!(["foregroundDeletion"]));
    assert!(!is_deleting(&api.get(&running).await) && !is_deleting(&api.get(&timeless).await));

    api.patch(&timeless, ttl(Some(0))).await;
    api.until(&timeless, "is deleted", is_deleting).await;
}

async fn a_ttl_extended_during_the_delete_is_honoured(rig: &Rig) {
    let (api, proxy, _controller) = (rig.plane.api(), &rig.proxy, rig.run("ttl-after-finished"));
    let job = create(api, "extended", Some(0)).await;
    let held = proxy.inject(When::delete(&job), Fault::Hold);
    api.complete_job(NAMESPACE, "extended").await;
    held.until_hit().await;
    api.patch(&job, ttl(Some(i32::MAX))).await;
    held.release();
    assert_eq!(until("the delete is answered", async || proxy.seen(&When::delete(&job))[0].status).await, 409);
    assert!(!is_deleting(&api.get(&job).await));
}

async fn a_ttl_removed_behind_the_watch_is_honoured(rig: &Rig) {
    let (api, proxy, _controller) = (rig.plane.api(), &rig.proxy, rig.run("ttl-after-finished"));
    let job = create(api, "reprieved", Some(0)).await;
    let read = proxy.inject(When::get(&job), Fault::Hold);
    api.complete_job(NAMESPACE, "reprieved").await;
    read.until_hit().await;
    let lag = proxy.inject(When::watch("*/jobs"), Fault::HoldReply);
    api.patch(&job, ttl(None)).await;
    read.release();
    until("the read is answered", async || proxy.seen(&When::get(&job))[0].status).await;
    testbed::holds("no delete is sent", async || proxy.count(&When::delete(&job)) == 0).await;
    lag.release();
}

async fn a_namespace_whose_deletes_hang_delays_no_other(rig: &Rig) {
    let (api, proxy, _controller) = (rig.plane.api(), &rig.proxy, rig.run("ttl-after-finished"));
    const HUNG: &str = "kube-public";
    let deletes = When::delete(&paths::job(HUNG, "*"));
    let hung = proxy.inject(deletes.clone(), Fault::Hold);
    for name in ["a", "b", "c", "d", "e", "f"] {
        api.create(&paths::jobs(HUNG), objects::job(name).with(ttl(Some(0)))).await;
        api.complete_job(HUNG, name).await;
    }
    hung.until_hits(5).await;
    let job = create(api, "spared", Some(0)).await;
    api.complete_job(NAMESPACE, "spared").await;
    api.until(&job, "is deleted", is_deleting).await;
    assert_eq!(proxy.count(&deletes), 5, "the namespace has more workers than the flag allows");
    hung.release();
}
