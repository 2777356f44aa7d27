//! The requests in flight, shared out so that a resource that hangs cannot take every worker.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use client::Client;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use model::{Shared, Uid};
use tokio::time::Instant;

use super::api;
use crate::{Reply, Request, ResourceType, Task};

/// A request that takes longer than this gives its worker back.
const STALLED_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Answer {
    pub(super) uid: Uid,
    pub(super) request: Request,
    pub(super) task: Task,
    pub(super) result: client::Result<Reply>,
}

pub(super) struct Calls {
    client: Client,
    answers: FuturesUnordered<BoxFuture<'static, Answer>>,
    pub(super) slots: Slots,
}

impl Calls {
    pub(super) fn new(client: Client, workers: usize) -> Self {
        Self { client, answers: FuturesUnordered::new(), slots: Slots { workers, ..Slots::default() } }
    }

    /// Returns false, and drops the task, if its resource has no room. [`Slots::unpark`] gives the UID back.
    pub(super) fn send(&mut self, uid: &Uid, request: Request, task: Task) -> bool {
        let admitted = self.slots.take(uid, &request.target.resource, Instant::now());
        if admitted {
            let (client, uid) = (self.client.clone(), uid.clone());
            self.answers.push(Box::pin(async move {
                let result = api::send(&client, &request).await;
                Answer { uid, request, task, result }
            }));
        }
        admitted
    }

    /// Cancel-safe.
    pub(super) async fn next(&mut self) -> Option<Answer> {
        self.answers.next().await.inspect(|answer| self.slots.release(&answer.uid))
    }
}

#[derive(Default)]
pub(super) struct Slots {
    workers: usize,
    taken: Vec<(Uid, Shared<ResourceType>, Instant)>,
    parked: HashMap<Shared<ResourceType>, VecDeque<Uid>>,
}

impl Slots {
    pub(super) fn has_idle_worker(&self, now: Instant) -> bool {
        self.taken.iter().filter(|(.., since)| now < *since + STALLED_AFTER).count() < self.workers
    }

    /// The work that was turned away from this resource, once it has room to spare.
    pub(super) fn unpark(&mut self, resource: &Shared<ResourceType>) -> Vec<Uid> {
        match self.in_flight(resource) {
            0 => self.parked.remove(resource).unwrap_or_default().into(),
            busy if busy > self.workers / 2 => Vec::new(),
            // Another answer will come for the rest, which would only be turned away again now.
            _ => {
                let parked = self.parked.get_mut(resource).into_iter();
                parked.flat_map(|parked| parked.drain(..self.workers.min(parked.len()))).collect()
            }
        }
    }

    fn take(&mut self, uid: &Uid, resource: &Shared<ResourceType>, now: Instant) -> bool {
        let has_room = self.in_flight(resource) < self.workers;
        if has_room {
            self.taken.push((uid.clone(), resource.clone(), now));
        } else {
            self.parked.entry(resource.clone()).or_default().push_back(uid.clone());
        }
        has_room
    }

    fn release(&mut self, uid: &Uid) {
        self.taken.retain(|(holder, ..)| holder != uid);
    }

    fn in_flight(&self, resource: &Shared<ResourceType>) -> usize {
        self.taken.iter().filter(|(_, other, _)| other == resource).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{config_maps, resource};

    #[test]
    fn a_hung_resource_holds_up_only_its_own_work() {
        let (mut slots, hung) = (Slots { workers: 2, ..Slots::default() }, resource("hung.test", "xs", "X", true));
        let (start, [a, b, c, d]) = (Instant::now(), ["a", "b", "c", "d"].map(Uid::from));
        assert!(slots.take(&a, &hung, start) && slots.take(&b, &hung, start) && !slots.has_idle_worker(start));

        let later = start + STALLED_AFTER;
        assert!(slots.has_idle_worker(later));
        assert!(!slots.take(&c, &hung, later) && slots.take(&d, &config_maps(), later));
        assert_eq!(slots.unpark(&hung), []);
        slots.release(&a);
        assert_eq!(slots.unpark(&hung), [c]);
    }

    #[test]
    fn a_backlog_comes_back_in_batches_until_no_answer_is_to_come() {
        let (mut slots, slow, now) = (Slots { workers: 2, ..Slots::default() }, config_maps(), Instant::now());
        let uids: Vec<_> = (0..10).map(|n| Uid::from(n.to_string().as_str())).collect();
        assert_eq!(uids.iter().filter(|uid| slots.take(uid, &slow, now)).count(), 2);
        slots.release(&uids[0]);
        assert_eq!(slots.unpark(&slow), uids[2..4]);
        slots.release(&uids[1]);
        assert_eq!(slots.unpark(&slow), uids[4..]);
    }
}
