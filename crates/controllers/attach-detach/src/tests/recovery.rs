use super::*;

#[test]
fn a_restart_changes_nothing_that_is_right() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.node("a", |node| node.volumes_attached[0].device_path = "/dev/sdb".into());
    bench.restart();
    assert_eq!((bench.serve(), bench.events()), (vec![], vec![]));
}

#[test]
fn finishes_an_attach() {
    let mut bench = Bench::new();
    bench.add_pod("p", "a", "v");
    bench.serve();
    bench.driver("v", "a", |it| it.attached = true);
    bench.restart();
    assert_eq!(bench.serve(), ["list 1 on a"]);
}

/// kubernetes/kubernetes#94912
#[test]
fn undoes_an_unpublished_attach_whose_pod_has_moved() {
    let mut bench = Bench::new();
    bench.add_pod("p", "a", "v");
    bench.serve();
    bench.driver("v", "a", |it| it.attached = true);
    bench.delete_pod("p");
    bench.add_pod("q", "b", "v");
    bench.restart();
    assert_eq!(bench.serve(), ["read a", "delete on a"]);
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve(), ["create on b"]);
}

/// kubernetes/kubernetes#120571
#[test]
fn attaches_anew_once_an_old_detach_completes() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.unmount("a");
    bench.delete_pod("p");
    bench.serve();
    bench.driver("v", "a", |it| it.detach_error = Some("busy".into()));
    bench.restart();
    bench.add_pod("q", "a", "v");
    assert_eq!(bench.serve(), NOTHING);
    let cause = "AttachVolume.Attach failed for volume \"v\" : volume attachment is being deleted";
    assert_eq!(bench.events(), [format!("q FailedAttachVolume: {cause}")]);
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve(), ["create on a"]);
}

#[test]
fn a_leftover_without_a_volume_or_a_listing_is_kept_while_in_use() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.delete_pod("p");
    bench.claims.clear();
    bench.node("a", |node| node.volumes_attached.clear());
    bench.unmount("a");
    bench.restart();
    bench.live("a").volumes_in_use = vec![unique("v")];
    assert_eq!(bench.serve(), ["read a"]);
    bench.node("a", |_| {});
    assert_eq!(bench.wait(3600), NOTHING);
    bench.node("a", |node| node.volumes_in_use = vec![unique("another")]);
    assert_eq!(bench.serve(), ["read a", "delete on a"]);
}

#[test]
fn a_leftover_blocks_its_disk_under_a_new_volume_name() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.delete_pod("p");
    bench.claims.clear();
    bench.bind(bound("restored", "ReadWriteOnce", csi("v")));
    bench.add_pod("q", "b", "restored");
    bench.node("a", |node| node.volumes_attached.clear());
    bench.unmount("a");
    bench.restart();
    assert_eq!(bench.serve(), ["read a", "delete on a"]);
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve(), ["create on b"]);
}

#[test]
fn a_disk_on_a_missing_node_is_in_use_until_a_detach_is_forced() {
    for force_detach in [true, false] {
        let mut bench = Bench::mounted(Policy { force_detach, ..DEFAULTS });
        bench.delete_node("a");
        bench.delete_pod("p");
        bench.add_pod("q", "b", "v");
        bench.restart();
        assert_eq!(bench.wait(359), NOTHING);
        if !force_detach {
            assert_eq!(bench.wait(86_400), NOTHING);
            bench.add_node("a");
            assert_eq!(bench.wait(119), NOTHING);
        }
        assert_eq!(bench.wait(1), ["read a", "delete on a"]);
    }
}

#[test]
fn a_leftover_on_a_missing_node_that_was_never_attached_is_deleted() {
    let mut bench = Bench::new();
    bench.add_pod("p", "a", "v");
    bench.serve();
    bench.delete_node("a");
    bench.restart();
    assert_eq!(bench.serve(), ["read a", "delete on a"]);
}

#[test]
fn an_iscsi_volume_whose_pod_is_on_a_missing_node_keeps_other_nodes_waiting() {
    let mut bench = Bench::new();
    bench.bind(bound("san", "ReadWriteOnce", iscsi()));
    bench.add_pod("p", "b", "san");
    bench.add_pod("q", "a", "san");
    bench.delete_node("b");
    bench.restart();
    assert_eq!(bench.wait(359), NOTHING);
    assert_eq!(bench.wait(1), ["read b", "list 1 on a"]);
}

#[test]
fn attachments_of_others_are_left_alone_and_respected() {
    let hashed = SlotId::of_volume(&unique("v"), &"a".into()).attachment_name().to_string();
    for (name, managed) in [(hashed.as_str(), false), ("by-hand", true)] {
        let mut bench = Bench::new();
        bench.node("a", |node| node.attach_managed = managed);
        bench.add_attachment(name, "a", |it| it.attached = true);
        bench.add_pod("q", "b", "v");
        bench.restart();
        assert_eq!(bench.wait(3600), NOTHING);
        let (_, attachment) = bench.attachments.pop_first().unwrap();
        bench.state.removed(Object::Attachment(attachment.into()));
        assert_eq!(bench.serve(), ["create on b"]);
    }
}

#[test]
fn a_second_attachment_that_was_inherited_is_not_published() {
    let mut bench = Bench::mounted(DEFAULTS);
    let name = SlotId::of_volume(&unique("v"), &"b".into()).attachment_name().to_string();
    bench.add_attachment(&name, "b", |it| it.attached = true);
    bench.add_pod("q", "b", "v");
    bench.restart();
    assert_eq!(bench.serve(), NOTHING);
    bench.delete_pod("p");
    bench.unmount("a");
    assert_eq!(bench.serve(), ["read a", "list 0 on a if unchanged", "delete on a", "list 1 on b"]);
}

#[test]
fn an_entry_of_an_unknown_plugin_stays_while_in_use() {
    let mut bench = Bench::new();
    let entry = AttachedVolume { name: "acme/flex/disk".into(), device_path: "/dev/sdc".into() };
    bench.node("a", |node| {
        (node.volumes_attached, node.volumes_in_use) = (vec![entry.clone()], vec![entry.name.clone()])
    });
    bench.bind(bound("san", "ReadWriteOnce", iscsi()));
    bench.restart();
    bench.add_pod("p", "a", "san");
    assert_eq!(bench.serve(), ["list 2 on a"]);
    assert_eq!(bench.live("a").volumes_attached[0], entry);
    bench.unmount("a");
    assert_eq!(bench.serve(), ["read a", "list 1 on a if unchanged"]);
}

#[test]
fn an_unlisted_iscsi_volume_that_is_still_in_use_keeps_other_nodes_waiting() {
    let mut bench = Bench::new();
    bench.bind(bound("san", "ReadWriteOnce", iscsi()));
    let name = Text::from("kubernetes.io/iscsi/10.0.0.1:3260:iqn.2001-04.test:disk:2");
    ["a", "b"].iter().for_each(|node| bench.node(node, |node| node.volumes_in_use = vec![name.clone()]));
    bench.add_pod("q", "a", "san");
    bench.restart();
    assert_eq!(bench.serve(), NOTHING);
    bench.unmount("b");
    assert_eq!(bench.serve(), ["read b", "list 1 on a"]);
}
