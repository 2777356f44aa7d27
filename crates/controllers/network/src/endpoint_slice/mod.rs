//! Publishes the pods that a Service selects as EndpointSlices.
//!
//! The rules are those of `staging/src/k8s.io/endpointslice/reconciler.go`.

mod hints;
mod metrics;
mod topology;

use std::{sync::Arc, time::Duration};

use clap::value_parser;
use controller::{
    Context, Controller, Event, Index, ObjectKey, ObjectRef, Queue, Requeue, Result, StockController, SyncContext,
    Watch,
};
use hashbrown::HashMap;
use model::{Node, Parts, Pod, Record, Service, Text};

pub use self::metrics::register_metrics;
use self::{hints::Outcome, topology::Topology};
use crate::records::{Backend, Details, Endpoint, EndpointSlice, Family, Ports, Routing, SliceManager};
use crate::selection::Selection;
use crate::slices::{self, Plan, Slices, Template, WritesSlices};

/// Nodes come and go in groups, and each changes every zone's share.
const CAPACITY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct EndpointSliceOptions {
    /// How many Services have their EndpointSlices synced at once, up to 50
    #[arg(long, value_name = "N", default_value = "5", value_parser = value_parser!(u16).range(1..=50))]
    pub concurrent_service_endpoint_syncs: u16,
    /// The most endpoints that are put in one EndpointSlice, up to 1000
    #[arg(long, value_name = "N", default_value = "100", value_parser = value_parser!(u16).range(1..=1000))]
    pub max_endpoints_per_slice: u16,
    /// How long a pod's change waits for others before EndpointSlices are written
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = model::parse_go_duration)]
    pub endpointslice_updates_batch_period: Duration,
}

impl EndpointSliceOptions {
    pub fn start(&self, context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        let (max_endpoints, batch_period) = (self.max_endpoints_per_slice, self.endpointslice_updates_batch_period);
        controller::start::<SliceController, _>(
            context,
            self.concurrent_service_endpoint_syncs.into(),
            move |watches| {
                let services = Watch::<SliceController, Service>::new(Parts::of::<Routing>()).on_change(
                    |state, queue, old, new| {
                        old.into_iter().for_each(|service| metrics::count_service(service, -1));
                        new.into_iter().for_each(|service| metrics::count_service(service, 1));
                        state.selection.service_changed(queue, old, new);
                    },
                );
                let pods = Watch::<SliceController, Pod>::new(Parts::of::<Backend>())
                    .only(|pod| Backend::of(pod).is_some())
                    .on_change(|state, queue, old, new| state.selection.pod_changed(queue, old, new));
                let slices = Watch::<SliceController, EndpointSlice>::new(Parts::NONE)
                    .on_change(|state, queue, old, new| state.slices.changed(queue, old, new));
                let (services, pods, slices) = (watches.add(services), watches.add(pods), watches.add(slices));
                watches.add(Watch::new(Parts::NONE).on_change(SliceController::node_changed));
                SliceController {
                    selection: Selection::new(services, &pods, batch_period),
                    pods_by_node: pods.index(Pod::node),
                    _gauges: metrics::count_slices(slices.clone(), max_endpoints.max(1).into()),
                    slices: Slices::new(slices, SliceManager::Selector, batch_period),
                    topology: Topology::default(),
                    by_capacity: HashMap::new(),
                    max_endpoints: max_endpoints.max(1).into(),
                }
            },
        )
    }
}

struct SliceController {
    selection: Selection,
    pods_by_node: Index<Text, Pod>,
    slices: Slices,
    topology: Topology,
    /// The Services in `Auto` mode, with what was last reported of each family.
    by_capacity: HashMap<ObjectKey, [Option<Outcome>; 2]>,
    max_endpoints: usize,
    _gauges: ::metrics::ScrapeHook,
}

impl Controller for SliceController {
    type Key = ObjectKey;

    const NAME: &'static str = "endpointslice";
    const QUEUE: &'static str = "endpoint_slice";
    const COMPONENT: &'static str = "endpoint-slice-controller";
    /// Each would list a new pod in a slice of its own choice, and then remove it from the other's.
    const STOCK_TWIN: Option<StockController> = Some(StockController {
        names: &["endpointslice-controller", "endpointslice"],
        on_by_default: true,
        event_source: Self::COMPONENT,
    });
    const BACKOFF: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(1000)];

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.selection.services.all().iter().for_each(|service| queue.add(&service.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        if let Some(pause) = cx.state(|state| state.slices.recent.pause(key, cx.now())) {
            return Ok(Requeue::After(pause));
        }
        let trigger = cx.state(|state| state.selection.take_trigger(key));
        let service = cx.state(|state| state.selection.services.get(&key.namespace, &key.name));
        // The garbage collector deletes the slices of a Service that is gone.
        let Some((service, routing)) = service.as_deref().and_then(|it| Some((it, Routing::of(it)?))) else {
            cx.state(|state| state.forget(key));
            return Ok(Requeue::OnChange);
        };
        let (plan, events) = cx.state(|state| state.plan(key, service, routing));
        metrics::count_changes(&plan);
        let written = slices::write(cx, &service.meta, routing.encoding, plan, trigger).await;
        events.into_iter().for_each(|event| cx.event(event));
        if let Some(error) = written.as_ref().err().filter(|error| !error.is_conflict() && !error.is_not_found()) {
            cx.event(failure(service, error.message()));
        }
        written.map(|()| Requeue::OnChange)
    }
}

