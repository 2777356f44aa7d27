//! The `scale` subresource of any kind, found through discovery. Kinds may appear at any time.

use std::{fmt, sync::Arc, time::Duration};

use controller::{ApiResource, Controller, Discovery, Error, ErrorKind, Flow, Path, SyncContext, Target, Write};
use futures::lock::Mutex;
use jiff::Timestamp;
use model::{Encoded, Encoding, Meta, Text};
use serde::Deserialize;
use serde_json::json;

/// How long discovery's answer is trusted about what it lacks, and about what it has.
const ABSENT_FOR: Duration = Duration::from_secs(10);
const PRESENT_FOR: Duration = Duration::from_secs(60);
/// As long as a conversion webhook may take.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// Clones share one cache, and syncs that find it outdated share one request.
#[derive(Clone, Default)]
pub struct CachedDiscovery(Arc<Mutex<Cached>>);

#[derive(Default)]
struct Cached {
    /// The last answer, which outlives a failure.
    discovery: Discovery,
    failure: Option<Error>,
    asked: Option<Timestamp>,
}

impl CachedDiscovery {
    pub async fn find<C: Controller, T>(
        &self,
        cx: &SyncContext<C>,
        look: impl Fn(&Discovery) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let mut cached = self.0.lock().await;
        let mut found = look(&cached.discovery);
        let lasts = if found.is_some() { PRESENT_FOR } else { ABSENT_FOR };
        if cached.asked.is_none_or(|asked| cx.now().duration_since(asked).unsigned_abs() >= lasts) {
            cached.failure = cx.discover().await.map(|discovery| cached.discovery = discovery).err();
            cached.asked = Some(cx.now());
            found = look(&cached.discovery);
        }
        cached.failure.clone().filter(|_| found.is_none()).map_or(Ok(found), Err)
    }

    /// The resource that holds a kind, at its preferred version.
    pub async fn resource<C: Controller>(
        &self,
        cx: &SyncContext<C>,
        api_version: &str,
        kind: &str,
    ) -> Result<ApiResource, ScaleError> {
        let group = group_of(api_version);
        let found = self.find(cx, |discovery| discovery.by_kind(group, kind).cloned()).await;
        found.map_err(ScaleError::Request)?.ok_or_else(|| ScaleError::UnknownKind(kind.into(), group.into()))
    }
}

/// The core group is empty.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

#[derive(Debug)]
pub enum ScaleError {
    /// The kind and its group.
    UnknownKind(String, String),
    NoSubresource(String),
    Request(Error),
}

impl ScaleError {
    /// Whether the server said that the object does not exist.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Request(error) if error.is_not_found())
    }
}

impl fmt::Display for ScaleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownKind(kind, group) => write!(f, "no matches for kind {kind:?} in group {group:?}"),
            Self::NoSubresource(resource) => write!(f, "{resource} does not implement the scale subresource"),
            Self::Request(error) => f.write_str(error.message()),
        }
    }
}

/// An object's scale at one version.
#[derive(Clone, Debug)]
pub struct Scale {
    /// Has only the object's namespace, name and UID.
    pub meta: Meta,
    /// `spec.replicas`
    pub replicas: i32,
    pub status_replicas: i32,
    /// Of its pods, as text. A custom resource may have none.
    pub selector: String,
    resource_version: String,
    collection: Path,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    metadata: Identity,
    spec: Replicas,
    status: Replicas,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    uid: String,
    resource_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Replicas {
    replicas: i32,
    selector: String,
}

impl Scale {
    pub async fn get<C: Controller>(
        cx: &SyncContext<C>,
        resource: &ApiResource,
        namespace: &Text,
        name: &str,
    ) -> Result<Self, ScaleError> {
        let collection = resource.path();
        let call = cx.get(&collection.clone().namespace(namespace).name(name).subresource("scale"));
        // One flow for all namespaces, so that a hung kind takes only one share of the requests in flight.
        let Reply { metadata, spec, status } = match call.flow(Flow::of(resource)).timeout(READ_TIMEOUT).json().await {
            Err(error) if error.kind() == ErrorKind::UnknownPath => {
                Err(ScaleError::NoSubresource(resource.to_string()))
            }
            reply => reply.map_err(ScaleError::Request),
        }?;
        let (namespace, name, uid) = (namespace.clone(), name.into(), metadata.uid.as_str().into());
        Ok(Self {
            meta: Meta { namespace, name, uid, ..Meta::default() },
            replicas: spec.replicas.max(0),
            status_replicas: status.replicas.max(0),
            selector: status.selector,
            resource_version: metadata.resource_version,
            collection,
        })
    }

    /// Only the object at this version takes the write.
    pub fn update(&self, replicas: i32, action: String) -> Write {
        let (api_version, kind, Meta { namespace, name, .. }) = ("autoscaling/v1", "Scale", &self.meta);
        let metadata = json!({"namespace": &**namespace, "name": name, "resourceVersion": self.resource_version});
        let scale =
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": {"replicas": replicas}});
        let scale = Encoded { api_version, kind, encoding: Encoding::Json, bytes: scale.to_string().into() };
        Write::update(Target::any(self.collection.clone(), &self.meta), scale, action).subresource("scale")
    }
}
