//! The two sternpost processes, each behind a proxy of its own and restarted as a kubelet would.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use nix::sys::{ptrace, wait};
use nix::unistd::Pid;
use serde_json::{Value, json};
use testbed::objects::text;
use testbed::{ControlPlane, Process, Proxy, Signal, When};
use tokio::time::sleep;

use super::evidence::{StaleWrite, Stall};
use super::world::{ATTACHMENTS, PODS};

pub(super) const USERS: [&str; 2] = ["replica-0", "replica-1"];

const BESIDE: &[&str] = &["--controllers=*,attachdetach,replicaset,replicationcontroller,deployment,statefulset,job"];
const WHOLE_MANAGER: &[&str] = &[
    "kube-controller-manager",
    "--controllers=*,scheduler,svm,storage-version-gc,bootstrapsigner,tokencleaner",
    "--allocate-node-cidrs",
    "--cluster-cidr=10.244.0.0/16",
    // Simulated nodes send no heartbeats.
    "--node-monitor-grace-period=1h",
];

const LOST_LEASE: &str = "lost the Lease";
const STALE_WRITE: &str = "a stale or foreign write landed";

const PATROL: Duration = Duration::from_millis(100);
/// A patrol this late means that the proxies, which share its thread, were held up too.
const STALLED: SignedDuration = SignedDuration::from_millis(300);

/// The time that a Lease leaves between the last start of a write and its own end.
pub(super) fn margin(lease: Duration) -> Duration {
    lease / 4
}

pub(super) struct Replicas {
    pub(super) each: [Replica; 2],
    stalls: RefCell<Vec<Stall>>,
}

pub(super) struct Replica {
    index: usize,
    pub(super) process: Process,
    pub(super) proxy: Proxy,
    pub(super) restarts: Cell<usize>,
    was_told_to_end: Cell<bool>,
}

impl Replicas {
    pub(super) async fn start(plane: &ControlPlane, binary: &Path, lease: Duration, whole_manager: bool) -> Self {
        let selection = if whole_manager { WHOLE_MANAGER } else { BESIDE };
        let start = async |index: usize| {
            let everything = json!([
                {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]},
                {"nonResourceURLs": ["*"], "verbs": ["get"]},
            ]);
            plane.grant(USERS[index], everything).await;
            let proxy = Proxy::start_as(plane, USERS[index]).await;
            let flags = [
                "--secure-port=0",
                "--logging-format=json",
                "-v=2",
                "--gc-orphan-wait=1s",
                &proxy.kubeconfig_flag(),
                &format!("--leader-elect-lease-duration={}ms", lease.as_millis()),
                &format!("--leader-elect-renew-deadline={}ms", lease.as_millis() - margin(lease).as_millis()),
                &format!("--leader-elect-retry-period={}ms", lease.as_millis() / 5),
            ];
            let process = Process::run(binary, selection.iter().chain(&flags));
            Replica { index, process, proxy, restarts: Cell::new(0), was_told_to_end: Cell::new(false) }
        };
        Self { each: tokio::join!(start(0), start(1)).into(), stalls: RefCell::default() }
    }

    /// Restarts a replica that has ended, and fails unless it was told to or had lost a Lease.
    pub(super) async fn supervise(&self) -> Result<Infallible> {
        loop {
            let from = Timestamp::now();
            sleep(PATROL).await;
            let to = Timestamp::now();
            for replica in &self.each {
                if to.duration_since(from) > STALLED {
                    self.stalls.borrow_mut().push(Stall { replica: replica.index, from, to });
                }
                let Some(status) = replica.process.status() else { continue };
                let log = replica.process.log();
                let last_words = log.lines().last().unwrap_or_default();
                let had_cause = replica.was_told_to_end.take() && status.code().is_none_or(|code| code == 0)
                    || log.lines().any(|line| line.contains(LOST_LEASE));
                let crashed = !had_cause || log.contains("panicked at");
                ensure!(!crashed, "{} crashed ({status}): {last_words}", USERS[replica.index]);
                replica.process.restart();
                replica.restarts.update(|restarts| restarts + 1);
            }
        }
    }

    /// The replica that has claimed a Lease as `holder`, and the other one.
    pub(super) fn leader_and_standby(&self, holder: &str) -> (&Replica, &Replica) {
        let [a, b] = &self.each;
        if a.proxy.count(&When::write("*/leases*").body(holder)) > 0 { (a, b) } else { (b, a) }
    }

    /// Keeps a replica stopped for as long as `meanwhile` runs.
    pub(super) async fn pause<T>(&self, replica: &Replica, meanwhile: impl Future<Output = T>) -> T {
        let from = Timestamp::now();
        replica.process.signal(Signal::SIGSTOP);
        let outcome = meanwhile.await;
        replica.process.signal(Signal::SIGCONT);
        self.stalls.borrow_mut().push(Stall { replica: replica.index, from, to: Timestamp::now() });
        outcome
    }

    /// Keeps only the main thread stopped, as a long computation would, for as long as `meanwhile` runs.
    pub(super) async fn stall_controllers(&self, replica: &Replica, meanwhile: impl Future<Output = ()>) -> Result<()> {
        let (from, thread) = (Timestamp::now(), Pid::from_raw(replica.process.pid().cast_signed()));
        ptrace::seize(thread, ptrace::Options::empty())?;
        ptrace::interrupt(thread)?;
        wait::waitpid(thread, None)?;
        meanwhile.await;
        ptrace::detach(thread, None)?;
        self.stalls.borrow_mut().push(Stall { replica: replica.index, from, to: Timestamp::now() });
        Ok(())
    }

    pub(super) fn heal(&self) {
        self.each.iter().for_each(|replica| replica.proxy.heal());
    }

    pub(super) fn stalls(&self) -> Vec<Stall> {
        self.stalls.borrow().clone()
    }
}

impl Replica {
    pub(super) fn end(&self, signal: Signal) {
        self.was_told_to_end.set(true);
        self.process.signal(signal);
    }

    /// The stale bindings and attachments that it has logged, across restarts.
    pub(super) fn reports(&self) -> Vec<StaleWrite> {
        let log = fs::read_to_string(self.process.log_file()).unwrap_or_default();
        let report = |line: &str| {
            let entry: Value = serde_json::from_str(line).ok()?;
            let resource = match text(&entry["kind"]) {
                "binding" | "unfit_binding" => PODS,
                "attachment" => ATTACHMENTS,
                _ => return None,
            };
            Some(StaleWrite { resource, name: text(&entry["object"]).rsplit('/').next()?.to_owned() })
        };
        log.lines().filter(|line| line.contains(STALE_WRITE)).filter_map(report).collect()
    }
}
