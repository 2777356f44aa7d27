//! Beside the real kube-controller-manager.

use crate::rig::{Disk, LEASE, LEASES, Rig, until_in_charge};
use serde_json::{Value, json};
use testbed::objects::{self, Edit};
use testbed::{Fault, Operation, Process, When, holds, paths};

const ANNOTATION: &str = "sternpost/second-controller";

#[tokio::test]
async fn takes_over_from_the_stock_controller_hands_back_and_yields() {
    let rig = Rig::start().await;
    let stock = rig.plane.run_controller_manager("attachdetach", &[]);
    let sternpost = attachments_change_hands_untouched(&rig, &stock).await;
    the_guard_stops_sternpost_until_the_operator_says(&rig, &stock, &sternpost).await;
}

async fn assert_untouched(rig: &Rig, disk: &Disk<'_>, attachment: &Value) {
    assert_eq!(rig.api().get(&disk.attachment(&disk.a)).await, *attachment);
    assert_eq!(disk.history(), [(Operation::Attach, disk.a.clone())]);
    assert!(disk.is_listed(&disk.a).await);
}

/// Leaves the stock controller running, and returns sternpost stopped.
async fn attachments_change_hands_untouched(rig: &Rig, stock: &Process) -> Process {
    let api = rig.api();
    let (theirs, ours, later) = (rig.disk("theirs").await, rig.disk("ours").await, rig.disk("later").await);
    let inherited = theirs.mount(&theirs.a).await;
    // Both must also agree on the name of a translated volume.
    let volumes = json!([{"name": "disk", "awsElasticBlockStore": {"volumeID": "aws://zone/vol-1"}}]);
    api.create(&paths::pods("default"), objects::pod("inline").on_node(&theirs.b).spec(json!({"volumes": volumes})))
        .await;
    let inline = paths::attachment("ebs.csi.aws.com", "vol-1", &theirs.b);
    api.until_exists(&inline).await;
    let translated = api.patch_status(&inline, json!({"attached": true})).await;
    api.until(&paths::node(&theirs.b), "lists the volume", |node| objects::volumes_attached(node).len() == 1).await;
    stock.kill();

    let sternpost = rig.run_sternpost();
    until_in_charge(&sternpost).await;
    let made = ours.mount(&ours.a).await;
    theirs.stays_only_on_a().await;
    assert_untouched(rig, &theirs, &inherited).await;
    for write in [When::delete("*"), When::write("*/nodes/theirs-*"), When::post(paths::ATTACHMENTS).body("theirs")] {
        assert_eq!(rig.proxy.count(&write), 0);
    }
    assert!(sternpost.terminate().await.success());

    stock.restart();
    later.mount(&later.a).await;
    ours.stays_only_on_a().await;
    assert_untouched(rig, &theirs, &inherited).await;
    assert_untouched(rig, &ours, &made).await;
    assert_eq!(api.get(&inline).await, translated);
    sternpost
}

async fn the_guard_stops_sternpost_until_the_operator_says(rig: &Rig, stock: &Process, sternpost: &Process) {
    let (api, lease) = (rig.api(), format!("{LEASES}/{LEASE}"));
    let is_marked = |lease: &Value| lease["metadata"]["annotations"][ANNOTATION].is_string();
    let (first, second, waiting) = (rig.disk("first").await, rig.disk("second").await, rig.disk("waiting").await);
    sternpost.restart();
    until_in_charge(sternpost).await;
    // The stock controller has to win the race.
    let losing = || rig.proxy.inject(When::post(paths::ATTACHMENTS), Fault::Status(403));
    let rule = losing();
    first.mount(&first.a).await;
    api.until(&lease, "is created with the mark", is_marked).await;
    sternpost.until_logged("a second controller was seen").await;
    stock.kill();
    rule.release();

    let writes = rig.writes();
    waiting.add_pod(&waiting.a).await;
    holds("it writes nothing", async || rig.writes() == writes).await;
    sternpost.restart();
    sternpost.until_logged("a second controller was seen").await;
    holds("it writes nothing after a restart", async || rig.writes() == writes).await;

    let spec = json!({"holderIdentity": "someone", "leaseDurationSeconds": 15});
    api.patch(&lease, json!({"metadata": {"annotations": {ANNOTATION: null}}, "spec": spec})).await;
    waiting.until_listed(&waiting.a).await;

    losing();
    second.add_pod(&second.a).await;
    stock.restart();
    assert_eq!(api.until(&lease, "is marked again", is_marked).await["spec"], spec);
}
