//! The controller's metrics, under kube-controller-manager's names.

use std::sync::LazyLock;

use controller::Store;
use hashbrown::HashMap;
use metrics::{Gauge, Gauges, Histogram, ScrapeHook, exponential_buckets, gauge, gauges, histogram};
use model::Service;

use crate::records::{EndpointSlice, Routing, SliceManager};
use crate::slices::Plan;

struct Metrics {
    added: Histogram,
    removed: Histogram,
    endpoints: Gauge,
    slices: Gauge,
    fewest_slices: Gauge,
    services: Gauges<1>,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let per_sync = |name, help| histogram(name, help, exponential_buckets(2.0, 2.0, 15));
    Metrics {
        added: per_sync("endpoint_slice_controller_endpoints_added_per_sync", "Endpoints that a sync adds"),
        removed: per_sync("endpoint_slice_controller_endpoints_removed_per_sync", "Endpoints that a sync removes"),
        endpoints: gauge("endpoint_slice_controller_endpoints_desired", "Endpoints in the slices of selectors"),
        slices: gauge("endpoint_slice_controller_num_endpoint_slices", "EndpointSlices of selectors"),
        fewest_slices: gauge("endpoint_slice_controller_desired_endpoint_slices", "The fewest slices that would do"),
        services: gauges(
            "endpoint_slice_controller_services_count_by_traffic_distribution",
            "Services whose hints follow their trafficDistribution",
            ["traffic_distribution"],
        ),
    }
});

pub fn register_metrics() {
    LazyLock::force(&METRICS);
}

pub(super) fn count_changes(plan: &Plan) {
    METRICS.added.observe(plan.added as f64);
    METRICS.removed.observe(plan.removed() as f64);
}

pub(super) fn count_service(service: &Service, change: i64) {
    if let Some(name) = Routing::of(service).and_then(|routing| routing.distribution.name()) {
        METRICS.services.with([name]).inc_by(change);
    }
}

/// The slices are counted for each scrape, so that nothing is kept for each Service.
pub(super) fn count_slices(slices: Store<EndpointSlice>, max_endpoints: usize) -> ScrapeHook {
    ScrapeHook::new(move || {
        let (all, mut count, mut by_service) = (slices.all(), 0, HashMap::<_, HashMap<_, usize>>::new());
        for slice in &all {
            let Some(service) = slice.service(SliceManager::Selector) else { continue };
            let kind = (service, slice.content.family.map(|family| family.name()));
            *by_service.entry(kind).or_default().entry(&slice.content.ports).or_default() +=
                slice.content.endpoints.len();
            count += 1;
        }
        let fewest =
            |by_ports: &HashMap<_, usize>| by_ports.values().map(|it| it.div_ceil(max_endpoints)).sum::<usize>();
        METRICS.slices.set(count);
        METRICS.endpoints.set(by_service.values().flat_map(HashMap::values).sum::<usize>() as i64);
        // A Service without endpoints has a placeholder.
        METRICS.fewest_slices.set(by_service.values().map(|it| fewest(it).max(1)).sum::<usize>() as i64);
    })
}
