//! A tour of the controllers. Every result it prints was read back from the API server.

mod scenes;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use testbed::objects::DRIVER;
use testbed::{Attacher, ControlPlane, Nodes, Process, Tool};

use crate::cargo::{self, Profile};
use scenes::Stage;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Leave the cluster running until Ctrl-C, and print how to reach it with kubectl
    #[arg(long)]
    keep: bool,

    /// Run this sternpost binary instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let binary = options.binary.map_or_else(|| cargo::build("sternpost", Profile::Quick), Ok)?;
    ensure!(binary.is_file(), "{} is not a file", binary.display());
    for tool in Tool::ALL {
        tool.locate()?;
    }

    println!("Starting etcd and kube-apiserver on loopback.");
    let plane = ControlPlane::builder().try_start().await?;
    let api = plane.api();
    let flags = [
        "kube-controller-manager",
        "--controllers=*,scheduler",
        &plane.kubeconfig_flag(),
        "--leader-elect=false",
        "--secure-port=0",
        // Simulated nodes send no heartbeats.
        "--node-monitor-grace-period=8760h",
    ];
    let sternpost = Process::run(std::path::absolute(binary)?, flags);
    println!("One sternpost process is the scheduler and the controller manager. Nodes and disks are simulated.");

    let stage = Stage { api, nodes: Nodes::start(api), attacher: Attacher::start(api, DRIVER) };
    let show = async {
        stage.play().await;
        if options.keep {
            println!("\nThe cluster stays up until Ctrl-C. In another terminal:\n");
            println!("    export KUBECONFIG={}", plane.kubeconfig().display());
            println!("    {} get pods -o wide", Tool::Kubectl.locate()?.display());
            println!("    tail -f {}", sternpost.log_file().display());
            tokio::signal::ctrl_c().await?;
        } else {
            println!("\nThat is all. Add --keep to explore the cluster with kubectl.");
        }
        Ok(())
    };
    tokio::select! {
        outcome = show => outcome,
        () = ended(&sternpost) => bail!("sternpost stopped:\n{}", sternpost.log()),
    }
}

async fn ended(process: &Process) {
    while process.status().is_none() {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
