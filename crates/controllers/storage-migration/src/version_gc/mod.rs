//! Removes API servers from StorageVersions once their Leases are gone.
//!
//! The rules are those of `pkg/controller/storageversiongc/gc_controller.go`.

mod prune;

use std::sync::Arc;

use controller::{
    Context, Controller, Index, ObjectKey, Query, Queue, Requeue, Result, Store, SyncContext, Watch, Write,
};
use k8s_openapi::api::apiserverinternal::v1alpha1::StorageVersion;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use model::{DecodeError, Decoded, Encoding, Format, Kind, Meta, Name, Parts, Record, Resource};
use serde_json::json;

pub(crate) use self::prune::ALL_EQUAL;
use self::prune::{Pruned, prune};
use crate::servers::leases::{LEASES, NAMESPACE as LEASE_NAMESPACE, SELECTOR as IDENTITY};

pub(crate) const STORAGE_VERSIONS: Resource =
    Resource { group: "internal.apiserver.k8s.io", version: "v1alpha1", plural: "storageversions" };
const WORKERS: usize = 4;

/// There is one for each resource, so it is kept nearly whole.
#[derive(Debug, PartialEq)]
struct StorageVersionRecord {
    meta: Meta,
    object: StorageVersion,
}

impl StorageVersionRecord {
    fn servers(&self) -> impl Iterator<Item = &str> {
        let entries = self.object.status.storage_versions.iter().flatten();
        entries.map(|entry| entry.api_server_id.as_deref().unwrap_or_default())
    }
}

impl Record for StorageVersionRecord {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(_: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        model::decode_json(bytes, |object: StorageVersion| {
            let metadata = ObjectMeta { generation: object.metadata.generation, ..ObjectMeta::default() };
            Ok(Self { meta: Meta::from(&object.metadata), object: StorageVersion { metadata, ..object } })
        })
    }
}

impl Kind for StorageVersionRecord {
    const RESOURCE: Resource = STORAGE_VERSIONS;
}

struct StorageVersionGc {
    versions: Store<StorageVersionRecord>,
    by_server: Index<Name, StorageVersionRecord>,
    leases: Store<Meta>,
}

pub fn start(context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start(context, WORKERS, |watches| {
        let versions =
            watches.add(Watch::of(Query::of::<StorageVersionRecord>().optional(), Parts::NONE).enqueuing_changes());
        let leases =
            Query::new(LEASES.group, LEASES.version, LEASES.plural).namespace(LEASE_NAMESPACE).labels(IDENTITY);
        let leases = watches.add(Watch::metadata(leases).on_delete(StorageVersionGc::lease_deleted));
        let by_server =
            versions.index(|version: &StorageVersionRecord| Vec::from_iter(version.servers().map(Name::new)));
        StorageVersionGc { versions, by_server, leases }
    })
}

impl Controller for StorageVersionGc {
    type Key = ObjectKey;

    const NAME: &'static str = "storage-version-gc";
    const QUEUE: &'static str = "storage_version_garbage_collector_storageversions";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.versions.all().iter().for_each(|version| queue.add(&version.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let (cached, leases) = cx.state(|state| (state.versions.get("", &key.name), state.leases.clone()));
        let has_departed = |server| leases.get(LEASE_NAMESPACE, server).is_none();
        let Some(cached) = cached.as_ref().filter(|cached| cached.servers().any(has_departed)) else {
            return Ok(Requeue::OnChange);
        };

        // The Leases are read after the object, since a server takes its Lease before it lists itself.
        let Some(Decoded { record, resource_version }) = cx.get_live(cached).await? else {
            return Ok(Requeue::OnChange);
        };
        let leases = cx.list_live(&leases).await?;
        let is_alive = |server: &str| leases.iter().any(|lease| lease.name == server);
        let departed = Vec::from_iter(record.servers().filter(|server| !is_alive(server))).join(", ");
        let action = format!("remove API server {departed} from the StorageVersion");
        let write = match prune(&record.object, is_alive, &Time(cx.now())) {
            // A Lease that was read live could go without our watch ever seeing it.
            Pruned::Untouched => return Ok(Requeue::SOON),
            Pruned::Empty => Write::delete(&*record, action),
            Pruned::Status(status) => {
                let mut patch = json!(status);
                patch["commonEncodingVersion"] = json!(status.common_encoding_version);
                Write::patch_status(&*record, patch, action)
            }
        };
        cx.write(write.at_version(&resource_version)).await?;
        Ok(Requeue::OnChange)
    }
}

impl StorageVersionGc {
    fn lease_deleted(&mut self, queue: &mut Queue<ObjectKey>, lease: &Arc<Meta>) {
        self.by_server.get(&lease.name).iter().for_each(|version| queue.add(&version.meta));
    }
}
