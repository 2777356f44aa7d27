//! Marks each ServiceCIDR ready, and keeps a deleted one for as long as a Service's address needs it.
//!
//! The rules are those of `pkg/controller/servicecidrs/servicecidrs_controller.go`.

mod record;

use std::{collections::BTreeSet, net::IpAddr, sync::Arc, time::Duration};

use controller::{
    Context, Controller, Event, Index, ObjectKey, ObjectRef, Query, Queue, Requeue, Result, Store, SyncContext, Watch,
    Write,
};
use jiff::Timestamp;
use model::{Meta, Parts};
use serde_json::json;

use self::record::ServiceCidr;

const WORKERS: usize = 5;
const API_VERSION: &str = "networking.k8s.io/v1";
const FINALIZER: &str = "networking.k8s.io/service-cidr-finalizer";
const OF_SERVICES: &str = "ipaddress.kubernetes.io/managed-by=ipallocator.k8s.io";
/// The time that API servers get to notice a deletion, and stop allocating from the range.
const GRACE: Duration = Duration::from_secs(10);

const READY: [&str; 3] = ["True", "", "Kubernetes Service CIDR is ready"];
const IN_USE: [&str; 3] = [
    "False",
    "Terminating",
    "There are still IPAddresses referencing the ServiceCIDR, please remove them or create a new ServiceCIDR",
];

pub fn start(context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start::<ServiceCidrs, _>(context, WORKERS, |watches| {
        let cidrs = Watch::of(Query::of::<ServiceCidr>().optional(), Parts::NONE).enqueuing_changes();
        let cidrs = watches.add(cidrs.on_change(ServiceCidrs::cidr_changed));
        let addresses = Query::new("networking.k8s.io", "v1", "ipaddresses").labels(OF_SERVICES).optional();
        ServiceCidrs {
            by_deleting: cidrs.index(|cidr: &ServiceCidr| [cidr.meta.deleting]),
            cidrs,
            addresses: watches.add(Watch::metadata(addresses).on_change(ServiceCidrs::address_changed)),
            allocated: BTreeSet::new(),
        }
    })
}

struct ServiceCidrs {
    cidrs: Store<ServiceCidr>,
    by_deleting: Index<bool, ServiceCidr>,
    addresses: Store<Meta>,
    allocated: BTreeSet<IpAddr>,
}

impl Controller for ServiceCidrs {
    type Key = ObjectKey;

    const NAME: &'static str = "service-cidr";
    const QUEUE: &'static str = "ipaddresses";
    const COMPONENT: &'static str = "service-cidr-controller";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.cidrs.all().iter().for_each(|cidr| queue.add(&cidr.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let Some(cidr) = cx.state(|state| state.cidrs.get("", &key.name)) else { return Ok(Requeue::OnChange) };
        if let Some(deleted_at) = cidr.deleted_at {
            return release(cx, &cidr, deleted_at).await;
        }
        if !cidr.meta.has_finalizer(FINALIZER) {
            cx.write(Write::patch(&*cidr, json!({"metadata": {"finalizers": [FINALIZER]}}), "add the finalizer"))
                .await?;
        }
        report(cx, &cidr, READY).await.inspect_err(|_| {
            let subject = ObjectRef::new(API_VERSION, "ServiceCIDR", &cidr.meta);
            let message = "The ServiceCIDR Status can not be set to Ready=True";
            cx.event(Event::warning(subject, "KubernetesServiceCIDRError", message));
        })
    }
}

impl ServiceCidrs {
    /// A new range may take over the addresses of one that is being deleted.
    fn cidr_changed(
        &mut self,
        queue: &mut Queue<ObjectKey>,
        _: Option<&Arc<ServiceCidr>>,
        _: Option<&Arc<ServiceCidr>>,
    ) {
        self.by_deleting.get(&true).iter().for_each(|cidr| queue.add(&cidr.meta));
    }

    fn address_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Meta>>, new: Option<&Arc<Meta>>) {
        let Some(ip) = new.or(old).and_then(|address| address.name.parse().ok()) else { return };
        let is_news = if new.is_some() { self.allocated.insert(ip) } else { self.allocated.remove(&ip) };
        let waiting = self.by_deleting.get(&true);
        waiting.iter().filter(|cidr| is_news && cidr.covers(ip)).for_each(|cidr| queue.add(&cidr.meta));
    }
}

/// Whether an address would be left without a range. Another that is being deleted does not count, or two ranges
/// could each go because of the other.
fn is_needed(cidr: &ServiceCidr, others: &[Arc<ServiceCidr>], allocated: &BTreeSet<IpAddr>) -> bool {
    let mut within = cidr.ranges.iter().flat_map(|range| allocated.range(range.network()..=range.broadcast()));
    within.any(|ip| cidr.covers(*ip) && !others.iter().any(|other| !other.meta.deleting && other.covers(*ip)))
}

async fn release(cx: &SyncContext<ServiceCidrs>, cidr: &ServiceCidr, deleted_at: Timestamp) -> Result<Requeue> {
    if cx.state(|state| is_needed(cidr, &state.by_deleting.get(&false), &state.allocated)) {
        return report(cx, cidr, IN_USE).await;
    }
    if !cidr.meta.has_finalizer(FINALIZER) {
        return Ok(Requeue::OnChange);
    }
    let waited = cx.now().duration_since(deleted_at).try_into().unwrap_or(Duration::ZERO);
    if waited < GRACE {
        return Ok(Requeue::After(GRACE - waited));
    }
    // A watch that is behind would not show the last addresses to be allocated.
    let (addresses, cidrs) = cx.state(|state| (state.addresses.clone(), state.cidrs.clone()));
    let allocated = cx.list_live(&addresses).await?.iter().filter_map(|address| address.name.parse().ok()).collect();
    if is_needed(cidr, &cx.list_live(&cidrs).await?, &allocated) {
        return Ok(Requeue::SOON);
    }
    let patch = json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}});
    cx.write(Write::patch(cidr, patch, "remove the finalizer")).await?;
    Ok(Requeue::OnChange)
}

async fn report(cx: &SyncContext<ServiceCidrs>, cidr: &ServiceCidr, ready: [&str; 3]) -> Result<Requeue> {
    if cidr.ready.as_ref().is_none_or(|current| *current != ready) {
        let ([status, reason, message], now) = (ready, format!("{:.0}", cx.now()));
        let condition =
            json!({"type": "Ready", "status": status, "reason": reason, "message": message, "lastTransitionTime": now});
        let fields = json!({"apiVersion": API_VERSION, "kind": "ServiceCIDR", "status": {"conditions": [condition]}});
        let write = Write::apply(cidr, ServiceCidrs::COMPONENT, fields, format!("set Ready to {status}"));
        cx.write(write.subresource("status")).await?;
    }
    Ok(Requeue::OnChange)
}
