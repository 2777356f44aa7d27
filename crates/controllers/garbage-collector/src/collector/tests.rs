use model::Meta;

use super::*;
use crate::fixtures::{blocking, config_maps, object, orphaning, resource, waiting, with_references};
use crate::{Edit, Live, Preconditions, Propagation, Reply, Request, Scope, Verb};

fn collector(objects: impl IntoIterator<Item = Meta>) -> Collector {
    let mut collector = Collector::default();
    collector.set_catalog([config_maps(), secrets()].into_iter().collect());
    collector.set_ledger(Ledger::default());
    objects.into_iter().for_each(|object| show(&mut collector, object));
    collector
}

fn show(collector: &mut Collector, object: Meta) {
    collector.observed(&config_maps(), Arc::new(object));
}

fn found(meta: Meta, version: &str) -> Reply {
    Reply::Found(Live { meta, resource_version: version.into() })
}

fn guard(uid: &str, version: &str) -> Preconditions {
    Preconditions { uid: uid.into(), resource_version: version.into() }
}

fn due(collector: &mut Collector) -> Vec<String> {
    let due: BTreeSet<_> = collector.take_effects().due.iter().map(|id| id.uid.to_string()).collect();
    due.into_iter().collect()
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

fn sweep(collector: &mut Collector, phase: Phase) {
    let round = collector.begin_round(phase).unwrap();
    collector.finish_round(round, &[]);
}

/// Runs one task, which must make exactly these requests. Returns how it ended.
#[track_caller]
fn run<const N: usize>(collector: &mut Collector, id: impl Into<ObjectId>, script: [(Verb, &str, Reply); N]) -> Step {
    let mut step = collector.begin(&id.into());
    for (verb, target, reply) in script {
        let Step::Send(request, task) = step else { panic!("{step:?} instead of {verb:?} {target}") };
        assert_eq!((request.verb, request.target.to_string().as_str()), (verb, target));
        step = collector.resume(task, reply);
    }
    assert!(!matches!(step, Step::Send(..)), "unexpected {step:?}");
    step
}

#[test]
fn a_healthy_cluster_costs_no_request() {
    let mut collector = collector([object("pod", &["set"]), object("set", &[])]);
    for uid in due(&mut collector) {
        assert!(matches!(run(&mut collector, uid.as_str(), []), Step::Done));
    }
}

#[test]
fn nothing_is_judged_before_the_ledger_is_read() {
    let mut collector = collector([object("a", &["gone"])]);
    collector.ledger = None;
    assert!(matches!(run(&mut collector, "gone", []), Step::Retry));
}

#[test]
fn an_owner_that_left_its_watch_is_still_read_live() {
    let mut collector = collector([object("owner", &[]), object("a", &["owner"])]);
    collector.removed(&"owner".into());
    assert_eq!(due(&mut collector), ["owner"]);
    for reply in [Reply::Failed, found(object("owner", &[]), "1"), found(Meta::default(), "")] {
        assert!(matches!(run(&mut collector, "owner", [(Verb::Get, "ConfigMap ns/owner", reply)]), Step::Retry));
        assert!(due(&mut collector).is_empty());
    }
    run(&mut collector, "owner", [(Verb::Get, "ConfigMap ns/owner", found(object("successor", &[]), "2"))]);
    assert_eq!(due(&mut collector), ["a"]);
}

#[test]
fn a_dependent_adopted_before_the_delete_survives() {
    let mut collector = collector([object("a", &["gone"]), object("adopter", &[])]);
    run(&mut collector, "gone", [(Verb::Get, "ConfigMap ns/gone", Reply::NotFound)]);
    let script = [
        (Verb::Get, "ConfigMap ns/a", found(object("a", &["gone"]), "1")),
        (Verb::Delete(guard("a", "1"), Propagation::Background), "ConfigMap ns/a", Reply::Conflict),
        (Verb::Get, "ConfigMap ns/a", found(object("a", &["gone"]), "2")),
        (Verb::Delete(guard("a", "2"), Propagation::Background), "ConfigMap ns/a", Reply::Conflict),
        (Verb::Get, "ConfigMap ns/a", found(object("a", &["gone", "adopter"]), "3")),
        (Verb::Get, "ConfigMap ns/adopter", found(object("adopter", &[]), "1")),
        (Verb::Patch(guard("a", "3"), vec![Edit::RemoveOwner(0)]), "ConfigMap ns/a", found(object("a", &[]), "4")),
    ];
    assert!(matches!(run(&mut collector, "a", script), Step::Recheck));
}

#[test]
fn a_reference_of_the_wrong_kind_dangles_whichever_is_seen_first() {
    let stray = of_kind("Secret", object("stray", &["owner"]));
    let objects = [object("owner", &[]), stray.clone(), object("child", &["owner"])];
    for order in [[0, 1, 2], [1, 2, 0], [2, 0, 1]] {
        let mut collector = collector(order.map(|at| objects[at].clone()));
        run(&mut collector, id("Secret", "owner"), [(Verb::Get, "Secret ns/owner", Reply::NotFound)]);
        assert!(due(&mut collector).contains(&"stray".into()));
        let script = [
            (Verb::Get, "ConfigMap ns/stray", found(stray.clone(), "1")),
            (Verb::Delete(guard("stray", "1"), Propagation::Background), "ConfigMap ns/stray", Reply::Deleted),
        ];
        run(&mut collector, "stray", script);
        run(&mut collector, "child", []);
    }
}

#[test]
fn an_unknown_kind_is_looked_for_once_it_is_served() {
    let dependent = of_kind("Thing", object("a", &["owner"]));
    let mut collector = collector([dependent]);
    assert!(matches!(run(&mut collector, id("Thing", "owner"), []), Step::Done));
    assert!(matches!(collector.take_effects().notices[..], [Notice::Unresolvable { .. }]));
    collector.set_catalog([resource("", "things", "Thing", true)].into_iter().collect());
    assert_eq!(due(&mut collector), ["owner"]);
    run(&mut collector, id("Thing", "owner"), [(Verb::Get, "Thing ns/owner", Reply::NotFound)]);
}

#[test]
fn an_owner_whose_kind_has_gone_is_absent_only_if_it_was_seen_deleted() {
    let deleted = || Change::Removed("owner".into());
    for (change, reply, collected) in [
        (deleted(), Reply::Failed, true),
        (deleted(), found(object("owner", &[]), "1"), false),
        (Change::Unwatched(config_maps()), Reply::Failed, false),
    ] {
        let (secrets, child) = (secrets(), object("child", &["owner"]));
        let mut collector = collector([object("owner", &[])]);
        collector.observed(&secrets, Arc::new(child.clone()));
        collector.apply(change);
        assert!(matches!(run(&mut collector, "owner", [(Verb::Get, "ConfigMap ns/owner", reply)]), Step::Retry));
        due(&mut collector);

        collector.set_catalog([secrets].into_iter().collect());
        assert_eq!(due(&mut collector), ["owner"]);
        let foreseen = collected.then_some(Intent::Delete);
        assert_eq!(collector.forecast(&id("Secret", "child")), foreseen);
        run(&mut collector, "owner", []);
        assert_eq!(collector.forecast(&id("Secret", "child")), foreseen);
        assert_eq!(due(&mut collector) == ["child"], collected);
        if collected {
            let delete = Verb::Delete(guard("child", "1"), Propagation::Background);
            let script =
                [(Verb::Get, "Secret ns/child", found(child, "1")), (delete, "Secret ns/child", Reply::Deleted)];
            run(&mut collector, id("Secret", "child"), script);
        } else {
            run(&mut collector, id("Secret", "child"), []);
        }
    }
}

#[test]
fn a_deletion_proves_nothing_about_a_reference_to_another_kind() {
    let stray = of_kind("Thing", object("stray", &["owner"]));
    let mut collector = collector([object("owner", &[]), stray]);
    collector.removed(&"owner".into());
    run(&mut collector, id("Thing", "owner"), []);
    run(&mut collector, "stray", []);
}

#[test]
fn a_cluster_scoped_owner_is_read_once_for_all_namespaces() {
    let dependent = |name: &str| {
        let object = of_kind("Node", object(name, &["node"]));
        Meta { namespace: name.into(), ..object }
    };
    let mut collector = collector(["a", "b", "c"].map(dependent));
    collector.set_catalog([resource("", "nodes", "Node", false)].into_iter().collect());
    due(&mut collector);
    run(&mut collector, id("Node", "node"), [(Verb::Get, "Node node", Reply::NotFound)]);
    assert_eq!(due(&mut collector), ["a", "b", "c"]);
}

#[test]
fn a_search_that_is_dropped_halfway_loses_nothing() {
    let stray = Meta { namespace: "other".into(), ..object("stray", &["owner"]) };
    let mut collector = collector([stray, object("child", &["owner"])]);
    let Step::Send(_, task) = collector.begin(&"owner".into()) else { panic!("no search") };
    assert!(matches!(collector.resume(task, Reply::NotFound), Step::Send(..)));
    due(&mut collector);
    run(&mut collector, "owner", [(Verb::Get, "ConfigMap ns/owner", found(object("owner", &[]), "1"))]);
    assert_eq!(due(&mut collector), ["stray"]);
}

#[test]
fn only_blocking_dependents_hold_a_waiting_owner() {
    let owner = waiting(object("owner", &[]));
    let mut collector = collector([blocking(object("a", &["owner"])), object("b", &["owner"]), owner.clone()]);
    sweep(&mut collector, Phase::Waiting);
    run(&mut collector, "owner", []);
    due(&mut collector);
    collector.removed(&"a".into());
    assert_eq!(due(&mut collector), ["owner"]);
    let finish = Verb::Patch(guard("owner", "1"), vec![Edit::RemoveFinalizer(0)]);
    let script = [(Verb::Get, "ConfigMap ns/owner", found(owner, "1")), (finish, "ConfigMap ns/owner", Reply::Deleted)];
    run(&mut collector, "owner", script);
}

#[test]
fn an_orphaning_owner_waits_for_a_round_that_began_after_it() {
    let mut collector = collector([orphaning(object("early", &[]))]);
    let round = collector.begin_round(Phase::Orphaning).unwrap();
    show(&mut collector, orphaning(object("late", &[])));
    collector.finish_round(round, &[]);
    assert_eq!(due(&mut collector), ["early"]);

    let unread = [Scope::group("dead.test")];
    let round = collector.begin_round(Phase::Orphaning).unwrap();
    collector.finish_round(round, &unread);
    assert!(due(&mut collector).is_empty(), "nothing was recorded");
    let round = collector.begin_round(Phase::Orphaning).unwrap();
    collector.set_ledger(round.entries(&unread));
    collector.finish_round(round, &unread);
    assert_eq!(due(&mut collector), ["late"]);
}

#[test]
fn an_owner_needs_no_entry_for_a_scope_that_it_is_exempt_from() {
    let mut collector = collector([orphaning(object("old", &[])), orphaning(object("young", &[]))]);
    let unread = [Scope::resource("xs.unserved.test")];
    let mut round = collector.begin_round(Phase::Orphaning).unwrap();
    round.exempt([(unread[0].clone(), "young".into())].into());
    assert_eq!(round.entries(&unread), Ledger::from_iter([(unread[0].clone(), "old".into())]));
    collector.finish_round(round, &unread);
    assert_eq!(due(&mut collector), ["young"]);
}

#[test]
fn an_entry_outlasts_the_references_it_protects() {
    let mut collector = collector([object("a", &["orphaner"])]);
    let scope = Scope::resource(&*config_maps());
    let (read, ledger) = ([scope.clone()].into(), Ledger::from_iter([(scope, "orphaner".into())]));
    collector.set_ledger(ledger.clone());
    assert!(collector.settled(&read).is_empty());
    show(&mut collector, object("a", &[]));
    assert!(collector.settled(&[].into()).is_empty());
    assert_eq!(collector.settled(&read), ledger);
}

#[test]
fn a_waiting_owner_and_its_childless_blockers_wait_for_a_round() {
    let (owner, leaf) = (waiting(object("owner", &[])), blocking(object("leaf", &["owner"])));
    for (has_unseen_dependent, propagation) in [(false, Propagation::Background), (true, Propagation::Foreground)] {
        let mut collector = collector([owner.clone()]);
        run(&mut collector, "owner", []);
        show(&mut collector, leaf.clone());
        assert!(due(&mut collector).is_empty());
        if has_unseen_dependent {
            show(&mut collector, blocking(object("late", &["leaf"])));
        }
        sweep(&mut collector, Phase::Waiting);
        assert_eq!(due(&mut collector), ["leaf"]);
        let script = [
            (Verb::Get, "ConfigMap ns/leaf", found(leaf.clone(), "1")),
            (Verb::Get, "ConfigMap ns/owner", found(owner.clone(), "1")),
            (Verb::Delete(guard("leaf", "1"), propagation), "ConfigMap ns/leaf", Reply::Deleted),
        ];
        run(&mut collector, "leaf", script);
    }
}

#[test]
fn a_chain_is_not_unblocked_even_if_it_was_a_cycle() {
    let [a, b] = [object("a", &["b"]), object("b", &["a"])].map(blocking).map(waiting);
    let mut collector = collector([a.clone(), b.clone()]);
    collector.find_deadlocks();
    assert_eq!(collector.forecast(&"a".into()), Some(Intent::Unblock));
    show(&mut collector, waiting(object("b", &[])));
    run(&mut collector, "a", [(Verb::Get, "ConfigMap ns/a", found(a, "1"))]);
}

#[test]
fn objects_that_share_a_uid_keep_their_own_owners_and_dependents() {
    let mut collector = collector([object("same", &["first"]), object("a", &["same"])]);
    collector.observed(&secrets(), Arc::new(object("same", &["second"])));
    show(&mut collector, of_kind("Secret", object("b", &["same"])));
    let dot = collector.graph.dot(&[]).to_string();
    assert!(dot.contains(r#""a" -> "same";"#) && dot.contains(r#""same/Secret." -> "second";"#), "{dot}");

    collector.removed(&id("Secret", "same"));
    run(&mut collector, id("Secret", "same"), [(Verb::Get, "Secret ns/same", Reply::NotFound)]);
    assert!(collector.graph.has_dependents(&"first".into()));
    assert_eq!([collector.forecast(&"a".into()), collector.forecast(&"b".into())], [None, Some(Intent::Delete)]);
}

#[test]
fn an_object_under_two_resources_waits_for_the_dependents_of_both() {
    for (owner, phase) in [(waiting(object("x", &[])), Phase::Waiting), (orphaning(object("x", &[])), Phase::Orphaning)]
    {
        let mut collector = collector([owner.clone(), of_kind("Secret", blocking(object("a", &["x"])))]);
        collector.observed(&secrets(), Arc::new(owner));
        sweep(&mut collector, phase);
        run(&mut collector, "x", []);
        due(&mut collector);
        show(&mut collector, object("a", &[]));
        assert!(collector.take_effects().due.contains(&"x".into()));
    }
}

#[test]
fn a_recorded_uid_releases_nothing_from_a_living_owner() {
    let child = object("child", &["same"]);
    let mut collector = collector([child.clone()]);
    let scope = Scope::resource(&*config_maps());
    collector.set_ledger(Ledger::from_iter([(scope.clone(), "same".into())]));
    let script = [
        (Verb::Get, "ConfigMap ns/child", found(child, "1")),
        (Verb::Get, "ConfigMap ns/same", found(object("same", &[]), "1")),
    ];
    run(&mut collector, "child", script);
    show(&mut collector, object("same", &[]));
    assert!(!collector.settled(&[scope].into()).is_empty());
}

const LARGE: usize = 100_000;
const RING: usize = 20_000;

/// Objects numbered from 1, each with a blocking reference to the one that `owner` gives.
fn numbered(template: Meta, count: usize, owner: impl Fn(usize) -> usize) -> Collector {
    let uid = |at: usize| Uid::from(format!("00000000-0000-0000-0000-{at:012}").as_str());
    let (mut collector, resource) = (collector([]), config_maps());
    let reference = blocking(object("x", &["x"])).owners[0].clone();
    for at in 1..=count {
        let owners = vec![OwnerRef { uid: uid(owner(at)), ..reference.clone() }].into();
        collector.observed(&resource, Arc::new(Meta { uid: uid(at), owners, ..template.clone() }));
    }
    collector
}

/// Collects everything that is due, on a server that holds what the graph does. Returns the number of requests.
fn drain(collector: &mut Collector) -> usize {
    let (mut requests, mut queue) = (0, collector.take_effects().due);
    while let Some(uid) = queue.pop() {
        let mut step = collector.begin(&uid);
        while let Step::Send(Request { verb, .. }, task) = step {
            requests += 1;
            let reply = match collector.graph.get(&uid).filter(|vertex| vertex.resource().is_some()) {
                None => Reply::NotFound,
                Some(vertex) if verb == Verb::Get => found(vertex.meta().clone(), "1"),
                Some(_) => {
                    collector.removed(&uid);
                    Reply::Deleted
                }
            };
            step = collector.resume(task, reply);
        }
        queue.extend(collector.take_effects().due);
    }
    assert_eq!(collector.graph.vertices().count(), 0);
    requests
}

#[test]
fn a_deep_chain_takes_three_requests_a_link() {
    assert_eq!(drain(&mut numbered(object("x", &[]), LARGE, |at| at - 1)), 3 * LARGE);
}

#[test]
fn a_wide_owner_is_read_once() {
    assert_eq!(drain(&mut numbered(object("x", &[]), LARGE, |_| 0)), 1 + 2 * LARGE);
}

#[test]
fn a_long_ring_of_waiting_objects_is_broken_in_one_place() {
    let mut collector = numbered(waiting(object("x", &[])), RING, |at| at % RING + 1);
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
