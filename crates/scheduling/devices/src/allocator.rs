//! Chooses devices for a demand on one node.
//!
//! It backtracks over requests, their alternatives and devices, each in order, and the first solution wins. Three
//! shortcuts leave that solution unchanged: a request takes its devices in ascending order; once a device has led
//! nowhere, the devices that nothing in the demand can tell from it are not tried in its place; and from the first dead
//! end on, `pruning` cuts the branches that lack the devices to succeed.

mod picks;
mod pruning;

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::demand::{Ask, Demand};
use crate::inventory::{NodeDevices, Offer, Uses};
use crate::records::{Amount, Attribute, Device, MAX_DEVICES, ResourceSlice};
use crate::selector::Failure;

/// A device chosen for an ask.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pick {
    pub ask: usize,
    pub slice: Arc<ResourceSlice>,
    /// The device's position in the slice.
    pub index: usize,
}

impl Pick {
    pub(crate) fn device(&self) -> &Device {
        &self.slice.devices[self.index]
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Stop {
    /// The node cannot meet the demand, with a cause if it is more than a shortage.
    Unmet(Option<String>),
    Selector(SelectorFailure),
    Halted,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SelectorFailure {
    pub ask: usize,
    pub in_class: bool,
    pub index: usize,
    pub failure: Failure,
}

/// `halt` is asked before every step and every evaluation.
pub(crate) fn allocate(
    demand: &Demand,
    node_devices: &NodeDevices,
    halt: &dyn Fn() -> bool,
) -> Result<Vec<Pick>, Stop> {
    let mut allocator = Allocator {
        demand,
        node_devices,
        halt,
        picks: Vec::new(),
        users: vec![SmallVec::new(); node_devices.offers.len()],
        uses: Uses::default(),
        values: vec![Vec::new(); demand.constraints.len()],
        selected: HashMap::new(),
        kinds: HashMap::new(),
        kind_of: vec![None; node_devices.offers.len()],
        cause: None,
    };
    allocator.solve()?;
    let pick = |&(ask, offer): &(usize, usize)| {
        let Offer { slice, index, .. } = node_devices.offers[offer];
        Pick { ask, slice: slice.clone(), index }
    };
    Ok(allocator.picks.iter().map(pick).collect())
}

/// A point to come back to. The stack is explicit because nothing limits the number of a pod's claims.
struct Choice {
    goal: Goal,
    /// The next ask or offer to try.
    next: usize,
    /// How many picks there were before this choice.
    picks: usize,
    /// The offers that were picked here and led nowhere.
    tried: SmallVec<[usize; 2]>,
}

#[derive(Clone, Copy)]
enum Goal {
    Request(usize),
    Devices { ask: usize, missing: usize },
}

/// All that the demand can observe about a device: whether it is held, each ask's selection (`None` for a failure)
/// and toleration, and each constrained attribute. A device with counters or shares is like no other, so it adds itself.
type Traits<'a> = (bool, Vec<(Option<bool>, bool)>, Vec<Option<&'a Attribute>>, Option<usize>);

struct Allocator<'a> {
    demand: &'a Demand,
    node_devices: &'a NodeDevices<'a>,
    halt: &'a dyn Fn() -> bool,
    /// Indices of an ask and an offer.
    picks: Vec<(usize, usize)>,
    /// For each offer, the claims that picked it.
    users: Vec<SmallVec<[usize; 1]>>,
    /// One for each pick.
    uses: Uses<'a>,
    /// For each constraint, the values of the picks under it.
    values: Vec<Vec<&'a Attribute>>,
    selected: HashMap<(usize, usize), Result<bool, SelectorFailure>>,
    kinds: HashMap<Traits<'a>, usize>,
    kind_of: Vec<Option<usize>>,
    cause: Option<String>,
}

impl<'a> Allocator<'a> {
    fn solve(&mut self) -> Result<(), Stop> {
        let mut choices = vec![self.choice(Goal::Request(0), 0)];
        // Most searches never undo a pick, and need not evaluate every selector on every device.
        let (mut candidates, mut has_backtracked) = (None, false);
        while let Some(choice) = choices.last_mut() {
            self.check_halt()?;
            self.undo_to(choice.picks);
            let following = match choice.goal {
                Goal::Request(request) if request == self.demand.requests.len() => return Ok(()),
                _ if candidates.as_ref().map_or(Ok(false), |candidates| self.is_hopeless(candidates, choice))? => None,
                Goal::Request(request) => self.next_alternative(request, choice)?,
                Goal::Devices { ask, missing } => self.next_device(ask, missing, choice)?,
            };
            if let Some(following) = following {
                choices.push(following);
                continue;
            }
            choices.pop();
            if !has_backtracked && !self.picks.is_empty() {
                (candidates, has_backtracked) = (self.find_candidates()?, true);
            }
        }
        Err(Stop::Unmet(self.cause.take()))
    }

    fn choice(&self, goal: Goal, next: usize) -> Choice {
        Choice { goal, next, picks: self.picks.len(), tried: SmallVec::new() }
    }

    fn check_halt(&self) -> Result<(), Stop> {
        if (self.halt)() { Err(Stop::Halted) } else { Ok(()) }
    }

