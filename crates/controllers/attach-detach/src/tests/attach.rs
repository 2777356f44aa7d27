use super::*;

fn failure(pod: &str, cause: &str) -> String {
    format!("{pod} FailedAttachVolume: AttachVolume.Attach failed for volume \"v\" : {cause}")
}

#[test]
fn publishes_only_once_attached_and_tells_every_pod() {
    let mut bench = Bench::new();
    bench.add_pod("p", "a", "v");
    bench.add_pod("q", "a", "v");
    assert_eq!(bench.serve(), ["create on a"]);
    assert_eq!(bench.events(), NOTHING);
    bench.driver("v", "a", |it| it.attached = true);
    assert_eq!(bench.serve(), ["list 1 on a"]);
    assert_eq!(bench.listed("a"), [unique("v")]);
    let success = |pod| format!("{pod} SuccessfulAttachVolume: AttachVolume.Attach succeeded for volume \"v\" ");
    assert_eq!(bench.events(), [success("p"), success("q")]);
    assert_eq!(bench.state.next_deadline(), None, "a quiet cluster needs no timer");
}

#[test]
fn volumes_that_are_ready_together_share_one_patch() {
    let mut bench = Bench::new();
    let names = ["x", "y", "z"];
    for name in names {
        bench.bind(bound(name, "ReadWriteOnce", csi(name)));
        bench.add_pod(name, "a", name);
    }
    assert_eq!(bench.serve(), ["create on a"; 3]);
    names.iter().for_each(|name| bench.driver(name, "a", |it| it.attached = true));
    assert_eq!(bench.serve(), ["list 3 on a"]);
    names.iter().for_each(|name| bench.delete_pod(name));
    assert_eq!(bench.serve(), ["read a", "list 0 on a if unchanged", "delete on a", "delete on a", "delete on a"]);
    names.iter().for_each(|name| bench.finish_detach(name, "a"));
    assert_eq!(bench.serve(), NOTHING);
    assert!(bench.state.is_empty());
}

#[test]
fn waits_for_the_node_to_be_managed() {
    let mut bench = Bench::new();
    bench.node("a", |node| node.attach_managed = false);
    bench.add_pod("p", "a", "v");
    bench.add_pod("q", "missing", "v");
    assert_eq!(bench.serve(), NOTHING);
    bench.node("a", |node| node.attach_managed = true);
    assert_eq!(bench.serve(), ["create on a"]);
}

#[test]
fn a_refused_create_is_reported_and_backs_off_to_two_minutes() {
    let mut bench = Bench::new();
    bench.add_pod("p", "a", "v");
    for millis in [500, 1000, 2000, 4000, 8000, 16_000, 32_000, 64_000, 122_000, 122_000] {
        bench.fail("create on a", Failure::Refused);
        assert_eq!(bench.events(), [failure("p", "no")]);
        assert_eq!(bench.serve(), NOTHING);
        bench.now += Duration::from_millis(millis);
        assert_eq!(bench.state.next_deadline(), Some(bench.now));
    }
    assert_eq!(bench.serve(), ["create on a"]);
}

#[test]
fn a_driver_that_fails_or_never_answers_is_reported() {
    let mut bench = Bench::new();
    bench.add_pod("p", "a", "v");
    bench.serve();
    bench.wait(119);
    assert_eq!(bench.events(), NOTHING);
    assert_eq!(bench.wait(1), NOTHING);
    let timeout = "timed out waiting for external-attacher of d.test CSI driver to attach volume v";
    assert_eq!(bench.events(), [failure("p", timeout)]);
    bench.driver("v", "a", |it| it.attach_error = Some("quota".into()));
    assert_eq!(bench.events(), [failure("p", "quota")]);
    bench.driver("v", "a", |it| it.resource_version = "2".into());
    assert_eq!(bench.events(), NOTHING);
    bench.driver("v", "a", |it| it.attached = true);
    assert_eq!(bench.serve(), ["list 1 on a"]);
}

#[test]
fn names_who_holds_a_single_node_volume_once() {
    let cases: [(&[&str], &str); 4] = [
        (&[], "exclusively attached to one node and can't be attached to another"),
        (&["y", "x"], "used by pod(s) x, y"),
        (&["other/x"], "used by 1 pod(s) in different namespaces"),
        (&["x", "other/x", "other/y"], "used by pod(s) x and 2 pod(s) in different namespaces"),
    ];
    for (holders, detail) in cases {
        let mut bench = Bench::mounted(DEFAULTS);
        bench.bind(bound("other/twin", "ReadWriteOnce", csi("v")));
        bench.delete_pod("p");
        holders.iter().for_each(|it| bench.add_pod(it, "a", if it.contains('/') { "twin" } else { "v" }));
        bench.add_pod("q", "b", "v");
        assert_eq!(bench.serve(), NOTHING);
        let message = format!("Multi-Attach error for volume \"v\" Volume is already {detail}");
        assert_eq!(bench.events(), [format!("q FailedAttachVolume: {message}")]);
        bench.node("b", |node| node.volumes_in_use = vec![unique("v")]);
        assert_eq!(bench.events(), NOTHING);
    }
}

