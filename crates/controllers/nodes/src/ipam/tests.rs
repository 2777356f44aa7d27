//! The allocator on the simulated cluster.

use serde_json::Value;
use tokio::task::JoinSet;

use super::*;
use crate::fixtures::*;

fn start(context: &Context, flags: &str) -> JoinSet<anyhow::Result<()>> {
    JoinSet::from_iter([options::<Options>(flags).start(context, "kube-system").unwrap()])
}

fn add(rig: &Rig, name: &str, ranges: &[&str]) {
    let _ = rig.cluster.create(NODES, json!({"metadata": {"name": name}, "spec": {"podCIDRs": ranges}}));
}

fn given(rig: &Rig, name: &str) -> Value {
    rig.node(name)["spec"]["podCIDRs"].clone()
}

#[test]
fn contradictory_flags_are_refused_by_name() {
    for (flags, named) in [
        ("", "needs --cluster-cidr"),
        ("--cluster-cidr=10.0.0.0", "--cluster-cidr: \"10.0.0.0\" is not"),
        ("--cluster-cidr=10.0.0.0/16,10.1.0.0/16", "--cluster-cidr has more than one"),
        ("--cluster-cidr=10.0.0.0/25", "--node-cidr-mask-size-ipv4 is 24"),
        ("--cluster-cidr=fd00::/32", "--node-cidr-mask-size-ipv6 is 64"),
        ("--cluster-cidr=10.0.0.0/16 --node-cidr-mask-size=33", "--node-cidr-mask-size is 33"),
        ("--cluster-cidr=10.0.0.0/16 --node-cidr-mask-size-ipv6=64", "--node-cidr-mask-size-ipv6 is set"),
        ("--cluster-cidr=10.0.0.0/16,fd00::/56 --node-cidr-mask-size=24", "--node-cidr-mask-size cannot"),
        ("--cluster-cidr=10.0.0.0/16 --node-cidr-mask-size=24 --node-cidr-mask-size-ipv4=24", "with --node-cidr"),
        ("--cluster-cidr=10.0.0.0/16 --service-cluster-ip-range=x", "--service-cluster-ip-range: \"x\""),
        ("--cluster-cidr=10.0.0.0/16 --service-cluster-ip-range=10.0.0.0/8", "--service-cluster-ip-range leaves"),
        ("--cluster-cidr=10.0.0.0/16 --cidr-allocator-type=CloudAllocator", "--cidr-allocator-type"),
    ] {
        let error = options::<Options>(&format!("--allocate-node-cidrs {flags}")).check().unwrap_err().to_string();
        assert!(error.contains(named), "{flags}: {error}");
        options::<Options>(flags).check().unwrap();
    }
    options::<Options>("--allocate-node-cidrs=true --cluster-cidr=0.0.0.0/0 --node-cidr-mask-size=32").check().unwrap();
}

#[tokio::test(start_paused = true)]
async fn ranges_avoid_services_and_other_nodes_and_a_freed_one_goes_to_who_waits() {
    let rig = Rig::new();
    add(&rig, "wide", &["fd00::/63", "10.0.2.0/23"]);
    add(&rig, "half", &["10.0.4.0/25"]);
    add(&rig, "other-half", &["10.0.4.128/25"]);
    ["a", "b", "c"].into_iter().for_each(|name| add(&rig, name, &[]));
    let _running = start(&rig.context(), "--cluster-cidr=fd00::/56,10.0.0.7/21 --service-cluster-ip-range=10.0.6.0/23");
    pass(5).await;
    rig.delete_node("wide");
    ["d", "e", "f"].into_iter().for_each(|name| add(&rig, name, &[]));
    pass(5).await;
    assert_eq!(given(&rig, "a"), json!(["fd00:0:0:2::/64", "10.0.0.0/24"]));
    assert_eq!(rig.node("c")["spec"]["podCIDR"], "fd00:0:0:4::/64");
    assert_eq!(given(&rig, "c")[1], "10.0.5.0/24");
    rig.delete_node("half");
    pass(5).await;
    assert_eq!((given(&rig, "f"), rig.events("CIDRNotAvailable").len()), (json!([]), 1));
    rig.delete_node("other-half");
    pass(5).await;
    assert_eq!(given(&rig, "f")[1], "10.0.4.0/24");
}

