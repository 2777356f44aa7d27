//! The rules, one history each, against a server that answers only when told to.

mod attach;
mod attempts;
mod detach;
mod other_writers;
mod recovery;
mod registration;
mod replace;
mod resolve;

use crate::identity::SlotId;
use crate::planner::Policy;
use crate::protocol::{Action, Failure, Found, LiveNode, Reply, Request};
use crate::state::{Object, State};
use model::storage::{AttachmentSource, Claim, PersistentVolume, VolumeAttachment};
use model::{AttachedVolume, Effect, Encoding, Meta, Node, Parts, Pod, Record, Taint, Text};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

const DEFAULTS: Policy = Policy { force_detach: true, verify: true, write_timeout: Duration::from_secs(10) };
const NOTHING: [&str; 0] = [];

fn record<R: Record>(object: &Value) -> Arc<R> {
    Arc::new(R::decode(Encoding::Json, object.to_string().as_bytes()).unwrap().record)
}

fn unique(handle: &str) -> Text {
    format!("kubernetes.io/csi/d.test^{handle}").into()
}

fn csi(handle: &str) -> Value {
    json!({"csi": {"driver": "d.test", "volumeHandle": handle}})
}

fn iscsi() -> Value {
    json!({"iscsi": {"targetPortal": "10.0.0.1:3260", "iqn": "iqn.2001-04.test:disk", "lun": 2}})
}

fn pod(path: &str, node: &str, mut volume: Value) -> Value {
    let (namespace, name) = path.split_once('/').unwrap_or(("default", path));
    volume["name"] = "data".into();
    let metadata = json!({"namespace": namespace, "name": name, "uid": path});
    json!({"metadata": metadata, "spec": {"nodeName": node, "volumes": [volume]}})
}

fn claim_of(name: &str) -> Value {
    json!({"persistentVolumeClaim": {"claimName": name}})
}

/// A claim and a volume, bound to each other and both called `name`, or `namespace/name`.
fn bound(path: &str, mode: &str, mut source: Value) -> (Value, Value) {
    let (namespace, name) = path.split_once('/').unwrap_or(("default", path));
    let reference = json!({"namespace": namespace, "name": name, "uid": path});
    source["accessModes"] = json!([mode]);
    source["claimRef"] = reference.clone();
    let claim = json!({"metadata": reference, "spec": {"volumeName": name}, "status": {"phase": "Bound"}});
    (claim, json!({"metadata": {"name": name}, "spec": source}))
}

/// A controller, the live nodes and attachments, and the requests between them.
struct Bench {
    state: State,
    policy: Policy,
    now: Instant,
    nodes: BTreeMap<Text, Node>,
    attachments: BTreeMap<SlotId, VolumeAttachment>,
    pods: BTreeMap<String, Arc<Pod>>,
    claims: Vec<(Arc<Claim>, Arc<PersistentVolume>)>,
    requests: Vec<Request>,
    events: Vec<String>,
    yielded: bool,
    /// kube-controller-manager was the last to write any node's status.
    stock_wrote_status: bool,
    uids: u32,
}

impl Bench {
    /// A leading controller, managed nodes `a` and `b`, and the single-node CSI volume `v`.
    fn new() -> Self {
        Self::with(DEFAULTS)
    }

    fn with(policy: Policy) -> Self {
        let mut bench = Self {
            state: State::new(policy, false),
            policy,
            now: Instant::now(),
            nodes: BTreeMap::new(),
            attachments: BTreeMap::new(),
            pods: BTreeMap::new(),
            claims: Vec::new(),
            requests: Vec::new(),
            events: Vec::new(),
            yielded: false,
            stock_wrote_status: false,
            uids: 0,
        };
        bench.add_node("a");
        bench.add_node("b");
        bench.bind(bound("v", "ReadWriteOnce", csi("v")));
        bench.state.lead(bench.now);
        bench
    }

