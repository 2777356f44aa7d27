//! What the simulator cannot show: protobuf, validation, server-side apply and the stock roles.

use serde_json::json;
use testbed::{
    ControlPlane, Process,
    objects::{self, Edit, items, text},
    paths,
};

use crate::support::run;

scenarios! {
    an_ephemeral_volume_is_bound_protected_and_released,
    a_resource_claim_is_generated_reserved_and_freed,
}

fn start(plane: &ControlPlane, controllers: &str) -> Process {
    run(controllers, &plane.kubeconfig_flag(), &["--use-service-account-credentials"])
}

async fn an_ephemeral_volume_is_bound_protected_and_released(plane: &ControlPlane) {
    let controllers = "persistentvolume-binder,persistentvolume-expander,pv-protection,pvc-protection,\
                       volumeattributesclass-protection-controller,ephemeral-volume";
    let (api, _controllers) = (plane.api(), start(plane, controllers));
    let storage = |path| format!("/apis/storage.k8s.io/v1/{path}");
    let (class, volume) = (storage("volumeattributesclasses/fast"), paths::volume("v"));
    let (pod, claim) = (paths::pod("default", "p"), format!("{}/p-scratch", paths::claims("default")));
    let fast = objects::object("storage.k8s.io/v1", "VolumeAttributesClass", "fast");
    api.create(&storage("volumeattributesclasses"), fast.with(json!({"driverName": "d", "parameters": {"a": "b"}})))
        .await;
    let ebs = objects::object("storage.k8s.io/v1", "StorageClass", "ebs");
    let ebs = ebs.with(json!({"provisioner": "kubernetes.io/aws-ebs", "allowVolumeExpansion": true}));
    api.create(&storage("storageclasses"), ebs).await;
    let classes = json!({"storageClassName": "ebs", "volumeAttributesClassName": "fast"});
    let template = json!({"spec": objects::claim("").spec(classes.clone())["spec"]});
    let volumes = json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}]);
    let user = objects::pod("p").on_node("a").finalizers(&["example.test/hold"]).spec(json!({"volumes": volumes}));
    api.create(&paths::pods("default"), user).await;
    let is_asked_of_driver =
        |key: &'static str| move |it: &serde_json::Value| it["metadata"]["annotations"][key] == "ebs.csi.aws.com";
    api.until(&claim, "has a provisioner", is_asked_of_driver("volume.kubernetes.io/storage-provisioner")).await;

    api.create("/api/v1/persistentvolumes", objects::volume("v").spec(classes)).await;
    let bound = api.until(&claim, "is bound", |it| it["status"]["phase"] == "Bound").await;
    assert_eq!(bound["status"]["currentVolumeAttributesClassName"], "fast");
    let old = objects::volume_from("old", json!({"awsElasticBlockStore": {"volumeID": "vol-1"}}));
    api.create("/api/v1/persistentvolumes", old.spec(json!({"storageClassName": "ebs"}))).await;
    api.create(&paths::claims("default"), objects::claim("old").spec(json!({"storageClassName": "ebs"}))).await;
    let old = format!("{}/old", paths::claims("default"));
    api.until(&old, "is bound", |it| it["status"]["phase"] == "Bound").await;
    api.patch(&old, json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}})).await;
    api.until(&old, "has a resizer", is_asked_of_driver("volume.kubernetes.io/storage-resizer")).await;

    for path in [&class, &volume, &claim] {
        api.until(path, "is protected", |it| !items(&it["metadata"]["finalizers"]).is_empty()).await;
        api.delete(path).await;
    }
    for path in [&class, &volume, &claim] {
        assert!(objects::is_deleting(&api.get(path).await));
    }
    api.delete_with(&pod, json!({"gracePeriodSeconds": 0})).await;
    for path in [&claim, &volume, &class] {
        api.until_gone(path).await;
    }
    api.patch(&pod, json!({"metadata": {"finalizers": null}})).await;
}

async fn a_resource_claim_is_generated_reserved_and_freed(plane: &ControlPlane) {
    let (api, _controller) = (plane.api(), start(plane, "resourceclaim-controller"));
    let in_default = |plural| paths::namespaced("resource.k8s.io/v1", "default", plural);
    let devices = json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}});
    let template = objects::object("resource.k8s.io/v1", "ResourceClaimTemplate", "t").spec(json!({"spec": devices}));
    api.create(&in_default("resourceclaimtemplates"), template).await;
    let entries = json!([{"name": "gpu", "resourceClaimTemplateName": "t"}]);
    api.create(&paths::pods("default"), objects::pod("q").on_node("a").spec(json!({"resourceClaims": entries}))).await;
    let pod = paths::pod("default", "q");
    let recorded = api.until(&pod, "has a claim", |it| it["status"]["resourceClaimStatuses"].is_array()).await;
    let name = text(&recorded["status"]["resourceClaimStatuses"][0]["resourceClaimName"]);
    let claim = format!("{}/{name}", in_default("resourceclaims"));

    api.patch(&claim, json!({"metadata": {"finalizers": ["resource.kubernetes.io/delete-protection"]}})).await;
    let results = json!([{"request": "gpu", "driver": "gpu.example.test", "pool": "a", "device": "first"}]);
    api.patch(&format!("{claim}/status"), json!({"status": {"allocation": {"devices": {"results": results}}}})).await;
    api.until(&claim, "is reserved", |it| it["status"]["reservedFor"][0]["name"] == "q").await;
    api.patch(&format!("{pod}/status"), json!({"status": {"phase": "Succeeded"}})).await;
    api.until_gone(&claim).await;
}
