use super::*;

#[tokio::test(start_paused = true)]
async fn moves_a_volume_only_after_the_unmount_and_the_detach() {
    let bench = Bench::new().await.mounted().await;
    bench.delete_pod("p");
    bench.add_pod("q", "b", "v");
    assert_eq!(bench.wait(7200).await, NOTHING, "a ready node holds it for ever");
    bench.unmount("a");
    assert_eq!(bench.serve().await, DETACH_FROM_A);
    bench.driver_fails("a", "detachError", "busy");
    assert_eq!(bench.wait(3600).await, NOTHING);
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve().await, ["create on b"]);
}

#[tokio::test(start_paused = true)]
async fn the_live_node_overrules_a_watch_that_is_behind() {
    let bench = Bench::new().await.mounted().await;
    bench.unmount("a");
    bench.serve().await;
    bench.network.lag("nodes", None);
    bench.in_use("a", &[&unique("v")]);
    bench.delete_pod("p");
    assert_eq!(bench.wait(200).await, ["read a"; 9], "with backoff");
    assert_eq!(bench.listed("a"), [unique("v")]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_changes_after_the_read_is_read_again() {
    let bench = Bench::new().await.mounted().await;
    bench.fail("list 0 on a if unchanged", Fate::Takes(Duration::from_millis(100)));
    bench.unmount("a");
    bench.delete_pod("p");
    assert_eq!(bench.serve().await, DETACH_FROM_A[..2]);
    bench.node("a", json!({"metadata": {"labels": {"any": "change"}}}));
    assert_eq!(bench.wait(1).await, DETACH_FROM_A);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_cannot_be_read_is_not_taken_for_gone() {
    let bench = Bench::new().await.mounted().await;
    bench.unmount("a");
    bench.delete_pod("p");
    bench.fail("read a", REFUSED);
    assert_eq!(bench.serve().await, ["read a"]);
    assert_eq!(bench.wait(1).await, DETACH_FROM_A);
}

#[tokio::test(start_paused = true)]
async fn forces_after_six_minutes_on_a_node_that_is_not_ready_or_gone() {
    let bench = Bench::new().await.mounted().await;
    bench.status("a", ready(false));
    assert_eq!(bench.wait(3600).await, NOTHING, "a wanted volume stays");
    bench.delete_pod("p");
    assert_eq!(bench.wait(359).await, NOTHING);
    assert_eq!(bench.wait(1).await, DETACH_FROM_A);

    let bench = Bench::new().await.mounted().await;
    bench.delete_node("a");
    assert_eq!(bench.wait(359).await, NOTHING);
    assert_eq!(bench.wait(1).await, ["read a", "delete on a"]);
}

#[tokio::test(start_paused = true)]
async fn the_six_minutes_start_again_after_a_pod_returns_or_a_restart() {
    for restarts in [true, false] {
        let mut bench = Bench::new().await.mounted().await;
        bench.status("a", ready(false));
        bench.delete_pod("p");
        bench.wait(300).await;
        if restarts {
            bench.restart().await;
        } else {
            bench.add_pod("p", "a", "v");
            bench.delete_pod("p");
        }
        assert_eq!(bench.wait(359).await, NOTHING);
        assert_eq!(bench.wait(1).await, DETACH_FROM_A);
    }
}

#[tokio::test(start_paused = true)]
async fn the_taint_forces_at_once_even_when_the_timeout_is_off() {
    let bench = Bench::without_force().await.mounted().await;
    bench.status("a", ready(false));
    bench.delete_pod("p");
    assert_eq!(bench.wait(7200).await, NOTHING);
    bench.add_pod("p", "a", "v");
    bench.node("a", out_of_service(true));
    assert_eq!(bench.serve().await, NOTHING, "a wanted volume stays");
    bench.delete_pod("p");
    assert_eq!(bench.serve().await, DETACH_FROM_A);
}

#[tokio::test(start_paused = true)]
async fn gives_up_on_a_dead_node_once_the_driver_has_failed_to_detach() {
    for silent in [false, true] {
        let bench = Bench::new().await.mounted().await;
        bench.node("a", out_of_service(true));
        bench.delete_pod("p");
        bench.add_pod("q", "b", "v");
        assert_eq!(bench.serve().await, DETACH_FROM_A);
        assert_eq!(bench.wait(119).await, NOTHING);
        if !silent {
            bench.driver_fails("a", "detachError", "no such instance");
        }
        assert_eq!(bench.wait(silent.into()).await, ["create on b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn does_not_give_up_on_a_node_that_is_dead_only_in_the_watch() {
    let bench = Bench::new().await.mounted().await;
    bench.unmount("a");
    bench.delete_pod("p");
    bench.add_pod("q", "b", "v");
    assert_eq!(bench.serve().await, DETACH_FROM_A);
    bench.node("a", out_of_service(true));
    bench.serve().await;
    bench.network.lag("nodes", None);
    bench.node("a", out_of_service(false));
    bench.driver_fails("a", "detachError", "busy");
    assert_eq!(bench.wait(1).await, ["read a"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_delete_whose_reply_is_lost_is_finished_before_the_volume_is_attached_again() {
    let bench = Bench::new().await.mounted().await;
    bench.unmount("a");
    bench.delete_pod("p");
    bench.fail("delete on a", LOST);
    assert_eq!(bench.serve().await, DETACH_FROM_A);
    bench.add_pod("p", "a", "v");
    assert_eq!(bench.wait(1).await, ["delete on a"]);
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve().await, ["create on a"]);
}

#[tokio::test(start_paused = true)]
async fn a_forced_delete_whose_reply_is_lost_is_not_repeated_once_a_pod_is_back() {
    let bench = Bench::new().await.mounted().await;
    bench.node("a", out_of_service(true));
    bench.delete_pod("p");
    bench.fail("delete on a", LOST);
    assert_eq!(bench.serve().await, DETACH_FROM_A);
    bench.add_pod("p", "a", "v");
    assert_eq!(bench.wait(49).await, NOTHING);
    assert_eq!(bench.wait(1).await, ["get", "list 1 on a"]);
}

#[tokio::test(start_paused = true)]
async fn a_withdrawal_whose_reply_is_lost_delays_no_other_detach() {
    let bench = Bench::new().await.mounted().await;
    bench.bind("w", csi("w"));
    bench.add_pod("q", "a", "w");
    bench.serve().await;
    bench.attached("w", "a");
    bench.serve().await;
    bench.delete_pod("q");
    bench.fail("list 1 on a if unchanged", LOST);
    assert_eq!(bench.serve().await, ["read a", "list 1 on a if unchanged"]);
    bench.unmount("a");
    bench.delete_pod("p");
    let requests = bench.wait(2).await;
    assert_eq!(requests.iter().filter(|it| *it == "delete on a").count(), 2, "{requests:?}");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_gone_is_judged_only_once_the_watch_has_shown_its_last_state() {
    let bench = Bench::new().await.mounted().await;
    bench.unmount("a");
    bench.serve().await;
    bench.network.lag("nodes", None);
    bench.in_use("a", &[&unique("v")]);
    bench.delete_node("a");
    bench.delete_pod("p");
    assert_eq!(bench.serve().await, ["read a"]);
    bench.network.lag("nodes", Some(Duration::ZERO));
    assert_eq!(bench.wait(359).await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_listing_whose_reply_is_lost_delays_the_detach_until_it_can_no_longer_land() {
    let bench = Bench::new().await;
    bench.add_pod("p", "a", "v");
    bench.serve().await;
    bench.attached("v", "a");
    bench.fail("list 1 on a", LOST);
    assert_eq!(bench.serve().await, ["list 1 on a"]);
    bench.delete_pod("p");
    assert_eq!(bench.wait(49).await, ["list 1 on a"]);
    assert_eq!(bench.wait(1).await, DETACH_FROM_A);
}

/// kubernetes/kubernetes#111000
#[tokio::test(start_paused = true)]
async fn a_pod_that_returns_after_a_failed_withdrawal_finds_its_volume_listed() {
    for lands in [false, true] {
        let bench = Bench::new().await.mounted().await;
        bench.fail("list 0 on a if unchanged", Fate::Lost(lands.then_some(Duration::from_secs(1))));
        bench.unmount("a");
        bench.delete_pod("p");
        assert_eq!(bench.serve().await, DETACH_FROM_A[..2]);
        bench.add_pod("p", "a", "v");
        assert_eq!(bench.wait(5).await.len(), usize::from(lands));
        assert_eq!(bench.listed("a"), [unique("v")]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_returns_during_the_withdrawal_stops_the_detach() {
    let bench = Bench::new().await.mounted().await;
    bench.unmount("a");
    bench.delete_pod("p");
    bench.fail("list 0 on a if unchanged", Fate::Takes(Duration::from_millis(100)));
    assert_eq!(bench.serve().await, DETACH_FROM_A[..2]);
    bench.add_pod("p", "a", "v");
    assert_eq!(bench.wait(1).await, ["list 1 on a"]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_delete_is_retried_ever_more_slowly() {
    let bench = Bench::new().await.mounted().await;
    (0..100).for_each(|_| bench.fail("delete on a", REFUSED));
    bench.unmount("a");
    bench.delete_pod("p");
    let deletes = bench.wait(600).await.iter().filter(|it| *it == "delete on a").count();
    assert!((6..14).contains(&deletes), "{deletes}");
}
