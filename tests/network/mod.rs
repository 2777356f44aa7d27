//! What the simulator cannot show of the Service controllers: protobuf, validation, the stock roles and the stock
//! controllers.

use serde_json::{Value, json};
use testbed::{
    Api, ControlPlane, Process, holds,
    objects::{self, Edit, condition, items},
    paths, until,
};

use crate::support::run;

scenarios! {
    what_either_program_has_published_the_other_leaves_alone,
    a_service_cidr_outlives_its_addresses,
}

const CONTROLLERS: &str = "endpoint,endpointslice,endpointslicemirroring";
const SERVICES: &str = "/api/v1/namespaces/default/services";
const ENDPOINTS: &str = "/api/v1/namespaces/default/endpoints";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";

fn start(plane: &ControlPlane, controllers: &str) -> Process {
    run(controllers, &plane.kubeconfig_flag(), &["--leader-elect=true", "--use-service-account-credentials"])
}

async fn endpoints_in_slices(api: &Api, service: &str) -> Vec<Value> {
    let slices = api.list(&format!("{SLICES}?labelSelector=kubernetes.io/service-name%3D{service}")).await;
    slices.iter().flat_map(|slice| items(&slice["endpoints"]).to_vec()).collect()
}

/// Four pods in one of two zones behind a Service in `Auto` mode and a headless one, and hand-written Endpoints.
async fn publish(api: &Api, app: &str) {
    let ports = json!([{"port": 80, "targetPort": "http", "appProtocol": "http"}]);
    let auto = json!({"name": app, "annotations": {"service.kubernetes.io/topology-mode": "Auto"}});
    api.create(SERVICES, json!({"metadata": auto, "spec": {"selector": {"app": app}, "ports": ports}})).await;
    let [headless, manual] = ["headless", "manual"].map(|kind| format!("{app}-{kind}"));
    let spec =
        json!({"selector": {"app": app}, "clusterIP": "None", "ports": ports, "trafficDistribution": "PreferSameNode"});
    api.create(SERVICES, json!({"metadata": {"name": headless, "labels": {"team": "x"}}, "spec": spec})).await;
    api.create(SERVICES, json!({"metadata": {"name": manual}, "spec": {"ports": [{"port": 80}]}})).await;
    let subsets = json!([{"addresses": [{"ip": "10.2.0.1", "hostname": "db"}], "ports": [{"port": 80}]}]);
    api.create(ENDPOINTS, json!({"metadata": {"name": manual, "annotations": {"a": "b"}}, "subsets": subsets})).await;
    for number in 1..=4 {
        let name = format!("{app}-{number}");
        let spec = json!({"nodeName": "east", "hostname": name, "subdomain": headless});
        let mut pod = objects::pod(&name).with(json!({"metadata": {"labels": {"app": app}}, "spec": spec}));
        pod["spec"]["containers"][0]["ports"] = json!([{"name": "http", "containerPort": 8080}]);
        api.create(&paths::pods("default"), pod).await;
        let (ip, ready) = (format!("10.1.0.{number}"), json!({"type": "Ready", "status": "True"}));
        let status = json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "conditions": [ready]});
        api.patch_status(&paths::pod("default", &name), status).await;
    }

    let hinted = async |service: &str, kind: &str, name: &str| {
        endpoints_in_slices(api, service).await.iter().filter(|it| it["hints"][kind][0]["name"] == name).count()
    };
    until("each zone has two endpoints", async || {
        [hinted(app, "forZones", "east").await, hinted(app, "forZones", "west").await] == [2, 2]
    })
    .await;
    until("the node has four", async || hinted(&headless, "forNodes", "east").await == 4).await;
    until("the Endpoints are mirrored", async || endpoints_in_slices(api, &manual).await.len() == 1).await;
    for service in [app, &headless] {
        let path = format!("{ENDPOINTS}/{service}");
        api.until_exists(&path).await;
        api.until(&path, "lists the pods", |it| items(&it["subsets"][0]["addresses"]).len() == 4).await;
    }
}

async fn what_either_program_has_published_the_other_leaves_alone(plane: &ControlPlane) {
    let api = plane.api();
    for zone in ["east", "west"] {
        let labels = json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}});
        api.create(paths::NODES, objects::node(zone).with(labels)).await;
    }
    let published = async || [api.list(SLICES).await, api.list(ENDPOINTS).await].concat();
    let mut settled = Vec::new();
    for (app, is_stock) in [("first", false), ("second", true), ("third", false)] {
        let process = if is_stock { plane.run_controller_manager(CONTROLLERS, &[]) } else { start(plane, CONTROLLERS) };
        publish(api, app).await;
        holds("nothing older is rewritten", async || {
            let now = published().await;
            settled.iter().all(|object| now.contains(object))
        })
        .await;
        process.terminate().await;
        assert!(is_stock || !process.log().contains("forbidden"), "{}", process.log());
        settled = published().await;
    }
}

async fn a_service_cidr_outlives_its_addresses(plane: &ControlPlane) {
    const CIDRS: &str = "/apis/networking.k8s.io/v1/servicecidrs";
    const ADDRESSES: &str = "/apis/networking.k8s.io/v1/ipaddresses";
    let (api, extra, _running) = (plane.api(), format!("{CIDRS}/extra"), start(plane, "service-cidr-controller"));
    api.create(CIDRS, json!({"metadata": {"name": "extra"}, "spec": {"cidrs": ["10.200.0.0/24"]}})).await;
    api.until(&extra, "is ready", |it| condition(it, "Ready")["status"] == "True").await;
    let metadata =
        json!({"name": "10.200.0.9", "labels": {"ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io"}});
    let parent = json!({"resource": "services", "namespace": "default", "name": "web"});
    api.create(ADDRESSES, json!({"metadata": metadata, "spec": {"parentRef": parent}})).await;
    api.delete(&extra).await;
    api.until(&extra, "is held", |it| condition(it, "Ready")["reason"] == "Terminating").await;
    api.delete(&format!("{ADDRESSES}/10.200.0.9")).await;
    api.until_gone(&extra).await;
}