#[tokio::test(start_paused = true)]
async fn a_range_outside_the_cluster_is_reported_and_stops_nothing() {
    let rig = Rig::new();
    for (name, range) in [("outside", "192.168.0.0/24"), ("bad", "x"), ("one", "10.0.0.0/24"), ("two", "10.0.0.0/24")] {
        add(&rig, name, &[range]);
    }
    add(&rig, "new", &[]);
    let _running = start(&rig.context(), "--cluster-cidr=10.0.0.0/16");
    pass(5).await;
    assert_eq!(given(&rig, "new"), json!(["10.0.1.0/24"]));
    let events = rig.events("InvalidPodCIDR");
    assert!(
        events.len() == 4 && events.contains(&"podCIDR 192.168.0.0/24 is outside --cluster-cidr".into()),
        "{events:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn it_stands_aside_once_the_stock_allocator_writes() {
    let rig = Rig::new();
    rig.cut(Some(("nodes/a?", simulator::Interception::Refuse(403, "Forbidden"))));
    add(&rig, "a", &[]);
    let _running = start(&rig.context(), "--cluster-cidr=10.0.0.0/16");
    pass(5).await;
    let entry = json!({"manager": "kube-controller-manager", "fieldsV1": {"f:spec": {"f:podCIDRs": {}}}});
    rig.patch_node("a", json!({"metadata": {"managedFields": [entry]}, "spec": {"podCIDRs": ["10.0.9.0/24"]}}));
    rig.cut(None);
    pass(40).await;
    add(&rig, "b", &[]);
    pass(5).await;
    assert_eq!(given(&rig, "b"), json!([]));
}

#[tokio::test(start_paused = true)]
async fn no_range_is_given_twice_despite_lost_replies_and_new_leaders() {
    let flags = "--cluster-cidr=10.0.0.0/21,fd00::/60";
    for seed in 0..20 {
        let (rig, mut rng) = (Rig::new(), fastrand::Rng::with_seed(seed));
        let faults = simulator::Faults { lost_replies: 0.4, ..UNRELIABLE };
        let mut _running = start(&rig.faulty_context(faults, seed), flags);
        for _ in 0..120 {
            tokio::time::sleep(Duration::from_millis(rng.u64(..600))).await;
            match (rng.u8(..20), format!("n{}", rng.u8(..14))) {
                (0, _) => _running = start(&rig.faulty_context(faults, rng.u64(..)), flags),
                (1..8, name) => _ = rig.cluster.delete(&format!("{NODES}/{name}"), json!({})),
                (_, name) => add(&rig, &name, &[]),
            }
        }
        pass(120).await;
        let mut held = HashSet::new();
        for change in rig.cluster.history().iter().filter(|change| change.resource == "nodes") {
            let [old, new] = [&change.old, &change.new].map(|node| {
                node.as_ref().and_then(|it| it["spec"]["podCIDRs"].as_array().cloned()).unwrap_or_default()
            });
            assert!(old.is_empty() || new.is_empty() || old == new, "seed {seed}: {old:?} became {new:?}");
            old.iter().for_each(|range| _ = held.remove(range));
            new.into_iter().for_each(|range| assert!(held.insert(range.clone()), "seed {seed}: {range} twice"));
        }
        assert_eq!(held.len(), 2 * rig.cluster.list(NODES).len().min(8), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees_with_a_live_allocator() {
    let rig = Rig::new();
    let _running = [rig.shadow(), rig.context()].map(|context| start(&context, "--cluster-cidr=10.0.0.0/16"));
    pass(5).await;
    add(&rig, "a", &[]);
    pass(200).await;
    assert_shadow_agreed("node-ipam");
}
