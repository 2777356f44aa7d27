//! The rate-limited queue of keys that a controller has work for.

use std::{
    collections::BTreeMap,
    hash::Hash,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use client::{FairQueue, Flow, TokenBucket};
use hashbrown::{HashMap, hash_map::Entry};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::queue_meter::QueueMeter;

const FIRST_RETRY: Duration = Duration::from_millis(5);
const LONGEST_RETRY: Duration = Duration::from_secs(1000);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_BURST: u32 = 100;
/// Longer delays are cut to this, which keeps the clock from overflowing.
const LONGEST_DELAY: Duration = Duration::from_secs(365 * 86_400);
const KEPT_CAPACITY: usize = 64;

/// Each stage holds when it began.
#[derive(Clone, Copy)]
enum Stage {
    Ready(Instant),
    Held { since: Instant, is_wanted_again: bool },
}

/// The serial number tells apart keys that are due at one instant.
type Due = (Instant, u64);

/// Keys, each queued at most once and held by one worker at a time. One task owns the queue, so it has no locks.
///
/// A key from [`next`](Self::next) or [`pop`](Self::pop) is held until [`succeeded`](Self::succeeded) or
/// [`failed`](Self::failed). If it is added meanwhile, it runs again afterwards.
pub struct WorkQueue<K> {
    ready: FairQueue<K>,
    flow_of: fn(&K) -> Flow,
    stages: HashMap<K, Stage>,
    delayed: BTreeMap<Due, K>,
    due: HashMap<K, Due>,
    serial: u64,
    failures: HashMap<K, u32>,
    retries: TokenBucket,
    meter: Option<QueueMeter>,
    /// Of a `poll_pop` that found nothing.
    waker: Option<Waker>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl<K: Hash + Eq + Clone> Default for WorkQueue<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Hash + Eq + Clone> WorkQueue<K> {
    /// `name` labels the queue's metrics.
    pub fn named(name: &str) -> Self {
        Self { meter: Some(QueueMeter::new(name)), ..Self::new() }
    }

    /// A queue without metrics.
    pub fn new() -> Self {
        Self {
            meter: None,
            ready: FairQueue::new(usize::MAX),
            flow_of: |_| Flow::of(()),
            waker: None,
            timer: None,
            stages: HashMap::new(),
            delayed: BTreeMap::new(),
            due: HashMap::new(),
            serial: 0,
            failures: HashMap::new(),
            retries: TokenBucket::new(RETRY_INTERVAL, RETRY_BURST, Instant::now()),
        }
    }

    /// Hands out only so many keys at a time, shared among flows as a [`FairQueue`] does.
    pub fn with_workers(self, workers: usize, flow_of: fn(&K) -> Flow) -> Self {
        Self { ready: FairQueue::new(workers), flow_of, ..self }
    }

    /// Queues `key` now. A delayed run of it still happens.
    pub fn add(&mut self, key: K) {
        match self.stages.entry(key) {
            Entry::Vacant(entry) => {
                self.ready.push((self.flow_of)(entry.key()), entry.key().clone());
                entry.insert(Stage::Ready(Instant::now()));
                self.meter.iter().for_each(QueueMeter::added);
                self.wake();
            }
            Entry::Occupied(mut entry) => {
                if let Stage::Held { is_wanted_again, .. } = entry.get_mut() {
                    *is_wanted_again = true;
                }
            }
        }
    }

    /// Queues `key` after `delay`, or at an earlier time already set for it. A delay is at most a year.
    pub fn add_after(&mut self, key: K, delay: Duration) {
        self.meter.iter().for_each(QueueMeter::delayed);
        self.wake_after(key, delay);
    }

    /// Like [`Self::add_after`], without counting as a retry.
    pub fn wake_after(&mut self, key: K, delay: Duration) {
        let at = Instant::now() + delay.min(LONGEST_DELAY);
        if self.due.get(&key).is_some_and(|(earlier, _)| *earlier <= at) {
            return;
        }
        self.cancel_delay(&key);
        self.serial += 1;
        self.due.insert(key.clone(), (at, self.serial));
        self.delayed.insert((at, self.serial), key);
        self.wake();
    }

    /// Drops the delayed run and the backoff of a key whose object is gone.
    pub fn forget(&mut self, key: &K) {
        self.cancel_delay(key);
        self.failures.remove(key);
    }

    /// Holds and returns the next key that is ready, if there is one.
    pub fn pop(&mut self) -> Option<K> {
        while let Some(entry) = self.delayed.first_entry().filter(|entry| entry.key().0 <= Instant::now()) {
            let key = entry.remove();
            self.due.remove(&key);
            self.add(key);
        }
        let (_, key) = self.ready.pop()?;
        let now = Instant::now();
        let held = Stage::Held { since: now, is_wanted_again: false };
        if let Some(Stage::Ready(since)) = self.stages.insert(key.clone(), held) {
            self.meter.iter().for_each(|meter| meter.taken(since, now));
        }
        Some(key)
    }

    /// Waits for a key to be ready, and holds it. Cancel-safe.
    pub async fn next(&mut self) -> K {
        tokio::task::coop::consume_budget().await;
        std::future::poll_fn(|cx| self.poll_pop(cx)).await
    }

    pub fn poll_pop(&mut self, cx: &mut Context<'_>) -> Poll<K> {
        if let Some(key) = self.pop() {
            return Poll::Ready(key);
        }
        self.waker = Some(cx.waker().clone());
        if let Some(&(at, _)) = self.delayed.keys().next() {
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(at)));
            if timer.deadline() != at {
                timer.as_mut().reset(at);
            }
            if timer.as_mut().poll(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
        }
        Poll::Pending
    }

    /// For an owner with workers of its own: a held key counts as depth again, until [`Self::got_worker`].
    pub fn awaits_worker(&mut self, key: &K) {
        if let (Some(Stage::Held { since, .. }), Some(meter)) = (self.stages.get(key), &self.meter) {
            meter.put_back(*since);
        }
    }

    pub fn got_worker(&mut self, key: &K) {
        if let (Some(Stage::Held { since, .. }), Some(meter)) = (self.stages.get_mut(key), &self.meter) {
            *since = Instant::now();
            meter.begun(*since);
        }
    }

    /// Releases a held key and clears its backoff.
    pub fn succeeded(&mut self, key: &K) {
        self.failures.remove(key);
        self.release(key);
    }

    /// Releases a held key and queues it again after a wait: its own backoff, from 5 ms doubling to 1000 s, or longer
    /// if the queue's retries exceed 10 a second after a burst of 100.
    pub fn failed(&mut self, key: &K) {
        let failures = self.failures.entry(key.clone()).or_default();
        let backoff = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(*failures)).min(LONGEST_RETRY);
        *failures = failures.saturating_add(1);
        let wait = backoff.max(self.retries.take(Instant::now()));
        self.add_after(key.clone(), wait);
        self.release(key);
    }

    /// Releases a held key that could not be worked on, and keeps its backoff.
    pub fn release_until(&mut self, key: &K, delay: Duration) {
        self.wake_after(key.clone(), delay);
        self.release(key);
    }

    /// How many times in a row `key` has failed.
    pub fn failures(&self, key: &K) -> u32 {
        self.failures.get(key).copied().unwrap_or_default()
    }

    /// How many keys workers hold.
    pub fn held(&self) -> usize {
        self.ready.in_flight()
    }

    fn release(&mut self, key: &K) {
        if let Some(&Stage::Held { since, is_wanted_again }) = self.stages.get(key) {
            self.meter.iter().for_each(|meter| meter.released(since));
            self.stages.remove(key);
            self.ready.done((self.flow_of)(key));
            self.wake();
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

    pub fn cancel_delay(&mut self, key: &K) {
        if let Some(due) = self.due.remove(key) {
            self.delayed.remove(&due);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_key_is_queued_once_and_runs_again_if_added_while_held() {
        let mut queue = WorkQueue::new();
        ["a", "b", "a"].into_iter().for_each(|key| queue.add(key));
        assert_eq!([queue.pop(), queue.pop(), queue.pop()], [Some("a"), Some("b"), None]);
        queue.add("a");
        assert_eq!((queue.pop(), queue.held()), (None, 2));
        queue.succeeded(&"a");
        queue.succeeded(&"b");
        assert_eq!((queue.pop(), queue.pop(), queue.held()), (Some("a"), None, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn metrics_follow_the_keys() {
        let mut queue = WorkQueue::named("measured");
        ["a", "b", "c", "d", "a"].into_iter().for_each(|key| queue.add(key));
        for _ in 0..3 {
            tokio::time::advance(Duration::from_secs(1)).await;
            queue.pop();
        }
        tokio::time::advance(Duration::from_secs(1)).await;
        queue.failed(&"a");
        WorkQueue::new().add("unmeasured");
        let text = metrics::encode();
        assert!(!text.contains("name=\"\""), "{text}");
        for (name, expected) in [
            ("depth", 1.0),
            ("adds_total", 4.0),
            ("retries_total", 1.0),
            ("queue_duration_seconds_sum", 6.0),
            ("work_duration_seconds_sum", 3.0),
            ("unfinished_work_seconds", 3.0),
            ("longest_running_processor_seconds", 2.0),
        ] {
            let series = format!("workqueue_{name}{{name=\"measured\"}} ");
            assert_eq!(
                text.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok()),
                Some(expected),
                "{name}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_awaits_a_worker_is_depth_and_not_work() {
        let mut queue = WorkQueue::named("shared-out");
        queue.add("a");
        queue.pop();
        queue.awaits_worker(&"a");
        tokio::time::advance(Duration::from_secs(5)).await;
        let has = |series: &str| metrics::encode().contains(&series.replace(' ', "{name=\"shared-out\"} "));
        assert!(has("workqueue_depth 1") && has("workqueue_unfinished_work_seconds 0"));
        queue.got_worker(&"a");
        tokio::time::advance(Duration::from_secs(2)).await;
        assert!(has("workqueue_depth 0") && has("workqueue_unfinished_work_seconds 2"));
    }

    #[tokio::test(start_paused = true)]
    async fn the_earliest_delay_wins() {
        let (mut queue, start) = (WorkQueue::new(), Instant::now());
        for (key, seconds) in [("a", 30), ("a", 10), ("a", 20), ("gone", 5), ("b", 40), ("far", u64::MAX)] {
            queue.add_after(key, Duration::from_secs(seconds));
        }
        queue.forget(&"gone");
        for expected in [("a", 10), ("b", 40), ("far", LONGEST_DELAY.as_secs())] {
            let key = queue.next().await;
            queue.succeeded(&key);
            assert_eq!((key, start.elapsed().as_secs()), expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn backoff_doubles_to_its_limit_and_success_clears_it() {
        let mut queue = WorkQueue::new();
        let mut wait_after = async |success| {
            if success {
                queue.succeeded(&0);
            }
            let start = Instant::now();
            queue.failed(&0);
            queue.next().await;
            start.elapsed()
        };
        for failures in 0..40 {
            assert_eq!(wait_after(false).await, Duration::from_millis((5_u64 << failures).min(1_000_000)));
        }
        assert_eq!(wait_after(true).await, FIRST_RETRY);
    }

    #[tokio::test(start_paused = true)]
    async fn retries_of_many_keys_share_one_rate() {
        let (mut queue, start) = (WorkQueue::new(), Instant::now());
        (0..150).for_each(|key| queue.failed(&key));
        for _ in 0..150 {
            queue.next().await;
        }
        assert_eq!(start.elapsed(), Duration::from_secs(5));
    }
}
