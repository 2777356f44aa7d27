use prost::Message;
use serde_json::{Value, json};

use super::*;
use crate::{Encoding, Kind, Labels, Node, Record};

fn decode<R: Record>(object: Value) -> R {
    R::decode(Encoding::Json, object.to_string().as_bytes()).unwrap().record
}

fn pod_volume(mut source: Value) -> Option<PodVolume> {
    source["name"] = json!("data");
    PodVolume::from_wire(serde_json::from_value(source).unwrap())
}

fn inline(source: Value) -> Result<InlineCsi, TranslateError> {
    pod_volume(source).unwrap().disk().unwrap().translate_inline("data", "shop")
}

fn migrated(mut metadata: Value, spec: Value) -> Migrated {
    metadata["name"] = json!("pv");
    match decode::<PersistentVolume>(json!({"metadata": metadata, "spec": spec})).source {
        VolumeSource::Migrated(migrated) => *migrated,
        other => panic!("{other:?} is not an in-tree volume"),
    }
}

#[test]
fn a_pod_keeps_only_the_volumes_that_a_controller_reads() {
    for ignored in ["configMap", "secret", "projected", "emptyDir", "hostPath", "nfs", "fromALaterRelease"] {
        assert_eq!(pod_volume(json!({ignored: {"name": "x"}})), None);
    }
    let claim_name = |source| pod_volume(source).unwrap().claim_name("web-0").map(String::from);
    assert_eq!(claim_name(json!({"persistentVolumeClaim": {"claimName": "db"}})).unwrap(), "db");
    assert_eq!(claim_name(json!({"ephemeral": {"volumeClaimTemplate": {"spec": {}}}})).unwrap(), "web-0-data");
    assert_eq!(claim_name(json!({"csi": {"driver": "secrets.example.com"}})), None);
}

#[test]
fn protobuf_and_json_give_the_same_volume() {
    // Volume { name: "data", volumeSource { iscsi { targetPortal: "p", iqn: "q", lun: 2, readOnly: true } } }
    let bytes = b"\x0a\x04data\x12\x0c\x42\x0a\x0a\x01p\x12\x01q\x18\x02\x30\x01";
    let expected = pod_volume(json!({"iscsi": {"targetPortal": "p", "iqn": "q", "lun": 2, "readOnly": true}}));
    assert!(expected.is_some());
    assert_eq!(PodVolume::from_wire(wire::Volume::decode(&bytes[..]).unwrap()), expected);
}

