//! Beside a kube-controller-manager whose pod is hidden and that holds no Lease, and beside a forger of its events.

use super::*;

const STOCK: &str = "kube-controller-manager";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/sternpost-attach-detach";
const MARK: &str = "sternpost/second-controller";

impl Bench {
    fn mark(&self) -> Value {
        self.cluster.get(LEASE).unwrap_or_default()["metadata"]["annotations"][MARK].take()
    }

    fn stock_event(&self, namespace: &str) {
        let metadata = json!({"generateName": "e", "managedFields": [{"manager": STOCK, "fieldsV1": {}}]});
        let event = json!({"metadata": metadata, "source": "attachdetach-controller"});
        self.cluster.create(&locate("events", &format!("{namespace}/")).0, event).unwrap();
    }

    async fn request(&self, name: &str) -> Vec<String> {
        self.bind(name, csi(name));
        self.add_pod(name, "b", name);
        self.serve().await
    }
}

#[tokio::test(start_paused = true)]
async fn a_stock_attachment_stops_it_through_restarts_until_the_operator_says() {
    let mut bench = Bench::new().await.mounted().await;
    bench.add_attachment("theirs", "a", STOCK);
    bench.serve().await;
    assert_eq!(bench.mark(), "kube-controller-manager created VolumeAttachment theirs");
    assert_eq!(bench.request("w").await, NOTHING);
    bench.restart().await;
    assert_eq!(bench.wait(600).await, NOTHING);
    bench.cluster.patch(LEASE, json!({"metadata": {"annotations": {MARK: null}}})).unwrap();
    assert_eq!(bench.wait(10).await, ["create on b"], "what the stock controller made before is inherited");
}

#[tokio::test(start_paused = true)]
async fn a_stock_change_to_a_nodes_status_stops_it() {
    let mut bench = Bench::new().await.mounted().await;
    let managed_fields = json!([{"manager": STOCK, "fieldsV1": {"f:status": {"f:volumesAttached": {}}}}]);
    bench.node("a", json!({"metadata": {"managedFields": managed_fields}}));
    bench.restart().await;
    bench.status("a", ready(false));
    assert_eq!((bench.serve().await, bench.mark()), (vec![], Value::Null), "what it wrote before is inherited");
    bench.list("a", &[]);
    assert_eq!(bench.serve().await, ["who wrote a"]);
    assert_eq!(bench.mark(), "kube-controller-manager wrote the status of node a");
}

#[tokio::test(start_paused = true)]
async fn it_waits_while_the_manager_that_made_an_attachment_leads() {
    let mut bench = Bench::new().await;
    bench.stop();
    let (past, future) = ("2000-01-01T00:00:00.000000Z", "2999-01-01T00:00:00.000000Z");
    let spec = json!({"holderIdentity": "one", "leaseDurationSeconds": 15, "acquireTime": past, "renewTime": future});
    bench.cluster.create(LEASES, json!({"metadata": {"name": STOCK}, "spec": spec})).unwrap();
    bench.add_attachment("theirs", "a", STOCK);
    bench.restart().await;
    assert_eq!(bench.request("w").await, NOTHING);
    bench.delete(&format!("{LEASES}/{STOCK}"));
    assert_eq!(bench.wait(10).await, ["create on b"]);
}

#[tokio::test(start_paused = true)]
async fn an_event_gives_a_real_twin_the_time_to_show_itself() {
    let bench = Bench::new().await;
    bench.stock_event("default");
    assert_eq!((bench.wait(3600).await, bench.mark()), (vec![], Value::Null));
    assert_eq!(bench.request("w").await, NOTHING);
    bench.wait(10).await;
    bench.add_attachment(&attachment_name(&unique("w"), "b"), "b", STOCK);
    bench.attached("w", "b");
    assert_eq!((bench.wait(3600).await, bench.mark().is_string()), (vec![], true));
}

#[tokio::test(start_paused = true)]
async fn forged_events_cost_one_short_wait_for_their_namespace_and_stop_nothing() {
    let bench = Bench::new().await;
    bench.stock_event("tenant");
    bench.serve().await;
    assert_eq!(bench.request("w").await, NOTHING);
    assert_eq!(bench.wait(15).await, ["create on b"]);
    bench.stock_event("tenant");
    bench.serve().await;
    assert_eq!((bench.request("x").await, bench.mark()), (vec!["create on b".into()], Value::Null));
    bench.stock_event("another");
    bench.serve().await;
    bench.attached("w", "b");
    assert_eq!(bench.wait(14).await, NOTHING, "a twin may show itself by a node's status too");
    assert_eq!(bench.wait(1).await, ["list 1 on b"]);
}

#[tokio::test(start_paused = true)]
async fn in_the_stock_managers_place_its_late_write_is_undone_and_stops_nothing() {
    let bench = Bench::new().await;
    bench.stop();
    let is_alone = tokio::sync::watch::Sender::new(Some(true));
    let context = Context::new(bench.cluster.client()).in_stock_place(is_alone.subscribe());
    tokio::spawn(crate::start(&context, &Options::default(), "kube-system"));
    bench.serve().await;
    bench.add_attachment(&attachment_name(&unique("v"), "a"), "a", STOCK);
    bench.request("w").await;
    assert!(bench.cluster.get(&Bench::attachment("v", "a")).unwrap()["metadata"]["deletionTimestamp"].is_string());
    assert!(bench.cluster.get(&Bench::attachment("w", "b")).is_ok());
}
