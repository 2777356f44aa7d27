//! Builders of objects, and a cluster that keeps claims as the API server would.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use features::{Features, NEWEST};
use model::{ClaimSource, Encoding, Meta, Node, Pod, PodClaim, Record};
use serde_json::{Value, json};

use crate::{
    ClaimPatch, ClaimWrite, DeviceChange, DeviceFit, DeviceTaintRule, Devices, Findings, Overtaken, Prepared, Receipt,
    ResourceClaim, Wake, Writes,
};

pub(crate) fn decode<R: Record>(object: &Value) -> Arc<R> {
    Arc::new(R::decode(Encoding::Json, object.to_string().as_bytes()).unwrap().record)
}

/// `object` with the value at each JSON pointer set.
pub(crate) fn with(mut object: Value, edits: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    for (pointer, value) in edits {
        let (parent, field) = pointer.rsplit_once('/').unwrap();
        object.pointer_mut(parent).unwrap()[field] = value;
    }
    object
}

/// The complete pool of one node.
pub(crate) fn slice(node: &str, devices: Vec<Value>) -> Value {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    json!({"metadata": {"name": node}, "spec": {"driver": "gpu.test", "nodeName": node, "pool": pool, "devices": devices}})
}

/// Devices `d0`, `d1`, ... with these values of the attribute `n`.
pub(super) fn numbered(values: impl IntoIterator<Item = i64>) -> Vec<Value> {
    let device = |(index, n)| json!({"name": format!("d{index}"), "attributes": {"n": {"int": n}}});
    values.into_iter().enumerate().map(device).collect()
}

pub(super) fn class(name: &str, spec: Value) -> Value {
    json!({"metadata": {"name": name}, "spec": spec})
}

/// `test` is an expression in `n`.
pub(super) fn selecting(test: &str) -> Value {
    json!([{"cel": {"expression": format!("cel.bind(n, device.attributes['gpu.test'].n, {test})")}}])
}

