use super::*;
use crate::chaos::evidence::{StaleWrite, Stall};
use leases::SCHEDULER;

/// Replica 0 leads the scheduler from second 0, and its Lease runs out at 15.
fn led() -> History {
    history([]).lead(SCHEDULER, 0, 0)
}

#[test]
fn a_lease_is_taken_only_after_it_ran_out_or_was_released() {
    led().lead(SCHEDULER, 1, 15).passes();
    led().put(lease_at(SCHEDULER, "", 3)).lead(SCHEDULER, 1, 4).passes();
    led().lead(SCHEDULER, 1, 14).fails("was taken while held");
    led().lead(SCHEDULER, 0, 2).lead(SCHEDULER, 1, 15).fails("was taken while held");
}

#[test]
fn only_the_holder_of_the_right_lease_writes() {
    led().send(binding("web", 14, 14)).passes();
    for history in [
        led().send(binding("web", 16, 16)),
        led().send(binding("web", -1, 1)),
        led().send(Write { replica: 1, ..binding("web", 1, 1) }),
        led().put(lease_at(SCHEDULER, "", 3)).send(binding("web", 4, 4)),
        history([]).lead(leases::TTL, 0, 0).send(binding("web", 1, 1)),
    ] {
        history.fails("was sent without the Lease");
    }
}

#[test]
fn a_pause_excuses_only_a_write_that_it_can_have_interrupted() {
    let paused = |replica, from, created, sent| {
        let pod = objects::pod("web").with(json!({"metadata": {"creationTimestamp": at(created)}}));
        let mut history = led().put(pod).send(binding("web", sent, sent));
        history.0.stalls.push(Stall { replica, from: at(from), to: at(30) });
        history
    };
    paused(0, 5, 1, 31).passes();
    for history in [paused(1, 5, 1, 31), paused(0, 16, 1, 31), paused(0, 5, 6, 31), paused(0, 5, 1, 40)] {
        history.fails("was sent without the Lease");
    }
}

#[test]
fn a_write_has_a_timeout_and_a_uid() {
    for timeout in [None, Some(MARGIN), Some(MARGIN * 100)] {
        led().send(Write { timeout, ..binding("web", 1, 1) }).fails("does not have the time");
    }
    let unguarded = Write { uid: None, ..binding("web", 1, 1) };
    led().send(unguarded.clone()).fails("does not name a UID");
    led().send(Write { verb: "delete".into(), subresource: String::new(), ..unguarded }).fails("does not name a UID");
}

#[test]
fn a_late_write_is_reported_and_no_other() {
    let outcome = |ended, is_staged: bool, is_reported: bool| {
        let write = StaleWrite { resource: PODS, name: "web".into() };
        let mut history = led().send(binding("web", 1, ended));
        history.0.staged.extend(is_staged.then(|| write.clone()));
        history.0.reported.extend(is_reported.then_some(write));
        history
    };
    outcome(20, true, true).passes();
    outcome(20, true, false).fails("was not reported");
    outcome(2, true, false).fails("did not land");
    outcome(2, false, true).fails("was in time");
}
