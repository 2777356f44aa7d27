//! How long one pod may stay on its node.

use std::time::Duration;

use model::Uid;
use tokio::time::Instant;

use super::records::{Taint, Tolerations, follows_readiness};

pub(super) struct Countdown {
    pub(super) pod: Uid,
    /// Each taint that the pod tolerates for a time or not at all, and since when, on our own clock.
    started: Vec<(Taint, Instant)>,
}

impl Countdown {
    pub(super) fn new(pod: Uid) -> Self {
        Self { pod, started: Vec::new() }
    }

    /// Returns the time that is left. `None` if the pod may stay for ever.
    pub(super) fn update(&mut self, taints: &[Taint], tolerations: &Tolerations, now: Instant) -> Option<Duration> {
        let earlier = std::mem::take(&mut self.started);
        let time_left = |taint: &Taint| {
            let limit = tolerations.limit(taint)?;
            let since = earlier.iter().find(|(old, _)| continues(old, taint)).map_or(now, |(_, since)| *since);
            self.started.push((taint.clone(), since));
            Some(limit.saturating_sub(now - since))
        };
        taints.iter().filter_map(time_left).min()
    }
}

/// A taint with a new `timeAdded` was lifted meanwhile. A node that swings between not ready and unreachable was not.
fn continues(old: &Taint, new: &Taint) -> bool {
    if old.key == new.key { old.added == new.added } else { follows_readiness(&old.key) && follows_readiness(&new.key) }
}
