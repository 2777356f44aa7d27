//! One leader at a time, writes only from the leader, and a report of any write that outlived its Lease.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use testbed::objects::{text, uid};

use super::time;
use crate::chaos::evidence::{Evidence, StaleWrite, Write};
use crate::chaos::world::*;

pub(in crate::chaos) mod leases {
    pub(in crate::chaos) const SCHEDULER: &str = "kube-scheduler";
    pub(in crate::chaos) const COLLECTOR: &str = "sternpost-garbage-collector";
    pub(in crate::chaos) const ATTACH_DETACH: &str = "sternpost-attach-detach";
    pub(in crate::chaos) const TTL: &str = "sternpost-ttl";
    pub(in crate::chaos) const MIGRATION: &str = "sternpost-storage-migration";
    pub(in crate::chaos) const APPS: &str = "sternpost-apps";
    pub(in crate::chaos) const BATCH: &str = "sternpost-batch";
    pub(in crate::chaos) const MANAGER: &str = "kube-controller-manager";
    pub(in crate::chaos) const BESIDE: &[&str] = &[SCHEDULER, COLLECTOR, ATTACH_DETACH, TTL, MIGRATION, APPS, BATCH];
    pub(in crate::chaos) const WHOLE_MANAGER: &[&str] = &[SCHEDULER, MANAGER];
}

/// Flow control may queue a write for 15 s, and its admission and storage then get 34.
pub(super) const WRITE_TIMEOUT: SignedDuration = SignedDuration::from_secs(50);
/// How long after a stall a request that it interrupted may take to arrive.
const RESUMPTION: SignedDuration = SignedDuration::from_secs(2);

/// The time for which one process held one Lease.
pub(super) struct Tenure<'a> {
    lease: &'a str,
    holder: &'a str,
    start: Timestamp,
    /// The release, or when the last renewal runs out.
    end: Timestamp,
    /// As a revision.
    last_renewal: u64,
}

/// A write that was started in good time, and may have landed after the Lease had ended. The promises make an
/// exception for those, as long as the cluster ends in the wanted state.
struct LateWrite<'a> {
    write: &'a Write,
    /// It landed at one of these. The history has no clock but the renewals of Leases.
    revisions: Range<u64>,
}

#[derive(Default)]
pub(super) struct LateWrites<'a>(Vec<LateWrite<'a>>);

impl<'a> LateWrites<'a> {
    /// Whether a late write can have made this change to the object with this UID.
    pub(super) fn made(&self, change: &Change, uid: &str) -> bool {
        self.to(change.resource, &change.name).any(|LateWrite { write, revisions }| {
            revisions.contains(&change.revision) && write.uid.as_deref().is_none_or(|it| it == uid)
        })
    }

    fn add(&mut self, write: &'a Write, tenure: &Tenure, evidence: &Evidence) {
        // The server may go on with a write after it has given up waiting for it.
        let over = if write.succeeded() { write.ended } else { write.ended + evidence.margin };
        let renewed = |change: &Change| time(&change.object.as_ref()?["spec"]["renewTime"]);
        let next = evidence.changes.iter().filter(is_to_our_lease).find(|change| renewed(change) > Some(over));
        self.0.push(LateWrite { write, revisions: tenure.last_renewal..next.map_or(u64::MAX, |next| next.revision) });
    }

    fn include(&self, write: &StaleWrite) -> bool {
        self.to(write.resource, &write.name).next().is_some()
    }

    fn to(&self, resource: &str, name: &str) -> impl Iterator<Item = &LateWrite<'a>> {
        self.0.iter().filter(move |late| late.write.resource == resource && late.write.name == name)
    }
}

