//! Measures sternpost beside Kubernetes' own binaries, on fresh control planes, or the engine alone.

mod apps;
mod backlog;
mod changes;
mod chart;
mod chores;
mod churn;
mod cluster;
mod copies;
mod engine;
mod failover;
mod kubelets;
mod report;
mod rest;
mod selectors;
mod settled;
mod steady;
mod subject;
mod traffic;
mod usage;
mod whole;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use testbed::ControlPlane;

use self::backlog::Backlog;
use self::report::{Figures, Report};
use self::settled::{Settled, Shape};
use self::subject::Subject;
use self::whole::Whole;
use crate::cargo::{self, Profile};

const LONGEST_RUN: Duration = Duration::from_secs(1800);
const LEGEND: &str = "Medians, with the range of the repeats.";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to measure, in the order of the table and the chart; everything if none is named
    #[arg(conflicts_with = "engine")]
    workloads: Vec<Workload>,

    /// Measure the scheduling engine alone, without an API server
    #[arg(long)]
    engine: bool,

    /// The size of the cluster; the number of pods follows from it
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(10..), conflicts_with = "engine")]
    nodes: u32,

    /// Measure sternpost without Kubernetes beside it
    #[arg(long, conflicts_with = "engine")]
    alone: bool,

    /// How many times to run each measurement
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,

    /// Measure this binary instead of building one: sternpost, or engine-bench with --engine
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,

    /// Leave the cluster of the last workload running until Ctrl-C, if its runs share one
    #[arg(long, conflicts_with = "engine")]
    keep: bool,

    /// Where the JSON and the chart go
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    out: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    /// The whole control plane takes over 3 nodes with 60 pods, and rests while they send heartbeats
    WholeSmall,
    /// The same on a fifth of the nodes, with 30 pods to a node
    WholeLarge,
    /// On a fifth of the nodes, Services of 20 pods are created and then updated
    Rollout,
    /// On a fifth of the nodes, Jobs of four pods run to their end
    Jobs,
    /// Three DaemonSets reach a fifth of the nodes
    Daemons,
    /// A namespace for every fiftieth node is filled and deleted
    Namespaces,
    /// One namespace gets a Service of two pods for every tenth node
    Services,
    /// One namespace gets a disruption budget of two pods for every tenth node
    Budgets,
    /// Memory over ten rounds of creating and deleting namespaces full of workloads
    Churn,
    /// A backlog of identical pods
    Plain,
    /// A backlog spread evenly over zones
    Spread,
    /// A backlog with one pod to a node
    AntiAffinity,
    /// A backlog in which no two pods have the same requests
    AllDifferent,
    /// A backlog of urgent pods on full nodes
    Preemption,
    /// The time from creation to binding at 100 pods a second
    Steady,
    /// The deletion of an owner with many dependents
    Cascade,
    /// A disk for each of two nodes in five
    Attach,
    /// The storage migration of many custom objects
    Migrate,
    /// As whole-large, on all the nodes
    Largest,
    /// A standby scheduler takes over the cluster of largest
    Failover,
}

impl Workload {
    /// The cluster that all its runs share, if they leave it as they found it.
    fn shape(self, nodes: usize) -> Option<Shape> {
        match self {
            Self::WholeSmall => Some(Shape::SMALL),
            Self::WholeLarge => Some(Shape::full(nodes / 5)),
            Self::Largest | Self::Failover => Some(Shape::full(nodes)),
            _ => None,
        }
    }

