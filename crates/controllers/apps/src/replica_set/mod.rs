//! Keeps the number of pods that a ReplicaSet or a ReplicationController asks for.
//!
//! The rules are those of `pkg/controller/replicaset/replica_set.go`.

mod kinds;
mod scale_down;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use controller::{
    Context, Controller, Index, ObjectKey, Queue, Requeue, Result, StockController, Store, SyncContext, Watch, Write,
};
use model::{Parts, Pod, Replication, Uid};
use ownership::{Dependents, pods};

use self::kinds::Replicated;
pub use self::kinds::{ReplicaSetOptions, ReplicationControllerOptions};
pub use self::scale_down::register_metrics;

/// The most pods that one sync creates or deletes.
const BURST: usize = 500;

struct Replicas<R> {
    sets: Store<R>,
    /// A Deployment's ReplicaSets, by its UID.
    sets_by_owner: Index<Uid, R>,
    pods: Dependents<R, Pod>,
    /// By their owner's UID, if the status counts them.
    terminating: Option<Index<Uid, Pod>>,
}

fn start<R: Replicated>(
    context: &Context,
    workers: usize,
    counts_terminating: bool,
) -> impl Future<Output = anyhow::Result<()>> + Send + use<R> {
    controller::start::<Replicas<R>, _>(context, workers, |watches| {
        let sets = Watch::<Replicas<R>, R>::primary(Parts::WORKLOAD);
        let sets = watches.add(sets.on_change(|state, _, old, new| state.pods.owner_changed(old, new)));
        let pods = Watch::<Replicas<R>, Pod>::new(Parts::WORKLOAD).only(Dependents::<R, Pod>::concerns);
        let pods = watches.add(pods.on_change(|state, queue, old, new| state.pods.changed(queue, old, new)));
        let sets_by_owner = sets.index(|set: &R| set.meta().controller().map(|owner| owner.uid.clone()));
        let terminating_for = |pod: &Pod| {
            pod.meta.controller().filter(|_| pod.meta.deleting && !pod.finished).map(|owner| owner.uid.clone())
        };
        let terminating = counts_terminating.then(|| pods.index(terminating_for));
        Replicas { sets, sets_by_owner, pods: Dependents::new(&pods, Pod::is_active), terminating }
    })
}

impl<R: Replicated> Controller for Replicas<R> {
    type Key = ObjectKey;

    const NAME: &'static str = R::NAME;
    const QUEUE: &'static str = R::QUEUE;
    const COMPONENT: &'static str = R::COMPONENT;
    const STOCK_TWIN: Option<StockController> =
        Some(StockController { names: R::STOCK_NAMES, on_by_default: true, event_source: R::COMPONENT });

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.sets.all().iter().for_each(|set| queue.add(set.meta()));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let set = cx.state(|state| state.sets.get(&key.namespace, &key.name));
        let Some((set, wanted)) = set.as_ref().and_then(|set| Some((set, set.replication()?))) else {
            return Ok(Requeue::OnChange);
        };
        let (candidates, terminating) = cx.state(|state| (state.pods.candidates(set), state.count_terminating(set)));
        let Some(pods) = ownership::claim(cx, set, candidates, |_| true).await? else { return Ok(Requeue::OnChange) };

        let scaled = if set.meta().deleting { Ok(()) } else { scale(cx, &**set, wanted, &pods).await };
        let (status, requeue) = status::calculate(wanted, &pods, terminating, scaled.as_ref().err(), cx.now());
        if status != *wanted.status {
            let action =
                format!("report {} replicas, {} of them available", status.replicas, status.available_replicas);
            let object = wanted.metadata.with_status([R::API_VERSION, R::KIND], &wanted.status.with(&status));
            let written = cx.write(Write::update_status(&**set, object, action)).await;
            scaled.clone().and(written)?;
        }
        scaled.map(|()| requeue).inspect_err(|_| cx.keep_timer(requeue))
    }
}

async fn scale<R: Replicated>(
    cx: &SyncContext<Replicas<R>>,
    set: &R,
    wanted: &Replication,
    pods: &[Arc<Pod>],
) -> Result<()> {
    let replicas = usize::try_from(wanted.replicas).unwrap_or_default();
    let difference = replicas.abs_diff(pods.len()).min(BURST);
    if pods.len() < replicas {
        let pod = wanted.template.pod(&wanted.template.pod_metadata(&set.controller_reference()));
        pods::create(cx, set, std::iter::repeat_n(pod, difference)).await
    } else if pods.len() > replicas {
        let related = cx.state(|state| state.pods_of_siblings(set));
        pods::delete(cx, set, &scale_down::choose(pods, &related, difference, cx.now())).await
    } else {
        Ok(())
    }
}

impl<R: Replicated> Replicas<R> {
    fn count_terminating(&self, set: &R) -> Option<usize> {
        let is_own =
            |pod: &&Arc<Pod>| pod.meta.namespace == set.meta().namespace && set.selector().matches(&pod.labels);
        Some(self.terminating.as_ref()?.get(&set.meta().uid).iter().filter(is_own).count())
    }

    /// The pods of every ReplicaSet with the same owner, this one included. None if it has no owner.
    fn pods_of_siblings(&self, set: &R) -> Vec<Arc<Pod>> {
        let siblings = set.meta().controller().map(|owner| self.sets_by_owner.get(&owner.uid)).unwrap_or_default();
        siblings.iter().flat_map(|sibling| self.pods.of(sibling)).collect()
    }
}
