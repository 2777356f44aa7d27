//! What counts as one try at attaching or detaching.

use super::*;
use crate::protocol::Remark;

impl Bench {
    fn attempts(&mut self) -> Vec<String> {
        self.plan();
        let describe = |remark| {
            let Remark::Attempted { operation, migrated, succeeded, time, .. } = remark else { return None };
            let (outcome, origin) =
                (if succeeded { "took" } else { "failed in" }, if migrated { ", migrated" } else { "" });
            Some(format!("{operation:?} {outcome} {time:?}{origin}"))
        };
        self.state.take_remarks().into_iter().filter_map(describe).collect()
    }
}

#[test]
fn each_failure_to_attach_ends_one_try() {
    let mut bench = Bench::new();
    bench.add_pod("p", "a", "v");
    bench.fail("create on a", Failure::Refused);
    assert_eq!(bench.wait(1), ["create on a"]);
    bench.wait(120);
    bench.wait(7);
    bench.driver("v", "a", |it| it.attach_error = Some("quota".into()));
    bench.wait(3);
    bench.driver("v", "a", |it| it.attached = true);
    let expected = ["Attach failed in 0ns", "Attach failed in 120s", "Attach failed in 7s", "Attach took 3s"];
    assert_eq!(bench.attempts(), expected);
}

#[test]
fn a_stuck_detach_goes_on_failing_and_waiting_for_it_is_no_try() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.attempts();
    bench.delete_pod("p");
    bench.add_pod("q", "b", "v");
    bench.wait(1000);
    bench.unmount("a");
    assert_eq!(bench.serve(), DETACH_FROM_A);
    bench.wait(5);
    bench.driver("v", "a", |it| it.detach_error = Some("busy".into()));
    bench.wait(120);
    bench.wait(2);
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve(), ["create on b"]);
    bench.wait(4);
    bench.driver("v", "b", |it| it.attached = true);
    assert_eq!(bench.attempts(), ["Detach failed in 5s", "Detach failed in 120s", "Detach took 2s", "Attach took 4s"]);
}

#[test]
fn an_in_tree_volume_counts_as_migrated() {
    let mut bench = Bench::new();
    bench.bind(bound("old", "ReadWriteOnce", json!({"awsElasticBlockStore": {"volumeID": "vol-1"}})));
    bench.add_pod("p", "a", "old");
    bench.fail("create on a", Failure::Refused);
    assert_eq!(bench.attempts(), ["Attach failed in 0ns, migrated"]);
}
