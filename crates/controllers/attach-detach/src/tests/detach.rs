use super::*;

#[test]
fn moves_a_volume_only_after_the_unmount_and_the_detach() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.delete_pod("p");
    bench.add_pod("q", "b", "v");
    assert_eq!(bench.wait(86_400), NOTHING, "a ready node holds it for ever");
    assert_eq!(bench.state.next_deadline(), None);
    bench.unmount("a");
    assert_eq!(bench.serve(), DETACH_FROM_A);
    bench.driver("v", "a", |it| it.detach_error = Some("busy".into()));
    assert_eq!(bench.wait(3600), NOTHING);
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve(), ["create on b"]);
}

#[test]
fn the_live_node_overrules_a_watch_that_is_behind() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.unmount("a");
    bench.live("a").volumes_in_use = vec![unique("v")];
    bench.delete_pod("p");
    assert_eq!(bench.serve(), ["read a"]);
    assert_eq!(bench.wait(3600), ["read a"], "however long it has been");
    assert_eq!(bench.listed("a"), [unique("v")]);
}

#[test]
fn a_node_that_changes_after_the_read_is_read_again() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.unmount("a");
    bench.delete_pod("p");
    bench.serve_one();
    bench.fail("list 0 on a if unchanged", Failure::Conflict);
    assert_eq!(bench.serve(), NOTHING);
    assert_eq!(bench.wait(1), DETACH_FROM_A);
}

#[test]
fn a_node_that_cannot_be_read_is_not_taken_for_gone() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.unmount("a");
    bench.delete_pod("p");
    bench.fail("read a", Failure::Lost);
    assert_eq!(bench.serve(), NOTHING);
}

#[test]
fn forces_after_six_minutes_on_a_node_that_is_not_ready_or_gone() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.node("a", |node| node.ready = false);
    assert_eq!(bench.wait(3600), NOTHING, "a wanted volume stays");
    bench.delete_pod("p");
    assert_eq!(bench.wait(359), NOTHING);
    assert_eq!(bench.wait(1), DETACH_FROM_A);

    let mut bench = Bench::mounted(DEFAULTS);
    bench.delete_node("a");
    assert_eq!(bench.wait(359), NOTHING);
    assert_eq!(bench.wait(1), ["read a", "delete on a"]);
}

#[test]
fn the_six_minutes_start_again_after_a_pod_returns_or_a_restart() {
    let interruptions: [fn(&mut Bench); 2] = [Bench::restart, |bench| {
        bench.add_pod("p", "a", "v");
        bench.plan();
        bench.delete_pod("p");
    }];
    for interrupt in interruptions {
        let mut bench = Bench::mounted(DEFAULTS);
        bench.node("a", |node| node.ready = false);
        bench.delete_pod("p");
        bench.wait(300);
        interrupt(&mut bench);
        assert_eq!(bench.wait(359), NOTHING);
        assert_eq!(bench.wait(1), DETACH_FROM_A);
    }
}

#[test]
fn the_taint_forces_at_once_even_when_the_timeout_is_off() {
    let mut bench = Bench::mounted(Policy { force_detach: false, ..DEFAULTS });
    bench.node("a", |node| node.ready = false);
    bench.delete_pod("p");
    assert_eq!(bench.wait(86_400), NOTHING);
    bench.add_pod("p", "a", "v");
    bench.take_out_of_service("a");
    assert_eq!(bench.serve(), NOTHING, "a wanted volume stays");
    bench.delete_pod("p");
    assert_eq!(bench.serve(), DETACH_FROM_A);
}

#[test]
fn gives_up_on_a_dead_node_once_the_driver_has_failed_to_detach() {
    for silent in [false, true] {
        let mut bench = Bench::mounted(DEFAULTS);
        bench.take_out_of_service("a");
        bench.delete_pod("p");
        bench.add_pod("q", "b", "v");
        assert_eq!(bench.serve(), DETACH_FROM_A);
        assert_eq!(bench.wait(119), NOTHING);
        if !silent {
            bench.driver("v", "a", |it| it.detach_error = Some("no such instance".into()));
        }
        assert_eq!(bench.wait(silent.into()), ["create on b"]);
    }
}

