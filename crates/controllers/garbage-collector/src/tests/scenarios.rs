use client::Method;
use tokio::time::sleep;

use super::*;

const MAP: usize = 0;
const WIDGET: usize = 1;
const HOST: usize = 2;
const A_WHILE: Duration = Duration::from_secs(100);
const FORBIDDEN: Interception = Interception::Refuse(403, "Forbidden");

/// An object's kind and metadata.
type Object = (usize, Meta);

/// An object that does not exist yet. Its references block.
fn object(kind: usize, namespace: &str, name: &str, owners: &[&Object]) -> Object {
    let owners = owners.iter().map(|(kind, owner)| reference_to(*kind, owner)).collect();
    let uid = format!("{kind}-{namespace}-{name}").as_str().into();
    (kind, Meta { namespace: namespace.into(), name: name.into(), uid, owners, ..Meta::default() })
}

impl Rig {
    async fn run(&self) -> Process {
        let process = self.start(&WriteGate::open(), 0);
        sleep(Duration::from_secs(1)).await;
        process
    }

    fn add(&self, kind: usize, namespace: &str, name: &str, owners: &[&Object]) -> Object {
        let (kind, meta) = object(kind, namespace, name, owners);
        self.cluster.insert(&path(kind, &meta), to_json(&meta)).unwrap();
        (kind, meta)
    }

    fn delete(&self, (kind, meta): &Object, policy: &str) {
        self.cluster.delete(&path(*kind, meta), json!({"propagationPolicy": policy})).unwrap();
    }

    fn exists(&self, (kind, meta): &Object) -> bool {
        self.cluster.get(&path(*kind, meta)).is_ok()
    }

    /// Returns how many requests have matched.
    fn inject(&self, fault: Interception, when: fn(&Request) -> bool) -> impl Fn() -> usize + use<> {
        let count = Arc::new(Mutex::new(0));
        let counted = count.clone();
        self.intercept(move |request| {
            *lock(&counted) += usize::from(when(request));
            if when(request) { fault } else { Interception::Pass }
        });
        move || *lock(&count)
    }

    async fn heal(&self) {
        self.intercept(|_| Interception::Pass);
        sleep(3 * A_WHILE).await;
    }

    /// Whether new garbage of this kind goes within a second.
    async fn collects(&self, kind: usize, namespace: &str) -> bool {
        let garbage = self.add(kind, namespace, "probe", &[&object(HOST, "", "nobody", &[])]);
        sleep(Duration::from_secs(1)).await;
        !self.exists(&garbage)
    }
}

fn is_for_widgets(request: &Request) -> bool {
    request.uri().path().contains("/widgets")
}

#[tokio::test(start_paused = true)]
async fn a_healthy_cluster_costs_no_request_and_a_cascade_one_for_each_dependent() {
    let rig = Rig::new();
    let (requests, root) = (rig.inject(Interception::Pass, names_object), rig.add(MAP, "a", "root", &[]));
    let dependents: Vec<_> = (0..50).map(|number| rig.add(WIDGET, "a", &number.to_string(), &[&root])).collect();
    let _collector = rig.run().await;
    assert_eq!(requests(), 0);
    rig.delete(&root, "Background");
    sleep(A_WHILE).await;
    assert!(!dependents.iter().any(|it| rig.exists(it)));
    assert_eq!(requests(), 1 + dependents.len());
}

