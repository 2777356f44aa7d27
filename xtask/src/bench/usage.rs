//! What processes have used, from `/proc`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use testbed::{ControlPlane, Process};

use super::LONGEST_RUN;
use super::report::Figures;
use super::subject::Running;

/// Linux reports CPU time in these, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;
const LONGEST_SETTLING: Duration = Duration::from_secs(60);

fn sum<'a>(
    processes: impl IntoIterator<Item = &'a Process>,
    file: &str,
    read: impl Fn(&str) -> Option<f64>,
) -> Result<f64> {
    let of_one = |process: &Process| {
        let path = format!("/proc/{}/{file}", process.pid());
        read(&std::fs::read_to_string(&path)?).with_context(|| format!("cannot understand {path}"))
    };
    processes.into_iter().map(of_one).sum()
}

pub(super) fn cpu_seconds<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Result<f64> {
    sum(processes, "stat", |stat| {
        let mut user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).map(str::parse::<f64>);
        Some((user_and_system.next()?.ok()? + user_and_system.next()?.ok()?) / TICKS_PER_SECOND)
    })
}

pub(super) fn peak_mib(processes: &[Process]) -> Result<f64> {
    mib(processes, "VmHWM:")
}

pub(super) fn resident_mib(processes: &[Process]) -> Result<f64> {
    mib(processes, "VmRSS:")
}

fn mib(processes: &[Process], field: &str) -> Result<f64> {
    sum(processes, "status", |status| {
        Some(status.split_once(field)?.1.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
    })
}

fn server_cpu_seconds(plane: &ControlPlane) -> Result<f64> {
    cpu_seconds([plane.server().process(), plane.etcd().process()])
}

/// Waits until the subject has finished reading and working. One that polls, as Kubernetes' attach-detach does, may
/// never rest, so the wait is bounded.
pub(super) async fn until_resting(running: &Running) -> Result<()> {
    let (started, mut before) = (Instant::now(), f64::NEG_INFINITY);
    while cpu_seconds(&running.0)? - before > 0.015 {
        if started.elapsed() > LONGEST_SETTLING {
            eprintln!("warning: the subject is still busy after {LONGEST_SETTLING:?}, and is measured as it is");
            break;
        }
        before = cpu_seconds(&running.0)?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

/// Waits for a second in which nothing is stored. Waiting for rest instead would charge a subject for its polling.
async fn until_writes_end(plane: &ControlPlane) -> Result<()> {
    let started = Instant::now();
    loop {
        let before = plane.etcd().revision().await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        if plane.etcd().revision().await == before {
            return Ok(());
        }
        ensure!(started.elapsed() < LONGEST_RUN, "the subject never stops writing");
    }
}

pub(super) struct Stopwatch<'a> {
    plane: &'a ControlPlane,
    pub(super) started: Instant,
    server_cpu_before: f64,
}

impl<'a> Stopwatch<'a> {
    pub(super) fn start(plane: &'a ControlPlane) -> Result<Self> {
        Ok(Self { plane, started: Instant::now(), server_cpu_before: server_cpu_seconds(plane)? })
    }

    /// The time and the servers' CPU until now, and all that the subject has used by the time its last event is written.
    pub(super) async fn stop(self, running: &Running) -> Result<Figures> {
        let seconds = self.started.elapsed().as_secs_f64();
        let server_cpu = server_cpu_seconds(self.plane)? - self.server_cpu_before;
        until_writes_end(self.plane).await?;
        Ok(Figures::from([
            ("seconds", seconds),
            ("server_cpu_seconds", server_cpu),
            ("cpu_seconds", cpu_seconds(&running.0)?),
            ("peak_mib", peak_mib(&running.0)?),
        ]))
    }
}
