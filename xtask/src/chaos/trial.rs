//! One seed, from an empty control plane to a verdict.

use std::fs;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use fastrand::Rng;
use futures::FutureExt;
use serde::Serialize;
use testbed::{ControlPlane, PATIENCE, Sandbox};
use tokio::time::{Instant, sleep};

use super::evidence::Evidence;
use super::faults::Faults;
use super::recorder::Recorder;
use super::replicas::{self, Replica, Replicas, USERS};
use super::workload::Workload;
use super::{audit, check, plan};

/// How long the wanted state must last before the cluster counts as quiet.
const QUIET: Duration = Duration::from_secs(1);
const SHOWN_VIOLATIONS: usize = 12;

pub(super) struct Settings {
    pub(super) binary: PathBuf,
    pub(super) whole_manager: bool,
    pub(super) duration: Duration,
    pub(super) lease: Duration,
}

/// Returns a summary of what happened, or fails with the promises that were broken.
pub(super) async fn run(seed: u64, settings: &Settings) -> Result<String> {
    let mut rng = Rng::with_seed(seed);
    let plan = plan::draw(&mut rng, settings.duration, settings.lease);
    let files = Sandbox::new()?;
    let audit_log = files.dir().join("audit.log");
    let plane = start_plane(&files, &audit_log).await?;

    let (journal, recorder) = (plane.etcd().journal().await?, Recorder::default());
    let workload = Workload::set_up(plane.api(), &recorder).await;
    let replicas = Replicas::start(&plane, &settings.binary, settings.lease, settings.whole_manager).await;
    let mut faults = Faults {
        plane: &plane,
        replicas: &replicas,
        recorder: &recorder,
        workload: &workload,
        rng: rng.fork(),
        lease: settings.lease,
        leases: if settings.whole_manager { check::leases::WHOLE_MANAGER } else { check::leases::BESIDE },
        staged: Vec::new(),
        undone: Vec::new(),
        timeline: Vec::new(),
    };
    let play = async {
        let dealt = tokio::select! {
            dealt = faults.deal(&plan) => dealt,
            never = workload.churn(&mut rng) => match never {},
        };
        if dealt.is_ok() {
            settle(&plane, &recorder).await?;
        }
        dealt
    };
    let gather = async {
        let played = tokio::select! {
            // The testbed reports trouble by panicking, and the evidence is wanted then too.
            played = AssertUnwindSafe(play).catch_unwind() => played.unwrap_or_else(|_| Err(anyhow!("the testbed gave up"))),
            Err(crash) = replicas.supervise() => Err(crash),
            never = workload.stand_in(settings.whole_manager) => match never {},
        };
        // In this order, the history holds the renewal behind every audited write.
        let writes = audit::parse(&fs::read_to_string(&audit_log)?)?;
        recorder.catch_up(plane.etcd()).await?;
        anyhow::Ok((played, writes))
    };
    let (played, mut writes) = tokio::select! {
        gathered = gather => gathered?,
        Err(error) = recorder.follow(journal) => return Err(error),
    };
    writes.retain(|write| !faults.undone.iter().any(|undone| undone.contains(&write.sent)) || write.holder.is_some());
    let reported = replicas.each.iter().flat_map(Replica::reports).collect();
    replicas.each.iter().for_each(|replica| replica.process.kill());

    let evidence = Evidence {
        changes: recorder.changes(),
        writes,
        deleted_by_workload: workload.deleted(),
        stalls: replicas.stalls(),
        staged: faults.staged,
        reported,
        margin: replicas::margin(settings.lease).try_into()?,
    };
    let tally = check::Tally::of(&evidence);
    let mut violations = check::violations(&evidence);
    match played {
        Ok(()) => violations.extend(check::unsettled(&recorder.world()).into_iter().chain(tally.gaps())),
        Err(error) => violations.insert(0, format!("{error:#}")),
    }
    if violations.is_empty() {
        return Ok(format!("{plan:?}\n  {tally}"));
    }
    let kept = keep(seed, &evidence, &replicas, &violations, &faults.timeline)?;
    let shown = violations[..violations.len().min(SHOWN_VIOLATIONS)].join("\n  ");
    bail!(
        "{plan:?}\n  {shown}\n  All {} findings, the history and the logs are in {}",
        violations.len(),
        kept.display()
    )
}

async fn start_plane(files: &Sandbox, audit_log: &Path) -> Result<ControlPlane> {
    let policy = files.write("audit-policy.json", audit::policy().to_string());
    ControlPlane::builder()
        .feature_gates("StorageVersionMigrator=true")
        .runtime_config("storagemigration.k8s.io/v1alpha1=true,internal.apiserver.k8s.io/v1alpha1=true")
        // So that the history can be read straight from etcd.
        .flag("--storage-media-type=application/json")
        .flag("--etcd-compaction-interval=0")
        .flag(format!("--audit-policy-file={}", policy.display()))
        .flag(format!("--audit-log-path={}", audit_log.display()))
        .flag("--audit-log-maxsize=10000")
        .try_start()
        .await
}

/// Waits until the cluster stays in the wanted state, or for far less time than any periodic resync would need. A write
/// whose reply was lost may have to be waited out, which takes most of a minute.
async fn settle(plane: &ControlPlane, recorder: &Recorder) -> Result<()> {
    let (started, mut unsettled_at) = (Instant::now(), Instant::now());
    while unsettled_at.elapsed() < QUIET && started.elapsed() < 2 * PATIENCE {
        sleep(Duration::from_millis(200)).await;
        recorder.catch_up(plane.etcd()).await?;
        if !check::unsettled(&recorder.world()).is_empty() {
            unsettled_at = Instant::now();
        }
    }
    Ok(())
}

/// Saves what is needed to study a failure, and returns the directory.
fn keep(
    seed: u64,
    evidence: &Evidence,
    replicas: &Replicas,
    violations: &[String],
    timeline: &[String],
) -> Result<PathBuf> {
    let dir = tempfile::Builder::new().prefix(&format!("sternpost-chaos-{seed}-")).tempdir()?.keep();
    fs::write(dir.join("findings.txt"), violations.join("\n") + "\n")?;
    fs::write(dir.join("faults.txt"), timeline.join("\n") + "\n")?;
    fs::write(dir.join("changes.jsonl"), json_lines(&evidence.changes)?)?;
    fs::write(dir.join("writes.jsonl"), json_lines(&evidence.writes)?)?;
    fs::write(dir.join("stalls.jsonl"), json_lines(&evidence.stalls)?)?;
    for (user, replica) in USERS.iter().zip(&replicas.each) {
        fs::copy(replica.process.log_file(), dir.join(format!("{user}.log")))?;
    }
    Ok(dir)
}

fn json_lines(items: &[impl Serialize]) -> Result<String> {
    items.iter().map(|item| Ok(serde_json::to_string(item)? + "\n")).collect()
}
