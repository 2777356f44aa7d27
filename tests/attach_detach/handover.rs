//! Beside the real kube-controller-manager.

use serde_json::{Value, json};
use testbed::objects::{self, Edit};
use testbed::{Behaviour, Fault, Operation, Process, When, holds, paths};

use super::rig::{Disk, LEASE, LEASES, Rig, until_in_charge};

scenarios! {
    attachments_change_hands_untouched,
    the_guard_stops_sternpost_until_the_operator_says,
    the_guard_works_in_another_namespace_and_without_optional_permissions,
}

const ANNOTATION: &str = "sternpost/second-controller";
const PAST: &str = "2000-01-01T00:00:00.000000Z";
const FUTURE: &str = "2999-01-01T00:00:00.000000Z";

fn mark(lease: &Value) -> &str {
    objects::text(&lease["metadata"]["annotations"][ANNOTATION])
}

fn unmark() -> Value {
    json!({"metadata": {"annotations": {ANNOTATION: null}}})
}

async fn assert_untouched(rig: &Rig, disk: &Disk<'_>, attachment: &Value) {
    assert_eq!(rig.api().get(&disk.attachment(&disk.a)).await, *attachment);
    assert_eq!(disk.history(), [(Operation::Attach, disk.a.clone())]);
    assert!(disk.is_listed(&disk.a).await);
}

async fn attachments_change_hands_untouched(rig: &Rig) {
    let (api, stock) = (rig.api(), rig.plane.run_controller_manager("attachdetach", &[]));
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

    let sternpost = sternpost_waits_while_the_stock_controller_seems_to_run(rig).await;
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
}

fn manager(name: &str, controllers: &str) -> Value {
    let mut pod = objects::pod(&format!("kube-controller-manager-{name}"));
    pod["spec"]["containers"][0]["command"] = json!(["kube-controller-manager", "--controllers", controllers]);
    pod
}

fn managers_lease(holder: &str, since: &str) -> Value {
    let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "acquireTime": since, "renewTime": FUTURE});
    objects::object("coordination.k8s.io/v1", "Lease", "kube-controller-manager").spec(spec)
}

/// Plays the stock manager's pod and Lease. Returns sternpost in charge.
async fn sternpost_waits_while_the_stock_controller_seems_to_run(rig: &Rig) -> Process {
    let (api, pods) = (rig.api(), paths::pods("kube-system"));
    api.create(LEASES, managers_lease("first", PAST)).await;
    api.create_all(&pods, [manager("old", "*"), manager("new", "*,-attachdetach")]).await;

    let sternpost = rig.run_sternpost();
    sternpost.until_logged("pod kube-system/kube-controller-manager-old").await;
    api.delete(&format!("{pods}/kube-controller-manager-old")).await;
    sternpost.until_logged("first ran it at").await;
    assert!(!sternpost.log().contains("has taken over"));
    let successor = json!({"spec": {"holderIdentity": "second", "acquireTime": FUTURE}});
    api.patch(&format!("{LEASES}/kube-controller-manager"), successor).await;
    until_in_charge(&sternpost).await;

    api.create(&pods, manager("upgraded", "*")).await;
    sternpost.until_logged("pod kube-system/kube-controller-manager-upgraded").await;
    api.delete(&format!("{pods}/kube-controller-manager-upgraded")).await;
    sternpost
}

async fn the_guard_stops_sternpost_until_the_operator_says(rig: &Rig) {
    let (api, lease) = (rig.api(), format!("{LEASES}/{LEASE}"));
    // Every sign says that the stock controller is off, and yet it runs.
    api.create(LEASES, managers_lease("second", FUTURE)).await;
    api.create(&paths::pods("kube-system"), manager("new", "*,-attachdetach")).await;
    let stock = rig.plane.run_controller_manager("attachdetach", &[]);
    let is_marked = |lease: &Value| lease["metadata"]["annotations"][ANNOTATION].is_string();
    let (first, second, waiting) = (rig.disk("first").await, rig.disk("second").await, rig.disk("waiting").await);
    let sternpost = rig.run_sternpost();
    until_in_charge(&sternpost).await;
    // The stock controller has to win the race.
    let rule = rig.proxy.inject(When::post(paths::ATTACHMENTS), Fault::Status(403));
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

    // The only manager that can be seen has the controller off, so an event in its name proves nothing.
    let about = json!({"kind": "Pod", "namespace": "default", "name": "any"});
    let forged = json!({"involvedObject": about, "source": {"component": "attachdetach-controller"}});
    let events = "/api/v1/namespaces/default/events?fieldManager=kube-controller-manager";
    api.create(events, objects::object("v1", "Event", "forged").with(forged)).await;
    sternpost.until_logged("default/forged").await;
    api.delete(&paths::pod("kube-system", "kube-controller-manager-new")).await;
    holds("it is not stopped", async || !is_marked(&api.get(&lease).await)).await;

    // This time the stock controller finds the attachment made, and leaves no trace but an event. It holds no Lease.
    api.delete(&format!("{LEASES}/kube-controller-manager")).await;
    rig.attacher.set_for(second.name, Operation::Attach, Behaviour::Fail("busy".into()));
    second.add_pod(&second.a).await;
    second.until_told(&second.a, "busy").await;
    stock.restart();
    sternpost.until_logged("gets a head start").await;
    let third = rig.disk("third").await;
    third.add_pod(&third.a).await;
    let marked = api.until(&lease, "is marked again", is_marked).await;
    assert!(mark(&marked).contains("created VolumeAttachment"), "{marked}");
    assert_eq!(rig.proxy.count(&When::post(paths::ATTACHMENTS).body("third")), 0);
    assert_eq!(marked["spec"], spec);
}

/// Starts with the annotation on the Lease in kube-system, as 0.1.0 leaves it.
async fn the_guard_works_in_another_namespace_and_without_optional_permissions(rig: &Rig) {
    let (api, old_lease) = (rig.api(), format!("{LEASES}/{LEASE}"));
    let marked = objects::object("coordination.k8s.io/v1", "Lease", LEASE)
        .annotation(ANNOTATION, "kube-controller-manager recorded the event default/second-a");
    api.create(LEASES, marked).await;
    rig.disk("second").await;
    rig.proxy.inject(When::any("/api/v1/events"), Fault::Status(403));
    rig.proxy.inject(When::any("*/leases/kube-controller-manager"), Fault::Status(403));
    let sternpost = rig.run_sternpost_with(&["--leader-elect-resource-namespace=default"]);
    sternpost.until_logged("kubectl -n kube-system annotate").await;
    api.patch(&old_lease, unmark()).await;
    until_in_charge(&sternpost).await;

    let status = format!("{}/status?fieldManager=kube-controller-manager", paths::node("second-b"));
    api.patch(&status, json!({"status": {"volumesAttached": [{"name": "any", "devicePath": ""}]}})).await;
    sternpost.until_logged("kubectl -n default annotate").await;
    let lease = api.get(&paths::lease("default", LEASE)).await;
    assert_eq!(mark(&lease), "kube-controller-manager wrote the status of node second-b");
}
