//! Whole objects by kind and name, for the answers that read more of a few of them than a record holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use garbage_collector::ResourceType;
use model::{Meta, Name, NewOwnerRef, Parts, Pod, Record, Shared};
use serde_json::{Value, json};

use super::blocks::{Blocks, Extent};
use crate::documents::decode;

#[derive(Default)]
pub(crate) struct Objects {
    /// By group and kind.
    kinds: BTreeMap<(Name, Name), (Shared<ResourceType>, Vec<Stored>)>,
    pub(super) blocks: Blocks,
}

#[derive(Clone)]
pub(crate) struct Stored {
    resource: Shared<ResourceType>,
    head: Head,
    /// `None` if only its metadata was read.
    json: Option<Extent>,
}

/// What is known of an object without unpacking it.
#[derive(Clone)]
pub(super) enum Head {
    Pod(Arc<Pod>),
    Other(Arc<Meta>),
}

impl Stored {
    pub(crate) fn resource(&self) -> &Shared<ResourceType> {
        &self.resource
    }

    pub(crate) fn meta(&self) -> &Meta {
        match &self.head {
            Head::Pod(pod) => &pod.meta,
            Head::Other(meta) => meta,
        }
    }

    /// With its default parts.
    pub(crate) fn pod(&self) -> Option<&Arc<Pod>> {
        if let Head::Pod(pod) = &self.head { Some(pod) } else { None }
    }
}

fn key(resource: &ResourceType) -> (Name, Name) {
    (resource.group.as_str().into(), resource.kind.as_str().into())
}

impl Objects {
    /// Every kind that was read.
    pub(crate) fn resources(&self) -> impl Iterator<Item = &Shared<ResourceType>> {
        self.kinds.values().map(|(resource, _)| resource)
    }

    /// In order of namespace and name.
    pub(crate) fn of(&self, group: &str, kind: &str) -> &[Stored] {
        self.kinds.get(&(group.into(), kind.into())).map_or(&[], |(_, all)| all)
    }

    pub(crate) fn in_namespace(&self, group: &str, kind: &str, namespace: &str) -> &[Stored] {
        let all = self.of(group, kind);
        let all = &all[all.partition_point(|it| it.meta().namespace.as_str() < namespace)..];
        &all[..all.partition_point(|it| it.meta().namespace == namespace)]
    }

    pub(crate) fn get(&self, group: &str, kind: &str, namespace: &str, name: &str) -> Option<&Stored> {
        let all = self.in_namespace(group, kind, namespace);
        all.get(all.binary_search_by(|it| it.meta().name.as_str().cmp(name)).ok()?)
    }

    pub(crate) fn json(&self, stored: &Stored) -> Value {
        let whole = stored.json.and_then(|extent| serde_json::from_slice(&self.blocks.get(extent)).ok());
        let mut object = whole.unwrap_or_else(|| json!({"metadata": metadata(stored.meta())}));
        object["apiVersion"] = stored.resource.api_version().into();
        object["kind"] = stored.resource.kind.as_str().into();
        object
    }

    /// As [`Self::json`], but it may lack its `apiVersion` and `kind`.
    pub(crate) fn text(&self, stored: &Stored) -> Vec<u8> {
        stored.json.map_or_else(|| self.json(stored).to_string().into_bytes(), |it| self.blocks.get(it))
    }

    pub(crate) fn decode<R: Record>(&self, stored: &Stored, parts: Parts) -> Result<R> {
        let decoded = decode(&self.text(stored), |encoding, bytes| R::decode_for(encoding, bytes, parts));
        Ok(decoded.with_context(|| format!("{} {}", stored.resource.kind, stored.meta()))?.record)
    }

    /// Notes that a kind was read, or corrects its names.
    pub(super) fn define(&mut self, resource: &Shared<ResourceType>) {
        let (known, all) = self.kinds.entry(key(resource)).or_insert_with(|| (resource.clone(), Vec::new()));
        *known = resource.clone();
        all.iter_mut().for_each(|stored| stored.resource = resource.clone());
    }

    pub(super) fn forget(&mut self, resource: &ResourceType) {
        self.kinds.remove(&key(resource));
    }

    pub(super) fn push(&mut self, resource: &Shared<ResourceType>, head: Head, json: Option<Extent>) {
        let stored = Stored { resource: resource.clone(), head, json };
        self.kinds.entry(key(resource)).or_insert_with(|| (resource.clone(), Vec::new())).1.push(stored);
    }

    /// Must follow the last push.
    pub(super) fn sort(&mut self) {
        fn name(stored: &Stored) -> (&str, &str) {
            (&stored.meta().namespace, &stored.meta().name)
        }
        for (_, all) in self.kinds.values_mut() {
            all.sort_unstable_by(|a, b| name(a).cmp(&name(b)));
            all.shrink_to_fit();
        }
    }
}

fn metadata(meta: &Meta) -> Value {
    let owners = Vec::from_iter(meta.owners.iter().map(NewOwnerRef::from));
    let mut metadata =
        json!({"name": meta.name, "uid": meta.uid, "ownerReferences": owners, "finalizers": *meta.finalizers});
    if !meta.namespace.is_empty() {
        metadata["namespace"] = meta.namespace.as_str().into();
    }
    if meta.deleting {
        // A record does not say since when.
        metadata["deletionTimestamp"] = "1970-01-01T00:00:01Z".into();
    }
    metadata
}
