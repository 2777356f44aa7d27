//! Writes that are not ours: a former leader's, and in shadow the real controller's.

use super::network::PROMPT;
use super::*;

fn foreign_writes() -> Vec<String> {
    logged("kind=").iter().map(|rest| rest.split(' ').next().unwrap().into()).collect()
}

impl Bench {
    fn attach_behind_our_back(&self, node: &str) {
        self.add_attachment(&attachment_name(&unique("v"), node), node, "sternpost");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_attach_is_reported_and_undone() {
    let bench = Bench::new().await;
    bench.attach_behind_our_back("a");
    assert_eq!(bench.serve().await, ["read a", "delete on a"]);
    bench.finish_detach("v", "a");
    assert_eq!(foreign_writes(), ["attachment"]);
}

#[tokio::test(start_paused = true)]
async fn a_stale_attach_that_jumps_the_queue_is_reported_and_not_published() {
    let bench = Bench::new().await.mounted().await;
    bench.add_pod("q", "b", "v");
    assert_eq!((bench.serve().await, foreign_writes()), (vec![], vec![]));
    bench.attach_behind_our_back("b");
    bench.attached("v", "b");
    assert_eq!(bench.serve().await, NOTHING);
    assert_eq!(foreign_writes(), ["attachment"]);
}

#[tokio::test(start_paused = true)]
async fn a_stale_detach_is_reported_once_and_undone() {
    let bench = Bench::new().await.mounted().await;
    bench.delete(&Bench::attachment("v", "a"));
    bench.serve().await;
    bench.finish_detach("v", "a");
    assert!(bench.serve().await.contains(&"create on a".to_owned()));
    assert_eq!(foreign_writes(), ["detachment"]);
}

#[tokio::test(start_paused = true)]
async fn a_stale_node_status_is_reported_and_undone() {
    let bench = Bench::new().await.mounted().await;
    bench.list("a", &[]);
    assert_eq!(bench.serve().await, ["who wrote a", "list 1 on a"]);
    assert_eq!(foreign_writes(), ["node_status"]);
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_attaches_for_itself_is_not_reported() {
    let bench = Bench::new().await;
    bench.node("a", managed(false));
    bench.serve().await;
    bench.attach_behind_our_back("a");
    assert_eq!(bench.serve().await, NOTHING);
    assert_eq!(foreign_writes(), NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_shadow_follows_the_rules_and_sends_nothing() {
    let mut bench = Bench::new().await.mounted().await;
    bench.restart_behind(&WriteGate::shadow()).await;
    let said = async || {
        assert_eq!(bench.serve().await, NOTHING);
        let lines = logged(" INFO shadow::comparison: would ");
        Vec::from_iter(lines.iter().map(|it| it.replace(&unique("v"), "v").replace(" controller=attach-detach", "")))
    };
    bench.add_pod("q", "b", "v");
    bench.delete_pod("p");
    assert_eq!(said().await, NOTHING, "it is still mounted");
    bench.unmount("a");
    assert_eq!(said().await, ["detach v from node a object=a", "remove v from the status of node a object=a"]);
    bench.list("a", &[]);
    bench.finish_detach("v", "a");
    bench.delete(&Bench::attachment("v", "a"));
    assert_eq!(said().await, ["attach v to node b object=default/q"]);
    bench.list("b", &[&unique("v")]);
    bench.wait(31).await;
    let warnings = logged("WARN shadow::comparison: ");
    assert!(
        matches!(&warnings[..], [a, b] if a.starts_with("overdue: would attach") && b.starts_with("disagreed: would not add")),
        "{warnings:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees_with_a_live_copy() {
    let bench = Bench::new().await;
    let _shadow = start(&Network::new(&bench.cluster, |_| PROMPT), &WriteGate::shadow(), &Options::default());
    let bench = bench.mounted().await;
    bench.add_pod("q", "b", "v");
    bench.delete_pod("p");
    bench.unmount("a");
    assert_eq!(bench.serve().await, DETACH_FROM_A);
    bench.finish_detach("v", "a");
    bench.serve().await;
    bench.attached("v", "b");
    bench.wait(60).await;
    let outcomes = logged("shadow::comparison: ").into_iter().filter(|line| !line.starts_with("would "));
    assert_eq!(Vec::from_iter(outcomes.map(|line| line.split(':').next().unwrap().to_owned())), ["agreed"; 6]);
}
