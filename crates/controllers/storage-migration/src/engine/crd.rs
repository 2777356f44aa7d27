//! What a migration reads from, and writes to, a CustomResourceDefinition.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use client::{Client, Patch, Path, lock};
use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionNames;
use model::{Format, Meta, Uid};
use serde::Deserialize;
use serde_json::{Value, json};

use super::managed_fields::{Entry, Versions};
use super::{Engine, find};
use crate::names::Target;
use crate::plan::{Fault, Form, Storage, Trim};

pub(crate) const CRDS: model::Resource =
    model::Resource { group: "apiextensions.k8s.io", version: "v1", plural: "customresourcedefinitions" };

/// A CRD without its schemas, which can run to megabytes.
#[derive(Deserialize)]
pub(crate) struct Definition {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    uid: String,
    generation: i64,
    resource_version: String,
    managed_fields: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Spec {
    group: String,
    names: CustomResourceDefinitionNames,
    versions: Vec<Version>,
    conversion: Option<Value>,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    served: bool,
    storage: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    stored_versions: Option<Vec<String>>,
    conditions: Option<Vec<Value>>,
}

impl Definition {
    pub(super) fn is_established(&self) -> bool {
        self.conditions().iter().any(|condition| condition["type"] == "Established" && condition["status"] == "True")
    }

    pub(crate) fn conditions(&self) -> &[Value] {
        self.status.conditions.as_deref().unwrap_or_default()
    }

    pub(crate) fn generation(&self) -> i64 {
        self.metadata.generation
    }

    /// What a write to the CRD with this name needs, and the version that was read.
    pub(crate) fn identity(&self, name: &str) -> (Meta, &str) {
        let meta = Meta { name: name.into(), uid: self.metadata.uid.as_str().into(), ..Meta::default() };
        (meta, &self.metadata.resource_version)
    }

    /// Through the storage version, an object is converted once rather than there and back.
    pub(super) fn best_version(&self, requested: Option<&str>) -> Option<&str> {
        let served = self.spec.versions.iter().filter(|version| version.served);
        served.max_by_key(|version| (version.storage, Some(&*version.name) == requested)).map(|version| &*version.name)
    }

    /// For requests that go through `current`.
    pub(super) fn versions(&self, current: &str) -> Versions {
        let api_version = |name: &str| format!("{}/{name}", self.spec.group);
        let by_webhook = self.spec.conversion.as_ref().is_some_and(|conversion| conversion["strategy"] != "None");
        // Moving an entry can fail behind a webhook, so there it is asked only of versions on their way out.
        let is_stored = |name| self.status.stored_versions.iter().flatten().any(|stored| stored == name);
        let kept =
            self.spec.versions.iter().filter(|version| by_webhook && version.served && !is_stored(&version.name));
        Versions {
            current: api_version(current),
            defined: self.spec.versions.iter().map(|version| api_version(&version.name)).collect(),
            kept: kept.map(|version| api_version(&version.name)).collect(),
            by_webhook,
        }
    }

    /// When the request that last changed `spec.versions` began, by its server's clock, or later.
    pub(super) fn edited(&self) -> Option<Timestamp> {
        let entries = self.metadata.managed_fields.iter().flatten();
        entries.filter_map(|entry| entry.time_if_owns(["f:spec", "f:versions"])).max()
    }

    pub(crate) fn has_several_versions(&self) -> bool {
        self.spec.versions.len() > 1
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.status.stored_versions.as_ref().is_some_and(|versions| versions.len() > 1)
    }

    pub(super) fn storage(&self, crd_edits: &CrdEdits) -> Storage {
        let Metadata { uid, generation, resource_version, .. } = &self.metadata;
        let version = self.spec.versions.iter().find(|version| version.storage).map(|version| version.name.clone());
        let version = version.unwrap_or_default();
        let is_stale = self.status.stored_versions.iter().flatten().any(|stored| *stored != version);
        Storage {
            trim: is_stale.then(|| Trim { version: version.clone(), resource_version: resource_version.clone() }),
            age: if *generation == 1 { Duration::MAX } else { self.note(crd_edits).elapsed() },
            form: Form::Custom { uid: uid.clone(), generation: *generation, version, edited: self.edited() },
        }
    }

    pub(crate) fn note(&self, crd_edits: &CrdEdits) -> Instant {
        crd_edits.note(self.metadata.uid.as_str().into(), self.metadata.generation, self.edited())
    }
}

/// The CRD that defines `target`, if any does.
pub(crate) async fn read(engine: &Engine, target: &Target) -> client::Result<Option<Definition>> {
    named(engine, &target.to_string()).await
}

/// `name` is a resource and its group, such as `widgets.example.com`.
pub(crate) async fn named(engine: &Engine, name: &str) -> client::Result<Option<Definition>> {
    // A CRD's group must have a dot, so Secrets need no permission on CRDs.
    if name.matches('.').count() < 2 {
        return Ok(None);
    }
    find(&engine.client, &CRDS.into(), name).await
}

pub(crate) struct Summary {
    pub(crate) target: Target,
    /// It has more than one stored version.
    pub(crate) is_stale: bool,
}

/// Every CRD, in one streamed list that has no continue token to expire.
pub(crate) async fn all(client: &Client) -> anyhow::Result<Vec<Summary>> {
    let (mut summaries, mut items) = (Vec::new(), client.get(&CRDS.into()).items(Format::Json).await?);
    while let Some(bytes) = items.next().await? {
        let definition: Definition = serde_json::from_slice(&bytes)?;
        let (is_stale, Spec { group, names, .. }) = (definition.is_stale(), definition.spec);
        summaries.push(Summary { target: Target { group, plural: names.plural, version: None }, is_stale });
    }
    Ok(summaries)
}

pub(super) async fn trim(client: &Client, target: &Target, trim: &Trim) -> Result<(), Fault> {
    let path = Path::from(CRDS).name(&target.to_string()).subresource("status");
    let patch =
        json!({"metadata": {"resourceVersion": trim.resource_version}, "status": {"storedVersions": [trim.version]}});
    Ok(client.patch(&path, Patch::Merge, &patch).discard().await?)
}

/// When each CRD was first seen as it is now. The waits for API servers count from there.
#[derive(Clone, Default)]
pub(crate) struct CrdEdits(Arc<Mutex<HashMap<Uid, Edit>>>);

#[derive(Clone, Copy)]
struct Edit {
    generation: i64,
    edited: Option<Timestamp>,
    at: Instant,
}

impl CrdEdits {
    /// Returns when this generation was first seen. After an etcd restore, it may be lower or stand for another edit.
    pub(crate) fn note(&self, crd: Uid, generation: i64, edited: Option<Timestamp>) -> Instant {
        let mut crd_edits = lock(&self.0);
        let new = Edit { generation, edited, at: Instant::now() };
        let latest = crd_edits.entry(crd).or_insert(new);
        if latest.generation != generation || latest.edited.zip(edited).is_some_and(|(old, new)| old != new) {
            *latest = new;
        }
        latest.edited = latest.edited.or(edited);
        latest.at
    }

    pub(crate) fn forget(&self, crd: &Uid) {
        lock(&self.0).remove(crd);
    }
}
