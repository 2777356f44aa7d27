//! The search over nodes, which runs away from the task that owns the state.

mod findings;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use features::Feature;
use model::Node;

pub(crate) use self::findings::Finding;
pub use self::findings::{DeviceFit, Findings};
use self::findings::{Miss, TIMED_OUT};
use crate::allocator::{self, SelectorFailure, Stop};
use crate::demand::Prepared;
use crate::inventory::Snapshot;
use crate::records::{Amount, MAX_DEVICES};

const CANNOT_ALLOCATE: &str = "cannot allocate all claims";

/// The time for a node in each of the first rounds. One try is not enough, since it may have compiled the selectors.
const SHORT_LIMIT: Duration = Duration::from_millis(50);
const SHORT_ROUNDS: u32 = 2;
/// The time for a node in the round after those. Each later round has four times that of the one before.
const LONG_LIMIT: Duration = Duration::from_secs(1);
/// How many slow nodes may hold up a node that fits.
const MAX_DELAYS: usize = 8;

/// The work of finding devices for one pod on some nodes.
///
/// It goes in rounds. A node that is interrupted waits for the next one, which is more patient, and is left out
/// altogether once another node fits.
#[derive(Debug)]
pub struct Search {
    prepared: Prepared,
    snapshot: Snapshot,
    revision: u64,
    /// The nodes still to search in this round, last first.
    nodes: Vec<Arc<Node>>,
    interrupted: Vec<Arc<Node>>,
    round: u32,
    /// How many nodes were interrupted since one was known to fit, if one is.
    delays: Option<usize>,
    findings: Findings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Finished,
    /// There are more nodes to search.
    Unfinished,
    /// The current node was given up for this round, and there are more steps to take.
    Interrupted,
}

impl Search {
    pub(crate) fn new(prepared: &Prepared, mut nodes: Vec<Arc<Node>>, snapshot: Snapshot, revision: u64) -> Self {
        nodes.reverse();
        let error = oversized(prepared).filter(|_| !nodes.is_empty());
        let findings = Findings { demand: prepared.demand.clone(), nodes: HashMap::new(), error };
        Self {
            prepared: prepared.clone(),
            snapshot,
            revision,
            nodes,
            interrupted: Vec::new(),
            round: 0,
            delays: None,
            findings,
        }
    }

    /// Says that a node outside this search fits, so that slow nodes are not waited for.
    pub fn note_fit(&mut self) {
        self.delays.get_or_insert(0);
    }

    /// How long the next step should be given before it is interrupted.
    pub fn time_limit(&self) -> Duration {
        match self.round.checked_sub(SHORT_ROUNDS) {
            None => SHORT_LIMIT,
            Some(long_rounds) => LONG_LIMIT.saturating_mul(4u32.saturating_pow(long_rounds)),
        }
    }

