//! Gives the simulator the objects that a question reaches. An owner comes with all that it owns, and after it, so that
//! no controller acts on half of what it should see.

use anyhow::Result;
use garbage_collector::ObjectId;
use model::{ClaimSource, DisruptionBudget, OwnerRef, Pod, Text};
use serde_json::Value;

use super::defaults::has_status;
use super::index::claims_of;
use super::key::{
    AUTOSCALERS, BUDGETS, CLAIMS, DAEMON_SETS, DEPLOYMENTS, DEVICE_CLAIMS, Key, NODES, PODS, REPLICA_SETS,
    STATEFUL_SETS, STORAGE_CLASSES, VOLUMES, WORKLOADS,
};
use super::{Simulation, belongs_to_node, complete, decode, stand_ins};
use crate::cluster::Stored;
use crate::json::{containers, items, text};
use crate::output::some_of;

impl<'a> Simulation<'a> {
    pub(super) fn load_what_claims_need(&mut self) {
        let index = self.index;
        let free = index.snapshot.volumes.iter().filter(|it| it.claim.as_ref().is_none_or(|it| it.uid.is_empty()));
        free.for_each(|volume| self.load_key(&Key::of(VOLUMES, &volume.meta)));
        let templates = index.all("resourceclaimtemplates.resource.k8s.io");
        index.all(STORAGE_CLASSES).iter().chain(templates).for_each(|stored| self.load(stored));
    }

    pub(crate) fn is_loaded(&self, key: &Key) -> bool {
        self.loaded.contains(key)
    }

    pub(crate) fn load_key(&mut self, key: &Key) {
        if let Some(stored) = self.index.get(key) {
            self.load(stored);
        }
    }

    pub(crate) fn load(&mut self, stored: &Stored) {
        let key = Key::of_stored(stored);
        if !self.loaded.insert(key.clone()) {
            return;
        }
        self.unloading.note_object(&key);
        if let Some(pod) = stored.pod() {
            self.unloading.note_pod(pod);
            if self.scheduler.is_some() {
                self.load_claims(pod);
            }
            // Most pods are only counted, and a tree would cost more than all else that is done with them.
            let json = self.index.snapshot.objects.text(stored);
            if !pod.meta.deleting && has_status(&json) && self.cluster.load(&key.path(), &json) {
                return;
            }
        }
        let (index, object) = (self.index, self.index.json(stored));
        let spec = &object["spec"];
        match &*key.resource {
            CLAIMS if spec["volumeName"].is_string() => {
                self.load_key(&Key::new(VOLUMES, "", text(&spec["volumeName"])));
                self.stand_in_for_volume(&object);
            }
            VOLUMES => {
                let claim = &spec["claimRef"];
                self.load_key(&Key::new(CLAIMS, text(&claim["namespace"]), text(&claim["name"])));
            }
            DEVICE_CLAIMS => {
                for user in items(&object["status"]["reservedFor"]) {
                    self.load_key(&Key::new(text(&user["resource"]), &key.namespace, text(&user["name"])));
                }
            }
            NODES if self.has_daemon_sets => {
                let pods = index.on_node(&key.name.as_str().into()).iter();
                pods.filter(|it| it.pod().is_some_and(|pod| belongs_to_node(pod))).for_each(|pod| self.load(pod));
            }
            _ => {}
        }
        self.put(key, object);
    }

    /// Takes the place of any object of that name, with none of the server's checks.
    pub(crate) fn put(&mut self, key: Key, mut object: Value) {
        complete(&key.resource, &mut object);
        self.loaded.insert(key.clone());
        let rank = match &*key.resource {
            NODES => 1,
            DEPLOYMENTS | BUDGETS => 3,
            AUTOSCALERS => 4,
            resource if WORKLOADS.iter().any(|(_, workload)| *workload == resource) => 2,
            _ => return self.store(&key, object),
        };
        self.deferred.entry(rank).or_default().insert(key, object.to_string());
    }

    pub(super) fn load_claims(&mut self, pod: &Pod) {
        claims_of(pod).for_each(|claim| self.load_key(&claim));
        for claim in pod.claims.iter() {
            if let ClaimSource::Named(name) | ClaimSource::Generated(name) = &claim.source {
                self.load_key(&Key::new(DEVICE_CLAIMS, &pod.meta.namespace, name));
            }
        }
        self.stand_in_for_claims(pod);
    }

