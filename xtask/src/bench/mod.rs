//! Measures sternpost beside Kubernetes' own binaries, on fresh control planes, or the engine alone.

mod backlog;
mod changes;
mod chart;
mod chores;
mod cluster;
mod engine;
mod largest;
mod ongoing;
mod report;
mod subject;
mod usage;
mod whole;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use testbed::ControlPlane;

use self::backlog::Backlog;
use self::report::{Figures, Report};
use self::subject::Subject;
use self::whole::Whole;
use crate::cargo::{self, Profile};

const LONGEST_RUN: Duration = Duration::from_secs(1800);
const LEGEND: &str = "Medians, with the range of the repeats.";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to measure; everything but churn if none is named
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

    /// Where the JSON and the chart go
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    out: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    /// The whole control plane takes over 3 nodes with 60 pods, and rests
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
    /// The CPU used while nodes and pods only report their status
    Idle,
    /// The deletion of an owner with many dependents
    Cascade,
    /// A disk for each of two nodes in five
    Attach,
    /// The storage migration of many custom objects
    Migrate,
    /// Start-up and failover with 30 pods to a node
    Largest,
    /// Memory over ten rounds of creating and deleting two pods to a node
    Churn,
}

impl Workload {
    /// Filling the largest cluster takes minutes and measuring it barely changes it, so all its runs share one.
    async fn shared_plane(self, nodes: usize) -> Result<Option<ControlPlane>> {
        let Self::Largest = self else { return Ok(None) };
        let plane = ControlPlane::builder().try_start().await?;
        largest::populate(&plane, nodes).await;
        Ok(Some(plane))
    }

    async fn measure(self, shared: Option<&ControlPlane>, subject: &Subject, nodes: usize) -> Result<Figures> {
        let plane = match shared {
            Some(plane) => plane,
            None if self == Self::Migrate => &chores::plane_for_migrations().await?,
            None => &ControlPlane::builder().try_start().await?,
        };
        let fifth = nodes / 5;
        match self {
            Self::WholeSmall => Whole::AtRest { services: 20, replicas: 3 }.measure(plane, subject, 3).await,
            Self::WholeLarge => Whole::AtRest { services: fifth, replicas: 30 }.measure(plane, subject, fifth).await,
            Self::Rollout => Whole::Rollout.measure(plane, subject, fifth).await,
            Self::Jobs => Whole::Jobs.measure(plane, subject, fifth).await,
            Self::Daemons => Whole::Daemons.measure(plane, subject, fifth).await,
            Self::Namespaces => Whole::Namespaces.measure(plane, subject, fifth).await,
            Self::Plain => Backlog::Plain.measure(plane, subject, nodes).await,
            Self::Spread => Backlog::Spread.measure(plane, subject, nodes).await,
            Self::AntiAffinity => Backlog::AntiAffinity.measure(plane, subject, nodes).await,
            Self::AllDifferent => Backlog::AllDifferent.measure(plane, subject, nodes).await,
            Self::Preemption => Backlog::Preemption.measure(plane, subject, nodes).await,
            Self::Steady => ongoing::steady(plane, subject, nodes).await,
            Self::Idle => ongoing::idle(plane, subject, nodes).await,
            Self::Cascade => chores::cascade(plane, subject, nodes).await,
            Self::Attach => chores::attach(plane, subject, nodes * 2 / 5).await,
            Self::Migrate => chores::migrate(plane, subject, nodes).await,
            Self::Largest => largest::measure(plane, subject).await,
            Self::Churn => ongoing::churn(plane, subject, nodes).await,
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
    let binary = std::path::absolute(options.binary.map_or_else(|| cargo::build(package, Profile::Release), Ok)?)?;
    std::fs::create_dir_all(&options.out).with_context(|| format!("cannot create {}", options.out.display()))?;
    let mut report = Report::default();
    if options.engine {
        engine::run(&binary, options.repeats, &mut report)?;
        let json = options.out.join("engine.json");
        report.save(&json)?;
        println!("{report}{LEGEND} Every sample is in {}.", json.display());
        return Ok(());
    }

    let mut workloads = options.workloads;
    if workloads.is_empty() {
        workloads.extend(Workload::value_variants().iter().filter(|workload| **workload != Workload::Churn));
    }
    let subjects = &[Subject::Kubernetes, Subject::Sternpost(binary)][usize::from(options.alone)..];
    let (json, svg) = (options.out.join("bench.json"), options.out.join("bench.svg"));
    let bar = progress(workloads.len() * subjects.len() * options.repeats as usize)?;
    for workload in workloads {
        let name = workload.to_possible_value().context("a workload has no name")?.get_name().to_owned();
        bar.set_message(name.clone());
        let shared = workload.shared_plane(options.nodes as usize).await?;
        for subject in (0..options.repeats).flat_map(|_| subjects) {
            bar.set_message(format!("{name}, {subject}"));
            let figures = workload.measure(shared.as_ref(), subject, options.nodes as usize).await;
            let line = report.add(&name, &subject.to_string(), figures.with_context(|| bar.message())?);
            bar.suspend(|| eprintln!("{line}"));
            bar.inc(1);
        }
        // So that a later failure does not cost an hour's figures.
        report.save(&json)?;
        chart::draw(&report, options.nodes, &svg)?;
    }
    bar.finish_and_clear();
    println!("{report}{LEGEND} Every sample is in {}, and the chart is {}.", json.display(), svg.display());
    Ok(())
}