/// The body of `exactly` or of a subrequest, for the class `gpu`.
pub(super) fn wanting(more: Value) -> Value {
    let mut body = json!({"deviceClassName": "gpu"});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

pub(super) fn exactly(name: &str, more: Value) -> Value {
    json!({"name": name, "exactly": wanting(more)})
}

pub(super) fn claim(name: &str, requests: Vec<Value>) -> Value {
    let metadata = json!({"namespace": "ns", "name": name, "uid": name});
    json!({"metadata": metadata, "spec": {"devices": {"requests": requests}}, "status": {}})
}

pub(super) fn claim_of_one(name: &str) -> Value {
    claim(name, vec![exactly("r", json!({}))])
}

pub(super) fn node(name: &str, rack: &str) -> Arc<Node> {
    Arc::new(Node { name: name.into(), labels: [("rack", rack)].into_iter().collect(), ..Node::default() })
}

pub(super) fn pod_with(name: &str, sources: impl IntoIterator<Item = ClaimSource>) -> Pod {
    let meta = Meta { namespace: "ns".into(), name: name.into(), uid: name.into(), ..Meta::default() };
    let claims = sources.into_iter().map(|source| PodClaim { name: "entry".into(), source }).collect();
    Pod { meta, claims, ..Pod::default() }
}

pub(super) fn pod(name: &str, claims: &[&str]) -> Pod {
    pod_with(name, claims.iter().map(|claim| ClaimSource::Named((*claim).into())))
}

/// A pod whose containers have these requests.
pub(super) fn requesting(name: &str, init: Vec<Value>, containers: Vec<Value>) -> Pod {
    let spec = json!({"initContainers": init, "containers": containers});
    Pod::clone(&decode(&json!({"metadata": {"namespace": "ns", "name": name, "uid": name}, "spec": spec})))
}

pub(super) fn container(name: &str, requests: Value) -> Value {
    json!({"name": name, "resources": {"requests": requests}})
}

/// The counter `memory` of the set `card`, as a slice offers it or, with `counterSet`, as a device consumes it.
pub(super) fn card(key: &str, memory: impl ToString) -> Value {
    json!([{key: "card", "counters": {"memory": {"value": memory.to_string()}}}])
}

/// It taints with the key `hot`.
pub(super) fn rule(selector: Value) -> Arc<DeviceTaintRule> {
    let spec = json!({"deviceSelector": selector, "taint": {"key": "hot", "effect": "NoSchedule"}});
    decode(&json!({"metadata": {"name": "rule"}, "spec": spec}))
}

/// `<request>=<device>` for each result of each new allocation.
pub(super) fn granted(writes: &Writes) -> Vec<String> {
    let results = writes.claims.iter().flat_map(|write| &write.allocation).flat_map(results_of);
    results
        .map(|result| format!("{}={}", result["request"].as_str().unwrap(), result["device"].as_str().unwrap()))
        .collect()
}

pub(super) fn results_of(allocation: &Value) -> impl Iterator<Item = &Value> {
    allocation["devices"]["results"].as_array().into_iter().flatten()
}

/// The API server's claims, and the changes that the watch has yet to deliver.
#[derive(Default)]
pub(super) struct Server {
    pub claims: BTreeMap<String, Value>,
    pub undelivered: Vec<DeviceChange>,
    version: u64,
}

impl Server {
    pub(super) fn put(&mut self, mut claim: Value) -> Arc<ResourceClaim> {
        self.version += 1;
        claim["metadata"]["resourceVersion"] = self.version.to_string().into();
        let record: Arc<ResourceClaim> = decode(&claim);
        self.claims.insert(record.meta.name.to_string(), claim);
        self.undelivered.push(DeviceChange::Claim(record.clone()));
        record
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<ResourceClaim>> {
        self.claims.get(name).map(decode)
    }

    pub(super) fn delete(&mut self, name: &str) {
        self.undelivered.extend(
            self.claims
                .remove(name)
                .map(|claim| DeviceChange::ClaimDeleted(decode::<ResourceClaim>(&claim).meta.clone())),
        );
    }

    /// Returns whether the patch applied.
    pub(super) fn patch(&mut self, name: &str, patch: &ClaimPatch) -> bool {
        let Some(mut claim) = self.claims.get(name).cloned() else { return false };
        let (guard, operations) = patch.operations.as_array().unwrap().split_first().unwrap();
        if claim.pointer(guard["path"].as_str().unwrap()) != Some(&guard["value"]) {
            return false;
        }
        for operation in operations {
            let path = operation["path"].as_str().unwrap();
            assert_eq!(path.starts_with("/status"), patch.status);
            let (parent, last) = path.rsplit_once('/').unwrap();
            match (claim.pointer_mut(parent).unwrap(), last.parse()) {
                (Value::Array(items), Ok(index)) => drop(items.remove(index)),
                (Value::Array(items), Err(_)) => items.push(operation["value"].clone()),
                (object, _) => object[last] = operation["value"].clone(),
            }
        }
        self.put(claim);
        true
    }

    /// Returns the write for the claim as created.
    pub(super) fn create(&mut self, write: &ClaimWrite) -> ClaimWrite {
        let edits = [
            ("/metadata/namespace", json!("ns")),
            ("/metadata/uid", json!(write.claim.meta.name)),
            ("/status", json!({})),
        ];
        write.started(self.put(with(write.new.clone().unwrap().object, edits)), jiff::Timestamp::UNIX_EPOCH)
    }

    /// Sends the next patch for one claim, and returns whether there was one.
    pub(super) fn advance(&mut self, pod: &Meta, write: &ClaimWrite) -> Result<bool, Overtaken> {
        let name = &write.claim.meta.name;
        let patch = write.next_patch(pod, self.get(name).as_deref())?;
        Ok(patch.is_some_and(|patch| self.patch(name, &patch)))
    }

    pub(super) fn receipt(&self, writes: &Writes) -> Receipt {
        writes.receipt(writes.claims.iter().filter_map(|write| self.get(&write.claim.meta.name)).collect())
    }

    pub(super) fn carry_out(&mut self, writes: &Writes) -> Receipt {
        assert!(writes.begin());
        for write in &writes.claims {
            while self.advance(&writes.pod, write).unwrap() {}
        }
        self.receipt(writes)
    }
}

/// Has the class `gpu`, which selects everything, and nodes `a` and `b` in racks 1 and 2.
pub(super) struct Cluster {
    pub devices: Devices,
    pub server: Server,
    pub nodes: Vec<Arc<Node>>,
}

impl Cluster {
    pub(super) fn new(slices: impl IntoIterator<Item = Value>, claims: impl IntoIterator<Item = Value>) -> Self {
        Self::of(Features::default(), slices, claims)
    }

    pub(super) fn newest(slices: impl IntoIterator<Item = Value>, claims: impl IntoIterator<Item = Value>) -> Self {
        Self::of(Features::of(NEWEST), slices, claims)
    }

    pub(super) fn of(
        features: Features,
        slices: impl IntoIterator<Item = Value>,
        claims: impl IntoIterator<Item = Value>,
    ) -> Self {
        let nodes = vec![node("a", "1"), node("b", "2")];
        let mut cluster = Self { devices: Devices::new(features), server: Server::default(), nodes };
        cluster.add_class(&class("gpu", json!({})));
        slices.into_iter().for_each(|slice| cluster.publish(&slice));
        claims.into_iter().for_each(|claim| drop(cluster.server.put(claim)));
        cluster.deliver();
        cluster
    }

    pub(super) fn add_class(&mut self, class: &Value) {
        assert!(!self.devices.apply(DeviceChange::Class(decode(class))).is_empty());
    }

    pub(super) fn publish(&mut self, slice: &Value) {
        assert!(!self.devices.apply(DeviceChange::Slice(decode(slice))).is_empty());
    }

    pub(super) fn deliver(&mut self) -> Vec<Wake> {
        self.server.undelivered.drain(..).map(|change| self.devices.apply(change)).collect()
    }

    pub(super) fn search(&self, pod: &Pod) -> (Prepared, Findings) {
        let prepared = self.devices.prepare(pod).unwrap().unwrap();
        let findings = self.devices.search(&prepared, self.nodes.clone()).run(Duration::ZERO, &|| Duration::ZERO);
        (prepared, findings)
    }

    pub(super) fn reserve(&mut self, pod: &Pod, node: usize) -> Writes {
        let (_, findings) = self.search(pod);
        self.devices.reserve(pod, &self.nodes[node], &findings).unwrap()
    }

    /// What the pod would get on a node, as [`granted`] gives it, or else the message. It reserves nothing.
    pub(super) fn outcome(&mut self, pod: &Pod, node: usize) -> String {
        if let Err(rejection) = self.devices.prepare(pod) {
            return rejection.0;
        }
        let (prepared, findings) = self.search(pod);
        match findings.fit(&prepared, &self.nodes[node]) {
            DeviceFit::Unknown | DeviceFit::Postponed => format!("error: {}", findings.error().unwrap()),
            DeviceFit::Rejected(reason) => reason.to_string(),
            DeviceFit::Fits => {
                let writes = self.devices.reserve(pod, &self.nodes[node], &findings).unwrap();
                assert!(self.devices.release(&pod.meta.uid).helps(pod));
                granted(&writes).join(" ")
            }
        }
    }
}
