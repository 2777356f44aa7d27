use super::*;
use crate::state::{Object, State};
use model::{Encoding, Parts, Record};

const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const DRIVERS: &str = "/apis/storage.k8s.io/v1/csidrivers";

impl Bench {
    /// The spec of each attachment.
    async fn requested_specs(&self) -> Vec<Value> {
        self.serve().await;
        self.cluster.list(ATTACHMENTS).into_iter().map(|mut it| it["spec"].take()).collect()
    }

    fn patch(&self, path: &str, patch: Value) {
        self.cluster.patch(path, patch).unwrap();
    }
}

fn driver(attach_required: bool) -> Value {
    json!({"metadata": {"name": "d.test"}, "spec": {"attachRequired": attach_required}})
}

fn portworx_csi_node() -> Value {
    let annotations = json!({"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/portworx-volume"});
    json!({"metadata": {"name": "a", "annotations": annotations}, "spec": {"drivers": []}})
}

#[tokio::test(start_paused = true)]
async fn pods_that_need_nothing_attached_are_not_remembered() {
    let bench = Bench::new().await;
    add_pod(&bench.cluster, "config", "a", json!({"configMap": {"name": "c"}}));
    add_pod(&bench.cluster, "inline", "a", json!({"csi": {"driver": "d.test"}}));
    add_pod(&bench.cluster, "unscheduled", "", claim_of("v"));
    assert_eq!(bench.serve().await, NOTHING);
    assert!(IS_EMPTY.get());
}

