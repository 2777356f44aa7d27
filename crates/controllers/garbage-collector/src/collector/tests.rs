use std::cell::{Cell, RefCell};

use controller::Propagation::{Background, Foreground};

use super::*;
use crate::fixtures::{blocking, config_maps, object, orphaning, resource, waiting, with_references};
use crate::ledger::Scope;

fn collector(objects: impl IntoIterator<Item = Meta>) -> Collector {
    let mut collector = Collector::for_rehearsal([config_maps(), secrets()]);
    objects.into_iter().for_each(|object| show(&mut collector, object));
    collector
}

fn show(collector: &mut Collector, object: Meta) {
    collector.observed(&config_maps(), Arc::new(object));
}

/// The UIDs of the keys that have become due.
fn due(collector: &mut Collector) -> Vec<String> {
    let uid =
        |key| if let Key::Object(id, _) | Key::VirtualOwner(id, _) = key { Some(id.uid.to_string()) } else { None };
    Vec::from_iter(collector.due.drain(..).filter_map(uid).collect::<BTreeSet<_>>())
}

fn id(kind: &str, uid: &str) -> ObjectId {
    ObjectId::new(&resource("", "", kind, true), &uid.into())
}

fn secrets() -> Shared<ResourceType> {
    resource("", "secrets", "Secret", true)
}

fn of_kind(kind: &str, dependent: Meta) -> Meta {
    with_references(dependent, |owner| OwnerRef { kind: kind.into(), ..owner })
}

/// Syncs one key, which must read exactly these addresses and finds there what is given.
#[track_caller]
fn sync(collector: &mut Collector, id: impl Into<ObjectId>, reads: &[(&str, Option<&Meta>)]) -> Option<Action> {
    let (key, reads) = (key_of(&collector.graph, collector.graph.get(&id.into()).unwrap()), RefCell::new(reads.iter()));
    let write = collector.rehearse(&key, |address| {
        let (expected, found) = reads.borrow_mut().next().unwrap_or_else(|| panic!("{address} was read"));
        assert_eq!(address.to_string(), *expected);
        found.cloned().map(Arc::new)
    });
    assert_eq!(reads.into_inner().next(), None);
    write.map(|(_, action)| action)
}

#[test]
fn an_owner_that_left_its_watch_is_still_read_live() {
    let mut collector = collector([object("owner", &[]), object("a", &["owner"])]);
    collector.removed(&"owner".into());
    assert_eq!(due(&mut collector), ["owner"]);
    for (found, is_gone) in [(object("owner", &[]), false), (Meta::default(), false), (object("successor", &[]), true)]
    {
        sync(&mut collector, "owner", &[("ConfigMap ns/owner", Some(&found))]);
        assert_eq!(due(&mut collector) == ["a"], is_gone);
    }
}

#[test]
fn a_reference_of_the_wrong_kind_dangles_whichever_is_seen_first() {
    let stray = of_kind("Secret", object("stray", &["owner"]));
    let objects = [object("owner", &[]), stray.clone(), object("child", &["owner"])];
    for order in [[0, 1, 2], [1, 2, 0], [2, 0, 1]] {
        let mut collector = collector(order.map(|at| objects[at].clone()));
        sync(&mut collector, id("Secret", "owner"), &[("Secret ns/owner", None)]);
        assert!(due(&mut collector).contains(&"stray".into()));
        let action = sync(&mut collector, "stray", &[("ConfigMap ns/stray", Some(&stray))]);
        assert_eq!([action, sync(&mut collector, "child", &[])], [Some(Action::Delete(Background)), None]);
    }
}

#[test]
fn an_unknown_kind_is_looked_for_once_it_is_served() {
    let mut collector = collector([object("owner", &[]), of_kind("Thing", object("a", &["owner"]))]);
    // The deletion of another kind's object with that UID proves nothing.
    collector.removed(&"owner".into());
    sync(&mut collector, id("Thing", "owner"), &[]);
    assert!(matches!(collector.warnings[..], [ReferenceWarning::Unresolvable { .. }]));
    assert_eq!((sync(&mut collector, "a", &[]), due(&mut collector)), (None, vec!["owner".into()]));
    collector.set_catalog([resource("", "things", "Thing", true)].into_iter().collect());
    assert_eq!(due(&mut collector), ["owner"]);
    sync(&mut collector, id("Thing", "owner"), &[("Thing ns/owner", None)]);
}

#[test]
fn an_owner_whose_kind_has_gone_is_absent_only_if_it_was_seen_deleted() {
    let (deleted, owner) = (|| GraphChange::Removed("owner".into()), object("owner", &[]));
    for (change, was_found, is_absent) in
        [(deleted(), false, true), (deleted(), true, false), (GraphChange::Unwatched(config_maps()), false, false)]
    {
        let mut collector = collector([owner.clone()]);
        collector.observed(&secrets(), Arc::new(object("child", &["owner"])));
        collector.apply(change);
        if was_found {
            sync(&mut collector, "owner", &[("ConfigMap ns/owner", Some(&owner))]);
        }
        collector.set_catalog([secrets()].into_iter().collect());
        assert_eq!(due(&mut collector), ["owner"]);
        sync(&mut collector, "owner", &[]);
        assert_eq!(due(&mut collector) == ["child"], is_absent);
    }
}

