//! A budget's sync: it counts the pods and writes the status.

use std::{collections::HashSet, sync::Arc, time::Duration};

use controller::{Event, ObjectKey, ObjectRef, Requeue, Result, SyncContext, Write};
use model::{BudgetStatus, BudgetTerms, DisruptionBudget, Pod};

use crate::{Budgets, evictions::Health, owners::Lookup, status};

const API_VERSION: &str = "policy/v1";
const KIND: &str = "PodDisruptionBudget";
/// How often the scale of an owner that is not watched is read, if none of its pods changes.
const POLL: Duration = Duration::from_secs(30);

pub(crate) async fn sync(cx: &SyncContext<Budgets>, key: &ObjectKey) -> Result<Requeue> {
    let budget = cx.state(|state| state.budgets.get(&key.namespace, &key.name));
    let Some((budget, terms)) = budget.as_ref().and_then(|budget| Some((budget, budget.terms.as_deref()?))) else {
        cx.state(|state| state.evictions.remove(key));
        return Ok(Requeue::OnChange);
    };
    let pods = || cx.state(|state| state.pods_by_labels.selected_by(&key.namespace, &budget.selector));
    let (mut owners, mut counted) = (Lookup::new(cx, &key.namespace), pods());
    let expected = match status::needs_scale(terms) {
        true => owners.total(&counted).await,
        false => Ok(counted.len().try_into().unwrap_or(i32::MAX)),
    };
    // The answer may have taken long. Pods that have gone unready meanwhile do not count, and nor do new ones, whose
    // owners have not been asked.
    if owners.has_asked {
        let known: HashSet<_> = counted.iter().map(|pod| pod.meta.uid.clone()).collect();
        counted = pods().into_iter().filter(|pod| known.contains(&pod.meta.uid)).collect();
    }
    let (now, pods) = (cx.now(), counted);
    let health = cx.state(|state| {
        let mut evictions = state.evictions.remove(key).unwrap_or_default();
        let health = evictions.health(&pods, &terms.status.disrupted_pods, now);
        state.evictions.extend((!evictions.is_empty()).then(|| (key.clone(), evictions)));
        health
    });

    match expected.and_then(|expected| status::counted(terms, expected, &health, now)) {
        Ok(status) if status == *terms.status => {}
        Ok(status) => {
            write(cx, budget, terms, &status).await?;
            report(cx, budget, status::needs_scale(terms), &pods, &health);
        }
        Err(error) => {
            let status = status::failed(&terms.status, &error, now);
            // The stock controller has other words for a failure.
            if status != *terms.status && !(cx.is_shadow() && status::has_failed(&terms.status)) {
                write(cx, budget, terms, &status).await?;
            }
            let message = format!("Failed to calculate the number of expected pods: {error}");
            cx.event(Event::warning(subject(budget), "CalculateExpectedPodCountFailed", message));
        }
    }
    Ok(health.lasts.into_iter().chain(owners.has_asked.then_some(POLL)).min().map_or(Requeue::OnChange, Requeue::After))
}

/// The write has the version that the status was computed from. An eviction since then makes it conflict, and the next
/// sync counts again.
async fn write(
    cx: &SyncContext<Budgets>,
    budget: &DisruptionBudget,
    terms: &BudgetTerms,
    status: &BudgetStatus,
) -> Result<()> {
    let BudgetStatus { disruptions_allowed, current_healthy, desired_healthy, .. } = status;
    let action = format!(
        "allow {disruptions_allowed} disruptions, with {current_healthy} healthy pods of {desired_healthy} desired"
    );
    let object = terms.metadata.with_status([API_VERSION, KIND], &terms.status.with(status));
    cx.write(Write::update_status(budget, object, action)).await.map(drop)
}

fn report(
    cx: &SyncContext<Budgets>,
    budget: &DisruptionBudget,
    needs_scale: bool,
    pods: &[Arc<Pod>],
    health: &Health<'_>,
) {
    if pods.is_empty() {
        cx.event(Event::normal(subject(budget), "NoPods", "No matching pods found"));
    }
    if needs_scale && pods.iter().any(|pod| pod.meta.controller().is_none()) {
        let message = "Some of the selected pods have no controller, so they are missing from the expected count. \
            Set spec.minAvailable to a number to count them.";
        cx.event(Event::warning(subject(budget), "UnmanagedPods", message));
    }
    for pod in &health.not_deleted {
        let message = format!("Pod was expected by PDB {} to be deleted but it wasn't", budget.meta);
        cx.event(Event::warning(ObjectRef::new("v1", "Pod", &pod.meta), "NotDeleted", message));
    }
}

fn subject(budget: &DisruptionBudget) -> ObjectRef {
    ObjectRef::new(API_VERSION, KIND, &budget.meta)
}
