use super::*;

#[tokio::test(start_paused = true)]
async fn a_restart_changes_nothing_that_is_right() {
    let mut bench = Bench::new().await.mounted().await;
    bench.stop();
    bench.list("a", &[&unique("v")]);
    bench.restart().await;
    assert_eq!((bench.serve().await, bench.events().await), (vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn finishes_an_attach() {
    let mut bench = Bench::new().await;
    bench.add_pod("p", "a", "v");
    bench.serve().await;
    bench.stop();
    bench.attached("v", "a");
    bench.restart().await;
    assert_eq!(bench.serve().await, ["list 1 on a"]);
}

/// kubernetes/kubernetes#94912
#[tokio::test(start_paused = true)]
async fn undoes_an_unpublished_attach_whose_pod_has_moved() {
    let mut bench = Bench::new().await;
    bench.add_pod("p", "a", "v");
    bench.serve().await;
    bench.stop();
    bench.attached("v", "a");
    bench.delete_pod("p");
    bench.add_pod("q", "b", "v");
    bench.restart().await;
    assert_eq!(bench.serve().await, ["read a", "delete on a"]);
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve().await, ["create on b"]);
}

/// kubernetes/kubernetes#120571
#[tokio::test(start_paused = true)]
async fn attaches_anew_once_an_old_detach_completes() {
    let mut bench = Bench::new().await.mounted().await;
    bench.unmount("a");
    bench.delete_pod("p");
    bench.serve().await;
    bench.driver_fails("a", "detachError", "busy");
    bench.restart().await;
    bench.add_pod("q", "a", "v");
    assert_eq!(bench.serve().await, NOTHING);
    let cause = "AttachVolume.Attach failed for volume \"v\" : volume attachment is being deleted";
    assert_eq!(bench.events().await, [format!("q FailedAttachVolume {cause}")]);
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve().await, ["create on a"]);
}

#[tokio::test(start_paused = true)]
async fn a_leftover_without_a_volume_or_a_listing_is_kept_while_in_use() {
    let mut bench = Bench::new().await.mounted().await;
    bench.stop();
    bench.delete_pod("p");
    bench.delete(&format!("{VOLUMES}/v"));
    bench.list("a", &[]);
    bench.restart().await;
    assert_eq!(bench.wait(3600).await, NOTHING);
    bench.in_use("a", &[&unique("another")]);
    assert_eq!(bench.serve().await, ["read a", "delete on a"]);
}

#[tokio::test(start_paused = true)]
async fn a_leftover_blocks_its_disk_under_a_new_volume_name() {
    let mut bench = Bench::new().await.mounted().await;
    bench.stop();
    bench.delete_pod("p");
    bench.delete(&format!("{VOLUMES}/v"));
    bench.bind("restored", csi("v"));
    bench.add_pod("q", "b", "restored");
    bench.list("a", &[]);
    bench.unmount("a");
    bench.restart().await;
    assert_eq!(bench.serve().await, ["read a", "delete on a"]);
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve().await, ["create on b"]);
}

#[tokio::test(start_paused = true)]
async fn a_disk_on_a_missing_node_is_in_use_until_a_detach_is_forced() {
    for force_detach in [true, false] {
        let mut bench = if force_detach { Bench::new().await } else { Bench::without_force().await }.mounted().await;
        bench.stop();
        bench.delete_node("a");
        bench.delete_pod("p");
        bench.add_pod("q", "b", "v");
        bench.restart().await;
        assert_eq!(bench.wait(359).await, NOTHING);
        if !force_detach {
            assert_eq!(bench.wait(7200).await, NOTHING);
            register(&bench.cluster, "a");
            assert_eq!(bench.wait(119).await, NOTHING);
        }
        assert_eq!(bench.wait(1).await, ["read a", "delete on a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_leftover_on_a_missing_node_that_was_never_attached_is_deleted() {
    let mut bench = Bench::new().await;
    bench.add_pod("p", "a", "v");
    bench.serve().await;
    bench.stop();
    bench.delete_node("a");
    bench.restart().await;
    assert_eq!(bench.serve().await, ["read a", "delete on a"]);
}

#[tokio::test(start_paused = true)]
async fn an_iscsi_volume_whose_pod_is_on_a_missing_node_keeps_other_nodes_waiting() {
    let mut bench = Bench::new().await;
    bench.stop();
    bench.bind("san", iscsi());
    bench.add_pod("p", "b", "san");
    bench.add_pod("q", "a", "san");
    bench.delete_node("b");
    bench.restart().await;
    assert_eq!(bench.wait(359).await, NOTHING);
    assert_eq!(bench.wait(1).await, ["read b", "list 1 on a"]);
}

#[tokio::test(start_paused = true)]
async fn attachments_of_others_are_left_alone_and_respected() {
    for (name, is_managed) in [(attachment_name(&unique("v"), "a"), false), ("by-hand".into(), true)] {
        let mut bench = Bench::new().await;
        bench.stop();
        bench.node("a", managed(is_managed));
        bench.add_attachment(&name, "a", "someone");
        bench.add_pod("q", "b", "v");
        bench.restart().await;
        assert_eq!(bench.wait(3600).await, NOTHING);
        bench.cluster.patch(&format!("{ATTACHMENTS}/{name}"), json!({"metadata": {"finalizers": null}})).unwrap();
        bench.delete(&format!("{ATTACHMENTS}/{name}"));
        assert_eq!(bench.serve().await, ["create on b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_attachment_that_was_inherited_is_not_published() {
    let mut bench = Bench::new().await.mounted().await;
    bench.stop();
    bench.add_attachment(&attachment_name(&unique("v"), "b"), "b", "someone");
    bench.attached("v", "b");
    bench.add_pod("q", "b", "v");
    bench.restart().await;
    assert_eq!(bench.serve().await, NOTHING);
    bench.delete_pod("p");
    bench.unmount("a");
    assert_eq!(bench.serve().await, ["read a", "list 0 on a if unchanged", "delete on a", "list 1 on b"]);
}

#[tokio::test(start_paused = true)]
async fn an_entry_of_an_unknown_plugin_stays_while_in_use() {
    let mut bench = Bench::new().await;
    bench.stop();
    bench.list("a", &["acme/flex/disk"]);
    bench.in_use("a", &["acme/flex/disk"]);
    bench.bind("san", iscsi());
    bench.restart().await;
    bench.add_pod("p", "a", "san");
    assert_eq!(bench.serve().await, ["list 2 on a"]);
    let listed = &bench.cluster.get("/api/v1/nodes/a").unwrap()["status"]["volumesAttached"];
    assert_eq!(listed[0], json!({"name": "acme/flex/disk", "devicePath": "/dev/sdb"}));
    bench.unmount("a");
    assert_eq!(bench.serve().await, ["read a", "list 1 on a if unchanged"]);
}

#[tokio::test(start_paused = true)]
async fn an_unlisted_iscsi_volume_that_is_still_in_use_keeps_other_nodes_waiting() {
    let mut bench = Bench::new().await;
    bench.bind("san", iscsi());
    bench.stop();
    ["a", "b"].iter().for_each(|node| bench.in_use(node, &[ISCSI]));
    bench.add_pod("q", "a", "san");
    bench.restart().await;
    assert_eq!(bench.serve().await, NOTHING);
    bench.unmount("b");
    assert_eq!(bench.serve().await, ["read b", "list 1 on a"]);
}
