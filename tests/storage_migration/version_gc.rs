//! The storage version garbage collector, and the migration that waits for it.

use serde_json::{Value, json};
use testbed::objects::{self, Edit, condition, items};
use testbed::{Fault, Proxy, When, paths};

use super::controller::{Migrator, migrate, until_ended, until_running};
use super::kinds::LONG_AGO;
use crate::support::{STORAGE_VERSIONS, run};

scenarios! {
    departed_servers_are_removed_and_the_migration_goes_on,
}

const COLLECTOR: &str = "version-collector";

fn entry(server: &str, version: &str) -> Value {
    json!({"apiServerID": server, "encodingVersion": version, "decodableVersions": [version],
        "servedVersions": [version]})
}

async fn departed_servers_are_removed_and_the_migration_goes_on(migrator: &Migrator) {
    let (plane, api) = (&migrator.plane, migrator.plane.api());
    let lease = |name| objects::object("coordination.k8s.io/v1", "Lease", name);
    api.create(&paths::leases("kube-system"), lease("old").label("apiserver.kubernetes.io/identity", "kube-apiserver"))
        .await;
    api.create(&paths::leases("kube-system"), lease("unlabelled")).await;
    api.create(&paths::secrets("default"), objects::object("v1", "Secret", "waiting")).await;

    let secrets = format!("{STORAGE_VERSIONS}/core.secrets");
    let real =
        api.until(&secrets, "lists the server", |object| object["status"]["commonEncodingVersion"] == "v1").await;
    let real = &real["status"]["storageVersions"][0];
    let disputed = json!({"storageVersions": [real, entry("old", "v1beta1"), entry("unlabelled", "v1")],
        "commonEncodingVersion": null, "conditions": null});
    api.patch_status(&secrets, disputed).await;
    let retired = format!("{STORAGE_VERSIONS}/example.test.retireds");
    api.create(STORAGE_VERSIONS, json!({"metadata": {"name": "example.test.retireds"}, "spec": {}})).await;
    api.patch_status(&retired, json!({"storageVersions": [entry("old", "v1")], "commonEncodingVersion": "v1"})).await;

    let group = ["internal.apiserver.k8s.io"];
    let rules = json!([
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["list", "watch"]},
        {"apiGroups": group, "resources": ["storageversions"], "verbs": ["get", "list", "watch", "delete"]},
        {"apiGroups": group, "resources": ["storageversions/status"], "verbs": ["patch"]},
    ]);
    plane.grant(COLLECTOR, rules).await;
    let proxy = Proxy::start_as(plane, COLLECTOR).await;
    let _collector = run("storage-version-gc", &proxy.kubeconfig_flag(), &[]);
    let pruned =
        api.until(&secrets, "has two entries", |object| items(&object["status"]["storageVersions"]).len() == 2).await;
    assert_eq!(pruned["status"]["storageVersions"], json!([real, entry("old", "v1beta1")]));
    assert_eq!(condition(&pruned, "AllEncodingVersionsEqual")["reason"], "CommonEncodingVersionUnset");

    let migration = migrate(api, "", "secrets").await;
    until_running(api, &migration, "waiting for API servers to agree on an encoding version; they write [v1, v1beta1]")
        .await;

    let unreadable = proxy.inject(When::get("*/leases"), Fault::Status(500));
    api.delete(&paths::lease("kube-system", "old")).await;
    unreadable.until_hits(6).await;
    assert_eq!(api.get(&secrets).await, pruned, "a failed read was taken for absence");
    assert_eq!(migrator.proxy.count(&When::write("*/secrets/*")), 0);
    unreadable.release();

    api.until_gone(&retired).await;
    let agreed = api.until(&secrets, "is agreed", |object| object["status"]["commonEncodingVersion"] == "v1").await;
    assert_eq!(agreed["status"]["storageVersions"], json!([real]));
    let agreement = condition(&agreed, "AllEncodingVersionsEqual").clone();
    assert_eq!(agreement["reason"], "CommonEncodingVersionSet");

    // A recent agreement would have the migration wait a minute for the old server's last writes.
    api.patch_status(&secrets, json!({"conditions": [agreement.with(json!({"lastTransitionTime": LONG_AGO}))]})).await;
    until_ended(api, &migration, "Succeeded").await;
    assert_ne!(migrator.proxy.count(&When::write("*/secrets/waiting")), 0);
}
