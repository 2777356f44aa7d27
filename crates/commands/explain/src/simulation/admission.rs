//! What the API server's built-in admission plugins do to a write. A kind that was not read refuses nothing.
//!
//! The plugins are those under `plugin/pkg/admission`.

mod classes;
mod limits;
mod placement;
mod quota;
mod security;
mod webhooks;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use model::{Pod, Text};
use serde_json::{Value, json};
use simulator::{Operation, Refusal};

use self::webhooks::Webhooks;
use super::defaults::{complete, complete_new_pod, prune_pod};
use super::key::{CLAIMS, DEVICE_CLAIMS, Key, NAMESPACES, PODS, REPLICA_SETS};
use super::tracker::{Origin, Tracker};
use crate::cluster::Snapshot;
use crate::json::{condition, merge, text};

/// How many pods a simulation keeps of those that are not the question's doing.
const MAX_UNRELATED: usize = 10_000;
const SYSTEM_NAMESPACES: [&str; 3] = ["default", "kube-public", "kube-system"];

#[derive(Default)]
pub(crate) struct Admission {
    snapshot: Arc<Snapshot>,
    only_deletes: bool,
    pub(crate) tracker: Tracker,
    pub(super) warnings: BTreeSet<String>,
    /// What the binder last said of each claim.
    pub(crate) claim_events: HashMap<Key, String>,
    pub(crate) refused_claims: HashMap<Key, String>,
    /// Why the server would not create a workload, and so none of its pods.
    pub(crate) refused_workloads: HashMap<Text, String>,
    /// The objects that shape others, with the applied ones, by kind and namespace.
    policies: HashMap<(Text, Text), Arc<Vec<Value>>>,
    quotas: HashMap<Text, Vec<tenancy::QuotaAccount>>,
    /// A running pod's spec for each class that was not read, by the field that names it and the name.
    examples: HashMap<(&'static str, String), Option<Value>>,
    unrelated: usize,
    webhooks: Webhooks,
}

impl Admission {
    pub(super) fn new(snapshot: Arc<Snapshot>, only_deletes: bool) -> Self {
        Self { webhooks: Webhooks::new(&snapshot), snapshot, only_deletes, ..Self::default() }
    }

    /// Puts an applied object in force. All must be, before anything is admitted.
    pub(crate) fn configure(&mut self, group: &str, kind: &str, key: &Key, object: &Value) {
        self.policies(group, kind, &key.namespace);
        let Some(known) = self.policies.get_mut(&(kind.into(), key.namespace.clone())) else { return };
        let (known, mut object) = (Arc::make_mut(known), object.clone());
        let place = place_of(known, &key.name).inspect(|place| {
            merge(&mut object, json!({"status": known.remove(*place)["status"]}));
        });
        known.insert(place.unwrap_or_else(|place| place), object);
    }

    fn policies(&mut self, group: &str, kind: &str, namespace: &str) -> Arc<Vec<Value>> {
        let objects = &self.snapshot.objects;
        let read =
            || Arc::new(objects.in_namespace(group, kind, namespace).iter().map(|it| objects.json(it)).collect());
        self.policies.entry((kind.into(), namespace.into())).or_insert_with(read).clone()
    }

    fn policy(&mut self, group: &str, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        let known = self.policies(group, kind, namespace);
        known.get(place_of(&known, name).ok()?).cloned()
    }

