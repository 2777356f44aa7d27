//! A cap on work in flight that is shared fairly, so that work behind a hung webhook delays no other.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
};

/// Flows within their fair share may take the total to this many times the limit.
const OVERCOMMIT: usize = 4;

/// Work that is likely to be slow together, such as one namespace's bindings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Flow(u64);

impl Flow {
    pub fn of(key: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// Hands out waiting items, in order within a flow, and always from the flow with the fewest in flight.
///
/// One flow may use the whole limit. Its items may then take long to end, so a flow with less than an equal share of
/// the limit in flight is admitted beyond it.
#[derive(Debug)]
pub struct FairQueue<T> {
    limit: usize,
    ceiling: usize,
    flows: HashMap<Flow, FlowState<T>>,
    /// The flows with waiting items, by how many they have in flight and then by their turn.
    next: BTreeSet<(usize, u64, Flow)>,
    turns: u64,
    waiting: usize,
    in_flight: usize,
}

#[derive(Debug)]
struct FlowState<T> {
    waiting: VecDeque<T>,
    in_flight: usize,
    turn: u64,
}

impl<T> FairQueue<T> {
    pub fn new(limit: usize) -> Self {
        let (flows, next) = Default::default();
        let mut queue = Self { limit: 0, ceiling: 0, flows, next, turns: 0, waiting: 0, in_flight: 0 };
        queue.set_limit(limit, true);
        queue
    }

    /// Without `overcommit`, no flow is admitted beyond the limit.
    pub fn set_limit(&mut self, limit: usize, overcommit: bool) {
        self.limit = limit.max(1);
        self.ceiling = self.limit.saturating_mul(if overcommit { OVERCOMMIT } else { 1 });
    }

    pub fn push(&mut self, flow: Flow, item: T) {
        let state = self.flows.entry(flow).or_insert(FlowState { waiting: VecDeque::new(), in_flight: 0, turn: 0 });
        if state.waiting.is_empty() {
            self.turns += 1;
            state.turn = self.turns;
            self.next.insert((state.in_flight, state.turn, flow));
        }
        state.waiting.push_back(item);
        self.waiting += 1;
    }

    /// An item that may start now. It counts as in flight until [`Self::done`].
    pub fn pop(&mut self) -> Option<(Flow, T)> {
        let &(in_flight, _, flow) = self.next.first()?;
        if !self.admits(in_flight) {
            return None;
        }
        self.next.pop_first();
        let state = self.flows.get_mut(&flow)?;
        let item = state.waiting.pop_front()?;
        (self.waiting, self.in_flight, self.turns) = (self.waiting - 1, self.in_flight + 1, self.turns + 1);
        (state.in_flight, state.turn) = (state.in_flight + 1, self.turns);
        if !state.waiting.is_empty() {
            self.next.insert((state.in_flight, state.turn, flow));
        }
        Some((flow, item))
    }

    /// Ends one item that [`Self::pop`] gave for this flow.
    pub fn done(&mut self, flow: Flow) {
        let Some(state) = self.flows.get_mut(&flow).filter(|state| state.in_flight > 0) else { return };
        let is_waiting = self.next.remove(&(state.in_flight, state.turn, flow));
        (state.in_flight, self.in_flight) = (state.in_flight - 1, self.in_flight - 1);
        if is_waiting {
            self.next.insert((state.in_flight, state.turn, flow));
        } else if state.in_flight == 0 {
            self.flows.remove(&flow);
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Whether another item of this flow would have to wait.
    pub fn is_backed_up(&self, flow: Flow) -> bool {
        match self.flows.get(&flow) {
            Some(state) => !state.waiting.is_empty() || !self.admits(state.in_flight),
            None => !self.admits(0),
        }
    }

    /// Whether a flow that has this many in flight may have another.
    fn admits(&self, in_flight: usize) -> bool {
        let share = (self.limit / self.flows.len().max(1)).max(1);
        self.in_flight < if in_flight < share { self.ceiling } else { self.limit }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain<T>(queue: &mut FairQueue<T>) -> Vec<T> {
        std::iter::from_fn(|| Some(queue.pop()?.1)).collect()
    }

    #[test]
    fn a_flow_that_holds_the_whole_limit_leaves_another_its_share() {
        let (mut queue, hung, healthy) = (FairQueue::new(8), Flow::of("hung"), Flow::of("healthy"));
        (0..100).for_each(|item| queue.push(hung, item));
        assert_eq!(drain(&mut queue), [0, 1, 2, 3, 4, 5, 6, 7]);
        assert!(queue.is_backed_up(hung) && !queue.is_backed_up(healthy));
        (100..110).for_each(|item| queue.push(healthy, item));
        assert_eq!(drain(&mut queue), [100, 101, 102, 103]);
        queue.done(healthy);
        assert_eq!(drain(&mut queue), [104]);
    }

    #[test]
    fn every_item_comes_out_once_in_its_flows_order_and_within_the_ceiling() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (limit, flows) = (rng.usize(1..10), rng.usize(1..50));
            let (mut queue, mut running) = (FairQueue::new(limit), Vec::new());
            let (mut pushed, mut popped) = (vec![0; flows], vec![0; flows]);
            for step in 0.. {
                if step < 300 && rng.u8(..3) > 0 {
                    let index = rng.usize(..flows);
                    queue.push(Flow::of(index), (index, pushed[index]));
                    pushed[index] += 1;
                } else if !running.is_empty() {
                    queue.done(running.swap_remove(rng.usize(..running.len())));
                } else if step >= 300 {
                    break;
                }
                while let Some((flow, (index, number))) = queue.pop() {
                    assert_eq!(number, popped[index], "seed {seed}");
                    popped[index] += 1;
                    running.push(flow);
                }
                assert!(queue.in_flight() == running.len() && running.len() <= OVERCOMMIT * limit, "seed {seed}");
                let is_starved = |index| pushed[index] > popped[index] && !running.contains(&Flow::of(index));
                assert!(running.len() == OVERCOMMIT * limit || !(0..flows).any(is_starved), "seed {seed}");
                assert!(running.len() >= limit || queue.waiting() == 0, "seed {seed}");
            }
            assert!(pushed == popped && queue.flows.is_empty(), "seed {seed}");
        }
    }
}
