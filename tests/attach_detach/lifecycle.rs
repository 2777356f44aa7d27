//! Volumes of every kind, on a cluster where only the nodes and drivers misbehave.

use serde_json::{Value, json};
use std::time::Duration;
use testbed::objects::{self, Edit};
use testbed::{Behaviour, Nodes, Operation, When, paths, until};

use super::rig::{Rig, Running};

scenarios! {
    a_disk_with_an_odd_handle_moves_once_it_is_unmounted,
    a_disk_leaves_an_out_of_service_node_that_the_driver_cannot_reach,
    a_driver_error_reaches_the_pod,
    damaged_status_is_repaired,
    the_server_accepts_every_inline_translation,
    iscsi_is_listed_and_flex_is_refused,
}

async fn until_quiet(rig: &Rig) {
    let requests = || rig.proxy.count(&When::get("*")) + rig.writes();
    until("a quiet cluster gets no requests for a second", async || {
        let before = requests();
        tokio::time::sleep(Duration::from_secs(1)).await;
        requests() == before
    })
    .await;
}

async fn a_disk_with_an_odd_handle_moves_once_it_is_unmounted(rig: &Running) {
    let disk = rig.disk_without_nodes("move", "pool/a^b \"ç\"?%2F\n").await;
    let (a, b, nodes) = (&disk.a, &disk.b, Nodes::start(rig.api()));
    nodes.add(objects::node(a)).await;
    nodes.add(objects::node(b)).await;
    disk.add_pod(a).await;
    nodes.until_running("default", a).await;
    let event = rig.api().until_event("default", a, "SuccessfulAttachVolume").await;
    assert_eq!(event["message"], "AttachVolume.Attach succeeded for volume \"move\" ");
    assert_eq!(event["source"]["component"], "attachdetach-controller");

    disk.add_pod(b).await;
    disk.until_told(b, "Volume is already used by pod(s) move-a").await;
    nodes.set_unmounts_stuck(a, true).await;
    disk.delete_pod(a).await;
    disk.stays_only_on_a().await;
    nodes.set_unmounts_stuck(a, false).await;
    disk.until_moved_to_b().await;
    nodes.until_running("default", b).await;
    until_quiet(rig).await;
}

