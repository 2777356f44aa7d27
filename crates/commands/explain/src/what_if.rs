//! `what-if`: the manifests become pods, the changes a scenario, and the scheduler's engine plays it out.

mod admission;
mod claims;
mod drain;
mod fields;
mod manifests;
mod report;
mod simulation;
mod workload;

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};

use self::simulation::{Outcome, Scenario};
use crate::cluster::unread::BUDGETS;
use crate::cluster::{Purpose, Snapshot, Source, progress};
use crate::output::{Answer, Format, Warnings};
use crate::scheduling;

/// The most that Kubernetes supports in a cluster.
const MAX_PODS: usize = 150_000;
const MAX_NODES: usize = 5_000;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Manifests to apply: a file, a directory, or - for standard input
    #[arg(long, short = 'f', visible_alias = "filename", value_name = "FILE|DIR|-")]
    apply: Vec<PathBuf>,

    /// Nodes to drain: a name, or a label selector such as topology.kubernetes.io/zone=a
    #[arg(long, value_name = "NODE|SELECTOR")]
    drain: Vec<String>,

    /// How many nodes to add, or auto for the fewest that fit everything
    #[arg(long, value_name = "N|auto", requires = "like", value_parser = parse_addition)]
    add_nodes: Option<Addition>,

    /// The node that the added ones copy
    #[arg(long, value_name = "NODE", requires = "add_nodes")]
    like: Option<String>,

    #[command(flatten)]
    scheduler: scheduling::Options,
}

#[derive(Clone, Copy, Debug)]
enum Addition {
    Exactly(usize),
    Auto,
}

fn parse_addition(text: &str) -> Result<Addition> {
    let number = || text.parse().ok().filter(|number| *number <= MAX_NODES).map(Addition::Exactly);
    let addition = (text == "auto").then_some(Addition::Auto).or_else(number);
    addition.ok_or_else(|| anyhow!("expected auto, or a number up to the limit of {MAX_NODES}"))
}

pub(crate) async fn predict(args: &Args, source: &Source, format: Format, warnings: &mut Warnings) -> Result<Answer> {
    let from_input = args.apply.iter().any(|path| path == "-");
    ensure!(!(from_input && source.reads_standard_input()), "--apply and --cluster cannot both read standard input");
    let mut config = args.scheduler.load(warnings)?;
    let manifests = manifests::read(&args.apply, &source.namespace, warnings)?;
    let mut snapshot = Snapshot::read(source, Purpose::Simulation, warnings).await?;
    snapshot.pods.retain(|pod| !pod.finished);
    scheduling::adopt_other_schedulers(&mut config, &snapshot, warnings);
    let workloads = manifests.apply(&mut snapshot, warnings)?;
    let like = args
        .like
        .as_deref()
        .map(|name| source.find("node", name.trim_start_matches("node/"), &snapshot.nodes, |node| &node.meta));
    let drained = drain::select(&args.drain, &snapshot.nodes)?;
    if source.is_dump() && !drained.is_empty() && snapshot.budgets.is_empty() {
        warnings.add("the dump has no PodDisruptionBudgets, so none can block the drain");
    }
    let scenario = Scenario { config, snapshot: &snapshot, workloads, drained, like: like.transpose()?.cloned() };

    let progress = progress("{spinner} placing pods");
    let most = scenario.most_added_nodes();
    let outcome = match args.add_nodes {
        None => scenario.play(0),
        Some(Addition::Exactly(nodes)) if nodes <= most => scenario.play(nodes),
        Some(Addition::Exactly(_)) => {
            bail!(
                "with their DaemonSet and static pods, at most {most} added nodes fit the limit of {MAX_PODS} new pods"
            )
        }
        Some(Addition::Auto) => {
            let outcome = with_fewest_nodes(&scenario, most);
            if outcome.left_out() > 0 && outcome.nodes.len() == snapshot.nodes.len() + most {
                warnings.add(format!("more nodes might help, but the limits allow adding only {most}"));
            }
            outcome
        }
    };
    drop(progress);
    if !outcome.evicted.is_empty() {
        snapshot.unread.require(&[BUDGETS], "whether the drain is allowed")?;
    }
    if !outcome.preemptions.is_empty() {
        snapshot.unread.require(&[BUDGETS], "which pods would be preempted")?;
    }
    snapshot.require_to_place(outcome.pending_pods.iter().map(|pending_pod| &*pending_pod.pod), &scenario.config)?;
    Ok(report::answer(&scenario, outcome, args.apply.is_empty() && args.drain.is_empty(), format))
}

/// Finds how few pods `most` nodes would leave out, and bisects for the fewest nodes that do as well.
fn with_fewest_nodes(scenario: &Scenario<'_>, most: usize) -> Outcome {
    let without = scenario.play(0);
    let left_out = without.left_out();
    if left_out == 0 {
        return without;
    }
    drop(without);
    let (mut too_few, mut enough) = (0, left_out.min(most));
    let least = scenario.play(enough).left_out();
    if least >= left_out {
        return scenario.play(0);
    }
    while too_few + 1 < enough {
        let middle = too_few.midpoint(enough);
        if scenario.play(middle).left_out() <= least { enough = middle } else { too_few = middle }
    }
    scenario.play(enough)
}
