//! The controller for StorageVersionMigrations.

use serde_json::{Value, json};
use testbed::objects::{self, Edit, condition, text};
use testbed::{Api, ControlPlane, Fault, PATIENCE, Process, Proxy, When, holds, paths, until, until_within};

use super::kinds::{GROUP, Kind, contents};
use super::two_servers::add_unreachable_server;
use crate::harness::{Apis, Fixture};
use crate::support::{MIGRATIONS, run};

scenarios! {
    a_lasting_500_fails_by_name,
    only_the_stored_form_changes,
    busy_servers_and_lost_connections_are_retried,
    concurrent_edits_and_deletes_stand,
    a_new_storage_version_starts_it_over,
    a_change_just_before_the_trim_is_not_missed,
    a_slow_report_holds_up_no_rewrite,
    refused_objects_are_named,
    hung_rewrites_delay_no_other_migration,
    unfit_resources_fail,
    deleting_a_migration_lets_the_next_one_run,
    a_restart_goes_on_from_an_expired_token,
    an_unchecked_server_holds_back_success,
    starts_when_an_api_appears,
    a_newer_release_shows_the_migration_on_the_crd,
}

const PROGRESS: &str = "sternpost/migration-progress";
/// Kubernetes binds this account to its own role for the migrator.
const ACCOUNT: &str = "system:serviceaccount:kube-system:storage-version-migrator-controller";

/// The controller under its stock role, behind a proxy.
pub(crate) struct Migrator {
    process: Process,
    pub(crate) proxy: Proxy,
    pub(crate) plane: ControlPlane,
}

impl Fixture for Migrator {
    const APIS: Apis = Apis::Migration;

    async fn set_up(plane: ControlPlane) -> Self {
        allow_watches_on_1_31(&plane).await;
        // Without it, every migration would wait a minute in case a key had just changed.
        plane.grant(ACCOUNT, json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}])).await;
        let proxy = Proxy::start_as(&plane, ACCOUNT).await;
        Self { process: run("svm", &proxy.kubeconfig_flag(), &[]), proxy, plane }
    }
}

/// Asks for a migration, and returns its path.
pub(crate) async fn migrate(api: &Api, group: &str, resource: &str) -> String {
    let spec = json!({"resource": {"group": group, "version": "v1", "resource": resource}});
    let migration = api.create(MIGRATIONS, json!({"metadata": {"generateName": "m-"}, "spec": spec})).await;
    format!("{MIGRATIONS}/{}", objects::name(&migration))
}

pub(crate) async fn until_running(api: &Api, migration: &str, says: &str) -> Value {
    api.until(migration, says, |migration| text(&condition(migration, "Running")["message"]).contains(says)).await
}

/// Waits for the migration to end, checks how, and returns the message.
pub(crate) async fn until_ended(api: &Api, migration: &str, outcome: &str) -> String {
    let ended =
        api.until(migration, "has ended", |migration| condition(migration, "Running")["status"] == "False").await;
    let last = condition(&ended, outcome);
    assert_eq!([&last["status"], &last["reason"]], ["True", &format!("StorageVersionMigration{outcome}")], "{ended}");
    assert_eq!(ended["metadata"]["annotations"][PROGRESS], Value::Null);
    text(&last["message"]).to_owned()
}

/// How many rewrites of `kind` the API server accepted.
fn rewrites(proxy: &Proxy, kind: &Kind) -> usize {
    proxy.seen(&When::write(&kind.matching("*"))).iter().filter(|request| request.status == Some(200)).count()
}

/// The role lacks `watch` there, and the account stands in for the whole process.
async fn allow_watches_on_1_31(plane: &ControlPlane) {
    if plane.api().minor_version().await == 31 {
        let rules = json!([
            {"apiGroups": ["storagemigration.k8s.io"], "resources": ["storageversionmigrations"], "verbs": ["watch"]},
            {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "verbs": ["watch"]},
        ]);
        plane.grant(ACCOUNT, rules).await;
    }
}

async fn only_the_stored_form_changes(Migrator { plane, proxy, .. }: &Migrator) {
    let (api, kind) = (plane.api(), Kind::stale(plane, "Plain", 20).await);
    let applied = kind.object("o-001").spec(json!({"colour": "red"}));
    api.patch_as(&format!("{}?fieldManager=painter", kind.path("o-001")), "application/apply-patch+yaml", applied)
        .await;
    kind.write_late("unmanaged").await;
    let before = contents(plane, &kind.collection()).await;
    assert_eq!(objects::items(&before[1]["metadata"]["managedFields"]).len(), 2);

    let migration = migrate(api, GROUP, &kind.plural).await;
    until_ended(api, &migration, "Succeeded").await;
    kind.assert_migrated("v2", 21).await;
    assert_eq!(contents(plane, &kind.collection()).await, before);
    assert_eq!(rewrites(proxy, &kind), 21, "the second pass repeated our own writes");
    assert!(text(&api.get(&migration).await["status"]["resourceVersion"]).parse::<u64>().is_ok());
}

