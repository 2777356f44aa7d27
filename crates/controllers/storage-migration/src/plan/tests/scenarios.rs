use std::time::Duration;

use super::cluster::{Cluster, failed};
use crate::plan::{
    Action, ActionResult, Cause, Failure, Fault, Listing, Migration, Observation, Progress, REQUEST_TIMEOUT, Settings,
};

const CONTROLLER: Settings =
    Settings { concurrency: 8, give_up_after: None, dry_run: false, request_timeout: REQUEST_TIMEOUT };
const COMMAND: Settings = Settings { give_up_after: Some(Duration::from_secs(90)), ..CONTROLLER };

fn start(settings: Settings, cluster: &Cluster) -> Migration {
    Migration::new(settings, None, Duration::ZERO, cluster.now)
}

/// Counts requests afresh.
fn restart(migration: &Migration, cluster: &mut Cluster) -> Migration {
    cluster.requests.clear();
    let saved = Progress::load(&migration.progress().unwrap().save("m", None), "m", None).unwrap();
    Migration::new(CONTROLLER, Some(saved), Duration::ZERO, cluster.now)
}

/// Answers with `serve` until the migration ends or has had `seconds`.
fn drive(
    migration: &mut Migration,
    cluster: &mut Cluster,
    seconds: u64,
    mut serve: impl FnMut(&mut Cluster, Action) -> ActionResult,
) {
    let end = cluster.now + Duration::from_secs(seconds);
    while migration.result().is_none() && cluster.now < end {
        match migration.next(cluster.now) {
            Some((ticket, action)) => migration.handle(ticket, serve(cluster, action), cluster.now),
            None => cluster.now = migration.wake_at().unwrap_or(cluster.now),
        }
    }
}

fn failing_for(stuck: impl Fn(u32) -> bool) -> impl FnMut(&mut Cluster, Action) -> ActionResult {
    move |cluster, action| match &action {
        Action::Rewrite(task) if stuck(task.object.name.parse().unwrap()) => failed(action),
        _ => cluster.serve(action),
    }
}

#[test]
fn the_second_pass_rewrites_only_what_others_wrote() {
    let mut cluster = Cluster::new(true, 1200);
    let mut migration = start(CONTROLLER, &cluster);
    drive(&mut migration, &mut cluster, 66, |cluster, action| {
        if matches!(&action, Action::Rewrite(task) if task.object.name == "1000") {
            cluster.write_as(3, 1);
        }
        cluster.serve(action)
    });
    assert_eq!(migration.result(), Some(&Ok(())));
    assert_eq!(cluster.requests.iter().filter(|(_, count)| **count != 1).collect::<Vec<_>>(), [(&3, &2)]);
    assert_eq!(cluster.stored_versions, [2].into());
    assert_eq!(migration.expected(), Some(1200));
}

#[test]
fn the_wait_counts_from_the_change_and_overlaps_the_work() {
    let mut cluster = Cluster::new(true, 3);
    let changed = cluster.now;
    cluster.now += Duration::from_secs(40);
    let mut migration = start(COMMAND, &cluster);
    drive(&mut migration, &mut cluster, 20, Cluster::serve);
    assert!(migration.is_draining() && cluster.is_migrated());
    cluster.write_late(7);
    drive(&mut migration, &mut cluster, 60, Cluster::serve);
    assert_eq!((migration.result(), cluster.now - changed), (Some(&Ok(())), Duration::from_secs(65)));
    assert_eq!((migration.tally().rewritten, cluster.is_migrated()), (4, true));
}

#[test]
fn a_restore_is_caught_whenever_it_comes() {
    for (custom, later_writes) in [(true, 0), (true, 5000), (false, 0), (false, 5000)] {
        let mut restores = 0;
        for moment in 0.. {
            let mut cluster = Cluster::new(custom, 9);
            (cluster.page_size, cluster.now) = (2, cluster.now + Duration::from_secs(100));
            let (backup, mut migration, mut served) = (cluster.clone(), start(CONTROLLER, &cluster), 0);
            drive(&mut migration, &mut cluster, 7200, |cluster, action| {
                served += 1;
                if served - 1 != moment {
                    return cluster.serve(action);
                }
                // A trim is sent the moment that the proof is complete, so a restore can only fail it.
                let reply = if matches!(action, Action::Trim(_)) { failed(action) } else { cluster.serve(action) };
                cluster.restore(&backup, later_writes);
                reply
            });
            assert!(migration.result() == Some(&Ok(())) && cluster.is_migrated(), "restored at request {moment}");
            if served <= moment {
                cluster.restore(&backup, later_writes);
                migration.reopen(cluster.now);
                drive(&mut migration, &mut cluster, 60, Cluster::serve);
                assert!(migration.result() == Some(&Ok(())) && cluster.is_migrated(), "restored after the result");
                break;
            }
            restores += 1;
        }
        assert!(restores > 20);
    }
}