#[test]
fn inline_volumes_translate_to_the_spec_that_their_driver_expects() {
    for (source, name, mode, csi) in [
        (
            json!({"awsElasticBlockStore": {"volumeID": "aws://us-east-1a/vol-1", "fsType": "xfs", "readOnly": true}}),
            "ebs.csi.aws.com-vol-1",
            "ReadWriteOnce",
            json!({"driver": "ebs.csi.aws.com", "volumeHandle": "vol-1", "fsType": "xfs", "readOnly": true,
                "volumeAttributes": {"partition": "0"}}),
        ),
        (
            json!({"gcePersistentDisk": {"pdName": "pd", "readOnly": true}}),
            "pd.csi.storage.gke.io-pd",
            "ReadOnlyMany",
            json!({"driver": "pd.csi.storage.gke.io", "volumeHandle": "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/pd",
                "readOnly": true, "volumeAttributes": {"partition": ""}}),
        ),
        (
            json!({"azureDisk": {"diskURI": "/disks/d", "kind": "Managed", "cachingMode": "None", "fsType": "ext4"}}),
            "/disks/d",
            "ReadWriteOnce",
            json!({"driver": "disk.csi.azure.com", "volumeHandle": "/disks/d", "fsType": "ext4",
                "volumeAttributes": {"kind": "Managed", "cachingmode": "None", "fstype": "ext4"}}),
        ),
        (
            json!({"azureFile": {"secretName": "azure-storage-account-acme-secret", "shareName": "docs"}}),
            "#acme#docs#data#shop",
            "ReadWriteMany",
            json!({"driver": "file.csi.azure.com", "volumeHandle": "#acme#docs#data#shop",
                "volumeAttributes": {"sharename": "docs"},
                "nodeStageSecretRef": {"name": "azure-storage-account-acme-secret", "namespace": "shop"}}),
        ),
        (
            json!({"cinder": {"volumeID": "c", "readOnly": true}}),
            "cinder.csi.openstack.org-c",
            "ReadWriteOnce",
            json!({"driver": "cinder.csi.openstack.org", "volumeHandle": "c", "readOnly": true}),
        ),
        (
            json!({"vsphereVolume": {"volumePath": "[ds] v.vmdk", "storagePolicyName": "gold"}}),
            "csi.vsphere.vmware.com-[ds] v.vmdk",
            "ReadWriteOnce",
            json!({"driver": "csi.vsphere.vmware.com", "volumeHandle": "[ds] v.vmdk",
                "volumeAttributes": {"storagepolicyname": "gold"}}),
        ),
        (
            json!({"portworxVolume": {"volumeID": "px", "readOnly": true}}),
            "pxd.portworx.com-px",
            "ReadOnlyMany",
            json!({"driver": "pxd.portworx.com", "volumeHandle": "px"}),
        ),
    ] {
        let translated = inline(source).unwrap();
        let spec = json!(translated.spec);
        assert_eq!((translated.name.as_str(), &spec["accessModes"], &spec["csi"]), (name, &json!([mode]), &csi));
        assert_eq!(json!(translated.volume.handle), csi["volumeHandle"]);
    }
}

#[test]
fn volumes_that_no_driver_can_serve_say_why() {
    for id in ["aws://vol-1", "aws://zone/snap-1", "aws://zone/vol-1/more"] {
        let error = inline(json!({"awsElasticBlockStore": {"volumeID": id}}));
        assert_eq!(error, Err(TranslateError::AwsVolumeId(id.into())));
    }
    let blob = inline(json!({"azureDisk": {"diskURI": "https://blob", "kind": "Shared"}}));
    assert_eq!(blob, Err(TranslateError::UnmanagedAzureDisk("Shared".into())));
    assert_eq!(inline(json!({"fc": {"wwids": ["w"]}})), Err(TranslateError::NotMigrated));
    let share = migrated(json!({}), json!({"azureFile": {"secretName": "s", "shareName": "docs"}}));
    assert_eq!(share.volume, Err(TranslateError::AzureSecretNamespace));
}

#[test]
fn a_gce_handle_names_the_zone_or_region_in_the_volumes_labels() {
    for (labels, place) in [
        (json!({}), Some("zones/UNSPECIFIED")),
        (json!({topology::ZONE: "us-east1-b"}), Some("zones/us-east1-b")),
        (json!({topology::ZONE: "us-east1-b", topology::BETA_ZONE: "us-east1-c"}), Some("zones/us-east1-c")),
        (json!({topology::ZONE: "us-east1-b__us-east1-c"}), Some("regions/us-east1")),
        (json!({topology::ZONE: "us-east1-b__us-west1-b"}), None),
        (json!({topology::ZONE: "a__b"}), None),
    ] {
        let volume = migrated(json!({"labels": labels}), json!({"gcePersistentDisk": {"pdName": "pd"}})).volume;
        let expected = place.map(|place| format!("projects/UNSPECIFIED/{place}/disks/pd").into());
        assert_eq!(volume.ok().map(|volume| volume.handle), expected);
    }
}

#[test]
fn only_a_purely_read_only_gce_disk_attaches_to_many_nodes() {
    for (modes, shared) in [
        (json!(["ReadOnlyMany"]), true),
        (json!(["ReadWriteMany"]), false),
        (json!(["ReadOnlyMany", "ReadWriteOnce"]), false),
    ] {
        let disk = migrated(json!({}), json!({"accessModes": modes, "gcePersistentDisk": {"pdName": "pd"}}));
        assert_eq!(disk.access_modes.allows_multi_attach(), shared, "{modes}");
    }
}

