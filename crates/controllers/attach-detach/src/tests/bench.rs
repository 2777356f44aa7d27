//! A running controller, with the test in the parts of the users, the kubelets and the CSI driver.

use super::network::PROMPT;
use super::*;
use client::lock;
use std::sync::Mutex;

/// Enough for everything that needs no timer.
const A_MOMENT: Duration = Duration::from_millis(40);

#[derive(Default)]
struct Requests {
    seen: Vec<String>,
    fates: Vec<(&'static str, Fate)>,
}

pub(super) struct Bench {
    pub(super) cluster: Cluster,
    pub(super) network: Network,
    options: Options,
    running: JoinHandle<anyhow::Result<()>>,
    requests: Arc<Mutex<Requests>>,
    events_read: usize,
}

fn connect(cluster: &Cluster, requests: &Arc<Mutex<Requests>>) -> Network {
    let requests = requests.clone();
    Network::new(cluster, move |request| {
        let Requests { seen, fates } = &mut *lock(&requests);
        seen.push(request.into());
        fates.iter().position(|(it, _)| *it == request).map_or(PROMPT, |index| fates.remove(index).1)
    })
    .keeping_order()
}

impl Bench {
    /// A leading controller, managed nodes `a` and `b`, and the single-node CSI volume `v`.
    pub(super) async fn new() -> Self {
        Self::with(Options::default()).await
    }

    pub(super) async fn with(options: Options) -> Self {
        let (cluster, requests) = (new_cluster(), Arc::default());
        ["a", "b"].into_iter().for_each(|node| register(&cluster, node));
        bind(&cluster, "v", "ReadWriteOnce", csi("v"));
        let network = connect(&cluster, &requests);
        let running = start(&network, &WriteGate::open(), &options);
        sleep(A_MOMENT).await;
        Self { cluster, network, options, running, requests, events_read: 0 }
    }

    pub(super) async fn without_force() -> Self {
        Self::with(Options { disable_force_detach_on_timeout: true, ..Options::default() }).await
    }

    /// Pod `p` has asked for `v` on `a`.
    pub(super) async fn requested(self) -> Self {
        self.add_pod("p", "a", "v");
        assert_eq!(self.serve().await, ["create on a"]);
        self
    }

    /// Pod `p` has `v` mounted on `a`.
    pub(super) async fn mounted(self) -> Self {
        let mut bench = self.requested().await;
        bench.attached("v", "a");
        assert_eq!(bench.serve().await, ["list 1 on a"]);
        bench.in_use("a", &[&unique("v")]);
        bench.events().await;
        bench
    }

    pub(super) fn stop(&self) {
        self.running.abort();
        self.network.go_down();
    }

    pub(super) async fn restart(&mut self) {
        self.restart_behind(&WriteGate::open()).await;
    }

    pub(super) async fn restart_behind(&mut self, gate: &WriteGate) {
        self.stop();
        self.network = connect(&self.cluster, &self.requests);
        self.running = start(&self.network, gate, &self.options);
        sleep(A_MOMENT).await;
    }

    /// Gives the next such request this fate.
    pub(super) fn fail(&self, request: &'static str, fate: Fate) {
        lock(&self.requests).fates.push((request, fate));
    }

    /// Describes the requests since the last call, once the controller has had a moment.
    pub(super) async fn serve(&self) -> Vec<String> {
        self.wait(0).await
    }

    pub(super) async fn wait(&self, seconds: u64) -> Vec<String> {
        sleep(Duration::from_secs(seconds) + A_MOMENT).await;
        std::mem::take(&mut lock(&self.requests).seen)
    }

