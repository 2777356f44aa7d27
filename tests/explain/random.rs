//! Random questions are answered first. Then the same is done with Kubernetes' own scheduler and controller manager.
//!
//! Each seed has a namespace, nodes and a workload of its own, with pods of one size and volumes of one size, so no tie
//! changes a count.

use std::collections::BTreeSet;
use std::fmt::Debug;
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
                           nodelifecycle,taint-eviction-controller,persistentvolume-binder,ephemeral-volume,\
                           pvc-protection,pv-protection";
/// Each kind meets each question within this many seeds.
const SEEDS: u64 = 30;
const KINDS: [&str; 5] = ["Deployment", "StatefulSet", "ReplicaSet", "Job", "DaemonSet"];
const QUESTIONS: [Question; 6] =
    [Question::Apply, Question::Drain, Question::Fail, Question::Headroom, Question::Delete, Question::RemoveNodes];
const CLASS: &str = "by-hand";
/// Kubernetes has done all that it will when nothing has changed for this long.
const REST: Duration = Duration::from_secs(5);

async fn outcomes_agree(Cluster(plane): &Cluster) {
    // The simulated kubelets send no heartbeats, and say so themselves when they stop.
    let flags = [
        "--node-monitor-grace-period=1h",
        "--node-startup-grace-period=1h",
        "--kube-api-qps=200",
        "--pvclaimbinder-sync-period=1s",
    ];
    let _stock = (plane.run_controller_manager(CONTROLLERS, &flags), plane.run_scheduler(&[]));
    let kubelets = Nodes::start(plane.api());
    let class = json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    plane.api().create(paths::STORAGE_CLASSES, object("storage.k8s.io/v1", "StorageClass", CLASS).with(class)).await;
    let first = std::env::var("STERNPOST_FIRST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut rounds = futures::future::join_all((first..first + SEEDS).map(|it| Round::new(plane, &kubelets, it))).await;
    // Asking blocks this thread, on which the kubelets run too.
    let removal = ask(plane, "reader", "what-if --remove-nodes auto").json();
    let questions: Vec<_> = rounds.iter_mut().map(|round| round.ask(&removal)).collect();
    futures::future::join_all(rounds.iter().zip(questions).map(|(round, it)| round.check(&kubelets, it))).await;
}

struct Round<'a> {
    plane: &'a ControlPlane,
    seed: u64,
    question: Question,
    random: Rng,
    /// Of the namespace and the node pool.
    name: String,
    workload: Value,
    /// The pods before the question.
    pods: Vec<Value>,
}

#[derive(Clone, Copy, PartialEq)]
enum Question {
    Apply,
    Drain,
    Fail,
    Headroom,
    Delete,
    RemoveNodes,
}

enum Change {
    Apply(Value),
    Drain(Vec<String>),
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
        let question = QUESTIONS[seed as usize / KINDS.len() % QUESTIONS.len()];
        // Which pod a rollout replaces first could decide whether an ephemeral volume is at hand.
        let may_have_volumes = kind != "DaemonSet" && question != Question::Apply && random.u8(..3) > 0;
        let has_volumes = may_have_volumes || kind == "StatefulSet";
        let room = if has_volumes { add_volumes(api, &mut random, &name, cpus).await } else { cpus.iter().sum() };
        let replicas = match (kind, question) {
            ("DaemonSet", _) => 3,
            ("Job", _) => 2,
            (_, Question::RemoveNodes) => room.div_ceil(2),
            _ => room - random.u32(0..=2),
        };
        let mut workload = random_workload(&mut random, kind, &name, replicas);
        if has_volumes {
            workload = with_claims(&mut random, workload, &name);
        }
        let mut round = Self { plane, seed, question, random, name, workload, pods: Vec::new() };
        api.create(&round.collection(), &round.workload).await;
        round.pods =
            until("the workload runs", async || Some(round.running().await).filter(|it| it.len() == replicas as usize))
                .await;

