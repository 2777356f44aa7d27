//! Writes that are not ours: a former leader's, and in shadow the real controller's.

use super::*;
use crate::protocol::{AttachmentRecords, Foreign, Remark};

impl Bench {
    fn foreign_writes(&mut self) -> Vec<Foreign> {
        let kind = |remark| if let Remark::Foreign(kind, _) = remark { Some(kind) } else { None };
        self.state.take_remarks().into_iter().filter_map(kind).collect()
    }

    fn attach_behind_our_back(&mut self, node: &str) {
        let name = SlotId::of_volume(&unique("v"), &node.into()).attachment_name().to_string();
        self.add_attachment(&name, node, |_| {});
    }

    /// What a shadow would make of the attachment and the listing on `node`.
    fn foreseen(&mut self, node: &str) -> (Option<bool>, Option<bool>) {
        assert_eq!(self.serve(), NOTHING);
        let would = |remark| match remark {
            Remark::Forecast(forecast) if &*forecast.id.node == node => Some(forecast.would),
            _ => None,
        };
        let AttachmentRecords { attachment, listing } =
            self.state.take_remarks().into_iter().rev().find_map(would).unwrap();
        (attachment, listing)
    }
}

#[test]
fn a_stale_attach_is_reported_and_undone() {
    let mut bench = Bench::new();
    bench.attach_behind_our_back("a");
    assert_eq!(bench.serve(), ["get on a", "read a", "delete on a"]);
    bench.finish_detach("v", "a");
    assert_eq!(bench.foreign_writes(), [Foreign::Attachment]);
}

#[test]
fn a_stale_attach_that_jumps_the_queue_is_reported_and_not_published() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.add_pod("q", "b", "v");
    assert_eq!((bench.serve(), bench.foreign_writes()), (vec![], vec![]));
    bench.attach_behind_our_back("b");
    bench.driver("v", "b", |it| it.attached = true);
    assert_eq!(bench.serve(), ["get on b"]);
    assert_eq!(bench.foreign_writes(), [Foreign::Attachment]);
}

#[test]
fn a_stale_detach_is_reported_once_and_undone() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.driver("v", "a", |it| it.meta.deleting = true);
    bench.serve();
    bench.finish_detach("v", "a");
    assert!(bench.serve().contains(&"create on a".to_owned()));
    assert_eq!(bench.foreign_writes(), [Foreign::Detachment]);
}

#[test]
fn a_stale_node_status_is_reported_and_undone() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.node("a", |node| node.volumes_attached.clear());
    assert_eq!(bench.serve(), ["who wrote a", "list 1 on a"]);
    assert_eq!(bench.foreign_writes(), [Foreign::NodeStatus]);
}

#[test]
fn a_kubelet_that_attaches_for_itself_is_not_reported() {
    let mut bench = Bench::new();
    bench.node("a", |node| node.attach_managed = false);
    bench.attach_behind_our_back("a");
    assert_eq!(bench.serve(), ["get on a"]);
    assert_eq!(bench.foreign_writes(), []);
}

#[test]
fn a_shadow_follows_the_rules_and_sends_nothing() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.state.shadow(bench.now);
    assert_eq!(bench.foreseen("a"), (Some(true), Some(true)));
    bench.add_pod("q", "b", "v");
    assert_eq!(bench.foreseen("b"), (None, Some(false)), "a has the volume");
    bench.delete_pod("p");
    assert_eq!(bench.foreseen("a"), (None, None), "it is still mounted");
    bench.unmount("a");
    assert_eq!(bench.foreseen("a"), (Some(false), Some(false)));
    bench.node("a", |node| node.volumes_attached.clear());
    bench.finish_detach("v", "a");
    assert_eq!(bench.foreseen("b"), (Some(true), Some(false)));
}
