//! The controller on the simulated cluster.

use std::collections::BTreeSet;

use serde_json::Value;
use simulator::Cluster;

use super::*;
use crate::fixtures::{self, FAULTS, Network, cluster, seconds};

const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";

/// Each letter of `rules` and of `selectors` is one of them.
fn role(name: &str, label: &str, rules: &str, selectors: &str) -> Value {
    let rules: Value = rules.chars().map(|it| json!({"verbs": ["get"], "nonResourceURLs": [it]})).collect();
    let selectors: Vec<_> = selectors.chars().map(|it| json!({"matchLabels": {"into": it}})).collect();
    let rule = (!selectors.is_empty()).then(|| json!({"clusterRoleSelectors": selectors}));
    json!({"metadata": {"name": name, "labels": {"into": label}}, "rules": rules, "aggregationRule": rule})
}

fn running(roles: impl IntoIterator<Item = Value>) -> Cluster {
    let cluster = cluster();
    roles.into_iter().for_each(|role| drop(cluster.create(ROLES, role).unwrap()));
    tokio::spawn(start(&Context::new(cluster.client())));
    cluster
}

fn letters(role: &Value) -> String {
    role["rules"].as_array().unwrap().iter().map(|rule| rule["nonResourceURLs"][0].as_str().unwrap()).collect()
}

async fn rules(cluster: &Cluster, name: &str) -> String {
    seconds(60).await;
    letters(&cluster.get(&format!("{ROLES}/{name}")).unwrap())
}

#[tokio::test(start_paused = true)]
async fn rules_come_by_selector_and_then_by_name_without_repeats() {
    let parts = [role("c", "1", "yz", ""), role("b", "1", "xy", ""), role("a", "2", "wx", "")];
    let cluster = running(parts.into_iter().chain([role("sum", "1", "o", "12"), role("top", "", "", "21")]));
    assert_eq!(rules(&cluster, "sum").await, "xyzw");
    assert_eq!(rules(&cluster, "top").await, "wxyz");
    cluster.patch(&format!("{ROLES}/b"), json!({"metadata": {"labels": null}})).unwrap();
    assert_eq!(rules(&cluster, "sum").await, "yzwx");
    cluster.patch(&format!("{ROLES}/sum"), json!({"rules": []})).unwrap();
    assert_eq!(rules(&cluster, "sum").await, "yzwx");
}

/// kubernetes/kubernetes#69652.
#[tokio::test(start_paused = true)]
async fn a_ring_keeps_its_order_but_not_the_rules_of_a_deleted_role() {
    let parts = [role("x", "1", "x", ""), role("y", "2", "y", "")];
    let cluster = running(parts.into_iter().chain([role("a", "2", "xy", "1"), role("b", "1", "xy", "2")]));
    seconds(60).await;
    assert_eq!(cluster.history().len(), 4);
    cluster.delete(&format!("{ROLES}/x"), json!({})).unwrap();
    assert_eq!([rules(&cluster, "a").await, rules(&cluster, "b").await], ["y", "y"]);
    cluster.delete(&format!("{ROLES}/y"), json!({})).unwrap();
    assert_eq!([rules(&cluster, "a").await, rules(&cluster, "b").await], ["", ""]);
}

#[tokio::test(start_paused = true)]
async fn a_malformed_selector_or_one_that_never_matched_leaves_a_role_as_it_is() {
    let (mut malformed, mut unmatched) = (role("malformed", "1", "m", "1"), role("unmatched", "", "u", "9"));
    malformed["aggregationRule"]["clusterRoleSelectors"][0] = json!({"matchExpressions": [{"operator": "Like"}]});
    unmatched["metadata"]["managedFields"] = json!([{"manager": "kubectl"}]);
    let cluster = running([malformed, unmatched, role("part", "1", "p", ""), role("sum", "", "", "1")]);
    assert_eq!(rules(&cluster, "sum").await, "mp");
    assert_eq!(cluster.history().len(), 5);
}

#[tokio::test(start_paused = true)]
async fn any_graph_ends_with_the_rules_that_each_role_reaches() {
    for seed in 0..15 {
        let (cluster, network, mut random) = (cluster(), Network::default(), fastrand::Rng::with_seed(seed));
        let mut leader = tokio::spawn(start(&network.context(&cluster, FAULTS, seed)));
        let mut specs = std::collections::BTreeMap::new();
        for step in 0..25 {
            let [name, label, selector] = ['h', 'd', 'd'].map(|last| random.char('a'..=last).to_string());
            let selector = if random.bool() { selector } else { String::new() };
            let object = role(&name, &label, &name, &selector);
            if cluster.patch(&format!("{ROLES}/{name}"), object.clone()).is_err() {
                cluster.create(ROLES, object).unwrap();
            }
            specs.insert(name.clone(), (label, selector));
            if random.u8(..5) == 0 {
                cluster.delete(&format!("{ROLES}/{name}"), json!({})).unwrap();
                specs.remove(&name);
            }
            if random.u8(..8) == 0 {
                leader.abort();
                leader = tokio::spawn(start(&network.context(&cluster, FAULTS, seed + step)));
            }
            seconds(random.u64(..3)).await;
        }
        for name in specs.keys() {
            let mut reached = BTreeSet::from([name]);
            for _ in 0..specs.len() {
                let selected = specs.iter().filter(|(_, (label, _))| reached.iter().any(|it| specs[*it].1 == *label));
                reached.extend(selected.map(|(name, _)| name).collect::<Vec<_>>());
            }
            let expected: Vec<_> =
                reached.iter().filter(|it| specs[**it].1.is_empty()).flat_map(|it| it.chars()).collect();
            let mut held: Vec<_> = rules(&cluster, name).await.chars().collect();
            held.sort_unstable();
            assert_eq!(held, expected, "seed {seed}, role {name}");
        }
        leader.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees_with_the_controller() {
    let cluster = cluster();
    tokio::spawn(start(&fixtures::shadow(&cluster)));
    tokio::spawn(start(&fixtures::slow(&cluster)));
    seconds(1).await;
    cluster.create(ROLES, role("sum", "", "", "1")).unwrap();
    cluster.create(ROLES, role("part", "1", "p", "")).unwrap();
    seconds(600).await;
    fixtures::assert_shadow_agreed("clusterrole-aggregation");
}