    fn next_alternative(&mut self, request: usize, choice: &mut Choice) -> Result<Option<Choice>, Stop> {
        for ask in self.demand.requests[request].clone().skip(choice.next) {
            choice.next += 1;
            let Ask { claim, wanted, .. } = &self.demand.asks[ask];
            let taken =
                self.picks.iter().rev().take_while(|(other, _)| self.demand.asks[*other].claim == *claim).count();
            let room = MAX_DEVICES - taken;
            match wanted.amount {
                _ if wanted.is_met_by(self.node_devices.node) => {
                    return Ok(Some(self.choice(Goal::Request(request + 1), 0)));
                }
                Amount::Exactly(count) if count > room => {}
                Amount::Exactly(missing) => return Ok(Some(self.choice(Goal::Devices { ask, missing }, 0))),
                Amount::All if self.pick_all(ask, room)? => {
                    return Ok(Some(self.choice(Goal::Request(request + 1), 0)));
                }
                Amount::All => self.undo_to(choice.picks),
            }
        }
        Ok(None)
    }

    fn next_device(&mut self, ask: usize, missing: usize, choice: &mut Choice) -> Result<Option<Choice>, Stop> {
        for offer in choice.next..self.node_devices.offers.len() {
            if !self.is_available(ask, offer) || !self.is_wanted(ask, offer)? || !self.is_sound(offer) {
                continue;
            }
            if !self.resembles(offer, &choice.tried)? && self.pick(ask, offer) {
                choice.next = offer + 1;
                choice.tried.push(offer);
                return Ok(Some(match missing - 1 {
                    0 => self.choice(Goal::Request(self.demand.asks[ask].request + 1), 0),
                    missing => self.choice(Goal::Devices { ask, missing }, offer + 1),
                }));
            }
        }
        Ok(None)
    }

    fn pick_all(&mut self, ask: usize, room: usize) -> Result<bool, Stop> {
        let name = &self.demand.asks[ask].wanted.name;
        let but = |obstacle: &str| format!("request {name} asks for all devices, but {obstacle}");
        // Moving on to a less preferred alternative would turn a passing state into a lasting choice.
        if let Some(pool) = self.node_devices.incomplete {
            return Err(Stop::Unmet(Some(but(&format!("resource pool {pool} is currently being updated")))));
        }
        let mut wanted = Vec::new();
        for offer in 0..self.node_devices.offers.len() {
            if self.is_wanted(ask, offer)? {
                wanted.push(offer);
            }
        }
        if wanted.is_empty() || !wanted.iter().all(|&offer| self.is_sound(offer) && self.is_available(ask, offer)) {
            return Ok(false);
        }
        let obstacle = if wanted.len() > room {
            "a claim cannot hold so many"
        } else {
            match wanted.into_iter().find(|&offer| !self.pick(ask, offer)) {
                None => return Ok(true),
                Some(offer) if self.agrees(ask, offer) => return Ok(false),
                Some(_) => "a claim constraint would not be satisfied",
            }
        };
        self.cause.get_or_insert_with(|| but(obstacle));
        Ok(false)
    }

    /// A selector that fails on an unsound device may have wanted an attribute that we could not read.
    fn is_wanted(&mut self, ask: usize, offer: usize) -> Result<bool, Stop> {
        match self.select(ask, offer)? {
            Err(_) if !self.node_devices.offers[offer].is_sound() => Ok(true),
            selected => selected.map_err(Stop::Selector),
        }
    }

    fn is_sound(&mut self, offer: usize) -> bool {
        let offer = &self.node_devices.offers[offer];
        self.cause = self.cause.take().or_else(|| offer.defect());
        offer.is_sound()
    }

    fn select(&mut self, ask: usize, offer: usize) -> Result<Result<bool, SelectorFailure>, Stop> {
        if let Some(known) = self.selected.get(&(ask, offer)) {
            return Ok(known.clone());
        }
        let Ask { class, wanted, .. } = &self.demand.asks[ask];
        let of_class = class.selectors.iter().enumerate().map(|selector| (true, selector));
        let of_request = wanted.selectors.iter().enumerate().map(|selector| (false, selector));
        let mut selected = Ok(true);
        for (in_class, (index, expression)) in of_class.chain(of_request) {
            self.check_halt()?;
            let matches = expression.matches(&self.node_devices.offers[offer].device.profile);
            selected = matches.map_err(|failure| SelectorFailure { ask, in_class, index, failure });
            if selected != Ok(true) {
                break;
            }
        }
        let selected = selected.map(|matches| matches && self.node_devices.offers[offer].has_capacity_for(wanted));
        self.selected.insert((ask, offer), selected.clone());
        Ok(selected)
    }

    fn resembles(&mut self, offer: usize, others: &[usize]) -> Result<bool, Stop> {
        for &other in others {
            if self.users[offer].is_empty() == self.users[other].is_empty() && self.kind(offer)? == self.kind(other)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A number that offers share when their [`Traits`] are equal.
    fn kind(&mut self, offer: usize) -> Result<usize, Stop> {
        if let Some(kind) = self.kind_of[offer] {
            return Ok(kind);
        }
        let (demand, offered) = (self.demand, self.node_devices.offers[offer]);
        let Offer { device, held, .. } = offered;
        let asks = demand.asks.iter().enumerate();
        let selections = asks.map(|(ask, it)| Ok((self.select(ask, offer)?.ok(), offered.is_tolerated_by(&it.wanted))));
        let selections = selections.collect::<Result<_, Stop>>()?;
        let attributes = (0..demand.constraints.len()).map(|constraint| self.value(constraint, offer)).collect();
        let itself = (device.is_shareable() || !device.terms.counters.is_empty()).then_some(offer);
        let unseen = self.kinds.len();
        let kind = *self.kinds.entry((held, selections, attributes, itself)).or_insert(unseen);
        self.kind_of[offer] = Some(kind);
        Ok(kind)
    }
}
