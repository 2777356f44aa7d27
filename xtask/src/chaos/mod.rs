//! Two replicas under a mixed workload and faults, judged by what etcd stored and the API server audited.
//!
//! A [`trial`] gathers [`evidence`], and [`check`] judges it without I/O. [`plan`] lists the faults.
//!
//! The cluster has five nodes and one API server. The workload has no affinity, topology spread or extender, and never
//! reaches the six-minute forced detach; the property tests and the end-to-end tests cover those.

mod audit;
mod check;
mod discovery;
mod evidence;
mod faults;
mod plan;
mod recorder;
mod replicas;
mod stale;
mod trial;
mod webhook;
mod workload;
mod world;

use std::num::NonZero;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::SignedDuration;
use testbed::Tool;

use crate::cargo::{self, Profile};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Chooses the faults and the workload
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,

    /// Run each seed from A to B, both included
    #[arg(long, value_name = "A..B", value_parser = parse_seeds, conflicts_with = "seed")]
    seeds: Option<RangeInclusive<u64>>,

    /// Seeds to run at once, each on a control plane of its own
    #[arg(long, value_name = "N", default_value = "1")]
    jobs: NonZero<usize>,

    /// About how long the faults of one seed last. The main ones always happen
    #[arg(long, value_name = "TIME", default_value = "42s", value_parser = parse_duration)]
    duration: Duration,

    /// The duration of the replicas' Leases. Raise it on a machine too busy to renew them
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u64).range(2..=15))]
    lease_seconds: u64,

    /// Run every controller that needs no key, in kube-controller-manager's place and under its Lease
    #[arg(long)]
    whole_manager: bool,

    /// Run this sternpost binary instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

pub(crate) fn run(options: Options) -> Result<()> {
    let binary = options.binary.map_or_else(|| cargo::build("sternpost", Profile::Debug), Ok)?;
    ensure!(binary.is_file(), "{} is not a file", binary.display());
    for tool in [Tool::Etcd, Tool::ApiServer] {
        tool.locate()?;
    }
    let settings = trial::Settings {
        binary: std::path::absolute(binary)?,
        whole_manager: options.whole_manager,
        duration: options.duration,
        lease: Duration::from_secs(options.lease_seconds),
    };

    let seeds = options.seeds.unwrap_or(options.seed..=options.seed);
    let jobs = seeds.clone().take(options.jobs.get()).count();
    let seeds = Mutex::new(seeds);
    let next_seed = || seeds.lock().ok()?.next();
    let failures = || std::iter::from_fn(next_seed).filter(|&seed| !passes(seed, &settings)).collect::<Vec<_>>();
    let mut failed: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs).map(|_| scope.spawn(failures)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a trial's panic stays in its thread")).collect()
    });
    failed.sort_unstable();
    ensure!(failed.is_empty(), "these seeds failed: {failed:?}");
    Ok(())
}

/// Runs a seed and prints its outcome. It gets a thread of its own, since the testbed reports trouble by panicking.
fn passes(seed: u64, settings: &trial::Settings) -> bool {
    let started = Instant::now();
    let trial =
        || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(trial::run(seed, settings));
    let outcome =
        thread::scope(|scope| scope.spawn(trial).join()).unwrap_or_else(|_| Err(anyhow!("the testbed gave up")));
    match &outcome {
        Ok(summary) => println!("seed {seed} passed in {:.0?}: {summary}", started.elapsed()),
        Err(error) => println!("seed {seed} FAILED after {:.0?}: {error:#}", started.elapsed()),
    }
    outcome.is_ok()
}

fn parse_seeds(text: &str) -> Result<RangeInclusive<u64>> {
    let (first, last) = text.split_once("..").context("expected a range such as 1..20")?;
    let seeds = first.parse()?..=last.trim_start_matches('=').parse()?;
    ensure!(!seeds.is_empty(), "the first seed is above the last");
    Ok(seeds)
}

fn parse_duration(text: &str) -> Result<Duration> {
    let duration = text.parse::<SignedDuration>().ok().and_then(|duration| Duration::try_from(duration).ok());
    duration.filter(|duration| duration.as_secs() <= 3600).context("expected a time such as 30s or 5m, up to 1h")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeds_and_durations_are_read_or_refused() {
        assert_eq!([parse_seeds("1..20").unwrap(), parse_seeds("3..=3").unwrap()], [1..=20, 3..=3]);
        assert!(["7", "2..1", "..4", "a..b"].iter().all(|text| parse_seeds(text).is_err()));
        assert_eq!(parse_duration("1m30s").unwrap(), Duration::from_secs(90));
        assert!(["30", "-5s", "2h"].iter().all(|text| parse_duration(text).is_err()));
    }
}
