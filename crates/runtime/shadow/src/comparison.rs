//! One controller's decisions, each kept until the cluster has had its say.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::hash::Hash;
use std::time::Duration;

use hashbrown::HashMap;
use tokio::time::{Instant, sleep_until};

use crate::score::{Outcome, Score};

/// How long either side may lag behind the other.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// A write, in words that follow "would".
#[derive(Clone, Debug)]
pub struct IntendedWrite {
    action: Box<str>,
    object: Box<str>,
}

impl IntendedWrite {
    pub fn new(action: impl Display, object: impl Display) -> Self {
        Self { action: action.to_string().into(), object: object.to_string().into() }
    }
}

/// One value that a controller looks after, such as a node's TTL.
pub struct Observation<V> {
    /// The value at the last observation.
    pub was: V,
    pub is: V,
    /// What the controller would make it. `None` leaves it as it is.
    pub would: Option<V>,
}

#[derive(Clone, Copy, PartialEq)]
enum First {
    /// We would act, and the cluster has not.
    Ours,
    /// The cluster has acted, and our watches have yet to show why.
    Theirs,
}

/// The serial number tells apart entries that are due at one instant.
type Due = (Instant, u64);

struct Entry<V> {
    value: V,
    write: IntendedWrite,
    first: First,
    /// `None` once it is overdue.
    due: Option<Due>,
}

/// There is at most one entry for a key, which its owner ends when the object goes. So memory is bounded by the size of
/// the cluster, however long the real controller stays silent.
pub struct Comparison<K, V> {
    score: Score,
    open: HashMap<K, Entry<V>>,
    deadlines: BTreeMap<Due, K>,
    serial: u64,
}

impl<K: Hash + Eq + Clone, V: PartialEq> Comparison<K, V> {
    pub fn new(controller: &'static str) -> Self {
        Self { score: Score::new(controller), open: HashMap::new(), deadlines: BTreeMap::new(), serial: 0 }
    }

    /// Says what we would do, unless that has been said, and waits for the cluster to do it.
    pub fn expect(&mut self, key: K, value: V, write: impl FnOnce() -> IntendedWrite) {
        if self.expected(&key) != Some(&value) {
            let write = write();
            self.announce(&write);
            self.insert(key, value, write, First::Ours);
        }
    }

    pub fn expected(&self, key: &K) -> Option<&V> {
        self.open.get(key).filter(|entry| entry.first == First::Ours).map(|entry| &entry.value)
    }

    /// Ends the key's comparison, if one is open. `cluster` says what happened.
    pub fn settle(&mut self, key: &K, outcome: Outcome, cluster: impl Display) {
        if let Some(entry) = self.remove(key) {
            self.count(&entry.write, outcome, cluster);
        }
    }

    /// Drops the key's comparison, because the object is gone or the decision no longer holds.
    pub fn withdraw(&mut self, key: &K) {
        self.settle(key, Outcome::Inconclusive, "moved on");
    }

    /// Says what we would have done, where the cluster was quicker and did the same.
    pub fn concur(&self, write: &IntendedWrite) {
        self.announce(write);
        self.count(write, Outcome::Agreed, "did so first");
    }

    /// Follows a value that only the real controller changes, whichever of the two is first to want the change.
    pub fn track(
        &mut self,
        key: K,
        Observation { was, is, would }: Observation<V>,
        describe: impl Fn(&V) -> IntendedWrite,
    ) {
        let open = self.open.get(&key).map(|entry| (entry.first, &entry.value));
        match open {
            Some((First::Ours, value)) if *value == is => self.settle(&key, Outcome::Agreed, "did so"),
            _ if was != is => {
                self.withdraw(&key);
                let write = describe(&is);
                return if would.as_ref() == Some(&is) {
                    self.concur(&write);
                } else {
                    self.insert(key, is, write, First::Theirs);
                };
            }
            Some((First::Theirs, value)) => {
                if would.as_ref() == Some(value)
                    && let Some(entry) = self.remove(&key)
                {
                    self.concur(&entry.write);
                }
                return;
            }
            Some((First::Ours, value)) if would.as_ref() != Some(value) => self.withdraw(&key),
            Some((First::Ours, _)) | None => {}
        }
        if let Some(would) = would.filter(|would| *would != is) {
            let write = describe(&would);
            self.expect(key, would, || write);
        }
    }

