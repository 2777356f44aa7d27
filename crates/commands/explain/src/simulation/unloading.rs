//! Bounds the memory of a question that moves many pods. They are moved in batches, and between two batches the
//! workloads that are at rest leave the simulator. The engine keeps every pod.
//!
//! Whatever the snapshot still describes is just forgotten. The other pods are kept compressed, until their owner is
//! loaded again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use garbage_collector::ObjectId;
use lz4_flex::block::{compress_prepend_size, decompress_size_prepended};
use model::{Meta, OwnerRef, Pod, Uid};

use super::key::{BUDGETS, DEPLOYMENTS, Key, PODS, REPLICA_SETS, REPLICATION_CONTROLLERS, STATEFUL_SETS};
use super::tracker::is_interchangeable;
use super::{PAUSE, REST, Simulation, decode};

/// Their controllers can work out the status anew, unlike a Job's.
const FORGOTTEN: [&str; 5] = [BUDGETS, DEPLOYMENTS, REPLICA_SETS, REPLICATION_CONTROLLERS, STATEFUL_SETS];

#[derive(Default)]
pub(super) struct Unloading {
    /// `None` until the first batch. What came before that, such as an applied workload, stays.
    batch: Option<Batch>,
    /// The JSON of changed and new pods, a line each, by the UID of their controller.
    set_aside: HashMap<Uid, Box<[u8]>>,
}

/// What has entered the simulator since the last unloading.
#[derive(Default)]
struct Batch {
    objects: Vec<Key>,
    owners: Vec<Uid>,
    /// By the UID of their controller, each with its own.
    pods: BTreeMap<Uid, BTreeMap<Key, Uid>>,
}

impl Unloading {
    pub(super) fn note_object(&mut self, key: &Key) {
        if let Some(batch) = self.batch.as_mut().filter(|_| FORGOTTEN.contains(&&*key.resource)) {
            batch.objects.push(key.clone());
        }
    }

    pub(super) fn note_owner(&mut self, owner: &OwnerRef) {
        if let Some(batch) = self.batch.as_mut().filter(|_| !matches!(&*owner.kind, "DaemonSet" | "Job" | "Node")) {
            batch.owners.push(owner.uid.clone());
        }
    }

    /// A pod with devices stays, since its claims would be deallocated without it.
    pub(super) fn note_pod(&mut self, pod: &Pod) {
        let may_leave = !devices::may_want_devices(pod);
        if let Some((batch, owner)) = self.batch.as_mut().zip(pod.meta.controller()).filter(|_| may_leave) {
            batch.pods.entry(owner.uid.clone()).or_default().insert(Key::of(PODS, &pod.meta), pod.meta.uid.clone());
        }
    }
}

impl Simulation<'_> {
    /// Splits pods into batches that each load about `size` pods, the highest priority first. Those with one `group`
    /// stay together, and keep their order.
    pub(crate) fn in_batches(
        &self,
        pods: Vec<Arc<Pod>>,
        size: usize,
        group: impl Fn(&Pod) -> Option<Key>,
    ) -> Vec<Vec<Arc<Pod>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for pod in pods {
            let owner = || Key::new("", &pod.meta.namespace, pod.meta.controller().map_or("", |owner| &owner.name));
            let Key { resource, namespace, name } = group(&pod).unwrap_or_else(owner);
            groups.entry((namespace, name, resource)).or_default().push(pod);
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_cached_key(|pods| std::cmp::Reverse(pods.iter().map(|pod| pod.priority).max()));
        let (mut batches, mut batch, mut loads) = (Vec::new(), Vec::new(), 0);
        for pods in groups {
            let owners = pods.iter().filter_map(|pod| pod.meta.controller()).map(ObjectId::of_owner);
            let owners: HashSet<_> = owners.collect();
            loads += owners.iter().map(|owner| self.index.dependents(owner).len()).sum::<usize>();
            batch.extend(pods);
            if loads >= size {
                batches.push(std::mem::take(&mut batch));
                loads = 0;
            }
        }
        batches.extend(Some(batch).filter(|batch| !batch.is_empty()));
        batches
    }

    /// Comes before each batch. Unloads the earlier ones once they have `size` pods.
    pub(crate) async fn make_room(&mut self, size: usize) -> Result<()> {
        if self.unloading.batch.get_or_insert_default().pods.values().map(BTreeMap::len).sum::<usize>() < size {
            return Ok(());
        }
        self.settle(REST).await?;
        let Batch { objects, owners, mut pods } = self.unloading.batch.replace(Batch::default()).unwrap_or_default();
        for key in objects {
            self.cluster.unload(&key.path());
            self.budgets.get_mut(&key.namespace).into_iter().for_each(|budgets| _ = budgets.remove(&key));
            self.loaded.remove(&key);
        }
        // A controller that saw the pods go first would replace them.
        self.settle(PAUSE).await?;
        let stuck = self.stuck_pods();
        for owner in owners {
            let pods = pods.remove(&owner).unwrap_or_default();
            self.workloads.remove(&owner);
            let mut changed = Vec::new();
            // The kubelet still has to start a stuck one.
            for (key, uid) in pods.into_iter().filter(|(_, uid)| !stuck.contains(uid)) {
                let Some(json) = self.cluster.unload(&key.path()) else { continue };
                let is_from_snapshot = self.index.get(&key).is_some_and(|it| it.meta().uid == uid);
                match self.scheduler()?.changed(&uid) {
                    None if is_from_snapshot => _ = self.loaded.remove(&key),
                    Some(Some(pod)) if is_past_counting(pod) => {}
                    _ => changed.extend(json.iter().chain(b"\n")),
                }
            }
            self.unloading.set_aside.insert(owner, compress_prepend_size(&changed).as_slice().into());
        }
        self.steps = 0;
        self.settle(PAUSE).await
    }

    /// Brings back the pods that were set aside when their owner was unloaded.
    pub(super) fn restore_pods(&mut self, owner: &Uid) {
        let Some(packed) = self.unloading.set_aside.remove(owner) else { return };
        for json in decompress_size_prepended(&packed).unwrap_or_default().split(|byte| *byte == b'\n') {
            let Ok(meta) = decode::<Meta>(json) else { continue };
            let key = Key::of(PODS, &meta);
            self.cluster.load(&key.path(), json);
            let batch = self.unloading.batch.get_or_insert_default();
            batch.pods.entry(owner.clone()).or_default().insert(key, meta.uid);
        }
    }

    /// Loads a pod that is about to be written to, with its workload if that was unloaded.
    pub(crate) fn load_pod(&mut self, pod: &Pod) {
        self.load_key(&Key::of(PODS, &pod.meta));
        if let Some(owner) = pod.meta.controller().filter(|it| self.unloading.set_aside.contains_key(&it.uid)) {
            self.load_workload(&pod.meta.namespace, owner);
        }
    }
}

/// It lingers on a dead node, and its controller does not wait for it.
fn is_past_counting(pod: &Pod) -> bool {
    pod.meta.deleting && pod.meta.controller().is_some_and(|owner| is_interchangeable(&owner.kind))
}
