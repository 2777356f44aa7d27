//! The controller's flags.

use std::time::Duration;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The shortest time between two checks of nodes that seem silent
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = positive_duration)]
    pub node_monitor_period: Duration,
    /// How long a node may be silent before its conditions become Unknown
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = positive_duration)]
    pub node_monitor_grace_period: Duration,
    /// The same, for a node that has never posted its status
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = positive_duration)]
    pub node_startup_grace_period: Duration,
    /// How many nodes of a zone get a NoExecute taint each second
    #[arg(long, value_name = "RATE", default_value = "0.1", value_parser = non_negative)]
    pub node_eviction_rate: f32,
    /// The same, in a large zone that is unhealthy
    #[arg(long, value_name = "RATE", default_value = "0.01", value_parser = non_negative)]
    pub secondary_node_eviction_rate: f32,
    /// An unhealthy zone of at most this many nodes gets no NoExecute taints
    #[arg(long, value_name = "N", default_value = "50")]
    pub large_cluster_size_threshold: usize,
    /// A zone is unhealthy if this share of its nodes, and at least three, are not ready
    #[arg(long, value_name = "SHARE", default_value = "0.55", value_parser = non_negative)]
    pub unhealthy_zone_threshold: f32,
}

fn positive_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = model::parse_go_duration(text)?;
    anyhow::ensure!(!duration.is_zero(), "it must be longer than zero");
    Ok(duration)
}

fn non_negative(text: &str) -> anyhow::Result<f32> {
    let number: f32 = text.parse()?;
    anyhow::ensure!(number >= 0.0, "it must be zero or more");
    Ok(number)
}
