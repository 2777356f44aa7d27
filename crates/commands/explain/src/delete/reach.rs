//! The objects that a deletion could take with it.

use std::collections::{HashMap, HashSet};

use garbage_collector::ObjectId;

use crate::cluster::Stored;
use crate::json::text;
use crate::simulation::Index;
use crate::simulation::key::{CLAIMS, Key, NAMESPACES, NODES, VOLUMES};

pub(super) struct Reach<'a> {
    /// The target comes first.
    pub(super) objects: Vec<&'a Stored>,
    /// The objects that hang from each one, in order of kind and name.
    pub(super) below: HashMap<ObjectId, Vec<ObjectId>>,
}

impl<'a> Reach<'a> {
    pub(super) fn of(index: &Index<'a>, target: &'a Stored) -> Self {
        let mut contents = contents(index, target);
        sort(&mut contents);
        let inside: HashSet<_> = contents.iter().map(|stored| id(stored)).collect();
        let is_owned = |stored: &Stored| stored.meta().owners.iter().any(|it| inside.contains(&ObjectId::of_owner(it)));
        let (mut this, mut seen) = (Self { objects: vec![target], below: HashMap::new() }, HashSet::from([id(target)]));
        let (mut unowned, mut rest) = (contents.iter().copied().filter(|it| !is_owned(it)), contents.iter().copied());
        let mut next = 0;
        while let Some(&owner) = this.objects.get(next) {
            let mut below: Vec<_> = index.dependents(&id(owner)).to_vec();
            below.extend(unowned.by_ref().chain(volume_of(index, owner)));
            sort(&mut below);
            below.dedup_by_key(|stored| id(stored));
            this.below.insert(id(owner), below.iter().map(|stored| id(stored)).collect());
            this.objects.extend(below.into_iter().filter(|stored| seen.insert(id(stored))));
            next += 1;
            // Contents that own each other in a circle hang from nothing.
            if next == this.objects.len()
                && let Some(stored) = rest.find(|stored| seen.insert(id(stored)))
            {
                this.below.entry(id(target)).or_default().push(id(stored));
                this.objects.push(stored);
            }
        }
        this
    }
}

pub(super) fn id(stored: &Stored) -> ObjectId {
    ObjectId::new(stored.resource(), &stored.meta().uid)
}

fn sort(objects: &mut [&Stored]) {
    objects.sort_by_key(|stored| (&stored.resource().kind, &stored.meta().namespace, &stored.meta().name));
}

/// What goes with the target although it does not name it as an owner.
fn contents<'a>(index: &Index<'a>, target: &Stored) -> Vec<&'a Stored> {
    let key = Key::of_stored(target);
    match &*key.resource {
        NAMESPACES => index.resources().flat_map(|it| index.in_namespace(&it.to_string(), &key.name)).collect(),
        NODES => index.on_node(&key.name.as_str().into()).to_vec(),
        _ => removed_with(index, target),
    }
}

/// The API server deletes the objects of a CustomResourceDefinition, and the Endpoints of a Service.
pub(super) fn removed_with<'a>(index: &Index<'a>, target: &Stored) -> Vec<&'a Stored> {
    let key = Key::of_stored(target);
    match &*key.resource {
        "customresourcedefinitions.apiextensions.k8s.io" => index.all(&key.name).iter().collect(),
        "services" => index.get(&Key::of("endpoints", target.meta())).into_iter().collect(),
        _ => Vec::new(),
    }
}

fn volume_of<'a>(index: &Index<'a>, claim: &Stored) -> Option<&'a Stored> {
    let claim = (Key::of_stored(claim).resource == CLAIMS).then(|| index.json(claim))?;
    index.get(&Key::new(VOLUMES, "", text(&claim["spec"]["volumeName"])))
}
