//! What a search costs where it cannot succeed, and what that does to the nodes where it can.

use std::cell::Cell;
use std::time::Duration;

use features::{Features, NEWEST};
use serde_json::{Value, json};

use super::fixtures::*;
use crate::{DeviceFit, Findings, Prepared, Progress, Search};

fn refused() -> DeviceFit {
    DeviceFit::Rejected("cannot allocate all claims".into())
}

/// Searches with a clock that advances a millisecond each time it is read, which is at every step.
fn findings_within(cluster: &Cluster, steps: u64) -> (Prepared, Findings) {
    let prepared = cluster.devices.prepare(&pod("p", &["c"])).unwrap().unwrap();
    let now = Cell::new(Duration::ZERO);
    let clock = || now.replace(now.get() + Duration::from_millis(1));
    let findings = cluster.devices.search(&prepared, cluster.nodes.clone()).run(Duration::from_millis(steps), &clock);
    (prepared, findings)
}

fn verdicts_within(cluster: &Cluster, steps: u64) -> Vec<DeviceFit> {
    let (prepared, findings) = findings_within(cluster, steps);
    cluster.nodes.iter().map(|node| findings.fit(&prepared, node)).collect()
}

/// A claim for `count` groups of requests. The devices of each group must have the same `n`.
fn matched_groups(count: usize, group: &[Value]) -> Value {
    let names = |index| (0..group.len()).map(move |member| format!("r{index}-{member}"));
    let requests = (0..count).flat_map(|index| names(index).zip(group).map(|(name, it)| exactly(&name, it.clone())));
    let constraint = |index| json!({"requests": Vec::from_iter(names(index)), "matchAttribute": "gpu.test/n"});
    with(claim("c", requests.collect()), [("/spec/devices/constraints", (0..count).map(constraint).collect())])
}

#[test]
fn a_shortage_of_interchangeable_devices_is_found_in_few_steps() {
    let singles = (0..16).map(|index| exactly(&format!("r{index}"), json!({})));
    let requests = singles.chain([exactly("many", json!({"count": 16}))]).collect();
    let cluster = Cluster::new([slice("a", numbered(0..31))], [claim("c", requests)]);
    assert_eq!(verdicts_within(&cluster, 1000)[0], refused());
}

#[test]
fn a_shortage_of_devices_that_all_differ_is_found_in_few_steps() {
    let request = |n| exactly(&format!("r{n}"), json!({"selectors": selecting(&format!("n != {n}"))}));
    let slices = [slice("a", numbered(0..15)), slice("b", numbered(0..16))];
    let cluster = Cluster::new(slices, [claim("c", (0..16).map(request).collect())]);
    assert_eq!(verdicts_within(&cluster, 2000), [refused(), DeviceFit::Fits]);
}

#[test]
fn a_missing_or_mismatched_half_of_one_pair_is_found_in_few_steps() {
    let halves = ["true", "false"].map(|is_nic| {
        json!({"selectors": [{"cel": {"expression": format!("device.attributes['gpu.test'].nic == {is_nic}")}}]})
    });
    let pairs = |node, last: Option<i64>| {
        let mut devices = numbered((0..12).chain(0..11).chain(last));
        devices.iter_mut().enumerate().for_each(|(index, it)| it["attributes"]["nic"] = json!({"bool": index < 12}));
        slice(node, devices)
    };
    for last in [None, Some(99)] {
        let cluster = Cluster::new([pairs("a", last), pairs("b", Some(11))], [matched_groups(12, &halves)]);
        assert_eq!(verdicts_within(&cluster, 2000), [refused(), DeviceFit::Fits], "{last:?}");
    }
}

/// Twelve pairs from eleven triples on `a`: there are devices enough, so only trying shows that it cannot be done.
fn hard_on_a(pairs_on_b: i64) -> Cluster {
    hard_on_a_with(Features::default(), pairs_on_b)
}

fn hard_on_a_with(features: Features, pairs_on_b: i64) -> Cluster {
    let slices =
        [slice("a", numbered((0..33).map(|n| n / 3))), slice("b", numbered((0..2 * pairs_on_b).map(|n| n / 2)))];
    Cluster::of(features, slices, [matched_groups(12, &[json!({"count": 2})])])
}

#[test]
fn a_slow_search_ends_at_the_timeout_of_each_node() {
    let timed_out = DeviceFit::Rejected("timed out trying to allocate devices".into());
    assert_eq!(verdicts_within(&hard_on_a(12), 1000), [timed_out, DeviceFit::Fits]);
}

#[test]
fn newer_releases_retry_a_timeout_unless_another_node_fits() {
    for (pairs_on_b, expected) in [(0, Some("node a: timed out trying to allocate devices")), (12, None)] {
        let cluster = hard_on_a_with(Features::of(NEWEST), pairs_on_b);
        assert_eq!(findings_within(&cluster, 1000).1.error(), expected);
    }
}

/// Takes one step, and interrupts it if it is slow.
fn step(search: &mut Search) -> Progress {
    let steps = Cell::new(0);
    search.step(Duration::ZERO, &|| Duration::ZERO, &|| steps.replace(steps.get() + 1) > 500)
}

#[test]
fn a_node_that_fits_waits_as_little_for_ten_times_as_many_slow_ones() {
    let cluster = hard_on_a(12);
    let prepared = cluster.devices.prepare(&pod("p", &["c"])).unwrap().unwrap();
    let (slow, fitting) = (&cluster.nodes[0], &cluster.nodes[1]);
    for (count, expected) in [(1, 3), (20, 10), (200, 10)] {
        let mut nodes = vec![slow.clone(); count];
        nodes.insert(1, fitting.clone());
        let mut search = cluster.devices.search(&prepared, nodes);
        assert_eq!((1..).find(|_| step(&mut search) == Progress::Finished), Some(expected));
        let findings = search.finish();
        assert_eq!([slow, fitting].map(|node| findings.fit(&prepared, node)), [DeviceFit::Postponed, DeviceFit::Fits]);
        assert!(!cluster.devices.is_current(&findings, slow));
    }
}

#[test]
fn while_no_node_fits_the_slow_ones_get_ever_more_time() {
    let cluster = hard_on_a(0);
    let prepared = cluster.devices.prepare(&pod("p", &["c"])).unwrap().unwrap();
    let mut search = cluster.devices.search(&prepared, cluster.nodes.clone());
    let steps = [(); 6].map(|()| (search.time_limit().as_millis(), step(&mut search) == Progress::Interrupted));
    assert_eq!(steps, [(50, true), (50, false), (50, true), (1000, true), (4000, true), (16_000, true)]);
}
