//! A budget's status, from its counts or from the failure to get them.

use jiff::Timestamp;
use model::{BudgetCondition, BudgetStatus, BudgetTerms, IntOrPercent, Time};

use crate::evictions::Health;

const DISRUPTION_ALLOWED: &str = "DisruptionAllowed";
const SYNC_FAILED: &str = "SyncFailed";
/// The server refuses a condition whose message is very long.
const LONGEST_MESSAGE: usize = 1024;

/// Whether the budget is relative to the scale of its pods' owners.
pub(crate) fn needs_scale(terms: &BudgetTerms) -> bool {
    terms.max_unavailable.is_some() || terms.min_available.as_ref().is_some_and(IntOrPercent::is_percentage)
}

/// `expected` is that scale, or else the number of pods.
pub(crate) fn counted(
    terms: &BudgetTerms,
    expected: i32,
    health: &Health<'_>,
    now: Timestamp,
) -> Result<BudgetStatus, String> {
    let of_expected =
        |bound: &IntOrPercent| bound.rounded_up(expected).ok_or("the bound is not a number or a percentage");
    let (expected_pods, desired_healthy) = match (&terms.max_unavailable, &terms.min_available) {
        (Some(most), _) => (expected, expected.saturating_sub(of_expected(most)?).max(0)),
        (None, Some(least)) => (expected, of_expected(least)?),
        (None, None) => (0, 0),
    };
    // A budget that expects no pods must allow nothing when its first ones appear.
    let allowed = if expected_pods > 0 { health.healthy.saturating_sub(desired_healthy).max(0) } else { 0 };
    let status = BudgetStatus {
        observed_generation: terms.metadata.generation,
        disrupted_pods: health.disrupted.clone(),
        disruptions_allowed: allowed,
        current_healthy: health.healthy,
        desired_healthy,
        expected_pods,
        conditions: terms.status.conditions.clone(),
    };
    Ok(with_condition(status, if allowed > 0 { "SufficientPods" } else { "InsufficientPods" }, "", now))
}

/// Allows nothing, and leaves the counts and their generation as they were.
pub(crate) fn failed(old: &BudgetStatus, error: &str, now: Timestamp) -> BudgetStatus {
    with_condition(BudgetStatus { disruptions_allowed: 0, ..old.clone() }, SYNC_FAILED, error, now)
}

pub(crate) fn has_failed(status: &BudgetStatus) -> bool {
    status.conditions.iter().any(|condition| condition.kind == DISRUPTION_ALLOWED && condition.reason == SYNC_FAILED)
}

fn with_condition(mut status: BudgetStatus, reason: &str, message: &str, now: Timestamp) -> BudgetStatus {
    let condition = BudgetCondition {
        kind: DISRUPTION_ALLOWED.into(),
        status: if status.disruptions_allowed > 0 { "True" } else { "False" }.into(),
        observed_generation: status.observed_generation,
        last_transition_time: Some(Time { seconds: now.as_second() }),
        reason: reason.into(),
        message: message.chars().take(LONGEST_MESSAGE).collect(),
    };
    match status.conditions.iter_mut().find(|old| old.kind == DISRUPTION_ALLOWED) {
        Some(old) if old.status == condition.status => {
            *old = BudgetCondition { last_transition_time: old.last_transition_time.clone(), ..condition }.into();
        }
        Some(old) => *old = condition.into(),
        None => status.conditions.push(condition.into()),
    }
    status
}