    /// A number that is the same for searches that ask for the same, while any of them exists.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.prepared.demand.specs.hash(&mut hasher);
        hasher.finish()
    }

    /// Searches every node, each for at most `timeout` (without limit if that is zero). `clock` gives the time since
    /// any fixed moment.
    pub fn run(mut self, timeout: Duration, clock: &dyn Fn() -> Duration) -> Findings {
        while self.step(timeout, clock, &|| false) != Progress::Finished {}
        self.finish()
    }

    /// Searches one node, unless `interrupt` returns true on the way. This lets searches take turns on a thread.
    pub fn step(&mut self, timeout: Duration, clock: &dyn Fn() -> Duration, interrupt: &dyn Fn() -> bool) -> Progress {
        let Some(node) = self.nodes.pop().filter(|_| self.findings.error.is_none()) else {
            return Progress::Finished;
        };
        let start = clock();
        let timed_out = || !timeout.is_zero() && clock().saturating_sub(start) >= timeout;
        let (demand, mut only_worsens) = (&self.prepared.demand, true);
        let outcome = if demand.asks.iter().all(|ask| ask.wanted.is_met_by(&node)) {
            Ok(Vec::new())
        } else {
            let devices = self.snapshot.node_devices(&node);
            only_worsens = demand.asks.iter().all(|ask| ask.wanted.amount != Amount::All)
                || devices.offers.iter().all(|offer| !offer.device.is_shareable());
            allocator::allocate(demand, &devices, &|| timed_out() || interrupt())
        };
        let picks = match outcome {
            Ok(picks) => Ok(picks),
            Err(Stop::Unmet(None)) => Err(Miss::Refused(CANNOT_ALLOCATE.into())),
            Err(Stop::Unmet(Some(cause))) => Err(Miss::Refused(format!("{CANNOT_ALLOCATE}: {cause}").into())),
            Err(Stop::Halted) if timed_out() => Err(Miss::TimedOut),
            Err(Stop::Halted) => {
                self.interrupted.push(node);
                self.delays = self.delays.map(|delays| delays + 1);
                return if self.move_on() { Progress::Interrupted } else { Progress::Finished };
            }
            Err(Stop::Selector(failure)) => {
                self.findings.error = Some(self.describe(failure));
                return Progress::Finished;
            }
        };
        if picks.is_ok() && self.prepared.unavailable_on(&node).next().is_none() {
            self.note_fit();
        }
        self.findings.nodes.insert(node.name.clone(), Finding { node, revision: self.revision, only_worsens, picks });
        if self.move_on() { Progress::Unfinished } else { Progress::Finished }
    }

    /// Starts the next round if this one has ended, and returns whether to go on.
    fn move_on(&mut self) -> bool {
        if self.nodes.is_empty() {
            self.nodes.extend(self.interrupted.drain(..).rev());
            self.round = self.round.saturating_add(1);
        }
        !self.nodes.is_empty() && self.delays.is_none_or(|delays| delays < MAX_DELAYS && self.round < SHORT_ROUNDS)
    }

    /// The findings so far.
    pub fn finish(mut self) -> Findings {
        for node in self.nodes.into_iter().chain(self.interrupted) {
            let finding = Finding {
                node: node.clone(),
                revision: self.revision,
                only_worsens: true,
                picks: Err(Miss::Postponed),
            };
            self.findings.nodes.insert(node.name.clone(), finding);
        }
        // A timeout may pass, so unless another node fits, it is an error, which is retried.
        if self.delays.is_none() && self.snapshot.features.has(Feature::DeviceTimeoutRetried) {
            let timed_out = self.findings.nodes.iter().filter(|(_, finding)| finding.picks == Err(Miss::TimedOut));
            let error = timed_out.map(|(name, _)| name).min().map(|name| format!("node {name}: {TIMED_OUT}"));
            self.findings.error = self.findings.error.or(error);
        }
        self.findings
    }

    fn describe(&self, SelectorFailure { ask, in_class, index, failure }: SelectorFailure) -> String {
        let ask = &self.prepared.demand.asks[ask];
        if in_class {
            format!("class {}: selector #{index}: {failure}", ask.wanted.class)
        } else {
            format!("claim {}: selector #{index}: {failure}", self.prepared.unallocated[ask.claim].meta)
        }
    }
}

/// The error for a claim that needs more devices than it can hold, whichever alternatives it gets.
fn oversized(prepared: &Prepared) -> Option<String> {
    prepared.demand.specs.iter().zip(&prepared.unallocated).find_map(|(spec, claim)| {
        let least = spec.requests.iter().filter_map(|request| {
            let amounts = request.alternatives.iter().map(|wanted| wanted.amount);
            amounts.map(|amount| if let Amount::Exactly(count) = amount { count } else { 0 }).min()
        });
        let (claim, total) = (&claim.meta, least.fold(0, usize::saturating_add));
        (total > MAX_DEVICES).then(|| {
            format!("claim {claim}: number of requested devices {total} exceeds the claim limit of {MAX_DEVICES}")
        })
    })
}
