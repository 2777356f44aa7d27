//! What a failed pod means for its Job, as in `pkg/controller/job/pod_failure_policy.go`.

use model::{JobSpec, Pod, PodFailureRule};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Count,
    Ignore,
    FailIndex,
    /// With the message of the Job's condition.
    FailJob(String),
}

pub(super) fn action_for(spec: &JobSpec, pod: &Pod) -> Action {
    action_by_rule(spec, pod).unwrap_or(Action::Count)
}

/// The first rule that matches decides. One with an unknown action is skipped, as the API asks.
pub(super) fn action_by_rule(spec: &JobSpec, pod: &Pod) -> Option<Action> {
    let rules = spec.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
    let decide = |(position, rule): (usize, &PodFailureRule)| {
        let cause = cause(rule, pod)?;
        match rule.action.as_str() {
            "Count" => Some(Action::Count),
            "Ignore" => Some(Action::Ignore),
            "FailIndex" => Some(Action::FailIndex),
            "FailJob" => Some(Action::FailJob(format!("{cause} matching FailJob rule at index {position}"))),
            _ => None,
        }
    };
    rules.enumerate().find_map(decide)
}

/// Says how the pod matches the rule, if it does.
fn cause(rule: &PodFailureRule, pod: &Pod) -> Option<String> {
    let failure = &pod.job().failure;
    let Some(wanted) = &rule.on_exit_codes else {
        let (kind, _) = failure.conditions.iter().find(|(kind, status)| {
            rule.on_pod_conditions.iter().any(|it| it.kind == kind.as_str() && it.status == status.as_str())
        })?;
        return Some(format!("Pod {} has condition {kind}", pod.meta));
    };
    let (container, code) = failure.exit_codes.iter().find(|(container, code)| {
        wanted.container_name.as_ref().is_none_or(|name| name == container.as_str())
            && wanted.operator == if wanted.values.contains(code) { "In" } else { "NotIn" }
    })?;
    Some(format!("Container {container} for pod {} failed with exit code {code}", pod.meta))
}