    async fn measure(self, shared: Option<&Settled>, subject: &Subject, nodes: usize) -> Result<Figures> {
        let plane = match shared {
            Some(settled) => &settled.plane,
            None if self == Self::Migrate => &chores::plane_for_migrations().await?,
            None => &ControlPlane::builder().try_start().await?,
        };
        let fifth = nodes / 5;
        match self {
            Self::WholeSmall | Self::WholeLarge | Self::Largest => {
                rest::measure(shared.context("there is no cluster to take over")?, subject).await
            }
            Self::Rollout => Whole::Rollout.measure(plane, subject, fifth).await,
            Self::Jobs => Whole::Jobs.measure(plane, subject, fifth).await,
            Self::Daemons => Whole::Daemons.measure(plane, subject, fifth).await,
            Self::Namespaces => Whole::Namespaces.measure(plane, subject, fifth).await,
            Self::Services => Whole::Services.measure(plane, subject, fifth).await,
            Self::Budgets => Whole::Budgets.measure(plane, subject, fifth).await,
            Self::Churn => churn::measure(plane, subject, fifth).await,
            Self::Plain => Backlog::Plain.measure(plane, subject, nodes).await,
            Self::Spread => Backlog::Spread.measure(plane, subject, nodes).await,
            Self::AntiAffinity => Backlog::AntiAffinity.measure(plane, subject, nodes).await,
            Self::AllDifferent => Backlog::AllDifferent.measure(plane, subject, nodes).await,
            Self::Preemption => Backlog::Preemption.measure(plane, subject, nodes).await,
            Self::Steady => steady::measure(plane, subject, nodes).await,
            Self::Cascade => chores::cascade(plane, subject, nodes).await,
            Self::Attach => chores::attach(plane, subject, nodes * 2 / 5).await,
            Self::Migrate => chores::migrate(plane, subject, nodes).await,
            Self::Failover => failover::measure(plane, subject).await,
        }
    }
}

fn progress(runs: usize) -> Result<ProgressBar> {
    let bar =
        ProgressBar::new(runs as u64).with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}")?);
    bar.enable_steady_tick(Duration::from_secs(1));
    Ok(bar)
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let package = if options.engine { "engine-bench" } else { "sternpost" };
    let binary = options.binary.clone().map_or_else(|| cargo::build(package, Profile::Release), Ok)?;
    ensure!(binary.is_file(), "{} is not a file", binary.display());
    let binary = std::path::absolute(binary)?;
    std::fs::create_dir_all(&options.out).with_context(|| format!("cannot create {}", options.out.display()))?;
    if options.engine {
        let (mut report, json) = (Report::default(), options.out.join("engine.json"));
        engine::run(&binary, options.repeats, &mut report)?;
        report.save(&json)?;
        println!("{report}{LEGEND} Every sample is in {}.", json.display());
        return Ok(());
    }

    let mut shared = None;
    let outcome = compare(&options, &binary, &mut shared).await;
    if let Some(Settled { plane, .. }) = shared.filter(|_| options.keep) {
        if let Err(error) = &outcome {
            eprintln!("Error: {error:#}");
        }
        println!("The cluster stays up until Ctrl-C. Its nodes send no heartbeats.");
        println!("    export KUBECONFIG={}", plane.kubeconfig().display());
        tokio::signal::ctrl_c().await?;
    }
    outcome
}

async fn compare(options: &Options, binary: &Path, shared: &mut Option<Settled>) -> Result<()> {
    let workloads = if options.workloads.is_empty() { Workload::value_variants() } else { &options.workloads };
    let subjects = &[Subject::Kubernetes, Subject::Sternpost(binary.to_owned())][usize::from(options.alone)..];
    let (json, svg) = (options.out.join("bench.json"), options.out.join("bench.svg"));
    let (mut report, nodes) = (Report::default(), options.nodes as usize);
    let bar = progress(workloads.len() * subjects.len() * options.repeats as usize)?;
    for workload in workloads {
        let name = workload.to_possible_value().context("a workload has no name")?.get_name().to_owned();
        bar.set_message(name.clone());
        shared.take_if(|settled| Some(settled.shape) != workload.shape(nodes));
        if let (None, Some(shape)) = (&shared, workload.shape(nodes)) {
            *shared = Some(Settled::build(shape).await.with_context(|| bar.message())?);
        }
        for subject in (0..options.repeats).flat_map(|_| subjects) {
            bar.set_message(format!("{name}, {subject}"));
            let figures = workload.measure(shared.as_ref(), subject, nodes).await;
            let line = report.add(&name, &subject.to_string(), figures.with_context(|| bar.message())?);
            bar.suspend(|| eprintln!("{line}"));
            bar.inc(1);
        }
        // So that a later failure does not cost an hour's figures.
        report.save(&json)?;
        chart::draw(&report, &svg)?;
    }
    bar.finish_and_clear();
    println!("{report}{LEGEND} Every sample is in {}, and the chart is {}.", json.display(), svg.display());
    Ok(())
}
