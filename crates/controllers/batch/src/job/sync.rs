//! One step of a Job that has not finished.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use controller::{Event, Requeue, Result, SyncContext, Write};
use futures::future::join_all;
use model::{Job, JobRun, JobStatus, Owner, Pod};
use ownership::{pods, subject};

use super::{
    BURST, JobKey, Jobs, conditions, counting, finalizers, metrics,
    new_pod::NewPods,
    outcome::{Outcome, time_to_deadline},
    progress::{Progress, count},
    scaling::{self, Scaling},
};

pub(super) async fn sync(cx: &SyncContext<Jobs>, job: &Arc<Job>, run: &JobRun) -> Result<Requeue> {
    if !matches!(run.spec.completion_mode.as_str(), "" | "NonIndexed" | "Indexed") {
        let message = "Skipped Job sync because completion mode is unknown";
        cx.event(Event::warning(subject(&**job), "UnknownCompletionMode", message));
        return Ok(Requeue::OnChange);
    }
    let (began, mut action) = (cx.now(), "reconciling");
    let result = match claim(cx, job).await {
        Ok(Some(pods)) => step(cx, job, run, &pods, &mut action).await,
        unclaimed => unclaimed.map(|_| Requeue::OnChange),
    };
    metrics::synced(run, result.is_ok(), action, cx.now().duration_since(began));
    result
}

/// `None` if the watch has more to show first. A pod's record has the Job part only once it is adopted.
async fn claim(cx: &SyncContext<Jobs>, job: &Arc<Job>) -> Result<Option<Vec<Arc<Pod>>>> {
    let candidates = cx.state(|state| state.candidates(job));
    let claimed = ownership::claim(cx, job, candidates, |_| true).await;
    if claimed.is_err() {
        cx.state(|state| state.check_again(&job.meta.uid));
    }
    Ok(claimed?.filter(|pods| pods.iter().all(|pod| pod.meta.controller().is_some())))
}

/// `action` is set to the label of the sync's metrics.
async fn step(
    cx: &SyncContext<Jobs>,
    job: &Job,
    run: &JobRun,
    pods: &[Arc<Pod>],
    action: &mut &'static str,
) -> Result<Requeue> {
    let (spec, mut status, now) = (&run.spec, JobStatus::clone(&run.status), cx.now());
    let progress = Progress::new(spec, &run.status, pods);
    conditions::start(&mut status, spec, now);
    let outcome = Outcome::decide(&progress, &status, now);
    let is_scaled = outcome.is_none() && !job.meta.deleting;
    let backoff = cx.state(|state| state.backoff(job, spec, pods, now));
    let scaling = if is_scaled { scaling::plan(&progress, backoff, now) } else { Scaling::None };
    let mut wait = time_to_deadline(spec, &status, now).filter(|_| outcome.is_none());

    let mut counts = Counts::of(&progress);
    let mut scaled = Ok(());
    match scaling {
        Scaling::None if is_scaled => *action = "tracking",
        Scaling::None => {}
        Scaling::Wait(backoff) => (*action, wait) = ("pods_created", wait.into_iter().chain([backoff]).min()),
        Scaling::Create(attempts) => {
            *action = "pods_created";
            scaled = create(cx, job, run, attempts, &mut counts).await;
        }
        Scaling::Delete(surplus) => {
            *action = "pods_deleted";
            scaled = delete(cx, job, &surplus, &mut counts).await;
        }
    }

    let untracked = progress.active.iter().copied().filter(|pod| outcome.is_some() && !pod.is_tracked_by_job());
    let mut released: Vec<_> = untracked.take(BURST).cloned().collect();
    let is_counted = progress.uncounted.is_empty() && progress.unrecorded.is_empty();
    let is_stopped = counts.active == 0 && counts.terminating == 0;
    released.extend(counting::record(progress, &mut status, outcome.as_ref(), job.meta.deleting));
    status.active = count(counts.active);
    (status.ready, status.terminating) = (Some(count(counts.ready)), Some(count(counts.terminating)));
    let finish = outcome.as_ref().filter(|_| is_counted && is_stopped);
    match &outcome {
        Some(outcome) => conditions::conclude(&mut status, outcome, finish.is_some(), now),
        None if is_scaled && spec.suspend => conditions::suspend(&mut status, cx.state(|state| state.features), now),
        None => {}
    }

    // Only what is on record may lose its finalizer, and only an outcome on record may stop pods.
    let is_changed = status != *run.status;
    let recorded = async {
        if is_changed {
            write_status(cx, job, run, &status, finish).await?;
        }
        let (stopped, ended): (Vec<_>, Vec<_>) =
            released.into_iter().partition(|it| outcome.is_some() && it.is_active());
        let (deleted, released) =
            futures::join!(delete(cx, job, &stopped, &mut counts), finalizers::release(cx, &ended));
        deleted.and(released.inspect(|()| metrics::released(spec, &ended)))
    };
    let recorded = recorded.await;
    if let Err(error) = scaled.and(recorded) {
        // The deadline does not wait for the retry.
        cx.update(|_, queue| wait.into_iter().for_each(|wait| queue.add_after(JobKey::from(&job.meta), wait)));
        return Err(error);
    }
    // With no pod left to change, the last write has no burst to wait for.
    let is_nearly_finished = outcome.is_some() && finish.is_none() && is_stopped && is_changed;
    Ok(if is_nearly_finished { Requeue::After(Duration::ZERO) } else { wait.map_or(Requeue::OnChange, Requeue::After) })
}

