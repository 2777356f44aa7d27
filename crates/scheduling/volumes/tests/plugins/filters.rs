//! VolumeRestrictions, NodeVolumeLimits and VolumeZone.

use model::Labels;
use model::storage::topology::{BETA_ZONE, REGION, ZONE};
use model::storage::*;
use volumes::Plugin::{self, NodeVolumeLimits, VolumeRestrictions, VolumeZone};
use volumes::{Code, Volumes};

use crate::objects::*;

const TOO_MANY: &str = "node(s) exceed max volume count";

/// A cluster in which each name is a claim, bound to a CSI volume of that name.
fn with_bound(names: &[&str]) -> Volumes {
    let mut state = Volumes::default();
    for name in names {
        state.put(bound(claim(name, "", 1), name));
        state.put(volume(name, "", 1));
    }
    state
}

#[test]
fn a_pod_that_has_nothing_to_check_skips_every_plugin() {
    let state = Volumes::default();
    for pod in [pod("bare", &[]), pod_with("inline", [PodSource::Csi { driver: DRIVER.into() }])] {
        assert!(Plugin::ALL.iter().all(|plugin| matches!(state.prepare(*plugin, &pod), Ok(None))));
    }
}

#[test]
fn inline_disks_conflict_unless_their_kind_can_be_shared_read_only() {
    let iscsi = |portal: &str, read_only| {
        let disk = wire::Iscsi { target_portal: portal.into(), iqn: "iqn".into(), lun: 0, read_only };
        PodSource::Disk(Disk::Iscsi(disk.into()))
    };
    let rbd = |monitors: [&str; 2], pool: &str| {
        let (monitors, image) = (monitors.map(String::from).into(), "image".into());
        PodSource::Disk(Disk::Rbd(wire::Rbd { monitors, image, pool: pool.into(), read_only: false }.into()))
    };
    for (first, second, conflict) in [
        (ebs("a"), ebs("a"), true),
        (ebs("a"), ebs("b"), false),
        (ebs("a"), gce("a", false), false),
        (gce("a", true), gce("a", false), true),
        (gce("a", true), gce("a", true), false),
        (iscsi("here", false), iscsi("there", true), true),
        (iscsi("here", true), iscsi("here", true), false),
        (rbd(["1", "2"], "p"), rbd(["2", "3"], "p"), true),
        (rbd(["1", "2"], "p"), rbd(["3", "4"], "p"), false),
        (rbd(["1", "2"], "p"), rbd(["1", "2"], "q"), false),
    ] {
        let (mut state, second) = (Volumes::default(), pod_with("second", [second]));
        state.place(&pod_with("first", [first]), &node("a", &[]));
        let expected = if conflict { "node(s) had no available disk" } else { "" };
        assert_eq!(state.says(VolumeRestrictions, &second, &node("a", &[])), expected, "{:?}", second.volumes);
        assert_eq!(state.says(VolumeRestrictions, &second, &node("b", &[])), "");
    }
}

