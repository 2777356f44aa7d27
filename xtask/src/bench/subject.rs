//! The programs being compared.

use std::fmt;
use std::path::PathBuf;

use testbed::{ControlPlane, Process, paths};

const UNLIMITED: [&str; 2] = ["--kube-api-qps=100000", "--kube-api-burst=100000"];
pub(super) const MIGRATOR: &str = "storage-version-migrator-controller";

pub(super) enum Subject {
    Kubernetes,
    Sternpost(PathBuf),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Kubernetes) { "kubernetes" } else { "sternpost" })
    }
}

impl Subject {
    pub(super) fn start(&self, plane: &ControlPlane, controllers: &[&str], flags: &[&str]) -> Running {
        let mut flags = [&UNLIMITED, flags].concat();
        let Self::Sternpost(binary) = self else {
            let mut others: Vec<_> = controllers.iter().copied().filter(|name| *name != "scheduler").collect();
            let scheduler = (others.len() < controllers.len()).then(|| plane.run_scheduler(&flags));
            if others.contains(&MIGRATOR) {
                // It finds objects in the collector's caches.
                others.push("garbagecollector");
                flags.push("--feature-gates=StorageVersionMigrator=true,InformerResourceVersion=true");
            }
            let manager = (!others.is_empty()).then(|| plane.run_controller_manager(&others.join(","), &flags));
            return Running(scheduler.into_iter().chain(manager).collect());
        };
        let (selection, kubeconfig) = (format!("--controllers={}", controllers.join(",")), plane.kubeconfig_flag());
        let common = [&selection, &kubeconfig, "--leader-elect=false", "--secure-port=0"];
        Running(vec![Process::run(binary, common.into_iter().chain(flags))])
    }

    /// The scheduler and every default controller, with their elections. `flags` are the manager's.
    pub(super) fn start_whole(&self, plane: &ControlPlane, flags: &[&str]) -> Running {
        let common = [&UNLIMITED[..], &["--leader-elect=true"]].concat();
        // Most of the time the nodes send no heartbeats.
        let flags = [&common[..], &["--node-monitor-grace-period=24h"], flags].concat();
        let Self::Sternpost(binary) = self else {
            return Running(vec![plane.run_scheduler(&common), plane.run_controller_manager("*", &flags)]);
        };
        let own = ["kube-controller-manager", "--controllers=*,scheduler", "--secure-port=0"];
        Running(vec![Process::run(binary, own.into_iter().chain([&*plane.kubeconfig_flag()]).chain(flags))])
    }
}

pub(super) struct Running(pub(super) Vec<Process>);

impl Running {
    pub(super) fn assert_running(&self) {
        self.0.iter().for_each(Process::assert_running);
    }

    pub(super) async fn terminate(self) {
        futures::future::join_all(self.0.iter().map(Process::terminate)).await;
    }

    /// Leaves no Lease for the next subject to outwait.
    pub(super) async fn remove(self, plane: &ControlPlane) {
        drop(self);
        let leases = paths::leases("kube-system");
        plane.api().delete(&format!("{leases}?labelSelector=!apiserver.kubernetes.io/identity")).await;
    }
}
