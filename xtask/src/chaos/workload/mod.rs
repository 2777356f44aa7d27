//! What users and the controllers that are off do to the cluster meanwhile.
//!
//! Requests are chosen on the recorded state, which may lag, and are not repeated when they fail. Names come from
//! small pools, so an object is often replaced by another of the same name.

mod apps;
mod fixtures;
mod stand_in;
mod users;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use testbed::objects::{self, DRIVER, Edit, name, namespace, text, uid};
use testbed::{Api, Attacher, Behaviour, Method, Nodes, Operation, Reply, paths};
use tokio::time::sleep;

pub(super) use fixtures::{GADGETS_GROUP, STEADY_NODE, weightless_pod};

use super::check::OUT_OF_SERVICE;
use super::recorder::Recorder;
use super::world::{PODS, claim_of, node_of};

pub(super) const NAMESPACE: &str = "default";

pub(super) struct Workload<'a> {
    api: &'a Api,
    recorder: &'a Recorder,
    nodes: Nodes,
    _attacher: Attacher,
    deleted: RefCell<BTreeSet<String>>,
    names_given: Cell<usize>,
}

impl<'a> Workload<'a> {
    pub(super) async fn set_up(api: &'a Api, recorder: &'a Recorder) -> Self {
        let (nodes, attacher) = (Nodes::start(api), Attacher::start(api, DRIVER));
        // A disk that is slow to leave gives the next node time to ask for it.
        attacher.set(Operation::Detach, Behaviour::Slow(Duration::from_millis(300)));
        fixtures::create(api, &nodes).await;
        Self { api, recorder, nodes, _attacher: attacher, deleted: RefCell::default(), names_given: Cell::new(0) }
    }

    pub(super) fn api(&self) -> &Api {
        self.api
    }

    /// The UIDs that it has deleted, or may have.
    pub(super) fn deleted(&self) -> BTreeSet<String> {
        self.deleted.borrow().clone()
    }

    pub(super) fn fresh_name(&self, prefix: &str) -> String {
        format!("{prefix}-{}", self.names_given.replace(self.names_given.get() + 1))
    }

    /// A node dies with its disks mounted, is declared out of service, and comes back.
    pub(super) async fn outage(&self, rng: &mut Rng, length: Duration) {
        let world = self.recorder.world().clone();
        let with_disks: Vec<_> = world.all(PODS).filter(|pod| claim_of(pod).is_some()).collect();
        let candidates: Vec<_> =
            with_disks.iter().map(|pod| node_of(pod)).filter(|node| !["", STEADY_NODE].contains(node)).collect();
        let Some(node) = rng.choice(candidates) else { return };

        self.nodes.power_off(node).await;
        let taint = json!({"key": OUT_OF_SERVICE, "effect": "NoExecute"});
        self.api.patch(&paths::node(node), json!({"spec": {"taints": [taint]}})).await;
        for pod in with_disks.iter().filter(|pod| node_of(pod) == node) {
            self.force_delete(pod).await;
        }
        sleep(length).await;
        self.api.patch(&paths::node(node), json!({"spec": {"taints": null}})).await;
        self.nodes.power_on(node).await;
    }

    /// A pod that always fits. Returns its name.
    pub(super) async fn create_canary(&self) -> String {
        let name = self.fresh_name("canary");
        self.api.create(&paths::pods(NAMESPACE), weightless_pod(&name)).await;
        name
    }

    /// A custom resource with an owner of its own, which is returned.
    pub(super) async fn create_gadget(&self) -> Value {
        let name = self.fresh_name("gadget");
        let owner = self.api.create(&paths::config_maps(NAMESPACE), objects::config_map(&name)).await;
        let gadget = namespaced(objects::object(&format!("{GADGETS_GROUP}/v1"), "Gadget", &name));
        self.api.create(&collection(&gadget), gadget.owners([objects::owner(&owner)])).await;
        owner
    }

    pub(super) async fn orphan(&self, owner: &Value) {
        self.delete(owner, json!({"propagationPolicy": "Orphan"})).await;
    }

    pub(super) async fn force_delete(&self, pod: &Value) {
        self.delete(pod, json!({"gracePeriodSeconds": 0})).await;
    }

    async fn delete(&self, object: &Value, options: Value) {
        let options = options.with(json!({"preconditions": {"uid": uid(object)}}));
        let is_first = self.deleted.borrow_mut().insert(uid(object).to_owned());
        let reply = self.exchange(Method::DELETE, &path(object), options).await;
        // A refused request must not excuse a deletion by sternpost.
        if is_first && reply.is_some_and(|reply| reply.status == 409) {
            self.deleted.borrow_mut().remove(uid(object));
        }
    }

    async fn create(&self, object: Value) -> Option<Value> {
        self.send(Method::POST, &collection(&object), object).await
    }

    /// Merges `patch` into an object, if that is still its current version.
    async fn edit(&self, object: &Value, mut patch: Value) -> Option<Value> {
        let subresource = if patch.get("status").is_some() { "/status" } else { "" };
        patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
        self.send(Method::PATCH, &(path(object) + subresource), patch).await
    }

    async fn send(&self, method: Method, path: &str, body: Value) -> Option<Value> {
        self.exchange(method, path, body).await.filter(Reply::is_success).map(|reply| reply.body)
    }

    async fn exchange(&self, method: Method, path: &str, body: Value) -> Option<Reply> {
        let reply = self.api.try_request(method, path, Some(&body)).await.ok()?;
        // Anything else can come of a race or a restart, but these would silently leave part of the workload out.
        assert!(![400, 422].contains(&reply.status), "the workload sent {body} to {path}: {}", reply.body);
        Some(reply)
    }
}

fn collection(object: &Value) -> String {
    let (api_version, plural) = (text(&object["apiVersion"]), text(&object["kind"]).to_lowercase() + "s");
    match namespace(object) {
        "" if api_version == "v1" => format!("/api/v1/{plural}"),
        "" => format!("/apis/{api_version}/{plural}"),
        namespace => paths::namespaced(api_version, namespace, &plural),
    }
}

fn path(object: &Value) -> String {
    format!("{}/{}", collection(object), name(object))
}

fn namespaced(object: Value) -> Value {
    object.with(json!({"metadata": {"namespace": NAMESPACE}}))
}
