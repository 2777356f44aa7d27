//! The storage version garbage collector: removes API servers from StorageVersions once their Leases are gone.

mod prune;
mod shadowing;

use std::collections::HashSet;

use client::{Client, DeleteOptions, Patch, Path};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use informer::{Context, Event, Query, Store, Subscription, WorkQueue};
use k8s_openapi::api::apiserverinternal::v1alpha1::StorageVersion;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use metrics::{Heartbeat, Readiness};
use model::{DecodeError, Decoded, Encoding, Format, Header, Kind, Meta, Name, Record, Resource, Text};
use serde_json::json;

pub(crate) use self::prune::ALL_EQUAL;
use self::prune::{Pruned, prune};
use crate::servers::leases::{LEASES, NAMESPACE as LEASE_NAMESPACE, SELECTOR as IDENTITY};

pub(crate) const STORAGE_VERSIONS: Resource =
    Resource { group: "internal.apiserver.k8s.io", version: "v1alpha1", plural: "storageversions" };
const CONTROLLER: &str = "storage-version-gc";
const WORKERS: usize = 4;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "version_gc")]
pub struct Options {}

/// The API servers that a StorageVersion lists.
#[derive(Debug, PartialEq)]
struct Roster {
    meta: Meta,
    servers: Vec<Text>,
}

impl Record for Roster {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(_: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        model::decode_json(bytes, |object: StorageVersion| {
            let entries = object.status.storage_versions.iter().flatten();
            let servers = entries.map(|entry| entry.api_server_id.as_deref().unwrap_or_default().into()).collect();
            Ok(Self { meta: Meta::from(&object.metadata), servers })
        })
    }
}

impl Kind for Roster {
    const RESOURCE: Resource = STORAGE_VERSIONS;
}

pub fn start(
    context: &Context,
    _: &Options,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + Send + use<>> {
    let rosters = context.subscribe_to(Query::of::<Roster>().optional());
    let leases = Query::new(LEASES.group, LEASES.version, LEASES.plural).namespace(LEASE_NAMESPACE).labels(IDENTITY);
    let (own, leases, readiness) = (context.clone(), context.subscribe_to(leases), Readiness::new(CONTROLLER));
    Ok(async move {
        if own.is_shadow() {
            shadowing::run(rosters, leases, readiness).await
        } else {
            control(own, rosters, leases, readiness).await
        }
    })
}

async fn control(
    context: Context,
    mut rosters: Subscription<Roster>,
    mut leases: Subscription<Meta>,
    readiness: Readiness,
) -> anyhow::Result<()> {
    let by_server = rosters.store().index(|roster| roster.servers.clone());
    let mut queue = WorkQueue::<Name>::named("storage_version_garbage_collector_storageversions");
    let mut cleaning = FuturesUnordered::new();
    let mut leading = std::pin::pin!(context.leading());
    // Both count the two watches.
    let (mut leads, mut synced, mut caught_up) = (false, 0, 0);
    let heartbeat = Heartbeat::new(CONTROLLER);
    loop {
        tokio::select! {
            () = &mut leading, if !leads => {
                leads = true;
                rosters.store().all().iter().for_each(|roster| queue.add(roster.meta.name.clone()));
                rosters.catch_up(0);
                leases.catch_up(0);
            }
            event = rosters.recv() => match event {
                Event::Added(roster) | Event::Updated { new: roster, .. } if leads => {
                    queue.add(roster.meta.name.clone());
                }
                Event::Deleted(roster) => queue.forget(&roster.meta.name),
                Event::Synced => synced += 1,
                Event::CaughtUp(_) => caught_up += 1,
                _ => {}
            },
            event = leases.recv() => match event {
                Event::Deleted(lease) if leads => {
                    for roster in by_server.get(&Text::from(&*lease.name)) {
                        queue.add(roster.meta.name.clone());
                    }
                }
                Event::Synced => synced += 1,
                Event::CaughtUp(_) => caught_up += 1,
                _ => {}
            },
            name = queue.next(), if caught_up == 2 && queue.held() < WORKERS => {
                if lists_a_stranger(&name, rosters.store(), leases.store()) {
                    let client = context.client();
                    cleaning.push(async move { (clean(client, &name).await, name) });
                } else {
                    queue.succeeded(&name);
                }
            }
            Some((outcome, name)) = cleaning.next() => {
                if let Err(error) = outcome {
                    tracing::warn!(storage_version = %name, "cannot remove departed API servers: {error:#}");
                }
                // Only the watches settle a key. A Lease that was read live could go without our watch ever seeing it.
                queue.failed(&name);
            }
            () = heartbeat.probed() => {}
        }
        readiness.set(synced == 2);
    }
}

fn lists_a_stranger(name: &str, rosters: &Store<Roster>, leases: &Store<Meta>) -> bool {
    let is_stranger = |server: &Text| leases.get(LEASE_NAMESPACE, server).is_none();
    rosters.get("", name).is_some_and(|roster| roster.servers.iter().any(is_stranger))
}

/// Reads the Leases after the object, since a server takes its Lease before it lists itself.
async fn clean(client: &Client, name: &str) -> anyhow::Result<()> {
    let path = Path::of::<Roster>().name(name);
    let object: StorageVersion = match client.get(&path).json().await {
        Err(error) if error.is_not_found() => return Ok(()),
        object => object?,
    };
    let alive = live_servers(client).await?;
    let version = object.metadata.resource_version.as_deref().unwrap_or_default();
    let written = match prune(&object, |server| alive.contains(server), &Time(jiff::Timestamp::now())) {
        Pruned::Untouched => return Ok(()),
        Pruned::Empty => {
            let uid = object.metadata.uid.as_deref().unwrap_or_default();
            client.delete(&path, &DeleteOptions::default().uid(uid).resource_version(version)).discard().await
        }
        Pruned::Status(status) => {
            let mut patch = json!({"metadata": {"resourceVersion": version}, "status": status});
            patch["status"]["commonEncodingVersion"] = json!(status.common_encoding_version);
            client.patch(&path.subresource("status"), Patch::Merge, &patch).discard().await
        }
    };
    match written {
        Ok(()) => tracing::debug!(storage_version = name, "removed departed API servers"),
        Err(error) if error.is_conflict() || error.is_not_found() => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

async fn live_servers(client: &Client) -> anyhow::Result<HashSet<Name>> {
    let call = client.get(&Path::from(LEASES).namespace(LEASE_NAMESPACE)).query("labelSelector", IDENTITY);
    let mut items = call.items(Format::Metadata).await?;
    let mut servers = HashSet::new();
    while let Some(bytes) = items.next().await? {
        servers.insert(Header::decode(items.encoding(), &bytes)?.name);
    }
    Ok(servers)
}