    /// Waits until a comparison has run out of patience. Cancel-safe. The caller takes another look at the object,
    /// and then calls [`Self::lapse`].
    pub async fn due(&self) -> K {
        let Some(((at, _), key)) = self.deadlines.first_key_value() else { return std::future::pending().await };
        sleep_until(*at).await;
        key.clone()
    }

    /// When the next comparison runs out of patience.
    pub fn next_due(&self) -> Option<Instant> {
        self.deadlines.first_key_value().map(|((at, _), _)| *at)
    }

    pub fn lapse_all(&mut self) {
        while let Some((_, key)) = self.deadlines.first_key_value().filter(|((at, _), _)| *at <= Instant::now()) {
            self.lapse(&key.clone());
        }
    }

    /// Reports that the other side has not followed, if the key is still due. A decision of ours stays open, since the
    /// cluster may yet act.
    pub fn lapse(&mut self, key: &K) {
        let is_due = |entry: &&mut Entry<V>| entry.due.is_some_and(|(at, _)| at <= Instant::now());
        let Some(entry) = self.open.get_mut(key).filter(is_due) else { return };
        let (controller, IntendedWrite { action, object }) = (self.score.controller, &entry.write);
        if entry.first == First::Theirs {
            tracing::warn!(%controller, %object, "disagreed: would not {action}, but the cluster did");
            self.score.outcomes[Outcome::Disagreed as usize].inc();
            self.remove(key);
        } else if let Some(due) = entry.due.take() {
            tracing::warn!(%controller, %object, "overdue: would {action}, but the cluster has not in {PATIENCE:?}");
            self.deadlines.remove(&due);
            self.update_gauges();
        }
    }

    fn announce(&self, IntendedWrite { action, object }: &IntendedWrite) {
        tracing::info!(controller = %self.score.controller, %object, "would {action}");
    }

    fn count(&self, IntendedWrite { action, object }: &IntendedWrite, outcome: Outcome, cluster: impl Display) {
        self.score.outcomes[outcome as usize].inc();
        let (controller, story) =
            (self.score.controller, fmt::from_fn(|f| write!(f, "would {action}; the cluster {cluster}")));
        match outcome {
            Outcome::Agreed => tracing::debug!(%controller, %object, "agreed: {story}"),
            Outcome::Compatible => tracing::info!(%controller, %object, "compatible: {story}"),
            Outcome::Disagreed => tracing::warn!(%controller, %object, "disagreed: {story}"),
            Outcome::Inconclusive => tracing::debug!(%controller, %object, "inconclusive: {story}"),
        }
    }

    fn insert(&mut self, key: K, value: V, write: IntendedWrite, first: First) {
        self.remove(&key);
        self.serial += 1;
        let due = (Instant::now() + PATIENCE, self.serial);
        self.deadlines.insert(due, key.clone());
        self.open.insert(key, Entry { value, write, first, due: Some(due) });
        self.update_gauges();
    }

    fn remove(&mut self, key: &K) -> Option<Entry<V>> {
        let entry = self.open.remove(key)?;
        entry.due.and_then(|due| self.deadlines.remove(&due));
        if self.open.len() * 8 < self.open.capacity() {
            self.open.shrink_to(self.open.len() * 2 + 64);
        }
        self.update_gauges();
        Some(entry)
    }

    fn update_gauges(&self) {
        self.score.waiting.set(self.deadlines.len() as i64);
        self.score.overdue.set((self.open.len() - self.deadlines.len()) as i64);
    }

    /// Agreed, compatible, disagreed and inconclusive; then waiting and overdue.
    #[cfg(test)]
    pub(crate) fn counts(&self) -> ([u64; 4], [i64; 2]) {
        let Score { outcomes, waiting, overdue, .. } = &self.score;
        (outcomes.each_ref().map(|count| count.get()), [waiting.get(), overdue.get()])
    }
}
