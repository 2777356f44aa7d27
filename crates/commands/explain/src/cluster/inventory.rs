//! The metadata of every object, of whatever kind.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use client::{ApiResource, Client, Discovery, Path};
use futures::StreamExt;
use garbage_collector::{API_SERVICES, ApiService, CRDS, ResourceType, is_stateless};
use indicatif::ProgressBar;
use model::{Meta, Record, Resource, Shared};
use resource_names::Entry;

use super::{Origin, Source, list, live_progress, read_dump};
use crate::documents::{decode, kind_of};
use crate::output::Warnings;

const LISTS_AT_ONCE: usize = 16;

/// A dump has no discovery to give these.
const SHORT_NAMES: [(&str, &str); 17] = [
    ("ConfigMap", "cm"),
    ("CronJob", "cj"),
    ("CustomResourceDefinition", "crd"),
    ("DaemonSet", "ds"),
    ("Deployment", "deploy"),
    ("HorizontalPodAutoscaler", "hpa"),
    ("Ingress", "ing"),
    ("Namespace", "ns"),
    ("Node", "no"),
    ("PersistentVolume", "pv"),
    ("PersistentVolumeClaim", "pvc"),
    ("Pod", "po"),
    ("ReplicaSet", "rs"),
    ("ReplicationController", "rc"),
    ("Service", "svc"),
    ("ServiceAccount", "sa"),
    ("StatefulSet", "sts"),
];

pub(crate) struct Inventory {
    /// The resource that the user named.
    pub(crate) named: Shared<ResourceType>,
    /// Each resource that could be read, with its objects.
    pub(crate) objects: HashMap<Shared<ResourceType>, Vec<Arc<Meta>>>,
    pub(crate) unread: Vec<Unread>,
}

/// A resource, or a version of a group, that could not be read.
pub(crate) struct Unread {
    pub(crate) name: String,
    /// Set for a resource that can hold no dependent of the named one, but can still keep one alive.
    pub(crate) only_as_owner: Option<Shared<ResourceType>>,
}

impl Unread {
    fn named(name: String) -> Self {
        Self { name, only_as_owner: None }
    }
}

impl Inventory {
    /// Reads all that an object of the resource `typed` could own, and that could own the same things.
    pub(crate) async fn read(source: &Source, typed: &str, warnings: &mut Warnings) -> Result<Self> {
        match &source.origin {
            Origin::Live(client) => Self::list(client, typed, &source.namespace).await,
            Origin::Dump(files) => Self::load(files, typed, warnings),
        }
    }

    async fn list(client: &Client, typed: &str, namespace: &str) -> Result<Self> {
        let (progress, discovery) = (live_progress(), client.discover().await?);
        let target = resource_names::resolve(typed, &discovery.resources.iter().map(Entry::from).collect::<Vec<_>>())?;
        let named = discovery.versions(&target.group, &target.plural).next().map(resource_type);
        let named = named.ok_or_else(|| anyhow!("the server has no resource {typed:?}"))?;
        let wanted = discovery.preferred().filter(|api| {
            let resource = resource_type(api);
            resource == named || (api.supports(&["list", "delete"]) && !resource.is_ignored())
        });
        let read = async |api: &ApiResource| {
            let path = api.path().namespace(if api.namespaced && named.namespaced { namespace } else { "" });
            records::<Meta>(client, &path, &progress).await
        };
        let lists = futures::stream::iter(wanted).map(async |api| (resource_type(api), read(api).await));
        let mut unread = unlisted(client, &discovery, &progress).await;
        let mut objects = HashMap::new();
        for (resource, outcome) in lists.buffered(LISTS_AT_ONCE).collect::<Vec<_>>().await {
            match outcome {
                Ok(listed) => _ = objects.insert(resource, listed),
                Err(error) if resource == named => return Err(error),
                Err(_) if unread.iter().any(|known| known.name == resource.to_string()) => {}
                Err(_) => {
                    let only_as_owner = (named.namespaced && !resource.namespaced).then(|| resource.clone());
                    unread.push(Unread { name: resource.to_string(), only_as_owner });
                }
            }
        }
        Ok(Self { named, objects, unread })
    }

