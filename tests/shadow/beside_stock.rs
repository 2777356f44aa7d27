//! `--shadow`, first alone and then beside the real kube-controller-manager.

use serde_json::{Value, json};
use testbed::objects::{self, DRIVER};
use testbed::{When, paths};

use super::chores::{self, Cluster};
use super::replica::Replica;
use crate::harness::MIGRATION_GATES;

scenarios! {
    a_shadow_writes_nothing_and_keeps_score,
}

/// kube-controller-manager knows them by the same names.
const CONTROLLERS: &str = "garbagecollector,attachdetach,ttl,ttl-after-finished,storage-version-migrator-controller,\
                           storage-version-gc";

/// The garbage collector agrees on the ConfigMap and the Job; attach-detach on two records, made and then removed.
const AGREEMENTS: [(&str, u64); 6] = [
    ("attach-detach", 4),
    ("garbage-collector", 2),
    ("storage-version-gc", 1),
    ("storage-version-migrator", 1),
    ("ttl", 1),
    ("ttl-after-finished", 1),
];

async fn a_shadow_writes_nothing_and_keeps_score(Cluster { plane, .. }: &Cluster) {
    let api = plane.api();
    chores::add(api, "first").await;
    chores::add_garbage(api, "reprieved").await;
    let shadow = Replica::start(plane, &["--shadow"]).await;
    let attach = format!("would attach {} to node first", objects::unique_volume_name(DRIVER, "first"));
    for (controller, object, message) in [
        ("garbage-collector", "default/first", "would delete the ConfigMap"),
        ("garbage-collector", "default/reprieved", "would delete the ConfigMap"),
        ("attach-detach", "default/first", &attach),
        ("ttl", "first", "would set the node's TTL to 0"),
        ("ttl-after-finished", "default/first", "would delete the expired Job"),
        ("storage-version-migrator", "first", "would migrate priorityclasses.scheduling.k8s.io"),
        ("storage-version-gc", "example.test.first", "would remove API server departed from the StorageVersion"),
    ] {
        shadow.until_said(controller, object, message).await;
    }

    api.patch(&paths::config_map("default", "reprieved"), json!({"metadata": {"ownerReferences": null}})).await;
    let dissent = "disagreed: would delete the ConfigMap; the cluster kept it";
    shadow.until_said("garbage-collector", "default/reprieved", dissent).await;

    let gates = format!("--feature-gates={MIGRATION_GATES},InformerResourceVersion=true");
    let _stock = plane.run_controller_manager(CONTROLLERS, &[&gates]);
    chores::nudge_stock_migrator(api, "first").await;
    chores::until_done(api, "first").await;
    shadow.until_exposed(&[agreed(("attach-detach", 2))]).await;
    chores::delete_pod(api, "first").await;
    shadow.until_exposed(&AGREEMENTS.map(agreed)).await;

    assert!(shadow.process.terminate().await.success());
    for (controller, agreed) in AGREEMENTS {
        let summary = shadow.until_said(controller, Value::Null, "shadow summary").await;
        let disagreed = u64::from(controller == "garbage-collector");
        assert_eq!([&summary["agreed"], &summary["disagreed"]], [agreed, disagreed], "{summary}");
    }
    assert_eq!(shadow.proxy.count(&When::write("*")), 0);
    let leases = api.list(&paths::leases("kube-system")).await;
    assert!(leases.iter().all(|lease| objects::name(lease).starts_with("apiserver-")), "{leases:?}");
}

fn agreed((controller, count): (&str, u64)) -> String {
    format!(r#"sternpost_shadow_comparisons_total{{controller="{controller}",result="agreed"}} {count}"#)
}
