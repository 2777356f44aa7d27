//! Publishes the pods that a Service selects as Endpoints, for readers that predate EndpointSlices.
//!
//! The rules are those of `pkg/controller/endpoint/endpoints_controller.go`.

mod capacity;

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use controller::{
    Context, Controller, ErrorKind, Event, ObjectKey, ObjectRef, Queue, Requeue, Result, Store, SyncContext, Watch,
    Write,
};
use hashbrown::HashMap;
use jiff::Timestamp;
use model::{Encoding, Meta, Name, NewMetadata, Parts, Pod, Record, Service};

use crate::recent_writes::{REPAIR_DELAY, RecentWrites};
use crate::records::{Backend, Base, Endpoints, EndpointsContent, Member, Ports, Routing, Subset, edited};
use crate::selection::Selection;

const MANAGED_BY: &str = "endpoints.kubernetes.io/managed-by";
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
/// How long Endpoints that appear without a Service wait for one, as when a backup is restored.
const SERVICE_DELAY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct EndpointsOptions {
    /// How many Services have their Endpoints synced at once
    #[arg(long, value_name = "N", default_value = "5")]
    pub concurrent_endpoint_syncs: NonZeroUsize,
    /// How long a pod's change waits for others before Endpoints are written
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = model::parse_go_duration)]
    pub endpoint_updates_batch_period: Duration,
}

impl EndpointsOptions {
    pub fn start(&self, context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        let batch_period = self.endpoint_updates_batch_period;
        controller::start::<EndpointsController, _>(context, self.concurrent_endpoint_syncs.get(), move |watches| {
            let services = Watch::<EndpointsController, Service>::new(Parts::of::<Routing>())
                .on_change(|state, queue, old, new| state.selection.service_changed(queue, old, new));
            let pods = Watch::<EndpointsController, Pod>::new(Parts::of::<Backend>())
                .only(|pod| Backend::of(pod).is_some())
                .on_change(|state, queue, old, new| state.selection.pod_changed(queue, old, new));
            EndpointsController {
                selection: Selection::new(watches.add(services), &watches.add(pods), batch_period),
                endpoints: watches.add(Watch::new(Parts::NONE).on_change(EndpointsController::endpoints_changed)),
                delay: batch_period.max(REPAIR_DELAY),
                recent: RecentWrites::new(),
            }
        })
    }
}

struct EndpointsController {
    selection: Selection,
    endpoints: Store<Endpoints>,
    delay: Duration,
    recent: RecentWrites<EndpointsContent>,
}

impl Controller for EndpointsController {
    type Key = ObjectKey;

    const NAME: &'static str = "endpoints";
    const QUEUE: &'static str = "endpoint";
    const COMPONENT: &'static str = "endpoint-controller";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.selection.services.all().iter().for_each(|service| queue.add(&service.meta));
        self.endpoints.all().iter().filter(|it| is_ours(it)).for_each(|endpoints| queue.add(endpoints.meta()));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        if let Some(pause) = cx.state(|state| state.recent.pause(key, cx.now())) {
            return Ok(Requeue::After(pause));
        }
        let trigger = cx.state(|state| state.selection.take_trigger(key));
        let service = cx.state(|state| state.selection.services.get(&key.namespace, &key.name));
        let existing = cx.state(|state| state.endpoints.get(&key.namespace, &key.name));
        let existing = existing.as_deref();
        let Some((service, routing)) = service.as_deref().and_then(|it| Some((it, Routing::of(it)?))) else {
            cx.state(|state| state.recent.forget(key));
            return match existing.filter(|existing| service.is_none() && is_ours(existing)) {
                Some(leftover) => delete(cx, leftover).await,
                None => Ok(Requeue::OnChange),
            };
        };

        let backends = cx.state(|state| state.selection.backends(service, routing));
        let content = wanted(&key.name, routing, &backends, existing.map(|existing| &existing.content));
        let was_sent = |it: &Endpoints| cx.state(|state| state.recent.was_sent(key, &it.stored.version, &content));
        let (has_written, version) = match existing {
            Some(existing) if existing.content == content => (false, None),
            Some(existing) if was_sent(existing) => (false, Some(existing.stored.version.clone())),
            _ => (true, write(cx, key, existing, &content, routing.encoding, trigger).await?),
        };
        let sent = Vec::from_iter(version.map(|version| (version, content)));
        cx.state(|state| state.recent.synced(key, cx.now(), has_written, sent));
        Ok(Requeue::OnChange)
    }
}

