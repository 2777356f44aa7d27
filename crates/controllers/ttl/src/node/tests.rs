//! The controller on the simulated cluster.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use simulator::{Cluster, Faults};
use tokio::time::sleep;

use super::*;

const NODES: &str = "/api/v1/nodes";

/// A cluster with so many nodes that carry each TTL, and the controller at work on it.
fn running(carried: &[(usize, Option<&str>)], faults: Faults, seed: u64) -> Cluster {
    let cluster = Cluster::new(jiff::Timestamp::UNIX_EPOCH);
    for (index, ttl) in carried.iter().flat_map(|&(count, ttl)| std::iter::repeat_n(ttl, count)).enumerate() {
        add(&cluster, index..index + 1);
        set_ttl(&cluster, index, ttl);
    }
    tokio::spawn(start(&Context::new(cluster.faulty_client(faults, seed))));
    cluster
}

fn add(cluster: &Cluster, nodes: Range<usize>) {
    nodes.for_each(|index| drop(cluster.create(NODES, json!({"metadata": {"name": format!("n-{index}")}}))));
}

fn remove(cluster: &Cluster, nodes: Range<usize>) {
    nodes.for_each(|index| drop(cluster.delete(&format!("{NODES}/n-{index}"), json!({}))));
}

fn set_ttl(cluster: &Cluster, index: usize, ttl: Option<&str>) {
    let _ =
        cluster.patch(&format!("{NODES}/n-{index}"), json!({"metadata": {"annotations": {Node::TTL_ANNOTATION: ttl}}}));
}

/// How many nodes carry each TTL, once the cluster is quiet.
async fn settled(cluster: &Cluster) -> Vec<(i64, usize)> {
    sleep(Duration::from_secs(600)).await;
    let mut counts = BTreeMap::new();
    for node in cluster.list(NODES) {
        let ttl = node["metadata"]["annotations"][Node::TTL_ANNOTATION].as_str().unwrap();
        *counts.entry(ttl.parse().unwrap()).or_default() += 1;
    }
    counts.into_iter().collect()
}

#[tokio::test(start_paused = true)]
async fn tiers_step_up_and_down_at_different_counts() {
    let (cluster, mut count) = (running(&[], Faults::default(), 0), 0);
    let up = [(100, 0), (101, 15), (500, 15), (501, 30), (1000, 30), (1001, 60), (2000, 60), (2001, 300)];
    let down = [(1800, 300), (1799, 60), (900, 60), (899, 30), (450, 30), (449, 15), (90, 15), (89, 0)];
    for (nodes, seconds) in up.into_iter().chain(down) {
        add(&cluster, count..nodes);
        remove(&cluster, nodes..count);
        count = nodes;
        assert_eq!(settled(&cluster).await, [(seconds, nodes)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_keeps_the_tier_that_the_count_allows() {
    for (carried, expected, writes) in [
        (&[(95, Some("15"))][..], (15, 95), 0),
        (&[(60, Some("15")), (35, Some("0"))], (15, 95), 35),
        (&[(95, None)], (0, 95), 95),
        (&[(89, Some("15"))], (0, 89), 89),
    ] {
        let cluster = running(carried, Faults::default(), 0);
        let before = cluster.history().len();
        assert_eq!((settled(&cluster).await, cluster.history().len() - before), (vec![expected], writes));
    }
}

#[tokio::test(start_paused = true)]
async fn a_controller_in_the_other_tier_has_the_last_word_until_the_count_leaves_the_overlap() {
    let cluster = running(&[(100, Some("15"))], Faults::default(), 0);
    settled(&cluster).await;
    (0..40).for_each(|index| set_ttl(&cluster, index, Some("0")));
    set_ttl(&cluster, 40, Some("30"));
    assert_eq!(settled(&cluster).await, [(0, 40), (15, 60)]);
    add(&cluster, 100..101);
    assert_eq!(settled(&cluster).await, [(15, 101)]);
}

#[tokio::test(start_paused = true)]
async fn every_node_ends_with_a_tier_that_fits_whatever_the_history() {
    let (watch_lag, latency) = (Duration::from_secs(2), Duration::from_millis(100));
    for seed in 0..10 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let cluster =
            running(&[(95, None)], Faults { watch_lag, latency, failed_writes: 0.1, lost_replies: 0.1 }, seed);
        for _ in 0..600 {
            sleep(Duration::from_millis(rng.u64(..50))).await;
            match (rng.u8(..3), rng.usize(..190)) {
                (0, index) => add(&cluster, index..index + 1),
                (1, index) => remove(&cluster, index..index + 1),
                (_, index) => set_ttl(&cluster, index, rng.choice([None, Some("0"), Some("15"), Some("x")]).unwrap()),
            }
        }
        let (carried, count) = (settled(&cluster).await, cluster.list(NODES).len());
        let fits =
            |(ttl, _): &(i64, usize)| TIERS.iter().any(|(seconds, counts)| seconds == ttl && counts.contains(&count));
        assert!(carried.iter().all(fits), "seed {seed}: {carried:?}");
    }
}
