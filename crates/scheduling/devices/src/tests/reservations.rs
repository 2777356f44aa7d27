//! Gates, reservations, the writes that follow them, and deallocation.

use model::ClaimSource;
use serde_json::{Value, json};

use super::fixtures::*;
use crate::{ClaimWrite, DeviceChange, DeviceFit, Stale};

const NO: &str = "cannot allocate all claims";

/// Node `a` has one device, and the claims `c` and `d` each want one.
fn contended() -> Cluster {
    Cluster::new([slice("a", numbered([1]))], [claim_of_one("c"), claim_of_one("d")])
}

/// The claim `c` has the device of node `a`, and these consumers.
fn allocated(consumers: impl IntoIterator<Item = String>) -> Cluster {
    let mut cluster = contended();
    let allocation = cluster.reserve(&pod("first", &["c"]), 0).claims[0].allocation.clone();
    assert!(!cluster.devices.release(&"first".into()).is_empty());
    let consumers: Vec<_> = consumers.into_iter().map(|uid| json!({"uid": uid})).collect();
    cluster
        .server
        .put(with(claim_of_one("c"), [("/status", json!({"allocation": allocation, "reservedFor": consumers}))]));
    cluster.deliver();
    cluster
}

#[test]
fn a_pod_is_gated_until_its_claims_are_usable() {
    let owned = json!([{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "p", "controller": true}]);
    let claims = [
        claim_of_one("c"),
        with(claim_of_one("own"), [("/metadata/ownerReferences", owned)]),
        with(claim_of_one("going"), [("/metadata/deletionTimestamp", json!("2020-01-01T00:00:00Z"))]),
    ];
    let cluster = Cluster::new([], claims);
    for (source, expected) in [
        (ClaimSource::Named("c".into()), None),
        (ClaimSource::Generated("own".into()), None),
        (ClaimSource::NotNeeded, None),
        (ClaimSource::NotGenerated, Some("pod \"ns/p\": ResourceClaim not created yet")),
        (ClaimSource::Named("none".into()), Some("could not find ResourceClaim \"ns/none\"")),
        (ClaimSource::Named("going".into()), Some("resourceclaim \"going\" is being deleted")),
        (
            ClaimSource::Generated("c".into()),
            Some("ResourceClaim ns/c was not created for pod ns/p (pod is not owner)"),
        ),
    ] {
        let pod = pod_with("p", [source]);
        assert_eq!(cluster.devices.gate(&pod).as_deref(), expected);
        assert_eq!(cluster.devices.prepare(&pod).err().map(|rejection| rejection.0).as_deref(), expected);
    }
    assert!(cluster.devices.prepare(&pod_with("p", [ClaimSource::NotNeeded])).unwrap().is_none());
}

#[test]
fn a_claim_that_was_given_a_taken_device_is_deallocated_unless_it_is_a_share() {
    for (field, value, is_contested) in
        [("adminAccess", json!(false), true), ("adminAccess", json!(true), false), ("shareID", json!("one"), false)]
    {
        let mut cluster = allocated(["running".to_owned()]);
        let mut status = cluster.server.claims["c"]["status"].clone();
        status["reservedFor"] = json!([{"uid": "late"}]);
        status["allocation"]["devices"]["results"][0][field] = value;
        cluster.server.put(with(claim_of_one("d"), [("/status", status)]));
        cluster.deliver();

        let nodes = [cluster.nodes[0].clone()];
        let (prepared, findings) = cluster.search(&pod("late", &["d"]));
        assert_eq!(findings.fit(&prepared, &nodes[0]) == DeviceFit::Fits, !is_contested, "{field}");
        let deallocation = cluster.devices.post_filter(&prepared, Some(&findings), &nodes).deallocation;
        assert_eq!(deallocation.map(|it| it.contested), is_contested.then_some(true), "{field}");
        let (prepared, findings) = cluster.search(&pod("joining", &["c"]));
        assert_eq!(findings.fit(&prepared, &nodes[0]), DeviceFit::Fits, "the claim that is in use keeps its device");
    }
}

#[test]
fn a_missing_class_rejects_the_pod() {
    let sub = wanting(json!({"name": "s", "deviceClassName": "tpu"}));
    let mut cluster = Cluster::new([], [claim("c", vec![json!({"name": "r", "firstAvailable": [sub]})])]);
    assert_eq!(cluster.outcome(&pod("p", &["c"]), 0), "request r/s: device class tpu does not exist");
}

#[test]
fn a_claim_listed_twice_is_allocated_once() {
    assert_eq!(contended().outcome(&pod("p", &["c", "c"]), 0), "r=d0");
}

