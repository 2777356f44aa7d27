//! Restarts, failed requests and lagging watches.

use serde_json::json;
use testbed::objects::{self, Edit};
use testbed::{Behaviour, Fault, Operation, When, paths, until};

use super::rig::{Running, until_in_charge};

scenarios! {
    a_pod_returns_after_a_failed_withdrawal,
    the_kubelet_takes_a_disk_just_before_its_withdrawal,
    a_create_loses_its_reply,
    one_drivers_creates_hang,
    the_node_watch_lags,
    a_restart_comes_between_attaching_and_publishing,
    a_restart_comes_during_a_failing_detach,
    a_leftover_has_lost_its_volume,
    a_restart_follows_the_deletion_of_a_node,
}

fn status_patch(node: &str) -> When {
    When::patch(&format!("{}/status", paths::node(node)))
}

/// kubernetes/kubernetes#111000, with a patch that landed although it seemed to fail.
async fn a_pod_returns_after_a_failed_withdrawal(rig: &Running) {
    let disk = rig.disk("return").await;
    let attachment = disk.mount(&disk.a).await;
    let withdrawal = rig.proxy.inject(status_patch(&disk.a).times(1), Fault::ReplaceReply(500));
    // Without a second look at the node, the detach cannot go on before the pod is back.
    rig.proxy.inject(When::get(&paths::node(&disk.a)).skip(1), Fault::Status(503));
    disk.set_in_use(&disk.a, false).await;
    disk.delete_pod(&disk.a).await;
    withdrawal.until_hit().await;
    disk.add_pod(&disk.a).await;
    rig.proxy.until_seen(&status_patch(&disk.a), 3).await;
    disk.until_listed(&disk.a).await;
    disk.stays_only_on_a().await;
    assert_eq!(rig.api().get(&disk.attachment(&disk.a)).await, attachment);
}

async fn the_kubelet_takes_a_disk_just_before_its_withdrawal(rig: &Running) {
    let disk = rig.disk("race").await;
    disk.mount(&disk.a).await;
    let withdrawal = rig.proxy.inject(status_patch(&disk.a), Fault::Hold);
    disk.set_in_use(&disk.a, false).await;
    disk.delete_pod(&disk.a).await;
    withdrawal.until_hit().await;
    disk.set_in_use(&disk.a, true).await;
    withdrawal.release();
    until("the withdrawal is refused", async || {
        rig.proxy.seen(&status_patch(&disk.a)).iter().any(|patch| patch.status == Some(409))
    })
    .await;
    disk.stays_only_on_a().await;
    assert!(disk.is_listed(&disk.a).await);
}

async fn a_create_loses_its_reply(rig: &Running) {
    let disk = rig.disk("lost").await;
    let lost = rig.proxy.inject(When::post(paths::ATTACHMENTS).body(&disk.a).times(1), Fault::LoseReply);
    disk.mount(&disk.a).await;
    assert_eq!(lost.hits(), 1);
    assert_eq!(disk.history(), [(Operation::Attach, disk.a.clone())]);
}

async fn one_drivers_creates_hang(rig: &Running) {
    let disk = rig.disk("spared").await;
    let creates = When::post(paths::ATTACHMENTS).body("ebs.csi.aws.com");
    let hung = rig.proxy.inject(creates.clone(), Fault::Hold);
    let volume = |it| json!({"name": format!("v{it}"), "awsElasticBlockStore": {"volumeID": format!("vol-{it}")}});
    let pod = objects::pod("hung").on_node(&disk.a).spec(json!({"volumes": Vec::from_iter((0..70).map(volume))}));
    rig.api().create(&paths::pods("default"), pod).await;
    hung.until_hit().await;
    disk.mount(&disk.a).await;
    for create in rig.proxy.seen(&creates) {
        assert_eq!(create.status, None, "the other driver's disk waited for it");
        let timeout = create.parameter("timeout").map(|timeout| model::parse_go_duration(timeout).unwrap());
        assert!(timeout.is_none_or(|timeout| timeout.as_secs() > 30), "a webhook may take longer than {timeout:?}");
    }
    hung.release();
}

async fn the_node_watch_lags(rig: &Running) {
    let disk = rig.disk("lag").await;
    disk.add_pod(&disk.a).await;
    disk.until_listed(&disk.a).await;
    disk.add_pod(&disk.b).await;
    disk.until_told(&disk.b, "used by pod(s) lag-a").await;

    let lag = rig.proxy.inject(When::watch(paths::NODES), Fault::HoldReply);
    disk.set_in_use(&disk.a, true).await;
    disk.delete_pod(&disk.a).await;
    rig.proxy.until_seen(&When::get(&paths::node(&disk.a)), 1).await;
    disk.stays_only_on_a().await;
    assert!(disk.is_listed(&disk.a).await);
    lag.release();
    disk.set_in_use(&disk.a, false).await;
    disk.until_moved_to_b().await;
}

/// kubernetes/kubernetes#94912
async fn a_restart_comes_between_attaching_and_publishing(rig: &Running) {
    let disk = rig.disk("unpublished").await;
    let publishing = rig.proxy.inject(status_patch(&disk.a), Fault::Status(503));
    disk.add_pod(&disk.a).await;
    publishing.until_hit().await;
    rig.sternpost.kill();
    disk.delete_pod(&disk.a).await;
    disk.add_pod(&disk.b).await;
    rig.sternpost.restart();
    disk.until_moved_to_b().await;
}

/// kubernetes/kubernetes#120571
async fn a_restart_comes_during_a_failing_detach(rig: &Running) {
    let disk = rig.disk("stuck").await;
    let (old, path) = (disk.mount(&disk.a).await, disk.attachment(&disk.a));
    rig.attacher.set_for(disk.name, Operation::Detach, Behaviour::Fail("busy".into()));
    disk.set_in_use(&disk.a, false).await;
    disk.delete_pod(&disk.a).await;
    rig.api().until(&path, "fails to detach", |it| it["status"]["detachError"].is_object()).await;
    rig.sternpost.restart();
    disk.add_pod(&disk.a).await;
    disk.until_told(&disk.a, "volume attachment is being deleted").await;
    assert!(!disk.is_listed(&disk.a).await);
    rig.attacher.set_for(disk.name, Operation::Detach, Behaviour::Prompt);
    disk.until_listed(&disk.a).await;
    assert_ne!(objects::uid(&rig.api().get(&path).await), objects::uid(&old));
}

async fn a_leftover_has_lost_its_volume(rig: &Running) {
    let (api, disk) = (rig.api(), rig.disk("leftover").await);
    disk.mount(&disk.a).await;
    rig.sternpost.kill();
    disk.delete_pod(&disk.a).await;
    api.delete(&paths::volume(disk.name)).await;
    api.patch_status(&paths::node(&disk.a), json!({"volumesAttached": null})).await;
    rig.sternpost.restart();
    until_in_charge(&rig.sternpost).await;
    disk.stays_only_on_a().await;
    disk.set_in_use(&disk.a, false).await;
    api.until_gone(&disk.attachment(&disk.a)).await;
}

async fn a_restart_follows_the_deletion_of_a_node(rig: &Running) {
    let (api, disk) = (rig.api(), rig.disk("deleted").await);
    disk.mount(&disk.a).await;
    rig.sternpost.kill();
    api.delete(&paths::node(&disk.a)).await;
    disk.add_pod(&disk.b).await;
    rig.sternpost.restart();
    disk.until_told(&disk.b, "used by pod(s) deleted-a").await;
    disk.stays_only_on_a().await;
}
