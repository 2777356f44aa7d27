use super::*;
use crate::view::Volume;
use model::storage::{CsiDriver, CsiNode};

fn requested(bench: &mut Bench) -> Option<Arc<Volume>> {
    match bench.next_request()? {
        Request::CreateAttachment(_, volume) => Some(volume),
        other => panic!("{other:?}"),
    }
}

fn driver(attach_required: bool) -> Object {
    let driver = json!({"metadata": {"name": "d.test"}, "spec": {"attachRequired": attach_required}});
    Object::Driver(record::<CsiDriver>(&driver))
}

#[test]
fn pods_that_need_nothing_attached_are_not_remembered() {
    let mut bench = Bench::new();
    bench.put_pod(&pod("config", "a", json!({"configMap": {"name": "c"}})));
    bench.put_pod(&pod("inline", "a", json!({"csi": {"driver": "d.test"}})));
    bench.put_pod(&pod("unscheduled", "", claim_of("v")));
    assert!(bench.state.is_empty());
    assert_eq!(bench.serve(), NOTHING);
}

#[test]
fn a_pod_stops_counting_once_nothing_in_it_can_run() {
    let container = |state: &str| json!([{"name": "c", "state": {state: {}}}]);
    let cases = [
        (false, json!({"phase": "Succeeded"}), false),
        (false, json!({"phase": "Failed"}), false),
        (false, json!({"containerStatuses": container("terminated")}), true),
        (true, json!({}), false),
        (true, json!({"containerStatuses": container("waiting")}), false),
        (true, json!({"containerStatuses": container("running")}), true),
        (true, json!({"ephemeralContainerStatuses": container("running")}), true),
    ];
    for (terminating, status, counts) in cases {
        let mut bench = Bench::mounted(DEFAULTS);
        bench.unmount("a");
        let mut pod = pod("p", "a", claim_of("v"));
        pod["status"] = status;
        pod["metadata"]["deletionTimestamp"] = json!(terminating.then_some("2026-01-01T00:00:00Z"));
        bench.put_pod(&pod);
        assert_eq!(bench.serve().is_empty(), counts, "{pod}");
    }
}

#[test]
fn a_claim_counts_only_while_it_is_bound_both_ways() {
    let faults: [fn(&mut Value, &mut Value); 4] = [
        |claim, _| claim["status"]["phase"] = "Pending".into(),
        |claim, _| claim["spec"]["volumeName"] = "missing".into(),
        |_, volume| volume["spec"]["claimRef"]["uid"] = "earlier".into(),
        |_, volume| volume["spec"]["claimRef"] = Value::Null,
    ];
    for fault in faults {
        let mut bench = Bench::new();
        bench.add_pod("p", "a", "w");
        assert_eq!(bench.serve(), NOTHING);
        let (mut claim, mut volume) = bound("w", "ReadWriteOnce", csi("w"));
        fault(&mut claim, &mut volume);
        bench.bind((claim, volume));
        assert_eq!((bench.serve(), bench.events()), (vec![], vec![]));
        bench.bind(bound("w", "ReadWriteOnce", csi("w")));
        assert_eq!(bench.serve(), ["create on a"]);
    }
}

#[test]
fn a_volume_that_arrives_after_its_claim_is_noticed() {
    let mut bench = Bench::new();
    let (claim, volume) = bound("w", "ReadWriteOnce", csi("w"));
    bench.add_pod("p", "a", "w");
    bench.state.changed(Object::Claim(record(&claim)));
    assert_eq!(bench.serve(), NOTHING);
    bench.state.changed(Object::Volume(record(&volume)));
    assert_eq!(bench.serve(), ["create on a"]);
}

#[test]
fn a_pod_whose_claim_vanishes_keeps_its_disk_while_it_uses_it() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.state.removed(Object::Claim(bench.claims[0].0.clone()));
    bench.node("a", |node| node.ready = false);
    assert_eq!(bench.wait(3600), NOTHING);
    bench.unmount("a");
    assert_eq!(bench.serve(), DETACH_FROM_A);
}

#[test]
fn a_rebound_claim_brings_its_new_disk_and_the_old_one_leaves_once_unused() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.bind(bound("v", "ReadWriteOnce", csi("new")));
    assert_eq!(bench.serve(), ["create on a"]);
    bench.unmount("a");
    assert_eq!(bench.serve(), DETACH_FROM_A);
}

#[test]
fn an_ephemeral_claim_must_be_controlled_by_the_pod() {
    for (owner, attaches) in [("p", true), ("an earlier p", false)] {
        let mut bench = Bench::new();
        let (mut claim, volume) = bound("p-data", "ReadWriteOnce", csi("e"));
        claim["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": owner, "controller": true}]);
        bench.bind((claim, volume));
        bench.put_pod(&pod("p", "a", json!({"ephemeral": {}})));
        assert_eq!(requested(&mut bench).is_some(), attaches);
    }
}

#[test]
fn follows_whether_the_driver_needs_attaching() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.state.changed(driver(true));
    bench.unmount("a");
    assert_eq!(bench.serve(), NOTHING);
    bench.state.changed(driver(false));
    assert_eq!(bench.serve(), DETACH_FROM_A);
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve(), NOTHING);
    bench.state.removed(driver(false));
    assert_eq!(bench.serve(), ["create on a"]);
}

