//! One evaluation of an autoscaler: it reads the scale and the metrics, rescales, and reports.

mod recommendation;

use std::cmp::Ordering;

use controller::{Event, ObjectRef, Requeue, SyncContext, Verb, Write};
use features::{Feature, Features};
use model::Time;
use ownership::{Scale, ScaleError};

use crate::{
    Autoscalers, Key, Options, Tracked,
    history::Rescale,
    metrics,
    record::{API_VERSION, Autoscaler, KIND},
    status::{ABLE_TO_SCALE, Cause, SCALING_ACTIVE, SCALING_LIMITED, SUCCEEDED_RESCALE, Status},
};

/// A target's status changes often, and each change makes a write of its scale conflict.
const RESCALE_ATTEMPTS: usize = 5;

/// A failure is reported on the autoscaler, and gets no earlier retry than the next period.
pub(crate) async fn sync(cx: &SyncContext<Autoscalers>, key: &Key) -> Requeue {
    let (autoscaler, options, features) =
        cx.state(|it| (it.autoscalers.get(&key.object.namespace, &key.object.name), it.options, it.features));
    let Some(autoscaler) = autoscaler.filter(|it| Key::from(&**it) == *key) else { return Requeue::OnChange };
    let (began, mut status) = (cx.now(), autoscaler.status.clone());
    status.observed_generation = features.has(Feature::HPAGeneration).then_some(autoscaler.generation);
    let mut evaluation =
        Evaluation { cx, autoscaler: &autoscaler, options, features, status, change: Ordering::Equal, failed: false };
    let Some(last) = evaluation.tracked(|tracked| tracked.evaluated) else { return Requeue::OnChange };
    let elapsed = last.map(|last| began.duration_since(last).unsigned_abs());
    if let Some(elapsed) = elapsed.filter(|elapsed| *elapsed < options.sync_period) {
        return Requeue::After(options.sync_period - elapsed);
    }
    evaluation.tracked(|tracked| tracked.evaluated = Some(began));
    cx.update(|_, queue| queue.add_after(key.clone(), options.sync_period));

    evaluation.autoscale().await;
    evaluation.report().await;
    metrics::synced(evaluation.change, evaluation.failed, cx.now().duration_since(began));
    Requeue::OnChange
}

struct Evaluation<'a> {
    cx: &'a SyncContext<Autoscalers>,
    autoscaler: &'a Autoscaler,
    options: Options,
    features: Features,
    status: Status,
    /// How the replicas compare with what they were.
    change: Ordering,
    failed: bool,
}

