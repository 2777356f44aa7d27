//! A Node that is deleted, and that its kubelet registers again while a disk is still mounted.

use super::*;

fn deleted(force_detach: bool) -> Bench {
    let mut bench = Bench::mounted(Policy { force_detach, ..DEFAULTS });
    bench.delete_node("a");
    bench.delete_pod("p");
    assert_eq!(bench.serve(), NOTHING);
    bench
}

fn registered_again() -> Bench {
    let mut bench = deleted(false);
    bench.add_node("a");
    assert_eq!(bench.serve(), ["list 1 on a"]);
    bench
}

#[test]
fn the_disk_stays_until_the_new_node_has_been_ready_for_two_minutes() {
    let mut bench = registered_again();
    assert_eq!(bench.wait(119), NOTHING);
    bench.node("a", |node| node.ready = false);
    assert_eq!(bench.wait(86_400), NOTHING);
    bench.node("a", |node| node.ready = true);
    assert_eq!(bench.wait(119), NOTHING);
    assert_eq!(bench.wait(1), DETACH_FROM_A);
}

#[test]
fn a_new_node_that_has_reported_the_disk_is_believed() {
    for seconds in [1, 86_400] {
        let mut bench = registered_again();
        bench.node("a", |node| node.volumes_in_use = vec![unique("v")]);
        assert_eq!(bench.wait(seconds), NOTHING);
        bench.unmount("a");
        assert_eq!(bench.serve(), DETACH_FROM_A);
    }
}

#[test]
fn the_taint_ends_the_wait() {
    let mut bench = registered_again();
    bench.take_out_of_service("a");
    assert_eq!(bench.serve(), DETACH_FROM_A);
}

#[test]
fn each_registration_begins_the_wait_again_even_if_no_deletion_is_seen() {
    let mut bench = registered_again();
    assert_eq!(bench.wait(119), NOTHING);
    bench.add_node("a");
    assert_eq!(bench.wait(119), ["list 1 on a"]);
    assert_eq!(bench.wait(1), DETACH_FROM_A);
}

#[test]
fn a_new_node_that_only_a_live_read_has_shown_releases_nothing() {
    let mut bench = deleted(true);
    let node = Node { meta: bench.meta("a"), name: "a".into(), ready: true, attach_managed: true, ..Node::default() };
    bench.nodes.insert("a".into(), node);
    assert_eq!(bench.wait(360), ["read a"]);
}

#[test]
fn an_iscsi_volume_keeps_other_nodes_waiting_as_long() {
    let mut bench = Bench::new();
    bench.bind(bound("san", "ReadWriteOnce", iscsi()));
    bench.add_pod("p", "a", "san");
    bench.serve();
    let listed = bench.listed("a");
    bench.node("a", |node| node.volumes_in_use = listed);
    bench.delete_node("a");
    bench.delete_pod("p");
    bench.add_pod("q", "b", "san");
    bench.add_node("a");
    assert_eq!(bench.wait(119), ["list 1 on a"]);
    assert_eq!(bench.wait(1), ["read a", "list 0 on a if unchanged", "list 1 on b"]);
}
