//! What sternpost's garbage collector would delete at once, such as the dependents of an owner at a retired version.
//!
//! The lists only narrow the search, to objects none of whose owners is in them. Live reads and the collector's own
//! rules then decide. Of any other object, only eight bytes are kept.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use client::{ApiResource, Client, Discovery, Path};
use futures::{StreamExt, TryStreamExt, stream};
use garbage_collector::{Action, Address, Collector, GraphChange, ObjectId, ResourceType, is_stateless};
use model::{Format, Meta, Name, OwnerRef, Record, Shared, Text, Uid};

use crate::{
    findings::Findings,
    orphans,
    read::{AT_ONCE, Seen, list, seen},
};

/// Each may cost a few requests.
const MAX_SUSPECTS: usize = 2000;

type Resource = Shared<ResourceType>;
type Suspect = (Resource, Arc<Meta>);
/// A resource, a namespace and a name.
type Place = (Resource, Text, Name);

pub(super) struct Garbage {
    objects: Seen<BTreeSet<String>>,
    /// The resources that could not be listed, each with the cause.
    unread: Vec<String>,
    /// How many suspects were left out.
    unexamined: usize,
}

#[derive(Default)]
struct Lists {
    /// The [`fingerprint`] of every object so far.
    existing: HashSet<u64>,
    suspects: Vec<Suspect>,
}

fn fingerprint(kind: &str, namespace: &str, name: &str, uid: &Uid) -> u64 {
    let mut hasher = DefaultHasher::new();
    // A UID that is no UUID hashes by its address, which ends with the object.
    (kind, namespace, name, uid.to_string()).hash(&mut hasher);
    hasher.finish()
}

fn has_owner_among(existing: &HashSet<u64>, object: &Meta) -> bool {
    let exists = |it: &OwnerRef, namespace| existing.contains(&fingerprint(&it.kind, namespace, &it.name, &it.uid));
    object.owners.iter().any(|owner| exists(owner, &object.namespace) || exists(owner, ""))
}

impl Lists {
    fn add(&mut self, resource: &Resource, object: Meta) {
        self.existing.insert(fingerprint(&resource.kind, &object.namespace, &object.name, &object.uid));
        if !object.owners.is_empty() && !object.deleting && !has_owner_among(&self.existing, &object) {
            self.suspects.push((resource.clone(), Arc::new(object)));
        }
    }

    /// Leaves out the objects that an owner may keep, and those that were orphaned.
    fn into_suspects(self, listed: &[Resource], record: &orphans::Record) -> Vec<Suspect> {
        let (Self { existing, mut suspects }, orphaned) = (self, HashSet::<&Uid>::from_iter(record.values().flatten()));
        let may_be_gone = |owner: &OwnerRef| {
            let id = ObjectId::of_owner(owner);
            !orphaned.contains(&owner.uid) && listed.iter().any(|resource| id.is_in(resource))
        };
        suspects.retain(|(_, object)| !has_owner_among(&existing, object) && object.owners.iter().all(may_be_gone));
        suspects
    }
}

pub(super) async fn read(client: &Client, discovery: &Discovery, record: &orphans::Record) -> Garbage {
    let resource = |api: &ApiResource| {
        let ApiResource { group, version, plural, kind, namespaced, .. } = api.clone();
        Resource::from(ResourceType { group, version, plural, kind, namespaced })
    };
    let collected = discovery.preferred().filter(|api| api.supports(&["list", "delete"])).map(resource);
    // Pods come last, when their owners are known, so that they need not be kept.
    let (pods, others): (Vec<_>, Vec<_>) = collected.filter(|it| !it.is_ignored()).partition(|it| it.kind == "Pod");
    let (lists, mut listed) = (RefCell::new(Lists::default()), Vec::new());
    let failed = discovery.failed.iter().filter(|(group, _)| !is_stateless(group));
    let mut unread = Vec::from_iter(failed.map(|(group, version)| format!("{group}/{version}: the API fails")));
    for resources in [others, pods] {
        let outcomes = stream::iter(resources).map(async |resource| {
            let outcome = list(client, &path(&resource), Format::Metadata, |encoding, object| {
                Meta::decode(encoding, object).map(|it| lists.borrow_mut().add(&resource, it.record))
            })
            .await;
            (resource, outcome)
        });
        for (resource, outcome) in outcomes.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await {
            match outcome {
                Ok(()) => listed.push(resource),
                Err(cause) => unread.push(format!("{}: {cause}", *resource)),
            }
        }
    }
    unread.sort();
    let mut suspects = lists.into_inner().into_suspects(&listed, record);
    let unexamined = suspects.len().saturating_sub(MAX_SUSPECTS);
    suspects.truncate(MAX_SUSPECTS);
    Garbage { objects: examine(client, &listed, &suspects).await, unread, unexamined }
}

