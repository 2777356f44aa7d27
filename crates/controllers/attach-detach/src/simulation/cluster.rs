//! The API server's objects, the kubelets and the driver, and the promises that must hold among them.

use crate::identity::{Backing, SlotId};
use crate::protocol::{Failure, Found, LiveNode, Reply, Request, StatusWrite};
use crate::view::{Listing, NodeView, PodRef, Volume, Want};
use model::storage::VolumeAttachment;
use model::{Meta, Name, Text, Uid};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) const NODES: usize = 3;
pub(super) const VOLUMES: usize = 4;

/// What the watches see.
#[derive(Clone, Default)]
pub(super) struct Objects {
    pub(super) nodes: BTreeMap<Text, NodeView>,
    pub(super) attachments: BTreeMap<SlotId, VolumeAttachment>,
    pub(super) pods: BTreeMap<Uid, (Text, Want)>,
}

/// The truth about one volume on one node.
struct Place {
    id: SlotId,
    volume: Arc<Volume>,
    mounted: bool,
    /// Since when the controller could have taken the volume for unwanted.
    unwanted_since: Option<Instant>,
    /// Since the mount, the rules have allowed taking the volume away by force.
    forfeited: bool,
    /// Since the attachment was created, the node has been out of service or gone.
    orphaned: bool,
    /// The Node was registered again, or a relist skipped its last state. Its deletion then hides what it had in use.
    has_gap: bool,
    /// An outsider has deleted an attachment here.
    sabotaged: bool,
    /// Since the mount, an outsider or a late write has dropped the volume from the node's status.
    unlisted: bool,
}

pub(super) struct Cluster {
    pub(super) now: Instant,
    pub(super) objects: Objects,
    /// Counts the changes to `objects`.
    pub(super) version: u64,
    pub(super) writes: usize,
    pub(super) mounts: usize,
    pub(super) detaches: usize,
    seed: u64,
    names: [Text; NODES],
    node_versions: BTreeMap<Text, u64>,
    places: Vec<Place>,
}

fn toggle<T: PartialEq>(list: &mut Vec<T>, item: T) {
    match list.iter().position(|other| *other == item) {
        Some(index) => drop(list.remove(index)),
        None => list.push(item),
    }
}

impl Cluster {
    pub(super) fn new(seed: u64, now: Instant) -> Self {
        let names = ["a", "b", "c"].map(Text::from);
        let kinds: [_; VOLUMES] = [("csi/d^one", true), ("csi/d^two", true), ("csi/d^many", false), ("iscsi/t", true)];
        let place = |node, (name, exclusive): (&str, bool)| {
            let (name, label) = (Text::from(format!("kubernetes.io/{name}")), name.into());
            Place {
                id: SlotId::of_volume(&name, node),
                volume: Arc::new(Volume { name, label, exclusive, migrated: false, inline_spec: None }),
                mounted: false,
                unwanted_since: None,
                forfeited: false,
                orphaned: false,
                has_gap: false,
                sabotaged: false,
                unlisted: false,
            }
        };
        let places = names.iter().flat_map(|node| kinds.map(|kind| place(node, kind))).collect();
        let (objects, node_versions) = Default::default();
        let mut cluster =
            Self { now, objects, version: 0, writes: 0, mounts: 0, detaches: 0, seed, names, node_versions, places };
        (0..NODES).for_each(|node| cluster.register(node));
        cluster
    }

    pub(super) fn fail(&self, problem: &str) -> ! {
        let Objects { nodes, attachments, pods } = &self.objects;
        let pods: Vec<_> = pods.values().map(|(node, want)| (node, &want.volume.label)).collect();
        panic!("seed {}: {problem}\n{nodes:?}\n{:?}\n{pods:?}", self.seed, attachments.values());
    }

    fn uid(&mut self) -> Uid {
        self.version += 1;
        self.version.to_string().as_str().into()
    }

    fn edit_node(&mut self, name: &Text, edit: impl FnOnce(&mut NodeView)) {
        if let Some(node) = self.objects.nodes.get_mut(name) {
            edit(node);
            self.version += 1;
            self.node_versions.insert(name.clone(), self.version);
        }
        self.note_forfeits();
    }

