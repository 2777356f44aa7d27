use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Seen, When};
use crate::{lock, until};

/// What a rule does.
///
/// The last three act on a reply, or on each event of a watch, including a watch that is already open. For them a
/// rule counts replies and events; for the others it counts requests.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Answers with a `Status` of this code, without asking the server. 429 comes with `Retry-After: 1`.
    Status(u16),
    /// Answers with this code and body, without asking the server.
    Answer(u16, Value),
    /// Answers a watch with 200 and one `ERROR` event of this code, which is how a server says 410.
    WatchError(u16),
    /// Breaks the stream without asking the server.
    LoseRequest,
    /// Lets the server act, then breaks the stream.
    LoseReply,
    /// Lets the server act, then answers with a `Status` of this code, as after a timeout.
    ReplaceReply(u16),
    /// Sends the request on when the rule is released, even if its client has given up.
    Hold,
    /// Delivers this much later, in order.
    DelayReply(Duration),
    /// Delivers nothing until the rule is released, then everything, in order.
    HoldReply,
    /// Replaces each occurrence of some bytes. Protobuf keeps its framing only if the lengths are equal.
    Rewrite { from: Vec<u8>, to: Vec<u8> },
}

impl Fault {
    pub fn rewrite(from: impl AsRef<[u8]>, to: impl AsRef<[u8]>) -> Self {
        assert!(!from.as_ref().is_empty(), "there is nothing to rewrite");
        Self::Rewrite { from: from.as_ref().to_vec(), to: to.as_ref().to_vec() }
    }
}

/// A fault in force.
#[derive(Clone)]
pub struct Rule(Arc<Entry>);

struct Entry {
    when: When,
    fault: Fault,
    matches: AtomicUsize,
    released: CancellationToken,
}

impl Rule {
    /// How often the rule has struck.
    pub fn hits(&self) -> usize {
        let When { skip, times, .. } = self.0.when;
        self.0.matches.load(Ordering::SeqCst).saturating_sub(skip).min(times.unwrap_or(usize::MAX))
    }

    pub async fn until_hit(&self) {
        self.until_hits(1).await;
    }

    pub async fn until_hits(&self, count: usize) {
        let what = format!("{:?} has struck {} {count} times", self.0.fault, self.0.when);
        until(&what, async || if self.hits() < count { Err(self.hits()) } else { Ok(()) }).await;
    }

    /// Ends the rule, and lets go of whatever it holds or delays.
    pub fn release(&self) {
        self.0.released.cancel();
    }

    pub(super) fn fault(&self) -> &Fault {
        &self.0.fault
    }

    /// Counts a match, and says whether the rule strikes this time.
    pub(super) fn strikes(&self) -> bool {
        let When { skip, times, .. } = self.0.when;
        if self.0.released.is_cancelled() {
            return false;
        }
        let earlier = self.0.matches.fetch_add(1, Ordering::SeqCst);
        earlier >= skip && times.is_none_or(|times| earlier - skip < times)
    }

    /// Waits for `wait`, or less if the rule is released.
    pub(super) async fn pause(&self, wait: impl Future<Output = ()>) {
        self.0.released.run_until_cancelled(wait).await;
    }
}

#[derive(Default)]
pub(super) struct Rules(Mutex<Vec<Rule>>);

impl Rules {
    pub(super) fn add(&self, when: When, fault: Fault) -> Rule {
        let rule = Rule(Arc::new(Entry { when, fault, matches: 0.into(), released: CancellationToken::new() }));
        lock(&self.0).push(rule.clone());
        rule
    }

    pub(super) fn matching(&self, request: &Seen) -> Vec<Rule> {
        lock(&self.0).iter().filter(|rule| rule.0.when.matches(request)).cloned().collect()
    }

    pub(super) fn release_all(&self) {
        lock(&self.0).drain(..).for_each(|rule| rule.release());
    }
}
