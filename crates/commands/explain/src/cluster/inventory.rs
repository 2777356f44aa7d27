//! Every object, of whatever kind, that a delete could reach.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use client::{ApiResource, Client, Discovery};
use futures::StreamExt;
use garbage_collector::{API_SERVICES, ApiService, CRDS, ResourceType, is_stateless};
use jiff::Timestamp;
use model::{Meta, Parts, Record, Resource, Shared};
use resource_names::Entry;

use super::dump::Dump;
use super::kinds::Definition;
use super::live::Lister;
use super::objects::Head;
use super::{Objects, Origin, Purpose, Snapshot, Source, release};
use crate::output::Warnings;

const LISTS_AT_ONCE: usize = 16;

pub(crate) struct Inventory {
    /// The resource that the user named.
    pub(crate) named: Shared<ResourceType>,
    /// Its objects have each resource that could be read.
    pub(crate) snapshot: Snapshot,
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
            Origin::Live(client) => Self::list(source, client, typed, warnings).await,
            Origin::Dump(paths) => Self::load(source, paths, typed, warnings),
        }
    }

    async fn list(source: &Source, client: &Client, typed: &str, warnings: &mut Warnings) -> Result<Self> {
        let (lister, discovery) = (Lister::new(client), client.discover().await?);
        let target = resource_names::resolve(typed, &discovery.resources.iter().map(Entry::from).collect::<Vec<_>>())?;
        let named = discovery.versions(&target.group, &target.plural).next().map(resource_type);
        let named = named.ok_or_else(|| anyhow!("the server has no resource {typed:?}"))?;
        let namespace = if named.namespaced { &*source.namespace } else { "" };
        let features = release::features(release::of_server(client).await?, source, Purpose::Deletion, warnings);
        let mut snapshot = Snapshot { features, now: Timestamp::now(), ..Snapshot::default() };
        lister.objects(&mut snapshot, Purpose::Deletion, namespace, warnings).await?;

        let whole: HashSet<_> = snapshot.objects.resources().map(|resource| resource.to_string()).collect();
        let wanted = discovery.preferred().filter(|api| !whole.contains(&api.to_string())).filter(|api| {
            let resource = resource_type(api);
            resource == named || (api.supports(&["list", "delete"]) && !resource.is_ignored())
        });
        let read = async |api: &ApiResource| {
            let (path, mut decoded) = (api.path().namespace(if api.namespaced { namespace } else { "" }), Vec::new());
            lister.list(&path, "", Meta::FORMAT, |encoding, bytes| decoded.push(Meta::decode(encoding, bytes))).await?;
            decoded.into_iter().map(|decoded| Ok(Arc::new(decoded?.record))).collect::<Result<Vec<_>>>()
        };
        let lists = futures::stream::iter(wanted).map(async |api| (resource_type(api), read(api).await));
        let mut unread = unlisted(&snapshot, &discovery)?;
        let objects = &mut snapshot.objects;
        for (resource, outcome) in lists.buffered(LISTS_AT_ONCE).collect::<Vec<_>>().await {
            match outcome {
                Ok(listed) => {
                    objects.define(&resource);
                    listed.into_iter().for_each(|meta| objects.push(&resource, Head::Other(meta), None));
                }
                Err(error) if resource == named => return Err(error),
                Err(_) if unread.iter().any(|known| known.name == resource.to_string()) => {}
                Err(_) => {
                    let only_as_owner = (named.namespaced && !resource.namespaced).then(|| resource.clone());
                    unread.push(Unread { name: resource.to_string(), only_as_owner });
                }
            }
        }
        objects.sort();
        // It may have been read at another version than the preferred one.
        let named = objects.resources().find(|it| it.to_string() == named.to_string()).cloned().unwrap_or(named);
        Ok(Self { named, snapshot, unread })
    }

    fn load(source: &Source, paths: &[PathBuf], typed: &str, warnings: &mut Warnings) -> Result<Self> {
        let dump = Dump::read(source, paths, Purpose::Deletion, warnings)?;
        let target = resource_names::resolve(typed, &Vec::from_iter(dump.definitions().map(Definition::entry)));
        let target = target.map_err(|error| anyhow!(error.to_string().replace("the server", "the dump")))?;
        let named = dump.snapshot.objects.resources().find(|resource| resource.to_string() == target.to_string());
        let named = named.cloned().ok_or_else(|| anyhow!("the dump has no {target}"))?;
        Ok(Self { named, snapshot: dump.snapshot, unread: Vec::new() })
    }
}

/// What may hold objects although discovery does not list it, or else the definitions that would tell.
fn unlisted(Snapshot { objects, unread, .. }: &Snapshot, discovery: &Discovery) -> Result<Vec<Unread>> {
    let listed: HashSet<_> = discovery.preferred().map(ToString::to_string).collect();
    let defined = objects.of(CRDS.group, "CustomResourceDefinition").iter().map(|crd| crd.meta().name.to_string());
    let lacking = [CRDS, API_SERVICES].into_iter().filter(|resource| unread.lacks(resource.plural));
    let lacking = lacking.map(|Resource { group, plural, .. }| format!("{plural}.{group}"));
    let names = defined.filter(|name| !listed.contains(name)).chain(lacking);

    let mut groups = discovery.failed.clone();
    groups.extend(aggregated(objects)?.map(|it| it.group_version).filter(|it| !discovery.group_versions.contains(it)));
    let groups = groups.iter().filter(|(group, _)| !is_stateless(group));
    Ok(groups.map(|(group, version)| format!("{group}/{version}")).chain(names).map(Unread::named).collect())
}

fn aggregated(objects: &Objects) -> Result<impl Iterator<Item = ApiService>> {
    let services = objects.of(API_SERVICES.group, "APIService").iter().map(|it| objects.decode(it, Parts::DEFAULT));
    Ok(services.collect::<Result<Vec<ApiService>>>()?.into_iter().filter(|service| service.is_aggregated))
}

fn resource_type(api: &ApiResource) -> Shared<ResourceType> {
    let ApiResource { group, version, plural, kind, namespaced, .. } = api.clone();
    ResourceType { group, version, plural, kind, namespaced }.into()
}
