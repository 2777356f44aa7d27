//! Steps of several requests that many tests share, mostly what an absent controller would write.

use kube_runtime::conditions::is_crd_established;
use serde_json::{Value, json};

use crate::objects::{self, Edit, condition, items, name, text, uid};
use crate::wait::until_met;
use crate::{Api, paths, until};

impl Api {
    /// The 34 of Kubernetes 1.34.
    pub async fn minor_version(&self) -> u32 {
        text(&self.get("/version").await["minor"]).trim_end_matches('+').parse().expect("a minor version is a number")
    }

    /// Creates a namespace and hands its name back.
    pub async fn create_namespace<'a>(&self, name: &'a str) -> &'a str {
        self.create(paths::NAMESPACES, objects::object("v1", "Namespace", name)).await;
        name
    }

    /// Creates a CRD and waits until each of its served versions can be listed.
    pub async fn create_crd(&self, crd: Value) -> Value {
        let crd = self.create(paths::CRDS, crd).await;
        let (group, plural) = (text(&crd["spec"]["group"]), text(&crd["spec"]["names"]["plural"]));
        until_met(kube::Api::all(self.kube()), name(&crd), "is established", is_crd_established()).await;
        for version in items(&crd["spec"]["versions"]).iter().filter(|version| version["served"] == true) {
            self.until_exists(&format!("/apis/{group}/{}/{plural}", text(&version["name"]))).await;
        }
        crd
    }

    /// Creates `volume` and a claim of the same name, bound to each other. Returns the claim.
    pub async fn create_bound_volume(&self, namespace: &str, volume: Value) -> Value {
        let claim = objects::claim(name(&volume));
        self.create_bound_claim(namespace, claim, volume).await
    }

    /// Creates `claim` and `volume`, bound to each other. The claim takes the volume's size, modes and class.
    pub async fn create_bound_claim(&self, namespace: &str, claim: Value, volume: Value) -> Value {
        let spec = &volume["spec"];
        let claim = claim.annotation("pv.kubernetes.io/bind-completed", "yes").spec(json!({
            "volumeName": name(&volume),
            "accessModes": spec["accessModes"],
            "storageClassName": spec["storageClassName"],
            "volumeMode": spec["volumeMode"],
            "resources": {"requests": spec["capacity"]},
        }));
        let status = json!({"phase": "Bound", "accessModes": spec["accessModes"], "capacity": spec["capacity"]});
        let claim = self.create(&paths::claims(namespace), claim).await;
        let reference = json!({"namespace": namespace, "name": name(&claim), "uid": uid(&claim)});
        let volume = self.create(paths::VOLUMES, volume.spec(json!({"claimRef": reference}))).await;
        self.patch_status(&paths::volume(name(&volume)), json!({"phase": "Bound"})).await;
        self.patch_status(&paths::claim(namespace, name(&claim)), status).await
    }

    /// Marks a Job as having completed just now.
    pub async fn complete_job(&self, namespace: &str, job: &str) -> Value {
        let now = objects::now();
        let conditions = ["SuccessCriteriaMet", "Complete"]
            .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
        let status = json!({"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions});
        self.patch_status(&paths::job(namespace, job), status).await
    }

    /// Waits until a pod is bound, and returns its node.
    pub async fn until_bound(&self, namespace: &str, pod: &str) -> String {
        let pod = self.until(&paths::pod(namespace, pod), "is bound", |pod| pod["spec"]["nodeName"].is_string()).await;
        text(&pod["spec"]["nodeName"]).to_owned()
    }

    /// Waits until the scheduler has found no node for a pod, and returns its message.
    pub async fn until_unschedulable(&self, namespace: &str, pod: &str) -> String {
        let refused = |pod: &Value| {
            assert!(pod["spec"]["nodeName"].is_null(), "{} was bound to {}", name(pod), pod["spec"]["nodeName"]);
            condition(pod, "PodScheduled")["reason"] == "Unschedulable"
        };
        let pod = self.until(&paths::pod(namespace, pod), "is unschedulable", refused).await;
        text(&condition(&pod, "PodScheduled")["message"]).to_owned()
    }

    /// The events with `reason` about the object named `about`.
    pub async fn events(&self, namespace: &str, about: &str, reason: &str) -> Vec<Value> {
        let selector = format!("involvedObject.name%3D{about},reason%3D{reason}");
        self.list(&format!("{}?fieldSelector={selector}", paths::events(namespace))).await
    }

    /// Waits for one of [`Api::events`], and returns it.
    pub async fn until_event(&self, namespace: &str, about: &str, reason: &str) -> Value {
        let what = format!("{namespace}/{about} has a {reason} event");
        until(&what, async || self.events(namespace, about, reason).await.into_iter().next()).await
    }
}
