//! What a scheduler's scenario starts from.

use serde_json::{Value, json};
use testbed::objects::{self, Edit, condition, text};
use testbed::{Api, ControlPlane, Process, Proxy, SCHEDULER, Tool, holds, paths};

use crate::harness::Fixture;
use crate::support::{BINARY, scheduler_config};

pub(crate) fn is_upstream() -> bool {
    match std::env::var("TEST_SCHEDULER").as_deref() {
        Ok("kube-scheduler") => true,
        Ok("sternpost") | Err(_) => false,
        Ok(other) => panic!("TEST_SCHEDULER is {other:?}; expected sternpost or kube-scheduler"),
    }
}

/// A cluster without nodes or pods, and a namespace in it.
pub(crate) struct Scene {
    pub(crate) plane: ControlPlane,
    pub(crate) api: Api,
    pub(crate) namespace: String,
}

impl Fixture for Scene {
    async fn set_up(plane: ControlPlane) -> Self {
        let api = plane.api().clone();
        Self { namespace: api.create_namespace("scene").await.into(), api, plane }
    }
}

impl Scene {
    /// Whether the control plane is older than Kubernetes 1.`minor`.
    pub(crate) async fn predates(&self, minor: u32) -> bool {
        self.api.minor_version().await < minor
    }

    /// Starts the scheduler with the default profile and the built-in role. Dropping the process stops it.
    pub(crate) fn scheduler(&self) -> Process {
        self.scheduler_with(json!({}))
    }

    /// Like [`Scene::scheduler`], with `config` merged into the configuration file.
    pub(crate) fn scheduler_with(&self, config: Value) -> Process {
        self.scheduler_with_flags(config, &[])
    }

    pub(crate) fn scheduler_with_flags(&self, config: Value, flags: &[&str]) -> Process {
        let base = json!({
            "clientConnection": {"kubeconfig": self.plane.kubeconfig_for(SCHEDULER), "qps": -1},
            "leaderElection": {"leaderElect": false},
        });
        let file = scheduler_config(self.plane.sandbox(), base.with(config));
        let flags = [&[&file, "--secure-port=0"], flags].concat();
        if is_upstream() {
            Process::run(Tool::Scheduler.path(), flags)
        } else {
            Process::run(BINARY, flags.into_iter().chain(["--controllers=scheduler"]))
        }
    }

    /// A fault proxy for [`Scene::scheduler_behind`].
    pub(crate) async fn proxy(&self) -> Proxy {
        Proxy::start_as(&self.plane, SCHEDULER).await
    }

    pub(crate) fn scheduler_behind(&self, proxy: &Proxy) -> Process {
        self.scheduler_with(json!({"clientConnection": {"kubeconfig": proxy.kubeconfig()}}))
    }

    pub(crate) async fn add_node(&self, node: Value) -> Value {
        self.api.create(paths::NODES, node).await
    }

    pub(crate) async fn add_pod(&self, pod: Value) -> Value {
        self.api.create(&paths::pods(&self.namespace), pod).await
    }

    pub(crate) fn pod_path(&self, pod: &str) -> String {
        paths::pod(&self.namespace, pod)
    }

    pub(crate) async fn pod(&self, pod: &str) -> Value {
        self.api.get(&self.pod_path(pod)).await
    }

    pub(crate) async fn delete_pod(&self, pod: &str) {
        self.api.delete_with(&self.pod_path(pod), json!({"gracePeriodSeconds": 0})).await;
    }

    /// Binds the pod as another scheduler would.
    pub(crate) async fn bind(&self, pod: &str, node: &str) {
        let binding = json!({"metadata": {"name": pod}, "target": {"name": node}});
        self.api.create(&format!("{}/binding", self.pod_path(pod)), binding).await;
    }

    /// Waits until the pod is bound, and returns its node.
    pub(crate) async fn bound(&self, pod: &str) -> String {
        self.api.until_bound(&self.namespace, pod).await
    }

    /// Waits until the pod's `PodScheduled` message contains `part`, and returns that condition.
    pub(crate) async fn refused(&self, pod: &str, part: &str) -> Value {
        let says = |pod: &Value| {
            assert_eq!(pod["spec"]["nodeName"], Value::Null, "{} was bound", objects::name(pod));
            text(&condition(pod, "PodScheduled")["message"]).contains(part)
        };
        let pod = self.api.until(&self.pod_path(pod), &format!("is refused with {part:?}"), says).await;
        condition(&pod, "PodScheduled").clone()
    }

    pub(crate) async fn stays_pending(&self, pod: &str) {
        holds(&format!("{pod} is pending"), async || self.pod(pod).await["spec"]["nodeName"].is_null()).await;
    }

    pub(crate) async fn event(&self, pod: &str, reason: &str) -> Value {
        self.api.until_event(&self.namespace, pod, reason).await
    }
}

/// A pod that requests only this much CPU. A node has 4.
pub(crate) fn pod(name: &str, cpu: &str) -> Value {
    objects::pod(name).requests(json!({"cpu": cpu}))
}
