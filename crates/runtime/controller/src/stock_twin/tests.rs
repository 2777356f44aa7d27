//! Events in the name of a twin whose pod is hidden. Attach-detach's tests cover [`TwinWrites`].

use model::{Parts, Pod};
use serde_json::json;
use simulator::Cluster;

use super::*;
use crate::{Controller, ObjectKey, Queue, Requeue, Result, SyncContext, Watch, Write};

const NAMESPACES: [&str; 4] = ["a", "b", "c", "d"];
const A_MOMENT: Duration = Duration::from_secs(5);

/// Deletes every pod.
struct Deleter(crate::Store<Pod>);

impl Controller for Deleter {
    type Key = ObjectKey;

    const NAME: &'static str = "deleter";
    const QUEUE: &'static str = "deleter";
    const STOCK_TWIN: Option<StockController> =
        Some(StockController { names: &["deleter"], on_by_default: true, event_source: "deleter" });

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.0.all().iter().for_each(|pod| queue.add(&pod.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        if let Some(pod) = cx.state(|state| state.0.get(&key.namespace, &key.name)) {
            cx.write(Write::delete(&*pod, "delete the pod")).await?;
        }
        Ok(Requeue::OnChange)
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_holds_back_its_own_namespace_and_only_more_than_a_tenant_can_forge_holds_back_all() {
    let cases: [(&[&str], bool, usize); 5] = [
        (&["a"], false, 1),
        (&["a", "a", "b", "b"], true, 2),
        (&["a", "b", "c"], false, 3),
        (&["a", "b", "c"], true, 4),
        (&["kube-system"], false, 4),
    ];
    for (events, has_leader, held_back) in cases {
        let cluster = Cluster::new(jiff::Timestamp::UNIX_EPOCH);
        let create = |namespace: &str, plural: &str, object| {
            cluster.create(&format!("/api/v1/namespaces/{namespace}/{plural}"), object).unwrap();
        };
        if has_leader {
            let time = "2999-01-01T00:00:00.000000Z";
            let spec =
                json!({"holderIdentity": "one", "leaseDurationSeconds": 15, "acquireTime": time, "renewTime": time});
            let lease = json!({"metadata": {"name": "kube-controller-manager"}, "spec": spec});
            cluster.create("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", lease).unwrap();
        }
        let context = Context::new(cluster.client());
        tokio::spawn(crate::start(&context, 1, |watches| Deleter(watches.add(Watch::primary(Parts::NONE)))));
        sleep(A_MOMENT).await;
        for namespace in events {
            let managed_fields = json!([{"manager": "kube-controller-manager", "fieldsV1": {}}]);
            let metadata = json!({"generateName": "event", "managedFields": managed_fields});
            create(namespace, "events", json!({"metadata": metadata, "source": "deleter"}));
        }
        sleep(A_MOMENT).await;
        NAMESPACES.iter().for_each(|namespace| create(namespace, "pods", json!({"metadata": {"name": "pod"}})));
        sleep(SILENCE - 2 * A_MOMENT).await;
        assert_eq!(cluster.list("/api/v1/pods").len(), held_back, "{events:?} {has_leader}");
        sleep(3 * A_MOMENT).await;
        assert_eq!(cluster.list("/api/v1/pods").len(), 0, "{events:?} {has_leader}");
    }
}