    fn load(files: &[std::path::PathBuf], typed: &str, warnings: &mut Warnings) -> Result<Self> {
        let mut by_kind = HashMap::<_, (Shared<ResourceType>, Vec<_>)>::new();
        read_dump(files, warnings, |object| {
            let (group, kind) = kind_of(object);
            let meta = decode(&serde_json::json!({"metadata": object["metadata"]}), Meta::decode)?.record;
            let (_, objects) = by_kind.entry((group.to_owned(), kind.to_owned())).or_insert_with(|| {
                let version = object["apiVersion"].as_str().and_then(|v| v.rsplit('/').next()).unwrap_or_default();
                let plural =
                    kube::core::ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk(group, version, kind)).plural;
                let (group, version, kind, namespaced) =
                    (group.into(), version.into(), kind.into(), !meta.namespace.is_empty());
                (ResourceType { group, version, plural: plural.into(), kind, namespaced }.into(), Vec::new())
            });
            objects.push(Arc::new(meta));
            Ok(())
        })?;
        let mut objects: HashMap<_, _> = by_kind.into_values().collect();
        objects.retain(|resource, _| !resource.is_ignored());
        let entries: Vec<_> = objects.keys().map(|resource| entry(resource)).collect();
        let target = resource_names::resolve(typed, &entries);
        let target = target.map_err(|error| anyhow!(error.to_string().replace("the server", "the dump")))?;
        let named =
            objects.keys().find(|resource| *resource.group == *target.group && *resource.plural == *target.plural);
        let named = named.cloned().ok_or_else(|| anyhow!("the dump has no resource {typed:?}"))?;
        Ok(Self { named, objects, unread: Vec::new() })
    }
}

async fn records<R: Record>(client: &Client, path: &Path, progress: &ProgressBar) -> Result<Vec<Arc<R>>> {
    let mut decoded = Vec::new();
    list(client, path, R::FORMAT, progress, |encoding, bytes| decoded.push(R::decode(encoding, bytes))).await?;
    decoded.into_iter().map(|decoded| Ok(Arc::new(decoded?.record))).collect()
}

/// What may hold objects although discovery does not list it, or else the definitions that would tell.
async fn unlisted(client: &Client, discovery: &Discovery, progress: &ProgressBar) -> Vec<Unread> {
    let path = |resource: Resource| Path::new(resource.group, resource.version, resource.plural);
    let name = |resource: Resource| format!("{}.{}", resource.plural, resource.group);
    let (mut names, mut groups) = (Vec::new(), discovery.failed.clone());
    match records::<Meta>(client, &path(CRDS), progress).await {
        Ok(crds) => {
            let listed: HashSet<_> = discovery.preferred().map(ToString::to_string).collect();
            names.extend(crds.iter().map(|crd| crd.name.to_string()).filter(|name| !listed.contains(name)));
        }
        Err(_) => names.push(name(CRDS)),
    }
    match records::<ApiService>(client, &path(API_SERVICES), progress).await {
        Ok(services) => {
            let aggregated = services.iter().filter(|it| it.is_aggregated).map(|it| it.group_version.clone());
            groups.extend(aggregated.filter(|api| !discovery.group_versions.contains(api)));
        }
        Err(_) => names.push(name(API_SERVICES)),
    }
    let groups = groups.iter().filter(|(group, _)| !is_stateless(group));
    groups.map(|(group, version)| format!("{group}/{version}")).chain(names).map(Unread::named).collect()
}

fn resource_type(api: &ApiResource) -> Shared<ResourceType> {
    let ApiResource { group, version, plural, kind, namespaced, .. } = api.clone();
    ResourceType { group, version, plural, kind, namespaced }.into()
}

fn entry(resource: &ResourceType) -> Entry {
    let short_names = SHORT_NAMES.iter().filter(|(kind, _)| resource.kind == *kind).map(|(_, short)| short.to_string());
    Entry {
        group: resource.group.to_string(),
        version: resource.version.to_string(),
        plural: resource.plural.to_string(),
        singulars: [String::new(), resource.kind.to_string()],
        short_names: short_names.collect(),
    }
}
