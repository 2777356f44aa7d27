//! Attachments that a pod wants and that lead nowhere.

use super::*;

impl Bench {
    fn fail_attach(&mut self, node: &str) {
        self.driver("v", node, |it| it.attach_error = Some("no free port".into()));
    }

    /// Checks that `node` gives way after exactly `seconds`, and returns what follows its detach.
    fn gives_way_after(&mut self, seconds: u64, node: &str) -> Vec<String> {
        assert_eq!(self.wait(seconds - 1), NOTHING);
        assert_eq!(self.wait(1), [format!("delete on {node}")]);
        assert_eq!(self.wait(3600), NOTHING, "the driver may have attached the disk all the same");
        self.finish_detach("v", node);
        self.serve()
    }
}

fn requested_on_a() -> Bench {
    let mut bench = Bench::new();
    bench.add_pod("p", "a", "v");
    assert_eq!(bench.serve(), ["create on a"]);
    bench
}

#[test]
fn a_failing_attach_gives_way_only_once_another_node_waits() {
    let mut bench = requested_on_a();
    bench.fail_attach("a");
    assert_eq!(bench.wait(3600), NOTHING);
    bench.add_pod("q", "b", "v");
    assert_eq!(bench.serve(), ["delete on a"]);
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve(), ["create on b"]);
    bench.driver("v", "b", |it| it.attached = true);
    assert_eq!(bench.wait(3600), ["list 1 on b"]);
}

#[test]
fn every_node_has_a_turn_and_turns_grow_longer() {
    let mut bench = requested_on_a();
    bench.add_node("c");
    bench.add_pod("q", "b", "v");
    bench.add_pod("r", "c", "v");
    assert_eq!(bench.gives_way_after(120, "a"), ["create on b"]);
    for (seconds, node, next) in [(30, "b", "c"), (30, "c", "a"), (60, "a", "b")] {
        bench.fail_attach(node);
        assert_eq!(bench.gives_way_after(seconds, node), [format!("create on {next}")]);
    }
}

#[test]
fn a_node_that_gave_way_tries_again_if_the_other_no_longer_waits() {
    let mut bench = requested_on_a();
    bench.add_pod("q", "b", "v");
    assert_eq!(bench.wait(120), ["delete on a"]);
    bench.finish_detach("v", "a");
    assert_eq!(bench.state.plan_at_most(1, bench.now), []);
    bench.delete_pod("q");
    assert_eq!(bench.serve(), ["create on a"]);
}

#[test]
fn a_volume_that_may_still_be_mounted_never_gives_way() {
    let mut bench = Bench::mounted(DEFAULTS);
    bench.add_pod("q", "b", "v");
    bench.driver("v", "a", |it| it.attached = false);
    bench.fail_attach("a");
    assert_eq!(bench.wait(86_400), ["list 0 on a"]);
}

/// kubernetes/kubernetes#141541
#[test]
fn an_attachment_of_a_deleted_volume_is_replaced_unless_it_is_attached() {
    for attached in [false, true] {
        let mut bench = requested_on_a();
        bench.bind(bound("new", "ReadWriteOnce", csi("v")));
        bench.add_pod("q", "a", "new");
        bench.state.removed(Object::Volume(bench.claims[0].1.clone()));
        bench.driver("v", "a", |it| it.attached = attached);
        bench.fail_attach("a");
        if attached {
            assert_eq!(bench.wait(3600), ["list 1 on a"]);
            continue;
        }
        assert_eq!(bench.serve(), ["delete on a"]);
        bench.finish_detach("v", "a");
        assert_eq!(bench.wait(1), ["create on a"]);
        assert_eq!(bench.attachments.values().next().unwrap().source, AttachmentSource::Volume("new".into()));
        bench.fail_attach("a");
        assert_eq!(bench.wait(3600), NOTHING);
    }
}
