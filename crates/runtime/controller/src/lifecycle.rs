//! A controller's way from starting to acting: its first lists, the election, and catching up with the last leader.

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use informer::Context;
use metrics::{Heartbeat, Readiness};

/// Also answers the controller's probes. The driver has one, and so has the scheduler.
pub struct Lifecycle {
    /// `None` once this replica leads.
    leading: Option<BoxFuture<'static, ()>>,
    sources: usize,
    unsynced: usize,
    /// How many answers to catching up are still to come.
    behind: usize,
    readiness: Readiness,
    heartbeat: Heartbeat,
}

impl Lifecycle {
    /// Make it before the watches of the `sources` list, so that a replica that leads already need not catch up.
    pub fn new(context: &Context, name: &str, sources: usize) -> Self {
        let leading = context.leading().now_or_never().is_none().then(|| context.leading().boxed());
        let (readiness, heartbeat) = (Readiness::new(name), Heartbeat::new(name));
        readiness.set(sources == 0);
        Self { leading, sources, unsynced: sources, behind: 0, readiness, heartbeat }
    }

    /// Answers liveness probes, so the loop must always poll it. Resolves once, when this replica has been elected, and
    /// the caller then asks every source to catch up. Cancel-safe.
    pub async fn elected(&mut self) {
        loop {
            let leading = OptionFuture::from(self.leading.as_mut());
            tokio::select! {
                biased;
                () = self.heartbeat.probed() => {}
                Some(()) = leading => break,
            }
        }
        self.leading = None;
        self.expect_catch_up();
    }

    /// The caller asks every source to catch up.
    pub(crate) fn expect_catch_up(&mut self) {
        self.behind += self.sources;
    }

    /// A source has delivered its first list.
    pub fn synced(&mut self) {
        self.unsynced = self.unsynced.saturating_sub(1);
        self.readiness.set(self.unsynced == 0);
    }

    /// A source has caught up.
    pub fn caught_up(&mut self) {
        self.behind = self.behind.saturating_sub(1);
    }

    /// Whether this replica leads, and has seen all that the last leader wrote.
    pub fn may_act(&self) -> bool {
        self.leading.is_none() && self.unsynced == 0 && self.behind == 0
    }

    /// Answers any probe, from a loop that is busy and not waiting.
    pub fn beat(&self) {
        self.heartbeat.beat();
    }
}