    fn register(&mut self, node: usize) {
        let (name, uid) = (self.names[node].clone(), self.uid());
        self.objects.nodes.insert(name.clone(), NodeView { uid, managed: true, ..NodeView::default() });
        self.edit_node(&name, |node| node.ready = true);
    }

    pub(super) fn note_forfeits(&mut self) {
        for index in 0..self.places.len() {
            let has_pod = self.has_pod(&self.places[index]);
            let place = &mut self.places[index];
            let node = self.objects.nodes.get(&place.id.node);
            if !has_pod || node.is_none() {
                place.unwanted_since.get_or_insert(self.now);
            }
            let dead = node.is_none_or(|node| node.out_of_service);
            let overdue = place.unwanted_since.is_some_and(|at| self.now >= at + Duration::from_secs(360));
            place.orphaned |= dead;
            place.forfeited |= match node {
                Some(node) => node.out_of_service || (overdue && !node.ready),
                None => overdue || place.has_gap || place.id.backing == Backing::StatusOnly,
            };
        }
    }

    /// The controller has decided on the cluster as it is now, so it knows which mounted volumes are wanted.
    pub(super) fn note_informed(&mut self) {
        for index in 0..self.places.len() {
            let place = &self.places[index];
            if place.mounted && self.has_pod(place) && self.objects.nodes.contains_key(&place.id.node) {
                self.places[index].unwanted_since = None;
            }
        }
    }

    /// After a restart, a volume whose only record was dropped from the status cannot be known to be mounted.
    pub(super) fn note_restart(&mut self) {
        for place in self.places.iter_mut().filter(|place| place.id.backing == Backing::StatusOnly) {
            place.forfeited |= place.unlisted;
        }
    }

    pub(super) fn note_gap_on_deleted_nodes(&mut self) {
        for place in &mut self.places {
            place.has_gap |= !self.objects.nodes.contains_key(&place.id.node);
        }
        self.note_forfeits();
    }

    pub(super) fn note_unlisted(&mut self) {
        for index in 0..self.places.len() {
            self.places[index].unlisted |= !self.is_listed(&self.places[index]);
        }
    }

    fn is_listed(&self, place: &Place) -> bool {
        let node = self.objects.nodes.get(&place.id.node);
        node.is_some_and(|node| node.attached.iter().any(|listing| listing.name == place.volume.name))
    }

    fn has_pod(&self, place: &Place) -> bool {
        self.objects.pods.values().any(|(node, want)| *node == place.id.node && want.volume.name == place.volume.name)
    }

    fn rivals<'a>(&'a self, place: &'a Place) -> impl Iterator<Item = &'a Place> {
        let same = |other: &&Place| other.volume.name == place.volume.name && other.id != place.id;
        self.places.iter().filter(same).filter(|_| place.volume.exclusive)
    }

    pub(super) fn add_pod(&mut self, node: usize, volume: usize) {
        let pod = PodRef { namespace: "default".into(), name: "p".into(), uid: self.uid() };
        let want = Want { pod, volume: self.places[volume].volume.clone(), lapsed: false };
        self.objects.pods.insert(want.pod.uid.clone(), (self.names[node].clone(), want));
    }

    pub(super) fn remove_pod(&mut self, rng: &mut fastrand::Rng) {
        // Lone pods live longer, so that there is time to mount their volumes.
        if let Some(uid) = self.objects.pods.keys().nth(rng.usize(..3)).cloned() {
            self.objects.pods.remove(&uid);
            self.version += 1;
            self.note_forfeits();
        }
    }

    pub(super) fn remove_all_pods(&mut self) {
        self.objects.pods.clear();
        self.version += 1;
        self.note_forfeits();
    }

