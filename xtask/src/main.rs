//! Project automation, run as `cargo xtask`.

mod archive;
mod bench;
mod cargo;
mod chaos;
mod demo;
mod dist;
mod generate;
mod image;
mod layers;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Measure sternpost beside Kubernetes, or its scheduling engine alone
    Bench(bench::Options),
    /// Run two replicas through faults, and check the cluster's history against the promises
    Chaos(chaos::Options),
    /// Show sternpost at work on a throwaway control plane with simulated nodes
    Demo(demo::Options),
    /// Build the release archive and its checksum
    Dist(dist::Options),
    /// Write the manifests and the page that come from the table of controllers
    Generate(generate::Options),
    /// Build the container image, as an archive that ctr, Podman and Docker load
    Image(image::Options),
    /// Check that each crate depends only on its own layer or lower ones
    Layers,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Bench(options) => bench::run(options).await,
        Task::Chaos(options) => chaos::run(options),
        Task::Demo(options) => demo::run(options).await,
        Task::Dist(options) => dist::run(options),
        Task::Generate(options) => generate::run(options),
        Task::Image(options) => image::run(options),
        Task::Layers => layers::run(),
    }
}