#[tokio::test(start_paused = true)]
async fn a_pod_stops_counting_once_nothing_in_it_can_run() {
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
        let bench = Bench::new().await.mounted().await;
        bench.unmount("a");
        bench.patch("/api/v1/namespaces/default/pods/p/status", json!({"status": status}));
        if terminating {
            bench.delete("/api/v1/namespaces/default/pods/p");
        }
        assert_eq!(bench.serve().await.is_empty(), counts, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_counts_only_while_it_is_bound_both_ways() {
    let (claim, volume) = (format!("{CLAIMS}/v"), format!("{VOLUMES}/v"));
    for (path, fault) in [
        (format!("{claim}/status"), json!({"status": {"phase": "Pending"}})),
        (claim, json!({"spec": {"volumeName": "missing"}})),
        (volume.clone(), json!({"spec": {"claimRef": {"uid": "earlier"}}})),
        (volume, json!({"spec": {"claimRef": null}})),
    ] {
        let mut bench = Bench::new().await;
        let right = bench.cluster.get(&path).unwrap();
        bench.patch(&path, fault);
        bench.serve().await;
        bench.add_pod("p", "a", "v");
        assert_eq!((bench.serve().await, bench.events().await), (vec![], vec![]));
        bench.patch(&path, json!({"spec": right["spec"], "status": right["status"]}));
        assert_eq!(bench.serve().await, ["create on a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_volume_that_arrives_after_its_claim_is_noticed() {
    let bench = Bench::new().await;
    bench.network.lag("persistentvolumes", None);
    bench.bind("w", csi("w"));
    bench.add_pod("p", "a", "w");
    assert_eq!(bench.serve().await, NOTHING);
    bench.network.lag("persistentvolumes", Some(Duration::ZERO));
    assert_eq!(bench.serve().await, ["create on a"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_whose_claim_vanishes_keeps_its_disk_while_it_uses_it() {
    let bench = Bench::new().await.mounted().await;
    bench.delete(&format!("{CLAIMS}/v"));
    bench.status("a", ready(false));
    assert_eq!(bench.wait(3600).await, NOTHING);
    bench.unmount("a");
    assert_eq!(bench.serve().await, DETACH_FROM_A);
}

#[tokio::test(start_paused = true)]
async fn a_rebound_claim_brings_its_new_disk_and_the_old_one_leaves_once_unused() {
    let bench = Bench::new().await.mounted().await;
    bench.patch(&format!("{VOLUMES}/v"), json!({"spec": csi("new")}));
    assert_eq!(bench.serve().await, ["create on a"]);
    bench.unmount("a");
    assert_eq!(bench.serve().await, DETACH_FROM_A);
}

#[tokio::test(start_paused = true)]
async fn an_ephemeral_claim_must_be_controlled_by_the_pod() {
    for attaches in [true, false] {
        let bench = Bench::new().await;
        bench.bind("p-data", csi("e"));
        let pod = add_pod(&bench.cluster, "p", "a", json!({"ephemeral": {}}));
        let uid = if attaches { &pod["metadata"]["uid"] } else { &json!("an earlier p") };
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": uid, "controller": true});
        bench.patch(&format!("{CLAIMS}/p-data"), json!({"metadata": {"ownerReferences": [owner]}}));
        assert_eq!(bench.serve().await.len(), usize::from(attaches));
    }
}

#[tokio::test(start_paused = true)]
async fn follows_whether_the_driver_needs_attaching() {
    let bench = Bench::new().await.mounted().await;
    bench.cluster.create(DRIVERS, driver(true)).unwrap();
    bench.unmount("a");
    assert_eq!(bench.serve().await, NOTHING);
    bench.patch(&format!("{DRIVERS}/d.test"), driver(false));
    assert_eq!(bench.serve().await, DETACH_FROM_A);
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve().await, NOTHING);
    bench.delete(&format!("{DRIVERS}/d.test"));
    assert_eq!(bench.serve().await, ["create on a"]);
}

#[tokio::test(start_paused = true)]
async fn translates_in_tree_volumes() {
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
            let bench = Bench::new().await;
            bench.bind("data", source.clone());
            add_pod(&bench.cluster, "p", "a", if inline { source.clone() } else { claim_of("data") });
            add_pod(&bench.cluster, "q", "b", if inline { source.clone() } else { claim_of("data") });
            let is_shared = inline && name.starts_with("file.");
            assert_eq!(bench.serve().await.len(), 1 + usize::from(is_shared), "{name}");
            let path = format!("{ATTACHMENTS}/{}", attachment_name(&format!("kubernetes.io/csi/{name}"), "a"));
            let made = &bench.cluster.get(&path).unwrap()["spec"]["source"];
            assert_eq!(
                (made["inlineVolumeSpec"].is_object(), made["persistentVolumeName"] != "data"),
                (inline, inline)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn translates_portworx_only_where_the_kubelet_does() {
    for portworx_unregistered in [false, true] {
        let bench = Bench::with(Options { portworx_unregistered, ..Options::default() }).await;
        add_pod(&bench.cluster, "p", "a", json!({"portworxVolume": {"volumeID": "x"}}));
        assert_eq!(bench.requested_specs().await.len(), usize::from(portworx_unregistered));
        bench.cluster.create("/apis/storage.k8s.io/v1/csinodes", portworx_csi_node()).unwrap();
        assert_eq!(bench.requested_specs().await[0]["attacher"], "pxd.portworx.com");
    }
}

#[tokio::test(start_paused = true)]
async fn a_volume_that_cannot_be_translated_holds_up_no_other() {
    let bench = Bench::new().await;
    let bad = json!({"name": "bad", "awsElasticBlockStore": {"volumeID": "aws://z/not/a/volume"}});
    let spec =
        json!({"nodeName": "a", "volumes": [bad, {"name": "good", "persistentVolumeClaim": {"claimName": "v"}}]});
    bench.cluster.create("/api/v1/namespaces/default/pods", json!({"metadata": {"name": "p"}, "spec": spec})).unwrap();
    assert!(matches!(&bench.requested_specs().await[..], [only] if only["attacher"] == "d.test"));
}

#[tokio::test(start_paused = true)]
async fn names_iscsi_and_fibre_channel_volumes_as_the_kubelet_does() {
    let cases = [
        (iscsi(), ISCSI),
        (json!({"fc": {"targetWWNs": ["w1", "w2"], "lun": 0}}), "kubernetes.io/fc/[w1 w2]:0"),
        (json!({"fc": {"wwids": ["i1", "i2"]}}), "kubernetes.io/fc/[i1 i2]"),
    ];
    for (source, name) in cases {
        let bench = Bench::new().await;
        add_pod(&bench.cluster, "p", "a", source.clone());
        assert_eq!(bench.serve().await, ["list 1 on a"]);
        add_pod(&bench.cluster, "q", "b", source);
        assert_eq!(bench.serve().await, ["list 1 on b"], "inline, they may be on several nodes");
        assert_eq!(bench.listed("a"), [name]);
    }
}

#[tokio::test(start_paused = true)]
async fn warns_once_of_a_flex_volume() {
    let mut bench = Bench::new().await;
    bench.bind("f", json!({"flexVolume": {"driver": "acme/disk"}}));
    bench.add_pod("p", "a", "f");
    let events = bench.events().await;
    assert!(matches!(&events[..], [event] if event.contains("FlexVolume \"f\" is unsupported")), "{events:?}");
    bench.patch(&format!("{VOLUMES}/f"), json!({"metadata": {"labels": {"any": "change"}}}));
    assert_eq!((bench.serve().await, bench.events().await), (vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_csi_node_or_a_driver_resolves_again_only_the_pods_that_depend_on_it() {
    fn record<R: Record>(object: &Value) -> Arc<R> {
        Arc::new(R::decode_parts(Encoding::Json, object.to_string().as_bytes(), Parts::DEFAULT).unwrap().record)
    }
    let (cluster, now) = (Bench::new().await.cluster, tokio::time::Instant::now());
    let mut state = State::new(Options::default().policy(Duration::ZERO), false);
    state.changed(Object::Claim(record(&cluster.list(CLAIMS)[0])), now);
    state.changed(Object::Volume(record(&cluster.list(VOLUMES)[0])), now);
    let portworx = || json!({"portworxVolume": {"volumeID": "x"}});
    for (name, node, volume) in [("csi", "a", claim_of("v")), ("a", "a", portworx()), ("b", "b", portworx())] {
        state.changed(Object::Pod(record(&add_pod(&cluster, name, node, volume))), now);
    }
    for object in [Object::CsiNode(record(&portworx_csi_node())), Object::Driver(record(&driver(false)))] {
        state.desired.update(&mut state.planner);
        state.changed(object, now);
        assert_eq!(state.desired.pods_to_resolve(), 1);
    }
}