fn broken() -> Fault {
    Fault { message: "500".into(), cause: Cause::Request }
}

#[test]
fn what_a_healthy_server_keeps_failing_ends_the_migration() {
    for (fails, message, rewritten) in [
        (
            (|action| matches!(action, Action::Rewrite(task) if task.object.name == "4")) as fn(&Action) -> bool,
            "migration encountered unhandled error: 1 refused: ns/4 (500)",
            2999,
        ),
        (|action| matches!(action, Action::Rewrite(_)), "migration encountered unhandled error: 100 refused: ", 0),
        (|action| matches!(action, Action::List(Some(_))), "gave up: 500", 500),
        (|action| matches!(action, Action::Trim(_)), "gave up: 500", 3000),
    ] {
        let mut cluster = Cluster::new(true, 3000);
        let mut migration = start(CONTROLLER, &cluster);
        drive(&mut migration, &mut cluster, 200, |cluster, action| {
            let mut reply = if fails(&action) { failed(action) } else { return cluster.serve(action) };
            *reply.fault().unwrap() = broken();
            reply
        });
        let failure = migration.result().unwrap().as_ref().unwrap_err().to_string();
        assert!(failure.starts_with(message), "{failure}");
        assert_eq!((migration.tally().rewritten, cluster.stored_versions.len()), (rewritten, 2));
    }
}

#[test]
fn a_failing_object_holds_up_neither_the_rest_nor_a_restart() {
    let mut cluster = Cluster::new(false, 3000);
    let mut migration = start(CONTROLLER, &cluster);
    drive(&mut migration, &mut cluster, 3600, failing_for(|key| key == 1700));
    assert_eq!(migration.activity(), "rewriting objects; last error: ns/1700: 503");
    assert_eq!(migration.tally().rewritten, 2999);

    let mut migration = restart(&migration, &mut cluster);
    cluster.compact();
    drive(&mut migration, &mut cluster, 60, Cluster::serve);
    assert_eq!((migration.result(), migration.tally().total()), (Some(&Ok(())), 3000));
    assert_eq!(cluster.requests.keys().next(), Some(&1500));
    assert!(cluster.is_migrated());
}

#[test]
fn a_restart_does_not_make_the_second_pass_repeat_the_first() {
    let mut cluster = Cluster::new(true, 1200);
    let mut migration = start(CONTROLLER, &cluster);
    drive(&mut migration, &mut cluster, 70, failing_for(|key| key == 1100));
    let mut migration = restart(&migration, &mut cluster);
    drive(&mut migration, &mut cluster, 1, Cluster::serve);
    assert_eq!(migration.result(), Some(&Ok(())));
    assert!(cluster.requests.into_iter().eq((1000..1200).map(|key| (key, 1))));
}

#[test]
fn an_outage_does_not_pull_the_whole_list_into_memory() {
    let mut cluster = Cluster::new(false, 3000);
    let (mut pages, mut serve) = (0, failing_for(|_| true));
    drive(&mut start(CONTROLLER, &cluster), &mut cluster, 120, |cluster, action| {
        pages += u32::from(matches!(action, Action::List(_)));
        serve(cluster, action)
    });
    assert_eq!(pages, 1);
}

#[test]
fn refusals_are_counted_and_the_first_twenty_named() {
    let mut cluster = Cluster::new(true, 1200);
    cluster.refusing = (0..1200).step_by(40).collect();
    let mut migration = start(CONTROLLER, &cluster);
    drive(&mut migration, &mut cluster, 60, Cluster::serve);
    let message = migration.result().unwrap().as_ref().unwrap_err().to_string();
    assert!(
        message.starts_with("migration encountered unhandled error: 30 refused: ns/0 (denied), ns/40"),
        "{message}"
    );
    assert!(message.ends_with("ns/760 (denied), and 10 more"), "{message}");
    assert_eq!((migration.tally().rewritten, cluster.stored_versions.len()), (1170, 2));
}

#[test]
fn nothing_is_written_while_servers_disagree() {
    let mut cluster = Cluster::new(false, 3);
    let mut migration = start(CONTROLLER, &cluster);
    drive(&mut migration, &mut cluster, 15, Cluster::serve);
    assert_eq!(migration.activity(), "waiting for API servers to agree on an encoding version; they write [1, 2]");
    assert!(cluster.requests.is_empty());
}

