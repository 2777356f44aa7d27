//! The Helm chart does what the overlays do, with the same permissions.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sternpost::CONTROLLERS;
use testbed::objects::items;
use testbed::{Program, Sandbox};
use tokio::process::Command;

use super::cluster::{Cluster, manifest, outcome, stdout};
use super::installation::Installation;
use super::overlays::{decides_and_cannot_write, lists_secrets, places_its_pods};

scenarios! {
    by_default_it_is_a_shadow,
    a_second_scheduler_works_from_any_namespace,
    controllers_get_the_permissions_of_their_components,
    the_schedulers_leases_follow_its_file,
    bad_values_are_refused_by_name,
}

/// Helm with no cluster, and none of the user's settings.
fn helm(files: &Sandbox) -> Command {
    let mut helm = Command::new(Program::Helm.path());
    helm.env_clear().env("HOME", files.dir());
    helm
}

/// Returns the notes too.
async fn install<'a>(
    cluster: &'a Cluster,
    release: &str,
    namespace: &str,
    values: Value,
) -> (Installation<'a>, String) {
    let values = cluster.files.write("values.json", values.to_string());
    let run = async |verb| {
        let mut helm = helm(&cluster.files);
        helm.args([verb, release, "--namespace", namespace, &cluster.plane.kubeconfig_flag()]);
        stdout(helm.arg(manifest("chart")).arg("--values").arg(&values)).await
    };
    let rendered = cluster.files.write("rendered.yaml", run("template").await);
    // Helm would pass over the server's warnings.
    let strictly = ["apply", "--dry-run=server", "--warnings-as-errors", "-f"];
    cluster.kubectl(&strictly, &rendered).await;
    let notes = run("install").await;
    (Installation::of(cluster, &cluster.kubectl(&["get", "-f"], &rendered).await).await, notes)
}

async fn by_default_it_is_a_shadow(cluster: &Cluster) {
    decides_and_cannot_write(cluster, &install(cluster, "shadow", "kube-system", json!({})).await.0).await;
    let (trusted, _) = install(cluster, "trusted", "kube-system", json!({"readEverything": true})).await;
    assert_eq!(lists_secrets(&trusted).await, 200);
}

async fn a_second_scheduler_works_from_any_namespace(cluster: &Cluster) {
    let values = json!({"shadow": false, "controllers": ["scheduler"]});
    places_its_pods(cluster, install(cluster, "second", "default", values).await.0).await;
}

async fn controllers_get_the_permissions_of_their_components(cluster: &Cluster) {
    let controllers = Vec::from_iter(CONTROLLERS.iter().filter(|it| it.name != "scheduler"));
    let names = Vec::from_iter(controllers.iter().map(|it| it.alias.unwrap_or(it.name)));
    let (chart, _) = install(cluster, "all", "kube-system", json!({"shadow": false, "controllers": names})).await;
    let overlay = cluster.overlay_of(&Vec::from_iter(controllers.iter().map(|it| it.component.0)));
    let overlay = Installation::apply(cluster, &overlay).await;
    let rules = async |it: &Installation| BTreeSet::from_iter(it.rules_in_force().await.iter().map(Value::to_string));
    assert_eq!(rules(&chart).await, rules(&overlay).await);

    let values = json!({"shadow": false, "controllers": ["garbagecollector"]});
    let (_, notes) = install(cluster, "collector", "kube-system", values).await;
    assert!(notes.contains("-garbage-collector-controller,-storage-version-migrator-controller"), "{notes}");
}

async fn the_schedulers_leases_follow_its_file(cluster: &Cluster) {
    for (release, config, expected) in [
        (
            "own",
            json!({"profiles": [{"schedulerName": "a"}, {"schedulerName": "b"}]}),
            json!(["sternpost-a", "sternpost-b"]),
        ),
        (
            "stock",
            json!({"profiles": [{"schedulerName": "a"}, {"schedulerName": "default-scheduler"}]}),
            json!(["kube-scheduler"]),
        ),
        ("named", json!({"leaderElection": {"resourceName": "named"}}), json!(["named"])),
    ] {
        let values = json!({"shadow": false, "controllers": ["scheduler"], "schedulerConfig": config});
        let rules = install(cluster, release, "kube-system", values).await.0.rules_in_force().await;
        let on_leases = rules.iter().filter(|rule| rule["resources"] == json!(["leases"]));
        assert_eq!(Value::from_iter(on_leases.flat_map(|rule| items(&rule["resourceNames"])).cloned()), expected);
    }
}

async fn bad_values_are_refused_by_name() {
    let files = Sandbox::new().unwrap();
    for (value, cause) in [
        ("controllers={ttl,tll}", r#"no controller "tll""#),
        ("controllers={*}", r#"no controller "*""#),
        ("controllers={serviceaccount-token}", "needs readEverything=true"),
        ("controllers={tokencleaner}", "needs readEverything=true"),
        ("shadow=false", "name what is to run"),
        ("shadow=no", "shadow"),
        ("shadw=false", "shadw"),
    ] {
        let complaint =
            outcome(helm(&files).args(["template", "--set", value]).arg(manifest("chart"))).await.unwrap_err();
        assert!(complaint.contains(cause), "{value}: {complaint}");
    }
}
