//! Proves that a partial allocation cannot be completed, without trying the ways to complete it.
//!
//! The open requests are relaxed to "so many of these devices each", which a bipartite matching decides. Every solution
//! of the demand solves the relaxed one too, so only branches without a solution are cut.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{Allocator, Choice, Goal, Stop};
use crate::records::{Amount, Attribute, Relation};

/// For each ask, the sound offers that it selects and that no other pod keeps from it.
pub(super) struct Candidates(Vec<Vec<usize>>);

/// The least that an open request needs, whichever alternative it takes.
#[derive(Default)]
struct Need {
    count: usize,
    offers: Vec<usize>,
    /// It shares its devices with no other request.
    exclusive: bool,
    /// The alternative, if only one is left.
    ask: Option<usize>,
}

impl<'a> Allocator<'a> {
    /// `None` if a selector fails on some device. Cutting the branch that reaches it would hide the user's mistake.
    pub(super) fn find_candidates(&mut self) -> Result<Option<Candidates>, Stop> {
        let mut candidates = vec![Vec::new(); self.demand.asks.len()];
        for (ask, offers) in candidates.iter_mut().enumerate() {
            let wanted = &self.demand.asks[ask].wanted;
            let sees_held = wanted.admin_access || wanted.amount == Amount::All;
            let node_devices = self.node_devices;
            if wanted.is_met_by(node_devices.node) {
                continue;
            }
            for offer in (0..node_devices.offers.len()).filter(|&offer| sees_held || !node_devices.offers[offer].held) {
                match self.is_wanted(ask, offer) {
                    Ok(is_wanted) => offers.extend((is_wanted && self.is_sound(offer)).then_some(offer)),
                    Err(Stop::Selector(_)) => return Ok(None),
                    Err(stop) => return Err(stop),
                }
            }
        }
        Ok(Some(Candidates(candidates)))
    }

    /// Whether nothing that is still to be tried at `choice` can lead to a solution.
    pub(super) fn is_hopeless(&self, candidates: &Candidates, choice: &Choice) -> Result<bool, Stop> {
        let requests = &self.demand.requests;
        let (current, request) = match choice.goal {
            Goal::Request(request) => {
                (self.need_of_any(candidates, requests[request].clone().skip(choice.next)), request)
            }
            Goal::Devices { ask, missing } => {
                (self.need_of(candidates, ask, missing, choice.next), self.demand.asks[ask].request)
            }
        };
        let later = requests[request + 1..].iter().map(|asks| self.need_of_any(candidates, asks.clone()));
        let Some(mut needs) = [current].into_iter().chain(later).collect::<Option<Vec<_>>>() else { return Ok(true) };
        self.keep_values_that_serve_all(&mut needs);
        Ok(needs.iter().any(|need| need.offers.len() < need.count) || !self.have_distinct_offers(&needs)?)
    }

    /// `None` if the ask cannot get `count` of the offers from `first` on.
    fn need_of(&self, candidates: &Candidates, ask: usize, count: usize, first: usize) -> Option<Need> {
        let usable = |&offer: &usize| {
            offer >= first && self.is_available(ask, offer) && self.agrees(ask, offer) && self.is_admitted(ask, offer)
        };
        let offers: Vec<_> = candidates.0[ask].iter().copied().filter(usable).collect();
        let exclusive = !self.demand.asks[ask].wanted.admin_access
            && !offers.iter().any(|&offer| self.node_devices.offers[offer].device.is_shareable());
        (offers.len() >= count).then_some(Need { count, offers, exclusive, ask: Some(ask) })
    }

    fn need_of_any(&self, candidates: &Candidates, asks: impl Iterator<Item = usize>) -> Option<Need> {
        let possible = asks.filter_map(|ask| match self.demand.asks[ask].wanted.amount {
            _ if self.demand.asks[ask].wanted.is_met_by(self.node_devices.node) => Some(Need::default()),
            Amount::Exactly(count) => self.need_of(candidates, ask, count, 0),
            // It involves no choice, so the search itself settles it at once.
            Amount::All => Some(Need::default()),
        });
        possible.reduce(|one, other| Need {
            count: one.count.min(other.count),
            offers: [one.offers, other.offers].concat(),
            exclusive: one.exclusive && other.exclusive,
            ask: None,
        })
    }

    /// A constraint can only settle on a value that enough devices have for all the requests under it. One for distinct
    /// values needs a value for each device.
    fn keep_values_that_serve_all(&self, needs: &mut [Need]) {
        let mut bound = vec![Vec::new(); self.demand.constraints.len()];
        for (index, need) in needs.iter().enumerate() {
            let constraints = need.ask.iter().flat_map(|&ask| &self.demand.asks[ask].constraints);
            constraints.for_each(|&constraint| bound[constraint].push(index));
        }
        for (constraint, members) in bound.iter().enumerate() {
            if self.demand.constraints[constraint].0 == Relation::Distinct {
                let offers = members.iter().flat_map(|&member| &needs[member].offers);
                let values: HashSet<_> = offers.map(|&offer| self.value(constraint, offer)).collect();
                if values.len() < members.iter().map(|&member| needs[member].count).sum() {
                    members.iter().for_each(|&member| needs[member].offers.clear());
                }
                continue;
            }
            // For each value, how many of the members it serves, and the offers that the exclusive ones could take.
            let mut values: HashMap<Option<&Attribute>, (usize, HashSet<usize>)> = HashMap::new();
            let mut total = 0;
            for need in members.iter().map(|&member| &needs[member]) {
                let mut by_value: HashMap<_, Vec<usize>> = HashMap::new();
                need.offers.iter().for_each(|&it| by_value.entry(self.value(constraint, it)).or_default().push(it));
                for (value, offers) in by_value.into_iter().filter(|(_, offers)| offers.len() >= need.count) {
                    let (served, all_offers) = values.entry(value).or_default();
                    *served += 1;
                    all_offers.extend(offers.into_iter().filter(|_| need.exclusive));
                }
                total += if need.exclusive { need.count } else { 0 };
            }
            values.retain(|_, (served, offers)| *served == members.len() && offers.len() >= total);
            for &member in members {
                needs[member].offers.retain(|&offer| values.contains_key(&self.value(constraint, offer)));
            }
        }
    }

    fn have_distinct_offers(&self, needs: &[Need]) -> Result<bool, Stop> {
        let mut owners = vec![None; self.node_devices.offers.len()];
        for (index, need) in needs.iter().enumerate().filter(|(_, need)| need.exclusive) {
            self.check_halt()?;
            if !(0..need.count).all(|_| augment(needs, index, &mut owners)) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Gives the need `root` one more offer, moving other needs to other offers if that takes it.
fn augment(needs: &[Need], root: usize, owners: &mut [Option<usize>]) -> bool {
    // For each need that was reached, the need that wants one of its offers, and that offer.
    let mut displaced_by: HashMap<usize, (usize, usize)> = HashMap::new();
    let mut queue = VecDeque::from([root]);
    while let Some(mut need) = queue.pop_front() {
        if let Some(&free) = needs[need].offers.iter().find(|&&offer| owners[offer].is_none()) {
            owners[free] = Some(need);
            while let Some(&(taker, offer)) = displaced_by.get(&need) {
                (owners[offer], need) = (Some(taker), taker);
            }
            return true;
        }
        for &offer in &needs[need].offers {
            if let Some(owner) = owners[offer].filter(|owner| *owner != root && !displaced_by.contains_key(owner)) {
                displaced_by.insert(owner, (need, offer));
                queue.push_back(owner);
            }
        }
    }
    false
}