    pub(super) fn upset_node(&mut self, node: usize, rng: &mut fastrand::Rng) {
        let name = self.names[node].clone();
        match (self.objects.nodes.get(&name), rng.u8(..3)) {
            (None, _) => {
                self.note_gap_on_deleted_nodes();
                self.register(node);
            }
            (Some(node), _) if node.out_of_service || !node.ready => {
                self.edit_node(&name, |node| (node.out_of_service, node.ready) = (false, true));
            }
            (_, 0) => self.edit_node(&name, |node| node.ready = false),
            (_, 1) => self.edit_node(&name, |node| node.out_of_service = true),
            _ => {
                self.objects.nodes.remove(&name);
                self.version += 1;
                self.note_forfeits();
            }
        }
    }

    pub(super) fn meddle(&mut self, node: usize, volume: usize, rng: &mut fastrand::Rng) {
        let place = &mut self.places[node * VOLUMES + volume];
        let id = place.id.clone();
        if let Some(attachment) = self.objects.attachments.get_mut(&id).filter(|_| rng.bool()) {
            (attachment.meta.deleting, place.sabotaged) = (true, true);
            self.version += 1;
        } else {
            let ghost = Listing { name: "kubernetes.io/csi/d^ghost".into(), device_path: Text::default() };
            self.edit_node(&id.node, |node| node.attached = Vec::from_iter(rng.bool().then_some(ghost)));
            self.note_unlisted();
        }
    }

    /// One step of: report in use, see it listed and mount; or of: unmount, stop reporting.
    pub(super) fn kubelet_step(&mut self, node: usize, volume: usize) -> bool {
        let index = node * VOLUMES + volume;
        let place = &self.places[index];
        let Some(node) = self.objects.nodes.get(&place.id.node).filter(|node| node.ready) else { return false };
        let (name, volume) = (place.id.node.clone(), place.volume.name.clone());
        match (self.has_pod(place), node.in_use.contains(&volume), place.mounted) {
            (false, _, true) => self.places[index].mounted = false,
            (true, false, _) | (false, true, false) => self.edit_node(&name, |node| toggle(&mut node.in_use, volume)),
            (true, true, false) if self.is_listed(place) => self.mount(index),
            _ => return false,
        }
        true
    }

    fn mount(&mut self, index: usize) {
        let place = &self.places[index];
        let attachment = self.objects.attachments.get(&place.id);
        let attached = attachment.is_some_and(|attachment| attachment.attached && !attachment.meta.deleting);
        match place.id.backing {
            // The kubelet checks the attachment too, which covers the moment after an outsider deletes it.
            Backing::Csi if !attached && place.sabotaged => return self.places[index].mounted = true,
            Backing::Csi if !attached => self.fail("a volume is published without being attached"),
            _ => {}
        }
        if self.rivals(place).any(|rival| rival.mounted && !rival.forfeited && !rival.sabotaged) {
            self.fail("a single-node volume is mounted on two nodes");
        }
        let place = &mut self.places[index];
        (place.mounted, place.forfeited, place.unlisted) = (true, false, false);
        self.mounts += 1;
        self.note_forfeits();
    }

    pub(super) fn driver_step(&mut self, choice: usize, fails: bool) -> bool {
        let attachments = self.objects.attachments.iter_mut();
        let mut pending: Vec<_> = attachments.filter(|(_, it)| it.meta.deleting || !it.attached).collect();
        let Some(index) = choice.checked_rem(pending.len()) else { return false };
        let (id, attachment) = pending.swap_remove(index);
        match (attachment.meta.deleting, fails) {
            (false, false) => (attachment.attached, attachment.attach_error) = (true, None),
            (false, true) => attachment.attach_error = Some("busy".into()),
            (true, true) => attachment.detach_error = Some("busy".into()),
            (true, false) => {
                let id = id.clone();
                self.objects.attachments.remove(&id);
            }
        }
        self.version += 1;
        true
    }

    pub(super) fn run_kubelets_and_driver(&mut self) -> bool {
        let steps = (0..NODES * VOLUMES).filter(|place| self.kubelet_step(place / VOLUMES, place % VOLUMES)).count();
        self.driver_step(0, false) || steps > 0
    }

