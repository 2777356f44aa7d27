//! The programs being compared, and what they use.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use testbed::{ControlPlane, Process};

const UNLIMITED: [&str; 2] = ["--kube-api-qps=100000", "--kube-api-burst=100000"];
/// Linux reports CPU time in these, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;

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
        let flags = [&UNLIMITED, flags].concat();
        let Self::Sternpost(binary) = self else {
            let others: Vec<_> = controllers.iter().copied().filter(|name| *name != "scheduler").collect();
            let scheduler = (others.len() < controllers.len()).then(|| plane.run_scheduler(&flags));
            let manager = (!others.is_empty()).then(|| plane.run_controller_manager(&others.join(","), &flags));
            return Running(scheduler.into_iter().chain(manager).collect());
        };
        let (selection, kubeconfig) = (format!("--controllers={}", controllers.join(",")), plane.kubeconfig_flag());
        let common = [&selection, &kubeconfig, "--leader-elect=false", "--secure-port=0"];
        Running(vec![Process::run(binary, common.into_iter().chain(flags))])
    }
}

pub(super) struct Running(Vec<Process>);

impl Running {
    pub(super) fn assert_running(&self) {
        self.0.iter().for_each(Process::assert_running);
    }

    pub(super) async fn terminate(self) {
        futures::future::join_all(self.0.iter().map(Process::terminate)).await;
    }

    pub(super) fn cpu_seconds(&self) -> Result<f64> {
        self.sum("stat", |stat| {
            let mut user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).map(str::parse::<f64>);
            Some((user_and_system.next()?.ok()? + user_and_system.next()?.ok()?) / TICKS_PER_SECOND)
        })
    }

    pub(super) fn peak_mib(&self) -> Result<f64> {
        self.sum("status", |status| {
            Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
        })
    }

    fn sum(&self, file: &str, read: impl Fn(&str) -> Option<f64>) -> Result<f64> {
        let of_one = |process: &Process| {
            let path = format!("/proc/{}/{file}", process.pid());
            read(&std::fs::read_to_string(&path)?).with_context(|| format!("cannot understand {path}"))
        };
        self.0.iter().map(of_one).sum()
    }
}
