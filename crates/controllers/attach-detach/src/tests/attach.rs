use super::*;

fn failure(pod: &str, cause: &str) -> String {
    format!("{pod} FailedAttachVolume AttachVolume.Attach failed for volume \"v\" : {cause}")
}

#[tokio::test(start_paused = true)]
async fn publishes_only_once_attached_and_tells_every_pod() {
    let mut bench = Bench::new().await;
    bench.add_pod("p", "a", "v");
    bench.add_pod("q", "a", "v");
    assert_eq!(bench.serve().await, ["create on a"]);
    assert_eq!(bench.events().await, NOTHING);
    bench.attached("v", "a");
    assert_eq!(bench.serve().await, ["list 1 on a"]);
    assert_eq!(bench.listed("a"), [unique("v")]);
    let success = |pod| format!("{pod} SuccessfulAttachVolume AttachVolume.Attach succeeded for volume \"v\" ");
    assert_eq!(bench.events().await, [success("p"), success("q")]);
    assert_eq!(bench.wait(3600).await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn volumes_that_are_ready_together_share_one_patch() {
    let bench = Bench::new().await;
    let names = ["x", "y", "z"];
    for name in names {
        bench.bind(name, csi(name));
        bench.add_pod(name, "a", name);
    }
    assert_eq!(bench.serve().await, ["create on a"; 3]);
    names.iter().for_each(|name| bench.attached(name, "a"));
    assert_eq!(bench.serve().await, ["list 3 on a"]);
    names.iter().for_each(|name| bench.delete_pod(name));
    assert_eq!(
        bench.serve().await,
        ["read a", "list 0 on a if unchanged", "delete on a", "delete on a", "delete on a"]
    );
    names.iter().for_each(|name| bench.finish_detach(name, "a"));
    assert_eq!(bench.serve().await, NOTHING);
    assert!(IS_EMPTY.get());
}

#[tokio::test(start_paused = true)]
async fn waits_for_the_node_to_be_managed() {
    let bench = Bench::new().await;
    bench.node("a", managed(false));
    bench.add_pod("p", "a", "v");
    bench.add_pod("q", "missing", "v");
    assert_eq!(bench.serve().await, NOTHING);
    bench.node("a", managed(true));
    assert_eq!(bench.serve().await, ["create on a"]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_create_is_reported_and_backs_off_to_two_minutes() {
    let mut bench = Bench::new().await;
    (0..10).for_each(|_| bench.fail("create on a", REFUSED));
    bench.add_pod("p", "a", "v");
    assert_eq!(bench.events().await, [failure("p", "no")]);
    assert_eq!(bench.wait(1).await, ["create on a"; 2]);
    for seconds in [1, 2, 4, 8, 16, 32, 64, 122, 122] {
        assert_eq!(bench.wait(seconds).await, ["create on a"], "{seconds}");
    }
    assert_eq!(bench.cluster.list(ATTACHMENTS).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_driver_that_fails_or_never_answers_is_reported() {
    let mut bench = Bench::new().await;
    bench.add_pod("p", "a", "v");
    bench.serve().await;
    bench.wait(119).await;
    assert_eq!(bench.events().await, NOTHING);
    assert_eq!(bench.wait(1).await, NOTHING);
    let timeout = "timed out waiting for external-attacher of d.test CSI driver to attach volume v";
    assert_eq!(bench.events().await, [failure("p", timeout)]);
    bench.driver_fails("a", "attachError", "quota");
    assert_eq!(bench.events().await, [failure("p", "quota")]);
    bench.driver("v", "a", json!({"attachmentMetadata": {"any": "change"}}));
    assert_eq!(bench.events().await, NOTHING);
    bench.attached("v", "a");
    assert_eq!(bench.serve().await, ["list 1 on a"]);
}

#[tokio::test(start_paused = true)]
async fn names_who_holds_a_single_node_volume_once() {
    let cases: [(&[&str], &str); 4] = [
        (&[], "exclusively attached to one node and can't be attached to another"),
        (&["y", "x"], "used by pod(s) x, y"),
        (&["other/x"], "used by 1 pod(s) in different namespaces"),
        (&["x", "other/x", "other/y"], "used by pod(s) x and 2 pod(s) in different namespaces"),
    ];
    for (holders, detail) in cases {
        let mut bench = Bench::new().await.mounted().await;
        bench.bind("other/twin", csi("v"));
        bench.delete_pod("p");
        holders.iter().for_each(|it| bench.add_pod(it, "a", if it.contains('/') { "twin" } else { "v" }));
        bench.serve().await;
        bench.add_pod("q", "b", "v");
        assert_eq!(bench.serve().await, NOTHING);
        let events = bench.events().await;
        let message = format!("Multi-Attach error for volume \"v\" Volume is already {detail}");
        assert_eq!(events, [format!("q FailedAttachVolume {message}")]);
        bench.in_use("b", &[&unique("v")]);
        assert_eq!(bench.events().await, NOTHING);
    }
}

#[tokio::test(start_paused = true)]
async fn shared_volumes_attach_everywhere() {
    for mode in ["ReadWriteMany", "ReadOnlyMany"] {
        let bench = Bench::new().await;
        bind(&bench.cluster, "shared", mode, csi("shared"));
        bench.add_pod("p", "a", "shared");
        bench.add_pod("q", "b", "shared");
        assert_eq!(bench.serve().await, ["create on a", "create on b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_create_whose_reply_is_lost_blocks_other_nodes_until_it_can_no_longer_land() {
    for lands in [false, true] {
        let bench = Bench::new().await;
        bench.fail("create on a", Fate::Lost(lands.then_some(Duration::from_secs(49))));
        bench.add_pod("p", "a", "v");
        assert_eq!(bench.serve().await, ["create on a"]);
        bench.delete_pod("p");
        bench.add_pod("q", "b", "v");
        assert_eq!(bench.wait(48).await, NOTHING);
        assert_eq!(bench.wait(1).await, if lands { &["read a", "delete on a"][..] } else { &[] });
        assert_eq!(bench.wait(1).await, ["get", "create on b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn repairs_status_that_someone_else_changed() {
    let mut bench = Bench::new().await.mounted().await;
    bench.list("a", &[]);
    assert_eq!(bench.serve().await, ["who wrote a", "list 1 on a"]);
    bench.list("b", &[&unique("ghost")]);
    assert_eq!(bench.serve().await, ["who wrote b", "list 0 on b"]);
    assert_eq!(bench.events().await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_recreated_node_gets_its_list_back() {
    let bench = Bench::new().await.mounted().await;
    bench.delete_node("a");
    assert_eq!(bench.wait(60).await, NOTHING);
    register(&bench.cluster, "a");
    assert_eq!(bench.serve().await, ["list 1 on a"]);
}

#[tokio::test(start_paused = true)]
async fn an_attachment_that_vanishes_is_withdrawn_and_made_again_unless_verifying_is_off() {
    for (is_off, expected) in [(false, &["create on a", "list 0 on a"][..]), (true, &[])] {
        let options = Options { disable_attach_detach_reconcile_sync: is_off, ..Options::default() };
        let bench = Bench::with(options).await.mounted().await;
        bench.add_pod("q", "b", "v");
        bench.serve().await;
        bench.finish_detach("v", "a");
        bench.delete(&Bench::attachment("v", "a"));
        assert_eq!(bench.serve().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn iscsi_needs_only_the_status_and_is_still_kept_to_one_node() {
    let bench = Bench::new().await;
    bench.bind("san", iscsi());
    bench.add_pod("p", "a", "san");
    bench.add_pod("q", "b", "san");
    assert_eq!(bench.serve().await, ["list 1 on a"]);
    bench.delete_pod("p");
    assert_eq!(bench.serve().await, ["read a", "list 0 on a if unchanged", "list 1 on b"]);
}

#[tokio::test(start_paused = true)]
async fn an_attachment_whose_name_is_taken_on_another_node_is_reported_and_left_alone() {
    let (mut bench, name) = (Bench::new().await, attachment_name(&unique("v"), "a"));
    bench.node("b", managed(false));
    bench.add_attachment(&name, "b", "someone");
    bench.add_pod("p", "a", "v");
    assert_eq!(bench.wait(1).await, ["create on a", "get", "create on a"]);
    assert_eq!(bench.events().await, [failure("p", &format!("attachment {name} belongs to node b"))]);
    bench.delete_pod("p");
    assert_eq!(bench.wait(3600).await, ["get"]);
}

#[tokio::test(start_paused = true)]
async fn two_volumes_that_hash_alike_do_not_share_an_attachment() {
    let bench = Bench::new().await.mounted().await;
    bench.bind("alike", json!({"csi": {"volumeHandle": "vd.", "driver": "test"}}));
    bench.add_pod("q", "a", "alike");
    bench.serve().await;
    bench.unmount("a");
    bench.delete_pod("p");
    assert_eq!(bench.serve().await, DETACH_FROM_A);
}

#[tokio::test(start_paused = true)]
async fn creates_that_hang_for_a_driver_or_a_node_delay_nothing_else() {
    for (nodes, driver) in [(100, "other.test"), (1, "d.test")] {
        let bench = Bench::new().await.requested().await;
        bench.bind("w", json!({"csi": {"driver": driver, "volumeHandle": "w"}}));
        for index in 0..100 {
            let (name, node) = (format!("hung-{index}"), format!("hung-{}", index % nodes));
            if index < nodes {
                register(&bench.cluster, &node);
            }
            bench.fail(format!("create on {node}").leak(), Fate::Takes(Duration::from_secs(20)));
            bench.bind(&name, csi(&name));
            bench.add_pod(&name, &node, &name);
        }
        assert!(bench.wait(2).await.len() < 100);
        bench.add_pod("q", "b", "w");
        assert_eq!(bench.serve().await, ["create on b"]);
        bench.attached("v", "a");
        assert_eq!(bench.serve().await, ["list 1 on a"]);
        bench.delete_pod("p");
        assert_eq!(bench.serve().await, DETACH_FROM_A);
    }
}
