//! Victims whose deletion was blocked of late, so that preemptors try others first.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};
use model::{Pod, Text, Uid};

const FORGET_AFTER: Duration = Duration::from_secs(300);

/// By namespace: when to forget its failures, and which pods they were.
#[derive(Default)]
pub(crate) struct FailedEvictions(HashMap<Text, (Duration, HashSet<Uid>)>);

impl FailedEvictions {
    pub(crate) fn record(&mut self, victim: &Pod, now: Duration) {
        self.0.retain(|_, (until, _)| now < *until);
        let (until, pods) = self.0.entry(victim.meta.namespace.clone()).or_default();
        *until = now.saturating_add(FORGET_AFTER);
        pods.insert(victim.meta.uid.clone());
    }

    /// Less is better. What refused one pod's deletion, such as a webhook, is likely to cover its namespace.
    pub(crate) fn risk(&self, victims: &[Arc<Pod>], now: Duration) -> impl Ord + use<> {
        let has_failed_itself = |victim: &Arc<Pod>| {
            let (_, pods) = self.0.get(&victim.meta.namespace).filter(|(until, _)| now < *until)?;
            Some(pods.contains(&victim.meta.uid))
        };
        victims.iter().filter_map(has_failed_itself).max()
    }
}
