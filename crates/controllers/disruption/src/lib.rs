//! Keeps the status of each PodDisruptionBudget, which tells the API server whether it may evict a pod.
//!
//! The rules are those of `pkg/controller/disruption/disruption.go`.

mod budget;
mod disruption_target;
mod evictions;
mod owners;
mod pod;
mod status;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    fmt,
    sync::Arc,
};

use controller::{
    Context, Controller, Flow, ObjectKey, Queue, Requeue, Result, StockController, Store, SyncContext, Watch,
};
use jiff::Timestamp;
use model::{DisruptionBudget, Labels, Parts, Pod, Text};
use ownership::{ByLabels, BySelector};

use self::{
    disruption_target::DisruptionTarget,
    evictions::Evictions,
    owners::{Owners, Scaled},
};

const WORKERS: usize = 5;
/// How long a pod's deletion may take to begin, once it has been announced.
const DELETION_TIMEOUT_SECONDS: i64 = 120;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Key {
    Budget(ObjectKey),
    Pod(ObjectKey),
}

struct Budgets {
    budgets: Store<DisruptionBudget>,
    by_selector: BySelector,
    pods: Store<Pod>,
    pods_by_labels: ByLabels<Pod>,
    owners: Owners,
    /// Of the budgets that have recent ones.
    evictions: HashMap<ObjectKey, Evictions>,
}

pub fn start(context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start(context, WORKERS, |watches| {
        let pods =
            watches.add(Watch::new(Parts::WORKLOAD | Parts::of::<DisruptionTarget>()).on_change(Budgets::pod_changed));
        Budgets {
            budgets: watches.add(Watch::new(Parts::WORKLOAD).on_change(Budgets::budget_changed)),
            by_selector: BySelector::default(),
            pods_by_labels: ByLabels::all(&pods),
            pods,
            owners: Owners::watch(watches),
            evictions: HashMap::new(),
        }
    })
}

impl Controller for Budgets {
    type Key = Key;

    const NAME: &'static str = "disruption";
    const QUEUE: &'static str = "disruption";
    const COMPONENT: &'static str = "controllermanager";
    const STOCK_TWIN: Option<StockController> = Some(StockController {
        names: &["disruption-controller", "disruption"],
        on_by_default: true,
        event_source: Self::COMPONENT,
    });

    fn enqueue_all(&mut self, queue: &mut Queue<Key>) {
        self.budgets.all().iter().for_each(|budget| queue.add(Key::Budget((&budget.meta).into())));
        for pod in self.pods.all().iter().filter(|pod| DisruptionTarget::of(pod).is_some()) {
            queue.add(Key::Pod((&pod.meta).into()));
        }
    }

    fn stand_aside(&mut self) {
        self.evictions.clear();
    }

    async fn sync(cx: &SyncContext<Self>, key: &Key) -> Result<Requeue> {
        match key {
            Key::Budget(key) => budget::sync(cx, key).await,
            Key::Pod(key) => pod::sync(cx, key).await,
        }
    }
}

type Version<'a, R> = Option<&'a Arc<R>>;

impl Budgets {
    fn budget_changed(
        &mut self,
        queue: &mut Queue<Key>,
        old: Version<DisruptionBudget>,
        new: Version<DisruptionBudget>,
    ) {
        let Some(budget) = new.or(old) else { return };
        self.by_selector.set(&budget.meta, new.map(|new| new.selector.clone().into()).as_ref());
        let key = Key::Budget((&budget.meta).into());
        let failed_at = |budget: Version<DisruptionBudget>| {
            let terms = budget?.terms.as_ref().filter(|terms| status::has_failed(&terms.status))?;
            Some(terms.metadata.generation)
        };
        // A failure whose message differs each time would otherwise be retried as fast as it can be reported.
        if new.is_none() {
            queue.forget(key);
        } else if failed_at(new).is_none() || failed_at(new) != failed_at(old) {
            queue.add(key);
        }
    }

    fn pod_changed(&mut self, queue: &mut Queue<Key>, old: Version<Pod>, new: Version<Pod>) {
        fn counted(pod: &Arc<Pod>) -> impl PartialEq {
            (&pod.labels, &pod.meta.owners, pod.meta.deleting, pod.lifecycle().ready_since.is_some())
        }
        let Some(pod) = new.or(old).filter(|_| queue.is_active()) else { return };
        let mut budgets = 0;
        if old.map(counted) != new.map(counted) {
            budgets = self.enqueue_selecting(queue, &pod.meta.namespace, &pod.labels);
        }
        if let Some(old) = old.filter(|old| old.labels != pod.labels) {
            self.enqueue_selecting(queue, &old.meta.namespace, &old.labels);
        }
        if budgets > 1
            || DisruptionTarget::of(pod).is_some()
            || old.is_some_and(|old| DisruptionTarget::of(old).is_some())
        {
            queue.add(Key::Pod((&pod.meta).into()));
        }
    }

    fn owner_changed<R: Scaled>(&mut self, queue: &mut Queue<Key>, old: Version<R>, new: Version<R>) {
        let counted = |owner: &Arc<R>| (owner.replicas(), owner.meta().owners.clone());
        let Some(owner) = new.or(old).filter(|_| queue.is_active() && old.map(counted) != new.map(counted)) else {
            return;
        };
        let namespace = &owner.meta().namespace;
        let pods = self.pods_by_labels.selected_by(namespace, owner.selector());
        for labels in pods.iter().map(|pod| &pod.labels).collect::<HashSet<_>>() {
            self.enqueue_selecting(queue, namespace, labels);
        }
    }

    /// Returns how many budgets select a pod with these labels.
    fn enqueue_selecting(&self, queue: &mut Queue<Key>, namespace: &Text, labels: &Labels) -> usize {
        let budgets = self.by_selector.selecting(namespace, labels);
        budgets.iter().for_each(|budget| queue.add(Key::Budget(budget.clone())));
        budgets.len()
    }
}

/// How long a deletion that was announced at `since` still has. `None` once it is overdue.
fn time_left(since: i64, now: Timestamp) -> Option<std::time::Duration> {
    let due = jiff::SignedDuration::from_secs(since.saturating_add(DELETION_TIMEOUT_SECONDS));
    Some(due.saturating_sub(now.as_duration())).filter(|left| left.is_positive()).map(|left| left.unsigned_abs())
}

impl controller::Key for Key {
    fn flow(&self) -> Flow {
        let (Self::Budget(object) | Self::Pod(object)) = self;
        object.flow()
    }

    fn pool(&self) -> Flow {
        Flow::of(std::mem::discriminant(self))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Budget(budget) => budget.fmt(f),
            Self::Pod(pod) => write!(f, "pod {pod}"),
        }
    }
}
