//! A replica from standing by to leading, and what it then reports.

use std::collections::BTreeSet;

use serde_json::json;
use sternpost::{CONTROLLERS, Descriptor};
use testbed::objects::{self, DRIVER, Edit};
use testbed::{ControlPlane, Fault, When, holds, paths};

use super::chores::{self, Cluster};
use super::replica::Replica;
use crate::support::{NODE_TTL, nobody};

scenarios! {
    a_standby_writes_nothing_and_catches_up_before_it_leads,
}

/// They do not start without keys or ranges.
const IDLE: [&str; 3] =
    ["certificatesigningrequest-signing-controller", "serviceaccount-token-controller", "node-ipam-controller"];

/// The scheduler's standby is tested with the election.
fn controllers() -> impl Iterator<Item = &'static Descriptor> {
    CONTROLLERS.iter().filter(|controller| controller.lease_group.is_some() && !IDLE.contains(&controller.name))
}

async fn a_standby_writes_nothing_and_catches_up_before_it_leads(Cluster { plane, .. }: &Cluster) {
    let api = plane.api();
    let held = json!({"holderIdentity": "another", "leaseDurationSeconds": 3600});
    let names = BTreeSet::from_iter(controllers().filter_map(Descriptor::lease));
    let leases = names.iter().map(|name| objects::object("coordination.k8s.io/v1", "Lease", name).spec(held.clone()));
    api.create_all(&paths::leases("kube-system"), leases).await;
    chores::add(api, "second").await;
    chores::add_node_with_pod(api, "outdated").await;
    let secret = paths::secrets("default") + "/reprieved";
    let garbage = objects::object("v1", "Secret", "reprieved").owners([nobody("v1", "ConfigMap")]);
    api.create(&paths::secrets("default"), garbage).await;
    let flag = format!("--controllers={}", Vec::from_iter(controllers().map(|it| it.name)).join(","));
    let replica = Replica::start(plane, &[&flag]).await;
    let proxy = &replica.proxy;
    holds("a standby writes nothing", async || proxy.count(&When::write("*")) == 0).await;

    // The standby goes on seeing two reasons to write that are gone before its election.
    let lags = ["*/nodes", "*/pods"].map(|path| proxy.inject(When::watch(path), Fault::HoldReply));
    api.patch(&paths::node("outdated"), json!({"metadata": {"annotations": {NODE_TTL: "0"}}})).await;
    chores::delete_pod(api, "outdated").await;
    // And a third, on a watch that cannot catch up at all.
    let stuck = [
        proxy.inject(When::watch("/api/v1/secrets"), Fault::HoldReply),
        proxy.inject(When::get("/api/v1/secrets"), Fault::Status(403)),
    ];
    api.patch(&secret, json!({"metadata": {"ownerReferences": null}})).await;
    // A migration is counted even if the watch shows its end before the write's reply does.
    let success = When::write("*/storageversionmigrations/*").body("StorageVersionMigrationSucceeded");
    let late_reply = proxy.inject(success, Fault::HoldReply);
    for name in &names {
        let lease = paths::lease("kube-system", name);
        api.patch(&lease, json!({"spec": {"holderIdentity": ""}})).await;
        api.until(&lease, "is taken", |lease| !objects::text(&lease["spec"]["holderIdentity"]).is_empty()).await;
    }
    let outdated = [When::write("*/nodes/outdated*"), When::post(paths::ATTACHMENTS).body("outdated")];
    let is_restrained = async || outdated.iter().all(|write| proxy.count(write) == 0);
    holds("nothing is written on old news", is_restrained).await;
    lags.iter().for_each(|lag| lag.release());
    chores::until_done(api, "second").await;
    assert!(is_restrained().await);

    let warning = replica.process.until_logged("leading before everything has caught up").await;
    assert!(warning.contains("secrets"), "{warning}");
    // A second read shows that the first has been judged.
    proxy.until_seen(&When::get(&secret), 2).await;
    assert_eq!(proxy.count(&When::write(&secret)), 0);
    stuck.iter().for_each(|fault| fault.release());
    late_reply.release();

    stale_writes_are_reported_and_undone(plane, &replica).await;
    every_controller_has_its_probe_and_metrics(&replica).await;
    assert!(replica.process.terminate().await.success());
}

async fn stale_writes_are_reported_and_undone(plane: &ControlPlane, replica: &Replica) {
    const REPORT: &str = "a stale or foreign write landed";
    let (api, name) = (plane.api(), objects::attachment_name(DRIVER, "outdated", "outdated"));
    let spec = json!({"attacher": DRIVER, "nodeName": "outdated", "source": {"persistentVolumeName": "outdated"}});
    api.create(paths::ATTACHMENTS, objects::object("storage.k8s.io/v1", "VolumeAttachment", &name).spec(spec)).await;
    replica.until_said("attach-detach", name, REPORT).await;
    api.until_gone(&paths::attachment(DRIVER, "outdated", "outdated")).await;

    let node = paths::node("outdated");
    api.patch(&node, json!({"metadata": {"annotations": {NODE_TTL: "15"}}})).await;
    replica.until_said("ttl", "outdated", REPORT).await;
    api.until(&node, "has its TTL back", |node| node["metadata"]["annotations"][NODE_TTL] == "0").await;
}

async fn every_controller_has_its_probe_and_metrics(replica: &Replica) {
    let live = replica.page("/livez?verbose").await;
    for check in controllers().map(|controller| controller.probe) {
        assert!(live.contains(&format!("[+]{check} ok")), "{live}");
    }

    let plugin = format!("kubernetes.io/csi:{DRIVER}");
    let attached = r#"migrated="false",operation_name="volume_attach",status="success""#;
    let samples = [
        r#"sternpost_garbage_collector_writes_total{verb="delete"} 1"#,
        r#"workqueue_depth{name="garbage_collector_attempt_to_delete"} 0"#,
        r#"workqueue_depth{name="ttlcontroller"} 0"#,
        r#"workqueue_depth{name="ttl_jobs_to_delete"} 0"#,
        r#"workqueue_depth{name="storage_version_garbage_collector_storageversions"} 0"#,
        "ttl_after_finished_controller_job_deletion_duration_seconds_count 1",
        r#"sternpost_storage_migrations_total{result="succeeded"} 1"#,
        "sternpost_storage_migrations_running 0",
        "sternpost_attach_detach_stopped_by_guard 0",
        r#"attach_detach_controller_attachdetach_controller_forced_detaches{reason="timeout"} 0"#,
        &format!(r#"attachdetach_controller_total_volumes{{plugin_name="{plugin}",state="desired_state_of_world"}} 1"#),
        &format!(r#"storage_count_attachable_volumes_in_use{{node="second",volume_plugin="{plugin}"}} 1"#),
        &format!(r#"volume_operation_total_seconds_count{{plugin_name="{plugin}",operation_name="volume_attach"}} 1"#),
        &format!(r#"storage_operation_duration_seconds_count{{{attached},volume_plugin="{plugin}"}} 1"#),
        r#"sternpost_foreign_writes_total{controller="attach-detach",kind="attachment"} 1"#,
        r#"sternpost_foreign_writes_total{controller="attach-detach",kind="node_status"} 0"#,
        r#"sternpost_foreign_writes_total{controller="ttl",kind="node_ttl"} 1"#,
    ];
    replica.until_exposed(&samples).await;
    assert!(replica.page("/metrics").await.contains("\ngarbagecollector_controller_resources_sync_error_total "));
}
