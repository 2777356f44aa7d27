//! `what-if`: the flags become a scenario, which is played on the simulated cluster, several times for a search.

mod apply;
mod drain;
mod failure;
mod fields;
mod headroom;
mod manifests;
mod nodes;
mod outcome;
mod removal;
mod report;
mod scenario;
mod utilisation;
mod validation;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};

use self::outcome::Outcome;
use self::scenario::{Plan, Scenario};
use crate::cluster::unread::BUDGETS;
use crate::cluster::{Purpose, Snapshot, Source, progress};
use crate::output::{Answer, Format, Warnings};
use crate::scheduling;
use crate::simulation::{Index, MAX_PODS};

/// The most that Kubernetes supports in a cluster.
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

    /// Nodes that die without warning
    #[arg(long, value_name = "NODE|SELECTOR")]
    fail: Vec<String>,

    /// How many nodes to add, or auto for the fewest that fit everything
    #[arg(long, value_name = "N|auto", requires = "like", value_parser = parse_addition)]
    add_nodes: Vec<Addition>,

    /// The node, of the cluster or the manifests, that the added ones copy. Give one for each --add-nodes
    #[arg(long, value_name = "NODE", requires = "add_nodes")]
    like: Vec<String>,

    /// Find nodes that could be drained and removed, with everything still placed
    #[arg(long, value_name = "auto", value_parser = ["auto"], hide_possible_values = true)]
    remove_nodes: Option<String>,

    /// Find how many more replicas of a workload fit, and what runs out first
    #[arg(long, value_name = "KIND/NAME")]
    headroom: Vec<String>,

    #[command(flatten)]
    scheduler: scheduling::Options,

    /// About how many pods a drain or a failure loads at a time.
    #[arg(skip = 1_000_usize)]
    pub(crate) batch_size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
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
    ensure!(args.add_nodes.len() == args.like.len(), "each --add-nodes needs a --like of its own");
    ensure!(args.headroom.len() <= 1, "--headroom takes one workload at a time, since each would fill the same room");
    let searches = args.add_nodes.iter().filter(|it| **it == Addition::Auto).count();
    ensure!(searches + args.remove_nodes.iter().count() <= 1, "only one --add-nodes or --remove-nodes can be auto");

    let mut config = args.scheduler.load(warnings)?;
    let manifests = manifests::read(&args.apply, &source.namespace, warnings)?;
    let snapshot = Arc::new(Snapshot::read(source, Purpose::Simulation, warnings).await?);
    scheduling::adopt_other_schedulers(&mut config, &snapshot, warnings);
    let index = Index::new(&snapshot).with_new_kinds();
    let scenario = Scenario::new(args, source, &index, config, manifests)?;

    let progress = progress("{spinner} placing pods");
    let (plan, outcome) = search(args, &scenario, warnings)?;
    drop(progress);
    outcome.warnings.iter().for_each(|warning| warnings.add(warning));
    check_sources(&scenario, &outcome, warnings)?;
    let answer = report::prepare(&scenario, plan, outcome);
    // The JSON may list every pod, and takes the memory that this frees.
    drop(scenario);
    drop(index);
    drop(snapshot);
    Ok(answer(format))
}

/// Settles what `auto` leaves open.
fn search(args: &Args, scenario: &Scenario<'_>, warnings: &mut Warnings) -> Result<(Plan, Outcome)> {
    let number = |addition: &Addition| if let Addition::Exactly(nodes) = addition { *nodes } else { 0 };
    let mut plan = Plan { added: args.add_nodes.iter().map(number).collect(), ..Plan::default() };
    let (most, given) = (scenario.most_added_nodes(), plan.added.iter().sum::<usize>());
    ensure!(given <= MAX_NODES, "--add-nodes asks for more than the limit of {MAX_NODES} nodes");
    ensure!(
        given <= most,
        "with their DaemonSet and static pods, at most {most} added nodes fit the limit of {MAX_PODS} new pods"
    );
    let found = if let Some(place) = args.add_nodes.iter().position(|it| *it == Addition::Auto) {
        let outcome = nodes::add_fewest(scenario, &mut plan, place, most - given)?;
        if outcome.left_out() > 0 && plan.added.iter().sum::<usize>() == most {
            warnings.add(format!("more nodes might help, but the limits allow adding only {most}"));
        }
        Some(outcome)
    } else {
        args.remove_nodes.is_some().then(|| removal::remove_most(scenario, &mut plan, warnings)).transpose()?
    };
    plan.measures_headroom = true;
    let outcome = match found.filter(|_| scenario.headroom.is_none()) {
        Some(outcome) => outcome,
        None => scenario.play(&plan)?.0,
    };
    Ok((plan, outcome))
}

/// Fails if a resource that decides the answer could not be listed, and names those that a dump lacks.
fn check_sources(scenario: &Scenario<'_>, outcome: &Outcome, warnings: &mut Warnings) -> Result<()> {
    let snapshot = scenario.index.snapshot;
    let unread = &snapshot.unread;
    if outcome.evicted > 0 {
        unread.require(&[BUDGETS], "whether the drain is allowed")?;
        unread.warn(&[BUDGETS], "none can block the drain", warnings);
    }
    if !outcome.preemptions.is_empty() {
        unread.require(&[BUDGETS], "which pods would be preempted")?;
    }
    if scenario.manifests.iter().any(|it| it.pod_spec().is_some()) || scenario.headroom.is_some() {
        unread.require(&["limitranges", "priorityclasses"], "the size and priority of new pods")?;
        unread.warn(&["limitranges", "resourcequotas"], "none limits the new pods", warnings);
    }
    if scenario.manifests.iter().filter_map(|it| it.pod_spec()).any(|spec| spec["runtimeClassName"].is_string()) {
        unread.require(&["runtimeclasses"], "the overhead and node rules of new pods")?;
    }
    let pods = outcome.placed.iter().chain(&outcome.pending).filter_map(|entry| entry.pod.as_deref());
    snapshot.require_to_place(pods, &scenario.config)
}
