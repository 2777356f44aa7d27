//! Whole pods and nodes, which only extenders need. A pod is fetched when it is asked about. Nodes go out by the
//! hundred, so they are watched.

use std::sync::Arc;

use client::{Client, Path};
use futures::future::try_join_all;
use informer::Store;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use model::{DecodeError, Decoded, Encoding, Format, Meta, Node, Pod, Record, Text};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::pods::{self, LivePod};

#[derive(Debug)]
pub(crate) struct WholeNode {
    meta: Meta,
    pub(super) json: Box<RawValue>,
}

impl PartialEq for WholeNode {
    fn eq(&self, other: &Self) -> bool {
        self.json.get() == other.json.get()
    }
}

impl Record for WholeNode {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(_: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        #[derive(Deserialize)]
        struct Object {
            metadata: ObjectMeta,
        }
        let Object { metadata } = serde_json::from_slice(bytes)?;
        let record = Self { meta: Meta::from(&metadata), json: serde_json::from_slice(bytes)? };
        Ok(Decoded { record, resource_version: metadata.resource_version.unwrap_or_default().into() })
    }
}

pub(super) struct WholeObjects {
    pub(super) client: Client,
    pub(super) nodes: Option<Store<WholeNode>>,
}

impl WholeObjects {
    /// `None` if the pod is gone.
    pub(super) async fn pod(&self, pod: &Pod) -> Result<Option<Box<RawValue>>, String> {
        match self.client.get(&pods::path(pod)).json::<Box<RawValue>>().await {
            Ok(json) => Ok(serde_json::from_str(json.get()).is_ok_and(|live: LivePod| live.is(pod)).then_some(json)),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(format!("cannot read pod {} for an extender: {}", pod.meta, error.message())),
        }
    }

    /// Leaves out those that are gone.
    pub(super) async fn pods(&self, pods: &[Arc<Pod>]) -> Result<Vec<Box<RawValue>>, String> {
        let reads: Vec<_> = pods.iter().map(|pod| self.pod(pod)).collect();
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }

    /// Leaves out those that are gone.
    pub(super) async fn nodes(&self, names: &[Text]) -> Result<Vec<Arc<WholeNode>>, String> {
        let mut nodes = Vec::with_capacity(names.len());
        for name in names {
            if let Some(node) = self.nodes.as_ref().and_then(|store| store.get("", name)) {
                nodes.push(node);
                continue;
            }
            // This watch is behind the engine's.
            match self.client.get(&Path::of::<Node>().name(name)).record().await {
                Ok(Decoded { record, .. }) => nodes.push(Arc::new(record)),
                Err(error) if error.is_not_found() => {}
                Err(error) => return Err(format!("cannot read node {name} for an extender: {}", error.message())),
            }
        }
        Ok(nodes)
    }
}
