//! The node TTL.

use std::collections::BTreeSet;

use serde_json::json;
use testbed::objects::{self, Edit, text};
use testbed::{Api, Fault, When, holds, paths, until};

use super::rig::Rig;
use crate::support::NODE_TTL;

scenarios! {
    annotations_follow_the_count,
}

async fn until_all(api: &Api, seconds: &str) {
    until(&format!("every node has {seconds}"), async || {
        let nodes = api.list(paths::NODES).await;
        let values: BTreeSet<_> = nodes.iter().map(|node| text(&node["metadata"]["annotations"][NODE_TTL])).collect();
        if values == [seconds].into() { Ok(()) } else { Err(format!("{values:?}")) }
    })
    .await;
}

async fn annotations_follow_the_count(rig: &Rig) {
    let (plane, api, proxy) = (&rig.plane, rig.plane.api(), &rig.proxy);
    let node = |index: usize| objects::object("v1", "Node", &format!("n-{index}"));
    let remove = async |indexes: std::ops::Range<usize>| {
        for index in indexes {
            api.delete(&paths::node(&format!("n-{index}"))).await;
        }
    };
    api.create_all(paths::NODES, (0..100).map(node)).await;
    proxy.inject(When::patch("*/nodes/*").times(3), Fault::Status(500));
    let controller = rig.run("ttl");
    until_all(api, "0").await;

    api.create(paths::NODES, node(100)).await;
    until_all(api, "15").await;

    // At 90 nodes the tier holds, even through a restart, and only the spoiled annotation is rewritten.
    remove(90..101).await;
    controller.kill();
    let untouched = api.get(&paths::node("n-1")).await;
    api.patch(&paths::node("n-0"), json!({}).annotation(NODE_TTL, "soon")).await;
    controller.restart();
    until_all(api, "15").await;
    assert_eq!(api.get(&paths::node("n-1")).await, untouched);

    // The stock controller starts in the lower tier, and has its way for as long as the count allows that one.
    let patches = || proxy.count(&When::patch("*/nodes/*"));
    let (before, stock) = (patches(), plane.run_controller_manager("ttl", &["--kube-api-qps=500"]));
    until_all(api, "0").await;
    holds("no node is set back", async || patches() == before).await;
    stock.kill();
    api.create_all(paths::NODES, (90..101).map(node)).await;
    until_all(api, "15").await;

    remove(89..101).await;
    until_all(api, "0").await;
}
