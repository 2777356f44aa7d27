//! A control plane with a CSI driver, and steps for one disk in it.

use std::ops::Deref;

use serde_json::{Value, json};
use testbed::objects::{self, DRIVER, Edit};
use testbed::{Api, Attacher, ControlPlane, Operation, Process, Proxy, When, paths};

use crate::harness::Fixture;
use crate::support::run;

pub(crate) const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
pub(crate) const LEASE: &str = "sternpost-attach-detach";

pub(crate) struct Rig {
    pub(crate) attacher: Attacher,
    /// Sternpost's way to the server, with only the permissions that the manual lists.
    pub(crate) proxy: Proxy,
    pub(crate) plane: ControlPlane,
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

impl Fixture for Rig {
    async fn set_up(plane: ControlPlane) -> Self {
        let mut own_lease = rule("coordination.k8s.io", &["leases"], &["get", "patch"]);
        own_lease["resourceNames"] = json!([LEASE]);
        let mut stock_lease = rule("coordination.k8s.io", &["leases"], &["get"]);
        stock_lease["resourceNames"] = json!(["kube-controller-manager"]);
        let rules = json!([
            rule("", &["pods", "persistentvolumeclaims", "persistentvolumes"], &["list", "watch"]),
            rule("storage.k8s.io", &["csidrivers", "csinodes"], &["list", "watch"]),
            rule("", &["nodes"], &["get", "list", "watch"]),
            rule("", &["nodes/status"], &["patch"]),
            rule("storage.k8s.io", &["volumeattachments"], &["get", "list", "watch", "create", "delete"]),
            rule("", &["events"], &["create", "patch", "list", "watch"]),
            rule("coordination.k8s.io", &["leases"], &["create"]),
            own_lease,
            stock_lease,
        ]);
        plane.grant("attach", rules).await;
        Self { attacher: Attacher::start(plane.api(), DRIVER), proxy: Proxy::start_as(&plane, "attach").await, plane }
    }
}

/// A [`Rig`] on which sternpost has taken over.
pub(crate) struct Running {
    pub(crate) sternpost: Process,
    rig: Rig,
}

impl Fixture for Running {
    async fn set_up(plane: ControlPlane) -> Self {
        let rig = Rig::set_up(plane).await;
        let sternpost = rig.run_sternpost();
        until_in_charge(&sternpost).await;
        Self { sternpost, rig }
    }

    async fn check(&self) {
        self.sternpost.assert_running();
    }
}

impl Deref for Running {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Rig {
    pub(crate) fn api(&self) -> &Api {
        self.plane.api()
    }

    pub(crate) fn run_sternpost(&self) -> Process {
        self.run_sternpost_with(&[])
    }

    pub(crate) fn run_sternpost_with(&self, more: &[&str]) -> Process {
        run("attachdetach", &self.proxy.kubeconfig_flag(), more)
    }

    /// How many writes sternpost has sent to attachments and nodes.
    pub(crate) fn writes(&self) -> usize {
        self.proxy.count(&When::write("*/volumeattachments*")) + self.proxy.count(&When::write("*/nodes/*"))
    }

    /// A bound single-node volume called `name`, and the nodes `NAME-a` and `NAME-b`, whose kubelet the test plays.
    pub(crate) async fn disk(&self, name: &'static str) -> Disk<'_> {
        let disk = self.disk_without_nodes(name, name).await;
        self.api().create_all(paths::NODES, [objects::node(&disk.a), objects::node(&disk.b)]).await;
        disk
    }

    pub(crate) async fn disk_without_nodes(&self, name: &'static str, handle: &'static str) -> Disk<'_> {
        self.api().create_bound_volume("default", objects::volume_from(name, objects::csi_source(handle))).await;
        Disk { rig: self, name, handle, a: format!("{name}-a"), b: format!("{name}-b") }
    }
}

pub(crate) async fn until_in_charge(sternpost: &Process) {
    sternpost.until_logged("Attach-detach has taken over").await;
}

/// The disk's pod on a node has that node's name.
pub(crate) struct Disk<'a> {
    rig: &'a Rig,
    pub(crate) name: &'static str,
    handle: &'static str,
    pub(crate) a: String,
    pub(crate) b: String,
}

impl Disk<'_> {
    pub(crate) fn attachment(&self, node: &str) -> String {
        paths::attachment(DRIVER, self.handle, node)
    }

    fn unique_name(&self) -> String {
        objects::unique_volume_name(DRIVER, self.handle)
    }

    pub(crate) async fn add_pod(&self, node: &str) {
        self.rig.api().create(&paths::pods("default"), objects::pod(node).on_node(node).claims(&[self.name])).await;
    }

    pub(crate) async fn delete_pod(&self, node: &str) {
        self.rig.api().delete(&paths::pod("default", node)).await;
    }

    pub(crate) async fn is_listed(&self, node: &str) -> bool {
        objects::volumes_attached(&self.rig.api().get(&paths::node(node)).await).contains(&self.unique_name().as_str())
    }

    pub(crate) async fn until_listed(&self, node: &str) {
        testbed::until(&format!("{node} lists its disk"), async || self.is_listed(node).await).await;
    }

    pub(crate) async fn set_in_use(&self, node: &str, in_use: bool) {
        let names = Vec::from_iter(in_use.then(|| self.unique_name()));
        self.rig.api().patch_status(&paths::node(node), json!({"volumesInUse": names})).await;
    }

    /// Runs a pod on `node`, and returns the attachment.
    pub(crate) async fn mount(&self, node: &str) -> Value {
        self.add_pod(node).await;
        self.set_in_use(node, true).await;
        self.until_listed(node).await;
        self.rig.api().get(&self.attachment(node)).await
    }

    pub(crate) async fn stays_only_on_a(&self) {
        let api = self.rig.api();
        testbed::holds(&format!("{} stays where it is", self.name), async || {
            let kept = api.find(&self.attachment(&self.a)).await.is_some_and(|it| !objects::is_deleting(&it));
            kept && !api.exists(&self.attachment(&self.b)).await
        })
        .await;
    }

    /// Waits for the disk on `b`, and checks that the driver never had it on both nodes.
    pub(crate) async fn until_moved_to_b(&self) {
        self.until_listed(&self.b).await;
        let (a, b) = (self.a.clone(), self.b.clone());
        assert_eq!(self.history(), [(Operation::Attach, a.clone()), (Operation::Detach, a), (Operation::Attach, b)]);
        assert!(!self.is_listed(&self.a).await);
    }

    pub(crate) fn history(&self) -> Vec<(Operation, String)> {
        self.rig.attacher.history(self.name).into_iter().map(|call| (call.operation, call.node)).collect()
    }

    /// Waits for a `FailedAttachVolume` event on the pod on `node` whose message ends in `cause`.
    pub(crate) async fn until_told(&self, node: &str, cause: &str) {
        testbed::until(&format!("pod {node} is told: {cause}"), async || {
            let events = self.rig.api().events("default", node, "FailedAttachVolume").await;
            events.iter().any(|event| objects::text(&event["message"]).ends_with(cause))
        })
        .await;
    }
}
