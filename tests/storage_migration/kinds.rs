//! Custom resources that have just changed their storage version, and what etcd holds of them.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use testbed::objects::{self, Edit};
use testbed::{ControlPlane, Method, paths, until};

pub(crate) const GROUP: &str = "example.test";
pub(crate) const LONG_AGO: &str = "2020-01-01T00:00:00Z";
const VERSIONS: [&str; 3] = ["v1", "v2", "v3"];

pub(crate) struct Kind<'a> {
    plane: &'a ControlPlane,
    kind: &'a str,
    pub(crate) plural: String,
}

impl<'a> Kind<'a> {
    /// Objects `o-000` and up, stored as v1, of a CRD whose storage version has long been v2.
    pub(crate) async fn stale(plane: &'a ControlPlane, kind: &'a str, count: usize) -> Self {
        let this = Self { plane, kind, plural: format!("{}s", kind.to_lowercase()) };
        plane.api().create_crd(objects::crd(GROUP, kind, &VERSIONS)).await;
        plane.api().create_all(&this.collection(), (0..count).map(|n| this.object(&format!("o-{n:03}")))).await;
        this.store_as("v2").await;
        assert_eq!(this.in_etcd().await, [("v1".into(), count)]);
        this
    }

    pub(crate) fn object(&self, name: &str) -> Value {
        objects::object(&format!("{GROUP}/v1"), self.kind, name).label("made", "here").spec(json!({"size": name}))
    }

    pub(crate) fn name(&self) -> String {
        format!("{}.{GROUP}", self.plural)
    }

    pub(crate) fn collection(&self) -> String {
        paths::namespaced(&format!("{GROUP}/v1"), "default", &self.plural)
    }

    pub(crate) fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.collection())
    }

    /// A proxy pattern for the objects whose names match `pattern`.
    pub(crate) fn matching(&self, pattern: &str) -> String {
        format!("*/{}/{pattern}", self.plural)
    }

    pub(crate) fn crd(&self) -> String {
        format!("{}/{}", paths::CRDS, self.name())
    }

    /// Changes the storage version, and dates the change back so that no migration waits for earlier writes.
    pub(crate) async fn store_as(&self, storage: &str) {
        self.just_now_store_as(storage).await;
        let (api, path) = (self.plane.api(), format!("{}?fieldManager=calendar", self.crd()));
        until("the change is dated back", async || {
            let mut metadata = api.get(&self.crd()).await["metadata"].take();
            for entry in metadata["managedFields"].as_array_mut().unwrap() {
                entry["time"] = json!(LONG_AGO);
            }
            // The server ignores a write that changes only those times.
            metadata["annotations"] = json!({"generation": metadata["generation"].to_string()});
            api.request(Method::PATCH, &path, Some(&json!({"metadata": metadata}))).await.is_success()
        })
        .await;
        let hash = async |version: &str| {
            let resources = api.get(&format!("/apis/{GROUP}/{version}")).await["resources"].take();
            let own = objects::items(&resources).iter().find(|resource| resource["name"] == *self.plural).cloned();
            own.unwrap_or_default()["storageVersionHash"].take()
        };
        let wanted = BASE64_STANDARD.encode(&Sha256::digest(format!("{GROUP}/{storage}/{}", self.kind))[..8]);
        until("the server follows", async || hash(storage).await == wanted).await;
    }

    pub(crate) async fn just_now_store_as(&self, storage: &str) {
        let versions = VERSIONS.map(|version| objects::crd_version(version, true, version == storage));
        self.plane.api().patch(&self.crd(), json!({"spec": {"versions": versions}})).await;
    }

    pub(crate) async fn stored_versions(&self) -> Value {
        self.plane.api().get(&self.crd()).await["status"]["storedVersions"].take()
    }

    /// How many objects etcd holds in each version.
    pub(crate) async fn in_etcd(&self) -> Vec<(String, usize)> {
        let mut counts = BTreeMap::new();
        for bytes in self.plane.etcd().values(&format!("/registry/{GROUP}/{}/", self.plural)).await.values() {
            let stored: Value = serde_json::from_slice(bytes).unwrap();
            *counts.entry(objects::text(&stored["apiVersion"]).replace(&format!("{GROUP}/"), "")).or_default() += 1;
        }
        counts.into_iter().collect()
    }

    /// Checks that etcd holds `count` objects, all as `version`, and that the CRD lists no other.
    pub(crate) async fn assert_migrated(&self, version: &str, count: usize) {
        assert_eq!(self.in_etcd().await, [(version.into(), count)], "{}", self.plural);
        assert_eq!(self.stored_versions().await, json!([version]), "{}", self.plural);
    }

    /// Stores an object as v1 behind the API server's back, as a slow request to a lagging server would.
    pub(crate) async fn write_late(&self, name: &str) {
        let metadata =
            json!({"namespace": "default", "uid": name, "generation": 1, "creationTimestamp": objects::now()});
        let key = format!("/registry/{GROUP}/{}/default/{name}", self.plural);
        self.plane.etcd().put(&key, self.object(name).with(json!({"metadata": metadata})).to_string()).await;
    }

    /// Has admission refuse to update the objects whose names end in 0. Its message has an escape code in it.
    pub(crate) async fn refuse_every_tenth(&self) {
        let (api, admission) = (self.plane.api(), "/apis/admissionregistration.k8s.io/v1");
        let rule =
            json!({"apiGroups": [GROUP], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": [self.plural]});
        let validation = json!({"expression": "!object.metadata.name.endsWith('0')", "message": "frozen\u{1b}[2J"});
        let named = json!({"metadata": {"name": self.plural}});
        let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
        api.create(&format!("{admission}/validatingadmissionpolicies"), named.clone().spec(policy)).await;
        let binding = json!({"policyName": self.plural, "validationActions": ["Deny"]});
        api.create(&format!("{admission}/validatingadmissionpolicybindings"), named.spec(binding)).await;
        let probe = format!("{}?dryRun=All", self.path("o-000"));
        until("the policy is in force", async || {
            api.request(Method::PATCH, &probe, Some(&json!({}))).await.status == 422
        })
        .await;
    }
}

/// Everything about a collection that a migration must leave alone: all but resourceVersions and managers' versions.
pub(crate) async fn contents(plane: &ControlPlane, collection: &str) -> Vec<Value> {
    let mut objects = plane.api().list(collection).await;
    for object in &mut objects {
        object["metadata"]["resourceVersion"].take();
        let entries = object["metadata"].get_mut("managedFields").and_then(Value::as_array_mut);
        entries.into_iter().flatten().for_each(|entry| drop(entry["apiVersion"].take()));
    }
    objects
}
