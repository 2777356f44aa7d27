use super::*;
use crate::chaos::check::EDITS;

/// It stores `v2`.
fn crd(stored_versions: &[&str]) -> Value {
    objects::crd("example.test", "Widget", &["v2", "v1"]).with(json!({"status": {"storedVersions": stored_versions}}))
}

fn widget(version: &str) -> Value {
    objects::object(&format!("example.test/{version}"), "Widget", "widget").spec(json!({"size": 1}))
}

fn migration(condition: &str) -> Value {
    objects::object("storagemigration.k8s.io/v1alpha1", "StorageVersionMigration", "widgets")
        .with(json!({"status": {"conditions": [{"type": condition, "status": "True"}]}}))
}

fn begun() -> History {
    history([crd(&["v1", "v2"]), widget("v1"), migration("Running")])
}

#[test]
fn success_leaves_nothing_in_the_old_form() {
    let done = begun().put(widget("v2")).put(crd(&["v2"])).put(migration("Succeeded"));
    done.passes();
    done.is_settled();
    begun().put(migration("Succeeded")).fails("it succeeded while widget was stored as");
    begun().put(crd(&["v2"])).fails("were trimmed while widget was stored as");
    begun().is_unsettled("has not succeeded");
}

#[test]
fn a_rewrite_changes_nothing_else() {
    begun().put(widget("v2").spec(json!({EDITS: "by the workload"}))).passes();
    for change in [
        json!({"spec": {"size": null}}),
        json!({"metadata": {"generation": 2}}),
        json!({"metadata": {"managedFields": [{"manager": "sternpost"}]}}),
    ] {
        begun().put(widget("v2").with(change)).fails("changed more than its version");
    }
}

#[test]
fn a_storage_version_lists_the_servers_that_live() {
    let listing = |servers: &[&str]| {
        let entries = Vec::from_iter(servers.iter().map(|server| json!({"apiServerID": server})));
        objects::object("internal.apiserver.k8s.io/v1alpha1", "StorageVersion", "relics")
            .with(json!({"status": {"storageVersions": entries}}))
    };
    let one_left = || history([lease_at("alive", "alive", 0), listing(&["alive", "dead"])]);
    one_left().put(listing(&["alive"])).passes();
    one_left().put(listing(&["alive"])).is_settled();
    one_left().put(listing(&["dead"])).fails("alive was removed while it had a Lease");
    one_left().is_unsettled("dead has no Lease");
}