async fn busy_servers_and_lost_connections_are_retried(Migrator { plane, proxy, .. }: &Migrator) {
    let kind = Kind::stale(plane, "Bumpy", 10).await;
    let statuses = [429, 500, 503, 504, 404].map(Fault::Status);
    let faults = statuses.into_iter().chain([Fault::LoseRequest, Fault::LoseReply]).enumerate();
    let mut rules: Vec<_> = faults
        .map(|(n, fault)| proxy.inject(When::patch(&kind.matching(&format!("o-00{n}"))).times(1), fault))
        .collect();
    rules.push(proxy.inject(When::get("*/bumpys").times(1), Fault::Status(503)));
    rules.push(proxy.inject(When::patch(&format!("{}/status", kind.crd())).times(1), Fault::LoseReply));

    let migration = migrate(plane.api(), GROUP, &kind.plural).await;
    let message = until_ended(plane.api(), &migration, "Succeeded").await;
    assert_eq!(message, "10 rewritten, 0 already current, 0 deleted meanwhile, 0 refused; not encrypted");
    assert!(rules.iter().all(|rule| rule.hits() == 1));
    kind.assert_migrated("v2", 10).await;
}

async fn concurrent_edits_and_deletes_stand(Migrator { plane, proxy, .. }: &Migrator) {
    let (api, kind) = (plane.api(), Kind::stale(plane, "Busy", 13).await);
    let held = proxy.inject(When::patch(&kind.matching("o-01*")), Fault::Hold);
    let migration = migrate(api, GROUP, &kind.plural).await;
    held.until_hits(3).await;
    api.patch(&kind.path("o-010"), json!({"spec": {"size": "edited"}})).await;
    api.delete(&kind.path("o-011")).await;
    api.delete(&kind.path("o-012")).await;
    api.create(&kind.collection(), kind.object("o-012").spec(json!({"size": "reborn"}))).await;
    kind.write_late("straggler").await;
    let wanted = contents(plane, &kind.collection()).await;
    held.release();

    let message = until_ended(api, &migration, "Succeeded").await;
    assert!(message.contains("1 deleted meanwhile"), "{message}");
    assert_eq!(contents(plane, &kind.collection()).await, wanted);
    kind.assert_migrated("v2", 13).await;
}

async fn a_new_storage_version_starts_it_over(Migrator { plane, proxy, .. }: &Migrator) {
    let kind = Kind::stale(plane, "Fickle", 10).await;
    let held = proxy.inject(When::patch(&kind.matching("o-009")), Fault::Hold);
    let migration = migrate(plane.api(), GROUP, &kind.plural).await;
    until_running(plane.api(), &migration, "9 of about 10 done").await;
    kind.store_as("v3").await;
    held.release();
    until_ended(plane.api(), &migration, "Succeeded").await;
    kind.assert_migrated("v3", 10).await;
}

async fn a_change_just_before_the_trim_is_not_missed(Migrator { plane, proxy, .. }: &Migrator) {
    let kind = Kind::stale(plane, "Sly", 3).await;
    let trim = When::patch(&format!("{}/status", kind.crd()));
    let held = proxy.inject(trim.clone(), Fault::Hold);
    let migration = migrate(plane.api(), GROUP, &kind.plural).await;
    held.until_hit().await;
    // The storage version ends up as it was, so the API server itself would accept the trim.
    kind.store_as("v1").await;
    kind.write_late("o-000").await;
    kind.store_as("v2").await;
    held.release();
    until_ended(plane.api(), &migration, "Succeeded").await;
    assert_eq!(proxy.seen(&trim)[0].status, Some(409));
    kind.assert_migrated("v2", 3).await;
}

async fn a_slow_report_holds_up_no_rewrite(Migrator { plane, proxy, .. }: &Migrator) {
    let (api, kind) = (plane.api(), Kind::stale(plane, "Mute", 3).await);
    let held = proxy.inject(When::patch("*/storageversionmigrations/mute*"), Fault::Hold);
    let spec = json!({"resource": {"group": GROUP, "version": "v1", "resource": kind.plural}});
    api.create(MIGRATIONS, json!({"metadata": {"name": "mute"}, "spec": spec})).await;
    until("the work is done", async || kind.stored_versions().await == json!(["v2"])).await;
    assert!(held.hits() <= 2, "the work waited for a report to time out");
    held.release();
    until_ended(api, &format!("{MIGRATIONS}/mute"), "Succeeded").await;
}