#[test]
fn an_observation_from_before_the_last_rewrite_confirms_nothing() {
    let mut cluster = Cluster::new(false, 1);
    let mut migration = start(CONTROLLER, &cluster);
    drive(&mut migration, &mut cluster, 30, failing_for(|_| true));
    cluster.now += Duration::from_secs(60);
    let (observing, observe) = migration.next(cluster.now).unwrap();
    let (rewriting, rewrite) = migration.next(cluster.now).unwrap();
    assert_eq!(observe, Action::Observe);

    let early = cluster.serve(observe);
    cluster.switch_to(3);
    migration.handle(rewriting, cluster.serve(rewrite), cluster.now);
    migration.handle(observing, early, cluster.now);
    assert_eq!(migration.result(), None);
    drive(&mut migration, &mut cluster, 90, Cluster::serve);
    assert!(migration.result() == Some(&Ok(())) && cluster.is_migrated());
}

#[test]
fn a_missing_resource_fails_once_the_migration_is_a_minute_old() {
    let mut cluster = Cluster::new(false, 0);
    let began = cluster.now;
    let mut migration = Migration::new(CONTROLLER, None, Duration::from_secs(50), began);
    drive(&mut migration, &mut cluster, 600, |_, _| {
        ActionResult::Observed(Ok(Observation::Missing { nearest: vec!["secrets".into()] }))
    });
    let message = migration.result().unwrap().as_ref().unwrap_err().to_string();
    assert_eq!(message, "resource does not exist in discovery; did you mean secrets?");
    assert_eq!(cluster.now - began, Duration::from_secs(10));
}

#[test]
fn a_server_that_rejects_every_continue_token_fails_the_migration() {
    for offers_another in [false, true] {
        let mut cluster = Cluster::new(false, 600);
        let mut migration = start(CONTROLLER, &cluster);
        let mut rejected = 0;
        drive(&mut migration, &mut cluster, 600, |cluster, action| match action {
            Action::List(Some(token)) => {
                rejected += 1;
                assert!(rejected <= 10);
                ActionResult::Listed(Ok(Listing::Expired(offers_another.then_some(token))))
            }
            action => cluster.serve(action),
        });
        let message = migration.result().unwrap().as_ref().unwrap_err().to_string();
        assert_eq!(message, "gave up: the server rejected its own continue tokens 10 times");
    }
}

#[test]
fn only_a_command_gives_up() {
    let mut cluster = Cluster::new(false, 9);
    let mut migration = start(COMMAND, &cluster);
    drive(&mut migration, &mut cluster, 600, failing_for(|key| key == 4));
    assert_eq!(migration.result(), Some(&Err(Failure::Stalled("rewriting objects; last error: ns/4: 503".into()))));
    assert_eq!(migration.tally().rewritten, 8);

    for (settings, result) in [(COMMAND, Some(Err(Failure::Stalled("forbidden".into())))), (CONTROLLER, None)] {
        let mut migration = start(settings, &cluster);
        drive(&mut migration, &mut cluster, 30, |_, _| {
            ActionResult::Observed(Err(Fault { message: "forbidden".into(), cause: Cause::Forbidden }))
        });
        assert_eq!(migration.result(), result.as_ref());
    }
}

/// Fails every other list for `seconds`, so that each retry works and no pass is whole. Returns the number of lists.
fn with_flaky_lists(settings: Settings, cause: Cause, seconds: u64) -> (Migration, u32) {
    let mut cluster = Cluster::new(false, 3);
    cluster.now += Duration::from_secs(100);
    let (mut migration, mut lists) = (start(settings, &cluster), 0);
    let end = cluster.now + Duration::from_secs(seconds);
    drive(&mut migration, &mut cluster, seconds + 20, |cluster, action| {
        lists += u32::from(matches!(action, Action::List(_)));
        match action {
            Action::List(_) if lists % 2 == 1 && cluster.now < end => {
                ActionResult::Listed(Err(Fault { cause, ..broken() }))
            }
            action => cluster.serve(action),
        }
    });
    (migration, lists)
}

#[test]
fn interrupted_passes_back_off_and_then_fail_with_the_last_error() {
    let failure = |passes| {
        Err(Failure::Stalled(format!("failed requests interrupted {passes} checking passes; last error: 500")))
    };
    let (migration, lists) = with_flaky_lists(CONTROLLER, Cause::Request, 3600);
    assert_eq!((migration.result(), lists), (Some(&failure(30)), 62));
    assert_eq!(with_flaky_lists(COMMAND, Cause::Outage, 3600).0.result(), Some(&failure(13)));
}

#[test]
fn a_controller_outlasts_minutes_of_failures_and_any_outage() {
    for (cause, seconds, max_lists) in [(Cause::Request, 300, 60), (Cause::Outage, 3600, 500)] {
        let (migration, lists) = with_flaky_lists(CONTROLLER, cause, seconds);
        assert!(migration.result() == Some(&Ok(())) && lists <= max_lists, "{cause:?}: {lists} lists");
    }
}