#[test]
fn a_cluster_scoped_owner_is_read_once_for_all_namespaces() {
    let dependent = |name: &str| Meta { namespace: name.into(), ..of_kind("Node", object(name, &["node"])) };
    let mut collector = collector(["a", "b", "c"].map(dependent));
    collector.set_catalog([resource("", "nodes", "Node", false)].into_iter().collect());
    due(&mut collector);
    sync(&mut collector, id("Node", "node"), &[("Node node", None)]);
    assert_eq!(due(&mut collector), ["a", "b", "c"]);
}

#[test]
fn only_blocking_dependents_hold_a_waiting_owner() {
    let owner = waiting(object("owner", &[]));
    let mut collector = collector([blocking(object("a", &["owner"])), object("b", &["owner"]), owner.clone()]);
    collector.skip_round(Phase::Waiting);
    assert_eq!(due(&mut collector), ["a", "b", "owner"]);
    sync(&mut collector, "owner", &[]);
    collector.removed(&"a".into());
    assert_eq!(due(&mut collector), ["owner"]);
    let action = sync(&mut collector, "owner", &[("ConfigMap ns/owner", Some(&owner))]);
    assert_eq!(action, Some(Action::Patch(vec![MetadataEdit::RemoveFinalizer(0)])));
}

#[test]
fn an_orphaning_owner_waits_for_a_round_that_began_after_it_and_is_recorded() {
    let mut collector = collector([orphaning(object("early", &[]))]);
    let round = collector.begin_round(Phase::Orphaning);
    show(&mut collector, orphaning(object("late", &[])));
    collector.finish_round(round, &Ledger::default());
    assert_eq!(due(&mut collector), ["early"]);

    let round = collector.begin_round(Phase::Orphaning);
    collector.finish_round(round, &Ledger::from_iter([(Scope::group("dead.test"), "late".into())]));
    assert_eq!(collector.due, [Key::OrphanRound]);
    collector.skip_round(Phase::Orphaning);
    assert_eq!(due(&mut collector), ["late"]);
}

#[test]
fn an_entry_outlasts_the_references_it_protects() {
    let mut collector = collector([object("a", &["orphaner"])]);
    let scope = Scope::resource(&*config_maps());
    let (read, ledger) = ([scope.clone()].into(), Ledger::from_iter([(scope, "orphaner".into())]));
    collector.set_ledger(ledger.clone());
    assert!(collector.obsolete_entries(&read).is_empty());
    show(&mut collector, object("a", &[]));
    assert!(collector.obsolete_entries(&[].into()).is_empty());
    assert_eq!(collector.obsolete_entries(&read), ledger);
}

#[test]
fn a_waiting_owner_and_its_childless_blockers_wait_for_a_round() {
    let (owner, leaf) = (waiting(object("owner", &[])), blocking(object("leaf", &["owner"])));
    for (has_unseen_dependent, propagation) in [(false, Background), (true, Foreground)] {
        let mut collector = collector([owner.clone()]);
        sync(&mut collector, "owner", &[]);
        show(&mut collector, leaf.clone());
        assert!(due(&mut collector).is_empty());
        if has_unseen_dependent {
            show(&mut collector, blocking(object("late", &["leaf"])));
        }
        collector.skip_round(Phase::Waiting);
        assert_eq!(due(&mut collector), ["leaf"]);
        let reads = [("ConfigMap ns/leaf", Some(&leaf)), ("ConfigMap ns/owner", Some(&owner))];
        assert_eq!(sync(&mut collector, "leaf", &reads), Some(Action::Delete(propagation)));
    }
}

#[test]
fn a_chain_is_not_unblocked_even_if_it_was_a_cycle() {
    let [a, b] = [object("a", &["b"]), object("b", &["a"])].map(blocking).map(waiting);
    let (mut collector, reads) = (collector([a.clone(), b]), [("ConfigMap ns/a", Some(&a))]);
    assert_eq!(sync(&mut collector, "a", &reads), Some(Action::Patch(vec![MetadataEdit::UnblockOwner(0)])));
    show(&mut collector, waiting(object("b", &[])));
    assert_eq!(sync(&mut collector, "a", &reads), None);
}