#[test]
fn the_finalizer_is_written_first_and_then_the_status_in_one_patch() {
    let mut cluster = contended();
    cluster.server.put(with(claim_of_one("c"), [("/metadata/finalizers", json!(["other.test/keep"]))]));
    let writes = cluster.reserve(&pod("p", &["c"]), 0);
    let mut step = || (cluster.server.advance(&writes.pod, &writes.claims[0]), cluster.server.claims["c"].clone());
    let (first, second, third) = (step(), step(), step());
    assert_eq!([first.0, second.0, third.0], [Ok(true), Ok(true), Ok(false)]);
    assert_eq!(
        first.1["metadata"]["finalizers"],
        json!(["other.test/keep", "resource.kubernetes.io/delete-protection"])
    );
    assert_eq!(first.1["status"], json!({}));
    let consumers = json!([{"resource": "pods", "name": "p", "uid": "p"}]);
    assert_eq!(second.1["status"], json!({"allocation": writes.claims[0].allocation, "reservedFor": consumers}));

    let undo = ClaimWrite::undo_patch(&writes.pod, &cluster.server.get("c").unwrap()).unwrap();
    assert!(cluster.server.patch("c", &undo));
    assert_eq!(cluster.server.claims["c"]["status"], with(second.1["status"].clone(), [("/reservedFor", json!([]))]));
}

#[test]
fn a_write_gives_up_when_its_claim_was_overtaken() {
    let elsewhere = json!({"devices": {"results": [{"driver": "gpu.test", "pool": "b", "device": "d0"}]}});
    let changed = |field, value: Value| Some(with(claim_of_one("c"), [(field, value)]));
    for (mut cluster, current, change) in [
        (contended(), None, "deleted"),
        (contended(), changed("/metadata/uid", json!("reborn")), "deleted"),
        (contended(), changed("/metadata/deletionTimestamp", json!("2020-01-01T00:00:00Z")), "deleted"),
        (contended(), changed("/status/allocation", elsewhere.clone()), "allocated elsewhere"),
        (allocated([]), changed("/status/allocation", elsewhere), "allocated elsewhere"),
        (allocated([]), Some(claim_of_one("c")), "deallocated"),
    ] {
        let writes = cluster.reserve(&pod("p", &["c"]), 0);
        let error = writes.claims[0].next_patch(&writes.pod, current.as_ref().map(decode).as_deref()).unwrap_err();
        assert_eq!(error.to_string(), format!("claim ns/c got {change} in the meantime"));
    }
}

#[test]
fn findings_go_stale_when_another_pod_takes_the_device() {
    let (mut cluster, p, q) = (contended(), pod("p", &["c"]), pod("q", &["d"]));
    let (_, findings) = cluster.search(&q);
    let writes = cluster.reserve(&p, 0);
    assert_eq!(cluster.devices.reserve(&q, &cluster.nodes[0], &findings).unwrap_err(), Stale);
    assert_eq!(cluster.outcome(&pod("r", &["c"]), 0), "resource claim ns/c is in the process of being allocated");
    assert!(cluster.devices.release(&p.meta.uid).helps(&q));
    assert!(!writes.begin());
    assert!(cluster.devices.reserve(&q, &cluster.nodes[0], &findings).is_ok());
}

#[test]
fn findings_go_stale_with_the_slice_the_class_or_the_labels() {
    let changes: [fn(&mut Cluster); 3] = [
        |cluster| cluster.publish(&slice("a", numbered([2]))),
        |cluster| cluster.add_class(&class("gpu", json!({"selectors": selecting("n > 1")}))),
        |cluster| cluster.nodes[0] = node("a", "9"),
    ];
    for change in changes {
        let (mut cluster, pod) = (contended(), pod("p", &["c"]));
        let (_, findings) = cluster.search(&pod);
        change(&mut cluster);
        assert_eq!(cluster.devices.reserve(&pod, &cluster.nodes[0], &findings).unwrap_err(), Stale);
    }
}

#[test]
fn one_search_serves_pods_that_ask_for_the_same() {
    let two = claim("two", vec![exactly("r", json!({"count": 2}))]);
    let slices = ["a", "b"].map(|node| slice(node, numbered([1, 2])));
    let mut cluster = Cluster::new(slices, [claim_of_one("c"), claim_of_one("d"), two]);
    let (_, findings) = cluster.search(&pod("p", &["c"]));
    assert!(!findings.serves(&cluster.search(&pod("q", &["two"])).0));
    cluster.devices.reserve(&pod("p", &["c"]), &cluster.nodes[0], &findings).unwrap();
    assert_eq!([0, 1].map(|node| cluster.devices.is_current(&findings, &cluster.nodes[node])), [false, true]);
    let writes = cluster.devices.reserve(&pod("q", &["d"]), &cluster.nodes[1], &findings).unwrap();
    assert_eq!(writes.claims[0].claim.meta.name, "d");
}

