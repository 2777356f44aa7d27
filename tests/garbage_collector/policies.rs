//! What each propagation policy does.

use serde_json::json;
use testbed::objects::{self, Edit, controller, is_deleting, owner, uid};
use testbed::{paths, until};

use super::rig::{HOLD, Rig, path};

scenarios! {
    background_spares_a_shared_dependent,
    foreground_waits_for_blocking_dependents,
    orphan_leaves_other_references_as_they_were,
    cycles_go_only_when_deleted,
    a_chain_is_no_cycle,
    each_policy_holds_beside_the_stock_collector,
    references_do_not_cross_namespaces,
    a_real_deployment_goes_with_its_pods,
}

async fn background_spares_a_shared_dependent(rig: &Rig) {
    let ns = rig.namespace("background").await;
    let (first, second) = (ns.map("first", []).await, ns.map("second", []).await);
    let child = ns.map("child", [owner(&first)]).await;
    let grandchild = ns.map("grandchild", [owner(&child)]).await;
    let shared = ns.map("shared", [owner(&first), owner(&second)]).await;

    ns.delete(&first, "Background").await;
    ns.until_gone(&grandchild).await;
    ns.until_owners(&shared, &[owner(&second)]).await;
    ns.delete(&second, "Background").await;
    ns.until_gone(&shared).await;
}

async fn foreground_waits_for_blocking_dependents(rig: &Rig) {
    let ns = rig.namespace("foreground").await;
    let root = ns.map("root", []).await;
    let child = ns.map("child", [controller(&root)]).await;
    let blocker = ns.create(objects::config_map("blocker").owners([controller(&child)]).finalizers(&[HOLD])).await;
    let bystander = ns.create(objects::config_map("bystander").owners([owner(&root)]).finalizers(&[HOLD])).await;

    ns.delete(&root, "Foreground").await;
    ns.api.until(&path(&blocker), "is terminating", is_deleting).await;
    ns.api.until(&path(&bystander), "is terminating", is_deleting).await;
    ns.until_collecting().await;
    assert!(ns.api.exists(&path(&child)).await && ns.api.exists(&path(&root)).await);

    ns.api.patch(&path(&blocker), json!({}).finalizers(&[])).await;
    ns.until_gone(&root).await;
    assert!(!ns.api.exists(&path(&child)).await);
}

async fn orphan_leaves_other_references_as_they_were(rig: &Rig) {
    let ns = rig.namespace("orphan").await;
    let root = ns.map("root", []).await;
    let other = owner(&ns.map("other", []).await).with(json!({"controller": false, "blockOwnerDeletion": false}));
    let child = ns.map("child", [controller(&root)]).await;
    let shared = ns.map("shared", [owner(&root), other.clone()]).await;

    ns.delete(&root, "Orphan").await;
    ns.until_gone(&root).await;
    ns.until_collecting().await;
    ns.until_owners(&child, &[]).await;
    ns.until_owners(&shared, &[other]).await;
}

async fn cycles_go_only_when_deleted(rig: &Rig) {
    let ns = rig.namespace("cycles").await;
    let pair = async |first, second| {
        let first = ns.map(first, []).await;
        let second = ns.map(second, [controller(&first)]).await;
        ns.set_owners(&first, [controller(&second)]).await;
        (first, second)
    };
    let (live, deleted) = (pair("a", "b").await, pair("c", "d").await);
    ns.delete(&deleted.0, "Foreground").await;

    // These two are both waiting before the cycle is closed.
    let first = ns.map("e", []).await;
    let second = ns.map("f", [controller(&first)]).await;
    let held = ns.create(objects::config_map("g").owners([controller(&second)]).finalizers(&[HOLD])).await;
    ns.delete(&first, "Foreground").await;
    ns.api.until(&path(&held), "is terminating", is_deleting).await;
    ns.set_owners(&first, [controller(&second)]).await;
    ns.api.patch(&path(&held), json!({}).finalizers(&[])).await;

    for object in [&deleted.0, &deleted.1, &first, &second] {
        ns.until_gone(object).await;
    }
    ns.assert_untouched(&live.1).await;
}

