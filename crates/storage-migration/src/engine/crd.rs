//! What a migration reads from, and writes to, a CustomResourceDefinition.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use client::{Client, Patch, Path, lock};
use model::{Format, Uid};
use serde::Deserialize;
use serde_json::json;

use super::objects::PAGE_SIZE;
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
}

#[derive(Deserialize)]
struct Spec {
    group: String,
    names: Names,
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Names {
    plural: String,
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
    conditions: Option<Vec<Condition>>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

impl Definition {
    pub(super) fn is_established(&self) -> bool {
        let mut conditions = self.status.conditions.iter().flatten();
        conditions.any(|condition| condition.r#type == "Established" && condition.status == "True")
    }

    /// Through the storage version, an object is converted once rather than there and back.
    pub(super) fn best_version(&self, requested: Option<&str>) -> Option<&str> {
        let served = self.spec.versions.iter().filter(|version| version.served);
        served.max_by_key(|version| (version.storage, Some(&*version.name) == requested)).map(|version| &*version.name)
    }

    pub(super) fn storage(&self, sightings: &Sightings) -> Storage {
        let Metadata { uid, generation, resource_version } = &self.metadata;
        let version = self.spec.versions.iter().find(|version| version.storage).map(|version| version.name.clone());
        let version = version.unwrap_or_default();
        let is_stale = self.status.stored_versions.iter().flatten().any(|stored| *stored != version);
        Storage {
            trim: is_stale.then(|| Trim { version: version.clone(), resource_version: resource_version.clone() }),
            seen: Some(self.note(sightings)),
            form: Form::Custom { uid: uid.clone(), generation: *generation, version },
        }
    }

    pub(crate) fn note(&self, sightings: &Sightings) -> Instant {
        sightings.note(self.metadata.uid.as_str().into(), self.metadata.generation)
    }
}

/// The CRD that defines `target`, if any does.
pub(crate) async fn read(engine: &Engine, target: &Target) -> client::Result<Option<Definition>> {
    // A CRD's group must have a dot, so Secrets need no permission on CRDs.
    if !target.group.contains('.') {
        return Ok(None);
    }
    find(&engine.client, &CRDS.into(), &target.to_string()).await
}

/// The resources of all CRDs with more than one stored version.
pub(crate) async fn stale(client: &Client) -> anyhow::Result<Vec<Target>> {
    let (mut targets, mut token) = (Vec::new(), String::new());
    loop {
        let call = client.get(&CRDS.into()).query("limit", PAGE_SIZE).query("continue", &token);
        let mut items = call.items(Format::Json).await?;
        while let Some(bytes) = items.next().await? {
            let Definition { spec, status, .. } = serde_json::from_slice(&bytes)?;
            if status.stored_versions.is_some_and(|versions| versions.len() > 1) {
                targets.push(Target { group: spec.group, plural: spec.names.plural, version: None });
            }
        }
        token.clone_from(&items.list_meta().continue_token);
        if token.is_empty() {
            return Ok(targets);
        }
    }
}

pub(super) async fn trim(client: &Client, target: &Target, trim: &Trim) -> Result<(), Fault> {
    let path = Path::from(CRDS).name(&target.to_string()).subresource("status");
    let patch =
        json!({"metadata": {"resourceVersion": trim.resource_version}, "status": {"storedVersions": [trim.version]}});
    Ok(client.patch(&path, Patch::Merge, &patch).discard().await?)
}

/// When each CRD's latest generation was first seen. The time that servers get to follow a CRD counts from there.
#[derive(Clone, Default)]
pub(crate) struct Sightings(Arc<Mutex<HashMap<Uid, (i64, Instant)>>>);

impl Sightings {
    /// Returns when this generation, or a later one, was first seen.
    pub(crate) fn note(&self, crd: Uid, generation: i64) -> Instant {
        let mut sightings = lock(&self.0);
        let new = (generation, Instant::now());
        let latest = sightings.entry(crd).or_insert(new);
        if latest.0 < generation {
            *latest = new;
        }
        latest.1
    }

    pub(crate) fn forget(&self, crd: &Uid) {
        lock(&self.0).remove(crd);
    }
}
