//! The garbage collector: deletes objects whose owners are gone, and completes foreground and orphan deletions.
//!
//! ```text
//! discovery, watches ──▶ GraphBuilder ──▶ Collector ──keys──▶ workqueue ──▶ sync: reads owners, then one Action
//! ```
//!
//! The [`Collector`] holds the owner graph and the rules, and does no I/O.

mod action;
mod builder;
mod catalog;
mod collector;
mod defined;
#[cfg(test)]
mod fixtures;
mod graph;
mod key;
mod ledger;
mod metrics;
mod shadow;
mod source;
mod sync;
#[cfg(test)]
mod tests;
mod viewer;

use std::num::NonZeroUsize;
use std::time::Duration;

pub use self::metrics::register_metrics;
pub use action::{Action, MetadataEdit};
pub use catalog::{Address, ResourceType};
use clap::ArgAction;
use clap::builder::BoolishValueParser;
pub use collector::Collector;
pub use controller::Propagation;
pub use defined::{API_SERVICES, ApiService, CRDS, is_stateless};
pub use graph::{GraphChange, ObjectId};
pub use key::Key;
pub use ledger::{ORPHAN_RECORD, recorded_orphans};
pub use viewer::Viewer;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "garbage-collector")]
pub struct Options {
    /// How many objects of one kind the garbage collector handles at once
    #[arg(long, value_name = "N", default_value = "20")]
    pub concurrent_gc_syncs: NonZeroUsize,

    /// How long an orphan or foreground deletion waits for resources that cannot be read
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_wait)]
    pub gc_orphan_wait: Duration,

    /// Set to false to keep the garbage collector off, whatever --controllers says
    #[arg(
        long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new(),
        num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true",
    )]
    pub enable_garbage_collector: bool,

    /// Shows the graph of the collector that is started with these options.
    #[arg(skip)]
    pub viewer: Viewer,
}

fn parse_wait(text: &str) -> anyhow::Result<Duration> {
    let wait = model::parse_go_duration(text)?;
    anyhow::ensure!(wait >= Duration::from_secs(1), "it must be at least 1s");
    Ok(wait)
}

pub fn start(
    context: &controller::Context,
    options: &Options,
) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    let running = options.enable_garbage_collector.then(|| {
        let (source, state) =
            (source::GraphSource::new(&options.viewer), sync::GarbageCollector::new(context, options));
        controller::start(context, options.concurrent_gc_syncs.get(), |watches| {
            watches.add_source(source);
            state
        })
    });
    async move {
        let Some(running) = running else {
            tracing::info!("the garbage collector is off, because of --enable-garbage-collector=false");
            return std::future::pending().await;
        };
        running.await
    }
}
