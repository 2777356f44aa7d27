//! The controllers on the simulated cluster.

mod endpoints;
mod faults;
mod hints;
mod mirroring;
mod service_cidr;
mod slices;

use std::{collections::BTreeMap, time::Duration};

use clap::Parser;
use controller::Context;
use serde_json::{Value, json};
use simulator::{Cluster, Faults};
use tokio::task::JoinSet;

use crate::{EndpointSliceOptions, EndpointsOptions, MirroringOptions};

const NODES: &str = "/api/v1/nodes";
const PODS: &str = "/api/v1/namespaces/default/pods";
const SERVICES: &str = "/api/v1/namespaces/default/services";
const ENDPOINTS: &str = "/api/v1/namespaces/default/endpoints";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
const ZONE: &str = "topology.kubernetes.io/zone";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const SERVICE_NAME: &str = "kubernetes.io/service-name";

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    slices: EndpointSliceOptions,
    #[command(flatten)]
    endpoints: EndpointsOptions,
    #[command(flatten)]
    mirroring: MirroringOptions,
}

/// Dropping it stops the controllers.
type Running = JoinSet<anyhow::Result<()>>;

fn start_in(context: &Context, flags: &[&str]) -> Running {
    let (flags, mut running) = (Flags::parse_from(["sternpost"].iter().chain(flags)), Running::new());
    running.spawn(flags.slices.start(context));
    running.spawn(flags.endpoints.start(context));
    running.spawn(flags.mirroring.start(context));
    running.spawn(crate::service_cidr::start(context));
    running
}

async fn wait(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// A cluster with node `a` in zone `east`.
struct Scene(Cluster);

impl Scene {
    fn new() -> Self {
        let scene = Self(Cluster::new("2030-01-01T00:00:00Z".parse().unwrap()));
        scene.node("a", Some("east"), 4);
        scene
    }

    fn start(&self, flags: &[&str]) -> Running {
        start_in(&Context::new(self.0.client()), flags)
    }

    fn start_with(&self, faults: Faults, seed: u64, flags: &[&str]) -> Running {
        start_in(&Context::new(self.0.faulty_client(faults, seed)), flags)
    }

    fn patch(&self, collection: &str, name: &str, patch: Value) {
        self.0.patch(&format!("{collection}/{name}"), patch).unwrap();
    }

    fn delete(&self, collection: &str, name: &str) {
        self.0.delete(&format!("{collection}/{name}"), json!({"gracePeriodSeconds": 0})).unwrap();
    }

    fn node(&self, name: &str, zone: Option<&str>, cpu: u32) {
        let labels = zone.map_or(json!({}), |zone| json!({ZONE: zone}));
        let status = json!({"allocatable": {"cpu": cpu}, "conditions": [{"type": "Ready", "status": "True"}]});
        self.0.create(NODES, json!({"metadata": {"name": name, "labels": labels}, "status": status})).unwrap();
    }

    /// It selects `app=web`, and sends port `http` to the pods' port of that name, unless `spec` says otherwise.
    fn service(&self, name: &str, spec: Value) -> Value {
        let ports = json!([{"name": "http", "protocol": "TCP", "targetPort": "http"}]);
        let mut all = json!({"selector": {"app": "web"}, "clusterIP": "10.96.0.1", "ports": ports});
        all.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        self.0.create(SERVICES, json!({"metadata": {"name": name}, "spec": all})).unwrap()
    }

    /// Ready pod `pN` of `app=web`, with the addresses [`ip`] and `fd00::N`.
    fn pod_with(&self, number: u32, spec: Value) {
        let mut all = json!({"nodeName": "a", "containers": [container(8080)]});
        all.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        let ips = json!([{"ip": ip(number)}, {"ip": format!("fd00::{number}")}]);
        let status = json!({"podIPs": ips, "conditions": [{"type": "Ready", "status": "True"}]});
        let metadata = json!({"name": format!("p{number}"), "labels": {"app": "web"}});
        self.0.create(PODS, json!({"metadata": metadata, "spec": all, "status": status})).unwrap();
    }

    fn pods(&self, numbers: impl IntoIterator<Item = u32>, node: &str) {
        numbers.into_iter().for_each(|number| self.pod_with(number, json!({"nodeName": node})));
    }

    fn set_ready(&self, number: u32, is_ready: bool) {
        let status = if is_ready { "True" } else { "False" };
        let condition = json!({"type": "Ready", "status": status, "lastTransitionTime": self.0.now()});
        self.patch(PODS, &format!("p{number}/status"), json!({"status": {"conditions": [condition]}}));
    }

    fn slices(&self, service: &str) -> Vec<Value> {
        self.0.list(&format!("{SLICES}?labelSelector={SERVICE_NAME}={service}"))
    }

    fn sizes(&self, service: &str) -> Vec<usize> {
        self.slices(service).iter().map(|slice| items(&slice["endpoints"]).count()).collect()
    }

    /// The endpoints in a Service's slices, by address. None may be there twice.
    fn routes(&self, service: &str) -> BTreeMap<String, Value> {
        let mut routes = BTreeMap::new();
        for slice in self.slices(service) {
            for endpoint in items(&slice["endpoints"]) {
                let mut route = endpoint.clone();
                route["port"] = slice["ports"][0]["port"].clone();
                assert!(routes.insert(text(&endpoint["addresses"][0]), route).is_none(), "{endpoint} is there twice");
            }
        }
        routes
    }

    fn endpoints(&self, service: &str) -> Value {
        self.0.get(&format!("{ENDPOINTS}/{service}")).unwrap_or_default()
    }

    /// Whether each address in a Service's Endpoints is ready.
    fn listed(&self, service: &str) -> BTreeMap<String, bool> {
        let (endpoints, mut listed) = (self.endpoints(service), BTreeMap::new());
        for subset in items(&endpoints["subsets"]) {
            listed.extend(items(&subset["addresses"]).map(|address| (text(&address["ip"]), true)));
            listed.extend(items(&subset["notReadyAddresses"]).map(|address| (text(&address["ip"]), false)));
        }
        listed
    }

    /// How often slices, and Endpoints, are written during `action` and in the two minutes after it.
    async fn writes(&self, action: impl AsyncFnOnce()) -> [usize; 2] {
        let before = self.0.history().len();
        action().await;
        wait(120).await;
        let changes = self.0.history_after(before);
        ["endpointslices.discovery.k8s.io", "endpoints"].map(|it| changes.iter().filter(|c| c.resource == it).count())
    }

    fn events(&self, reason: &str) -> Vec<String> {
        let events = self.0.list("/api/v1/namespaces/default/events");
        events.iter().filter(|event| event["reason"] == reason).map(|event| text(&event["message"])).collect()
    }
}

fn ip(number: u32) -> String {
    format!("10.1.{}.{}", number / 256, number % 256)
}

fn container(port: u16) -> Value {
    json!({"ports": [{"name": "http", "protocol": "TCP", "containerPort": port}]})
}

#[test]
fn sizes_beyond_kubernetes_limits_are_refused_by_name() {
    for flag in ["--max-endpoints-per-slice=0", "--mirroring-max-endpoints-per-subset=1001"] {
        let error = Flags::try_parse_from(["sternpost", flag]).err().unwrap().to_string();
        assert!(error.contains(flag.split('=').next().unwrap()), "{error}");
    }
}