    /// Pod `p` has `v` mounted on `a`.
    fn mounted(policy: Policy) -> Self {
        let mut bench = Self::with(policy);
        bench.add_pod("p", "a", "v");
        assert_eq!(bench.serve(), ["create on a"]);
        bench.driver("v", "a", |it| it.attached = true);
        assert_eq!(bench.serve(), ["list 1 on a"]);
        bench.node("a", |node| node.volumes_in_use = vec![unique("v")]);
        bench.events();
        bench
    }

    fn restart(&mut self) {
        self.state = State::new(self.policy, false);
        self.requests.clear();
        let attachments = self.attachments.values().map(|it| Object::Attachment(it.clone().into()));
        let pods = self.pods.values().cloned().map(Object::Pod);
        let claims = self.claims.iter().cloned().flat_map(|(claim, it)| [Object::Claim(claim), Object::Volume(it)]);
        let nodes = self.nodes.values().map(|node| Object::Node(node.clone().into()));
        for object in attachments.chain(pods).chain(claims).chain(nodes) {
            self.state.changed(object);
            assert_eq!(self.state.plan(self.now), [], "a standby acts");
        }
        self.state.lead(self.now);
    }

    fn meta(&mut self, name: &str) -> Meta {
        self.uids += 1;
        Meta { name: name.into(), uid: self.uids.to_string().as_str().into(), ..Meta::default() }
    }

    fn add_node(&mut self, name: &str) {
        let node = Node { meta: self.meta(name), name: name.into(), ready: true, ..Node::default() };
        self.nodes.insert(name.into(), node);
        self.node(name, |node| node.attach_managed = true);
    }

    /// The live node. A change to it is not shown to the controller.
    fn live(&mut self, name: &str) -> &mut Node {
        self.nodes.get_mut(&name.into()).unwrap()
    }

    fn node(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        edit(self.live(name));
        let node = self.live(name).clone();
        self.state.changed(Object::Node(node.into()));
    }

    fn unmount(&mut self, node: &str) {
        self.node(node, |node| node.volumes_in_use.clear());
    }

    fn take_out_of_service(&mut self, name: &str) {
        let key = "node.kubernetes.io/out-of-service".into();
        let taint = Taint { key, value: Text::default(), effect: Effect::PreferNoSchedule };
        self.node(name, |node| node.taints = vec![taint].into());
    }

    fn delete_node(&mut self, name: &str) {
        self.state.removed(Object::Node(self.nodes.remove(&name.into()).unwrap().into()));
    }

    fn listed(&mut self, node: &str) -> Vec<Text> {
        self.live(node).volumes_attached.iter().map(|entry| entry.name.clone()).collect()
    }

    fn bind(&mut self, (claim, volume): (Value, Value)) {
        let (claim, volume) = (record(&claim), record(&volume));
        self.state.changed(Object::Claim(Arc::clone(&claim)));
        self.state.changed(Object::Volume(Arc::clone(&volume)));
        self.claims.push((claim, volume));
    }

    fn add_pod(&mut self, path: &str, node: &str, claim: &str) {
        self.put_pod(&pod(path, node, claim_of(claim)));
    }

    fn put_pod(&mut self, pod: &Value) {
        let pod =
            Arc::new(Pod::decode_parts(Encoding::Json, pod.to_string().as_bytes(), Parts::VOLUMES).unwrap().record);
        self.pods.insert(pod.meta.uid.to_string(), pod.clone());
        self.state.changed(Object::Pod(pod));
    }

    fn delete_pod(&mut self, path: &str) {
        self.state.removed(Object::Pod(self.pods.remove(path).unwrap()));
    }

    fn add_attachment(&mut self, name: &str, node: &str, edit: impl FnOnce(&mut VolumeAttachment)) {
        let (meta, source) = (self.meta(name), AttachmentSource::Volume("v".into()));
        let mut it =
            VolumeAttachment { meta, attacher: "d.test".into(), node_name: node.into(), source, ..Default::default() };
        edit(&mut it);
        self.attachments.insert(SlotId::of_attachment(name, &node.into()), it.clone());
        self.state.changed(Object::Attachment(it.into()));
    }

    fn driver(&mut self, handle: &str, node: &str, edit: impl FnOnce(&mut VolumeAttachment)) {
        let attachment = self.attachments.get_mut(&SlotId::of_volume(&unique(handle), &node.into())).unwrap();
        edit(attachment);
        self.state.changed(Object::Attachment(attachment.clone().into()));
    }