#[test]
fn does_not_give_up_on_a_node_that_is_dead_only_in_the_watch() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.unmount("a");
    bench.take_out_of_service("a");
    bench.live("a").taints = Default::default();
    bench.delete_pod("p");
    bench.add_pod("q", "b", "v");
    bench.serve();
    bench.driver("v", "a", |it| it.detach_error = Some("busy".into()));
    let node = bench.live("a").clone();
    bench.take_out_of_service("a");
    *bench.live("a") = node;
    assert_eq!(bench.serve(), ["read a"]);
}

#[test]
fn a_delete_whose_reply_is_lost_is_finished_before_the_volume_is_attached_again() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.unmount("a");
    bench.delete_pod("p");
    bench.serve_one();
    bench.serve_one();
    bench.fail("delete on a", Failure::Lost);
    bench.add_pod("p", "a", "v");
    assert_eq!(bench.wait(1), ["delete on a"]);
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve(), ["create on a"]);
}

#[test]
fn a_forced_delete_whose_reply_is_lost_is_not_repeated_once_a_pod_is_back() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.take_out_of_service("a");
    bench.delete_pod("p");
    bench.serve_one();
    bench.serve_one();
    bench.fail("delete on a", Failure::Lost);
    bench.add_pod("p", "a", "v");
    assert_eq!(bench.wait(9), NOTHING);
    assert_eq!(bench.wait(1), ["get on a", "list 1 on a"]);
}

#[test]
fn a_withdrawal_whose_reply_is_lost_delays_no_other_detach() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.bind(bound("w", "ReadWriteOnce", csi("w")));
    bench.add_pod("q", "a", "w");
    bench.serve();
    bench.driver("w", "a", |it| it.attached = true);
    bench.serve();
    bench.delete_pod("q");
    bench.serve_one();
    bench.fail("list 1 on a if unchanged", Failure::Lost);
    bench.unmount("a");
    bench.delete_pod("p");
    assert_eq!(bench.wait(1), ["read a", "list 0 on a if unchanged", "delete on a", "delete on a"]);
}

#[test]
fn a_node_that_is_gone_is_judged_only_once_the_watch_has_shown_its_last_state() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.unmount("a");
    bench.delete_pod("p");
    let mut last = bench.nodes.remove(&"a".into()).unwrap();
    assert_eq!(bench.serve(), ["read a"]);
    last.volumes_in_use = vec![unique("v")];
    bench.state.changed(Object::Node(last.clone().into()));
    bench.state.removed(Object::Node(last.into()));
    assert_eq!(bench.wait(359), NOTHING);
}

#[test]
fn a_listing_whose_reply_is_lost_delays_the_detach_until_it_can_no_longer_land() {
    let mut bench = Bench::new();
    bench.add_pod("p", "a", "v");
    bench.serve();
    bench.driver("v", "a", |it| it.attached = true);
    bench.fail("list 1 on a", Failure::Lost);
    bench.delete_pod("p");
    assert_eq!(bench.wait(9), ["list 1 on a"]);
    assert_eq!(bench.wait(1), DETACH_FROM_A);
}

/// kubernetes/kubernetes#111000
#[test]
fn a_pod_that_returns_after_a_failed_withdrawal_finds_its_volume_listed() {
    for lands in [false, true] {
        let mut bench = Bench::mounted(DEFAULTS);
        bench.unmount("a");
        bench.delete_pod("p");
        bench.serve_one();
        let withdrawal = bench.fail("list 0 on a if unchanged", Failure::Lost);
        if lands {
            bench.apply(withdrawal);
        }
        bench.add_pod("p", "a", "v");
        assert_eq!(bench.wait(1).len(), usize::from(lands));
        assert_eq!(bench.listed("a"), [unique("v")]);
    }
}

#[test]
fn a_pod_that_returns_during_the_withdrawal_stops_the_detach() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.unmount("a");
    bench.delete_pod("p");
    bench.serve_one();
    bench.plan();
    bench.add_pod("p", "a", "v");
    assert_eq!(bench.serve(), ["list 0 on a if unchanged", "list 1 on a"]);
}