#[test]
fn shared_volumes_attach_everywhere() {
    for mode in ["ReadWriteMany", "ReadOnlyMany"] {
        let mut bench = Bench::new();
        bench.bind(bound("shared", mode, csi("shared")));
        bench.add_pod("p", "a", "shared");
        bench.add_pod("q", "b", "shared");
        assert_eq!(bench.serve(), ["create on a", "create on b"]);
    }
}

#[test]
fn a_create_whose_reply_is_lost_blocks_other_nodes_until_it_can_no_longer_land() {
    for lands in [false, true] {
        let mut bench = Bench::new();
        bench.add_pod("p", "a", "v");
        let create = bench.fail("create on a", Failure::Lost);
        bench.delete_pod("p");
        bench.add_pod("q", "b", "v");
        assert_eq!(bench.wait(9), ["get on a"]);
        if lands {
            bench.apply(create);
            assert_eq!(bench.serve(), ["get on a", "read a", "delete on a"]);
            assert_eq!(bench.wait(1), ["get on a"]);
        } else {
            assert_eq!(bench.wait(1), ["get on a", "create on b"]);
        }
    }
}

#[test]
fn repairs_status_that_someone_else_changed() {
    let mut bench = Bench::mounted(DEFAULTS);
    let ghost = AttachedVolume { name: unique("ghost"), device_path: Text::default() };
    bench.node("a", |node| node.volumes_attached.clear());
    bench.node("b", |node| node.volumes_attached.push(ghost));
    assert_eq!(bench.serve(), ["who wrote a", "who wrote b", "list 1 on a", "list 0 on b"]);
    assert_eq!(bench.events(), NOTHING);
}

#[test]
fn a_recreated_node_gets_its_list_back() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.delete_node("a");
    assert_eq!(bench.wait(60), NOTHING);
    bench.add_node("a");
    assert_eq!(bench.serve(), ["list 1 on a"]);
}

#[test]
fn an_attachment_that_vanishes_is_withdrawn_and_made_again_unless_verifying_is_off() {
    for (verify, expected) in [(true, &["create on a", "list 0 on a"][..]), (false, &[])] {
        let mut bench = Bench::mounted(Policy { verify, ..DEFAULTS });
        bench.add_pod("q", "b", "v");
        bench.serve();
        bench.finish_detach("v", "a");
        assert_eq!(bench.serve(), expected);
    }
}

#[test]
fn iscsi_needs_only_the_status_and_is_still_kept_to_one_node() {
    let mut bench = Bench::new();
    bench.bind(bound("san", "ReadWriteOnce", iscsi()));
    bench.add_pod("p", "a", "san");
    bench.add_pod("q", "b", "san");
    assert_eq!(bench.serve(), ["list 1 on a"]);
    bench.delete_pod("p");
    assert_eq!(bench.serve(), ["read a", "list 0 on a if unchanged", "list 1 on b"]);
}

#[test]
fn stops_when_the_stock_controller_creates_an_attachment() {
    let stock = |it: &mut VolumeAttachment| it.created_by_stock_controller = Some(Default::default());
    let mut bench = Bench::mounted(DEFAULTS);
    bench.driver("v", "a", stock);
    bench.restart();
    bench.driver("v", "a", |it| it.resource_version = "2".into());
    assert_eq!((bench.serve(), bench.yielded), (vec![], false), "what it made before is inherited");

    bench.add_attachment(&format!("csi-{}", "0".repeat(64)), "b", stock);
    bench.delete_pod("p");
    bench.unmount("a");
    assert_eq!((bench.wait(3600), bench.yielded), (vec![], true));
}

#[test]
fn stops_when_the_stock_controller_changes_a_nodes_status() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.stock_wrote_status = true;
    bench.restart();
    bench.node("a", |node| node.ready = false);
    assert_eq!((bench.serve(), bench.yielded), (vec![], false), "what it wrote before is inherited");
    bench.node("a", |node| node.volumes_attached.clear());
    assert_eq!((bench.serve(), bench.yielded), (vec!["who wrote a".into()], true));
}

#[test]
fn an_attachment_whose_name_is_taken_on_another_node_is_reported_and_left_alone() {
    let mut bench = Bench::new();
    bench.add_pod("p", "a", "v");
    bench.fail("create on a", Failure::Conflict);
    bench.now += Duration::from_secs(1);
    let Some(Request::ReadAttachment(id)) = bench.next_request() else { panic!("no read") };
    let found = Found { uid: "theirs".into(), node: "b".into(), deleting: false };
    bench.state.replied(Reply::Read(id.clone(), Ok(Some(found))), bench.now);
    bench.delete_pod("p");
    assert_eq!(bench.events(), [failure("p", &format!("attachment {} belongs to node b", id.attachment_name()))]);
    assert_eq!(bench.wait(3600), NOTHING);
}

#[test]
fn two_volumes_that_hash_alike_do_not_share_an_attachment() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.bind(bound("alike", "ReadWriteOnce", json!({"csi": {"volumeHandle": "vd.", "driver": "test"}})));
    bench.add_pod("q", "a", "alike");
    bench.unmount("a");
    bench.delete_pod("p");
    assert_eq!(bench.serve(), DETACH_FROM_A);
}
