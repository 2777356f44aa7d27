//! The binder's metrics, under kube-controller-manager's names.

use std::sync::LazyLock;

use metrics::{Counter, Gauges, counter, gauges};
use model::storage::{Claim, ClaimPhase, PersistentVolume};

use crate::{
    details::{self, Phase},
    gauge::count,
};

const CLAIM_LABELS: [&str; 3] = ["namespace", "storage_class", "volume_attributes_class"];

static BOUND_VOLUMES: LazyLock<Gauges<1>> =
    LazyLock::new(|| gauges("pv_collector_bound_pv_count", "Bound volumes", ["storage_class"]));
static UNBOUND_VOLUMES: LazyLock<Gauges<1>> =
    LazyLock::new(|| gauges("pv_collector_unbound_pv_count", "Volumes in any other phase", ["storage_class"]));
static BOUND_CLAIMS: LazyLock<Gauges<3>> =
    LazyLock::new(|| gauges("pv_collector_bound_pvc_count", "Bound claims", CLAIM_LABELS));
static UNBOUND_CLAIMS: LazyLock<Gauges<3>> =
    LazyLock::new(|| gauges("pv_collector_unbound_pvc_count", "Pending and lost claims", CLAIM_LABELS));
pub(super) static DEFAULTINGS: LazyLock<Counter> =
    LazyLock::new(|| counter("retroactive_storageclass_total", "Attempts to give a waiting claim the default class"));
pub(super) static FAILED_DEFAULTINGS: LazyLock<Counter> =
    LazyLock::new(|| counter("retroactive_storageclass_errors_total", "Failures to give a claim the default class"));

pub fn register_metrics() {
    let _ = (&*BOUND_VOLUMES, &*UNBOUND_VOLUMES, &*BOUND_CLAIMS, &*UNBOUND_CLAIMS, &*DEFAULTINGS, &*FAILED_DEFAULTINGS);
}

pub(super) fn count_volume(volume: &PersistentVolume, change: i64) {
    let family = if details::phase(volume) == Some(Phase::Bound) { &*BOUND_VOLUMES } else { &*UNBOUND_VOLUMES };
    count(family, [&volume.class], change);
}

pub(super) fn count_claim(claim: &Claim, change: i64) {
    let family = if claim.phase == ClaimPhase::Bound { &*BOUND_CLAIMS } else { &*UNBOUND_CLAIMS };
    count(family, [&claim.meta.namespace, &claim.class, &claim.attributes_class], change);
}
