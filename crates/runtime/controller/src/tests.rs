//! The driver, with a controller that labels each pod it is told of.

use std::{sync::Arc, time::Duration};

use client::{WriteGate, uptime};
use model::{Parts, Pod};
use serde_json::json;
use simulator::{Cluster, Faults};
use tokio::{sync::mpsc, time::sleep};

use super::*;

const A_WHILE: Duration = Duration::from_secs(60);

struct Labeller {
    pods: Store<Pod>,
    /// Hears of each sync, and of whether it found the label.
    syncs: mpsc::UnboundedSender<(String, bool)>,
}

impl Controller for Labeller {
    type Key = ObjectKey;

    const NAME: &'static str = "labeller";
    const QUEUE: &'static str = "labeller";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.pods.all().iter().for_each(|pod| queue.add(&pod.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let pod: Option<Arc<Pod>> = cx.state(|state| state.pods.get(&key.namespace, &key.name));
        let is_done = pod.as_ref().is_none_or(|pod| pod.labels.get_str("seen").is_some());
        cx.state(|state| state.syncs.send((key.to_string(), is_done)).unwrap());
        if key.namespace == "hung" {
            std::future::pending::<()>().await;
        }
        if let Some(pod) = pod.filter(|_| !is_done) {
            cx.write(Write::patch(&*pod, json!({"metadata": {"labels": {"seen": "yes"}}}), "label the pod")).await?;
            return Ok(Requeue::After(Duration::from_millis(1)));
        }
        Ok(Requeue::OnChange)
    }
}

struct Rig {
    cluster: Cluster,
    syncs: mpsc::UnboundedReceiver<(String, bool)>,
}

impl Rig {
    fn start(faults: Faults, gate: &WriteGate, query: Query) -> Self {
        let (cluster, (sender, syncs)) = (Cluster::new(jiff::Timestamp::UNIX_EPOCH), mpsc::unbounded_channel());
        let context = Context::new(cluster.faulty_client(faults, 1)).for_controller(gate);
        tokio::spawn(start(&context, 2, |watches| {
            let pods = Watch::of(query, Parts::NONE).on_add(|_, queue, pod: &Arc<Pod>| queue.add(&pod.meta));
            Labeller { pods: watches.add(pods.on_update(|_, queue, _, pod| queue.add(&pod.meta))), syncs: sender }
        }));
        Self { cluster, syncs }
    }

    fn add(&self, namespace: &str, name: &str) {
        self.cluster
            .create(&format!("/api/v1/namespaces/{namespace}/pods"), json!({"metadata": {"name": name}}))
            .unwrap();
    }

    async fn syncs(&mut self) -> Vec<(String, bool)> {
        sleep(A_WHILE).await;
        std::iter::from_fn(|| self.syncs.try_recv().ok()).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn no_sync_sees_a_cache_that_lacks_its_keys_last_write() {
    let lag = Faults { watch_lag: Duration::from_secs(10), ..Faults::default() };
    let (all, unlabelled) = (Query::of::<Pod>(), Query::of::<Pod>().labels("seen!=yes"));
    for (faults, query) in [(lag, all.clone()), (Faults { lost_replies: 1.0, ..lag }, all), (lag, unlabelled)] {
        let mut rig = Rig::start(faults, &WriteGate::open(), query);
        rig.syncs().await;
        rig.add("default", "a");
        let found_label: Vec<_> = rig.syncs().await.into_iter().map(|(_, found)| found).collect();
        assert!(matches!(&found_label[..], [false, true, rest @ ..] if !rest.contains(&false)), "{found_label:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_syncs_nothing_and_a_new_leader_first_catches_up() {
    let gate = WriteGate::leased(A_WHILE, 1);
    let mut rig = Rig::start(Faults { watch_lag: 100 * A_WHILE, ..Faults::default() }, &gate, Query::of::<Pod>());
    rig.add("default", "done");
    assert_eq!(rig.syncs().await, []);
    rig.cluster.patch("/api/v1/namespaces/default/pods/done", json!({"metadata": {"labels": {"seen": ""}}})).unwrap();
    gate.open_until(0, uptime() + 1000 * A_WHILE);
    assert_eq!(rig.syncs().await, [("default/done".into(), true)]);
}

#[tokio::test(start_paused = true)]
async fn a_namespace_whose_syncs_hang_delays_no_other() {
    let mut rig = Rig::start(Faults::default(), &WriteGate::open(), Query::of::<Pod>());
    (0..50).for_each(|number| rig.add("hung", &number.to_string()));
    assert_eq!(rig.syncs().await.len(), 2);
    rig.add("default", "a");
    assert!(rig.syncs().await.contains(&("default/a".into(), true)));
}

#[tokio::test(start_paused = true)]
async fn a_part_that_is_not_declared_gives_no_work() {
    let mut rig = Rig::start(Faults::default(), &WriteGate::open(), Query::of::<Pod>());
    rig.add("default", "a");
    rig.syncs().await;
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    rig.cluster.patch("/api/v1/namespaces/default/pods/a/status", ready).unwrap();
    assert_eq!(rig.syncs().await, []);
}

#[tokio::test(start_paused = true)]
async fn a_shadow_writes_nothing_and_scores_what_the_cluster_does() {
    let mut rig = Rig::start(Faults::default(), &WriteGate::shadow(), Query::of::<Pod>());
    ["followed", "deleted", "ignored"].into_iter().for_each(|name| rig.add("default", name));
    sleep(Duration::from_secs(1)).await;
    let path = |name| format!("/api/v1/namespaces/default/pods/{name}");
    rig.cluster.patch(&path("followed"), json!({"metadata": {"labels": {"seen": "yes"}}})).unwrap();
    rig.cluster.patch(&path("ignored"), json!({"metadata": {"labels": {"other": "yes"}}})).unwrap();
    rig.syncs().await;
    assert_eq!(rig.cluster.history().len(), 5);
    let metrics = metrics::encode();
    for series in [r#"result="agreed"} 1"#, r#"state="overdue"} 2"#] {
        assert!(metrics.contains(&format!(r#"{{controller="labeller",{series}"#)), "{metrics}");
    }
}
