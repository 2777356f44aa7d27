//! The pods that have ended, in the order in which they are collected.

use std::collections::BTreeSet;

use controller::ObjectKey;
use model::{Encoding, Extension, Name, Pod, Text, Time};

/// Only a pod that has ended has it.
#[derive(Debug, PartialEq)]
pub(super) struct Finished {
    created: i64,
    is_evicted: bool,
    /// It has been deleted without grace, and only finalizers keep it.
    is_collected: bool,
}

model::messages! {
    struct Object {
        #[prost(message, required, tag = "1")] metadata: Metadata,
        #[prost(message, required, tag = "3")] status: Status,
    }

    struct Metadata {
        #[prost(message, optional, tag = "8")] creation_timestamp: Option<Time>,
        #[prost(int64, optional, tag = "10")] deletion_grace_period_seconds: Option<i64>,
    }

    struct Status {
        #[prost(string, tag = "1")] phase: String,
        #[prost(string, tag = "4")] reason: String,
    }
}

impl Extension for Finished {
    type Of = Pod;

    fn decode(pod: &Pod, encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        let Object { metadata, status } = pod.finished.then(|| model::decode(encoding, bytes).ok())??;
        Some(Self {
            created: metadata.creation_timestamp.unwrap_or_default().seconds,
            is_evicted: status.phase == "Failed" && status.reason == "Evicted",
            // One that no finalizer holds may be left from a delete that the server did not finish.
            is_collected: metadata.deletion_grace_period_seconds == Some(0) && !pod.meta.finalizers.is_empty(),
        })
    }
}

pub(super) fn is_collected(pod: &Pod) -> bool {
    pod.extensions.get::<Finished>().is_some_and(|finished| finished.is_collected)
}

/// Evicted pods come first, and then the oldest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    is_not_evicted: bool,
    created: i64,
    name: Name,
    namespace: Text,
}

impl Place {
    fn key(&self) -> ObjectKey {
        ObjectKey { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    pub(super) fn of(pod: &Pod) -> Option<Self> {
        let Finished { created, is_evicted, .. } = pod.extensions.get::<Finished>().filter(|it| !it.is_collected)?;
        let (name, namespace) = (pod.meta.name.clone(), pod.meta.namespace.clone());
        Some(Self { is_not_evicted: !is_evicted, created: *created, name, namespace })
    }
}

/// Every place in `excess` is before every one in `kept`, which is full if there is any excess.
pub(super) struct FinishedPods {
    threshold: usize,
    kept: BTreeSet<Place>,
    excess: BTreeSet<Place>,
}

impl FinishedPods {
    /// A threshold of zero or less keeps them all.
    pub(super) fn new(threshold: i32) -> Self {
        Self { threshold: threshold.try_into().unwrap_or(0), kept: BTreeSet::new(), excess: BTreeSet::new() }
    }

    /// Returns the pod that this makes one too many.
    pub(super) fn insert(&mut self, place: Place) -> Option<ObjectKey> {
        if self.threshold == 0 || !self.kept.insert(place) || self.kept.len() <= self.threshold {
            return None;
        }
        let first = self.kept.pop_first()?;
        self.excess.insert(first.clone());
        Some(first.key())
    }

    /// Returns the pod that there is now room for.
    pub(super) fn remove(&mut self, place: &Place) -> Option<ObjectKey> {
        if self.excess.remove(place) || !self.kept.remove(place) {
            return None;
        }
        let last = self.excess.pop_last()?;
        self.kept.insert(last.clone());
        Some(last.key())
    }

    pub(super) fn is_excess(&self, pod: &Pod) -> bool {
        Place::of(pod).is_some_and(|place| self.excess.contains(&place))
    }
}
