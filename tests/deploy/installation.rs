//! An applied overlay or chart, and the identity that it gives its pod.

use std::fs;
use std::path::{Path, PathBuf};

use http::Request;
use serde_json::{Value, json};
use testbed::objects::{items, name, namespace, text, uid};
use testbed::{Api, paths, until};

use super::cluster::Cluster;

const PRIORITY_LEVELS: &str = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations";

pub(crate) struct Installation<'a> {
    pub(crate) cluster: &'a Cluster,
    /// As the API server returned them.
    objects: Vec<Value>,
    /// The Deployment's template.
    pub(crate) pod: Value,
    pub(crate) user: String,
    pub(crate) kubeconfig: PathBuf,
    /// A client that the API server takes for the pod.
    pub(crate) api: Api,
}

impl<'a> Installation<'a> {
    pub(crate) async fn apply(cluster: &'a Cluster, overlay: &Path) -> Self {
        Self::of(cluster, &cluster.kubectl(&["apply", "--warnings-as-errors", "-k"], overlay).await).await
    }

    /// Takes a token for the service account of the Deployment in kubectl's `list`.
    pub(crate) async fn of(cluster: &'a Cluster, list: &Value) -> Self {
        let (plane, objects) = (&cluster.plane, items(&list["items"]).to_vec());
        let deployment = objects.iter().find(|object| object["kind"] == "Deployment").expect("a Deployment");
        let pod = deployment["spec"]["template"].clone();
        let (namespace, account) = (namespace(deployment), text(&pod["spec"]["serviceAccountName"]));

        let tokens = format!("{}/{account}/token", paths::namespaced("v1", namespace, "serviceaccounts"));
        let token = &plane.api().create(&tokens, json!({"spec": {}})).await["status"]["token"];
        let mut config: Value = serde_json::from_slice(&fs::read(plane.kubeconfig()).unwrap()).unwrap();
        config["users"][0]["user"] = json!({"token": token});
        let kubeconfig = plane.sandbox().write(&format!("{account}.kubeconfig"), config.to_string());

        let user = format!("system:serviceaccount:{namespace}:{account}");
        Self { api: plane.api_as(&user), cluster, objects, pod, user, kubeconfig }.once_in_force().await
    }

    async fn once_in_force(self) -> Self {
        let roles = self.objects.iter().filter(|object| text(&object["kind"]).ends_with("Role"));
        let rules: Vec<_> = roles.flat_map(|role| items(&role["rules"])).collect();
        until(&format!("the roles of {} are in force", self.user), async || {
            let in_force = self.rules_in_force().await;
            rules.iter().all(|rule| in_force.contains(rule))
        })
        .await;
        self
    }

    /// What the identity may do across the cluster or in `kube-system`.
    pub(crate) async fn rules_in_force(&self) -> Vec<Value> {
        let path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews";
        let review = self.api.create(path, json!({"spec": {"namespace": "kube-system"}})).await;
        ["resourceRules", "nonResourceRules"].map(|rules| items(&review["status"][rules])).concat()
    }

    pub(crate) fn config_map(&self, named: &str) -> &Value {
        self.objects.iter().find(|object| object["kind"] == "ConfigMap" && name(object) == named).expect(named)
    }

    /// Waits until flow control gives the identity's reads of `path` this priority level.
    pub(crate) async fn until_served_at(&self, level: &str, path: &str) {
        let configuration = self.cluster.api().get(&format!("{PRIORITY_LEVELS}/{level}")).await;
        until(&format!("{} reads {path} at the level {level}", self.user), async || {
            let reply = self.api.send(Request::get(path).body(Default::default()).unwrap()).await.unwrap();
            reply.headers()["x-kubernetes-pf-prioritylevel-uid"] == uid(&configuration)
        })
        .await;
    }
}