async fn refused_objects_are_named(Migrator { plane, .. }: &Migrator) {
    let kind = Kind::stale(plane, "Guarded", 15).await;
    kind.refuse_every_tenth().await;
    let migration = migrate(plane.api(), GROUP, &kind.plural).await;
    let message = until_ended(plane.api(), &migration, "Failed").await;
    for part in ["migration encountered unhandled error: 2 refused: ", "default/o-000 (", "default/o-010 (", "frozen"] {
        assert!(message.contains(part), "{message}");
    }
    assert_eq!(kind.in_etcd().await, [("v1".into(), 2), ("v2".into(), 13)]);
    assert_eq!(kind.stored_versions().await, json!(["v1", "v2"]));
}

async fn a_lasting_500_fails_by_name(Migrator { plane, proxy, .. }: &Migrator) {
    let (api, kind) = (plane.api(), Kind::stale(plane, "Broken", 3).await);
    proxy.inject(When::patch(&kind.matching("o-001")), Fault::Status(500));
    let migration = migrate(api, GROUP, &kind.plural).await;
    let has_ended = async || condition(&api.get(&migration).await, "Running")["status"] == "False";
    until_within(2 * PATIENCE, "the migration has ended", has_ended).await;
    let message = until_ended(api, &migration, "Failed").await;
    assert!(message.contains("1 refused: default/o-001 (PATCH"), "{message}");
}

async fn hung_rewrites_delay_no_other_migration(Migrator { plane, proxy, .. }: &Migrator) {
    let (api, hung, free) = (plane.api(), Kind::stale(plane, "Hung", 40).await, Kind::stale(plane, "Free", 3).await);
    let held = proxy.inject(When::patch(&hung.matching("*")), Fault::Hold);
    let first = migrate(api, GROUP, &hung.plural).await;
    held.until_hit().await;
    until_ended(api, &migrate(api, GROUP, &free.plural).await, "Succeeded").await;
    assert_eq!(rewrites(proxy, &hung), 0);
    held.release();
    until_ended(api, &first, "Succeeded").await;
}