#[test]
fn translates_in_tree_volumes() {
    let cases = [
        (json!({"awsElasticBlockStore": {"volumeID": "aws://z/vol-1"}}), "ebs.csi.aws.com^vol-1"),
        (
            json!({"gcePersistentDisk": {"pdName": "d"}}),
            "pd.csi.storage.gke.io^projects/UNSPECIFIED/zones/UNSPECIFIED/disks/d",
        ),
        (json!({"azureDisk": {"diskName": "d", "diskURI": "/x/d", "kind": "Managed"}}), "disk.csi.azure.com^/x/d"),
        (json!({"azureFile": {"secretName": "s", "shareName": "h"}}), "file.csi.azure.com^#s#h#data#default"),
        (json!({"cinder": {"volumeID": "c"}}), "cinder.csi.openstack.org^c"),
        (json!({"vsphereVolume": {"volumePath": "[s] d", "storagePolicyName": "p"}}), "csi.vsphere.vmware.com^[s] d"),
    ];
    for (source, name) in cases {
        for inline in [false, true] {
            let mut bench = Bench::new();
            bench.bind(bound("data", "ReadWriteOnce", source.clone()));
            bench.put_pod(&pod("p", "a", if inline { source.clone() } else { claim_of("data") }));
            let volume = requested(&mut bench).unwrap();
            assert_eq!(volume.name.as_str(), format!("kubernetes.io/csi/{name}"));
            assert_eq!((volume.inline_spec.is_some(), volume.label != "data"), (inline, inline));
            assert_eq!(volume.exclusive, !(inline && name.starts_with("file.")));
        }
    }
}

#[test]
fn translates_portworx_only_where_the_kubelet_does() {
    let portworx = pod("p", "a", json!({"portworxVolume": {"volumeID": "x"}}));
    let mut bench = Bench::new();
    bench.put_pod(&portworx);
    assert_eq!(requested(&mut bench), None);
    let annotations = json!({"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/portworx-volume"});
    let node = json!({"metadata": {"name": "a", "annotations": annotations}, "spec": {"drivers": []}});
    bench.state.changed(Object::CsiNode(record::<CsiNode>(&node)));
    assert_eq!(requested(&mut bench).unwrap().name, "kubernetes.io/csi/pxd.portworx.com^x");

    bench.state = State::new(DEFAULTS, true);
    bench.state.lead(bench.now);
    bench.add_node("a");
    bench.put_pod(&portworx);
    assert!(requested(&mut bench).is_some());
}

#[test]
fn a_volume_that_cannot_be_translated_holds_up_no_other() {
    let mut bench = Bench::new();
    let mut pod = pod("p", "a", json!({"awsElasticBlockStore": {"volumeID": "aws://z/not/a/volume"}}));
    pod["spec"]["volumes"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "good", "persistentVolumeClaim": {"claimName": "v"}}));
    bench.put_pod(&pod);
    assert_eq!(requested(&mut bench).unwrap().name, unique("v"));
    assert_eq!(requested(&mut bench), None);
}

#[test]
fn names_iscsi_and_fibre_channel_volumes_as_the_kubelet_does() {
    let cases = [
        (iscsi(), "kubernetes.io/iscsi/10.0.0.1:3260:iqn.2001-04.test:disk:2"),
        (json!({"fc": {"targetWWNs": ["w1", "w2"], "lun": 0}}), "kubernetes.io/fc/[w1 w2]:0"),
        (json!({"fc": {"wwids": ["i1", "i2"]}}), "kubernetes.io/fc/[i1 i2]"),
    ];
    for (source, name) in cases {
        let mut bench = Bench::new();
        bench.put_pod(&pod("p", "a", source.clone()));
        bench.put_pod(&pod("q", "b", source));
        assert_eq!(bench.serve(), ["list 1 on a", "list 1 on b"], "inline, they may be on several nodes");
        assert_eq!(bench.listed("a"), [name]);
    }
}

#[test]
fn warns_once_of_a_flex_volume() {
    let mut bench = Bench::new();
    let flex = || bound("f", "ReadWriteOnce", json!({"flexVolume": {"driver": "acme/disk"}}));
    bench.bind(flex());
    bench.add_pod("p", "a", "f");
    let events = bench.events();
    assert!(matches!(&events[..], [event] if event.contains("FlexVolume \"f\" is unsupported")), "{events:?}");
    bench.bind(flex());
    assert_eq!((bench.serve(), bench.events()), (vec![], vec![]));
}

#[test]
fn a_csi_node_or_a_driver_resolves_again_only_the_pods_that_depend_on_it() {
    let mut bench = Bench::new();
    bench.add_pod("csi", "a", "v");
    for node in ["a", "b"] {
        bench.put_pod(&pod(node, node, json!({"portworxVolume": {"volumeID": node}})));
    }
    bench.plan();
    let annotations = json!({"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/portworx-volume"});
    let node = json!({"metadata": {"name": "a", "annotations": annotations}, "spec": {"drivers": []}});
    let driver = json!({"metadata": {"name": "d.test"}, "spec": {"attachRequired": false}});
    for object in [Object::CsiNode(record(&node)), Object::Driver(record(&driver))] {
        bench.state.changed(object);
        assert_eq!(bench.state.demand.pods_to_resolve(), 1);
        bench.plan();
    }
}