#[test]
fn a_read_write_once_pod_claim_is_freed_only_by_removing_its_user() {
    let (mut state, a, b) = (Volumes::default(), node("a", &[]), node("b", &[]));
    let (first, second) = (pod("first", &["c"]), pod("second", &["c"]));
    assert_eq!(state.says(VolumeRestrictions, &first, &a), r#"persistentvolumeclaim "c" not found"#);
    state.put(claim("c", "", 1).with(|claim| claim.access_modes = AccessModes::READ_WRITE_ONCE_POD));
    assert!(state.verdict(VolumeRestrictions, &second, &a, &[], &[&first]).is_err());

    state.place(&first, &a);
    let refusal = state.verdict(VolumeRestrictions, &second, &b, &[], &[]).unwrap_err();
    assert_eq!(refusal.code, Code::Unschedulable);
    assert!(refusal.reasons[0].ends_with("with ReadWriteOncePod access mode already in-use by another pod"));
    assert_eq!(state.verdict(VolumeRestrictions, &second, &a, &[&first], &[]), Ok(()));

    let hint = state.pod_removed(&first, &a.name);
    assert!(hint.helps(VolumeRestrictions, &second) && !hint.helps(VolumeRestrictions, &pod("other", &["d"])));
    assert_eq!(state.says(VolumeRestrictions, &second, &b), "");
}

#[test]
fn a_limit_counts_each_volume_once() {
    let (mut state, a) = (with_bound(&["x", "y", "z"]), node("a", &[]));
    state.put(csi_node("a", DRIVER, 2));
    state.put(attachment("x", "a"));
    state.place(&pod("first", &["x"]), &a);
    state.place(&pod("second", &["x"]), &a);
    assert_eq!(state.says(NodeVolumeLimits, &pod("p", &["x", "y", "y"]), &a), "");
    assert_eq!(state.says(NodeVolumeLimits, &pod("p", &["y", "z"]), &a), TOO_MANY);
    assert_eq!(state.says(NodeVolumeLimits, &pod("p", &["y", "z"]), &node("unlimited", &[])), "");
}

#[test]
fn an_attachment_holds_its_slot_after_its_pod_has_gone() {
    let (mut state, a, first) = (with_bound(&["x", "y"]), node("a", &[]), pod("first", &["x"]));
    state.put(csi_node("a", DRIVER, 1));
    state.place(&first, &a);
    state.put(attachment("x", "a"));
    assert_eq!(state.verdict(NodeVolumeLimits, &pod("p", &["y"]), &a, &[&first], &[]), Ok(()));

    assert!(!state.pod_removed(&first, &a.name).helps(NodeVolumeLimits, &pod("p", &["y"])));
    assert_eq!(state.says(NodeVolumeLimits, &pod("p", &["y"]), &a), TOO_MANY);
    assert_eq!(state.says(NodeVolumeLimits, &pod("replacement", &["x"]), &a), "");
    state.delete(attachment("x", "a"));
    assert_eq!(state.says(NodeVolumeLimits, &pod("p", &["y"]), &a), "");
}

#[test]
fn in_tree_volumes_count_against_the_driver_that_replaced_their_plugin() {
    let (mut state, a) = (Volumes::default(), node("a", &[]));
    state.put(csi_node("a", "ebs.csi.aws.com", 1));
    state.put(class("gp2", "kubernetes.io/aws-ebs"));
    state.put(claim("unbound", "gp2", 1));
    state.place(&pod_with("first", [ebs("aws://zone/vol-1")]), &a);
    assert_eq!(state.says(NodeVolumeLimits, &pod_with("same", [ebs("vol-1")]), &a), "");
    assert_eq!(state.says(NodeVolumeLimits, &pod_with("other", [ebs("vol-2")]), &a), TOO_MANY);
    assert_eq!(state.says(NodeVolumeLimits, &pod("provisioned", &["unbound"]), &a), TOO_MANY);

    let portworx = pod_with("p", [PodSource::Disk(Disk::Portworx(Box::default()))]);
    state.put(csi_node("a", "pxd.portworx.com", 0));
    assert_eq!(state.says(NodeVolumeLimits, &portworx, &a), "");
    state
        .put(csi_node("a", "pxd.portworx.com", 0).with(|it| it.migrated_plugins = vec![InTreePlugin::Portworx].into()));
    assert_eq!(state.says(NodeVolumeLimits, &portworx, &a), TOO_MANY);
}

#[test]
fn a_missing_claim_fails_the_limit_filter_and_not_its_prefilter() {
    let (state, pod) = (Volumes::default(), pod_with("p", [PodSource::Ephemeral]));
    assert!(state.prepare(NodeVolumeLimits, &pod).is_ok());
    let expected = r#"looking up PVC shop/p-v0: persistentvolumeclaim "p-v0" not found"#;
    assert_eq!(state.says(NodeVolumeLimits, &pod, &node("a", &[])), expected);
}

#[test]
fn zone_labels_exclude_only_nodes_that_have_some() {
    for (on_volume, on_node, fits) in [
        ((ZONE, "a"), (ZONE, "a"), true),
        ((ZONE, "a"), (ZONE, "b"), false),
        ((ZONE, "a__b"), (ZONE, "b"), true),
        ((ZONE, "a____b"), (ZONE, "c"), true),
        ((ZONE, "a"), ("rack", "b"), true),
        ((ZONE, "a"), (REGION, "east"), false),
        ((BETA_ZONE, "a"), (ZONE, "a"), true),
        ((ZONE, "a"), (BETA_ZONE, "a"), false),
        ((REGION, "east"), (REGION, "west"), false),
    ] {
        let mut state = with_bound(&["c"]);
        state.put(volume("c", "", 1).with(|volume| volume.labels = Labels::from_iter([on_volume])));
        let expected = if fits { "" } else { "node(s) had no available volume zone" };
        assert_eq!(state.says(VolumeZone, &pod("p", &["c"]), &node("a", &[on_node])), expected, "{on_volume:?}");
    }
}

#[test]
fn the_zone_of_a_claim_without_a_volume_is_unknown_unless_it_waits_for_the_pod() {
    for (claim, expected) in [
        (claim("c", "local", 1), ""),
        (claim("c", "eager", 1), "PersistentVolume had no name"),
        (claim("c", "", 1), "PersistentVolumeClaim had no pv name and storageClass name"),
        (claim("c", "typo", 1), r#"storageclass.storage.k8s.io "typo" not found"#),
        (bound(claim("c", "", 1), "gone"), r#"persistentvolume "gone" not found"#),
    ] {
        let mut state = Volumes::default();
        state.put(local_class());
        state.put(class("eager", DRIVER).with(|class| class.waits_for_consumer = false));
        state.put(claim);
        assert_eq!(state.says(VolumeZone, &pod("p", &["c"]), &node("a", &[])), expected);
    }
}