async fn unfit_resources_fail(Migrator { plane, .. }: &Migrator) {
    let api = plane.api();
    for (resource, message) in [
        ("secret", "resource does not exist in discovery; did you mean secrets?"),
        ("bindings", r#"resource "/v1, Resource=bindings" does not support discovery operations: [update patch list]"#),
    ] {
        assert_eq!(until_ended(api, &migrate(api, "", resource).await, "Failed").await, message);
    }
    let misspelt = migrate(api, "apps", "deploymnets").await;
    until_running(api, &misspelt, "waiting for the resource to appear in discovery; did you mean deployments.apps?")
        .await;
}

async fn deleting_a_migration_lets_the_next_one_run(Migrator { plane, proxy, .. }: &Migrator) {
    let api = plane.api();
    let held = proxy.inject(When::patch("*/priorityclasses/system-node-critical").times(1), Fault::Hold);
    let first = migrate(api, "scheduling.k8s.io", "priorityclasses").await;
    held.until_hit().await;
    let second = migrate(api, "scheduling.k8s.io", "priorityclasses").await;
    holds("the second waits its turn", async || api.get(&second).await["status"]["conditions"].is_null()).await;
    api.delete(&first).await;
    until_ended(api, &second, "Succeeded").await;
}

async fn a_restart_goes_on_from_an_expired_token() {
    // Later pages then come from etcd on every release, so that compaction expires their tokens.
    let plane = Apis::Migration.builder().flag("--watch-cache=false").start().await;
    let Migrator { process, proxy, plane } = &Migrator::set_up(plane).await;
    let kind = Kind::stale(plane, "Long", 520).await;
    proxy.inject(When::patch(&kind.matching("o-510")), Fault::Hold);
    let migration = migrate(plane.api(), GROUP, &kind.plural).await;
    until_running(plane.api(), &migration, "519 of about 520 done").await;
    process.kill();

    let latest = plane.api().create(&paths::config_maps("default"), objects::config_map("latest")).await;
    let etcd = Api::new(plane.etcd().url(), plane.authority().client_config(None));
    etcd.create("/v3/kv/compaction", json!({"revision": latest["metadata"]["resourceVersion"], "physical": true}))
        .await;

    let proxy = Proxy::start_as(plane, ACCOUNT).await;
    let _migrator = run("svm", &proxy.kubeconfig_flag(), &[]);
    let message = until_ended(plane.api(), &migration, "Succeeded").await;
    assert_eq!(message, "501 rewritten, 19 already current, 0 deleted meanwhile, 0 refused; not encrypted");
    kind.assert_migrated("v2", 520).await;
    assert_eq!(proxy.seen(&When::get("*/longs"))[0].status, Some(410));
    assert_eq!(rewrites(&proxy, &kind), 20);
}

async fn an_unchecked_server_holds_back_success() {
    let Migrator { proxy, plane, .. } = &Migrator::set_up(Apis::Migration.builder().start().await).await;
    let (api, waiting) = (plane.api(), "waiting for API servers that could not be checked");
    let held = proxy.inject(When::patch("*/priorityclasses/system-node-critical").times(1), Fault::Hold);
    let begun = migrate(api, "scheduling.k8s.io", "priorityclasses").await;
    held.until_hit().await;
    add_unreachable_server(api, "far").await;
    held.release();
    until_running(api, &begun, waiting).await;
    api.patch(&begun, json!({"metadata": {"annotations": {"sternpost/vouch-for": "all"}}})).await;
    let message = until_ended(api, &begun, "Succeeded").await;
    assert!(message.contains("NOT checked") && message.contains("far"), "{message}");

    let kind = Kind::stale(plane, "Exempt", 3).await;
    until_ended(api, &migrate(api, GROUP, &kind.plural).await, "Succeeded").await;
    until_running(api, &migrate(api, "", "namespaces").await, waiting).await;
    assert_eq!(proxy.count(&When::patch("/api/v1/namespaces/*")), 0);
}

/// Kubernetes 1.34 has only v1alpha1, so a CRD plays the later versions. Its schema demands their kind of condition.
async fn starts_when_an_api_appears(plane: &ControlPlane) {
    let (api, absent) = (plane.api(), r#"watching for it to appear resource="storageversionmigrations""#);
    let migrator = run("svm,storage-version-gc", &plane.kubeconfig_flag(), &[]);
    migrator.until_logged(absent).await;

    let served = |name: &str| {
        let item =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "required": ["lastTransitionTime"]});
        let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true,
            "properties": {"conditions": {"type": "array", "items": item}}});
        let schema = json!({"openAPIV3Schema": {"properties": {"status": status}}});
        objects::crd_version(name, true, true).with(json!({"schema": schema, "subresources": {"status": {}}}))
    };
    let crd = objects::crd("storagemigration.k8s.io", "StorageVersionMigration", &["v1beta1"])
        .annotation("api-approved.kubernetes.io", "unapproved")
        .spec(json!({"scope": "Cluster", "versions": [served("v1beta1")]}));
    let crd = format!("{}/{}", paths::CRDS, objects::name(&api.create_crd(crd).await));

    for version in ["v1beta1", "v1"] {
        let migrations = format!("/apis/storagemigration.k8s.io/{version}/storageversionmigrations");
        if version == "v1" {
            let retired = served("v1beta1").with(json!({"served": false}));
            api.patch(&crd, json!({"spec": {"versions": [retired, served("v1").with(json!({"storage": false}))]}}))
                .await;
            until("v1 is served", async || api.exists(&migrations).await).await;
        }
        let migration =
            objects::object(&format!("storagemigration.k8s.io/{version}"), "StorageVersionMigration", version);
        api.create(&migrations, migration.spec(json!({"resource": {"group": "", "resource": "namespaces"}}))).await;
        until_ended(api, &format!("{migrations}/{version}"), "Succeeded").await;
    }
    assert_eq!(migrator.log().matches(absent).count(), 1, "{}", migrator.log());
}

async fn a_newer_release_shows_the_migration_on_the_crd() {
    let plane = &Apis::Migration.builder().start().await;
    let (api, kind, proxy) = (plane.api(), Kind::stale(plane, "Shown", 3).await, Proxy::start(plane).await);
    let _migrator = run("svm", &proxy.kubeconfig_flag(), &["--emulated-version=1.36"]);
    let shows = async |reason| {
        api.until(&kind.crd(), reason, |crd| condition(crd, "StorageMigrating")["reason"] == reason).await
    };
    let held = proxy.inject(When::patch(&kind.matching("*")), Fault::Hold);
    let abandoned = migrate(api, GROUP, &kind.plural).await;
    assert_eq!(condition(&shows("MigrationRunning").await, "StorageMigrating")["status"], "True");
    api.delete(&abandoned).await;
    shows("MigrationFailed").await;

    migrate(api, GROUP, &kind.plural).await;
    shows("MigrationRunning").await;
    held.release();
    let crd = shows("MigrationSucceeded").await;
    assert_eq!(
        [&condition(&crd, "StorageMigrating")["status"], &condition(&crd, "Established")["status"]],
        ["False", "True"]
    );
    kind.assert_migrated("v2", 3).await;
}
