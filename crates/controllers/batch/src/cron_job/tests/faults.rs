//! Lost writes, restarts and new leaders.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use client::{WriteGate, uptime};
use simulator::Interception;

use super::*;

fn stand_by(cluster: &Cluster, faults: Faults, seed: u64) -> (JoinHandle<anyhow::Result<()>>, WriteGate) {
    let gate = WriteGate::leased(Duration::from_secs(60), 1);
    (start(&context(cluster, faults, seed).for_controller(&gate)), gate)
}

fn lead(gate: &WriteGate) {
    gate.open_until(0, uptime() + Duration::from_secs(1_000_000));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_deleted_before_any_status_has_it_does_not_run_again() {
    let cluster = with_cron_job(json!({}));
    let (_, gate) = stand_by(&cluster, Faults::default(), 0);
    wait(61).await;
    add_job(&cluster, 1, true);
    cluster.delete(&path(1), Value::Null).unwrap();
    wait(15).await;
    lead(&gate);
    wait(60).await;
    assert_eq!(runs(&cluster), [1, 2]);
}

/// `intercept` is given each request's method and target.
fn start_behind(
    cluster: &Cluster,
    intercept: impl Fn(&str, &str) -> Option<Interception> + Send + Sync + 'static,
) -> JoinHandle<anyhow::Result<()>> {
    start(&Context::new(cluster.intercepted_client(Faults::default(), 0, move |request| {
        intercept(request.method().as_str(), &request.uri().to_string()).unwrap_or(Interception::Pass)
    })))
}

fn without_replay(_: &str, target: &str) -> Option<Interception> {
    (target.contains("tick-") && target.contains("watch=")).then_some(Interception::Refuse(410, "Expired"))
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_in_mid_run_the_servers_changes_or_the_jobs_events_tell_whether_it_ran() {
    for (is_created, has_replay, reads_events) in
        [(true, true, false), (false, true, true), (true, false, true), (false, false, true), (false, false, false)]
    {
        let (cluster, writes) = (with_cron_job(json!({})), AtomicUsize::new(0));
        // The announcement passes, and perhaps the Job.
        let first = start_behind(&cluster, move |method, target| {
            let is_counted = method != "GET" && target.contains("jobs");
            (is_counted && writes.fetch_add(1, Ordering::Relaxed) > is_created.into()).then_some(Interception::Hang)
        });
        wait(61).await;
        first.abort();
        assert_eq!(cluster.delete(&path(1), Value::Null).is_ok(), is_created);
        let job = json!({"kind": "Job", "name": format!("tick-{}", START + i64::from(is_created))});
        let event = json!({"metadata": {"name": "of-this-or-an-earlier-job"}, "involvedObject": job});
        cluster.create("/api/v1/namespaces/default/events", event).unwrap();
        start_behind(&cluster, move |method, target| {
            let refusal =
                (!reads_events && target.contains("involvedObject")).then_some(Interception::Refuse(403, "Forbidden"));
            without_replay(method, target).filter(|_| !has_replay).or(refusal)
        });
        wait(70).await;
        assert_eq!(runs(&cluster), [1, 2], "{is_created} {has_replay} {reads_events}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_job_is_retried_with_backoff_and_needs_no_replay() {
    let cluster = with_cron_job(json!({"schedule": "1 0 * * *"}));
    let first = start_behind(&cluster, |method, target| {
        (method == "POST" && target.contains("jobs")).then_some(Interception::Refuse(403, "Forbidden"))
    });
    wait(3600).await;
    first.abort();
    assert!((10..60).contains(&cluster.history().iter().filter(|it| it.resource == "cronjobs.batch").count()));
    start_behind(&cluster, without_replay);
    wait(1).await;
    assert_eq!(runs(&cluster), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_job_runs_even_if_its_announcement_stays_and_the_changes_are_lost() {
    let (cluster, writes) = (with_cron_job(json!({})), AtomicUsize::new(0));
    // The announcement passes. The Job, the withdrawal and the next announcement do not.
    start_behind(&cluster, move |method, target| {
        let is_counted = method != "GET" && target.contains("jobs");
        let is_refused = is_counted && (1..=3).contains(&writes.fetch_add(1, Ordering::Relaxed));
        without_replay(method, target).or(is_refused.then_some(Interception::Refuse(403, "Forbidden")))
    });
    wait(110).await;
    assert_eq!((runs(&cluster), events(&cluster, "MissSchedule")), (vec![1], 0));
}

#[tokio::test(start_paused = true)]
async fn through_lag_lost_replies_restarts_and_early_deletions_each_time_runs_once() {
    for seed in 0..15 {
        let policy = ["Allow", "Forbid", "Replace"][seed as usize % 3];
        let spec = json!({"schedule": "*/5 * * * *", "concurrencyPolicy": policy, "successfulJobsHistoryLimit": 0});
        let cluster = with_cron_job(spec);
        let (mut rng, faults) = (fastrand::Rng::with_seed(seed), Faults { failed_writes: 0.25, ..FAULTS });
        let stand_by = |seed| stand_by(&cluster, faults, seed);
        let (mut leader, mut next) = (stand_by(seed), stand_by(seed + 100));
        lead(&leader.1);
        for round in 1..=8 {
            // Everything happens in the seconds after the time, while the run is being recorded.
            tokio::time::sleep(Duration::from_secs(round * 300) - cluster_age(&cluster)).await;
            let takeover = rng.u8(..12);
            for step in 0..24 {
                tokio::time::sleep(Duration::from_millis(rng.u64(..500))).await;
                let unfinished: Vec<_> = cluster.list(JOBS).into_iter().filter(|job| job["status"].is_null()).collect();
                assert!(policy == "Allow" || unfinished.len() <= 1, "seed {seed}");
                match (rng.u8(..8), rng.choice(minutes(unfinished.iter().map(name)))) {
                    (0, Some(minute)) => finish(&cluster, minute, "Complete"),
                    (1..5, Some(minute)) => drop(cluster.delete(&path(minute), Value::Null).unwrap()),
                    _ => {}
                }
                // The successor is a standby, or has only just started and has seen nothing.
                for succession in (0..rng.u64(1..=2)).filter(|_| step == takeover) {
                    leader.0.abort();
                    leader = std::mem::replace(&mut next, stand_by(seed + round + succession));
                    lead(&leader.1);
                }
            }
        }
        wait(200).await;
        [leader.0, next.0].iter().for_each(JoinHandle::abort);
        let runs = runs(&cluster);
        assert!(runs.is_sorted_by(|a, b| a < b), "seed {seed}: {runs:?}");
        assert!(policy == "Forbid" || runs.len() == 8, "seed {seed}: {runs:?}");
    }
}

fn cluster_age(cluster: &Cluster) -> Duration {
    cluster.now().as_duration().unsigned_abs() - Duration::from_secs(START as u64 * 60)
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_status_write_was_lost_is_active_for_the_next_leader() {
    let cluster = with_cron_job(json!({"concurrencyPolicy": "Forbid"}));
    let first = start(&context(&cluster, Faults::default(), 0));
    wait(70).await;
    first.abort();
    cluster.patch(&format!("{TICK}/status"), json!({"status": {"active": null, "lastScheduleTime": null}})).unwrap();
    wait(120).await;
    start(&context(&cluster, Faults::default(), 0));
    wait(1).await;
    assert_eq!((runs(&cluster), active(&cluster), events(&cluster, "UnexpectedJob")), (vec![1], vec![1], 0));
}