#[tokio::test(start_paused = true)]
async fn a_dependent_that_gains_an_owner_before_the_watch_says_so_stays() {
    let rig = Rig::new();
    let (root, heir) = (rig.add(MAP, "a", "root", &[]), rig.add(MAP, "a", "heir", &[]));
    let dependent = rig.add(WIDGET, "a", "w", &[&root]);
    let (cluster, (_, adopted)) = (rig.cluster.clone(), object(WIDGET, "a", "w", &[&root, &heir]));
    rig.intercept(move |request| {
        if request.method() == Method::DELETE {
            cluster.patch(&path(WIDGET, &adopted), to_json(&adopted)).unwrap();
        }
        Interception::Pass
    });
    let _collector = rig.run().await;
    rig.delete(&root, "Background");
    sleep(A_WHILE).await;
    let kept = rig.cluster.get(&path(WIDGET, &dependent.1)).unwrap();
    assert_eq!(
        kept["metadata"]["ownerReferences"],
        to_json(&object(WIDGET, "a", "w", &[&heir]).1)["metadata"]["ownerReferences"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_object_of_an_aggregated_api_is_read_before_it_is_deleted() {
    let rig = Rig::new();
    let service = json!({"metadata": {"name": "a"}, "spec": {"group": GROUP, "version": "v1", "service": {}}});
    rig.cluster.create("/apis/apiregistration.k8s.io/v1/apiservices", service).unwrap();
    let reads =
        rig.inject(Interception::Pass, |it| it.method() == Method::GET && names_object(it) && is_for_widgets(it));
    let _collector = rig.run().await;
    assert!(rig.collects(WIDGET, "a").await);
    assert_eq!(reads(), 1);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_collected_before_the_ledger_is_read() {
    let rig = Rig::new();
    let _refusals = rig.inject(FORBIDDEN, |request| request.uri().path() == LEDGER);
    let _collector = rig.run().await;
    assert!(!rig.collects(MAP, "a").await);
    rig.heal().await;
    assert!(rig.cluster.list("/apis/example.test/v1/maps").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_hung_kind_or_namespace_holds_up_only_its_own_work() {
    let (rig, nobody) = (Rig::new(), object(HOST, "", "gone", &[]));
    for name in (0..100).map(|number| number.to_string()) {
        rig.add(WIDGET, &name, "w", &[&nobody]);
        rig.add(MAP, "hung", &name, &[&nobody]);
    }
    let is_hung =
        |it: &Request| it.method() == Method::DELETE && (is_for_widgets(it) || it.uri().path().contains("hung"));
    let (hung, _collector) = (rig.inject(Interception::Hang, is_hung), rig.run().await);
    assert!(rig.collects(MAP, "healthy").await);
    assert!((2 * WORKERS..=5 * WORKERS).contains(&hung()), "{}", hung());
}

#[tokio::test(start_paused = true)]
async fn dependents_of_a_hung_api_give_their_workers_back() {
    let rig = Rig::new();
    let (owner, nobody) = (rig.add(WIDGET, "a", "owner", &[]), object(HOST, "", "gone", &[]));
    (0..50).for_each(|number| drop(rig.add(MAP, "a", &number.to_string(), &[&owner, &nobody])));
    let hung = rig.inject(Interception::Hang, |request| is_for_widgets(request) && names_object(request));
    let _collector = rig.run().await;
    sleep(Duration::from_secs(5)).await;
    assert!(rig.collects(MAP, "a").await);
    assert!((WORKERS..=2 * WORKERS).contains(&hung()), "{}", hung());
    rig.heal().await;
    let maps = rig.cluster.list("/apis/example.test/v1/maps");
    assert_eq!(maps.iter().filter(|it| it["metadata"]["ownerReferences"].as_array().unwrap().len() == 1).count(), 50);
}

#[tokio::test(start_paused = true)]
async fn a_refused_resource_holds_only_the_foreground_deletions_that_it_may_block() {
    let rig = Rig::new();
    let seen = rig.add(MAP, "a", "seen", &[]);
    rig.add(WIDGET, "a", "seen", &[&seen]);
    let _collector = rig.run().await;
    let _refusals = rig.inject(FORBIDDEN, is_for_widgets);
    let grandparent = rig.add(HOST, "", "grandparent", &[]);
    let [sibling, parent] = [rig.add(MAP, "a", "sibling", &[]), rig.add(MAP, "a", "parent", &[&grandparent])];
    rig.add(WIDGET, "a", "unseen", &[&sibling]);
    rig.add(WIDGET, "a", "grandchild", &[&parent]);
    let owners = [seen, sibling, grandparent, rig.add(MAP, "b", "elsewhere", &[]), rig.add(HOST, "", "other", &[])];
    owners.iter().for_each(|owner| rig.delete(owner, "Foreground"));
    sleep(3 * A_WHILE).await;
    assert_eq!(owners.each_ref().map(|owner| rig.exists(owner)), [true, true, true, false, false]);
    assert!(rig.cluster.list("/api/v1/events").iter().any(|event| event["reason"] == "ForegroundDeletionDelayed"));
    rig.heal().await;
    assert!(!owners.iter().any(|owner| rig.exists(owner)));
}

#[tokio::test(start_paused = true)]
async fn an_omitted_resource_holds_only_the_owners_that_it_was_seen_to_block() {
    let rig = Rig::new();
    let owners = ["seen", "sibling"].map(|name| rig.add(MAP, "a", name, &[]));
    rig.add(WIDGET, "a", "w", &[&owners[0]]);
    let _collector = rig.run().await;
    rig.cluster.remove_from_discovery("widgets");
    let _refusals = rig.inject(Interception::Refuse(404, ""), is_for_widgets);
    owners.iter().for_each(|owner| rig.delete(owner, "Foreground"));
    sleep(3 * A_WHILE).await;
    assert_eq!(owners.each_ref().map(|owner| rig.exists(owner)), [true, false]);
}

#[tokio::test(start_paused = true)]
async fn only_the_ledger_saves_an_unseen_orphan_after_a_restart() {
    for is_kept in [true, false] {
        let rig = Rig::new();
        let owner = rig.add(MAP, "a", "owner", &[]);
        let (orphan, _refusals) = (rig.add(WIDGET, "a", "w", &[&owner]), rig.inject(FORBIDDEN, is_for_widgets));
        let first = rig.run().await;
        rig.delete(&owner, "Orphan");
        sleep(A_WHILE).await;
        drop(first);
        assert!(!rig.exists(&owner));
        if !is_kept {
            rig.cluster.delete(LEDGER, Value::Null).unwrap();
        }
        let _second = rig.run().await;
        rig.heal().await;
        assert_eq!(rig.exists(&orphan), is_kept);
    }
}

#[tokio::test(start_paused = true)]
async fn an_owner_is_not_recorded_against_a_crd_that_was_closed_before_its_creation() {
    let rig = Rig::new();
    let versions = json!({"time": "1970-01-01T00:00:00Z", "fieldsV1": {"f:spec": {"f:versions": {}}}});
    let metadata = json!({"name": "xs.closed.test", "managedFields": [versions]});
    rig.cluster.create(CRDS, json!({"metadata": metadata, "spec": {"versions": [{"served": false}]}})).unwrap();
    let owners = [("old", "00:30"), ("young", "02:00")].map(|(name, time)| {
        let (kind, meta) = object(MAP, "a", name, &[]);
        let mut stored = to_json(&meta);
        stored["metadata"]["creationTimestamp"] = format!("1970-01-01T{time}:00Z").into();
        rig.cluster.insert(&path(kind, &meta), stored).unwrap();
        (kind, meta)
    });
    owners.iter().for_each(|owner| rig.delete(owner, "Orphan"));
    let _collector = rig.run().await;
    sleep(A_WHILE).await;
    assert!(!owners.iter().any(|owner| rig.exists(owner)));
    assert_eq!(rig.cluster.get(LEDGER).unwrap()["data"], json!({"xs.closed.test": "0-a-old\n"}));
}

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees_with_a_collector_and_not_with_a_rescue() {
    let mut rig = Rig::new();
    let owners = ["Background", "Foreground", "Orphan"].map(|policy| (rig.add(MAP, "a", policy, &[]), policy));
    owners.iter().for_each(|(owner, policy)| drop(rig.add(WIDGET, "a", policy, &[owner])));
    let (_, rescued) = rig.add(MAP, "a", "rescued", &[&object(HOST, "", "gone", &[])]);
    let _shadow = rig.start(&WriteGate::shadow(), 0);
    let writes = rig.cluster.history().len();
    sleep(A_WHILE).await;
    assert_eq!(rig.cluster.history().len(), writes);
    rig.cluster.patch(&path(MAP, &rescued), json!({"metadata": {"ownerReferences": null}})).unwrap();

    rig.faults.latency = Duration::from_millis(20);
    let _collector = rig.run().await;
    owners.iter().for_each(|(owner, policy)| rig.delete(owner, policy));
    sleep(A_WHILE).await;
    let metrics = metrics::encode();
    for series in [r#"result="agreed"} 5"#, r#"result="disagreed"} 1"#, r#"state="overdue"} 0"#] {
        assert!(metrics.contains(&format!(r#"{{controller="garbage-collector",{series}"#)), "{metrics}");
    }
}