#[test]
fn a_rejection_is_outdated_by_the_removal_of_a_nodes_last_slice() {
    let incomplete = with(slice("a", numbered([1])), [("/spec/pool/resourceSliceCount", json!(2))]);
    let shared = with(slice("all", numbered([1])), [("/spec/nodeName", Value::Null), ("/spec/allNodes", json!(true))]);
    let all = claim("c", vec![exactly("r", json!({"allocationMode": "All"}))]);
    let (mut cluster, pod) = (Cluster::new([shared, incomplete.clone()], [all]), pod("p", &["c"]));
    let (_, findings) = cluster.search(&pod);
    assert!(cluster.outcome(&pod, 0).starts_with(NO));
    assert!(cluster.devices.is_current(&findings, &cluster.nodes[0]));
    assert!(cluster.devices.apply(DeviceChange::SliceDeleted(decode(&incomplete))).helps(&pod));
    assert!(!cluster.devices.is_current(&findings, &cluster.nodes[0]));
    assert_eq!(cluster.outcome(&pod, 0), "r=d0");
}

#[test]
fn devices_stay_held_from_the_first_write_until_the_watch_shows_them_free() {
    let (mut cluster, p, q) = (contended(), pod("p", &["c"]), pod("q", &["d"]));
    let writes = cluster.reserve(&p, 0);
    let receipt = cluster.server.carry_out(&writes);
    assert!(cluster.devices.release(&p.meta.uid).is_empty());
    assert_eq!(cluster.outcome(&q, 0), NO);
    assert!(!cluster.devices.written(receipt).helps(&q));
    // The watch shows the finalizer's write, in which the claim is unallocated, and then skips to a later version.
    cluster.server.undelivered.truncate(1);
    cluster.deliver();
    assert_eq!(cluster.outcome(&q, 0), NO);
    cluster.server.put(claim_of_one("c"));
    assert!(cluster.deliver()[0].helps(&q));
    assert_eq!(cluster.outcome(&q, 0), "r=d0");
}

#[test]
fn a_claim_has_at_most_256_consumers_counting_those_on_their_way() {
    let mut cluster = allocated((0..255).map(|index| format!("user{index}")));
    cluster.reserve(&pod("last", &["c"]), 0);
    assert_eq!(cluster.outcome(&pod("extra", &["c"]), 0), "resourceclaim in use");
    assert_eq!(cluster.outcome(&pod("user7", &["c"]), 0), "");
    assert!(cluster.devices.release(&"last".into()).helps(&pod("extra", &["c"])));
}

#[test]
fn a_claim_in_the_way_is_deallocated_only_if_no_other_pod_uses_it() {
    let p = pod("p", &["c"]);
    let post_filter = |cluster: &mut Cluster, node: usize| {
        let nodes = vec![cluster.nodes[node].clone()];
        let nodes = std::mem::replace(&mut cluster.nodes, nodes);
        let (prepared, findings) = cluster.search(&p);
        let unavailable = DeviceFit::Rejected("resourceclaim not available on the node".into());
        assert_eq!(findings.fit(&prepared, &nodes[node]), [DeviceFit::Fits, unavailable][node]);
        cluster.nodes = nodes;
        cluster.devices.post_filter(&prepared, Some(&findings), &cluster.nodes)
    };
    let mut reserving = allocated([]);
    reserving.reserve(&pod("q", &["c"]), 0);
    for (mut cluster, node) in [(allocated([]), 0), (allocated(["q".into()]), 1), (reserving, 1)] {
        let outcome = post_filter(&mut cluster, node);
        assert_eq!((outcome.message, outcome.deallocation), ("still not schedulable", None));
    }

    let mut cluster = allocated(["p".into()]);
    let outcome = post_filter(&mut cluster, 1);
    assert_eq!(outcome.message, "deallocation of ResourceClaim completed");
    assert_eq!(cluster.outcome(&p, 0), "resource claim ns/c is in the process of being deallocated");
    assert!(cluster.server.patch("c", &outcome.deallocation.unwrap().patch()));
    assert!(cluster.deliver()[0].helps(&p));
    assert_eq!(cluster.outcome(&p, 0), "r=d0");
}
