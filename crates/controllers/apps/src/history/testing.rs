//! A simulated cluster with a scheduler, kubelets and a garbage collector of claims, and one set in it.

use std::{collections::BTreeMap, num::NonZeroUsize, sync::Arc, time::Duration};

use client::WriteGate;
use controller::Context;
use features::Features;
use serde_json::{Value, json};
use simulator::{Cluster, Faults};
use tokio::{task::JoinHandle, time::sleep};

use crate::{daemon_set::DaemonSetOptions, stateful_set::StatefulSetOptions};

pub(crate) const PODS: &str = "/api/v1/namespaces/default/pods";
pub(crate) const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
pub(crate) const NODES: &str = "/api/v1/nodes";
pub(crate) const REVISIONS: &str = "/apis/apps/v1/namespaces/default/controllerrevisions";
pub(crate) const UNRELIABLE: Faults = Faults {
    watch_lag: Duration::from_secs(3),
    latency: Duration::from_millis(200),
    failed_writes: 0.1,
    lost_replies: 0.1,
};

/// The pods and claims at one moment, by name.
pub(crate) type Moment = BTreeMap<String, Arc<Value>>;

pub(crate) struct Rig {
    pub(crate) cluster: Cluster,
    /// For the next leader.
    pub(crate) features: Features,
    /// `statefulsets` or `daemonsets`. The set's name is `app`.
    plural: &'static str,
    leader: Option<JoinHandle<anyhow::Result<()>>>,
}

impl Rig {
    /// The set runs image 1, and is changed by `spec`. Nothing controls it yet.
    pub(crate) fn new(plural: &'static str, spec: Value) -> Self {
        let cluster = Cluster::new("2030-01-01T00:00:00Z".parse().unwrap());
        let rig = Self { cluster, features: Features::default(), plural, leader: None };
        rig.create_set();
        rig.edit(spec);
        rig
    }

