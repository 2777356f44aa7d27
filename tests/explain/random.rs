//! Random questions are answered first. Then the same is done with Kubernetes' own scheduler and controller manager.
//!
//! Each seed has a namespace, nodes and a workload of its own, with pods of one size, so no tie changes a count.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};
use testbed::objects::{self, Edit, items, node, object, text};
use testbed::{Api, ControlPlane, Nodes, holds_for, paths, until};

use super::dumps::{ZONE, asking, workload};
use super::rig::{Cluster, ask};

scenarios! {
    outcomes_agree,
}

const CONTROLLERS: &str = "deployment,replicaset,statefulset,daemonset,job,disruption,resourcequota,garbagecollector,\
                           nodelifecycle,taint-eviction-controller";
/// Each kind meets each question within this many seeds.
const SEEDS: u64 = 25;
const KINDS: [&str; 5] = ["Deployment", "StatefulSet", "ReplicaSet", "Job", "DaemonSet"];
/// Kubernetes has done all that it will when nothing has changed for this long.
const REST: Duration = Duration::from_secs(5);

async fn outcomes_agree(Cluster(plane): &Cluster) {
    // The simulated kubelets send no heartbeats, and say so themselves when they stop.
    let flags = ["--node-monitor-grace-period=1h", "--node-startup-grace-period=1h", "--kube-api-qps=200"];
    let _stock = (plane.run_controller_manager(CONTROLLERS, &flags), plane.run_scheduler(&[]));
    let kubelets = Nodes::start(plane.api());
    let first = std::env::var("STERNPOST_FIRST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut rounds = futures::future::join_all((first..first + SEEDS).map(|it| Round::new(plane, &kubelets, it))).await;
    // Asking blocks this thread, on which the kubelets run too.
    let questions: Vec<_> = rounds.iter_mut().map(Round::ask).collect();
    futures::future::join_all(rounds.iter().zip(questions).map(|(round, it)| round.check(&kubelets, it))).await;
}

struct Round<'a> {
    plane: &'a ControlPlane,
    seed: u64,
    random: Rng,
    /// Of the namespace and the node pool.
    name: String,
    workload: Value,
    /// The pods before the question.
    pods: Vec<Value>,
}

enum Change {
    Apply(Value),
    Drain(String),
    Fail(String),
    ScaleUp,
    Delete(&'static str),
}

impl<'a> Round<'a> {
    async fn new(plane: &'a ControlPlane, kubelets: &Nodes, seed: u64) -> Self {
        let (api, mut random, name) = (plane.api(), Rng::with_seed(seed), format!("seed-{seed}"));
        api.create_namespace(&name).await;
        let cpus = [(); 3].map(|()| random.u32(1..=3));
        for (number, cpu) in cpus.iter().enumerate() {
            let its_name = format!("{name}-{number}");
            let its = node(&its_name).label("pool", &name).label(ZONE, &its_name);
            kubelets.add(its.capacity(json!({"cpu": cpu.to_string()}))).await;
        }
        let kind = KINDS[seed as usize % KINDS.len()];
        let replicas = match kind {
            "DaemonSet" => 3,
            "Job" => 2,
            _ => cpus.iter().sum::<u32>() - random.u32(0..=2),
        };
        let workload = random_workload(&mut random, kind, &name, replicas);
        let mut round = Self { plane, seed, random, name, workload, pods: Vec::new() };
        api.create(&round.collection(), &round.workload).await;
        round.pods =
            until("the workload runs", async || Some(round.running().await).filter(|it| it.len() == replicas as usize))
                .await;

        let path = |api_version, plural| paths::namespaced(api_version, &round.name, plural);
        // A pod on a dead node holds its quota for a time that the answer does not tell.
        if round.question() != 2 && round.random.bool() {
            let hard = json!({"hard": {"pods": (replicas + round.random.u32(0..=1)).to_string()}});
            api.create(&path("v1", "resourcequotas"), object("v1", "ResourceQuota", "q").spec(hard)).await;
            api.until(&path("v1", "resourcequotas/q"), "it is counted", |it| {
                it["status"]["used"]["pods"] == *replicas.to_string()
            })
            .await;
        }
        if !matches!(kind, "DaemonSet" | "Job") && round.random.u8(..4) > 0 {
            let terms = json!({"selector": {}, "maxUnavailable": round.random.u32(0..=2)});
            api.create(
                &path("policy/v1", "poddisruptionbudgets"),
                object("policy/v1", "PodDisruptionBudget", "b").spec(terms),
            )
            .await;
        }
        round
    }

    fn question(&self) -> u64 {
        self.seed / KINDS.len() as u64 % 5
    }

    fn collection(&self) -> String {
        let plural = format!("{}s", text(&self.workload["kind"]).to_lowercase());
        paths::namespaced(text(&self.workload["apiVersion"]), &self.name, &plural)
    }

    async fn running(&self) -> Vec<Value> {
        let mut pods = self.plane.api().list(&paths::pods(&self.name)).await;
        pods.retain(|pod| objects::condition(pod, "Ready")["status"] == "True" && !objects::is_deleting(pod));
        pods
    }

