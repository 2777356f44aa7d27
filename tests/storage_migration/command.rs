//! `sternpost migrate`.

use serde_json::{Value, json};
use testbed::objects::{self, Edit};
use testbed::{ControlPlane, Fault, Process, Proxy, Signal, When, until};

use super::kinds::{GROUP, Kind};
use crate::support::BINARY;

scenarios! {
    bad_arguments_start_nothing,
    an_interruption_leaves_the_crd_stale,
    refusals_are_foreseen_and_named,
    it_gives_up_with_the_cause,
    apply_works_once_the_old_version_is_removed,
    a_write_that_began_before_the_change_is_outwaited,
    what_a_restore_takes_back_is_redone,
    stale_crds_are_found_and_finished,
}

pub(crate) fn start(kubeconfig_flag: &str, args: &[&str]) -> Process {
    Process::run(BINARY, ["migrate", kubeconfig_flag].iter().chain(args))
}

/// Waits for the command to end with `code`, having printed `says`. Returns all that it printed.
pub(crate) async fn expect(command: Process, code: i32, says: &str) -> String {
    let (status, output) = (command.exited().await, command.log());
    assert!(status.code() == Some(code) && output.contains(says), "wanted code {code} and {says:?}, got {status}");
    output
}

async fn bad_arguments_start_nothing(plane: &ControlPlane) {
    let proxy = Proxy::start(plane).await;
    for (args, says) in [
        (&["namespaces", "secerts"][..], r#"the server has no resource "secerts"; did you mean secrets?"#),
        (&["ns", "--context=elsewhere"], "elsewhere"),
        (&["ns", "--concurrency=0"], "--concurrency"),
        (&["*.nowhere.test"], "the server stores no resource that fits"),
        (&["--expect-config=/dev/null"], "not an EncryptionConfiguration"),
        (&["ns", "--check-server=http://127.0.0.1"], "it must start with https://"),
        (&["--stale-crds=false"], "name a resource"),
        (&[], "<RESOURCE>"),
    ] {
        expect(start(&proxy.kubeconfig_flag(), args), 2, says).await;
    }
    assert_eq!(proxy.count(&When::write("*")), 0);

    let mut config: Value = serde_json::from_slice(&std::fs::read(plane.kubeconfig()).unwrap()).unwrap();
    config["current-context"] = json!("gone");
    let flag = format!("--kubeconfig={}", plane.sandbox().write("other-context", config.to_string()).display());
    expect(start(&flag, &["--context=testbed", "deploy,ns", "Namespace"]), 0, "2 of 2 resources are migrated").await;
}

async fn an_interruption_leaves_the_crd_stale(plane: &ControlPlane) {
    interrupt_a_migration(plane).await;
}

async fn interrupt_a_migration(plane: &ControlPlane) -> Kind<'_> {
    let (kind, proxy) = (Kind::stale(plane, "Halted", 10).await, Proxy::start(plane).await);
    proxy.inject(When::patch(&kind.matching("o-005")), Fault::Hold);
    let command = start(&proxy.kubeconfig_flag(), &["halted"]);
    command.until_logged("halteds.example.test: ").await;
    until("the rest are rewritten", async || kind.in_etcd().await == [("v1".into(), 1), ("v2".into(), 9)]).await;
    command.signal(Signal::SIGINT);
    expect(command, 130, "it is safe to run this again").await;
    assert_eq!(kind.stored_versions().await, json!(["v1", "v2"]));
    kind
}

async fn refusals_are_foreseen_and_named(plane: &ControlPlane) {
    let (kind, flag) = (Kind::stale(plane, "Frozen", 220).await, plane.kubeconfig_flag());
    kind.refuse_every_tenth().await;
    expect(start(&flag, &["--dry-run", "frozens"]), 1, "dry run: 198 accepted, 22 refused").await;
    assert_eq!(kind.in_etcd().await, [("v1".into(), 220)]);

    let output = expect(start(&flag, &["frozens", "secrets"]), 1, "1 of 2 resources are migrated").await;
    assert!(output.contains("FAILED: 198 rewritten, 0 already current, 0 deleted meanwhile, 22 refused\n"));
    assert_eq!(
        output.lines().filter(|line| line.starts_with("  default/o-") && line.contains("frozen [2J")).count(),
        20
    );
    assert!(output.contains("  and 2 more\n") && !output.contains('\u{1b}'));
    assert_eq!(kind.in_etcd().await, [("v1".into(), 22), ("v2".into(), 198)]);
    assert_eq!(kind.stored_versions().await, json!(["v1", "v2"]));
}

