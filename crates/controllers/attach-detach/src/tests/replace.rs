//! Attachments that a pod wants and that lead nowhere.

use super::*;

impl Bench {
    fn fail_attach(&self, node: &str) {
        self.driver_fails(node, "attachError", "no free port");
    }

    /// Checks that `node` gives way after exactly `seconds`, and returns what follows its detach.
    async fn gives_way_after(&self, seconds: u64, node: &str) -> Vec<String> {
        self.driver("v", node, json!({}));
        assert_eq!(self.wait(seconds - 1).await, NOTHING);
        assert_eq!(self.wait(1).await, [format!("delete on {node}")]);
        assert_eq!(self.wait(3600).await, NOTHING, "the driver may have attached the disk all the same");
        self.finish_detach("v", node);
        self.serve().await
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_attach_gives_way_only_once_another_node_waits() {
    let bench = Bench::new().await.requested().await;
    bench.fail_attach("a");
    assert_eq!(bench.wait(3600).await, NOTHING);
    bench.add_pod("q", "b", "v");
    assert_eq!(bench.serve().await, ["delete on a"]);
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve().await, ["create on b"]);
    bench.attached("v", "b");
    assert_eq!(bench.wait(3600).await, ["list 1 on b"]);
}

#[tokio::test(start_paused = true)]
async fn every_node_has_a_turn_and_turns_grow_longer() {
    let bench = Bench::new().await.requested().await;
    register(&bench.cluster, "c");
    bench.add_pod("q", "b", "v");
    bench.add_pod("r", "c", "v");
    assert_eq!(bench.gives_way_after(120, "a").await, ["create on b"]);
    for (seconds, node, next) in [(30, "b", "c"), (30, "c", "a"), (60, "a", "b")] {
        bench.fail_attach(node);
        assert_eq!(bench.gives_way_after(seconds, node).await, [format!("create on {next}")]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_gave_way_tries_again_if_the_other_no_longer_waits() {
    let bench = Bench::new().await.requested().await;
    bench.driver("v", "a", json!({}));
    bench.add_pod("q", "b", "v");
    assert_eq!(bench.wait(120).await, ["delete on a"]);
    bench.delete_pod("q");
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve().await, ["create on a"]);
}

#[tokio::test(start_paused = true)]
async fn a_volume_that_may_still_be_mounted_never_gives_way() {
    let bench = Bench::new().await.mounted().await;
    bench.add_pod("q", "b", "v");
    bench.driver("v", "a", json!({"attached": false}));
    bench.fail_attach("a");
    assert_eq!(bench.wait(7200).await, ["list 0 on a"]);
}

/// kubernetes/kubernetes#141541
#[tokio::test(start_paused = true)]
async fn an_attachment_of_a_deleted_volume_is_replaced_unless_it_is_attached() {
    for attached in [false, true] {
        let bench = Bench::new().await.requested().await;
        bench.bind("new", csi("v"));
        bench.add_pod("q", "a", "new");
        bench.delete(&format!("{VOLUMES}/v"));
        bench.driver("v", "a", json!({"attached": attached}));
        bench.fail_attach("a");
        if attached {
            assert_eq!(bench.wait(3600).await, ["list 1 on a"]);
            continue;
        }
        assert_eq!(bench.serve().await, ["delete on a"]);
        bench.finish_detach("v", "a");
        assert_eq!(bench.wait(1).await, ["create on a"]);
        assert_eq!(bench.cluster.list(ATTACHMENTS)[0]["spec"]["source"]["persistentVolumeName"], "new");
        bench.fail_attach("a");
        assert_eq!(bench.wait(3600).await, NOTHING);
    }
}