    /// The events since the last call.
    pub(super) async fn events(&mut self) -> Vec<String> {
        sleep(A_MOMENT).await;
        let changes = self.cluster.history_after(self.events_read);
        self.events_read += changes.len();
        let events = changes.into_iter().filter(|change| change.resource == "events").filter_map(|change| change.new);
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let describe =
            |it: Arc<Value>| [&it["involvedObject"]["name"], &it["reason"], &it["message"]].map(text).join(" ");
        let mut events: Vec<_> = events.map(describe).collect();
        events.sort();
        events
    }

    pub(super) fn bind(&self, path: &str, source: Value) {
        bind(&self.cluster, path, "ReadWriteOnce", source);
    }

    pub(super) fn add_pod(&self, path: &str, node: &str, claim: &str) {
        add_pod(&self.cluster, path, node, claim_of(claim));
    }

    pub(super) fn delete_pod(&self, path: &str) {
        delete_pod(&self.cluster, path);
    }

    pub(super) fn delete(&self, path: &str) {
        self.cluster.delete(path, Value::Null).unwrap();
    }

    pub(super) fn delete_node(&self, name: &str) {
        self.delete(&format!("{NODES}/{name}"));
    }

    pub(super) fn node(&self, name: &str, patch: Value) {
        self.cluster.patch(&format!("{NODES}/{name}"), patch).unwrap();
    }

    pub(super) fn status(&self, node: &str, status: Value) {
        self.node(&format!("{node}/status"), json!({"status": status}));
    }

    pub(super) fn in_use(&self, node: &str, volumes: &[&str]) {
        self.status(node, json!({"volumesInUse": volumes}));
    }

    pub(super) fn unmount(&self, node: &str) {
        self.in_use(node, &[]);
    }

    pub(super) fn list(&self, node: &str, volumes: &[&str]) {
        let listed = volumes.iter().map(|name| json!({"name": name, "devicePath": "/dev/sdb"}));
        self.status(node, json!({"volumesAttached": Value::from_iter(listed)}));
    }

    pub(super) fn listed(&self, node: &str) -> Vec<String> {
        let node = self.cluster.get(&format!("{NODES}/{node}")).unwrap();
        let listed = node["status"]["volumesAttached"].as_array().into_iter().flatten();
        listed.map(|it| it["name"].as_str().unwrap().into()).collect()
    }

    pub(super) fn attachment(handle: &str, node: &str) -> String {
        format!("{ATTACHMENTS}/{}", attachment_name(&unique(handle), node))
    }

    /// Someone else makes an attachment of `v`.
    pub(super) fn add_attachment(&self, name: &str, node: &str, manager: &str) {
        let managed_fields = json!([{"manager": manager, "fieldsV1": {"f:spec": {}}}]);
        let metadata = json!({"name": name, "finalizers": ["driver"], "managedFields": managed_fields});
        let spec = json!({"attacher": "d.test", "nodeName": node, "source": {"persistentVolumeName": "v"}});
        self.cluster.create(ATTACHMENTS, json!({"metadata": metadata, "spec": spec})).unwrap();
    }

    /// The driver puts its finalizer on the attachment, and reports.
    pub(super) fn driver(&self, handle: &str, node: &str, mut status: Value) {
        let path = Self::attachment(handle, node);
        let attachment = self.cluster.patch(&path, json!({"metadata": {"finalizers": ["driver"]}})).unwrap();
        if status["attached"].is_null() {
            status["attached"] = (attachment["status"]["attached"] == true).into();
        }
        self.cluster.patch(&format!("{path}/status"), json!({"status": status})).unwrap();
    }

    pub(super) fn attached(&self, handle: &str, node: &str) {
        self.driver(handle, node, json!({"attached": true}));
    }

    /// `error` is `attachError` or `detachError`.
    pub(super) fn driver_fails(&self, node: &str, error: &str, message: &str) {
        self.driver("v", node, json!({error: {"message": message}}));
    }

    pub(super) fn finish_detach(&self, handle: &str, node: &str) {
        self.cluster.patch(&Self::attachment(handle, node), json!({"metadata": {"finalizers": null}})).unwrap();
    }
}