    fn finish_detach(&mut self, handle: &str, node: &str) {
        let attachment = self.attachments.remove(&SlotId::of_volume(&unique(handle), &node.into())).unwrap();
        self.state.removed(Object::Attachment(attachment.into()));
    }

    fn plan(&mut self) {
        for action in self.state.plan(self.now) {
            match action {
                Action::Send(request) => self.requests.push(request),
                Action::Notify(pod, it) => self.events.push(format!("{} {}: {}", pod.name, it.reason(), it.message())),
                Action::Yield(_) => self.yielded = true,
            }
        }
    }

    fn events(&mut self) -> Vec<String> {
        self.plan();
        std::mem::take(&mut self.events)
    }

    /// Lets time pass, and then serves what that brings.
    fn wait(&mut self, seconds: u64) -> Vec<String> {
        self.plan();
        self.now += Duration::from_secs(seconds);
        self.serve()
    }

    /// Answers requests until no more come, and describes them.
    fn serve(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.serve_one()).collect()
    }

    fn next_request(&mut self) -> Option<Request> {
        self.plan();
        (!self.requests.is_empty()).then(|| self.requests.remove(0))
    }

    fn serve_one(&mut self) -> Option<String> {
        let request = self.next_request()?;
        let reply = self.apply(request.clone());
        self.state.replied(reply, self.now);
        Some(describe(&request))
    }

    /// Fails the next request, and returns it.
    fn fail(&mut self, expected: &str, failure: fn(String) -> Failure) -> Request {
        let request = self.next_request().expect("a request");
        assert_eq!(describe(&request), expected);
        self.state.replied(request.clone().failed(failure("no".into())), self.now);
        request
    }

    fn apply(&mut self, request: Request) -> Reply {
        match request {
            Request::ReadStatusWriter(name) => Reply::StatusWriterRead(name, Ok(self.stock_wrote_status)),
            Request::CreateAttachment(id, volume) => {
                let source = AttachmentSource::Volume(volume.label.as_str().into());
                self.add_attachment(&id.attachment_name().to_string(), &id.node, |it| it.source = source);
                Reply::Created(id.clone(), Ok(self.attachments[&id].meta.uid.clone()))
            }
            Request::ReadAttachment(id) => {
                let found = self.attachments.get(&id).cloned();
                Reply::Read(id, Ok(found.map(Found::from)))
            }
            Request::DeleteAttachment { id, uid, .. } => {
                let attachment = self.attachments.get_mut(&id).unwrap();
                assert_eq!(attachment.meta.uid, uid);
                attachment.meta.deleting = true;
                self.state.changed(Object::Attachment(attachment.clone().into()));
                Reply::Deleted(id, Ok(()))
            }
            Request::ReadNode(name) => {
                let live = self.nodes.get(&name).map(|it| LiveNode { view: it.into(), resource_version: "1".into() });
                Reply::NodeRead(name, Ok(live))
            }
            Request::WriteStatus(write) => {
                let listed = write.attached.into_iter();
                let listed = listed.map(|it| AttachedVolume { name: it.name, device_path: it.device_path }).collect();
                self.node(&write.node, |node| node.volumes_attached = listed);
                Reply::StatusWritten(write.node, Ok(()))
            }
        }
    }
}

fn describe(request: &Request) -> String {
    match request {
        Request::CreateAttachment(id, _) => format!("create on {}", id.node),
        Request::ReadAttachment(id) => format!("get on {}", id.node),
        Request::DeleteAttachment { id, .. } => format!("delete on {}", id.node),
        Request::ReadStatusWriter(name) => format!("who wrote {name}"),
        Request::ReadNode(name) => format!("read {name}"),
        Request::WriteStatus(write) => {
            let condition = if write.resource_version.is_some() { " if unchanged" } else { "" };
            format!("list {} on {}{condition}", write.attached.len(), write.node)
        }
    }
}

const DETACH_FROM_A: [&str; 3] = ["read a", "list 0 on a if unchanged", "delete on a"];
