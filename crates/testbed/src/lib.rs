//! A real etcd and kube-apiserver on loopback, for tests and the demo. It knows nothing of the product.
//!
//! ```no_run
//! use testbed::objects::{self, Edit};
//! use testbed::{ControlPlane, Process, paths};
//!
//! # async fn example(binary: &str) {
//! let plane = ControlPlane::start().await;
//! let api = plane.api();
//! let _scheduler = Process::run(binary, ["--controllers=scheduler", &plane.kubeconfig_flag()]);
//!
//! api.create(paths::NODES, objects::node("a")).await;
//! api.create(&paths::pods("default"), objects::pod("web").label("app", "web")).await;
//! api.until(&paths::pod("default", "web"), "is bound", |pod| pod["spec"]["nodeName"] == "a").await;
//! # }
//! ```
//!
//! | Part | Gives |
//! |---|---|
//! | [`ControlPlane`] | The servers, their users and RBAC, and the real scheduler and controller manager |
//! | [`Api`], [`paths`], [`objects`] | Requests, waits and builders on `serde_json::Value` |
//! | [`until`], [`holds`] | A wait that names what it waited for, and a check that something does not happen |
//! | [`Process`] | A child with signals, exit status and restarts. A failing test prints the end of its log |
//! | [`Proxy`] | Faults between a program and the API server, and a record of its requests |
//! | [`Nodes`], [`Attacher`] | Simulated kubelets and a CSI driver, which watch through kube-runtime |
//! | [`Port`], [`Authority`], [`Sandbox`] | A reserved port, certificates and a directory, for a test's own servers |
//! | [`Tool`], [`Program`] | The binaries of Kubernetes and etcd, and those of Helm and Prometheus |
//!
//! Functions here panic with a message when something goes wrong, as a test wants. Everything is stopped and removed
//! on drop, or when the process dies without dropping anything. The proxy and the simulations run on the test's
//! runtime, so do not block it. The waiting futures are not `Send`: overlap them with `tokio::join!`.

mod api;
mod etcd;
mod install;
pub mod objects;
pub mod paths;
mod pki;
mod plane;
mod port;
mod process;
mod programs;
mod proxy;
mod sandbox;
mod server;
mod sharing;
mod sim;
mod steps;
mod tools;
mod wait;

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use api::{Api, Reply, Watch};
pub use etcd::{Entry, Etcd, Journal};
pub use http::Method;
pub use nix::sys::signal::Signal;
pub use pki::{Authority, Identity};
pub use plane::{ADMIN, ADMIN_TOKEN, Builder, ControlPlane, FRONT_PROXY, SCHEDULER};
pub use port::Port;
pub use process::Process;
pub use programs::Program;
pub use proxy::{Ending, Fault, Proxy, Rule, Seen, When};
pub use sandbox::Sandbox;
pub use server::ApiServer;
pub use sharing::Baseline;
pub use sim::{Attacher, Behaviour, Call, Nodes, Operation};
pub use tools::Tool;
pub use wait::{Outcome, PATIENCE, holds, holds_for, until, until_within};

/// How each line of [`stand_aside`] starts.
pub const STANDING_ASIDE: &str = "standing aside: ";

/// Says what a test leaves out on an older Kubernetes. Unlike `eprintln!`, this shows when the test passes.
pub fn stand_aside(why: &str) {
    let _ = std::io::stderr().write_all(format!("{STANDING_ASIDE}{why}\n").as_bytes());
}

/// Ignores poisoning, so that a failing test can still clean up.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
