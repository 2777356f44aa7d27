//! Times one case of the engine alone and prints its figures as JSON. A case has a process to itself, so that the peak
//! memory is its own.

mod objects;
mod placing;
mod requeueing;

use anyhow::{Context, Result};
use clap::Parser;

#[derive(Parser)]
enum Case {
    /// Place pods of one shape
    Place {
        shape: objects::Shape,
        nodes: usize,
        pods: usize,
        /// Give the nodes different sizes, loads and images, instead of leaving them alike and empty
        #[arg(long)]
        uneven: bool,
    },
    /// Send events past parked pods
    Requeue { pods: usize, classes: usize },
}

fn peak_mib() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

fn main() -> Result<()> {
    let mut figures = match Case::parse() {
        Case::Place { shape, nodes, pods, uneven } => placing::run(shape, nodes, pods, uneven)?,
        Case::Requeue { pods, classes } => requeueing::run(pods, classes)?,
    };
    figures["peak_mib"] = peak_mib()?.into();
    println!("{figures}");
    Ok(())
}