    fn ask(&mut self) -> (Change, Value) {
        let (question, kind, random) = (self.question(), text(&self.workload["kind"]), &mut self.random);
        let node = text(&self.pods[random.usize(..self.pods.len())]["spec"]["nodeName"]).to_owned();
        let (is_scalable, manifest) = (self.workload["spec"]["replicas"].is_u64(), self.workload.clone());
        let change = match (question, kind) {
            (1, _) => Change::Drain(node),
            (2, _) => Change::Fail(node),
            (3, _) if is_scalable => Change::ScaleUp,
            (4, _) => Change::Delete(["Background", "Foreground", "Orphan"][random.usize(..3)]),
            (_, "Job") => Change::Apply(manifest.spec(json!({"parallelism": random.u32(2..=9)}))),
            (_, "ReplicaSet") => Change::Apply(manifest.spec(json!({"replicas": random.u32(1..=9)}))),
            _ => {
                let mut spec = asking(json!({"requests": {"cpu": if random.u8(..4) == 0 { "9" } else { "1" }}}));
                spec["containers"][0]["image"] = "app:2".into();
                Change::Apply(manifest.spec(json!({"template": {"spec": spec}})))
            }
        };
        let line = match &change {
            Change::Apply(manifest) => {
                format!("what-if -f {}", self.plane.sandbox().write(&self.name, manifest.to_string()).display())
            }
            Change::Drain(node) => format!("what-if --drain {node}"),
            Change::Fail(node) => format!("what-if --fail {node}"),
            Change::ScaleUp => format!("what-if --headroom {kind}/app"),
            Change::Delete(policy) => format!("explain delete {kind}/app --cascade={}", policy.to_lowercase()),
        };
        let answer = ask(self.plane, "reader", &format!("{line} -n {}", self.name)).json();
        println!("seed {}: {line}: {}\n{answer}", self.seed, self.workload);
        (change, answer)
    }

    async fn check(&self, kubelets: &Nodes, (change, answer): (Change, Value)) {
        let (api, path) = (self.plane.api(), format!("{}/app", self.collection()));
        let mut new = items(&answer["placed"]).len();
        match change {
            Change::Apply(manifest) => drop(api.patch(&path, json!({"spec": manifest["spec"]})).await),
            Change::Fail(node) => kubelets.power_off(&node).await,
            Change::ScaleUp => {
                new = answer["headroom"].as_u64().unwrap() as usize;
                api.patch(&path, json!({"spec": {"replicas": self.pods.len() + new + 2}})).await;
            }
            Change::Drain(node) => {
                let is_blocked = items(&answer["obstacles"]).iter().any(|obstacle| obstacle["blocks"] == true);
                let patience = if is_blocked { 2 * REST } else { testbed::PATIENCE };
                assert_eq!(self.drain(&node, patience).await, !is_blocked, "whether seed {} drains", self.seed);
                if is_blocked {
                    return;
                }
            }
            Change::Delete(policy) => {
                api.delete_with(&path, json!({"propagationPolicy": policy})).await;
                let deleted = items(&answer["deleted"]).iter().filter(|it| it["kind"] == "Pod").count();
                assert_eq!(answer["blocked"], false, "seed {}", self.seed);
                api.until_gone(&path).await;
                let left = async || api.list(&paths::pods(&self.name)).await.len();
                return self.agree("pods are left", self.pods.len() - deleted, left).await;
            }
        }
        let old: BTreeSet<_> = self.pods.iter().map(objects::uid).collect();
        let started = async || self.running().await.iter().filter(|pod| !old.contains(objects::uid(pod))).count();
        self.agree("new pods run", new, started).await;
    }

    async fn agree(&self, what: &str, predicted: usize, count: impl AsyncFn() -> usize) {
        let what = format!("{predicted} {what}, for seed {}", self.seed);
        until(&what, async || count().await == predicted).await;
        holds_for(REST, &what, async || count().await == predicted).await;
    }

    /// Returns whether every pod could be evicted in time.
    async fn drain(&self, node: &str, patience: Duration) -> bool {
        let (api, began) = (self.plane.api(), Instant::now());
        api.patch(&paths::node(node), json!({"spec": {"unschedulable": true}})).await;
        let is_evicted = |pod: &&Value| pod["spec"]["nodeName"] == node && self.workload["kind"] != "DaemonSet";
        for pod in self.pods.iter().filter(is_evicted) {
            while !evict(api, pod).await {
                if began.elapsed() > patience {
                    return false;
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
        true
    }
}

fn random_workload(random: &mut Rng, kind: &str, pool: &str, replicas: u32) -> Value {
    let briefly = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1});
    let spec = asking(json!({"requests": {"cpu": "1"}})).with(json!({
        "nodeSelector": {"pool": pool},
        "tolerations": [briefly],
        "terminationGracePeriodSeconds": 30 * random.u32(0..=1),
    }));
    let (all, surge) = (workload(kind, "app", replicas, spec), random.u32(0..=2));
    let unavailable = random.u32(u32::from(surge == 0)..=1);
    match kind {
        "Deployment" => {
            all.spec(json!({"strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}}))
        }
        "StatefulSet" => {
            all.spec(json!({"podManagementPolicy": if random.bool() { "Parallel" } else { "OrderedReady" }}))
        }
        "DaemonSet" => all.spec(json!({"replicas": null})),
        "Job" => all.with(json!({"apiVersion": "batch/v1"})).spec(json!({
            "replicas": null, "selector": null, "parallelism": replicas, "backoffLimit": 6 * random.u32(0..=1),
            "template": {"spec": {"restartPolicy": "Never"}},
        })),
        _ => all,
    }
}

async fn evict(api: &Api, pod: &Value) -> bool {
    let (path, name) = (paths::pod(objects::namespace(pod), objects::name(pod)), objects::name(pod));
    // `request` would take a budget's 429 for flow control, and keep trying.
    let request = http::Request::post(format!("{path}/eviction")).header("content-type", "application/json");
    let body = object("policy/v1", "Eviction", name).to_string();
    matches!(api.send(request.body(body.into()).unwrap()).await.unwrap().status().as_u16(), 201 | 404)
}