    /// Loads an owner with its pods. Returns false, and loads nothing, if no controller here can act for it.
    pub(crate) fn load_workload(&mut self, namespace: &Text, owner: &OwnerRef) -> bool {
        if let Some(is_simulated) = self.workloads.get(&owner.uid) {
            return *is_simulated;
        }
        let key = Key::of_workload(&owner.api_version, &owner.kind, namespace, &owner.name);
        let stored = key.as_ref().and_then(|key| self.index.get(key)).filter(|it| it.meta().uid == owner.uid);
        let object = stored.map(|stored| self.index.json(stored)).unwrap_or_default();
        let is_simulated = object["spec"]["template"]["spec"]["containers"][0].is_object();
        self.workloads.insert(owner.uid.clone(), is_simulated);
        self.unloading.note_owner(owner);
        self.restore_pods(&owner.uid);
        if let Some(key) = key.filter(|_| is_simulated) {
            self.load_dependents(&key, owner, &object);
            self.load_key(&key);
        }
        is_simulated
    }

    /// Loads the pods, revisions and claims of a workload.
    pub(crate) fn load_dependents(&mut self, key: &Key, owner: &OwnerRef, workload: &Value) {
        let (index, is_daemon_set) = (self.index, key.resource == DAEMON_SETS);
        self.workloads.insert(owner.uid.clone(), true);
        self.restore_pods(&owner.uid);
        self.has_daemon_sets |= is_daemon_set;
        let dependents = index.dependents(&ObjectId::of_owner(owner));
        for stored in dependents.iter().filter(|stored| stored.resource().kind != "ReplicaSet") {
            // A DaemonSet acts only on the nodes that it sees.
            let node = stored.pod().and_then(|pod| pod.node_name.as_ref()).filter(|_| is_daemon_set);
            if node.is_none_or(|node| self.is_loaded(&Key::node(node))) {
                self.load(stored);
            }
        }
        if key.resource == STATEFUL_SETS {
            let claims = index.in_namespace(CLAIMS, &key.namespace);
            for template in items(&workload["spec"]["volumeClaimTemplates"]) {
                let prefix = format!("{}-{}-", text(&template["metadata"]["name"]), key.name);
                let later = claims.iter().skip(claims.partition_point(|claim| *claim.meta().name < *prefix));
                later.take_while(|claim| claim.meta().name.starts_with(&prefix)).for_each(|claim| self.load(claim));
            }
        }
        if let Some(pod) = dependents.iter().find(|stored| stored.pod().is_some()).filter(|_| !is_daemon_set) {
            self.warn_of_added_containers(key, &workload["spec"]["template"]["spec"], &index.json(pod)["spec"]);
        }
    }

    fn warn_of_added_containers(&self, workload: &Key, template: &Value, pod: &Value) {
        let is_added = |container: &&Value| containers(template).all(|it| it["name"] != container["name"]);
        let added = some_of(containers(pod).filter(is_added).map(|container| text(&container["name"])));
        if !added.is_empty() {
            let title = workload.title();
            self.warn(format!(
                "the pods of {title} have {added}, which its template lacks; webhooks are not simulated"
            ));
        }
    }

    /// Loads a budget with the pods that it counts, and the owners whose replicas it expects.
    pub(crate) fn load_budget(&mut self, key: Key, mut budget: Value) -> Result<()> {
        let DisruptionBudget { selector, .. } = decode(budget.to_string().as_bytes())?;
        let (index, mut has_scales) = (self.index, true);
        let pods = index.selected(&key.namespace, &selector);
        for stored in &pods {
            self.load(stored);
            let Some(owner) = stored.meta().controller() else { continue };
            has_scales &= self.load_workload(&key.namespace, owner);
            let set = index.get(&Key::new(REPLICA_SETS, &key.namespace, &owner.name));
            if let Some(top) = set.and_then(|set| set.meta().controller()).filter(|top| top.kind == "Deployment") {
                self.load_key(&Key::new(DEPLOYMENTS, &key.namespace, &top.name));
            }
        }
        if !has_scales {
            stand_ins::fix_bound(&mut budget, pods.len());
        }
        self.budgets.entry(key.namespace.clone()).or_default().insert(key.clone(), selector);
        self.unloading.note_object(&key);
        self.put(key, budget);
        Ok(())
    }

    /// The loaded budgets that select a pod.
    pub(crate) fn budgets_of(&self, pod: &Pod) -> Vec<Key> {
        let budgets = self.budgets.get(&pod.meta.namespace).into_iter().flatten();
        budgets.filter(|(_, selector)| selector.matches(&pod.labels)).map(|(key, _)| key.clone()).collect()
    }

    /// Whether this very pod is still in the cluster, loaded or not.
    pub(crate) fn is_present(&self, pod: &Pod) -> bool {
        self.scheduler.as_ref().is_some_and(|scheduler| scheduler.current(pod).is_some())
    }

    /// Whether the simulator still has this very pod.
    pub(crate) fn has_pod(&self, pod: &Pod) -> bool {
        self.get(&Key::of(PODS, &pod.meta)).is_some_and(|it| it["metadata"]["uid"] == *pod.meta.uid.to_string())
    }
}