        let path = |api_version, plural| paths::namespaced(api_version, &round.name, plural);
        // A pod on a dead node holds its quota for a time that the answer does not tell.
        if question != Question::Fail && round.random.bool() {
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

    fn collection(&self) -> String {
        let plural = format!("{}s", text(&self.workload["kind"]).to_lowercase());
        paths::namespaced(text(&self.workload["apiVersion"]), &self.name, &plural)
    }

    async fn running(&self) -> Vec<Value> {
        let mut pods = self.plane.api().list(&paths::pods(&self.name)).await;
        pods.retain(|pod| objects::condition(pod, "Ready")["status"] == "True" && !objects::is_deleting(pod));
        pods
    }

    fn ask(&mut self, removal: &Value) -> (Change, Value) {
        if self.question == Question::RemoveNodes {
            return self.own_part(removal);
        }
        let (question, kind, random) = (self.question, text(&self.workload["kind"]), &mut self.random);
        let node = text(&self.pods[random.usize(..self.pods.len())]["spec"]["nodeName"]).to_owned();
        let (is_scalable, manifest) = (self.workload["spec"]["replicas"].is_u64(), self.workload.clone());
        let change = match (question, kind) {
            (Question::Drain, _) => Change::Drain(vec![node]),
            (Question::Fail, _) => Change::Fail(node),
            (Question::Headroom, _) if is_scalable => Change::ScaleUp,
            (Question::Delete, _) => Change::Delete(["Background", "Foreground", "Orphan"][random.usize(..3)]),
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
            Change::Drain(nodes) => format!("what-if --drain {}", nodes.join(",")),
            Change::Fail(node) => format!("what-if --fail {node}"),
            Change::ScaleUp => format!("what-if --headroom {kind}/app"),
            Change::Delete(policy) => format!("explain delete {kind}/app --cascade={}", policy.to_lowercase()),
        };
        let answer = ask(self.plane, "reader", &format!("{line} -n {}", self.name)).json();
        println!("seed {}: {line}: {}\n{answer}", self.seed, self.workload);
        (change, answer)
    }

    /// What the search of the whole cluster says of this pool. Its nodes must drain, and every pod run again.
    fn own_part(&self, removal: &Value) -> (Change, Value) {
        let removed = items(&removal["removedNodes"]).iter().map(|node| text(node).to_owned());
        let nodes: Vec<_> = removed.filter(|node| node.starts_with(&format!("{}-", self.name))).collect();
        let is_own = |entry: &&Value| text(&entry["pod"]).starts_with(&format!("{}/", self.name));
        let placed = Value::from_iter(items(&removal["placed"]).iter().filter(is_own).cloned());
        println!("seed {}: --remove-nodes: {}\n{nodes:?}: {placed}", self.seed, self.workload);
        assert_eq!(items(&placed).len(), self.evicted_from(&nodes).count(), "seed {}", self.seed);
        (Change::Drain(nodes), json!({"placed": placed, "obstacles": removal["obstacles"]}))
    }

    fn evicted_from(&self, nodes: &[String]) -> impl Iterator<Item = &Value> {
        let is_there = |pod: &&Value| nodes.iter().any(|node| pod["spec"]["nodeName"] == **node);
        self.pods.iter().filter(|_| self.workload["kind"] != "DaemonSet").filter(is_there)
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
            Change::Drain(nodes) => {
                let is_blocked = items(&answer["obstacles"]).iter().any(|obstacle| obstacle["blocks"] == true);
                let patience = if is_blocked { 2 * REST } else { testbed::PATIENCE };
                assert_eq!(self.drain(&nodes, patience).await, !is_blocked, "whether seed {} drains", self.seed);
                if is_blocked {
                    return;
                }
            }
            Change::Delete(policy) => {
                let collections = [("Pod", "pods"), ("PersistentVolumeClaim", "persistentvolumeclaims")]
                    .map(|(kind, plural)| (kind, paths::namespaced("v1", &self.name, plural)));
                let left = async || {
                    let lists = futures::future::join_all(collections.iter().map(|(_, path)| api.list(path))).await;
                    BTreeSet::from_iter(lists.iter().zip(&collections).flat_map(|(list, (kind, _))| {
                        list.iter().map(move |object| (*kind, objects::name(object).to_owned()))
                    }))
                };
                let mut kept = left().await;
                kept.retain(|(kind, name)| {
                    !items(&answer["deleted"]).iter().any(|it| it["kind"] == *kind && it["name"] == *name)
                });
                api.delete_with(&path, json!({"propagationPolicy": policy})).await;
                assert_eq!(answer["blocked"], false, "seed {}", self.seed);
                api.until_gone(&path).await;
                return self.agree("are left", kept, left).await;
            }
        }
        let old: BTreeSet<_> = self.pods.iter().map(objects::uid).collect();
        let started = async || self.running().await.iter().filter(|pod| !old.contains(objects::uid(pod))).count();
        self.agree("new pods run", new, started).await;
    }

