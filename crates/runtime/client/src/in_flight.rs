//! The cap on requests in flight, which follows the share that the server's flow control gives us.
//!
//! The server lengthens `Retry-After` while it keeps rejecting, so the cap falls fast and then grows by the second,
//! not by the answer: a small share stays busy at the cost of a 429 every few seconds.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use crate::{FairQueue, Flow, lock};

const MAX_IN_FLIGHT: usize = 64;
const GROW_EVERY: Duration = Duration::from_secs(1);
/// For this long after a 429, the cap binds even a flow that is below its fair share.
const STRICT_FOR: Duration = Duration::from_secs(5);
/// A request that has taken this long does not count against a lowered cap, or a hung webhook could take all of it.
const SLOW: Duration = Duration::from_secs(1);

pub(crate) struct InFlight(Mutex<State>);

struct State {
    queue: FairQueue<oneshot::Sender<()>>,
    cap: usize,
    changed_at: Instant,
    throttled_at: Option<Instant>,
    /// How many of the requests in flight were admitted at each instant.
    admitted: BTreeMap<Instant, usize>,
}

/// One request's place under the cap, or in the line for one.
pub(crate) struct Slot<'a> {
    of: &'a InFlight,
    flow: Flow,
    /// `None` once admitted.
    admission: Option<oneshot::Receiver<()>>,
    admitted_at: Instant,
}

impl InFlight {
    pub(crate) fn new() -> Self {
        let queue = FairQueue::new(MAX_IN_FLIGHT);
        let (cap, admitted) = (MAX_IN_FLIGHT, BTreeMap::new());
        Self(Mutex::new(State { queue, cap, changed_at: Instant::now(), throttled_at: None, admitted }))
    }

    pub(crate) async fn enter(&self, flow: Flow) -> Slot<'_> {
        let (admit, admission) = oneshot::channel();
        let mut slot = Slot { of: self, flow, admission: Some(admission), admitted_at: Instant::now() };
        self.update(|state| state.queue.push(flow, admit));
        // Time alone can make room.
        while let Some(admission) = &mut slot.admission
            && timeout(SLOW, admission).await.is_err()
        {
            self.update(|_| ());
        }
        (slot.admission, slot.admitted_at) = (None, Instant::now());
        *lock(&self.0).admitted.entry(slot.admitted_at).or_default() += 1;
        slot
    }

    /// Whether there is enough going on that work which can wait should.
    pub(crate) fn is_busy(&self) -> bool {
        let state = lock(&self.0);
        state.queue.in_flight() * 4 > state.cap
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let state = &mut *lock(&self.0);
        change(state);
        state.throttled_at.take_if(|at| at.elapsed() >= STRICT_FOR);
        let slow = state.admitted.iter().take_while(|(at, _)| state.cap < MAX_IN_FLIGHT && at.elapsed() >= SLOW);
        let limit = (state.cap + slow.map(|(_, count)| count).sum::<usize>()).min(MAX_IN_FLIGHT);
        state.queue.set_limit(limit, state.throttled_at.is_none() || limit == MAX_IN_FLIGHT);
        while let Some((flow, admit)) = state.queue.pop() {
            if admit.send(()).is_err() {
                state.queue.done(flow);
            }
        }
    }
}

impl Slot<'_> {
    pub(crate) fn throttled(&self) {
        let state = &mut *lock(&self.of.0);
        // The 429s of one burst count once.
        if state.throttled_at.is_none_or(|at| at < self.admitted_at) {
            let now = Instant::now();
            state.cap = (state.cap.min(state.queue.in_flight()) / 2).max(1);
            (state.changed_at, state.throttled_at) = (now, Some(now));
        }
    }

    pub(crate) fn answered(&self) {
        let state = &mut *lock(&self.of.0);
        if state.cap < MAX_IN_FLIGHT && state.changed_at.elapsed() >= GROW_EVERY {
            let step = if state.throttled_at.is_some() { (state.cap / 8).max(1) } else { state.cap };
            (state.cap, state.changed_at) = ((state.cap + step).min(MAX_IN_FLIGHT), Instant::now());
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        if self.admission.is_none() {
            let admitted = &mut lock(&self.of.0).admitted;
            let others = admitted.remove(&self.admitted_at).map_or(0, |count| count - 1);
            admitted.extend((others > 0).then_some((self.admitted_at, others)));
        }
        // A request that is dropped while it waits may just have been admitted.
        let is_admitted = self.admission.take().is_none_or(|mut admission| {
            admission.close();
            admission.try_recv().is_ok()
        });
        if is_admitted {
            self.of.update(|state| state.queue.done(self.flow));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::{FutureExt, future::join_all};
    use tokio::time::sleep;

    use super::*;

    fn fill<'a>(in_flight: &'a InFlight, flow: &str) -> Vec<Slot<'a>> {
        std::iter::from_fn(|| tokio::task::unconstrained(in_flight.enter(Flow::of(flow))).now_or_never()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_hung_flow_leaves_room_for_another_and_abandoned_waits_leak_nothing() {
        let in_flight = InFlight::new();
        let hung = fill(&in_flight, "hung");
        assert_eq!((hung.len(), fill(&in_flight, "healthy").len()), (MAX_IN_FLIGHT, MAX_IN_FLIGHT / 2));
        let mut waiting = Box::pin(in_flight.enter(Flow::of("hung")));
        assert!(waiting.as_mut().now_or_never().is_none());
        drop(hung);
        drop(waiting);
        assert_eq!(fill(&in_flight, "hung").len(), MAX_IN_FLIGHT);
    }

    #[tokio::test(start_paused = true)]
    async fn a_hung_flow_does_not_use_up_a_lowered_cap() {
        let (in_flight, start) = (InFlight::new(), Instant::now());
        let hung = fill(&in_flight, "hung");
        hung[0].throttled();
        let _healthy = in_flight.enter(Flow::of("healthy")).await;
        assert_eq!(start.elapsed(), SLOW);
    }

    #[tokio::test(start_paused = true)]
    async fn a_small_share_is_kept_busy_with_few_rejections_and_the_cap_recovers() {
        const SEATS: u32 = 3;
        const WORK: Duration = Duration::from_millis(10);
        let (in_flight, end) = (InFlight::new(), Instant::now() + Duration::from_secs(60));
        let (seated, served, rejected) = (Cell::new(0), Cell::new(0), Cell::new(0));
        let caller = async |number: u32| {
            while Instant::now() < end {
                let slot = in_flight.enter(Flow::of(number % 10)).await;
                if seated.get() == SEATS {
                    sleep(WORK / 10).await;
                    slot.throttled();
                    rejected.update(|count| count + 1);
                    drop(slot);
                    sleep(Duration::from_secs(1)).await;
                } else {
                    seated.update(|count| count + 1);
                    sleep(WORK).await;
                    seated.update(|count| count - 1);
                    slot.answered();
                    served.update(|count| count + 1);
                }
            }
        };
        join_all((0..100).map(caller)).await;
        assert!(served.get() > 6000 * SEATS * 2 / 3 && rejected.get() < 250, "{served:?} {rejected:?}");
        for _ in 0..12 {
            sleep(GROW_EVERY).await;
            in_flight.enter(Flow::of(0)).await.answered();
        }
        assert_eq!(fill(&in_flight, "any").len(), MAX_IN_FLIGHT);
    }
}
