//! The garbage collector: deletes objects whose owners are gone, and completes foreground and orphan deletions.
//!
//! ```text
//! GraphBuilder ──Change──▶ Graph ──id───▶ Task ──Request──▶ executor ──▶ API server
//!                                          │  ◀───Reply────
//!                                          ▼
//!                                       Verdict
//! ```
//!
//! [`GraphBuilder`], [`Graph`] and [`Verdict`] can each be used alone. [`Collector`] joins the last two and does no I/O.

mod builder;
mod catalog;
mod collector;
mod defined;
mod executor;
#[cfg(test)]
mod fixtures;
mod graph;
mod ledger;
mod log_limiter;
mod request;
mod verdict;
mod viewer;

use std::num::NonZeroUsize;
use std::time::Duration;

pub use builder::{GraphBuilder, Update};
pub use catalog::{Catalog, Coordinates, ResourceType, Target, Unresolvable};
use clap::ArgAction;
use clap::builder::BoolishValueParser;
pub use collector::{Collector, Effects, Notice, Round, Step, Task};
pub use defined::{API_SERVICES, ApiService, CRDS, is_stateless};
pub use graph::{Change, Graph, ObjectId, Phase, Vertex};
pub use ledger::{Ledger, Scope, Unrecordable};
pub use request::{Edit, Live, Preconditions, Propagation, Reply, Request, Verb};
pub use verdict::{OwnerState, Verdict};
pub use viewer::Viewer;

const CONTROLLER: &str = "garbage-collector";

#[derive(Clone, Debug, clap::Args)]
#[group(id = "garbage-collector")]
pub struct Options {
    /// How many objects of one kind the garbage collector handles at once
    #[arg(long, value_name = "N", default_value = "20")]
    pub concurrent_gc_syncs: NonZeroUsize,

    /// How long an orphan or foreground deletion waits for resources that cannot be read
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_patience)]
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

fn parse_patience(text: &str) -> anyhow::Result<Duration> {
    let patience = model::parse_go_duration(text)?;
    anyhow::ensure!(patience >= Duration::from_secs(1), "it must be at least 1s");
    Ok(patience)
}

pub fn start(
    context: &informer::Context,
    options: &Options,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + Send + use<>> {
    let executor = options.enable_garbage_collector.then(|| executor::Executor::new(context, options));
    Ok(async move {
        let Some(executor) = executor else {
            tracing::info!("the garbage collector is off, because of --enable-garbage-collector=false");
            return std::future::pending().await;
        };
        executor.run().await
    })
}
