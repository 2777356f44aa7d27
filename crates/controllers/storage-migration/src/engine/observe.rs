//! Learns how a resource is served, and in what form it is stored.

use std::sync::Arc;
use std::time::Duration;

use client::{ErrorKind, Path, lock};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apiserverinternal::v1alpha1::StorageVersion;
use serde::Deserialize;

use super::{Resource, crd, find};
use crate::names::{self, Entry, Unresolved};
use crate::plan::{Cause, Failure, Fault, Form, Observation, Storage};
use crate::servers::leases;
use crate::version_gc::{ALL_EQUAL, STORAGE_VERSIONS};

pub(crate) const VERBS: [&str; 3] = ["update", "patch", "list"];
/// A write is stamped before admission, and may be stored this much later: kube-apiserver's limit, and rounding.
const STAMP_TO_STORE: Duration = Duration::from_secs(35);
/// The first server to report creates a StorageVersion, and then fills it in.
const FIRST_REPORT: SignedDuration = SignedDuration::from_secs(10);

/// A resource in its version's own discovery document, which is small and has the storage version hash.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Advertised {
    name: String,
    verbs: Option<Vec<String>>,
    storage_version_hash: String,
}

impl Resource {
    pub(super) async fn observe(&self) -> Result<Observation, Fault> {
        if let Some(crd) = crd::read(&self.engine, &self.target).await?.filter(crd::Definition::is_established) {
            let Some(version) = crd.best_version(self.target.version.as_deref()) else {
                return Ok(Observation::Unfit(Failure::Unserved));
            };
            *lock(&self.version) = Some(version.to_owned());
            *lock(&self.crd_versions) = Some(Arc::new(crd.versions(version)));
            let mut storage = crd.storage(&self.engine.crd_edits);
            // Past twice a request's life, no wait is left to shorten.
            if let Some(edited) = crd.edited().filter(|_| storage.age / 2 < self.engine.settings.request_timeout) {
                storage.age = storage.age.max(self.elapsed(edited).await.saturating_sub(STAMP_TO_STORE));
            }
            return Ok(Observation::Stored(storage));
        }
        let known = lock(&self.version).clone();
        if let Some(version) = known
            && let Some(advertised) = self.advertised(&version).await?
        {
            return self.built_in(&version, advertised).await;
        }
        self.rediscover().await
    }

    /// Zero if the servers' clocks cannot be read.
    async fn elapsed(&self, time: Timestamp) -> Duration {
        leases::elapsed(&leases::list(&self.engine.client).await.unwrap_or_default(), time)
    }

    async fn rediscover(&self) -> Result<Observation, Fault> {
        let (group, plural) = (&self.target.group, &self.target.plural);
        let unsure =
            || Fault { message: format!("discovery has no sure answer about {}", self.target), cause: Cause::Request };
        let discovery = self.engine.client.discover().await?;
        if let Some(served) = discovery.versions(group, plural).next() {
            let advertised = self.advertised(&served.version).await?.ok_or_else(unsure)?;
            *lock(&self.version) = Some(served.version.to_string());
            return self.built_in(&served.version, advertised).await;
        }
        if discovery.group_failed(group) {
            return Err(unsure());
        }
        let entries: Vec<_> = discovery.resources.iter().map(Entry::from).collect();
        Ok(match names::resolve(&self.target.to_string(), &entries) {
            // Another of the resource's names, which will never be its plural.
            Ok(meant) if meant.group == *group => {
                Observation::Unfit(Failure::Missing { nearest: vec![meant.to_string()] })
            }
            Ok(meant) => Observation::Missing { nearest: vec![meant.to_string()] },
            Err(Unresolved::Unknown { nearest, .. } | Unresolved::Ambiguous { candidates: nearest, .. }) => {
                Observation::Missing { nearest }
            }
        })
    }

    async fn advertised(&self, version: &str) -> client::Result<Option<Advertised>> {
        #[derive(Deserialize)]
        struct Document {
            resources: Option<Vec<Advertised>>,
        }
        match self.engine.client.get(&Path::group_version(&self.target.group, version)).json::<Document>().await {
            Ok(document) => Ok(document.resources.into_iter().flatten().find(|entry| entry.name == self.target.plural)),
            Err(error) if matches!(error.kind(), ErrorKind::UnknownPath | ErrorKind::InvalidName) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn built_in(&self, version: &str, advertised: Advertised) -> Result<Observation, Fault> {
        let verbs = advertised.verbs.unwrap_or_default();
        if !VERBS.iter().all(|needed| verbs.iter().any(|verb| verb == needed)) {
            let resource = format!("{}/{version}, Resource={}", self.target.group, self.target.plural);
            return Ok(Observation::Unfit(Failure::Unwritable(resource)));
        }
        let stored = |form, age| Observation::Stored(Storage { form, age, trim: None });
        let Some(StorageVersion { metadata, status, .. }) = self.storage_version().await? else {
            return Ok(stored(Form::Advertised { hash: advertised.storage_version_hash }, Duration::MAX));
        };
        let Some(encoding) = status.common_encoding_version else {
            let entries = status.storage_versions.into_iter().flatten();
            let versions: std::collections::BTreeSet<_> = entries.filter_map(|entry| entry.encoding_version).collect();
            return Ok(Observation::Disputed(versions.into_iter().collect()));
        };
        let agreement = status.conditions.into_iter().flatten().find(|condition| condition.type_ == ALL_EQUAL);
        let since = agreement.and_then(|agreement| agreement.last_transition_time).map(|time| time.0);
        let age = match since.zip(metadata.creation_timestamp) {
            Some((since, created)) if since.duration_since(created.0) > FIRST_REPORT => self.elapsed(since).await,
            _ => Duration::MAX,
        };
        let since = since.map(|since| since.to_string()).unwrap_or_default();
        Ok(stored(Form::Agreed { uid: metadata.uid.unwrap_or_default(), encoding, since }, age))
    }

    async fn storage_version(&self) -> client::Result<Option<StorageVersion>> {
        let (client, api) = (&self.engine.client, STORAGE_VERSIONS);
        if !client.serves(api.group, api.version, api.plural).await? {
            return Ok(None);
        }
        let group = if self.target.group.is_empty() { "core" } else { &self.target.group };
        find(client, &api.into(), &format!("{group}.{}", self.target.plural)).await
    }
}
