//! Deletes an object on the simulated cluster, and notes what becomes of all that hangs from it.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use garbage_collector::{ObjectId, Propagation, ResourceType};
use model::{Meta, OwnerRef, Shared, Text};
use serde_json::{Value, json};

use super::reach::{self, Reach};
use crate::cluster::Stored;
use crate::json::{condition, items, text};
use crate::output::some_of;
use crate::simulation::key::{CLAIMS, Key, NAMESPACES, NODES, VOLUMES};
use crate::simulation::{Group, Index, REST, Simulation};

/// The garbage collector and the API server remove these.
const OWN_FINALIZERS: [&str; 3] = ["orphan", "foregroundDeletion", "customresourcecleanup.apiextensions.k8s.io"];
/// In the order in which they fall due. Each goes by itself once what it protects is no longer used.
const PROTECTIONS: [&str; 2] = ["kubernetes.io/pvc-protection", "kubernetes.io/pv-protection"];

pub(super) struct Object {
    pub(super) resource: Shared<ResourceType>,
    pub(super) before: Meta,
    /// Why it stays, if it does.
    pub(super) kept: Option<String>,
    /// Finalizers that no simulated controller removes.
    pub(super) finalizers: Vec<Text>,
    /// It is still there when the controllers have done all that they can.
    pub(super) lingers: bool,
    /// It is a volume whose data goes with it.
    pub(super) is_erased: bool,
}

pub(super) struct Rehearsal {
    pub(super) objects: HashMap<ObjectId, Object>,
    /// The objects that hang from each one, in order of kind and name.
    pub(super) below: HashMap<ObjectId, Vec<ObjectId>>,
    pub(super) target: ObjectId,
    /// What keeps the deletion from ending, besides finalizers.
    pub(super) obstacles: Vec<String>,
    pub(super) webhook_warning: Option<String>,
}

impl Rehearsal {
    pub(super) async fn run(index: &Index<'_>, target: &Stored, propagation: Propagation) -> Result<Self> {
        let Reach { objects: reach, below } = Reach::of(index, target);
        let (mut simulation, root) = (Simulation::new(index, None)?, Key::of_stored(target));
        match &*root.resource {
            NAMESPACES => simulation.start(Group::Namespaces)?,
            NODES => simulation.start(Group::PodCollector)?,
            _ => {}
        }
        reach.iter().for_each(|stored| load(&mut simulation, stored));
        simulation.settle(REST).await?;

        let objects = reach.iter().map(|stored| (reach::id(stored), Object::new(stored))).collect();
        let mut this = Self { objects, below, target: reach::id(target), obstacles: Vec::new(), webhook_warning: None };
        let options = json!({"propagationPolicy": (!target.meta().deleting).then_some(propagation)});
        match simulation.cluster.delete(&root.path(), options) {
            Err(refusal) if refusal.code == 403 => {
                this.obstacles.push(format!("the API server: {}", refusal.message));
                this.object(target).into_iter().for_each(|object| object.kept = Some(refusal.message.clone()));
                return Ok(this);
            }
            _ => this.obstacles = namespace_obstacles(index, target),
        }
        let removed: Vec<_> = reach::removed_with(index, target).into_iter().map(Key::of_stored).collect();
        removed.iter().for_each(|key| simulation.delete(key, json!({})));
        simulation.settle(REST).await?;

        let is_emptied = removed.iter().all(|key| simulation.meta(key).is_none());
        let mut left = reach.clone();
        left.retain(|stored| simulation.meta(&Key::of_stored(stored)).is_some());
        let lingering = left.iter().copied().chain((!is_emptied).then_some(target));
        lingering.for_each(|stored| this.object(stored).into_iter().for_each(|object| object.lingers = true));
        while this.lift_holds(&simulation, &left) {
            simulation.settle(REST).await?;
        }
        for stored in reach {
            let key = Key::of_stored(stored);
            let kept =
                simulation.meta(&key).filter(|meta| !meta.deleting).map(|meta| why_kept(&simulation, &key, &meta));
            let policy = || index.json(stored)["spec"]["persistentVolumeReclaimPolicy"].take();
            let is_erased = key.resource == VOLUMES && kept.is_none() && policy() == "Delete";
            this.object(stored).into_iter().for_each(|it| (it.kept, it.is_erased) = (kept.clone(), is_erased));
        }
        this.webhook_warning = simulation.admission().webhook_warning();
        Ok(this)
    }

    fn object(&mut self, stored: &Stored) -> Option<&mut Object> {
        self.objects.get_mut(&reach::id(stored))
    }

