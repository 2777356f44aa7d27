//! Whether to believe an event. Any namespace's editor can create one under the manager's name, but cannot write the
//! manager's pods or Lease.

use std::sync::Mutex;

use client::lock;
use jiff::{SignedDuration, Timestamp};

use crate::pods::PodsSay;

/// Ample time for a new leader to start its controllers, and for a running controller to record an event.
const REACTION_TIME: SignedDuration = SignedDuration::from_mins(5);

/// When this process did something for which a running stock controller would have recorded an event too.
///
/// It keeps two times, at least `REACTION_TIME` apart, so that a busy process always has one that is old enough.
#[derive(Default)]
pub struct OwnActions(Mutex<[Option<Timestamp>; 2]>);

impl OwnActions {
    pub fn note(&self, now: Timestamp) {
        let mut times = lock(&self.0);
        if times[0].is_none_or(|latest| now.duration_since(latest) >= REACTION_TIME) {
            *times = [Some(now), times[0]];
        }
    }

    /// The latest action, since events have been watched, whose stock event would have come by now.
    pub(crate) fn unanswered(&self, watched_since: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let times = *lock(&self.0);
        times.into_iter().flatten().find(|&at| at >= watched_since && now.duration_since(at) >= REACTION_TIME)
    }
}

/// A process cannot change its controllers, so a leader that let an action go `unanswered` does not run this one.
pub(crate) fn is_corroborated(pods: PodsSay, leads_since: Option<Timestamp>, unanswered: Option<Timestamp>) -> bool {
    match (pods, leads_since) {
        (PodsSay::AllOff, _) | (PodsSay::NoneVisible, None) => false,
        (PodsSay::MayRun, None) => true,
        (_, Some(since)) => unanswered.is_none_or(|at| at.duration_since(since) < REACTION_TIME),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(minute: i64) -> Timestamp {
        Timestamp::from_second(60 * minute).unwrap()
    }

    #[test]
    fn an_event_counts_only_while_a_manager_may_run_the_controller() {
        for (pods, leads_since, unanswered, expected) in [
            (PodsSay::NoneVisible, None, None, false),
            (PodsSay::AllOff, Some(0), None, false),
            (PodsSay::MayRun, None, Some(5), true),
            (PodsSay::NoneVisible, Some(0), None, true),
            (PodsSay::NoneVisible, Some(0), Some(5), false),
            (PodsSay::MayRun, Some(0), Some(5), false),
            (PodsSay::NoneVisible, Some(1), Some(5), true),
            (PodsSay::NoneVisible, Some(9), Some(5), true),
        ] {
            let found = is_corroborated(pods, leads_since.map(at), unanswered.map(at));
            assert_eq!(found, expected, "{pods:?} {leads_since:?} {unanswered:?}");
        }
    }

    #[test]
    fn an_action_is_unanswered_once_events_have_been_watched_for_long_enough_after_it() {
        let own = OwnActions::default();
        (0..5).for_each(|minute| own.note(at(minute)));
        assert_eq!(own.unanswered(at(0), at(4)), None);
        (5..13).for_each(|minute| own.note(at(minute)));
        assert_eq!(own.unanswered(at(0), at(12)), Some(at(5)));
        assert_eq!(own.unanswered(at(6), at(12)), None);
        assert_eq!(own.unanswered(at(6), at(15)), Some(at(10)));
    }
}
