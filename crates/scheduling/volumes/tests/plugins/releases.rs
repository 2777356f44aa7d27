//! Rules that came after Kubernetes 1.34.

use features::{Features, NEWEST, OLDEST};
use model::Selector;
use model::storage::*;
use volumes::Plugin::{NodeVolumeLimits, VolumeBinding};
use volumes::Volumes;

use crate::objects::*;

#[test]
fn a_driver_can_keep_pods_off_the_nodes_that_lack_it() {
    for (release, refusal) in [(OLDEST, ""), (NEWEST, "csi.example.com CSI driver is not installed on the node")] {
        let (mut state, pod, a) = (Volumes::new(Features::of(release)), pod("p", &["c"]), node("a", &[]));
        state.put(class("fast", DRIVER));
        state.put(claim("c", "fast", 1));
        state.put(driver(false).with(|driver| driver.must_be_installed = true));
        assert_eq!(state.says(NodeVolumeLimits, &pod, &a), refusal);
        state.put(csi_node("a", "other", 1));
        assert_eq!(state.says(NodeVolumeLimits, &pod, &a), refusal);
        let hint = state.hint_of(csi_node("a", DRIVER, 1));
        assert!(hint.helps(NodeVolumeLimits, &pod));
        assert_eq!(state.says(NodeVolumeLimits, &pod, &a), "");
    }
}

#[test]
fn portworx_volumes_come_to_count_whatever_the_node_says() {
    let disk = wire::IdentifiedDisk { volume_id: "disk".into(), ..Default::default() };
    let pod = pod_with("p", [PodSource::Disk(Disk::Portworx(disk.into()))]);
    for (release, refusal) in [(OLDEST, ""), (NEWEST, "node(s) exceed max volume count")] {
        let mut state = Volumes::new(Features::of(release));
        state.put(csi_node("a", InTreePlugin::Portworx.driver(), 0));
        assert_eq!(state.says(NodeVolumeLimits, &pod, &node("a", &[])), refusal);
    }
}

#[test]
fn utilization_is_of_the_matched_volumes_or_else_of_the_capacity() {
    let mut state = Volumes::default();
    state.put_all([class("fast", DRIVER), local_class()]);
    state.put(driver(true));
    state.put(capacity("all", "fast", Selector::EVERYTHING, 100));
    state.put_all([
        claim("f1", "fast", 10),
        claim("f2", "fast", 20),
        claim("l1", "local", 10),
        claim("l2", "local", 20),
    ]);
    state.put_all([local("small", 10, "a"), local("large", 50, "a")]);
    for (claims, expected) in [(&["f1", "f2"][..], 30), (&["l1", "l2"], 50), (&["f1", "l2"], 40)] {
        let prepared = state.prepare(VolumeBinding, &pod("p", claims)).unwrap().unwrap();
        assert_eq!(state.utilizations(&prepared, &node("a", &[]))[..], [expected], "{claims:?}");
    }
}