/// Of the pods that have not ended, with the writes of this sync.
struct Counts {
    active: usize,
    ready: usize,
    terminating: usize,
}

impl Counts {
    fn of(Progress { active, terminating, .. }: &Progress) -> Self {
        let ready = active.iter().filter(|pod| is_ready(pod)).count();
        Self { active: active.len(), ready, terminating: terminating.len() }
    }
}

fn is_ready(pod: &Pod) -> bool {
    pod.lifecycle().ready_since.is_some()
}

async fn create(
    cx: &SyncContext<Jobs>,
    job: &Job,
    run: &JobRun,
    attempts: Vec<Option<scaling::Attempt>>,
    counts: &mut Counts,
) -> Result<()> {
    let (new, created) = (NewPods::new(job, run), AtomicUsize::new(0));
    let create_one = async |attempt| {
        pods::create_one(cx, job, new.pod(attempt)).await?;
        created.fetch_add(1, Ordering::Relaxed);
        Ok(())
    };
    let result = pods::in_batches(attempts, &create_one).await;
    counts.active += created.into_inner();
    result.or_else(|error| if error.is_namespace_terminating() { Ok(()) } else { Err(error) })
}

/// `pods` are active.
async fn delete(cx: &SyncContext<Jobs>, job: &Job, pods: &[Arc<Pod>], counts: &mut Counts) -> Result<()> {
    let results = join_all(pods.iter().map(|pod| finalizers::release_and_delete(cx, job, pod))).await;
    for (pod, _) in pods.iter().zip(&results).filter(|(_, result)| result.is_ok()) {
        counts.active -= 1;
        counts.ready -= usize::from(is_ready(pod));
        counts.terminating += 1;
    }
    results.into_iter().collect()
}

/// `finish` is the outcome, if this status is the last.
async fn write_status(
    cx: &SyncContext<Jobs>,
    job: &Job,
    run: &JobRun,
    status: &JobStatus,
    finish: Option<&Outcome>,
) -> Result<()> {
    let JobStatus { active, succeeded, failed, .. } = status;
    let action = format!("report {active} active, {succeeded} succeeded and {failed} failed pods");
    let object = run.metadata.with_status([Job::API_VERSION, Job::KIND], &run.status.with(status));
    cx.write(Write::update_status(job, object, action)).await?;

    metrics::counted(run, status);
    match [&*run.status, status].map(conditions::is_suspended) {
        [false, true] => cx.event(Event::normal(subject(job), "Suspended", "Job suspended")),
        [true, false] => cx.event(Event::normal(subject(job), "Resumed", "Job resumed")),
        _ => {}
    }
    let Some(outcome) = finish else { return Ok(()) };
    metrics::finished(run, outcome);
    if !outcome.is_success {
        cx.event(Event::warning(subject(job), outcome.known_reason(), outcome.message.as_str()));
        return Ok(());
    }
    if run.spec.completions.is_some_and(|completions| *succeeded > completions) {
        let message = "Too many succeeded pods running after completion count reached";
        cx.event(Event::warning(subject(job), "TooManySucceededPods", message));
    }
    cx.event(Event::normal(subject(job), "Completed", "Job completed"));
    Ok(())
}
