//! The stable and beta metrics of `pkg/controller/job/metrics`.

use std::sync::{Arc, LazyLock};

use jiff::SignedDuration;
use metrics::{Counters, Histograms};
use model::{JobRun, JobSpec, JobStatus, Pod};

use super::{
    failure_policy::{Action, action_by_rule},
    outcome::Outcome,
};

struct Metrics {
    sync_seconds: Histograms<3>,
    syncs: Counters<3>,
    jobs_finished: Counters<3>,
    pods_finished: Counters<2>,
    failures_by_rule: Counters<1>,
    ended_and_tracked: Counters<1>,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let (of_sync, buckets) = (["completion_mode", "result", "action"], metrics::exponential_buckets(0.004, 2.0, 15));
    let (of_job, of_pod) = (["completion_mode", "result", "reason"], ["completion_mode", "result"]);
    Metrics {
        sync_seconds: metrics::histograms(
            "job_controller_job_sync_duration_seconds",
            "Time for a Job's sync",
            of_sync,
            buckets,
        ),
        syncs: metrics::counters("job_controller_job_syncs_total", "Syncs of Jobs", of_sync),
        jobs_finished: metrics::counters("job_controller_jobs_finished_total", "Jobs that have finished", of_job),
        pods_finished: metrics::counters(
            "job_controller_job_pods_finished_total",
            "Pods that Jobs have counted",
            of_pod,
        ),
        failures_by_rule: metrics::counters(
            "job_controller_pod_failures_handled_by_failure_policy_total",
            "Failed pods that matched a rule of their Job's policy",
            ["action"],
        ),
        ended_and_tracked: metrics::counters(
            "job_controller_terminated_pods_tracking_finalizer_total",
            "Pods that ended with a Job's finalizer, and that then lost it",
            ["event"],
        ),
    }
});

pub fn register_metrics() {
    LazyLock::force(&METRICS);
}

pub(super) fn synced(run: &JobRun, is_success: bool, action: &str, took: SignedDuration) {
    let labels = [mode(run), if is_success { "success" } else { "error" }, action];
    METRICS.sync_seconds.with(labels).observe(took.as_secs_f64().max(0.0));
    METRICS.syncs.with(labels).inc();
}

/// `new` has replaced the status in `run`.
pub(super) fn counted(run: &JobRun, new: &JobStatus) {
    let old = &run.status;
    for (result, old, new) in [("succeeded", old.succeeded, new.succeeded), ("failed", old.failed, new.failed)] {
        METRICS.pods_finished.with([mode(run), result]).inc_by(new.saturating_sub(old).try_into().unwrap_or(0));
    }
}

pub(super) fn finished(run: &JobRun, outcome: &Outcome) {
    let result = if outcome.is_success { "succeeded" } else { "failed" };
    METRICS.jobs_finished.with([mode(run), result, outcome.known_reason()]).inc();
}

/// The pods have been counted, and have lost their finalizer.
pub(super) fn released(spec: &JobSpec, pods: &[Arc<Pod>]) {
    for action in pods.iter().filter(|pod| pod.lifecycle().failed).filter_map(|pod| action_by_rule(spec, pod)) {
        let action = match action {
            Action::Count => "Count",
            Action::Ignore => "Ignore",
            Action::FailIndex => "FailIndex",
            Action::FailJob(_) => "FailJob",
        };
        METRICS.failures_by_rule.with([action]).inc();
    }
}

pub(super) fn pod_changed(old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
    let [before, now] = [old, new].map(|pod| pod.is_some_and(|pod| pod.finished && pod.is_tracked_by_job()));
    if before != now {
        METRICS.ended_and_tracked.with([if now { "add" } else { "delete" }]).inc();
    }
}

fn mode(run: &JobRun) -> &'static str {
    if run.spec.is_indexed() { "Indexed" } else { "NonIndexed" }
}