impl WritesSlices for SliceController {
    const OWNER: &'static str = "Service";

    fn slices(&mut self) -> &mut Slices {
        &mut self.slices
    }
}

impl SliceController {
    fn node_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Node>>, new: Option<&Arc<Node>>) {
        let altered = self.topology.node_changed(old.map(Arc::as_ref), new.map(Arc::as_ref));
        if let Some(node) = new.or(old).filter(|_| altered.placement && queue.is_active()) {
            let pods = self.pods_by_node.get(&node.name);
            let backends = pods.iter().filter(|pod| Backend::of(pod).is_some());
            backends.flat_map(|pod| self.selection.services_of(pod)).for_each(|key| queue.add(key));
        }
        if altered.capacity {
            self.by_capacity.keys().for_each(|key| queue.add_after(key.clone(), CAPACITY_DELAY));
        }
    }

    fn forget(&mut self, key: &ObjectKey) {
        self.by_capacity.remove(key);
        self.slices.recent.forget(key);
    }

    fn plan(&mut self, key: &ObjectKey, service: &Service, routing: &Routing) -> (Plan, Vec<Event>) {
        let (mut backends, mut events) = (self.selection.backends(service, routing), Vec::new());
        // If a pod's node has only not been seen yet, its arrival brings the pod back.
        let skipped =
            backends.extract_if(.., |(pod, _)| !routing.lists(pod, |node| self.topology.zone(node).is_some()));
        if let Some((pod, _)) = skipped.min_by(|a, b| a.0.meta.name.cmp(&b.0.meta.name)) {
            let (name, node) = (&pod.meta.name, pod.node_name.as_deref().unwrap_or_default());
            events.push(failure(service, &format!("skipping Pod {name} for Service {key}: Node {node} Not Found")));
        }

        let template = Template {
            labels: SliceManager::Selector.labels(&key.name, &routing.labels),
            annotations: None,
            max_endpoints: self.max_endpoints,
            has_placeholder: true,
            is_owned: &|slice| slice.meta().owners.iter().any(|owner| owner.uid == service.meta.uid),
        };
        let (mut plan, mut outcomes) = (self.slices.plan(key), [None, None]);
        let reported = self.by_capacity.remove(key).unwrap_or_default();
        for &family in routing.families {
            let wanted = self.endpoints(&backends, key, routing, family);
            let outcome = hints::set(plan.pack(&template, family, wanted), routing.distribution, &self.topology);
            events.extend(hints_event(service, family, &reported[family as usize], &outcome));
            outcomes[family as usize] = outcome;
        }
        if outcomes.iter().any(Option::is_some) {
            self.by_capacity.insert(key.clone(), outcomes);
        }
        (plan, events)
    }

    fn endpoints(
        &self,
        backends: &[(Arc<Pod>, Ports)],
        service: &ObjectKey,
        routing: &Routing,
        family: Family,
    ) -> Vec<(Ports, Endpoint)> {
        let endpoint = |pod: &Pod| {
            let backend = Backend::of(pod)?;
            let details = Details {
                hostname: backend.hostname_in(&service.name),
                zone: pod.node_name.as_ref().and_then(|node| self.topology.zone(node)?.clone()),
                hints: None,
                ready: Some(routing.is_ready(pod, backend)),
                serving: Some(backend.is_ready),
                terminating: Some(pod.meta.deleting),
            };
            Some(Endpoint { address: backend.address(family)?.clone(), details: details.into() })
        };
        backends.iter().filter_map(|(pod, ports)| Some((ports.clone(), endpoint(pod)?))).collect()
    }
}

fn subject(service: &Service) -> ObjectRef {
    ObjectRef::new("v1", "Service", &service.meta)
}

fn failure(service: &Service, cause: &str) -> Event {
    let message = format!("Error updating Endpoint Slices for Service {}: {cause}", service.meta);
    Event::warning(subject(service), "FailedToUpdateEndpointSlices", message)
}

fn hints_event(service: &Service, family: Family, before: &Option<Outcome>, now: &Option<Outcome>) -> Option<Event> {
    let message = |text: &str| format!("{text}, addressType: {}", family.name());
    let disabled = |text: &str| Some(Event::warning(subject(service), "TopologyAwareHintsDisabled", message(text)));
    match (before, now) {
        _ if before == now => None,
        (_, Some(Ok(()))) => {
            let message = message("Topology Aware Hints has been enabled");
            Some(Event::normal(subject(service), "TopologyAwareHintsEnabled", message))
        }
        (_, Some(Err(reason))) => disabled(reason),
        (Some(Ok(())), None) => disabled("Topology Aware Hints has been disabled"),
        (_, None) => None,
    }
}