    pub(crate) fn create_set(&self) {
        let pod = json!({"containers": [{"image": "1"}], "fromTheFuture": [1]});
        let spec = json!({
            "selector": {"matchLabels": {"app": "app"}},
            "template": {"metadata": {"labels": {"app": "app"}}, "spec": pod},
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}},
        });
        let set = json!({"metadata": {"name": "app"}, "spec": spec});
        self.cluster.create(self.path().trim_end_matches("/app"), set).unwrap();
    }

    pub(crate) fn path(&self) -> String {
        format!("/apis/apps/v1/namespaces/default/{}/app", self.plural)
    }

    /// Kills any earlier leader.
    pub(crate) fn lead(&mut self, faults: Faults, seed: u64) {
        self.stop();
        self.leader = Some(self.spawn(&Context::new(self.cluster.faulty_client(faults, seed))));
    }

    pub(crate) fn stop(&mut self) {
        self.leader.take().inspect(JoinHandle::abort);
    }

    pub(crate) fn shadow(&self) {
        self.spawn(&Context::new(self.cluster.client()).for_controller(&WriteGate::shadow()));
    }

    fn spawn(&self, context: &Context) -> JoinHandle<anyhow::Result<()>> {
        let workers = NonZeroUsize::MIN;
        match self.plural {
            "statefulsets" => {
                tokio::spawn(StatefulSetOptions { concurrent_statefulset_syncs: workers }.start(context, self.features))
            }
            _ => tokio::spawn(DaemonSetOptions { concurrent_daemonset_syncs: workers }.start(context)),
        }
    }

    pub(crate) fn edit(&self, spec: Value) {
        self.cluster.patch(&self.path(), json!({"spec": spec})).unwrap();
    }

    /// An image with `unready` in its name never becomes ready, and one with `failing` fails.
    pub(crate) fn set_image(&self, image: &str) {
        self.edit(json!({"template": {"spec": {"containers": [{"image": image}]}}}));
    }

    pub(crate) fn add_node(&self, name: &str) {
        self.cluster.create(NODES, json!({"metadata": {"name": name}, "spec": {}})).unwrap();
    }

    pub(crate) fn status<const N: usize>(&self, fields: [&str; N]) -> [Value; N] {
        let set = self.cluster.get(&self.path()).unwrap();
        fields.map(|field| set["status"][field].clone())
    }

    pub(crate) fn names(&self, collection: &str) -> Vec<String> {
        self.cluster.list(collection).iter().map(|object| name(object).to_owned()).collect()
    }

    pub(crate) fn images(&self) -> Vec<String> {
        self.cluster.list(PODS).iter().map(|pod| image(pod).to_owned()).collect()
    }

    pub(crate) fn created(&self, resource: &str) -> Vec<Arc<Value>> {
        let creations = self.cluster.history().into_iter().filter(|it| it.resource == resource && it.old.is_none());
        creations.filter_map(|change| change.new).collect()
    }

    /// Calls `check` after each write to a pod, with the pod before and after it.
    pub(crate) fn replay(&self, mut check: impl FnMut(&Moment, Option<&Value>, Option<&Value>)) {
        let mut moment = Moment::new();
        for change in self.cluster.history() {
            if change.resource == "pods" || change.resource == "persistentvolumeclaims" {
                change.old.iter().for_each(|old| drop(moment.remove(name(old))));
                moment.extend(change.new.iter().map(|new| (name(new).to_owned(), new.clone())));
            }
            if change.resource == "pods" {
                check(&moment, change.old.as_deref(), change.new.as_deref());
            }
        }
    }

    /// Each second, every pod takes one step: it is bound, starts or stops.
    pub(crate) async fn run(&self, seconds: u32) {
        let mut settled_at = 0;
        for _ in 0..seconds {
            sleep(Duration::from_secs(1)).await;
            let version = self.version();
            if std::mem::replace(&mut settled_at, version) != version {
                self.step();
            }
        }
    }

    pub(crate) fn version(&self) -> usize {
        let nothing = self.cluster.get("/api/v1/nothings").unwrap();
        nothing["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
    }

    pub(crate) fn step(&self) {
        let pods = self.cluster.list(PODS);
        for pod in &pods {
            let path = format!("{PODS}/{}", name(pod));
            if is_terminating(pod) {
                self.cluster.delete(&path, json!({"gracePeriodSeconds": 0})).unwrap();
            } else if pod["spec"]["nodeName"].is_null() {
                self.cluster.patch(&path, json!({"spec": {"nodeName": node(pod)}})).unwrap();
            } else if pod["status"].is_null() {
                self.start_pod(pod);
            }
        }
        for claim in self.cluster.list(CLAIMS) {
            let owner = &claim["metadata"]["ownerReferences"][0];
            if owner["kind"] == "Pod" && pods.iter().all(|pod| pod["metadata"]["uid"] != owner["uid"]) {
                self.cluster.delete(&format!("{CLAIMS}/{}", name(&claim)), Value::Null).unwrap();
            }
        }
    }

    pub(crate) fn start_pod(&self, pod: &Value) {
        let ready = json!([{"type": "Ready", "status": "True", "lastTransitionTime": self.cluster.now()}]);
        let status = match image(pod) {
            image if image.contains("failing") => json!({"phase": "Failed"}),
            image if image.contains("unready") => json!({"phase": "Running"}),
            _ => json!({"phase": "Running", "conditions": ready}),
        };
        self.cluster.patch(&format!("{PODS}/{}/status", name(pod)), json!({"status": status})).unwrap();
    }

    pub(crate) fn fail_pod(&self, name: &str) {
        let status = json!({"status": {"phase": "Failed", "conditions": null}});
        self.cluster.patch(&format!("{PODS}/{name}/status"), status).unwrap();
    }

    /// Starts another leader, which must find nothing to do.
    pub(crate) async fn assert_settled(&mut self) {
        let before = self.cluster.history().len();
        self.lead(Faults::default(), 0);
        self.run(30).await;
        assert!(self.cluster.history().len() == before, "{:#?}", self.cluster.history().get(before));
    }

    /// What the garbage collector does for a deletion with the orphan policy.
    pub(crate) fn orphan_set(&self) {
        self.cluster.delete(&self.path(), json!({"propagationPolicy": "Orphan"})).unwrap();
        for collection in [CLAIMS, PODS, REVISIONS] {
            for name in self.names(collection) {
                let released = json!({"metadata": {"ownerReferences": null}});
                self.cluster.patch(&format!("{collection}/{name}"), released).unwrap();
            }
        }
        self.cluster.patch(&self.path(), json!({"metadata": {"finalizers": null}})).unwrap();
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.stop();
    }
}

pub(crate) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub(crate) fn image(pod: &Value) -> &str {
    pod["spec"]["containers"][0]["image"].as_str().unwrap()
}

pub(crate) fn node(pod: &Value) -> &str {
    let required = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str().unwrap_or("any")
}

pub(crate) fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

pub(crate) fn is_healthy(pod: &Value) -> bool {
    pod["status"]["conditions"][0]["status"] == "True" && !is_terminating(pod)
}

/// The shadow of this controller has agreed with the live one, and is waiting for nothing.
pub(crate) fn assert_shadow_agreed(controller: &str) {
    let metrics = metrics::encode();
    let has = |series: &str| metrics.contains(&format!("{{controller=\"{controller}\",{series}}} 0\n"));
    let is_clean = [r#"result="disagreed""#, r#"state="overdue""#, r#"state="waiting""#].into_iter().all(has);
    assert!(is_clean && !has(r#"result="agreed""#), "{metrics}");
}
