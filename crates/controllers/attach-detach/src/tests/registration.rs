//! A Node that is deleted, and that its kubelet registers again while a disk is still mounted.

use super::*;

impl Bench {
    async fn deleted(self) -> Self {
        let bench = self.mounted().await;
        bench.delete_node("a");
        bench.delete_pod("p");
        assert_eq!(bench.serve().await, NOTHING);
        bench
    }

    /// Pod `p` has an iSCSI volume mounted on `a`, and `q` waits for it on `b`.
    async fn connected(self) -> Self {
        self.bind("san", iscsi());
        self.add_pod("p", "a", "san");
        assert_eq!(self.serve().await, ["list 1 on a"]);
        self.in_use("a", &[ISCSI]);
        self.add_pod("q", "b", "san");
        self.serve().await;
        self
    }
}

async fn registered_again() -> Bench {
    let bench = Bench::without_force().await.deleted().await;
    register(&bench.cluster, "a");
    assert_eq!(bench.serve().await, ["list 1 on a"]);
    bench
}

#[tokio::test(start_paused = true)]
async fn the_disk_stays_until_the_new_node_has_been_ready_for_two_minutes() {
    let bench = registered_again().await;
    assert_eq!(bench.wait(119).await, NOTHING);
    bench.status("a", ready(false));
    assert_eq!(bench.wait(7200).await, NOTHING);
    bench.status("a", ready(true));
    assert_eq!(bench.wait(119).await, NOTHING);
    assert_eq!(bench.wait(1).await, DETACH_FROM_A);
}

#[tokio::test(start_paused = true)]
async fn a_new_node_that_has_reported_the_disk_is_believed() {
    for seconds in [1, 7200] {
        let bench = registered_again().await;
        bench.in_use("a", &[&unique("v")]);
        assert_eq!(bench.wait(seconds).await, NOTHING);
        bench.unmount("a");
        assert_eq!(bench.serve().await, DETACH_FROM_A);
    }
}

#[tokio::test(start_paused = true)]
async fn the_taint_ends_the_wait() {
    let bench = registered_again().await;
    bench.node("a", out_of_service(true));
    assert_eq!(bench.serve().await, DETACH_FROM_A);
}

#[tokio::test(start_paused = true)]
async fn each_registration_begins_the_wait_again_even_if_no_deletion_is_seen() {
    let bench = registered_again().await;
    assert_eq!(bench.wait(100).await, NOTHING);
    bench.network.lag("nodes", None);
    bench.delete_node("a");
    register(&bench.cluster, "a");
    bench.network.expire("nodes");
    bench.network.lag("nodes", Some(Duration::ZERO));
    assert_eq!(bench.wait(119).await, ["list 1 on a"]);
    assert_eq!(bench.wait(5).await, DETACH_FROM_A);
}

#[tokio::test(start_paused = true)]
async fn a_new_node_that_only_a_live_read_has_shown_releases_nothing() {
    let bench = Bench::new().await.deleted().await;
    assert_eq!(bench.wait(359).await, NOTHING);
    bench.network.lag("nodes", None);
    register(&bench.cluster, "a");
    assert_eq!(bench.wait(2).await, ["read a"; 2]);
}

#[tokio::test(start_paused = true)]
async fn an_iscsi_volume_keeps_other_nodes_waiting_as_long() {
    for restarts in [false, true] {
        let mut bench = Bench::new().await.connected().await;
        bench.delete_node("a");
        bench.delete_pod("p");
        register(&bench.cluster, "a");
        assert_eq!(bench.serve().await, ["list 1 on a"]);
        if restarts {
            bench.restart().await;
        }
        assert_eq!(bench.wait(119).await, NOTHING);
        assert_eq!(bench.wait(1).await, ["read a", "list 0 on a if unchanged", "list 1 on b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_process_that_starts_later_tells_by_an_attachment_that_is_older_than_its_node() {
    let mut bench = Bench::new().await.mounted().await;
    bench.stop();
    bench.wait(1).await;
    bench.delete_node("a");
    bench.delete_pod("p");
    register(&bench.cluster, "a");
    bench.restart().await;
    assert_eq!(bench.wait(119).await, NOTHING);
    assert_eq!(bench.wait(1).await, ["read a", "delete on a"]);
}

#[tokio::test(start_paused = true)]
async fn a_standby_remembers_the_iscsi_volumes_of_a_deleted_node_for_as_long_as_a_leader() {
    for (registers, standing_by, waits) in [(true, 20, 100), (false, 20, 360), (false, 360, 0)] {
        let (mut bench, gate) = (Bench::new().await.connected().await, WriteGate::leased(Duration::ZERO, 1));
        bench.restart_behind(&gate).await;
        bench.delete_node("a");
        bench.delete_pod("p");
        if registers {
            register(&bench.cluster, "a");
        }
        assert_eq!(bench.wait(standing_by).await, NOTHING);
        gate.open_until(0, Duration::MAX);
        if waits > 0 {
            assert_eq!(bench.wait(waits - 1).await, NOTHING);
        }
        assert_eq!(bench.wait(5).await.last().unwrap(), "list 1 on b");
    }
}
