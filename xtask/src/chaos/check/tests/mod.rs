//! Each check is shown a history that keeps its promise, and one that differs only in breaking it.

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

use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use testbed::objects::{self, Edit, name, text, uid};

use super::{leases, unsettled, violations};
use crate::chaos::evidence::{Evidence, Write};
use crate::chaos::world::*;

const LEASE_SECONDS: i64 = 15;
const MARGIN: SignedDuration = SignedDuration::from_secs(5);

#[derive(Default)]
struct History(Evidence);

impl History {
    /// Stores an object, whose UID is its name unless it has one.
    fn put(self, object: Value) -> Self {
        let stored = if uid(&object).is_empty() { identified(object) } else { object };
        self.change(&stored.clone(), Some(stored))
    }

    /// Stores a change to the latest version of an object.
    fn edit(self, object: &Value, patch: Value) -> Self {
        let latest = self.world().get(resource(object), name(object)).expect("it was stored").clone();
        self.put(latest.with(patch))
    }

    fn remove(self, object: &Value) -> Self {
        self.change(object, None)
    }

    /// Makes the workload the one that deletes the object.
    fn disown(mut self, object: &Value) -> Self {
        self.0.deleted_by_workload.insert(name(object).to_owned());
        self
    }

    fn change(mut self, object: &Value, stored: Option<Value>) -> Self {
        let (revision, name) = (self.0.changes.len() as u64, name(object).to_owned());
        self.0.changes.push(Change { revision, resource: resource(object), name, object: stored.map(Rc::new) });
        self
    }

    /// A replica takes or renews a Lease.
    fn lead(self, lease: &str, replica: usize, second: i64) -> Self {
        let holder = format!("holder-{replica}");
        let claim = Write { replica, resource: LEASES.into(), holder: Some(holder.clone()), ..Write::default() };
        self.put(lease_at(lease, &holder, second)).send(claim)
    }

    fn send(mut self, write: Write) -> Self {
        self.0.margin = MARGIN;
        self.0.writes.push(write);
        self
    }

    fn world(&self) -> World {
        let mut world = World::default();
        self.0.changes.iter().for_each(|change| world.apply(change));
        world
    }

    #[track_caller]
    fn passes(&self) {
        assert_eq!(violations(&self.0), [""; 0]);
    }

    #[track_caller]
    fn fails(&self, finding: &str) {
        assert_only(&violations(&self.0), finding);
    }

    #[track_caller]
    fn is_settled(&self) {
        assert_eq!(unsettled(&self.world()), [""; 0]);
    }

    #[track_caller]
    fn is_unsettled(&self, finding: &str) {
        assert_only(&unsettled(&self.world()), finding);
    }
}

#[track_caller]
fn assert_only(found: &[String], finding: &str) {
    assert!(matches!(found, [only] if only.contains(finding)), "expected {finding:?}, found {found:#?}");
}

fn history(objects: impl IntoIterator<Item = Value>) -> History {
    objects.into_iter().fold(History::default(), History::put)
}

fn resource(object: &Value) -> &'static str {
    let plural = text(&object["kind"]).to_lowercase() + "s";
    RECORDED.into_iter().find(|resource| *resource == plural).expect("the kind is recorded")
}

fn identified(object: Value) -> Value {
    let uid = name(&object).to_owned();
    object.with(json!({"metadata": {"uid": uid}}))
}

fn at(second: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(second)
}

fn deleting(second: i64) -> Value {
    json!({"metadata": {"deletionTimestamp": at(second)}})
}

fn lease_at(lease: &str, holder: &str, second: i64) -> Value {
    let spec = json!({"holderIdentity": holder, "renewTime": at(second), "leaseDurationSeconds": LEASE_SECONDS});
    objects::object("coordination.k8s.io/v1", "Lease", lease).spec(spec)
}

fn node(name: &str) -> Value {
    objects::node(name).annotation(super::NODE_TTL, "0")
}

/// A pod on the node `a`.
fn ready_pod(name: &str, owner: &Value) -> Value {
    let status = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    objects::pod(name).on_node("a").owners([objects::controller(owner)]).with(status)
}

/// A binding by replica 0 that is sent and ends at these seconds.
fn binding(pod: &str, sent: i64, ended: i64) -> Write {
    Write {
        verb: "create".into(),
        resource: PODS.into(),
        subresource: "binding".into(),
        name: pod.into(),
        uid: Some(pod.into()),
        timeout: Some(super::leading::WRITE_TIMEOUT),
        sent: at(sent),
        ended: at(ended),
        status: 201,
        ..Write::default()
    }
}

#[test]
fn a_trial_in_which_nothing_happens_proves_too_little() {
    let lacks_bindings = |history: History| super::Tally::of(&history.0).gaps().any(|gap| gap.contains("no bindings"));
    assert!(lacks_bindings(history([]).send(Write { status: 409, ..binding("web", 1, 1) })));
    assert!(!lacks_bindings(history([]).send(binding("web", 1, 1))));
}
