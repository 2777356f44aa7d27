//! An etcd restore under processes that live through it.

use serde_json::json;
use testbed::{
    ControlPlane, Process, Signal,
    objects::{self, Edit},
    paths,
};

use super::rig::sternpost;
use crate::support::nobody;

scenarios! {
    the_scheduler_and_the_collector_start_afresh,
}

async fn the_scheduler_and_the_collector_start_afresh() {
    let plane = &ControlPlane::start().await;
    let (api, pods) = (plane.api(), paths::pods("default"));
    let on_node =
        |name, cpu| objects::pod(name).requests(json!({"cpu": cpu})).spec(json!({"nodeSelector": {"restored": "yes"}}));
    let allocatable = json!({"status": {"allocatable": {"cpu": "4"}}});
    api.create(paths::NODES, objects::node("restored").label("restored", "yes").with(allocatable)).await;
    api.create(&pods, on_node("old", "3").on_node("restored")).await;
    let owner = api.create(&paths::config_maps("default"), objects::config_map("restored")).await;
    let dependent = |name| objects::config_map(name).owners([objects::owner(&owner)]);
    api.create(&paths::config_maps("default"), dependent("before")).await;
    let start = |controllers| sternpost(plane.sandbox(), &[controllers, &plane.kubeconfig_flag()]);
    let (scheduler, collector) = (start("--controllers=scheduler"), start("--controllers=garbagecollector"));

    plane.etcd().back_up();
    api.delete(&paths::config_map("default", "restored")).await;
    api.until_gone(&paths::config_map("default", "before")).await;
    api.create(&pods, on_node("undone", "3")).await;
    api.delete_with(&paths::pod("default", "old"), json!({"gracePeriodSeconds": 0})).await;
    api.until_bound("default", "undone").await;

    // The scheduler comes back only once the versions that it knew have been used again.
    let reached = plane.etcd().revision().await;
    scheduler.signal(Signal::SIGSTOP);
    plane.server().stop();
    plane.etcd().restore().await;
    plane.server().restart().await;
    while plane.etcd().revision().await < reached + 10 {
        plane.etcd().put("/elsewhere", "").await;
    }
    api.create(&pods, on_node("big", "3")).await;
    api.create(&pods, on_node("small", "1")).await;
    scheduler.signal(Signal::SIGCONT);

    api.until_bound("default", "small").await;
    api.until_event("default", "big", "FailedScheduling").await;
    assert!(api.get(&paths::pod("default", "big")).await["spec"]["nodeName"].is_null());
    api.create(&paths::config_maps("default"), dependent("after")).await;
    api.create(&paths::config_maps("default"), objects::config_map("canary").owners([nobody("v1", "ConfigMap")])).await;
    api.until_gone(&paths::config_map("default", "canary")).await;
    for name in ["before", "after"] {
        assert!(api.exists(&paths::config_map("default", name)).await, "{name} was deleted, and its owner lives");
    }
    [&scheduler, &collector].into_iter().for_each(assert_started_afresh_once);
}

fn assert_started_afresh_once(process: &Process) {
    process.assert_running();
    assert_eq!(process.log().matches("starting afresh").count(), 1, "{}", process.log());
}