impl EndpointsController {
    fn endpoints_changed(
        &mut self,
        queue: &mut Queue<ObjectKey>,
        old: Option<&Arc<Endpoints>>,
        new: Option<&Arc<Endpoints>>,
    ) {
        let Some(meta) = new.or(old).map(|endpoints| endpoints.meta()) else { return };
        match (self.selection.services.get(&meta.namespace, &meta.name), new) {
            (Some(service), _) if Routing::of(&service).is_none() => {}
            (Some(_), Some(_)) => queue.add_after(meta, self.delay),
            (Some(_), None) => queue.add(meta),
            (None, Some(new)) if is_ours(new) => queue.add_after(meta, SERVICE_DELAY),
            (None, _) => {}
        }
    }
}

/// The API server deletes a Service's Endpoints with it, whoever wrote them. Only our own writes can outlast that.
fn is_ours(endpoints: &Endpoints) -> bool {
    let manager = endpoints.content.labels.get_str(MANAGED_BY);
    manager.is_some_and(|manager| manager == EndpointsController::COMPONENT) && !endpoints.is_lock()
}

fn wanted(
    service: &str,
    routing: &Routing,
    backends: &[(Arc<Pod>, Ports)],
    existing: Option<&EndpointsContent>,
) -> EndpointsContent {
    let member = |pod: &Pod| {
        let backend = Backend::of(pod).filter(|_| routing.publishes_unready || !pod.meta.deleting)?;
        Some(Member {
            address: backend.address(*routing.families.first()?)?.clone(),
            hostname: backend.hostname_in(service),
            is_ready: routing.publishes_unready || backend.is_ready,
        })
    };
    let mut by_ports: HashMap<&Ports, Vec<Member>> = HashMap::new();
    for (pod, ports) in backends.iter().filter(|(_, ports)| !ports.is_empty() || !routing.has_ports()) {
        by_ports.entry(ports).or_default().extend(member(pod));
    }
    let subsets: Vec<_> = by_ports.into_iter().map(|(ports, members)| Subset::new(ports.clone(), members)).collect();
    let mut subsets = Subset::regroup(&subsets);
    let is_truncated = capacity::truncate(&mut subsets, existing.map_or(&[], |existing| &existing.subsets));
    let annotations = existing.map(|existing| existing.annotations.clone()).unwrap_or_default();
    EndpointsContent {
        labels: edited(&routing.labels, [(MANAGED_BY, Some(EndpointsController::COMPONENT))]),
        annotations: edited(&annotations, [(OVER_CAPACITY, is_truncated.then_some("truncated"))]),
        subsets,
    }
}

/// Returns the new version, or `None` if the namespace is being deleted.
async fn write(
    cx: &SyncContext<EndpointsController>,
    key: &ObjectKey,
    existing: Option<&Endpoints>,
    content: &EndpointsContent,
    encoding: Encoding,
    trigger: Option<Timestamp>,
) -> Result<Option<Name>> {
    let unborn = Meta { namespace: key.namespace.clone(), name: key.name.clone(), ..Meta::default() };
    let (write, reason, failure) = match existing {
        Some(existing) => {
            let count: usize = content.subsets.iter().map(|subset| subset.members.len()).sum();
            let object = content.encode(Base::Stored(&existing.stored), trigger);
            let write = Write::update(existing, object, format!("leave {count} addresses in the Endpoints"));
            (write, "FailedToUpdateEndpoint", "Failed to update endpoint")
        }
        None => {
            let metadata = NewMetadata { name: key.name.to_string(), ..NewMetadata::default() };
            let object = content.encode(Base::New(encoding, metadata), trigger);
            let write = Write::create::<Endpoints>(&unborn, object, "create the Endpoints");
            (write, "FailedToCreateEndpoint", "Failed to create endpoint for service")
        }
    };
    match cx.write_and_read::<Meta>(write, Parts::NONE).await {
        Ok(written) => Ok(Some(written.resource_version)),
        Err(error) if error.is_namespace_terminating() => Ok(None),
        Err(error) => {
            // These only mean that the watch is behind.
            if !matches!(error.kind(), ErrorKind::Conflict | ErrorKind::AlreadyExists) {
                let subject = ObjectRef::new("v1", "Endpoints", existing.map_or(&unborn, Record::meta));
                cx.event(Event::warning(subject, reason, format!("{failure} {key}: {}", error.message())));
            }
            Err(error)
        }
    }
}

async fn delete(cx: &SyncContext<EndpointsController>, leftover: &Endpoints) -> Result<Requeue> {
    let Meta { namespace, name, deleting, .. } = leftover.meta();
    if *deleting {
        return Ok(Requeue::OnChange);
    }
    if cx.get_named::<Service>(namespace, name, Parts::NONE).await?.is_some() {
        return Ok(Requeue::SOON);
    }
    let write = Write::delete(leftover, "delete the Endpoints, whose Service is gone");
    match cx.write(write.at_version(&leftover.stored.version)).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(Requeue::OnChange),
    }
}
