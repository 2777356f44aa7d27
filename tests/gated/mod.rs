//! The controllers that newer releases turn on, with their stock roles, on a server that has their gates set.

use serde_json::json;
use testbed::{
    ControlPlane,
    objects::{self, Edit, condition},
    paths, until,
};

use crate::support::run;

scenarios! {
    a_tainted_device_loses_its_pod_and_the_ca_is_published,
}

const DEVICES: &str = "/apis/resource.k8s.io/v1";
const BUNDLES: &str = "/apis/certificates.k8s.io/v1beta1/clustertrustbundles";

async fn a_tainted_device_loses_its_pod_and_the_ca_is_published(shared: &ControlPlane) {
    if shared.api().minor_version().await < 34 {
        return testbed::stand_aside(&format!("this server does not serve {DEVICES}"));
    }
    let gated = ControlPlane::builder().feature_gates("DRADeviceTaints=true,ClusterTrustBundle=true");
    let plane = gated.runtime_config("certificates.k8s.io/v1beta1=true").start().await;
    let api = plane.api();
    let controllers = "device-taint-eviction-controller,kube-apiserver-serving-clustertrustbundle-publisher-controller";
    let _controllers = run(controllers, &plane.kubeconfig_flag(), &["--use-service-account-credentials"]);

    let pod =
        api.create(&paths::pods("default"), objects::pod("p").on_node("a").finalizers(&["example.test/hold"])).await;
    let claims = format!("{DEVICES}/namespaces/default/resourceclaims");
    let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]);
    api.create(&claims, json!({"metadata": {"name": "c"}, "spec": {"devices": {"requests": requests}}})).await;
    let tolerations = json!([{"key": "health", "value": "bad", "effect": "NoExecute", "tolerationSeconds": 1}]);
    let result =
        json!({"request": "gpu", "driver": "gpu.test", "pool": "a", "device": "d", "tolerations": tolerations});
    let consumer = json!({"resource": "pods", "name": "p", "uid": objects::uid(&pod)});
    let status = json!({"allocation": {"devices": {"results": [result]}}, "reservedFor": [consumer]});
    api.patch_status(&format!("{claims}/c"), status).await;
    let devices = json!([{"name": "d", "taints": [{"key": "health", "value": "bad", "effect": "NoExecute"}]}]);
    let pool = json!({"name": "a", "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": "gpu.test", "nodeName": "a", "pool": pool, "devices": devices});
    api.create(&format!("{DEVICES}/resourceslices"), json!({"metadata": {"name": "s"}, "spec": spec})).await;
    let evicted = api.until(&paths::pod("default", "p"), "is evicted", objects::is_deleting).await;
    assert_eq!(condition(&evicted, "DisruptionTarget")["reason"], "DeletionByDeviceTaintManager");

    let bundle = until("the CA is published", async || api.list(BUNDLES).await.pop()).await;
    assert_eq!(bundle["spec"]["trustBundle"], plane.authority().pem());
}
