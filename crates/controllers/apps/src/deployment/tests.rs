//! The controller on the simulated cluster, with the ReplicaSet controller and kubelets.

use std::{collections::BTreeMap, num::NonZeroUsize, time::Duration};

use controller::Context;
use features::Features;
use model::RollingUpdate;
use serde_json::{Value, json};
use simulator::{Cluster, Faults};
use tokio::{task::JoinSet, time::sleep};

use super::{
    DeploymentOptions,
    annotations::*,
    sizes::{Bounds, Size, grown},
};
use crate::replica_set::ReplicaSetOptions;

const PODS: &str = "/api/v1/namespaces/default/pods";
const SETS: &str = "/apis/apps/v1/namespaces/default/replicasets";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const WEB: &str = "/apis/apps/v1/namespaces/default/deployments/web";
const WORKERS: NonZeroUsize = NonZeroUsize::new(5).unwrap();

struct Rig {
    cluster: Cluster,
    features: Features,
    leader: JoinSet<anyhow::Result<()>>,
    /// Terminating pods go at every multiple of it.
    termination_seconds: i64,
}

impl Rig {
    fn new(replicas: i32, strategy: Value, faults: Faults, seed: u64) -> Self {
        let cluster = Cluster::new("2030-01-01T00:00:00Z".parse().unwrap());
        let template = json!({"metadata": {"labels": {"app": "web"}, "name": "kept"}, "spec": {"image": "1"}});
        let spec = json!({
            "replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template, "strategy": strategy,
            "progressDeadlineSeconds": 600, "revisionHistoryLimit": 2,
        });
        cluster.create(DEPLOYMENTS, json!({"metadata": {"name": "web"}, "spec": spec})).unwrap();
        let mut rig =
            Self { cluster, features: Features::of(features::NEWEST), leader: JoinSet::new(), termination_seconds: 1 };
        rig.elect(faults, seed);
        rig
    }

    async fn settled(replicas: i32, strategy: Value) -> Self {
        let rig = Self::new(replicas, strategy, Faults::default(), 0);
        rig.run(10).await;
        rig
    }

    fn elect(&mut self, faults: Faults, seed: u64) {
        let context = Context::new(self.cluster.faulty_client(faults, seed));
        self.leader = JoinSet::new();
        self.leader.spawn(DeploymentOptions { concurrent_deployment_syncs: WORKERS }.start(&context, self.features));
        self.leader.spawn(ReplicaSetOptions { concurrent_replicaset_syncs: WORKERS }.start(&context, self.features));
    }

    /// Each second, pods become ready unless their image is `bad`.
    async fn run(&self, seconds: u32) {
        for _ in 0..seconds {
            sleep(Duration::from_secs(1)).await;
            for pod in self.cluster.list(PODS) {
                let path = format!("{PODS}/{}", pod["metadata"]["name"].as_str().unwrap());
                if !pod["metadata"]["deletionTimestamp"].is_null() {
                    if self.cluster.now().as_second() % self.termination_seconds == 0 {
                        self.cluster.delete(&path, json!({"gracePeriodSeconds": 0})).unwrap();
                    }
                } else if pod["status"].is_null() && pod["spec"]["image"] != "bad" {
                    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": self.cluster.now()});
                    self.cluster.patch(&path, json!({"spec": {"nodeName": "node"}})).unwrap();
                    let status = json!({"status": {"phase": "Running", "conditions": [ready]}});
                    self.cluster.patch(&format!("{path}/status"), status).unwrap();
                }
            }
        }
    }

    async fn change(&self, spec: Value) {
        self.cluster.patch(WEB, json!({"spec": spec})).unwrap();
        self.run(20).await;
    }

    fn sets(&self) -> BTreeMap<String, Value> {
        let image = |set: &Value| set["spec"]["template"]["spec"]["image"].as_str().unwrap().to_owned();
        self.cluster.list(SETS).into_iter().map(|set| (image(&set), set)).collect()
    }

    fn patch_set(&self, image: &str, patch: Value) {
        self.cluster
            .patch(&format!("{SETS}/{}", self.sets()[image]["metadata"]["name"].as_str().unwrap()), patch)
            .unwrap();
    }

    fn sizes(&self) -> Value {
        self.sets().into_iter().map(|(image, set)| (image, set["spec"]["replicas"].clone())).collect()
    }

    fn progress(&self) -> Value {
        let conditions = self.cluster.get(WEB).unwrap()["status"]["conditions"].take();
        conditions.as_array().unwrap().iter().find(|it| it["type"] == "Progressing").unwrap()["reason"].clone()
    }

    /// The pods after each write to one, from this place in the history on.
    fn moments(&self, from: usize) -> Vec<Vec<Value>> {
        let (mut pods, mut moments) = (BTreeMap::new(), Vec::new());
        for (place, change) in self.cluster.history().into_iter().enumerate().filter(|(_, it)| it.resource == "pods") {
            let name = change.new.as_ref().or(change.old.as_ref()).unwrap()["metadata"]["name"].to_string();
            match change.new {
                Some(new) => pods.insert(name, Value::clone(&new)),
                None => pods.remove(&name),
            };
            moments.extend((place >= from).then(|| pods.values().cloned().collect()));
        }
        moments
    }
}