async fn a_disk_leaves_an_out_of_service_node_that_the_driver_cannot_reach(rig: &Running) {
    let disk = rig.disk("dead").await;
    disk.mount(&disk.a).await;
    rig.attacher.set_for(disk.name, Operation::Detach, Behaviour::Fail("no such instance".into()));
    let taints = json!([{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]);
    rig.api().patch(&paths::node(&disk.a), json!({"spec": {"taints": taints}})).await;
    disk.add_pod(&disk.b).await;
    disk.stays_only_on_a().await;
    disk.delete_pod(&disk.a).await;
    disk.until_listed(&disk.b).await;
    assert!(!disk.is_listed(&disk.a).await);
    until_quiet(rig).await;
}

async fn a_driver_error_reaches_the_pod(rig: &Running) {
    let disk = rig.disk("quota").await;
    rig.attacher.set_for(disk.name, Operation::Attach, Behaviour::Fail("out of quota".into()));
    disk.add_pod(&disk.a).await;
    disk.until_told(&disk.a, "AttachVolume.Attach failed for volume \"quota\" : out of quota").await;
    assert!(!disk.is_listed(&disk.a).await);
    rig.attacher.set_for(disk.name, Operation::Attach, Behaviour::Prompt);
    disk.until_listed(&disk.a).await;
    until_quiet(rig).await;
}

async fn damaged_status_is_repaired(rig: &Running) {
    let (api, disk) = (rig.api(), rig.disk("repair").await);
    let (attachment, node) = (disk.mount(&disk.a).await, paths::node(&disk.a));
    api.patch_status(&node, json!({"volumesAttached": [{"name": "ghost", "devicePath": ""}]})).await;
    disk.until_listed(&disk.a).await;
    assert_eq!(objects::volumes_attached(&api.get(&node).await).len(), 1);

    api.delete(&node).await;
    api.create(paths::NODES, objects::node(&disk.a)).await;
    disk.until_listed(&disk.a).await;
    assert_eq!(api.get(&disk.attachment(&disk.a)).await, attachment);
    until_quiet(rig).await;
}

fn pod_with(name: &str, sources: impl IntoIterator<Item = Value>) -> Value {
    let named = sources.into_iter().enumerate().map(|(index, it)| it.with(json!({"name": format!("v{index}")})));
    objects::pod(name).on_node(name).spec(json!({"volumes": named.collect::<Vec<_>>()}))
}

async fn the_server_accepts_every_inline_translation(rig: &Running) {
    let uri = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/d";
    let cases = [
        (json!({"awsElasticBlockStore": {"volumeID": "aws://z/vol-1"}}), "ebs.csi.aws.com", "vol-1"),
        (
            json!({"gcePersistentDisk": {"pdName": "d"}}),
            "pd.csi.storage.gke.io",
            "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/d",
        ),
        (json!({"azureDisk": {"diskName": "d", "diskURI": uri, "kind": "Managed"}}), "disk.csi.azure.com", uri),
        (json!({"azureFile": {"secretName": "s", "shareName": "h"}}), "file.csi.azure.com", "#s#h#v3#default"),
        (json!({"cinder": {"volumeID": "c"}}), "cinder.csi.openstack.org", "c"),
        (
            json!({"vsphereVolume": {"volumePath": "[s] d", "storagePolicyName": "p"}}),
            "csi.vsphere.vmware.com",
            "[s] d",
        ),
        (json!({"portworxVolume": {"volumeID": "x"}}), "pxd.portworx.com", "x"),
    ];
    let api = rig.api();
    api.create(paths::NODES, objects::node("inline")).await;
    let csi_node = objects::object("storage.k8s.io/v1", "CSINode", "inline")
        .annotation("storage.alpha.kubernetes.io/migrated-plugins", "kubernetes.io/portworx-volume");
    api.create(paths::CSI_NODES, csi_node.spec(json!({"drivers": []}))).await;
    api.create(&paths::pods("default"), pod_with("inline", cases.iter().map(|case| case.0.clone()))).await;
    for (_, driver, handle) in &cases {
        let attachment = api.until_exists(&paths::attachment(driver, handle, "inline")).await;
        assert_eq!(attachment["spec"]["attacher"], *driver);
        assert_eq!(attachment["spec"]["source"]["inlineVolumeSpec"]["csi"]["volumeHandle"], *handle);
    }
    api.delete(&paths::pod("default", "inline")).await;
    for (_, driver, handle) in &cases {
        api.until_gone(&paths::attachment(driver, handle, "inline")).await;
    }
    until_quiet(rig).await;
}

async fn iscsi_is_listed_and_flex_is_refused(rig: &Running) {
    let (api, node) = (rig.api(), paths::node("san"));
    // The warning is for managed nodes only, so the controller has to know this one first.
    let stale = json!({"status": {"volumesAttached": [{"name": "ghost", "devicePath": ""}]}});
    api.create(paths::NODES, objects::node("san").with(stale)).await;
    api.until(&node, "lists nothing", |node| objects::volumes_attached(node).is_empty()).await;

    let iscsi = json!({"iscsi": {"targetPortal": "192.0.2.1:3260", "iqn": "iqn.2001-04.test:disk", "lun": 1}});
    api.create(&paths::pods("default"), pod_with("san", [iscsi, json!({"flexVolume": {"driver": "acme/disk"}})])).await;
    let name = "kubernetes.io/iscsi/192.0.2.1:3260:iqn.2001-04.test:disk:1";
    api.until(&node, "lists the target", |node| objects::volumes_attached(node) == [name]).await;
    let warning = api.until_event("default", "san", "FailedAttachVolume").await;
    assert!(objects::text(&warning["message"]).contains("FlexVolume \"v1\" is unsupported"), "{warning}");
    api.delete(&paths::pod("default", "san")).await;
    api.until(&node, "lists nothing", |node| objects::volumes_attached(node).is_empty()).await;
    until_quiet(rig).await;
}