fn path(resource: &ResourceType) -> Path {
    Path::new(&resource.group, &resource.version, &resource.plural)
}

/// Reads whatever the collector asks for, until it can decide.
async fn examine(client: &Client, resources: &[Resource], suspects: &[Suspect]) -> Seen<BTreeSet<String>> {
    let mut live = HashMap::new();
    loop {
        let wanted = match rehearse(resources, suspects, &live) {
            Ok(garbage) => return Ok(garbage),
            Err(wanted) => wanted,
        };
        let reads = stream::iter(wanted).map(async |place: Place| {
            let (resource, namespace, name) = &place;
            let found = seen(client.get(&path(resource).namespace(namespace)).find::<Meta>(name)).await?;
            Seen::Ok((place, found.map(|it| Arc::new(it.record))))
        });
        live.extend(reads.buffer_unordered(AT_ONCE).try_collect::<Vec<_>>().await?);
    }
}

/// The objects that the collector would delete, or else the reads that it needs next.
fn rehearse(
    resources: &[Resource],
    suspects: &[Suspect],
    live: &HashMap<Place, Option<Arc<Meta>>>,
) -> Result<BTreeSet<String>, HashSet<Place>> {
    let mut collector = Collector::for_rehearsal(resources.iter().cloned());
    for (resource, object) in suspects {
        collector.apply(GraphChange::Observed(resource.clone(), object.clone()));
    }
    let (wanted, mut deleted) = (RefCell::new(HashSet::new()), HashSet::new());
    let read = |address: &Address| {
        let place = (address.resource.clone(), address.namespace.clone(), address.name.clone());
        live.get(&place).cloned().unwrap_or_else(|| {
            wanted.borrow_mut().insert(place);
            None
        })
    };
    while !collector.due.is_empty() {
        for key in HashSet::<_>::from_iter(std::mem::take(&mut collector.due)) {
            if let Some((id, Action::Delete(_))) = collector.rehearse(&key, read) {
                deleted.insert(id);
            }
        }
        if !wanted.borrow().is_empty() {
            return Err(wanted.take());
        }
    }
    let garbage = suspects.iter().filter(|(resource, object)| deleted.contains(&ObjectId::new(resource, &object.uid)));
    let describe = |(resource, object): &Suspect| {
        let owners = object.owners.iter().map(|it| format!("{} {} {}", it.api_version, it.kind, it.name));
        format!("{} {object}, of {}", resource.kind, Vec::from_iter(owners).join(" and "))
    };
    Ok(garbage.map(describe).collect())
}

impl Garbage {
    pub(super) fn judge(self, findings: &mut Findings) {
        let objects = findings.require("garbage", "look up the owners that seem to be gone", self.objects);
        if let Some(objects) = objects.filter(|objects| !objects.is_empty()) {
            let message = "sternpost would delete these objects and what they own, because their owners are gone.";
            let next = "Remove the ownerReferences of each one that is to stay, and delete the others.";
            findings.problem("garbage", message, next).about(objects);
        }
        if self.unexamined > 0 {
            let message =
                format!("{} more objects seem to have no owner left, and were not examined.", self.unexamined);
            findings.not_seen("garbage", message, "Deal with those that are listed, and ask again.");
        }
        if !self.unread.is_empty() {
            let message = "Cannot tell what sternpost would delete among these resources, or among their dependents.";
            let next = "Ask again as a user who may list them, or once their APIs answer.";
            findings.not_seen("garbage", message, next).about(self.unread);
        }
    }
}

#[cfg(test)]
mod tests;
