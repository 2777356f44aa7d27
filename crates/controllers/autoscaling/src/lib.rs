//! The horizontal pod autoscaler: it sets the replicas of anything with a `scale` subresource, from metrics.
//!
//! The rules are those of `pkg/controller/podautoscaler/horizontal.go`.

mod calculator;
mod history;
pub mod inspect;
mod key;
mod metrics;
mod metrics_apis;
mod options;
mod proposal;
mod quantity;
mod record;
mod selector;
mod status;
mod sync;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use controller::{Context, Controller, Queue, Requeue, Result, StockController, Store, SyncContext, Watch};
use features::Features;
use jiff::Timestamp;
use model::{Meta, Name, Parts, Pod, Selector, Uid};
use ownership::{ByLabels, BySelector, CachedDiscovery};

use self::{history::History, key::Key, record::Autoscaler};
pub use self::{metrics::register_metrics, options::Options};

struct Autoscalers {
    options: Options,
    features: Features,
    autoscalers: Store<Autoscaler>,
    /// Only the handler adds and removes entries, so a sync cannot leave one behind.
    tracked: HashMap<Uid, Tracked>,
    /// By the selectors of their targets.
    by_selector: BySelector,
    pods: ByLabels<Pod>,
    discovery: CachedDiscovery,
}

/// What is remembered of one autoscaler.
#[derive(Default)]
struct Tracked {
    /// When its last evaluation began, unless its spec has changed since.
    evaluated: Option<Timestamp>,
    history: History,
    /// In a shadow, the replicas that it would have set.
    intended: Option<i32>,
}

impl Options {
    pub fn start(
        &self,
        context: &Context,
        features: Features,
    ) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        let (options, is_shadow) = (*self, context.is_shadow());
        controller::start(context, options.workers.get(), move |watches| {
            let mut autoscalers = Watch::new(Parts::NONE).on_change(Autoscalers::autoscaler_changed);
            if is_shadow {
                // The real controller has just read the metrics, so this is the time to compare.
                autoscalers = autoscalers.on_update(|state, queue, _, new| state.evaluate_now(queue, new));
            }
            let pods = watches.add(Watch::<_, Pod>::new(Parts::WORKLOAD | Parts::AUTOSCALING).only(|_| false));
            Autoscalers {
                options,
                features,
                autoscalers: watches.add(autoscalers),
                tracked: HashMap::new(),
                by_selector: BySelector::default(),
                pods: ByLabels::all(&pods),
                discovery: CachedDiscovery::default(),
            }
        })
    }
}

impl Controller for Autoscalers {
    type Key = Key;

    const NAME: &'static str = "horizontal-pod-autoscaler";
    const QUEUE: &'static str = "horizontalpodautoscaler";
    const STOCK_TWIN: Option<StockController> = Some(StockController {
        names: &["horizontal-pod-autoscaler-controller", "horizontalpodautoscaling"],
        on_by_default: true,
        event_source: Self::COMPONENT,
    });

    fn enqueue_all(&mut self, queue: &mut Queue<Key>) {
        self.autoscalers.all().iter().for_each(|autoscaler| queue.add(&**autoscaler));
    }

    /// What the stock controller recommends meanwhile is unknown, so the stabilization windows will start again.
    fn stand_aside(&mut self) {
        self.tracked.values_mut().for_each(|tracked| tracked.history.forget_recommendations());
    }

    async fn sync(cx: &SyncContext<Self>, key: &Key) -> Result<Requeue> {
        Ok(sync::sync(cx, key).await)
    }
}

impl Autoscalers {
    fn autoscaler_changed(
        &mut self,
        queue: &mut Queue<Key>,
        old: Option<&Arc<Autoscaler>>,
        new: Option<&Arc<Autoscaler>>,
    ) {
        if let Some(old) =
            old.filter(|old| new.is_none_or(|new| new.spec.scale_target_ref != old.spec.scale_target_ref))
        {
            self.tracked.remove(&old.meta.uid);
            self.by_selector.set(&old.meta, None);
            queue.abort(&Key::from(&**old));
            queue.forget(&**old);
        }
        let Some(new) = new else { return };
        let history = &mut self.tracked.entry(new.meta.uid.clone()).or_default().history;
        // A standby learns of the leader's rescales in this way, and so keeps to the policies when it takes over.
        if old.is_none_or(|old| old.status.last_scale_time != new.status.last_scale_time) {
            new.status.last_rescale().into_iter().for_each(|rescale| history.note_rescale(rescale));
        }
        // The step to zero waits until its condition is stored.
        let is_bound_for_zero = |it: &Autoscaler| it.status.is_scaled_to_zero() && it.status.current_replicas > 0;
        if old.is_none_or(|old| old.spec != new.spec || (!old.status.is_scaled_to_zero() && is_bound_for_zero(new))) {
            self.evaluate_now(queue, new);
        }
    }

    fn evaluate_now(&mut self, queue: &mut Queue<Key>, autoscaler: &Autoscaler) {
        self.tracked.entry(autoscaler.meta.uid.clone()).or_default().evaluated = None;
        queue.add(autoscaler);
    }

    /// The latest record of the autoscaler, unless it has been deleted or its spec has changed.
    fn unchanged(&self, autoscaler: &Autoscaler) -> Option<Arc<Autoscaler>> {
        let Meta { namespace, name, uid, .. } = &autoscaler.meta;
        self.autoscalers.get(namespace, name).filter(|latest| latest.meta.uid == *uid && latest.spec == autoscaler.spec)
    }

    /// Notes the selector of the autoscaler's target. Returns its pods, and every autoscaler that has any of them.
    fn select(&mut self, autoscaler: &Autoscaler, selector: Selector) -> (Vec<Arc<Pod>>, BTreeSet<Name>) {
        let namespace = &autoscaler.meta.namespace;
        let pods = self.pods.selected_by(namespace, &selector);
        if self.unchanged(autoscaler).is_some() {
            self.by_selector.set(&autoscaler.meta, Some(&selector.into()));
        }
        let labels: HashSet<_> = pods.iter().map(|pod| &pod.labels).collect();
        let sharing = labels.into_iter().flat_map(|labels| self.by_selector.selecting(namespace, labels));
        let sharing = sharing.map(|key| key.name).collect();
        (pods, sharing)
    }
}
