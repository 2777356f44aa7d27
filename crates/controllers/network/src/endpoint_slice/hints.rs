//! The hints that tell kube-proxy which endpoints to prefer. Only ready endpoints have any.
//!
//! The rules are those of `trafficdist` and `topologycache` in `staging/src/k8s.io/endpointslice`.

use std::collections::BTreeMap;

use model::{Shared, Text};

use super::topology::{Shares, Topology};
use crate::records::{Distribution, Endpoint, Hints};
use crate::slices::Draft;

/// Whether a Service in `Auto` mode has hints, or why not.
pub(super) type Outcome = Result<(), String>;

/// Sets the hints of one family's slices. Only `Auto` mode has an outcome.
pub(super) fn set(drafts: &mut [Draft], distribution: Distribution, topology: &Topology) -> Option<Outcome> {
    let allocation = (distribution == Distribution::ByCapacity).then(|| allocate(drafts, topology));
    let mut allocated = allocation.iter().flatten().flatten().cloned();
    for endpoint in drafts.iter_mut().flat_map(|draft| &mut draft.content.endpoints) {
        let (zone, node) = match distribution {
            _ if !endpoint.is_ready() => (None, None),
            Distribution::Anywhere => (None, None),
            Distribution::Close | Distribution::SameZone => (endpoint.details.zone.clone(), None),
            Distribution::SameNode => (endpoint.details.zone.clone(), endpoint.address.node.clone()),
            Distribution::ByCapacity => (allocated.next(), None),
        };
        let is_right = |hints: &Hints| hints.zones == zone.as_slice() && hints.nodes == node.as_slice();
        if zone.is_none() && node.is_none() {
            endpoint.set_hints(None);
        } else if !endpoint.details.hints.as_deref().is_some_and(is_right) {
            endpoint.set_hints(Some(Shared::new(Hints { zones: Vec::from_iter(zone), nodes: Vec::from_iter(node) })));
        }
    }
    allocation.map(|allocation| allocation.map(drop))
}

fn ready(draft: &Draft) -> impl Iterator<Item = &Endpoint> {
    draft.content.endpoints.iter().filter(|endpoint| endpoint.is_ready())
}

/// The zone that each ready endpoint is to serve.
///
/// Slices that need no write keep their hints, unless that overloads a zone and starting afresh would give other
/// numbers. So the result is always one that the next sync accepts.
fn allocate(drafts: &[Draft], topology: &Topology) -> Result<Vec<Text>, String> {
    let shares = topology.shares(drafts.iter().flat_map(ready).count())?;
    let usable_hint = |endpoint: &Endpoint| match &endpoint.details.hints.as_ref()?.zones[..] {
        [zone] if shares.contains_key(zone) || endpoint.details.zone.as_ref() == Some(zone) => Some(zone.clone()),
        _ => None,
    };
    let (mut zones, mut kept) = (Vec::new(), Vec::new());
    for draft in drafts {
        let is_kept = !draft.is_changed() && ready(draft).all(|endpoint| usable_hint(endpoint).is_some());
        for endpoint in ready(draft) {
            zones.push(endpoint.details.zone.clone().ok_or("One or more endpoints do not have a zone specified")?);
            kept.push(usable_hint(endpoint).filter(|_| is_kept));
        }
    }
    let sparing = distribute(&zones, &kept, &shares);
    let counts = tally(&sparing);
    if shares.iter().all(|(zone, share)| counts.get(zone).copied().unwrap_or(0) >= share.minimum) {
        return Ok(sparing);
    }
    let afresh = distribute(&zones, &vec![None; zones.len()], &shares);
    Ok(if tally(&afresh) == counts { sparing } else { afresh })
}

fn tally(hints: &[Text]) -> BTreeMap<Text, usize> {
    let mut counts = BTreeMap::new();
    hints.iter().for_each(|zone| *counts.entry(zone.clone()).or_default() += 1);
    counts
}

/// An endpoint whose hint is not `kept` serves its own zone, or is lent by the zone with most to spare to the one that
/// lacks most.
fn distribute(zones: &[Text], kept: &[Option<Text>], shares: &Shares) -> Vec<Text> {
    let mut hints: Vec<_> = zones.iter().zip(kept).map(|(zone, kept)| kept.as_ref().unwrap_or(zone).clone()).collect();
    let mut lendable: BTreeMap<&Text, Vec<usize>> = BTreeMap::new();
    for (index, zone) in zones.iter().enumerate().filter(|(index, _)| kept[*index].is_none()) {
        lendable.entry(zone).or_default().push(index);
    }
    let counts = tally(&hints);
    let count = |zone| counts.get(zone).copied().unwrap_or(0) as f64;
    let mut surpluses: Vec<_> = shares.iter().map(|(zone, share)| (count(zone) - share.desired, zone)).collect();
    loop {
        surpluses.sort_by(|a, b| a.0.total_cmp(&b.0));
        let [(least, taker), .., (most, lender)] = &mut surpluses[..] else { return hints };
        let (to_spare, lacking) = (*most, -*least);
        if to_spare.min(lacking) < 0.5 || to_spare.max(lacking) < 1.0 {
            return hints;
        }
        (*most, *least) = (*most - 1.0, *least + 1.0);
        if let Some(index) = lendable.get_mut(*lender).and_then(Vec::pop) {
            hints[index] = Text::clone(taker);
        }
    }
}
