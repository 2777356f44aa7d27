use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{IsTerminal, stdout};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testbed::objects::{self, Edit, is_deleting, name, text};
use testbed::{Api, Attacher, Behaviour, Nodes, Operation, paths, until};

const NS: &str = "default";
const ZONE: &str = "topology.kubernetes.io/zone";
const NODE_TTL: &str = "node.alpha.kubernetes.io/ttl";

pub(super) struct Stage<'a> {
    pub(super) api: &'a Api,
    pub(super) nodes: Nodes,
    pub(super) attacher: Attacher,
}

impl Stage<'_> {
    pub(super) async fn play(&self) {
        self.placing().await;
        self.serving().await;
        self.waking().await;
        self.cascading().await;
        self.expiring().await;
        self.moving_a_disk().await;
        self.node_ttl().await;
    }

    async fn placing(&self) {
        title("Placing pods");
        act("Add three nodes in three zones, and a Deployment of six pods that spread over zones");
        for zone in ["a", "b", "c"] {
            self.nodes.add(objects::node(&format!("node-{zone}")).label(ZONE, zone)).await;
        }
        let spread = json!({
            "topologyKey": ZONE,
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": "web"}},
        });
        self.deploy("web", 6, json!({"topologySpreadConstraints": [spread]})).await;
        let pods = self.until_running("app%3Dweb", 6).await;
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for pod in &pods {
            by_node.entry(node_of(pod)).or_default().push(name(pod));
        }
        for (node, pods) in by_node {
            see(format_args!("{node} runs {}", pods.join(", ")));
        }
    }

    async fn serving(&self) {
        title("Serving and rolling out");
        act("Put a Service in front of the Deployment");
        let service =
            objects::object("v1", "Service", "web").spec(json!({"selector": {"app": "web"}, "ports": [{"port": 80}]}));
        self.api.create(&paths::namespaced("v1", NS, "services"), service).await;
        let old = self.until_served(&[]).await;
        see(format_args!("its EndpointSlice has {} ready pods", old.len()));

        act("Change the template");
        let template = json!({"metadata": {"annotations": {"example.test/version": "2"}}});
        self.api.patch(&paths::deployment(NS, "web"), json!({"spec": {"template": template}})).await;
        let new = self.until_served(&old).await;
        see(format_args!("{} new pods have taken their place: {}", new.len(), new.join(", ")));
    }

    /// Waits until the Service has six endpoints, all ready and none of them `old`, and returns their pods.
    async fn until_served(&self, old: &[String]) -> Vec<String> {
        let slices = paths::namespaced("discovery.k8s.io/v1", NS, "endpointslices");
        until("the Service has its pods", async || {
            let slices = self.api.list(&format!("{slices}?labelSelector=kubernetes.io/service-name%3Dweb")).await;
            let endpoints: Vec<_> = slices.iter().flat_map(|slice| objects::items(&slice["endpoints"])).collect();
            let pods: Vec<_> = endpoints.iter().map(|it| text(&it["targetRef"]["name"]).to_owned()).collect();
            let are_ready = endpoints.iter().all(|it| it["conditions"]["ready"] == true);
            (pods.len() == 6 && are_ready && !pods.iter().any(|pod| old.contains(pod))).then_some(pods)
        })
        .await
    }

    async fn waking(&self) {
        title("Waking a stuck pod");
        act("Add a GPU node that is tainted for maintenance, and a pod that needs a GPU");
        let (gpu, taint) = (json!({"example.test/gpu": "1"}), json!({"key": "maintenance", "effect": "NoSchedule"}));
        self.nodes.add(objects::node("node-gpu").capacity(gpu.clone()).spec(json!({"taints": [taint]}))).await;
        self.api.create(&paths::pods(NS), objects::pod("trainer").requests(gpu)).await;
        let message = self.api.until_unschedulable(NS, "trainer").await;
        let first_sentence = message.split_once(". ").map_or(&*message, |(first, _)| first);
        see(format_args!("trainer waits: {first_sentence}"));

        act("Remove the taint");
        let start = Instant::now();
        self.api.patch(&paths::node("node-gpu"), json!({"spec": {"taints": null}})).await;
        let node = self.api.until_bound(NS, "trainer").await;
        see(format_args!("trainer is on {node} within {} ms", start.elapsed().as_millis()));
    }

    async fn cascading(&self) {
        title("Collecting garbage");
        let (sets, pods) = (paths::replica_sets(NS), format!("{}?labelSelector=app%3Dweb", paths::pods(NS)));
        let count = async || (self.api.list(&sets).await.len(), self.api.list(&pods).await.len());
        let (set_count, pod_count) = count().await;
        act("Delete the Deployment, and nothing else");
        self.api.delete(&paths::deployment(NS, "web")).await;
        until("the Deployment's dependents are gone", async || count().await == (0, 0)).await;
        see(format_args!("{set_count} ReplicaSets and {pod_count} pods follow it"));
    }

    async fn expiring(&self) {
        title("Expiring a finished Job");
        act("Run a Job with ttlSecondsAfterFinished: 3");
        self.api.create(&paths::jobs(NS), objects::job("report").spec(json!({"ttlSecondsAfterFinished": 3}))).await;
        let pod = self.until_running("job-name%3Dreport", 1).await.remove(0);
        self.nodes.finish_pod(NS, name(&pod), 0).await;
        let finished = Instant::now();
        see(format_args!("{} succeeds on {}", name(&pod), node_of(&pod)));
        self.api.until_gone(&paths::job(NS, "report")).await;
        self.api.until_gone(&paths::pod(NS, name(&pod))).await;
        see(format_args!("the Job and its pod are gone {:.1?} later", finished.elapsed()));
    }

    async fn moving_a_disk(&self) {
        title("Moving a disk");
        act("Start a database on a ReadWriteOnce volume");
        self.attacher.set(Operation::Detach, Behaviour::Slow(Duration::from_secs(1)));
        self.api.create_bound_volume(NS, objects::volume("data")).await;
        self.deploy("db", 1, json!({"volumes": objects::pod("db").claims(&["data"])["spec"]["volumes"]})).await;
        let first = self.until_running("app%3Ddb", 1).await.remove(0);
        let told = self.tell_disk_history(0, &first);

        act(format_args!("Drain it from {}", node_of(&first)));
        let node = paths::node(node_of(&first));
        self.api.patch(&node, json!({"spec": {"unschedulable": true}})).await;
        self.api.delete(&paths::pod(NS, name(&first))).await;
        let second = self.until_running("app%3Ddb", 1).await.remove(0);
        self.tell_disk_history(told, &second);
        self.api.patch(&node, json!({"spec": {"unschedulable": null}})).await;
    }

    /// Prints the driver's calls after the first `told`, and returns how many there are in all.
    fn tell_disk_history(&self, told: usize, user: &Value) -> usize {
        let history = self.attacher.history("data");
        for call in &history[told..] {
            let verb = if call.operation == Operation::Attach { "attached to" } else { "detached from" };
            see(format_args!("the disk is {verb} {}", call.node));
        }
        see(format_args!("{} runs on {}", name(user), node_of(user)));
        history.len()
    }

    async fn node_ttl(&self) {
        title("Telling kubelets how long to cache");
        let small = self.until_node_ttl("0").await;
        act("Grow the cluster past 100 nodes");
        let spare =
            |i| objects::node(&format!("spare-{i}")).label("spare", "true").spec(json!({"unschedulable": true}));
        self.api.create_all(paths::NODES, (small..101).map(spare)).await;
        self.until_node_ttl("15").await;
        act("Shrink it again");
        self.api.delete(&format!("{}?labelSelector=spare", paths::NODES)).await;
        self.until_node_ttl("0").await;
    }

    /// Waits until every node has this TTL, says so, and returns the number of nodes.
    async fn until_node_ttl(&self, seconds: &str) -> usize {
        let count = until(&format!("every node's TTL is {seconds}"), async || {
            let nodes = self.api.list(paths::NODES).await;
            nodes.iter().all(|node| node["metadata"]["annotations"][NODE_TTL] == seconds).then_some(nodes.len())
        })
        .await;
        see(format_args!("all {count} nodes have {NODE_TTL}={seconds}"));
        count
    }

    async fn deploy(&self, app: &str, replicas: u32, pod_spec: Value) {
        let deployment = objects::deployment(app, replicas).spec(json!({"template": {"spec": pod_spec}}));
        self.api.create(&paths::deployments(NS), deployment).await;
    }

    async fn until_running(&self, selector: &str, count: usize) -> Vec<Value> {
        let path = format!("{}?labelSelector={selector}&fieldSelector=status.phase%3DRunning", paths::pods(NS));
        until(&format!("{count} of {path} run"), async || {
            let pods: Vec<_> = self.api.list(&path).await.into_iter().filter(|pod| !is_deleting(pod)).collect();
            (pods.len() == count).then_some(pods)
        })
        .await
    }
}

fn node_of(pod: &Value) -> &str {
    text(&pod["spec"]["nodeName"])
}

fn title(title: &str) {
    let (bold, plain) = if stdout().is_terminal() { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
    println!("\n{bold}{title}{plain}");
}

/// What the demo does to the cluster.
fn act(action: impl Display) {
    println!("  > {action}");
}

/// What it sees happen.
fn see(result: impl Display) {
    println!("    {result}");
}