    pub(super) fn admit(&mut self, resource: &str, operation: Operation<'_>) -> Result<(), Refusal> {
        const UNRELATED: &str = "this is not the question's doing";
        let outcome = match operation {
            Operation::Create(event) if resource.starts_with("events") => self.note(event),
            Operation::Create(_) if self.only_deletes => Err(UNRELATED.into()),
            Operation::Create(pod) if resource == PODS => self.create_pod(pod),
            Operation::Create(set) if resource == REPLICA_SETS => match self.tracker.workload_of(set).cloned() {
                Some(workload) => {
                    self.note_request("CREATE", resource, &set["metadata"]);
                    self.tracker.apply(text(&set["metadata"]["uid"]).into(), &workload);
                    Ok(())
                }
                None => Err(UNRELATED.into()),
            },
            Operation::Create(claim) if resource == CLAIMS => self.create_claim(claim),
            Operation::Create(claim) if resource == DEVICE_CLAIMS => {
                self.note_request("CREATE", resource, &claim["metadata"]);
                complete(resource, claim);
                self.charge(resource, claim)
            }
            Operation::Create(object) => {
                complete(resource, object);
                Ok(())
            }
            // Taint eviction marks a pod before each try to delete it, and the mark would wake it for the next.
            Operation::Update { old, new } if resource == PODS && is_marked(new) => {
                let is_leaving = old["metadata"]["deletionTimestamp"].is_string();
                if is_leaving || self.tracker.may_go(old) { Ok(()) } else { Err(UNRELATED.into()) }
            }
            Operation::Update { old, new } => {
                let is_rescaled = resource == REPLICA_SETS && old["spec"]["replicas"] != new["spec"]["replicas"];
                let is_applied = || self.tracker.applied.contains_key(&text(&old["metadata"]["uid"]).into());
                if is_rescaled && !is_applied() { Err(UNRELATED.into()) } else { Ok(()) }
            }
            Operation::Delete(object) if object["metadata"]["deletionTimestamp"].is_string() => Ok(()),
            Operation::Delete(object) if self.only_deletes => {
                self.note_request("DELETE", resource, &object["metadata"]);
                check_deletion(resource, text(&object["metadata"]["name"]))
            }
            Operation::Delete(pod) if resource == PODS && !self.tracker.may_go(pod) => Err(UNRELATED.into()),
            Operation::Delete(pod) if resource == PODS => {
                self.delete_pod(pod);
                Ok(())
            }
            Operation::Delete(object) => {
                self.note_request("DELETE", resource, &object["metadata"]);
                self.release(resource, object);
                Ok(())
            }
        };
        outcome.map_err(|message| Refusal { code: 403, reason: "Forbidden", message })
    }

    fn note(&mut self, event: &Value) -> Result<(), String> {
        let about = &event["involvedObject"];
        if about["kind"] == "PersistentVolumeClaim" {
            let claim = Key::new(CLAIMS, text(&about["namespace"]), text(&about["name"]));
            self.claim_events.insert(claim, text(&event["message"]).into());
        }
        Err("events are not kept".into())
    }

    fn create_pod(&mut self, pod: &mut Value) -> Result<(), String> {
        let Some(reason) = self.tracker.reason_for(pod) else {
            // A refusal could keep its controller from getting to a pod that does matter.
            self.unrelated += 1;
            merge(pod, json!({"spec": {"nodeName": null, "volumes": null, "resourceClaims": null}}));
            return if self.unrelated <= MAX_UNRELATED { Ok(()) } else { Err("too many unrelated pods".into()) };
        };
        let workload = self.tracker.title(&reason, pod);
        let replaced = self.tracker.departure(&reason).map(|departure| departure.pod.clone());
        let outcome = match self.refused_workloads.get(&workload) {
            Some(why) => Err(why.clone()),
            None => self.admit_pod(pod, replaced.as_deref()),
        };
        match &outcome {
            Ok(()) => self.tracker.arrive(reason, pod),
            Err(why) => _ = self.tracker.refusals.insert(workload, why.clone()),
        }
        outcome
    }

    fn delete_pod(&mut self, pod: &Value) {
        let metadata = &pod["metadata"];
        let origin = self.tracker.doomed.get(&text(&metadata["uid"]).into()).map(|it| it.provenance.origin);
        self.tracker.let_go(pod);
        if origin == Some(Origin::Drained) {
            let eviction = json!({"name": metadata["name"], "namespace": metadata["namespace"]});
            self.note_request("CREATE", "pods/eviction", &eviction);
        } else {
            self.note_request("DELETE", PODS, metadata);
        }
        self.release(PODS, pod);
    }