    /// Notes and removes what holds deletions up, to show what would follow. Returns whether there was any.
    fn lift_holds(&mut self, simulation: &Simulation<'_>, left: &[&Stored]) -> bool {
        let now = |stored: &Stored| simulation.meta(&Key::of_stored(stored)).filter(|meta| meta.deleting);
        let deleting: Vec<_> = left.iter().filter_map(|stored| Some((*stored, now(stored)?))).collect();
        // A protection is to blame only when nothing else is. A driver's finalizer on a volume goes after it.
        let rank = |stored: &Stored, finalizer: &str| match PROTECTIONS.iter().position(|it| *it == finalizer) {
            _ if OWN_FINALIZERS.contains(&finalizer) => None,
            Some(place) => Some(place + 1),
            None if stored.resource().kind == "PersistentVolume" => Some(PROTECTIONS.len() + 1),
            None => Some(0),
        };
        let stranded: Vec<_> = (deleting.iter().filter(|(_, meta)| meta.finalizers.is_empty()))
            .filter_map(|(stored, _)| Some((stored, stored.pod()?.node_name.as_ref()?)))
            .collect();
        for (stored, node) in &stranded {
            self.obstacles.push(format!("the kubelet of {node}, which is unreachable, for Pod {}", stored.meta()));
            simulation.delete(&Key::of_stored(stored), json!({"gracePeriodSeconds": 0}));
        }
        let ranks = deleting.iter().flat_map(|(stored, meta)| meta.finalizers.iter().filter_map(|it| rank(stored, it)));
        let Some(first) = ranks.min().filter(|_| stranded.is_empty()) else { return !stranded.is_empty() };
        let mut has_lifted = false;
        for (stored, meta) in &deleting {
            let held: HashSet<_> = meta.finalizers.iter().filter(|it| rank(stored, it) == Some(first)).collect();
            let Some(object) = self.object(stored).filter(|_| !held.is_empty()) else { continue };
            let known = object.finalizers.len();
            let new: Vec<_> =
                meta.finalizers.iter().filter(|it| held.contains(it) && !object.finalizers.contains(it)).collect();
            object.finalizers.extend(new.into_iter().cloned());
            has_lifted |= object.finalizers.len() > known;
            simulation.retain_finalizers(&Key::of_stored(stored), |it| !held.contains(&Text::from(it)));
        }
        has_lifted
    }

    /// Whether something below the target also has an owner of this kind.
    pub(super) fn refers_to(&self, resource: &ResourceType) -> bool {
        let below = self.objects.iter().filter(|(id, _)| **id != self.target);
        below.flat_map(|(_, object)| object.before.owners.iter()).any(|it| ObjectId::of_owner(it).is_in(resource))
    }
}

/// A claim comes with the pods that keep it in use.
fn load(simulation: &mut Simulation<'_>, stored: &Stored) {
    let (index, key) = (simulation.index, Key::of_stored(stored));
    simulation.load(stored);
    if key.resource == CLAIMS {
        index.users(&key).iter().for_each(|pod| simulation.load(pod));
    }
}

fn why_kept(simulation: &Simulation<'_>, key: &Key, meta: &Meta) -> String {
    let exists = |owner: &&OwnerRef| {
        let resource = simulation.index.resources().find(|resource| ObjectId::of_owner(owner).is_in(resource));
        let at = |it: &Shared<ResourceType>| {
            Key::new(&it.to_string(), if it.namespaced { &meta.namespace } else { "" }, &owner.name)
        };
        resource.and_then(|resource| simulation.meta(&at(resource))).is_some_and(|found| found.uid == owner.uid)
    };
    let name = |owner: &OwnerRef| format!("{} {}", owner.kind, owner.name);
    let living = some_of(meta.owners.iter().filter(exists).map(name));
    let object = simulation.get(key).filter(|_| key.resource == VOLUMES).unwrap_or_default();
    match (text(&object["status"]["phase"]), meta.owners.first()) {
        ("Released", _) => "released with its data, by its reclaim policy".into(),
        ("Failed", _) => format!("released, but not reclaimed: {}", text(&object["status"]["message"])),
        _ if !living.is_empty() => format!("also owned by {living}"),
        (_, Some(owner)) => format!("its owner {} cannot be looked up", name(owner)),
        (_, None) => "orphaned".into(),
    }
}

/// What keeps Kubernetes from proving a namespace empty, and no simulation could show.
fn namespace_obstacles(index: &Index<'_>, target: &Stored) -> Vec<String> {
    if Key::of_stored(target).resource != NAMESPACES {
        return Vec::new();
    }
    let namespace = index.json(target);
    let failures = ["Discovery", "GroupVersionParsing", "Content"].map(|it| format!("NamespaceDeletion{it}Failure"));
    let is_empty = index.resources().all(|it| index.in_namespace(&it.to_string(), &target.meta().name).is_empty());
    // It tells of objects that were not read.
    let remaining = is_empty.then(|| "NamespaceFinalizersRemaining".to_owned());
    let reported = failures.into_iter().chain(remaining).filter_map(|kind| {
        condition(&namespace, &kind, "True").map(|condition| format!("{kind}: {}", text(&condition["message"])))
    });
    let unavailable = index.all("apiservices.apiregistration.k8s.io").iter().filter_map(|stored| {
        let message = condition(&index.json(stored), "Available", "False")?["message"].clone();
        Some(format!("APIService {}, which is not available: {}", stored.meta(), text(&message)))
    });
    let foreign = items(&namespace["spec"]["finalizers"]).iter().filter(|finalizer| *finalizer != "kubernetes");
    let foreign = foreign.map(|it: &Value| format!("finalizer {} in the namespace's spec", text(it)));
    reported.chain(unavailable).chain(foreign).collect()
}

impl Object {
    fn new(stored: &Stored) -> Self {
        let (resource, before) = (stored.resource().clone(), stored.meta().clone());
        Self { resource, before, kept: None, finalizers: Vec::new(), lingers: false, is_erased: false }
    }

    pub(super) fn id(&self) -> ObjectId {
        ObjectId::new(&self.resource, &self.before.uid)
    }
}