fn rolling(surge: impl Into<Value>, unavailable: impl Into<Value>) -> Value {
    json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge.into(), "maxUnavailable": unavailable.into()}})
}

fn image(image: &str) -> Value {
    json!({"template": {"spec": {"image": image}}})
}

#[tokio::test(start_paused = true)]
async fn terminating_replicas_follow_the_release_and_unknown_status_fields_stay() {
    let mut rig = Rig::settled(3, rolling(1, 0)).await;
    rig.cluster.patch(&format!("{WEB}/status"), json!({"status": {"fromTheFuture": 1}})).unwrap();
    rig.termination_seconds = i64::MAX;
    rig.change(image("2")).await;
    rig.change(json!({"replicas": 2})).await;
    let status = rig.cluster.get(WEB).unwrap()["status"].take();
    assert_eq!([&status["replicas"], &status["terminatingReplicas"], &status["fromTheFuture"]], [2, 4, 1]);

    rig.features = Features::default();
    rig.elect(Faults::default(), 0);
    rig.run(5).await;
    let all = rig.cluster.list(SETS).into_iter().chain(rig.cluster.list(DEPLOYMENTS));
    assert_eq!(all.filter(|it| it["status"]["terminatingReplicas"].is_null()).count(), 3);
}

#[tokio::test(start_paused = true)]
async fn revisions_are_numbered_reused_and_pruned() {
    let rig = Rig::settled(2, rolling("25%", "25%")).await;
    for tag in ["2", "3", "4", "2"] {
        rig.change(image(tag)).await;
    }
    assert_eq!((rig.sizes(), rig.progress()), (json!({"2": 2, "3": 0, "4": 0}), json!("NewReplicaSetAvailable")));
    let expected = json!({REVISION: "5", REVISION_HISTORY: "2", DESIRED_REPLICAS: "2", MAX_REPLICAS: "3"});
    assert_eq!(rig.sets()["2"]["metadata"]["annotations"], expected);
    assert_eq!(rig.sets()["2"]["spec"]["template"]["metadata"]["name"], "kept");

    rig.cluster.patch(WEB, json!({"metadata": {"annotations": {ROLLBACK_TO: "0"}}})).unwrap();
    rig.run(20).await;
    assert_eq!(rig.sizes(), json!({"2": 0, "3": 0, "4": 2}));
    assert_eq!(rig.cluster.get(WEB).unwrap()["metadata"]["annotations"], json!({REVISION: "6"}));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_rollout_times_out_and_scales_in_proportion() {
    let rig = Rig::settled(10, rolling(3, 2)).await;
    rig.change(image("bad")).await;
    sleep(Duration::from_secs(570)).await;
    assert_eq!((rig.sizes(), rig.progress()), (json!({"1": 8, "bad": 5}), json!("ReplicaSetUpdated")));
    sleep(Duration::from_secs(15)).await;
    assert_eq!(rig.progress(), "ProgressDeadlineExceeded");
    for (replicas, sizes) in [(15, json!({"1": 11, "bad": 7})), (0, json!({"1": 0, "bad": 0}))] {
        rig.change(json!({"paused": true, "replicas": replicas})).await;
        assert_eq!(rig.sizes(), sizes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_desired_replicas_annotation_does_not_stop_the_next_rollout() {
    let rig = Rig::settled(2, rolling(1, 0)).await;
    rig.patch_set("1", json!({"metadata": {"annotations": {DESIRED_REPLICAS: "7"}}}));
    rig.change(image("2")).await;
    assert_eq!(rig.sizes(), json!({"1": 0, "2": 2}));
}

#[tokio::test(start_paused = true)]
async fn scaling_and_switching_to_recreate_in_mid_rollout_goes_on() {
    let rig = Rig::settled(4, rolling(1, 1)).await;
    rig.change(image("bad")).await;
    rig.change(json!({"replicas": 6, "strategy": {"type": "Recreate", "rollingUpdate": null}})).await;
    assert_eq!(rig.sizes(), json!({"1": 0, "bad": 6}));
}

#[tokio::test(start_paused = true)]
async fn a_name_that_other_content_has_raises_the_collision_count() {
    let rig = Rig::settled(1, rolling(1, 0)).await;
    rig.patch_set("1", json!({"spec": image("other")}));
    rig.run(20).await;
    assert_eq!(rig.sizes(), json!({"1": 1, "other": 0}));
    assert_eq!(rig.cluster.get(WEB).unwrap()["status"]["collisionCount"], 1);
}

#[tokio::test(start_paused = true)]
async fn a_new_default_that_the_watches_show_at_different_times_replaces_no_pod() {
    for seed in 0..5 {
        let rig = Rig::new(2, rolling(1, 0), Faults { watch_lag: Duration::from_secs(5), ..Faults::default() }, seed);
        rig.run(60).await;
        rig.change(image("2")).await;
        rig.run(100).await;
        let default = json!({"spec": {"template": {"spec": {"newDefault": true}}}});
        rig.patch_set("2", default.clone());
        rig.cluster.patch(WEB, default).unwrap();
        rig.run(60).await;
        assert_eq!(rig.cluster.list(SETS).len(), 2, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_quantity_that_is_only_spelt_otherwise_is_no_new_revision() {
    let mut rig = Rig::settled(1, rolling(1, 0)).await;
    let memory = |amount| json!({"template": {"spec": {"resources": {"limits": {"memory": amount}}}}});
    for (amount, revisions) in [("1Gi", 2), ("1073741824", 2), ("1G", 3)] {
        rig.change(memory(amount)).await;
        rig.elect(Faults::default(), 0);
        rig.run(20).await;
        assert_eq!(rig.cluster.list(SETS).len(), revisions, "{amount}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_most_replicas_overflow_nothing() {
    let mut rig = Rig::settled(2, rolling("100%", "25%")).await;
    rig.change(image("bad")).await;
    rig.leader = JoinSet::new();
    rig.leader.spawn(
        DeploymentOptions { concurrent_deployment_syncs: WORKERS }
            .start(&Context::new(rig.cluster.client()), rig.features),
    );
    rig.change(json!({"replicas": i32::MAX})).await;
    assert_eq!(rig.sizes(), json!({"1": i32::MAX / 2, "bad": i32::MAX / 2 + 1}));
}

#[tokio::test(start_paused = true)]
async fn through_lag_lost_replies_and_new_leaders_a_rollout_keeps_its_bounds() {
    let (watch_lag, latency) = (Duration::from_secs(4), Duration::from_millis(300));
    let faults = Faults { watch_lag, latency, failed_writes: 0.1, lost_replies: 0.1 };
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (replicas, surge, is_recreate) = (rng.i32(2..6), rng.usize(..3), seed % 3 == 0);
        let unavailable = rng.usize(usize::from(surge == 0)..2);
        let strategy = if is_recreate { json!({"type": "Recreate"}) } else { rolling(surge, unavailable) };
        let mut rig = Rig::settled(replicas, strategy).await;
        rig.termination_seconds = 20;
        let (start, replicas) = (rig.cluster.history().len(), usize::try_from(replicas).unwrap());
        for step in 0..10 {
            if step == 0 || rng.u8(..3) == 0 {
                rig.elect(faults, seed + step);
            }
            let tag = if step == 9 { "last" } else { rng.choice(["1", "2", "bad"]).unwrap() };
            rig.cluster.patch(WEB, json!({"spec": image(tag)})).unwrap();
            rig.run(rng.u32(..12)).await;
        }
        rig.run(200).await;

        for pods in rig.moments(start) {
            let active: Vec<_> = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect();
            if is_recreate {
                assert!(pods.iter().all(|pod| pod["spec"]["image"] == pods[0]["spec"]["image"]), "seed {seed}");
            } else {
                let ready = active.iter().filter(|pod| !pod["status"].is_null()).count();
                assert!(active.len() <= replicas + surge, "seed {seed}: {} pods", active.len());
                assert!(ready >= replicas - unavailable, "seed {seed}: {ready} ready");
            }
        }
        let pods = rig.cluster.list(PODS);
        assert!(pods.len() == replicas && pods.iter().all(|pod| pod["spec"]["image"] == "last"), "seed {seed}");
        assert_eq!(rig.progress(), "NewReplicaSetAvailable", "seed {seed}");

        let writes = rig.cluster.history().len();
        rig.elect(Faults::default(), 0);
        rig.run(20).await;
        assert_eq!(rig.cluster.history().len(), writes, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn recreate_waits_for_terminating_pods_that_the_watch_has_yet_to_show() {
    for seed in 0..60 {
        let faults = Faults { watch_lag: Duration::from_secs(10), ..Faults::default() };
        let mut rig = Rig::new(1, json!({"type": "Recreate"}), faults, seed);
        rig.termination_seconds = 60;
        // In two processes, a ReplicaSet's status can be ahead of the pods that the Deployment's controller knows.
        let [lagging, prompt] = [rig.cluster.faulty_client(faults, seed), rig.cluster.client()].map(Context::new);
        rig.leader = JoinSet::new();
        rig.leader.spawn(DeploymentOptions { concurrent_deployment_syncs: WORKERS }.start(&lagging, rig.features));
        rig.leader.spawn(ReplicaSetOptions { concurrent_replicaset_syncs: WORKERS }.start(&prompt, rig.features));
        while rig.cluster.list(PODS).is_empty() {
            rig.run(1).await;
        }
        rig.change(image("2")).await;
        rig.run(150).await;
        assert!(rig.moments(0).iter().all(|pods| pods.len() <= 1), "seed {seed}");
        assert_eq!(rig.sizes(), json!({"1": 0, "2": 1}), "seed {seed}");
    }
}

#[test]
fn the_surge_waits_until_old_replica_sets_have_counted_their_pods() {
    let bounds = Bounds::new(4, Some(&RollingUpdate::default()));
    let old = |is_observed| [Size { replicas: 1, pods: 1, is_observed, ..Size::default() }];
    assert_eq!([false, true].map(|is_observed| grown(bounds, &old(is_observed), 0)), [0, 3]);
}
