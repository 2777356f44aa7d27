//! How long a failed pod is left on its node, so that a kubelet that rejects every pod is not sent them in a loop.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use model::Text;

const FIRST_DELAY: SignedDuration = SignedDuration::from_secs(1);
const LONGEST_DELAY: SignedDuration = SignedDuration::from_mins(15);
const FORGOTTEN_AFTER: SignedDuration = SignedDuration::from_mins(30);

#[derive(Default)]
pub(super) struct Backoff(HashMap<Text, Failures>);

#[derive(Default)]
struct Failures {
    /// When a failed pod last left the node, and the delay that began then.
    last: Option<(Timestamp, SignedDuration)>,
    /// Another has left since. Handlers are not told the time, so the next sync counts it.
    is_repeated: bool,
}

impl Backoff {
    pub(super) fn failed_pod_removed(&mut self, node: Text) {
        self.0.entry(node).or_default().is_repeated = true;
    }

    pub(super) fn ends(&mut self, node: &Text, now: Timestamp) -> Option<Timestamp> {
        let Failures { last, is_repeated } = self.0.get_mut(node)?;
        if std::mem::take(is_repeated) {
            let recent = last.filter(|(at, _)| now.duration_since(*at) <= FORGOTTEN_AFTER);
            *last = Some((now, recent.map_or(FIRST_DELAY, |(_, delay)| (delay * 2).min(LONGEST_DELAY))));
        }
        last.and_then(|(at, delay)| at.checked_add(delay).ok())
    }

    pub(super) fn forget(&mut self, node: &Text) {
        self.0.remove(node);
    }
}
