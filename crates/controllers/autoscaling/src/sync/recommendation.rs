//! The replicas that an autoscaler's metrics together ask for.

use std::sync::Arc;

use model::Pod;
use ownership::Scale;

use super::Evaluation;
use crate::{
    calculator::Calculator,
    metrics,
    metrics_apis::MetricsApis,
    proposal::{Proposal, propose},
    record::Metric,
    selector,
    status::{Cause, SCALING_ACTIVE},
};

impl Evaluation<'_> {
    /// While any metric fails, the others may ask for more replicas, but not for fewer.
    pub(super) async fn highest_proposal(&mut self, scale: &Scale) -> Result<Proposal, String> {
        let (cx, autoscaler, options, pods) = (self.cx, self.autoscaler, self.options, self.pods(scale)?);
        let calculator = Calculator {
            pods: &pods,
            replicas: scale.replicas,
            status_replicas: scale.status_replicas,
            tolerated: autoscaler.spec.tolerated(options.tolerance),
            options: &options,
            now: cx.now(),
        };
        let mut apis = MetricsApis::new(cx, &autoscaler.meta.namespace, &scale.selector);
        let (mut highest, mut failures) = (None::<Proposal>, Vec::new());
        for metric in &autoscaler.spec.metrics {
            let (began, outcome) = (cx.now(), propose(metric, &mut apis, &calculator).await);
            let change = outcome.as_ref().ok().map(|proposal| proposal.replicas.cmp(&scale.replicas));
            metrics::proposed(&metric.kind, change, cx.now().duration_since(began));
            let status = outcome.as_ref().map_or_else(|_| Metric::default(), |it| metric.with_current(&it.current));
            self.status.current_metrics.push(status);
            match outcome {
                Ok(new) => highest = highest.filter(|highest| highest.replicas >= new.replicas).or(Some(new)),
                Err(cause) => {
                    self.warn(cause.reason, cause.message.clone());
                    failures.push(cause);
                }
            }
        }
        if let Some(highest) = highest.filter(|highest| failures.is_empty() || highest.replicas >= scale.replicas) {
            let message =
                format!("the HPA was able to successfully calculate a replica count from {}", highest.description);
            self.status.set(SCALING_ACTIVE, true, Cause::new("ValidMetricFound", message));
            return Ok(highest);
        }
        let Cause { reason, message } = failures.first().ok_or("the spec has no metrics")?;
        let cause = Cause::new(reason, format!("the HPA was unable to compute the replica count: {message}"));
        self.status.set(SCALING_ACTIVE, false, cause);
        let (invalid, all) = (failures.len(), autoscaler.spec.metrics.len());
        Err(format!("invalid metrics ({invalid} invalid out of {all}), first error is: {message}"))
    }

    /// The target's pods, which no other autoscaler may have.
    fn pods(&mut self, Scale { selector: text, .. }: &Scale) -> Result<Vec<Arc<Pod>>, String> {
        let (event, reason, message) = match selector::parse(text) {
            _ if text.is_empty() => {
                ("SelectorRequired", "InvalidSelector", "the HPA target's scale is missing a selector".into())
            }
            Err(error) => {
                ("InvalidSelector", "InvalidSelector", format!("the selector of the HPA's target is invalid: {error}"))
            }
            Ok(selector) => match self.cx.state(|state| state.select(self.autoscaler, selector)) {
                (pods, sharing) if sharing.len() <= 1 => return Ok(pods),
                (_, sharing) => {
                    let some: Vec<_> = sharing.iter().take(10).map(|name| name.as_str()).collect();
                    let message =
                        format!("pods by selector {text} are controlled by multiple HPAs: {}", some.join(", "));
                    ("AmbiguousSelector", "AmbiguousSelector", message)
                }
            },
        };
        self.status.set(SCALING_ACTIVE, false, Cause::new(reason, &message));
        self.warn(event, message.clone());
        Err(message)
    }
}