    pub(super) fn apply(&mut self, request: &Request) -> Reply {
        match request.clone() {
            Request::CreateAttachment(id, _) => Reply::Created(id.clone(), self.create(id)),
            Request::DeleteAttachment { id, uid, .. } => Reply::Deleted(id.clone(), self.delete(&id, &uid)),
            Request::WriteStatus(write) => Reply::StatusWritten(write.node.clone(), self.write_status(write)),
            Request::ReadStatusWriter(name) => Reply::StatusWriterRead(name, Ok(false)),
            Request::ReadAttachment(id) => {
                let found = self.objects.attachments.get(&id).cloned().map(Found::from);
                Reply::Read(id, Ok(found))
            }
            Request::ReadNode(name) => {
                let view = self.objects.nodes.get(&name).cloned();
                let live = view.map(|view| LiveNode { view, resource_version: self.resource_version(&name) });
                Reply::NodeRead(name, Ok(live))
            }
        }
    }

    fn resource_version(&self, node: &Text) -> Name {
        self.node_versions[node].to_string().into()
    }

    fn index_of(&self, id: &SlotId) -> usize {
        self.places.iter().position(|place| place.id == *id).unwrap_or_else(|| self.fail("a write names no volume"))
    }

    fn create(&mut self, id: SlotId) -> Result<Uid, Failure> {
        if self.objects.attachments.contains_key(&id) {
            return Err(Failure::Conflict("already exists".into()));
        }
        let index = self.index_of(&id);
        let place = &self.places[index];
        if self.rivals(place).any(|rival| self.objects.attachments.contains_key(&rival.id) && !rival.orphaned) {
            self.fail("a single-node volume has attachments on two nodes");
        }
        let uid = self.uid();
        let meta = Meta { name: id.attachment_name().to_string().into(), uid: uid.clone(), ..Meta::default() };
        let attachment =
            VolumeAttachment { meta, node_name: id.node.clone(), attacher: "d".into(), ..Default::default() };
        self.objects.attachments.insert(id, attachment);
        self.places[index].orphaned = false;
        self.note_forfeits();
        self.writes += 1;
        Ok(uid)
    }

    fn delete(&mut self, id: &SlotId, uid: &Uid) -> Result<(), Failure> {
        let place = &self.places[self.index_of(id)];
        let protected = place.mounted && !place.forfeited && !place.sabotaged;
        match self.objects.attachments.get_mut(id) {
            None => return Ok(()),
            Some(attachment) if attachment.meta.uid != *uid => return Err(Failure::Conflict("another UID".into())),
            Some(attachment) => attachment.meta.deleting = true,
        }
        if protected {
            self.fail("a mounted volume is detached");
        }
        self.version += 1;
        self.writes += 1;
        self.detaches += 1;
        Ok(())
    }

    fn write_status(&mut self, write: StatusWrite) -> Result<(), Failure> {
        if self.objects.nodes.get(&write.node).is_none_or(|node| node.uid != write.uid) {
            return Err(Failure::Refused("no such node".into()));
        }
        if write.resource_version.is_some_and(|version| version != self.resource_version(&write.node)) {
            return Err(Failure::Conflict("modified".into()));
        }
        self.edit_node(&write.node, |node| node.attached = write.attached);
        self.writes += 1;
        Ok(())
    }

    pub(super) fn check_converged(&self) {
        let wanted = |place: &Place| self.has_pod(place) && self.objects.nodes.contains_key(&place.id.node);
        for place in &self.places {
            let expected = wanted(place) && !self.rivals(place).any(|rival| self.is_listed(rival));
            if self.is_listed(place) != expected {
                self.fail(&format!("{} on {:?} should be listed: {expected}", place.volume.label, place.id.node));
            }
            if self.objects.attachments.contains_key(&place.id) != (expected && place.id.backing == Backing::Csi) {
                self.fail(&format!("{} on {:?} should be attached: {expected}", place.volume.label, place.id.node));
            }
        }
        let listings = self.objects.nodes.values().map(|node| node.attached.len()).sum::<usize>();
        if listings != self.places.iter().filter(|place| self.is_listed(place)).count() {
            self.fail("a node lists a volume that does not exist");
        }
    }
}
