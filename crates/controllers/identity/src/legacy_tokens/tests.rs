//! The clock starts at noon on the 10th, and the period is one day.

use serde_json::Value;
use simulator::Cluster;

use super::*;
use crate::{fixtures::*, tokens::secret::LAST_USED};

const PODS: &str = "/api/v1/namespaces/team/pods";
const MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";

async fn hours(count: u64) {
    seconds(count * 3600).await;
}

fn run(context: &Context) {
    tokio::spawn(start(context, &Options { legacy_service_account_token_clean_up_period: POSTPONEMENT }));
}

fn track(cluster: &Cluster, since: &str) {
    cluster.create(MAPS, json!({"metadata": {"name": TRACKING[1]}, "data": {"since": since}})).unwrap();
}

/// The account lists each but `by-hand`.
fn with_tokens(names: &[&str]) -> Cluster {
    let cluster = cluster();
    let listed: Value = names.iter().filter(|name| **name != "by-hand").map(|name| json!({"name": name})).collect();
    cluster.create(ACCOUNTS, json!({"metadata": {"name": "robot"}, "secrets": listed})).unwrap();
    names.iter().for_each(|name| drop(cluster.create(SECRETS, token_secret(name, "robot")).unwrap()));
    cluster
}

fn label(cluster: &Cluster, name: &str, key: &str, value: Option<&str>) {
    cluster.patch(&format!("{SECRETS}/{name}"), json!({"metadata": {"labels": {key: value}}})).unwrap();
}

/// Each token, and the day of the month on which it was disabled.
fn states(cluster: &Cluster) -> String {
    let state = |secret: &Value| {
        let day = secret["metadata"]["labels"][INVALID_SINCE].as_str().map(|date| date.replace("2030-01-", ":"));
        format!("{}{}", secret["metadata"]["name"].as_str().unwrap(), day.unwrap_or_default())
    };
    Vec::from_iter(cluster.list(SECRETS).iter().map(state)).join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_token_is_disabled_after_a_period_of_disuse_and_deleted_after_another() {
    let cluster = with_tokens(&["by-hand", "garbled", "idle", "inherited", "used"]);
    track(&cluster, "2020-01-01");
    label(&cluster, "garbled", LAST_USED, Some("yesterday"));
    label(&cluster, "used", LAST_USED, Some("2030-01-11"));
    let inherited = json!({"metadata": {"annotations": {"kubernetes.io/service-account.uid": "another"}}});
    cluster.patch(&format!("{SECRETS}/inherited"), inherited).unwrap();
    shadow_and_live(&cluster).iter().for_each(run);
    for (wait, expected) in [
        (23, "by-hand garbled idle inherited used"),
        (2, "by-hand garbled idle:11 inherited used"),
        (34, "by-hand garbled idle:11 inherited used"),
        (2, "by-hand garbled inherited used:13"),
        (48, "by-hand garbled inherited"),
    ] {
        hours(wait).await;
        assert_eq!(states(&cluster), expected, "at {}", cluster.now());
    }
    assert_shadow_agreed("legacy-serviceaccount-token-cleaner", 4);
}

#[tokio::test(start_paused = true)]
async fn nothing_happens_until_use_has_been_tracked_for_a_period() {
    let cluster = with_tokens(&["idle"]);
    run(&context(&cluster));
    hours(30).await;
    track(&cluster, "2030-01-11");
    hours(29).await;
    assert_eq!(states(&cluster), "idle");
    hours(2).await;
    assert_eq!(states(&cluster), "idle:13");

    // Whoever takes off the label gets a day in which to use the token.
    label(&cluster, "idle", INVALID_SINCE, None);
    hours(23).await;
    assert_eq!(states(&cluster), "idle");
    hours(2).await;
    assert_eq!(states(&cluster), "idle:14");
}

#[tokio::test(start_paused = true)]
async fn a_token_stays_while_a_pod_uses_it() {
    let cluster = with_tokens(&["a", "b", "c", "d", "e", "f", "g"]);
    track(&cluster, "2020-01-01");
    let spec = json!({
        "imagePullSecrets": [{"name": "a"}],
        "initContainers": [{"envFrom": [{"secretRef": {"name": "b"}}, {"configMapRef": {"name": "g"}}]}],
        "ephemeralContainers": [{"env": [{"valueFrom": {"secretKeyRef": {"name": "c"}}}]}],
        "volumes": [
            {"secret": {"secretName": "d"}},
            {"projected": {"sources": [{"secret": {"name": "e"}}]}},
            {"csi": {"nodePublishSecretRef": {"name": "f"}}},
        ],
    });
    cluster.create(PODS, json!({"metadata": {"name": "p"}, "spec": spec})).unwrap();
    run(&context(&cluster));
    hours(25).await;
    assert_eq!(states(&cluster), "a b c d e f g:11");
    cluster.delete(&format!("{PODS}/p"), json!({})).unwrap();
    hours(24).await;
    assert_eq!(states(&cluster), "a:12 b:12 c:12 d:12 e:12 f:12 g:11");
}

#[tokio::test(start_paused = true)]
async fn a_use_that_the_watch_has_yet_to_show_counts() {
    let cluster = with_tokens(&["used"]);
    track(&cluster, "2020-01-01");
    hours(23).await;
    seconds(3400).await;
    run(&lagging(&cluster));
    seconds(200).await;
    label(&cluster, "used", LAST_USED, Some("2030-01-11"));
    hours(1).await;
    assert_eq!(states(&cluster), "used");
}
