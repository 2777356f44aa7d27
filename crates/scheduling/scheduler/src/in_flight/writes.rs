//! The limit on writes for pods, and when it keeps the engine from deciding on more.

use std::time::Duration;

use client::{FairQueue, Flow};
use model::Pod;
use placement::WriteGroup;
use tokio::time::Instant;

/// Enough to keep the client's connections full. More would only make an urgent pod wait behind them.
const MAX_WRITES: usize = 256;
/// Once at the limit, deciding waits for this few. In a batch, the nodes stay in the processor's cache.
const RESUME_AT_WRITES: usize = 192;
/// If the writes take longer to get there, a webhook may be holding some up. Then only the pods wait whose own group
/// has its share in flight.
const MAX_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Saturation {
    None,
    /// Nothing is decided until then, or until enough writes have ended.
    PausedUntil(Instant),
    /// The pods wait for which [`Writes::is_backed_up`].
    ByGroup,
}

pub(crate) struct Writes<T> {
    pub(super) queue: FairQueue<T>,
    saturated_at: Option<Instant>,
}

pub(super) fn flow_of(pod: &Pod) -> Flow {
    Flow::of(WriteGroup::of(pod))
}

impl<T> Writes<T> {
    pub(super) fn new() -> Self {
        Self { queue: FairQueue::new(MAX_WRITES), saturated_at: None }
    }

    pub(super) fn update_saturation(&mut self, now: Instant) -> Saturation {
        match self.queue.in_flight() + self.queue.waiting() {
            ..=RESUME_AT_WRITES => self.saturated_at = None,
            MAX_WRITES.. => _ = self.saturated_at.get_or_insert(now),
            _ => {}
        }
        match self.saturated_at.map(|at| at + MAX_PAUSE) {
            None => Saturation::None,
            Some(until) if now < until => Saturation::PausedUntil(until),
            Some(_) => Saturation::ByGroup,
        }
    }

    pub(super) fn is_backed_up(&self, pod: &Pod) -> bool {
        self.queue.is_backed_up(flow_of(pod))
    }
}

#[cfg(test)]
mod tests {
    use model::Meta;

    use super::*;

    #[test]
    fn writes_that_do_not_end_pause_all_pods_briefly_and_then_only_their_own_namespace() {
        let [hung, healthy] = ["hung", "healthy"]
            .map(|namespace| Pod { meta: Meta { namespace: namespace.into(), ..Meta::default() }, ..Pod::default() });
        let (mut writes, start) = (Writes::new(), Instant::now());
        while writes.update_saturation(start) == Saturation::None {
            writes.queue.push(flow_of(&hung), ());
            writes.queue.pop().unwrap();
        }
        assert_eq!(writes.queue.in_flight(), MAX_WRITES);
        writes.queue.done(flow_of(&hung));
        assert_eq!(writes.update_saturation(start), Saturation::PausedUntil(start + MAX_PAUSE));
        writes.queue.push(flow_of(&hung), ());
        writes.queue.pop().unwrap();
        assert_eq!(writes.update_saturation(start + MAX_PAUSE), Saturation::ByGroup);
        assert!(writes.is_backed_up(&hung) && !writes.is_backed_up(&healthy));
        (RESUME_AT_WRITES..MAX_WRITES).for_each(|_| writes.queue.done(flow_of(&hung)));
        assert_eq!(writes.update_saturation(start + MAX_PAUSE), Saturation::None);
    }
}
