//! Runs scenarios one after another on a shared control plane, against sternpost or the real kube-scheduler.
//!
//! `TEST_SCHEDULER=kube-scheduler` chooses the real one, and leaves out the scenarios listed as differing there.
//! `TEST_SCENARIO=NAME` runs that scenario alone, listed or not.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use serde_json::{Value, json};
use testbed::objects::{self, Edit, condition, text};
use testbed::{Api, ControlPlane, Process, Proxy, SCHEDULER, Tool, holds, paths, stand_aside};

/// Declares a test that starts one control plane and runs each `async fn(&Scene)` on it. A scenario on which
/// kube-scheduler is known to differ is followed by `=> "how"`. With `test needs API:`, all of them stand aside on an
/// older server that lacks the API.
macro_rules! scenarios {
    ($test:ident $(needs $api:ident)?: $($scenario:ident $(=> $difference:literal)?),+ $(,)?) => {
        #[tokio::test]
        async fn $test() {
            let mut plane = None;
            $(if $crate::harness::lacks(plane.insert(testbed::ControlPlane::start().await), $api).await {
                return;
            })?
            $(if $crate::harness::is_wanted(stringify!($scenario), None $(.or(Some($difference)))?) {
                let scene = $crate::harness::Scene::open(&mut plane, stringify!($scenario)).await;
                Box::pin($scenario(&scene)).await;
                scene.close().await;
            })+
        }
    };
}
pub(crate) use scenarios;

pub(crate) fn is_upstream() -> bool {
    match std::env::var("TEST_SCHEDULER").as_deref() {
        Ok("kube-scheduler") => true,
        Ok("sternpost") | Err(_) => false,
        Ok(other) => panic!("TEST_SCHEDULER is {other:?}; expected sternpost or kube-scheduler"),
    }
}

pub(crate) fn is_wanted(scenario: &str, difference: Option<&str>) -> bool {
    match (std::env::var("TEST_SCENARIO"), difference) {
        (Ok(only), _) => only == scenario,
        (Err(_), Some(difference)) if is_upstream() => {
            println!("{scenario} is left out, because kube-scheduler {difference}");
            false
        }
        _ => true,
    }
}

/// Whether a server before 1.34 does not serve `api`, such as `/apis/resource.k8s.io/v1`.
pub(crate) async fn lacks(plane: &ControlPlane, api: &str) -> bool {
    let lacks = plane.api().minor_version().await < 34 && !plane.api().exists(api).await;
    if lacks {
        stand_aside(&format!("this server does not serve {api}"));
    }
    lacks
}

/// One scenario's view of the cluster. It starts with its own namespace, and without nodes or pods.
pub(crate) struct Scene<'a> {
    pub(crate) plane: &'a ControlPlane,
    pub(crate) api: &'a Api,
    pub(crate) namespace: String,
    opened: Instant,
}

impl<'a> Scene<'a> {
    pub(crate) async fn open(plane: &'a mut Option<ControlPlane>, scenario: &str) -> Self {
        let plane: &ControlPlane = match plane {
            Some(plane) => plane,
            None => plane.insert(ControlPlane::start().await),
        };
        println!("scenario {scenario}");
        let namespace = scenario[..scenario.len().min(63)].trim_end_matches('_').replace('_', "-");
        plane.api().create_namespace(&namespace).await;
        Self { plane, api: plane.api(), namespace, opened: Instant::now() }
    }

    pub(crate) async fn close(self) {
        self.api.delete_with(&paths::pods(&self.namespace), json!({"gracePeriodSeconds": 0})).await;
        self.api.delete(paths::NODES).await;
        println!("{} passed in {:.1?}", self.namespace, self.opened.elapsed());
    }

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
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let base = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": self.plane.kubeconfig_for(SCHEDULER), "qps": -1},
            "leaderElection": {"leaderElect": false},
        });
        let name = format!("scheduler-{}.json", STARTED.fetch_add(1, Ordering::Relaxed));
        let file = format!("--config={}", self.plane.sandbox().write(&name, base.with(config).to_string()).display());
        let flags = [&[&file, "--secure-port=0"], flags].concat();
        if is_upstream() {
            Process::run(Tool::Scheduler.path(), flags)
        } else {
            Process::run(env!("CARGO_BIN_EXE_sternpost"), flags.into_iter().chain(["--controllers=scheduler"]))
        }
    }

    /// A fault proxy for [`Scene::scheduler_behind`].
    pub(crate) async fn proxy(&self) -> Proxy {
        Proxy::start_as(self.plane, SCHEDULER).await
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
