//! What counts as one try at attaching or detaching.

use super::*;

impl Bench {
    async fn attempts(&self) -> Vec<String> {
        self.serve().await;
        let lines = logged("A try has ended: volume_");
        lines.iter().map(|line| line.split(" volume=").next().unwrap().replace(", migrated=false", "")).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn each_failure_to_attach_ends_one_try() {
    let bench = Bench::new().await;
    bench.fail("create on a", REFUSED);
    bench.add_pod("p", "a", "v");
    assert_eq!(bench.wait(1).await, ["create on a"; 2]);
    bench.wait(120).await;
    bench.wait(7).await;
    bench.driver_fails("a", "attachError", "quota");
    bench.wait(3).await;
    bench.attached("v", "a");
    let expected = ["fail-unknown after 0s", "fail-unknown after 120s", "fail-unknown after 7s", "success after 3s"];
    assert_eq!(bench.attempts().await, expected.map(|it| format!("attach {it}")));
}

#[tokio::test(start_paused = true)]
async fn a_stuck_detach_goes_on_failing_and_waiting_for_it_is_no_try() {
    let bench = Bench::new().await.mounted().await;
    bench.attempts().await;
    bench.delete_pod("p");
    bench.add_pod("q", "b", "v");
    bench.wait(1000).await;
    bench.unmount("a");
    assert_eq!(bench.serve().await, DETACH_FROM_A);
    bench.wait(5).await;
    bench.driver_fails("a", "detachError", "busy");
    bench.wait(120).await;
    bench.wait(2).await;
    bench.finish_detach("v", "a");
    assert_eq!(bench.serve().await, ["create on b"]);
    bench.wait(4).await;
    bench.attached("v", "b");
    assert_eq!(
        bench.attempts().await,
        [
            "detach fail-unknown after 5s",
            "detach fail-unknown after 120s",
            "detach success after 2s",
            "attach success after 4s"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn an_in_tree_volume_counts_as_migrated() {
    let bench = Bench::new().await;
    bench.bind("old", json!({"awsElasticBlockStore": {"volumeID": "vol-1"}}));
    bench.add_pod("p", "a", "old");
    bench.fail("create on a", REFUSED);
    assert_eq!(bench.attempts().await, ["attach fail-unknown after 0s, migrated=true"]);
}