    fn admit_pod(&mut self, pod: &mut Value, replaced: Option<&Pod>) -> Result<(), String> {
        self.note_request("CREATE", PODS, &pod["metadata"]);
        let name = text(&pod["metadata"]["namespace"]).to_owned();
        let (namespace, ranges) = (self.namespace(&name)?, self.policies("", "LimitRange", &name));
        complete_new_pod(pod);
        limits::default_pod(pod, &ranges);
        self.check_service_account(&name, text(&pod["spec"]["serviceAccountName"]))?;
        self.prioritise(pod)?;
        self.add_runtime(pod)?;
        self.constrain(pod, &namespace, replaced)?;
        limits::check_pod(pod, &ranges)?;
        security::check(pod, &namespace)?;
        prune_pod(pod);
        self.charge(PODS, pod)
    }

    fn create_claim(&mut self, claim: &mut Value) -> Result<(), String> {
        let namespace = text(&claim["metadata"]["namespace"]).to_owned();
        self.note_request("CREATE", CLAIMS, &claim["metadata"]);
        complete(CLAIMS, claim);
        self.add_default_class(claim);
        let ranges = self.policies("", "LimitRange", &namespace);
        let outcome = limits::check_claim(claim, &ranges).and_then(|()| self.charge(CLAIMS, claim));
        if let Err(why) = &outcome {
            self.refused_claims.insert(Key::of_object(CLAIMS, claim), why.clone());
        }
        outcome
    }

    /// Null for one that was not read, if something shows that it exists.
    fn namespace(&mut self, name: &str) -> Result<Value, String> {
        let found = self.policy("", "Namespace", "", name);
        let has_pods = || !self.snapshot.objects.in_namespace("", "Pod", name).is_empty();
        match found {
            Some(namespace) if namespace["metadata"]["deletionTimestamp"].is_string() => {
                Err(format!("unable to create new content in namespace {name} because it is being terminated"))
            }
            Some(namespace) => Ok(namespace),
            None if self.snapshot.unread.lacks(NAMESPACES) || SYSTEM_NAMESPACES.contains(&name) || has_pods() => {
                Ok(Value::Null)
            }
            None => Err(format!("namespaces {name:?} not found")),
        }
    }

    fn check_service_account(&mut self, namespace: &str, name: &str) -> Result<(), String> {
        let objects = &self.snapshot.objects;
        // Every namespace has one. A dump with none for a namespace that has pods has left them out.
        let is_known = !self.snapshot.unread.lacks("serviceaccounts")
            && (!objects.in_namespace("", "ServiceAccount", namespace).is_empty()
                || objects.in_namespace("", "Pod", namespace).is_empty());
        if is_known && !matches!(name, "" | "default") && self.policy("", "ServiceAccount", namespace, name).is_none() {
            return Err(format!(
                "error looking up service account {namespace}/{name}: serviceaccount {name:?} not found"
            ));
        }
        Ok(())
    }
}

fn is_marked(pod: &Value) -> bool {
    condition(pod, "DisruptionTarget", "True").is_some_and(|it| it["reason"] == "DeletionByTaintManager")
}

/// The objects are in order of name.
fn place_of(objects: &[Value], name: &str) -> Result<usize, usize> {
    objects.binary_search_by_key(&name, |object| text(&object["metadata"]["name"]))
}

fn check_deletion(resource: &str, name: &str) -> Result<(), String> {
    match resource {
        NAMESPACES if SYSTEM_NAMESPACES.contains(&name) => Err("this namespace may not be deleted".into()),
        "priorityclasses.scheduling.k8s.io" if classes::built_in_priority(name).is_some() => {
            Err("this is a system priority class and cannot be deleted".into())
        }
        _ => Ok(()),
    }
}
