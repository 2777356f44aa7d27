//! The rate-limited queue of keys that a controller has work for.

mod delays;
mod metrics;
mod retries;
#[cfg(test)]
mod tests;

use std::{
    collections::VecDeque,
    hash::Hash,
    task::{Context, Poll, Waker},
    time::Duration,
};

use client::{FairQueue, Flow};
use hashbrown::{HashMap, hash_map::Entry};
use tokio::time::Instant;

use self::{delays::Delays, metrics::QueueMetrics, retries::Retries};

const KEPT_CAPACITY: usize = 64;

/// Each stage holds when it began.
#[derive(Clone, Copy)]
enum Stage {
    Ready(Instant),
    Held { since: Instant, has_worker: bool, is_wanted_again: bool },
}

/// Keys, each queued at most once and held by one worker at a time. One task owns the queue, so it has no locks.
///
/// A key from [`next`](Self::next) or [`pop`](Self::pop) is held until [`succeeded`](Self::succeeded) or
/// [`failed`](Self::failed). If it is added meanwhile, it runs again afterwards.
pub struct WorkQueue<K> {
    /// The ready keys of each pool of workers. They take turns.
    pools: VecDeque<(Flow, FairQueue<K>)>,
    workers: usize,
    pool_and_flow: fn(&K) -> [Flow; 2],
    stages: HashMap<K, Stage>,
    delays: Delays<K>,
    retries: Retries<K>,
    metrics: Option<QueueMetrics>,
    /// Of a `poll_pop` that found nothing.
    waker: Option<Waker>,
}

impl<K: Hash + Eq + Clone> Default for WorkQueue<K> {
    fn default() -> Self {
        Self::new()
    }
}

/// A key's first and longest wait after failures, as in client-go.
pub const DEFAULT_BACKOFF: [Duration; 2] = [Duration::from_millis(5), Duration::from_secs(1000)];

impl<K: Hash + Eq + Clone> WorkQueue<K> {
    /// `name` labels the queue's metrics.
    pub fn named(name: &str) -> Self {
        Self { metrics: Some(QueueMetrics::new(name)), ..Self::new() }
    }

    /// A queue without metrics.
    pub fn new() -> Self {
        Self {
            pools: VecDeque::new(),
            workers: usize::MAX,
            pool_and_flow: |_| [Flow::of(()); 2],
            stages: HashMap::new(),
            delays: Delays::default(),
            retries: Retries::new(DEFAULT_BACKOFF),
            metrics: None,
            waker: None,
        }
    }

    /// Hands out only so many keys of one pool at a time, shared among flows as a [`FairQueue`] does.
    pub fn with_workers(self, workers: usize, pool_and_flow: fn(&K) -> [Flow; 2]) -> Self {
        Self { workers, pool_and_flow, ..self }
    }

    pub fn with_backoff(self, first_and_longest: [Duration; 2]) -> Self {
        Self { retries: Retries::new(first_and_longest), ..self }
    }

    /// Queues `key` now. A delayed run of it still happens.
    pub fn add(&mut self, key: K) {
        match self.stages.entry(key) {
            Entry::Vacant(entry) => {
                let [pool, flow] = (self.pool_and_flow)(entry.key());
                let index = self.pools.iter().position(|(it, _)| *it == pool).unwrap_or_else(|| {
                    self.pools.push_back((pool, FairQueue::new(self.workers)));
                    self.pools.len() - 1
                });
                self.pools[index].1.push(flow, entry.key().clone());
                entry.insert(Stage::Ready(Instant::now()));
                self.metrics.iter().for_each(QueueMetrics::added);
                self.wake();
            }
            Entry::Occupied(mut entry) => {
                if let Stage::Held { is_wanted_again, .. } = entry.get_mut() {
                    *is_wanted_again = true;
                }
            }
        }
    }

    /// Queues `key` after `delay`, or at an earlier time already set for it. A delay is at most 100 days.
    pub fn add_after(&mut self, key: K, delay: Duration) {
        self.metrics.iter().for_each(QueueMetrics::delayed);
        self.wake_after(key, delay);
    }

    /// Like [`Self::add_after`], without counting as a retry.
    pub fn wake_after(&mut self, key: K, delay: Duration) {
        self.delays.insert(key, delay);
        self.wake();
    }

    pub fn cancel_delay(&mut self, key: &K) {
        self.delays.cancel(key);
    }

    /// Drops the delayed run and the backoff of a key whose object is gone.
    pub fn forget(&mut self, key: &K) {
        self.delays.cancel(key);
        self.retries.forget(key);
    }

    /// Holds and returns the next key that is ready, if there is one. Only polling makes delayed keys ready.
    pub fn pop(&mut self) -> Option<K> {
        let (index, (_, key)) = self.pools.iter_mut().enumerate().find_map(|(at, (_, it))| Some((at, it.pop()?)))?;
        self.pools.rotate_left(index + 1);
        let now = Instant::now();
        let held = Stage::Held { since: now, has_worker: true, is_wanted_again: false };
        if let Some(Stage::Ready(since)) = self.stages.insert(key.clone(), held) {
            self.metrics.iter().for_each(|metrics| metrics.taken(since, now));
        }
        Some(key)
    }

    /// Waits for a key to be ready, and holds it. Cancel-safe.
    pub async fn next(&mut self) -> K {
        tokio::task::coop::consume_budget().await;
        std::future::poll_fn(|cx| self.poll_pop(cx)).await
    }

    pub fn poll_pop(&mut self, cx: &mut Context<'_>) -> Poll<K> {
        while let Some(key) = self.delays.poll_due(cx) {
            self.add(key);
        }
        if let Some(key) = self.pop() {
            return Poll::Ready(key);
        }
        self.waker = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Lets another key have the worker of one that stays held.
    pub fn release_worker(&mut self, key: &K) {
        let Some(Stage::Held { has_worker: has_worker @ true, .. }) = self.stages.get_mut(key) else { return };
        *has_worker = false;
        let [pool, flow] = (self.pool_and_flow)(key);
        self.pools.retain_mut(|(it, queue)| {
            if *it == pool {
                queue.done(flow);
            }
            queue.waiting() + queue.in_flight() > 0
        });
        self.wake();
    }

    /// Releases a held key and clears its backoff.
    pub fn succeeded(&mut self, key: &K) {
        self.retries.forget(key);
        self.release(key);
    }

    /// Releases a held key and queues it again after a wait: its own backoff, or longer if the retries of its flow
    /// exceed 10 a second after a burst of 100.
    pub fn failed(&mut self, key: &K) {
        let wait = self.retries.failed(key, Flow::of((self.pool_and_flow)(key)));
        self.add_after(key.clone(), wait);
        self.release(key);
    }

    /// Releases a held key that could not be worked on, and keeps its backoff.
    pub fn release_until(&mut self, key: &K, delay: Duration) {
        self.wake_after(key.clone(), delay);
        self.release(key);
    }

    /// Whether the key's last run failed.
    pub fn is_failing(&self, key: &K) -> bool {
        self.retries.is_failing(key)
    }

    fn release(&mut self, key: &K) {
        if let Some(&Stage::Held { since, is_wanted_again, .. }) = self.stages.get(key) {
            self.metrics.iter().for_each(|metrics| metrics.released(since));
            self.release_worker(key);
            self.stages.remove(key);
            if is_wanted_again {
                self.add(key.clone());
            }
        }
        if self.stages.is_empty() {
            self.stages.shrink_to(KEPT_CAPACITY);
        }
    }

    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}
