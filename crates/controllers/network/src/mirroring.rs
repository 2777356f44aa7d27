//! Copies the hand-written Endpoints of a Service without a selector into EndpointSlices, which kube-proxy reads.
//!
//! The rules are those of `pkg/controller/endpointslicemirroring/reconciler.go`.

use std::{sync::Arc, time::Duration};

use clap::value_parser;
use controller::{
    Context, Controller, Event, ObjectKey, ObjectRef, Queue, Requeue, Result, StockController, Store, SyncContext,
    Watch,
};
use model::{OwnerRef, Parts, Record, Selector, Service, Shared};

use crate::records::{
    Address, Details, Endpoint, EndpointSlice, Endpoints, Family, Member, Ports, SliceManager, Subset, canonical_ip,
    edited,
};
use crate::slices::{self, Plan, Slices, Template, WritesSlices};

const SKIP_MIRROR: &str = "endpointslice.kubernetes.io/skip-mirror";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct MirroringOptions {
    /// How many Endpoints are mirrored at once, up to 50
    #[arg(long, value_name = "N", default_value = "5", value_parser = value_parser!(u16).range(1..=50))]
    pub mirroring_concurrent_service_endpoint_syncs: u16,
    /// The most addresses of one subset that are mirrored, up to 1000
    #[arg(long, value_name = "N", default_value = "1000", value_parser = value_parser!(u16).range(1..=1000))]
    pub mirroring_max_endpoints_per_subset: u16,
    /// How long another's change to a mirrored EndpointSlice stands before it is undone, if longer than a second
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = model::parse_go_duration)]
    pub mirroring_endpointslice_updates_batch_period: Duration,
}

impl MirroringOptions {
    pub fn start(&self, context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        let workers = self.mirroring_concurrent_service_endpoint_syncs.into();
        let max_per_subset = self.mirroring_max_endpoints_per_subset.max(1).into();
        let batch_period = self.mirroring_endpointslice_updates_batch_period;
        controller::start::<Mirroring, _>(context, workers, move |watches| {
            let slices = Watch::<Mirroring, EndpointSlice>::new(Parts::NONE)
                .on_change(|state, queue, old, new| state.slices.changed(queue, old, new));
            Mirroring {
                services: watches.add(Watch::new(Parts::NONE).on_change(Mirroring::service_changed)),
                endpoints: watches.add(Watch::new(Parts::NONE).on_change(Mirroring::endpoints_changed)),
                slices: Slices::new(watches.add(slices), SliceManager::Mirroring, batch_period),
                max_per_subset,
            }
        })
    }
}

struct Mirroring {
    services: Store<Service>,
    endpoints: Store<Endpoints>,
    slices: Slices,
    max_per_subset: usize,
}

impl Controller for Mirroring {
    type Key = ObjectKey;

    const NAME: &'static str = "endpointslice-mirroring";
    const QUEUE: &'static str = "endpoint_slice_mirroring";
    const COMPONENT: &'static str = "endpoint-slice-mirroring-controller";
    /// Each would make a slice, and then each might delete the other's as the duplicate.
    const STOCK_TWIN: Option<StockController> = Some(StockController {
        names: &["endpointslice-mirroring-controller", "endpointslicemirroring"],
        on_by_default: true,
        event_source: Self::COMPONENT,
    });
    const BACKOFF: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(100)];

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.services.all().iter().filter(|it| lacks_selector(it)).for_each(|service| queue.add(&service.meta));
        self.slices.services().into_iter().for_each(|key| queue.add(key));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        if let Some(pause) = cx.state(|state| state.slices.recent.pause(key, cx.now())) {
            return Ok(Requeue::After(pause));
        }
        let (mut plan, source, max) =
            cx.state(|state| (state.slices.plan(key), state.source(key), state.max_per_subset));
        match source {
            Some(source) => {
                mirror(&source, max, &mut plan).into_iter().for_each(|event| cx.event(event));
                slices::write(cx, source.meta(), source.stored.encoding, plan, None).await?;
            }
            None => {
                cx.state(|state| state.slices.recent.forget(key));
                slices::delete(cx, plan).await?;
            }
        }
        Ok(Requeue::OnChange)
    }
}

