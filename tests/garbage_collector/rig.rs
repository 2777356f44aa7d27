//! A collector behind a fault proxy, and shorthand for the ConfigMaps that most scenarios use.

use serde_json::{Value, json};
use testbed::objects::{self, Edit, items, name, namespace};
use testbed::{Api, ControlPlane, Process, Proxy, paths};

use crate::harness::Fixture;
use crate::support::{nobody, run};

const USER: &str = "collector";
pub(crate) const HOLD: &str = "example.test/hold";

pub(crate) struct Rig {
    pub(crate) collector: Process,
    pub(crate) proxy: Proxy,
    pub(crate) plane: ControlPlane,
}

impl Fixture for Rig {
    async fn set_up(plane: ControlPlane) -> Self {
        Self::start(proxy(&plane).await, plane, &[]).await
    }

    async fn check(&self) {
        self.collector.assert_running();
    }
}

/// Its clients have only the documented permissions.
pub(crate) async fn proxy(plane: &ControlPlane) -> Proxy {
    let rules = json!([
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch", "patch", "delete"]},
        {"apiGroups": [""], "resources": ["configmaps", "events"], "verbs": ["create"]},
        {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["sternpost-orphaned"], "verbs": ["update"]},
    ]);
    plane.grant(USER, rules).await;
    Proxy::start_as(plane, USER).await
}

impl Rig {
    pub(crate) async fn start(proxy: Proxy, plane: ControlPlane, flags: &[&str]) -> Self {
        let collector = run("garbagecollector", &proxy.kubeconfig_flag(), flags);
        collector.until_logged("collecting garbage").await;
        Self { collector, proxy, plane }
    }

    pub(crate) fn api(&self) -> &Api {
        self.plane.api()
    }

    pub(crate) async fn namespace<'a>(&'a self, name: &'a str) -> Namespace<'a> {
        Namespace { api: self.api(), name: self.api().create_namespace(name).await }
    }
}

pub(crate) struct Namespace<'a> {
    pub(crate) api: &'a Api,
    pub(crate) name: &'a str,
}

impl Namespace<'_> {
    /// Creates a ConfigMap.
    pub(crate) async fn map<const N: usize>(&self, name: &str, owners: [Value; N]) -> Value {
        self.create(objects::config_map(name).owners(owners)).await
    }

    pub(crate) async fn create(&self, object: Value) -> Value {
        self.api.create(&collection(&object, self.name), object).await
    }

    pub(crate) async fn delete(&self, object: &Value, policy: &str) {
        self.api.delete_with(&path(object), json!({"propagationPolicy": policy})).await;
    }

    pub(crate) async fn set_owners<const N: usize>(&self, object: &Value, owners: [Value; N]) {
        self.api.patch(&path(object), json!({}).owners(owners)).await;
    }

    pub(crate) async fn until_gone(&self, object: &Value) {
        self.api.until_gone(&path(object)).await;
    }

    pub(crate) async fn until_owners(&self, object: &Value, expected: &[Value]) {
        self.api.until(&path(object), "has the expected owners", |now| owners(now) == expected).await;
    }

    /// Waits until the collector has dealt with a ConfigMap created now, and so has seen every earlier one.
    pub(crate) async fn until_collecting(&self) {
        self.until_gone(&self.map("probe", [nobody("v1", "ConfigMap")]).await).await;
    }

    pub(crate) async fn assert_untouched(&self, object: &Value) {
        assert_eq!(self.api.get(&path(object)).await["metadata"], object["metadata"]);
    }
}

pub(crate) fn owners(object: &Value) -> &[Value] {
    items(&object["metadata"]["ownerReferences"])
}

/// The path of a namespaced object whose plural is regular.
pub(crate) fn path(object: &Value) -> String {
    format!("{}/{}", collection(object, namespace(object)), name(object))
}

fn collection(object: &Value, namespace: &str) -> String {
    let plural = format!("{}s", objects::text(&object["kind"]).to_lowercase());
    paths::namespaced(objects::text(&object["apiVersion"]), namespace, &plural)
}