pub(super) fn judge(evidence: &Evidence) -> (LateWrites<'_>, Vec<String>) {
    let tenures = tenures(&evidence.changes);
    let mut found = overlaps(&tenures);
    let replicas: BTreeMap<_, _> =
        evidence.writes.iter().filter_map(|write| Some((write.holder.as_deref()?, write.replica))).collect();

    let mut late = LateWrites::default();
    for write in evidence.writes.iter().filter(|write| write.resource != LEASES) {
        let is_behind_it = |tenure: &&Tenure| {
            replicas.get(tenure.holder) == Some(&write.replica)
                && (leases_for(write).contains(&tenure.lease)
                    || tenure.lease == leases::MANAGER && write.subresource != "binding")
                && tenure.start <= write.sent
        };
        let tenure = tenures.iter().filter(is_behind_it).max_by_key(|tenure| tenure.end);
        let mut fault = |what: &str| {
            let Write { replica, verb, resource, name, subresource, sent, .. } = write;
            found.push(format!("{sent}, replica {replica}: {verb} {resource}/{name}/{subresource} {what}"));
        };
        match tenure.filter(|tenure| write.sent <= tenure.end || was_interrupted(write, tenure.end, evidence)) {
            None => fault("was sent without the Lease"),
            Some(tenure) if write.ended > tenure.end && !(400..500).contains(&write.status) => {
                late.add(write, tenure, evidence)
            }
            Some(_) => {}
        }
        if write.timeout.is_none_or(|timeout| timeout != WRITE_TIMEOUT) {
            fault("does not have the time that Kubernetes gives a write");
        }
        // The audit log lacks the body of a request that failed early.
        let is_final = write.verb.starts_with("delete") || write.subresource == "binding";
        if is_final && write.succeeded() && write.uid.is_none() {
            fault("does not name a UID");
        }
    }

    let describe = |write: &StaleWrite, what| format!("the write to {}/{} {what}", write.resource, write.name);
    for write in &evidence.staged {
        if !late.include(write) {
            found.push(describe(write, "was held past the Lease, but did not land"));
        } else if !evidence.reported.contains(write) {
            found.push(describe(write, "landed after the Lease had ended, and was not reported"));
        }
    }
    let false_alarms = evidence.reported.iter().filter(|write| !late.include(write));
    found.extend(false_alarms.map(|write| describe(write, "was reported as stale, but was in time")));
    (late, found)
}

fn is_to_our_lease(change: &&Change) -> bool {
    change.resource == LEASES && (leases::BESIDE.contains(&&*change.name) || change.name == leases::MANAGER)
}

pub(super) fn tenures(changes: &[Change]) -> Vec<Tenure<'_>> {
    let mut tenures = Vec::<Tenure>::new();
    for change in changes.iter().filter(is_to_our_lease) {
        let Some(spec) = change.object.as_ref().map(|lease| &lease["spec"]) else { continue };
        let Some(renewed) = time(&spec["renewTime"]) else { continue };
        let end = renewed + SignedDuration::from_secs(spec["leaseDurationSeconds"].as_i64().unwrap_or_default());
        match (tenures.iter_mut().rfind(|tenure| tenure.lease == change.name), text(&spec["holderIdentity"])) {
            (Some(last), "") => last.end = last.end.min(renewed),
            (Some(last), holder) if last.holder == holder => (last.end, last.last_renewal) = (end, change.revision),
            (_, holder) => {
                tenures.push(Tenure { lease: &change.name, holder, start: renewed, end, last_renewal: change.revision })
            }
        }
    }
    tenures
}

/// Every tenure but the first of each Lease.
pub(super) fn takeovers(changes: &[Change]) -> usize {
    let tenures = tenures(changes);
    tenures.len() - BTreeSet::from_iter(tenures.iter().map(|tenure| tenure.lease)).len()
}

fn overlaps(tenures: &[Tenure]) -> Vec<String> {
    let overlap = |(position, next): (usize, &Tenure)| {
        let last = tenures[..position].iter().rfind(|last| last.lease == next.lease)?;
        (next.start < last.end)
            .then(|| format!("{}: {} was taken while held until {}", next.start, next.lease, last.end))
    };
    tenures.iter().enumerate().filter_map(overlap).collect()
}

/// The Leases of the controllers that make such a write. The audit log does not tell them apart.
fn leases_for(write: &Write) -> &'static [&'static str] {
    use leases::*;
    match (&*write.resource, &*write.subresource) {
        (PODS, "") => &[SCHEDULER, COLLECTOR, APPS, BATCH],
        (REPLICA_SETS | DEPLOYMENTS | STATEFUL_SETS | "controllerrevisions", _) => &[APPS],
        (JOBS, "status") => &[BATCH],
        (DEVICE_CLAIMS | CLAIMS, "") => &[SCHEDULER, COLLECTOR],
        (PODS | DEVICE_CLAIMS | VOLUMES, _) => &[SCHEDULER],
        (ATTACHMENTS, _) | (NODES, "status") => &[ATTACH_DETACH],
        (NODES, _) => &[TTL],
        (JOBS, _) if write.verb == "delete" => &[TTL],
        (WIDGETS | CRDS | MIGRATIONS | STORAGE_VERSIONS, _) => &[MIGRATION],
        _ => &[COLLECTOR],
    }
}

/// Whether a stall can have come between the check of a Lease that ended at `end` and the sending.
fn was_interrupted(write: &Write, end: Timestamp, evidence: &Evidence) -> bool {
    let mut objects = evidence.changes.iter().filter_map(|change| change.object.as_deref());
    let target = objects.find(|object| Some(uid(object)) == write.uid.as_deref());
    let created = target.and_then(|object| time(&object["metadata"]["creationTimestamp"]));
    evidence.stalls.iter().any(|stall| {
        stall.replica == write.replica
            && stall.from <= end
            && (stall.from..=stall.to + RESUMPTION).contains(&write.sent)
            && created.is_none_or(|created| created <= stall.from)
    })
}
