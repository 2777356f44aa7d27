//! The autoscaler's flags, which are kube-controller-manager's.

use std::{num::NonZeroUsize, time::Duration};

use anyhow::{Result, ensure};
use model::parse_go_duration;

#[derive(Clone, Copy, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// How many autoscalers that need the same APIs are synced at once
    #[arg(id = "concurrent-horizontal-pod-autoscaler-syncs", long, value_name = "N", default_value = "5")]
    pub(crate) workers: NonZeroUsize,
    /// How often each autoscaler reads its metrics
    #[arg(id = "horizontal-pod-autoscaler-sync-period", long, value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = period)]
    pub(crate) sync_period: Duration,
    /// How long a recommendation keeps the replicas from falling below it
    #[arg(
        id = "horizontal-pod-autoscaler-downscale-stabilization",
        long,
        value_name = "DURATION",
        default_value = "5m"
    )]
    #[arg(value_parser = parse_go_duration)]
    pub(crate) downscale_stabilization: Duration,
    /// How far the ratio of a metric to its target may be from 1 without scaling
    #[arg(id = "horizontal-pod-autoscaler-tolerance", long, value_name = "RATIO", default_value = "0.1")]
    #[arg(value_parser = tolerance)]
    pub(crate) tolerance: f64,
    /// How long after a pod starts its CPU samples count only if it was ready throughout
    #[arg(
        id = "horizontal-pod-autoscaler-cpu-initialization-period",
        long,
        value_name = "DURATION",
        default_value = "5m"
    )]
    #[arg(value_parser = parse_go_duration)]
    pub(crate) cpu_initialization_period: Duration,
    /// A pod that has been unready since this soon after its start has never been ready
    #[arg(
        id = "horizontal-pod-autoscaler-initial-readiness-delay",
        long,
        value_name = "DURATION",
        default_value = "30s"
    )]
    #[arg(value_parser = parse_go_duration)]
    pub(crate) initial_readiness_delay: Duration,
}

fn period(text: &str) -> Result<Duration> {
    let period = parse_go_duration(text)?;
    ensure!(!period.is_zero(), "the period must be longer than zero");
    Ok(period)
}

fn tolerance(text: &str) -> Result<f64> {
    let tolerance: f64 = text.parse()?;
    ensure!(tolerance.is_finite() && tolerance >= 0.0, "expected a number that is not negative, such as 0.1");
    Ok(tolerance)
}