async fn a_chain_is_no_cycle(rig: &Rig) {
    let ns = rig.namespace("chain").await;
    let top = ns.map("top", []).await;
    let upper = ns.map("upper", [controller(&top)]).await;
    let lower = ns.map("lower", [controller(&upper)]).await;
    let held = ns.create(objects::config_map("held").owners([controller(&lower)]).finalizers(&[HOLD])).await;
    ns.delete(&lower, "Foreground").await;
    ns.api.until(&path(&held), "is terminating", is_deleting).await;

    ns.delete(&top, "Foreground").await;
    ns.api.until(&path(&upper), "is terminating", is_deleting).await;
    ns.until_owners(&upper, &[controller(&top)]).await;
    assert!(ns.api.exists(&path(&top)).await);
    ns.api.patch(&path(&held), json!({}).finalizers(&[])).await;
    ns.until_gone(&top).await;
}

/// `--controllers=*` starts the collector whether or not the stock one runs.
async fn each_policy_holds_beside_the_stock_collector(rig: &Rig) {
    let stock = rig.plane.run_controller_manager("garbage-collector-controller", &[]);
    stock.until_logged("Proceeding to collect garbage").await;
    let scenario = async |policy: &str| {
        let name = format!("pair-{}", policy.to_lowercase());
        let ns = rig.namespace(&name).await;
        let (root, keeper) = (ns.map("root", []).await, ns.map("keeper", []).await);
        let child = ns.map("child", [controller(&root)]).await;
        let shared = ns.map("shared", [owner(&root), owner(&keeper)]).await;
        ns.delete(&root, policy).await;
        ns.until_gone(&root).await;
        ns.until_owners(&shared, &[owner(&keeper)]).await;
        if policy == "Orphan" {
            ns.until_owners(&child, &[]).await
        } else {
            ns.until_gone(&child).await
        }
        ns.until_collecting().await;
        assert_eq!(ns.api.exists(&path(&child)).await, policy == "Orphan");
        assert!(rig.proxy.count(&testbed::When::write(&path(&shared))) <= 2, "the collectors do not settle");
    };
    futures::future::join_all(["Background", "Foreground", "Orphan"].map(scenario)).await;
}

async fn references_do_not_cross_namespaces(rig: &Rig) {
    let (home, away) = (rig.namespace("home").await, rig.namespace("away").await);
    let root = home.map("root", []).await;
    let child = home.map("child", [owner(&root)]).await;
    let node = rig.api().create(paths::NODES, objects::node("owned").owners([owner(&root)])).await;
    let below_node = away.map("below-node", [owner(&node)]).await;
    away.until_gone(&away.map("stray", [owner(&root)]).await).await;

    let event = rig.api().until_event("away", "stray", "OwnerRefInvalidNamespace").await;
    let reference = format!("[v1/ConfigMap, namespace: away, name: root, uid: {}]", uid(&root));
    assert_eq!(event["message"], format!("ownerRef {reference} does not exist in namespace \"away\""));
    assert_eq!(event["type"], "Warning");
    assert_eq!(event["source"]["component"], "garbage-collector-controller");
    rig.api().until_event("default", "owned", "OwnerRefInvalidNamespace").await;
    home.assert_untouched(&child).await;

    home.delete(&root, "Background").await;
    home.until_gone(&child).await;
    away.assert_untouched(&below_node).await;
    rig.api().delete(&paths::node("owned")).await;
    away.until_gone(&below_node).await;
}

async fn a_real_deployment_goes_with_its_pods(rig: &Rig) {
    let ns = rig.namespace("deployment").await;
    let _stock = rig.plane.run_controller_manager("deployment-controller,replicaset-controller", &[]);
    let count = async |collection: fn(&str) -> String| ns.api.list(&collection(ns.name)).await.len();
    for policy in ["Background", "Foreground"] {
        let deployment = ns.create(objects::deployment("web", 3)).await;
        until("the pods exist", async || count(paths::pods).await == 3).await;
        ns.delete(&deployment, policy).await;
        ns.until_gone(&deployment).await;
        until("nothing is left", async || count(paths::replica_sets).await + count(paths::pods).await == 0).await;
    }
}
