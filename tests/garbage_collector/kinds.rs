//! Resources come and go, and references name the wrong ones.

use std::time::Duration;

use serde_json::json;
use testbed::objects::{self, Edit, crd_version, owner, uid};
use testbed::{Fault, When, holds_for, paths, until};

use super::broken::{Broken, RECORD};
use super::rig::{Rig, owners, path};
use crate::support::nobody;

scenarios! {
    watches_follow_a_crd,
    orphans_of_a_kind_that_discovery_omits_survive,
    a_reference_of_the_wrong_kind_dangles,
}

/// Ends with kubernetes/kubernetes#79610.
async fn watches_follow_a_crd(rig: &Rig) {
    let (ns, crd) = (rig.namespace("crd").await, format!("{}/widgets.example.test", paths::CRDS));
    let widget = |name| objects::object("example.test/v1", "Widget", name);
    ns.api.create_crd(objects::crd("example.test", "Widget", &["v1"])).await;

    // The collector cannot have known this kind for long.
    let root = ns.map("root", []).await;
    let orphan = ns.create(widget("orphan").owners([owner(&root)])).await;
    ns.delete(&root, "Orphan").await;
    ns.until_gone(&root).await;
    assert!(owners(&ns.api.get(&path(&orphan)).await).is_empty());

    let child = ns.map("child", [owner(&ns.create(widget("parent")).await)]).await;
    let versions = [crd_version("v1", false, true), crd_version("v2", true, false)];
    ns.api.patch(&crd, json!({"spec": {"versions": versions}})).await;
    rig.proxy.until_watching(&When::watch("/apis/example.test/v2/widgets")).await;
    ns.until_collecting().await;
    ns.assert_untouched(&child).await;
    ns.api.delete(&format!("{}/parent", paths::namespaced("example.test/v2", ns.name, "widgets"))).await;
    ns.until_gone(&child).await;

    // This owner goes with its kind, before any read can confirm it.
    let widget = |name| objects::object("example.test/v2", "Widget", name);
    let last = ns.create(widget("last")).await;
    let child = ns.map("child", [owner(&last)]).await;
    ns.until_collecting().await;
    let read = rig.proxy.inject(When::get(&path(&last)), Fault::Hold);
    ns.delete(&last, "Background").await;
    // Widgets arrive in order, so once this one has gone the deletion has been seen.
    ns.until_gone(&ns.create(widget("probe").owners([nobody("v1", "ConfigMap")])).await).await;

    ns.api.delete(&crd).await;
    ns.api.until_gone(&crd).await;
    let requests = When::any("/apis/example.test/*");
    let listed = async || ns.api.get("/apis").await.to_string().contains("example.test");
    until("discovery has dropped the group", async || !listed().await).await;
    read.release();
    ns.until_gone(&child).await;
    // An orphan deletion ends only after a fresh discovery.
    let probe = ns.map("orphaner", []).await;
    ns.delete(&probe, "Orphan").await;
    ns.until_gone(&probe).await;
    until("the watch has ended", async || rig.proxy.watches(&requests).is_empty()).await;
    let before = rig.proxy.count(&requests);
    holds_for(Duration::from_secs(2), "it is not tried again", async || rig.proxy.count(&requests) == before).await;
}

/// A CRD with no served version looks as every CRD does while an API server starts.
async fn orphans_of_a_kind_that_discovery_omits_survive(broken: &Broken) {
    let (rig, collector) = (&broken.rig, &broken.rig.collector);
    let (ns, crd) = (rig.namespace("omitted").await, format!("{}/gadgets.omitted.test", paths::CRDS));
    collector.kill();
    broken.mend_all_but_the_dead_api().await;
    ns.api.create_crd(objects::crd("omitted.test", "Gadget", &["v1"])).await;
    let root = ns.map("root", []).await;
    let orphan = ns.create(objects::object("omitted.test/v1", "Gadget", "g").owners([owner(&root)])).await;
    let serve = async |served| {
        ns.api.patch(&crd, json!({"spec": {"versions": [crd_version("v1", served, true)]}})).await;
        let listed = async || ns.api.get("/apis").await.to_string().contains("omitted.test");
        until("discovery has followed", async || listed().await == served).await;
    };
    serve(false).await;
    collector.restart();
    ns.delete(&root, "Orphan").await;
    ns.until_gone(&root).await;
    assert_eq!(ns.api.get(RECORD).await["data"]["gadgets.omitted.test"], format!("{}\n", uid(&root)));

    serve(true).await;
    ns.api.until(RECORD, "has dropped the kind", |record| record["data"]["gadgets.omitted.test"].is_null()).await;
    assert!(owners(&ns.api.get(&path(&orphan)).await).is_empty());

    serve(false).await;
    let last = ns.map("last", []).await;
    ns.delete(&last, "Orphan").await;
    ns.until_gone(&last).await;
    assert_eq!(ns.api.get(RECORD).await["data"]["gadgets.omitted.test"], format!("{}\n", uid(&last)));
    ns.api.delete(&crd).await;
    let lacks_only_the_crd = |record: &serde_json::Value| {
        record["data"]["gadgets.omitted.test"].is_null() && record["data"]["_.dead.example.test"].is_string()
    };
    ns.api.until(RECORD, "has dropped the deleted CRD", lacks_only_the_crd).await;
}

/// kubernetes/kubernetes#72192
async fn a_reference_of_the_wrong_kind_dangles(rig: &Rig) {
    let (ns, collector) = (rig.namespace("wrong-kind").await, &rig.collector);
    let pod = ns.create(objects::pod("pod")).await;
    let (child, wrong) = (ns.map("child", [owner(&pod)]).await, owner(&pod).with(json!({"kind": "Service"})));
    ns.until_gone(&ns.map("stray", [wrong.clone()]).await).await;

    collector.kill();
    let stray = ns.map("stray", [wrong]).await;
    collector.restart();
    ns.until_gone(&stray).await;
    ns.assert_untouched(&child).await;
    ns.assert_untouched(&pod).await;
}