#[test]
fn an_azure_file_handle_prefers_the_secrets_namespace_to_the_claims() {
    let metadata = json!({"annotations": {"kubernetes.io/azure-file-resource-group": "group"}});
    let mut spec = json!({"azureFile": {"secretName": "key", "shareName": "docs"}, "claimRef": {"namespace": "shop"}});
    assert_eq!(migrated(metadata.clone(), spec.clone()).volume.unwrap().handle, "group#key#docs#pv#shop");
    spec["azureFile"]["secretNamespace"] = json!("vault");
    assert_eq!(migrated(metadata, spec).volume.unwrap().handle, "group#key#docs#pv#vault");
}

#[test]
fn migration_moves_zones_to_the_drivers_own_label() {
    let node = |zone| {
        let labels = Labels::from_iter([("topology.ebs.csi.aws.com/zone", zone), (topology::REGION, "east")]);
        Node { labels, ..Node::default() }
    };
    let beta_affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [
        {"key": topology::BETA_ZONE, "operator": "In", "values": ["a", "b"]},
        {"key": topology::BETA_REGION, "operator": "In", "values": ["east"]}]}]}});
    for (labels, affinity) in
        [(json!({topology::ZONE: "c"}), beta_affinity), (json!({topology::ZONE: "a__b"}), json!(null))]
    {
        let spec = json!({"awsElasticBlockStore": {"volumeID": "vol-1"}, "nodeAffinity": affinity});
        let affinity = migrated(json!({"labels": labels}), spec).node_affinity.unwrap();
        assert_eq!(["a", "b", "c"].map(|zone| affinity.matches(&node(zone))), [true, true, false]);
    }
    assert_eq!(migrated(json!({}), json!({"awsElasticBlockStore": {"volumeID": "vol-1"}})).node_affinity, None);
}

#[test]
fn a_claim_is_bound_only_once_the_volume_controller_says_so() {
    let mut object = json!({
        "metadata": {"name": "c", "annotations": {"volume.beta.kubernetes.io/storage-class": "old"}},
        "spec": {"storageClassName": "new", "volumeName": "pv", "resources": {"requests": {"storage": "1.5Ki"}}},
    });
    let claim: Claim = decode(object.clone());
    assert_eq!((claim.class.as_str(), claim.requested_bytes, claim.bound_volume()), ("old", 1536, None));
    object["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = json!("yes");
    assert_eq!(decode::<Claim>(object).bound_volume().unwrap(), "pv");
    assert_eq!((Claim::RESOURCE.group, Claim::RESOURCE.plural), ("", "persistentvolumeclaims"));
}

#[test]
fn an_attachment_knows_whether_the_stock_controller_created_it() {
    let attachment = |manager: &str, field: &str| -> VolumeAttachment {
        decode(json!({
            "metadata": {"creationTimestamp": "1970-01-01T00:01:00Z",
                "managedFields": [{"manager": manager, "fieldsV1": {field: {}}}]},
            "spec": {"attacher": "d", "nodeName": "n",
                "source": {"inlineVolumeSpec": {"csi": {"driver": "d", "volumeHandle": "h"}}}},
            "status": {"attached": false, "attachError": {"message": "no slot"}},
        }))
    };
    let stock = attachment("kube-controller-manager", "f:spec");
    assert_eq!((stock.created_by_stock_controller, stock.created), (true, 60));
    assert_eq!(stock.source, AttachmentSource::Inline(CsiVolume { driver: "d".into(), handle: "h".into() }));
    assert_eq!((stock.attach_error, stock.detach_error), (Some("no slot".into()), None));
    assert!(!attachment("kube-controller-manager", "f:metadata").created_by_stock_controller);
    assert!(!attachment("sternpost", "f:spec").created_by_stock_controller);
}
