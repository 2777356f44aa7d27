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

use self::kinds::Replicated;
pub use self::kinds::{ReplicaSetOptions, ReplicationControllerOptions};
use crate::{
    pods::{self, is_active},
    selector_index::{SelectorKey, choices_of_selector, keys_of_labels},
};

/// The most pods that one sync creates or deletes.
const BURST: usize = 500;

struct Replicas<R> {
    sets: Store<R>,
    sets_by_selector: Index<SelectorKey, R>,
    /// A Deployment's ReplicaSets, by its UID.
    sets_by_owner: Index<Uid, R>,
    /// Both have only active pods.
    pods_by_owner: Index<Uid, Pod>,
    orphans: Index<SelectorKey, Pod>,
}

fn start<R: Replicated>(context: &Context, workers: usize) -> impl Future<Output = anyhow::Result<()>> + Send + use<R> {
    scale_down::register_metric();
    controller::start(context, workers, |watches| {
        let sets = watches.add(Watch::<_, R>::primary(Parts::WORKLOAD));
        let pods = Watch::new(Parts::WORKLOAD).on_add(Replicas::pod_added).on_update(Replicas::pod_updated);
        let pods = watches.add(pods.on_delete(Replicas::pod_deleted));
        Replicas {
            sets_by_selector: sets.index(|set: &R| choices_of_selector(&set.meta().namespace, set.selector()).concat()),
            sets_by_owner: sets.index(|set: &R| set.meta().controller().map(|owner| owner.uid.clone())),
            pods_by_owner: pods.index(|pod: &Pod| {
                let owner = pod.meta.controller().filter(|owner| is_active(pod) && owner.kind == R::KIND);
                owner.map(|owner| owner.uid.clone())
            }),
            orphans: pods.index(|pod: &Pod| match is_active(pod) && pod.meta.controller().is_none() {
                true => keys_of_labels(&pod.meta.namespace, &pod.labels),
                false => Vec::new(),
            }),
            sets,
        }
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
        let (owned, orphans) = cx.state(|state| (state.pods_of(set), state.orphans_for(set)));
        let Some(pods) = pods::claim(cx, set, owned, orphans).await? else { return Ok(Requeue::OnChange) };

        let scaled = if set.meta().deleting { Ok(()) } else { scale(cx, &**set, wanted, &pods).await };
        let (status, requeue) = status::calculate(wanted, &pods, scaled.as_ref().err(), cx.now());
        if status != wanted.status {
            let action =
                format!("report {} replicas, {} of them available", status.replicas, status.available_replicas);
            let written = cx.write(Write::update_status(&**set, wanted.with_status(status), action)).await;
            scaled.clone().and(written)?;
        }
        scaled.map(|()| requeue)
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
        pods::create(cx, set, &wanted.template, difference).await
    } else if pods.len() > replicas {
        let related = cx.state(|state| state.pods_of_siblings(set));
        pods::delete(cx, set, &scale_down::choose(pods, &related, difference, cx.now())).await
    } else {
        Ok(())
    }
}

impl<R: Replicated> Replicas<R> {
    fn pod_added(&mut self, queue: &mut Queue<ObjectKey>, pod: &Arc<Pod>) {
        self.enqueue_owner(queue, pod);
        self.enqueue_adopters(queue, pod);
    }

    fn pod_updated(&mut self, queue: &mut Queue<ObjectKey>, old: &Arc<Pod>, new: &Arc<Pod>) {
        self.enqueue_owner(queue, old);
        self.enqueue_owner(queue, new);
        if old.labels != new.labels || old.meta.owners != new.meta.owners {
            self.enqueue_adopters(queue, new);
        }
    }

    fn pod_deleted(&mut self, queue: &mut Queue<ObjectKey>, pod: &Arc<Pod>) {
        self.enqueue_owner(queue, pod);
    }

    fn enqueue_owner(&self, queue: &mut Queue<ObjectKey>, pod: &Pod) {
        if let Some(owner) = pod.meta.controller().filter(|owner| owner.kind == R::KIND) {
            queue.add(ObjectKey { namespace: pod.meta.namespace.clone(), name: owner.name.clone() });
        }
    }

    fn enqueue_adopters(&self, queue: &mut Queue<ObjectKey>, pod: &Pod) {
        if !queue.is_active() || !is_active(pod) || pod.meta.controller().is_some() {
            return;
        }
        let keys = keys_of_labels(&pod.meta.namespace, &pod.labels);
        let candidates = keys.iter().flat_map(|key| self.sets_by_selector.get(key));
        candidates.filter(|set| set.selector().matches(&pod.labels)).for_each(|set| queue.add(set.meta()));
    }

    /// A pod in another namespace can name any UID.
    fn pods_of(&self, set: &R) -> Vec<Arc<Pod>> {
        let mut pods = self.pods_by_owner.get(&set.meta().uid);
        pods.retain(|pod| pod.meta.namespace == set.meta().namespace);
        pods
    }

    fn orphans_for(&self, set: &R) -> Vec<Arc<Pod>> {
        let choices = choices_of_selector(&set.meta().namespace, set.selector());
        let keys = choices.iter().min_by_key(|keys| keys.iter().map(|key| self.orphans.count(key)).sum::<usize>());
        let candidates = keys.into_iter().flatten().flat_map(|key| self.orphans.get(key));
        candidates.filter(|pod| set.selector().matches(&pod.labels)).collect()
    }

    /// The pods of every ReplicaSet with the same owner, this one included. None if it has no owner.
    fn pods_of_siblings(&self, set: &R) -> Vec<Arc<Pod>> {
        let siblings = set.meta().controller().map(|owner| self.sets_by_owner.get(&owner.uid)).unwrap_or_default();
        siblings.iter().flat_map(|sibling| self.pods_of(sibling)).collect()
    }
}