impl WritesSlices for Mirroring {
    const OWNER: &'static str = "Endpoints";

    fn slices(&mut self) -> &mut Slices {
        &mut self.slices
    }
}

fn lacks_selector(service: &Service) -> bool {
    *service.selector == Selector::Nothing
}

impl Mirroring {
    fn service_changed(
        &mut self,
        queue: &mut Queue<ObjectKey>,
        old: Option<&Arc<Service>>,
        new: Option<&Arc<Service>>,
    ) {
        if let Some(service) = old.into_iter().chain(new).find(|service| lacks_selector(service)) {
            queue.add(&service.meta);
        }
    }

    fn endpoints_changed(
        &mut self,
        queue: &mut Queue<ObjectKey>,
        old: Option<&Arc<Endpoints>>,
        new: Option<&Arc<Endpoints>>,
    ) {
        let key = new.or(old).map(|endpoints| ObjectKey::from(endpoints.meta()));
        key.filter(|key| self.has_service(key)).into_iter().for_each(|key| queue.add(key));
    }

    fn has_service(&self, key: &ObjectKey) -> bool {
        self.services.get(&key.namespace, &key.name).is_some_and(|service| lacks_selector(&service))
    }

    /// The Endpoints, if they are to be mirrored.
    fn source(&self, key: &ObjectKey) -> Option<Arc<Endpoints>> {
        let endpoints = self.endpoints.get(&key.namespace, &key.name)?;
        let is_skipped = endpoints.content.labels.get_str(SKIP_MIRROR).is_some_and(|skip| skip == "true");
        (self.has_service(key) && !is_skipped && !endpoints.is_lock()).then_some(endpoints)
    }
}

/// Adds the slices of `source` to the plan. The events say what was left out.
fn mirror(source: &Endpoints, max_per_subset: usize, plan: &mut Plan) -> Vec<Event> {
    let (mut wanted, mut invalid, mut skipped): ([Vec<(Ports, Endpoint)>; 2], _, _) = (Default::default(), 0, 0);
    for Subset { ports, mut members } in Subset::regroup(&source.content.subsets) {
        members.sort_by_key(|member| !member.is_ready);
        let valid: Vec<_> = members.iter().filter_map(endpoint).collect();
        invalid += members.len() - valid.len();
        skipped += members.len() - valid.len().min(max_per_subset);
        for endpoint in valid.into_iter().take(max_per_subset) {
            wanted[Family::of(&endpoint.address.ip) as usize].push((ports.clone(), endpoint));
        }
    }

    let meta = source.meta();
    let is_earlier = |owner: &OwnerRef| owner.kind == Mirroring::OWNER && owner.uid != meta.uid;
    let template = Template {
        labels: SliceManager::Mirroring.labels(&meta.name, &source.content.labels),
        annotations: Some(edited(&source.content.annotations, [(LAST_APPLIED, None)])),
        max_endpoints: max_per_subset,
        has_placeholder: false,
        is_owned: &|slice| !slice.meta().owners.iter().any(is_earlier),
    };
    for (family, wanted) in Family::BOTH.into_iter().zip(wanted) {
        plan.pack(&template, family, wanted);
    }

    let warn = |reason, message: String| Event::warning(ObjectRef::new("v1", Mirroring::OWNER, meta), reason, message);
    let mut events = Vec::new();
    if invalid > 0 {
        let message = format!("Skipped {invalid} invalid IP addresses when mirroring to EndpointSlices");
        events.push(warn("InvalidIPAddress", message));
    }
    if skipped > invalid {
        let limit =
            format!("A max of {max_per_subset} addresses can be mirrored to EndpointSlices per Endpoints subset");
        events.push(warn("TooManyAddressesToMirror", format!("{limit}. {skipped} addresses were skipped")));
    }
    events
}

fn endpoint(member: &Member) -> Option<Endpoint> {
    Some(Endpoint {
        address: Shared::new(Address { ip: canonical_ip(&member.address.ip)?, ..Address::clone(&member.address) }),
        details: Details { hostname: member.hostname.clone(), ready: Some(member.is_ready), ..Details::default() }
            .into(),
    })
}
