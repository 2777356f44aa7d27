//! A device as one search sees it, and whether it can be taken beside others.

use std::sync::Arc;

use features::Feature;
use model::{Quantity, Text};
use smallvec::SmallVec;

use super::pool::Pool;
use super::rules::TaintRules;
use crate::records::{Alternative, Amounts, Counter, Device, ResourceSlice};

#[derive(Clone, Copy)]
pub(crate) struct Offer<'a> {
    pub slice: &'a Arc<ResourceSlice>,
    /// The device's position in the slice.
    pub index: usize,
    pub device: &'a Device,
    /// Only admin access can have it.
    pub held: bool,
    pub(super) pool: &'a Pool,
    pub(super) rules: &'a TaintRules,
    pub(super) defect: Option<Defect<'a>>,
}

/// Why a device cannot be allocated even when it is free.
#[derive(Clone, Copy)]
pub(super) enum Defect<'a> {
    /// The pool gives this name to two devices.
    Duplicate(&'a Text),
    Counters(&'a Text),
    Flaw(&'a Text),
    FeatureOff(Feature),
    IncompletePool,
}

impl Offer<'_> {
    pub(crate) fn is_sound(&self) -> bool {
        self.defect.is_none()
    }

    pub(crate) fn defect(&self) -> Option<String> {
        let pool = &self.slice.pool;
        Some(match self.defect? {
            Defect::Duplicate(name) => format!("pool {} is invalid: duplicate device name {name}", pool.name),
            Defect::Counters(fault) => format!("pool {} is invalid: {fault}", pool.name),
            Defect::Flaw(flaw) => format!("a ResourceSlice of driver {} {flaw}", pool.driver),
            Defect::FeatureOff(feature) => {
                format!("a device of driver {} needs the feature gate {}", pool.driver, feature.row().name)
            }
            Defect::IncompletePool => format!("resource pool {pool} is currently being updated"),
        })
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.pool.is_in_use(&self.device.name)
    }

    pub(crate) fn is_tolerated_by(&self, wanted: &Alternative) -> bool {
        let mut taints = self.device.terms.taints.iter().chain(self.rules.on(&self.slice.pool, &self.device.name));
        !taints.any(|taint| taint.bars(&wanted.tolerations))
    }

    /// Whether other pods leave it the capacity that the request asks for.
    pub(crate) fn has_capacity_for(&self, wanted: &Alternative) -> bool {
        self.device.share_for(&wanted.capacity).is_some_and(|share| Uses::default().leave_capacity(self, &share))
    }

    fn is(&self, other: &Offer<'_>) -> bool {
        std::ptr::eq(self.pool, other.pool) && self.device.name == other.device.name
    }
}

/// What one pod's picks so far consume of capacities and counters.
#[derive(Default)]
pub(crate) struct Uses<'a>(SmallVec<[Use<'a>; 2]>);

pub(crate) struct Use<'a> {
    offer: Offer<'a>,
    /// In the order of the device's capacities.
    share: Amounts,
    /// Only a device's first user consumes its counters.
    counters: &'a [(Counter, Quantity)],
}

impl<'a> Uses<'a> {
    /// `None` if a taint, a capacity or a counter stands in the way.
    pub(crate) fn admit(&self, offer: Offer<'a>, wanted: &Alternative) -> Option<Use<'a>> {
        let share = offer.device.share_for(&wanted.capacity)?;
        let mut counters = &offer.device.terms.counters[..];
        if !counters.is_empty() && (offer.is_in_use() || self.0.iter().any(|other| other.offer.is(&offer))) {
            counters = &[];
        }
        (offer.is_tolerated_by(wanted) && self.leave_capacity(&offer, &share) && self.leave_counters(&offer, counters))
            .then_some(Use { offer, share, counters })
    }

    pub(crate) fn push(&mut self, admitted: Use<'a>) {
        self.0.push(admitted);
    }

    pub(crate) fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    fn leave_capacity(&self, offer: &Offer<'_>, share: &Amounts) -> bool {
        let Device { name, terms, .. } = offer.device;
        terms.capacities.iter().zip(share).enumerate().all(|(index, (capacity, (_, amount)))| {
            let held = offer.pool.consumed(name).filter(|(name, _)| capacity.is_named(name, &offer.slice.pool.driver));
            let own = self.0.iter().filter(|other| other.offer.is(offer)).filter_map(|other| other.share.get(index));
            let taken = held.map(|(_, amount)| amount).chain(own.map(|(_, amount)| amount));
            taken.fold(capacity.value, |left, taken| left - *taken) >= *amount
        })
    }

    fn leave_counters(&self, offer: &Offer<'_>, counters: &[(Counter, Quantity)]) -> bool {
        counters.iter().all(|(counter, amount)| {
            let in_pool = self.0.iter().filter(|other| std::ptr::eq(other.offer.pool, offer.pool));
            let taken = in_pool.flat_map(|other| other.counters).filter(|(other, _)| other == counter);
            taken.fold(offer.pool.remaining(counter), |left, (_, taken)| left - *taken) >= *amount
        })
    }
}
