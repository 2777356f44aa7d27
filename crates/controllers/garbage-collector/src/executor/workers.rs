//! Shares out the work, so that a hung webhook or API holds up only the objects that need it.
//!
//! Each kind has workers of its own, which its namespaces share fairly.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use client::{FairQueue, Flow};
use model::{Shared, Text};
use tokio::time::Instant;

use crate::{ObjectId, ResourceType};

/// A read of an owner of another kind that takes longer than this gives its worker back.
const STALLED_AFTER: Duration = Duration::from_secs(2);

type GroupKind = (Text, Text);

struct Running {
    /// `None` once the worker has been given back.
    worker: Option<(GroupKind, Flow)>,
    /// The resource of another kind that is being read, and since when.
    reading: Option<(Shared<ResourceType>, Instant)>,
}

pub(super) struct Workers {
    limit: usize,
    queues: HashMap<GroupKind, FairQueue<ObjectId>>,
    /// The kinds that may have both work and an idle worker.
    changed: Vec<GroupKind>,
    running: HashMap<ObjectId, Running>,
    /// The resources with `limit` stalled reads.
    hung: HashSet<Shared<ResourceType>>,
}

impl Workers {
    pub(super) fn new(limit: usize) -> Self {
        let (queues, changed, running, hung) = Default::default();
        Self { limit, queues, changed, running, hung }
    }

    pub(super) fn push(&mut self, id: ObjectId, flow: Flow) {
        let kind = (id.group.clone(), id.kind.clone());
        self.queues.entry(kind.clone()).or_insert_with(|| FairQueue::new(self.limit)).push(flow, id);
        if self.changed.last() != Some(&kind) {
            self.changed.push(kind);
        }
    }

    /// Whether [`Self::pop`] is worth calling.
    pub(super) fn may_pop(&self) -> bool {
        !self.changed.is_empty()
    }

    /// An object that has a worker until [`Self::done`].
    pub(super) fn pop(&mut self) -> Option<ObjectId> {
        loop {
            let kind = self.changed.last()?;
            if let Some((flow, id)) = self.queues.get_mut(kind).and_then(FairQueue::pop) {
                self.running.insert(id.clone(), Running { worker: Some((kind.clone(), flow)), reading: None });
                return Some(id);
            }
            self.changed.pop();
        }
    }

    /// Notes the object's next request. Refuses it if it would only join the stalled reads of another kind.
    pub(super) fn admit(&mut self, id: &ObjectId, resource: &Shared<ResourceType>, now: Instant) -> bool {
        let is_own = id.is_in(resource);
        let admitted = is_own || !self.hung.contains(resource);
        if let Some(running) = self.running.get_mut(id) {
            running.reading = (admitted && !is_own).then(|| (resource.clone(), now));
        }
        admitted
    }

    pub(super) fn done(&mut self, id: &ObjectId) {
        if let Some(worker) = self.running.remove(id).and_then(|running| running.worker) {
            self.release(worker);
        }
    }

    pub(super) fn notice_stalls(&mut self, now: Instant) {
        let (mut stalled, mut freed) = (HashMap::<_, usize>::new(), Vec::new());
        for Running { worker, reading } in self.running.values_mut() {
            if let Some((resource, _)) = reading.as_ref().filter(|(_, since)| now >= *since + STALLED_AFTER) {
                *stalled.entry(resource.clone()).or_default() += 1;
                freed.extend(worker.take());
            }
        }
        self.hung = stalled.into_iter().filter(|(_, reads)| *reads >= self.limit).map(|(it, _)| it).collect();
        freed.into_iter().for_each(|worker| self.release(worker));
    }

    fn release(&mut self, (kind, flow): (GroupKind, Flow)) {
        let Some(queue) = self.queues.get_mut(&kind) else { return };
        queue.done(flow);
        if queue.waiting() + queue.in_flight() == 0 {
            self.queues.remove(&kind);
        } else if self.changed.last() != Some(&kind) {
            self.changed.push(kind);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{config_maps, resource};

    fn start(workers: &mut Workers) -> Vec<ObjectId> {
        std::iter::from_fn(|| workers.pop()).collect()
    }

    #[test]
    fn a_hung_kind_or_namespace_holds_up_only_its_own_work() {
        let (mut workers, hung) = (Workers::new(2), resource("hung.test", "xs", "X", true));
        for number in 0..1000 {
            let uid = number.to_string().as_str().into();
            workers.push(ObjectId::new(&hung, &uid), Flow::of(number));
            workers.push(ObjectId::new(&config_maps(), &uid), Flow::of("hung namespace"));
        }
        let stuck = start(&mut workers);
        assert!(stuck.len() <= 10, "{}", stuck.len());
        for name in ["a", "b", "c"] {
            workers.push(name.into(), Flow::of("healthy namespace"));
            assert_eq!(start(&mut workers), [name.into()]);
            workers.done(&name.into());
        }
    }

    #[test]
    fn dependents_of_a_hung_api_give_their_workers_back() {
        let (mut workers, hung, now) = (Workers::new(2), resource("hung.test", "xs", "X", true), Instant::now());
        ["a", "b", "c"].into_iter().for_each(|name| workers.push(name.into(), Flow::of("ns")));
        let first = start(&mut workers);
        assert!(first.len() == 2 && first.iter().all(|id| workers.admit(id, &hung, now)));

        let (later, last) = (now + STALLED_AFTER, ObjectId::from("c"));
        workers.notice_stalls(later);
        assert_eq!(workers.pop().as_ref(), Some(&last));
        assert!(!workers.admit(&last, &hung, later) && workers.admit(&last, &config_maps(), later));

        first.iter().for_each(|id| workers.done(id));
        workers.notice_stalls(later);
        assert!(workers.admit(&last, &hung, later));
        workers.done(&last);
        assert!(workers.queues.is_empty() && workers.running.is_empty());
    }
}