    async fn agree<T: PartialEq + Debug>(&self, what: &str, predicted: T, observe: impl AsyncFn() -> T) {
        let what = format!("{predicted:?} {what}, for seed {}", self.seed);
        until(&what, async || observe().await == predicted).await;
        holds_for(REST, &what, async || observe().await == predicted).await;
    }

    /// Returns whether every pod could be evicted in time.
    async fn drain(&self, nodes: &[String], patience: Duration) -> bool {
        let (api, began) = (self.plane.api(), Instant::now());
        for node in nodes {
            api.patch(&paths::node(node), json!({"spec": {"unschedulable": true}})).await;
        }
        for pod in self.evicted_from(nodes) {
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

/// Makes about a volume for each CPU, either on its node or on the network. Returns how many pods have room.
async fn add_volumes(api: &Api, random: &mut Rng, pool: &str, cpus: [u32; 3]) -> u32 {
    let (are_local, counts) = (random.bool(), cpus.map(|cpu| (cpu + random.u32(0..=2)).saturating_sub(1).max(1)));
    for (number, count) in counts.iter().enumerate() {
        let zone = format!("{pool}-{number}");
        let term = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]});
        let source = match are_local {
            true => json!({"local": {"path": "/disk"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}),
            false => json!({"nfs": {"server": "files.test", "path": "/"}}),
        };
        let volume = |serial| objects::volume_from(&format!("{zone}-{serial}"), source.clone()).label("pool", pool);
        api.create_all(paths::VOLUMES, (0..*count).map(|it| volume(it).spec(json!({"storageClassName": CLASS})))).await;
    }
    match are_local {
        true => cpus.iter().zip(&counts).map(|(cpu, count)| cpu.min(count)).sum(),
        false => u32::min(cpus.iter().sum(), counts.iter().sum()),
    }
}

/// A StatefulSet gets a claim template, and any other kind an ephemeral volume.
fn with_claims(random: &mut Rng, workload: Value, pool: &str) -> Value {
    let terms = json!({"storageClassName": CLASS, "selector": {"matchLabels": {"pool": pool}}});
    let claim = objects::claim("data").spec(terms);
    if workload["kind"] == "StatefulSet" {
        let policy = json!({"whenDeleted": if random.bool() { "Delete" } else { "Retain" }});
        return workload.spec(json!({"volumeClaimTemplates": [claim], "persistentVolumeClaimRetentionPolicy": policy}));
    }
    let volume = json!({"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": claim["spec"]}}});
    workload.spec(json!({"template": {"spec": {"volumes": [volume]}}}))
}

async fn evict(api: &Api, pod: &Value) -> bool {
    let (path, name) = (paths::pod(objects::namespace(pod), objects::name(pod)), objects::name(pod));
    // `request` would take a budget's 429 for flow control, and keep trying.
    let request = http::Request::post(format!("{path}/eviction")).header("content-type", "application/json");
    let body = object("policy/v1", "Eviction", name).to_string();
    matches!(api.send(request.body(body.into()).unwrap()).await.unwrap().status().as_u16(), 201 | 404)
}