#[test]
fn objects_that_share_a_uid_keep_their_own_owners_and_dependents() {
    let mut collector = collector([object("same", &["first"]), object("a", &["same"])]);
    collector.observed(&secrets(), Arc::new(object("same", &["second"])));
    show(&mut collector, of_kind("Secret", object("b", &["same"])));
    let dot = collector.graph.dot(&[]).to_string();
    assert!(dot.contains(r#""a" -> "same";"#) && dot.contains(r#""same/Secret." -> "second";"#), "{dot}");

    collector.removed(&id("Secret", "same"));
    due(&mut collector);
    sync(&mut collector, id("Secret", "same"), &[("Secret ns/same", None)]);
    assert!(collector.graph.has_dependents(&"first".into()));
    assert_eq!(due(&mut collector), ["b"]);
}

#[test]
fn an_object_under_two_resources_waits_for_the_dependents_of_both() {
    for owner in [waiting(object("x", &[])), orphaning(object("x", &[]))] {
        let mut collector = collector([owner.clone(), of_kind("Secret", blocking(object("a", &["x"])))]);
        collector.observed(&secrets(), Arc::new(owner.clone()));
        collector.skip_round(Phase::of(&owner));
        sync(&mut collector, "x", &[]);
        due(&mut collector);
        show(&mut collector, object("a", &[]));
        assert!(collector.due.contains(&Key::Object("x".into(), "ns".into())));
    }
}

#[test]
fn a_lookup_does_not_wake_itself_through_a_dependent_with_the_same_uid() {
    let unresolvable = Meta { namespace: "".into(), ..of_kind("Secret", object("other", &["same"])) };
    let mut collector = collector([of_kind("Secret", object("same", &["same"])), unresolvable]);
    collector.due.clear();
    sync(&mut collector, id("Secret", "same"), &[("Secret ns/same", None)]);
    assert_eq!(collector.due, [Key::Object("same".into(), "ns".into())]);
}

#[test]
fn a_recorded_uid_releases_nothing_from_a_living_owner() {
    let (owner, child, scope) = (object("same", &[]), object("child", &["same"]), Scope::resource(&*config_maps()));
    let mut collector = collector([child.clone()]);
    collector.set_ledger(Ledger::from_iter([(scope.clone(), "same".into())]));
    let reads = [("ConfigMap ns/child", Some(&child)), ("ConfigMap ns/same", Some(&owner))];
    assert_eq!(sync(&mut collector, "child", &reads), None);
    show(&mut collector, owner.clone());
    assert!(!collector.obsolete_entries(&[scope].into()).is_empty());
}

const LARGE: usize = 10_000;

/// Objects numbered from 1, each with a blocking reference to the one that `owner` gives.
fn numbered(template: Meta, owner: impl Fn(usize) -> usize) -> Collector {
    let uid = |at: usize| Uid::from(format!("00000000-0000-0000-0000-{at:012}").as_str());
    let reference = blocking(object("x", &["x"])).owners[0].clone();
    collector((1..=LARGE).map(|at| {
        let owners = vec![OwnerRef { uid: uid(owner(at)), ..reference.clone() }].into();
        Meta { uid: uid(at), owners, ..template.clone() }
    }))
}

/// Collects everything that is due, on a server that holds what the graph does. Returns the number of reads.
fn drain(mut collector: Collector) -> usize {
    let reads = Cell::new(0);
    while let Some(key) = collector.due.pop() {
        let stored = if let Key::Object(id, _) = &key { collector.graph.get(id) } else { None };
        let stored = stored.map(|vertex| Arc::new(vertex.meta().clone()));
        let read = |_: &Address| {
            reads.set(reads.get() + 1);
            stored.clone()
        };
        if let Some((id, _)) = collector.rehearse(&key, read) {
            collector.removed(&id);
        }
    }
    assert_eq!(collector.graph.vertices().count(), 0);
    reads.get()
}

#[test]
fn a_deep_chain_takes_two_reads_a_link_and_a_wide_owner_is_read_once() {
    assert_eq!(drain(numbered(object("x", &[]), |at| at - 1)), 2 * LARGE);
    assert_eq!(drain(numbered(object("x", &[]), |_| 0)), 1 + LARGE);
}

#[test]
fn a_long_ring_of_waiting_objects_is_broken_in_one_place() {
    let mut collector = numbered(waiting(object("x", &[])), |at| at % LARGE + 1);
    collector.find_deadlocks();
    assert_eq!(collector.deadlocks.values().flatten().count(), 1);
}

#[test]
fn nothing_is_kept_of_a_cycle_that_someone_else_broke() {
    // A standby never searches.
    for searches in [false, true] {
        let mut collector = collector([object("a", &["b"]), object("b", &["a"])].map(blocking).map(waiting));
        if searches {
            collector.find_deadlocks();
        }
        assert_eq!(collector.suspects.len() + collector.deadlocks.len(), 1);
        for name in ["a", "b"] {
            show(&mut collector, waiting(object(name, &[])));
            collector.removed(&name.into());
        }
        assert!(collector.suspects.is_empty() && collector.deadlocks.is_empty());
    }
}
