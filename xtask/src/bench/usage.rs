//! What processes have used.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::time::ClockId;
use nix::unistd::Pid;
use testbed::{ControlPlane, Process};

use super::LONGEST_RUN;
use super::report::Figures;
use super::subject::Running;
use super::traffic::Traffic;

const LONGEST_SETTLING: Duration = Duration::from_secs(60);
/// Above what Kubernetes' polling takes, and well below any work.
const RESTING_CORES: f64 = 0.1;
/// Two elections may each renew a Lease.
const RESTING_WRITES_A_SECOND: u64 = 2;

pub(super) fn cpu_seconds<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Result<f64> {
    let of_one = |process: &Process| {
        process.assert_running();
        let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(process.pid().cast_signed()))?;
        Ok(Duration::from(clock.now()?).as_secs_f64())
    };
    processes.into_iter().map(of_one).sum()
}

pub(super) fn peak_mib(processes: &[Process]) -> Result<f64> {
    mib(processes, "VmHWM:")
}

pub(super) fn resident_mib(processes: &[Process]) -> Result<f64> {
    mib(processes, "VmRSS:")
}

fn mib(processes: &[Process], field: &str) -> Result<f64> {
    let of_one = |process: &Process| {
        let path = format!("/proc/{}/status", process.pid());
        let status = std::fs::read_to_string(&path)?;
        let kib = status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<f64>().ok());
        Ok(kib.with_context(|| format!("cannot understand {path}"))? / 1024.0)
    };
    processes.iter().map(of_one).sum()
}

fn server_cpu_seconds(plane: &ControlPlane) -> Result<f64> {
    cpu_seconds([plane.server().process(), plane.etcd().process()])
}

/// Waits until the subject has finished reading and working. One that polls, as Kubernetes' attach-detach does, may
/// never rest, so the wait is bounded.
pub(super) async fn until_resting(running: &Running) -> Result<()> {
    let (started, mut before) = (Instant::now(), f64::NEG_INFINITY);
    while cpu_seconds(&running.0)? - before > RESTING_CORES {
        if started.elapsed() > LONGEST_SETTLING {
            eprintln!("warning: the subject is still busy after {LONGEST_SETTLING:?}, and is measured as it is");
            break;
        }
        before = cpu_seconds(&running.0)?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

/// Waits for a second without work to store. Waiting for rest instead would charge a subject for its polling.
pub(super) async fn until_writes_end(plane: &ControlPlane) -> Result<()> {
    let started = Instant::now();
    loop {
        let before = plane.etcd().revision().await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        if plane.etcd().revision().await - before <= RESTING_WRITES_A_SECOND {
            return Ok(());
        }
        ensure!(started.elapsed() < LONGEST_RUN, "the subject never stops writing");
    }
}

pub(super) struct Stopwatch<'a> {
    plane: &'a ControlPlane,
    traffic_before: Traffic,
    server_cpu_before: f64,
    started: Instant,
}

impl<'a> Stopwatch<'a> {
    pub(super) async fn start(plane: &'a ControlPlane) -> Result<Self> {
        let traffic_before = Traffic::read(plane).await?;
        Ok(Self { plane, traffic_before, server_cpu_before: server_cpu_seconds(plane)?, started: Instant::now() })
    }

    /// The time and the servers' CPU until now, and all that the subject has used by the time its last event is written.
    /// Its traffic since the start is shared among `count` of `unit`, such as 2,000 of `pod`.
    pub(super) async fn stop(self, running: &Running, count: usize, unit: &str) -> Result<Figures> {
        let seconds = self.started.elapsed().as_secs_f64();
        let server_cpu = server_cpu_seconds(self.plane)? - self.server_cpu_before;
        until_writes_end(self.plane).await?;
        let figures = Figures::from([
            ("seconds", seconds),
            ("server_cpu_seconds", server_cpu),
            ("cpu_seconds", cpu_seconds(&running.0)?),
            ("peak_mib", peak_mib(&running.0)?),
        ]);
        let traffic = Traffic::read(self.plane).await?.since(&self.traffic_before, &running.0)?;
        let add = |figures: Figures, (name, total)| figures.with(&format!("{name}_per_{unit}"), total / count as f64);
        Ok(traffic.into_iter().fold(figures, add))
    }
}
