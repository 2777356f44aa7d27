//! Attachments that no pod uses any more. Preemption counts on their slots, but not for ever.

use std::time::Duration;

use model::Text;

use crate::{Hint, Volumes};

/// An attachment that has been unused for this long is taken to be stuck.
pub(crate) const DETACH_TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Detach {
    /// A pod uses the volume, or it has no attachment.
    #[default]
    NotDue,
    Expected,
    /// It has failed or timed out.
    Stuck,
}

impl Volumes {
    /// Sets the time, counted from any fixed moment. Gives a hint if a detach has timed out.
    pub fn advance(&mut self, now: Duration) -> Option<Hint> {
        self.now = now;
        let mut hint = None;
        while self.next_deadline().is_some_and(|deadline| deadline <= now)
            && let Some((_, node)) = self.detach_deadlines.pop_first()
        {
            self.recount(&node, hint.get_or_insert_default());
        }
        hint
    }

    /// When the next detach times out.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.detach_deadlines.first().map(|(deadline, _)| *deadline)
    }

    /// Whether [`Trial::after_detaches`](crate::Trial::after_detaches) frees any slot on the node.
    pub fn expects_detach_from(&self, node: &Text) -> bool {
        self.nodes.get(node).is_some_and(|here| here.tally.next_deadline().is_some())
    }
}
