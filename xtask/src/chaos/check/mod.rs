//! The promises, as functions of the evidence. Nothing here does I/O, reads a clock or shares code with the product.
//!
//! Each area has a `step`, which judges one write against the state before it, and an `unsettled`, which lists how a
//! state differs from the wanted one.
//!
//! A write that started under the Lease and ended after it is exempt from the rules that span several objects, since
//! nothing can fence it. So is a clash with the object that it wrote. The final state has no exemptions.

mod attaching;
mod collecting;
mod counting;
mod expiring;
mod leading;
mod migrating;
mod nodes;
mod ordinals;
mod placing;
mod releasing;
mod replicating;
mod rolling;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;
use testbed::objects::{is_deleting, text, uid};

pub(super) use attaching::OUT_OF_SERVICE;
pub(super) use expiring::NODE_TTL;
pub(super) use leading::leases;
pub(super) use migrating::{EDITS, storage_version};
pub(super) use replicating::MAX_REPLICAS;
pub(super) use tally::Tally;

use super::evidence::Evidence;
use super::world::World;

/// One stored write, with what is needed to judge it.
struct Step<'a> {
    before: &'a World,
    resource: &'static str,
    name: &'a str,
    old: Option<&'a Value>,
    new: Option<&'a Value>,
    evidence: &'a Evidence,
    /// This write may have outlived its Lease.
    is_late: bool,
    /// The UIDs of the objects that such writes have changed so far.
    written_late: &'a BTreeSet<String>,
}

impl Step<'_> {
    /// Whether the leader can be expected to have known of the object.
    fn is_timely(&self, object: &Value) -> bool {
        !self.written_late.contains(uid(object))
    }

    /// The object, if this write began its deletion and the workload had not asked for that.
    fn deleted_by_sternpost(&self) -> Option<&Value> {
        let old = self.old.filter(|old| !is_deleting(old) && self.new.is_none_or(is_deleting))?;
        (!self.evidence.deleted_by_workload.contains(uid(old))).then_some(old)
    }
}

/// The promises that were broken at some point.
pub(super) fn violations(evidence: &Evidence) -> Vec<String> {
    let (late, mut found) = leading::judge(evidence);
    let (mut world, mut budget, mut deaths) =
        (World::default(), placing::Spending::default(), collecting::Deaths::default());
    let (mut running, mut listed) = (ordinals::Running::default(), counting::Listed::default());
    let (mut tainted, mut written_late) = (nodes::Tainted::default(), BTreeSet::new());
    for change in &evidence.changes {
        let (resource, name) = (change.resource, &*change.name);
        let (old, new) = (world.get(resource, name), change.object.as_deref());
        let spoilt = new.or(old).map(uid).filter(|uid| late.made(change, uid));
        written_late.extend(spoilt.map(str::to_owned));
        let (is_late, written_late) = (spoilt.is_some(), &written_late);
        let step = Step { before: &world, resource, name, old, new, evidence, is_late, written_late };
        let verdicts = [
            placing::step(&step),
            budget.step(&step),
            deaths.step(&step),
            attaching::step(&step),
            expiring::step(&step),
            migrating::step(&step),
            replicating::step(&step),
            rolling::step(&step),
            running.step(&step),
            listed.step(&step),
            tainted.step(&step),
            releasing::step(&step),
        ];
        let at = |fault| format!("revision {}, {resource}/{name}: {fault}", change.revision);
        found.extend(verdicts.into_iter().filter_map(Result::err).map(at));
        world.apply(change);
    }
    found
}

/// How a state differs from the one that a quiet cluster must reach.
pub(super) fn unsettled(world: &World) -> Vec<String> {
    let areas = [
        placing::unsettled,
        collecting::unsettled,
        attaching::unsettled,
        expiring::unsettled,
        migrating::unsettled,
        replicating::unsettled,
        rolling::unsettled,
        ordinals::unsettled,
        counting::unsettled,
    ];
    areas.iter().flat_map(|area| area(world)).map(|fault| format!("at the end, {fault}")).collect()
}

fn time(field: &Value) -> Option<Timestamp> {
    text(field).parse().ok()
}
