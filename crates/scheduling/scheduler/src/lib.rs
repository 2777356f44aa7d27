//! The scheduler: it feeds the `placement` engine from the cluster, and carries out what the engine decides.
//!
//! ```text
//! inputs ──changes──▶ executor ──actions──▶ in_flight ──▶ bind, evict, status, extenders, volumes, devices
//!                        ▲                      │
//!                        └───────results────────┘
//! ```
//!
//! The executor owns the engine. Nothing here chooses a node, a victim or the words of a refusal.

mod bind;
mod config;
mod devices;
mod evict;
mod executor;
mod extenders;
mod foreign;
mod in_flight;
mod inputs;
mod metrics;
mod pods;
mod shadowing;
mod status;
mod volumes;

use features::Features;
use informer::Context;
use placement::Engine;

pub use crate::config::{ClientConnection, Configuration, LeaderElection, Options};
use crate::executor::Executor;
use crate::extenders::Extenders;
use crate::in_flight::InFlight;
use crate::inputs::Inputs;
use crate::metrics::METRICS;

const CONTROLLER: &str = "scheduler";

pub fn register_metrics() {
    std::sync::LazyLock::force(&METRICS);
}

/// Opens the scheduler's watches. The future places pods, and ends only if it fails.
pub fn start(
    context: &Context,
    configuration: &Configuration,
    features: Features,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + Send + use<>> {
    let config = configuration.engine_for(features);
    let (mut inputs, pods) = Inputs::start(context, &config);
    let (seed, mut extenders) = (fastrand::u64(..), configuration.extenders());
    METRICS.start_at_zero(&config);
    let engine = if context.is_shadow() { Engine::rehearsing(config, seed) } else { Engine::new(config, seed) };
    if context.is_shadow() && !std::mem::take(&mut extenders).is_empty() {
        tracing::warn!("a shadow calls no extender, so it may disagree about the pods that they judge");
    }
    let whole_nodes = extenders::need_whole_nodes(extenders).then(|| inputs.watch_whole_nodes());
    if extenders::can_refuse_pods(extenders) {
        inputs.watch_pod_revisions();
        if whole_nodes.is_none() {
            inputs.watch_node_revisions();
        }
    }
    let extenders = Extenders::new(extenders, context.client().clone(), pods, whole_nodes)?;
    Ok(Executor::new(context, engine, inputs, InFlight::new(context, extenders)).run())
}