async fn it_gives_up_with_the_cause(plane: &ControlPlane) {
    let powerless = format!("--kubeconfig={}", plane.kubeconfig_for("powerless").display());
    let output = expect(start(&powerless, &["secrets"]), 1, r#"cannot get path "/metrics""#).await;
    assert!(output.contains("pass --vouch-for=all"), "{output}");
    expect(start(&powerless, &["secrets", "--vouch-for=all"]), 1, r#"cannot list resource "secrets""#).await;

    let proxy = Proxy::start(plane).await;
    proxy.inject(When::patch("*/namespaces/default"), Fault::Status(500));
    let command = start(&proxy.kubeconfig_flag(), &["ns", "--give-up-after=8s"]);
    expect(command, 1, "gave up: rewriting objects; last error: default: PATCH").await;
}

async fn apply_works_once_the_old_version_is_removed(plane: &ControlPlane) {
    let (api, kind) = (plane.api(), Kind::stale(plane, "Applied", 1).await);
    let path = |version: &str| kind.path("o-000").replace("/v1/", &format!("/{version}/"));
    let apply = async |version: &str, manager: &str, spec: Value| {
        let object = objects::object(&format!("{GROUP}/{version}"), "Applied", "o-000").spec(spec);
        api.patch_as(&format!("{}?fieldManager={manager}", path(version)), "application/apply-patch+yaml", object).await
    };
    apply("v1", "painter", json!({"colour": "red"})).await;
    api.patch(&path("v2"), json!({"spec": {"shape": "round"}})).await;
    expect(start(&plane.kubeconfig_flag(), &["applieds"]), 0, "1 rewritten").await;

    api.patch(&kind.crd(), json!({"spec": {"versions": [objects::crd_version("v2", true, true)]}})).await;
    api.until_gone(&kind.collection()).await;
    // Only the owner of a field removes it by leaving it out.
    let applied = apply("v2", "painter", json!({"finish": "matt"})).await;
    assert_eq!(applied["spec"], json!({"size": "o-000", "shape": "round", "finish": "matt"}));
    let updated = objects::items(&applied["metadata"]["managedFields"]).iter().find(|it| it["operation"] == "Update");
    assert_eq!(updated.unwrap()["fieldsV1"]["f:spec"], json!({".": {}, "f:size": {}, "f:shape": {}}));
}

async fn a_write_that_began_before_the_change_is_outwaited(plane: &ControlPlane) {
    let kind = Kind::stale(plane, "Fresh", 2).await;
    kind.just_now_store_as("v3").await;
    let command = start(&plane.kubeconfig_flag(), &["freshs", "--server-request-timeout=15s"]);
    command.until_logged("waiting out writes that began before").await;
    assert_eq!(
        (kind.in_etcd().await, kind.stored_versions().await),
        (vec![("v3".into(), 2)], json!(["v1", "v2", "v3"]))
    );
    kind.write_late("straggler").await;
    expect(command, 0, "3 rewritten").await;
    kind.assert_migrated("v3", 3).await;
}

/// The first resource is finished when etcd is restored, and revisions pass the old ones before the command wakes.
async fn what_a_restore_takes_back_is_redone() {
    let plane = &ControlPlane::start().await;
    let (done, halfway) = (Kind::stale(plane, "Done", 5).await, Kind::stale(plane, "Halfway", 5).await);
    let proxy = Proxy::start(plane).await;
    let held = proxy.inject(When::patch(&halfway.matching("o-004")), Fault::Hold);
    plane.etcd().back_up();
    let command = start(&proxy.kubeconfig_flag(), &["dones", "halfways", "--give-up-after=0"]);
    until("one object is left", async || halfway.in_etcd().await == [("v1".into(), 1), ("v2".into(), 4)]).await;
    done.assert_migrated("v2", 5).await;

    command.signal(Signal::SIGSTOP);
    let lost = plane.etcd().revision().await;
    plane.server().stop();
    plane.etcd().restore().await;
    while plane.etcd().revision().await <= lost {
        plane.etcd().put("/elsewhere", "").await;
    }
    assert_eq!(done.in_etcd().await, [("v1".into(), 5)]);
    // It meets the server while that starts.
    held.release();
    command.signal(Signal::SIGCONT);
    plane.server().restart().await;
    expect(command, 0, "2 of 2 resources are migrated").await;
    done.assert_migrated("v2", 5).await;
    halfway.assert_migrated("v2", 5).await;
}

async fn stale_crds_are_found_and_finished(plane: &ControlPlane) {
    let halted = interrupt_a_migration(plane).await;
    let (cogs, flag) = (Kind::stale(plane, "Cog", 3).await, plane.kubeconfig_flag());
    expect(start(&flag, &["--stale-crds", "--dry-run"]), 0, "2 of 2 resources can be migrated").await;
    assert_eq!(cogs.stored_versions().await, json!(["v1", "v2"]));

    let output = expect(start(&flag, &["--stale-crds", "cogs"]), 0, "2 of 2 resources are migrated").await;
    let counts = "1 rewritten, 9 already current, 0 deleted meanwhile, 0 refused; the only stored version is v2";
    assert!(output.contains(&format!("halteds.example.test: {counts}; not encrypted\n")), "{output}");
    cogs.assert_migrated("v2", 3).await;
    halted.assert_migrated("v2", 10).await;
    expect(start(&flag, &["--stale-crds"]), 0, "no CRD has more than one stored version").await;
}
