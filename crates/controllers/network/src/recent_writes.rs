//! What each Service's last writes were, and when. Every write reaches every node, so this keeps them few.
//!
//! - A change is written at once, and so is the next. If they keep coming, a growing pause folds them together.
//! - Admission may store something other than what was sent. Sending it again would only have the same result.

use std::time::Duration;

use controller::ObjectKey;
use hashbrown::HashMap;
use jiff::Timestamp;
use model::Name;

/// Writes that are no further apart belong to one burst.
const BURST_GAP: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// How long another's change to a slice or to Endpoints stands, so that two writers that disagree do not spin.
pub(crate) const REPAIR_DELAY: Duration = Duration::from_secs(1);

/// What was sent, after the version that the server made of it.
pub(crate) type Sent<T> = Vec<(Name, T)>;

pub(crate) struct RecentWrites<T> {
    /// The time of the last write, and the pause after it.
    bursts: HashMap<ObjectKey, (Timestamp, Duration)>,
    sent: HashMap<ObjectKey, Sent<T>>,
}

fn since(then: Timestamp, now: Timestamp) -> Duration {
    // A clock that was set back ends the burst.
    now.duration_since(then).try_into().unwrap_or(Duration::MAX)
}

impl<T: PartialEq> RecentWrites<T> {
    pub(crate) fn new() -> Self {
        Self { bursts: HashMap::new(), sent: HashMap::new() }
    }

    /// What is left of the key's pause.
    pub(crate) fn pause(&self, key: &ObjectKey, now: Timestamp) -> Option<Duration> {
        let (at, pause) = self.bursts.get(key)?;
        pause.checked_sub(since(*at, now)).filter(|left| !left.is_zero())
    }

    /// Whether this version is what the server made of this very content.
    pub(crate) fn was_sent(&self, key: &ObjectKey, version: &str, content: &T) -> bool {
        self.sent.get(key).into_iter().flatten().any(|sent| sent.0 == version && sent.1 == *content)
    }

    /// `sent` has what this sync wrote, and what it would have written but for [`Self::was_sent`].
    pub(crate) fn synced(&mut self, key: &ObjectKey, now: Timestamp, has_written: bool, sent: Sent<T>) {
        let burst = self.bursts.get(key).copied().filter(|(at, _)| since(*at, now) < BURST_GAP);
        let pause = burst.map_or(Duration::ZERO, |(_, pause)| (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE));
        self.forget(key);
        self.bursts.extend(if has_written { Some((now, pause)) } else { burst }.map(|burst| (key.clone(), burst)));
        if !sent.is_empty() {
            self.sent.insert(key.clone(), sent);
        }
    }

    pub(crate) fn forget(&mut self, key: &ObjectKey) {
        self.bursts.remove(key);
        self.sent.remove(key);
    }
}