impl Evaluation<'_> {
    /// `None` if it ended early, with the cause in the status.
    async fn autoscale(&mut self) -> Option<()> {
        let scale = self.current_scale().await?;
        let (spec, current) = (&self.autoscaler.spec, scale.replicas);
        let min = spec.min_replicas.unwrap_or(1);
        (self.status.current_replicas, self.status.current_metrics) = (current, Vec::new());
        let (marks_zero, was_marked) = (self.features.has(Feature::HPAScaleToZero), self.status.is_scaled_to_zero());
        if was_marked && current > 0 {
            self.status.set_scaled_to_zero(false);
        }
        let (replicas, reason) = if self.autoscaler.is_paused(current, self.features) {
            self.cx.state(|state| state.by_selector.set(&self.autoscaler.meta, None));
            let message = "scaling is disabled since the replica count of the target is zero";
            self.status.set(SCALING_ACTIVE, false, Cause::new("ScalingDisabled", message));
            (current, String::new())
        } else if current > spec.max_replicas {
            (spec.max_replicas, "Current number of replicas above Spec.MaxReplicas".into())
        } else if current < min {
            (min, "Current number of replicas below Spec.MinReplicas".into())
        } else {
            let proposal = self.highest_proposal(&scale).await;
            let proposal = proposal.map_err(|error| self.warn("FailedComputeMetricsReplicas", error)).ok()?;
            let replicas = self.stabilize_and_limit(current, proposal.replicas)?;
            match proposal.replicas.cmp(&current) {
                Ordering::Greater => (replicas, format!("{} above target", proposal.description)),
                _ if replicas > current => (replicas, "A recent recommendation was higher".into()),
                _ => (replicas, "All metrics below target".into()),
            }
        };
        if marks_zero && replicas == 0 && current > 0 {
            self.status.set_scaled_to_zero(true);
            // If the condition came second and its write were lost, the target would look paused for good.
            if !was_marked && !self.cx.is_shadow() {
                return Some(());
            }
        }
        if replicas != current {
            self.rescale(scale, replicas, &reason).await?;
            if marks_zero && replicas > 0 {
                self.status.set_scaled_to_zero(false);
            }
        }
        self.status.desired_replicas = replicas;
        Some(())
    }

    async fn get_scale(&self) -> Result<Scale, ScaleError> {
        let (target, discovery) = (&self.autoscaler.spec.scale_target_ref, self.cx.state(|it| it.discovery.clone()));
        let resource = discovery.resource(self.cx, &target.api_version, &target.kind).await?;
        Scale::get(self.cx, &resource, &self.autoscaler.meta.namespace, &target.name).await
    }

    async fn current_scale(&mut self) -> Option<Scale> {
        let scale = match self.get_scale().await {
            Ok(scale) => scale,
            Err(error) => {
                if error.is_not_found() {
                    self.cx.state(|state| state.by_selector.set(&self.autoscaler.meta, None));
                }
                let message = format!("the HPA controller was unable to get the target's current scale: {error}");
                self.status.set(ABLE_TO_SCALE, false, Cause::new("FailedGetScale", message));
                self.warn("FailedGetScale", error.to_string());
                return None;
            }
        };
        let message = "the HPA controller was able to get the target's current scale";
        self.status.set(ABLE_TO_SCALE, true, Cause::new("SucceededGetScale", message));
        self.tracked(|tracked| tracked.history.note_scale(scale.replicas, self.cx.now()))?;
        if self.tracked(|tracked| tracked.intended.take())? == Some(scale.replicas) {
            self.cx.update(|_, queue| queue.observed(Verb::Update, &scale.meta));
        }
        Some(scale)
    }

    fn stabilize_and_limit(&mut self, current: i32, recommended: i32) -> Option<i32> {
        let (spec, window, now) = (&self.autoscaler.spec, self.options.downscale_stabilization, self.cx.now());
        let step = self.tracked(|tracked| tracked.history.step(spec, current, recommended, window, now))?;
        let ready = || Cause::new("ReadyForNewScale", "recommended size matches current size");
        let within = || Cause::new("DesiredWithinRange", "the desired count is within the acceptable range");
        self.status.set(ABLE_TO_SCALE, true, step.stabilized.unwrap_or_else(ready));
        self.status.set(SCALING_LIMITED, step.limited.is_some(), step.limited.unwrap_or_else(within));
        Some(step.replicas)
    }

    async fn rescale(&mut self, mut scale: Scale, to: i32, reason: &str) -> Option<()> {
        self.cx.release_worker();
        let (from, mut attempts) = (scale.replicas, 1..RESCALE_ATTEMPTS);
        let written = loop {
            // The metrics may have taken long.
            self.cx.state(|state| state.unchanged(self.autoscaler))?;
            self.tracked(|tracked| tracked.intended = self.cx.is_shadow().then_some(to));
            let written = self.cx.write(scale.update(to, format!("scale from {from} to {to} replicas"))).await;
            if !written.as_ref().is_err_and(|error| error.is_conflict()) || attempts.next().is_none() {
                break written;
            }
            // The decision does not hold for replicas that someone else has set meanwhile.
            match self.get_scale().await {
                Ok(latest) if latest.replicas == from && latest.meta.uid == scale.meta.uid => scale = latest,
                _ => break written,
            }
        };
        let at = self.cx.now();
        if written.as_ref().err().is_none_or(|error| error.may_have_happened()) {
            self.tracked(|tracked| tracked.history.note_rescale(Rescale { at, from, to, is_certain: written.is_ok() }));
        }
        if let Err(error) = &written {
            let message = format!("the HPA controller was unable to update the target scale: {}", error.message());
            self.status.set(ABLE_TO_SCALE, false, Cause::new("FailedUpdateScale", message));
            self.warn("FailedRescale", format!("New size: {to}; reason: {reason}; error: {}", error.message()));
            return None;
        }
        let message = format!("the HPA controller was able to update the target scale to {to}");
        self.status.set(ABLE_TO_SCALE, true, Cause::new(SUCCEEDED_RESCALE, message));
        (self.status.last_scale_time, self.change) = (Some(Time { seconds: at.as_second() }), to.cmp(&from));
        self.cx.event(Event::normal(self.subject(), "SuccessfulRescale", format!("New size: {to}; reason: {reason}")));
        tracing::info!(from, to, reason, "rescaled");
        Some(())
    }

    async fn report(&mut self) {
        let old = &self.autoscaler.status;
        self.status.date_transitions(old, self.cx.now());
        let active = self.status.reason(SCALING_ACTIVE);
        // The rest of a status depends on the moment of its samples, so a shadow cannot compare it.
        let is_current = if self.cx.is_shadow() { active == old.reason(SCALING_ACTIVE) } else { self.status == *old };
        let Some(latest) = self.cx.state(|it| it.unchanged(self.autoscaler)).filter(|_| !is_current) else { return };
        self.cx.release_worker();
        let action = format!("report {}", active.or(self.status.reason(ABLE_TO_SCALE)).unwrap_or_default());
        if let Err(error) =
            self.cx.write(Write::update_status(&*latest, latest.with_status(&self.status), action)).await
            && !error.is_not_found()
        {
            self.warn("FailedUpdateStatus", error.message().into());
        }
    }

    /// `None` if the autoscaler has been deleted, or the handler has yet to hear of it.
    fn tracked<T>(&self, change: impl FnOnce(&mut Tracked) -> T) -> Option<T> {
        self.cx.state(|state| state.tracked.get_mut(&self.autoscaler.meta.uid).map(change))
    }

    fn warn(&mut self, reason: &'static str, message: String) {
        self.failed = true;
        tracing::debug!(reason, "{message:?}");
        self.cx.event(Event::warning(self.subject(), reason, message));
    }

    fn subject(&self) -> ObjectRef {
        ObjectRef::new(API_VERSION, KIND, &self.autoscaler.meta)
    }
}
