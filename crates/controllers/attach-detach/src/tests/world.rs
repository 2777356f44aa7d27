//! The users, kubelets and CSI driver of the property test, and the promises that must hold among them.

use super::*;
use fastrand::Rng;
use std::collections::BTreeMap;
use tokio::time::Instant;

pub(super) const NODE_NAMES: [&str; 3] = ["a", "b", "c"];

/// The truth about one volume on one node.
#[derive(Debug, Default)]
struct Place {
    node: &'static str,
    claim: &'static str,
    volume: String,
    /// The name of its VolumeAttachment. An iSCSI volume has none.
    attachment: Option<String>,
    has_pod: bool,
    mounted: bool,
    /// Since when the controller could have taken the volume for unwanted.
    unwanted_since: Option<Instant>,
    /// Since the mount, the rules have allowed taking the volume away, or no record of the mount was left.
    forfeited: bool,
    /// Since the attachment was created, the node has been out of service or gone.
    orphaned: bool,
    /// An outsider has deleted an attachment here.
    sabotaged: bool,
}

pub(super) struct World {
    pub(super) cluster: Cluster,
    pub(super) mounts: usize,
    pub(super) detaches: usize,
    /// How many of the cluster's writes have been checked.
    pub(super) checked: usize,
    seed: u64,
    places: Vec<Place>,
    /// Nodes and attachments by name, as of the last checked write, and when each was created.
    objects: BTreeMap<String, (Arc<Value>, Instant)>,
}

fn is_ready(node: &Value) -> bool {
    node["status"]["conditions"][0]["status"] == "True"
}

fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

fn items<'a>(node: &'a Value, list: &str) -> &'a [Value] {
    node["status"][list].as_array().map_or(&[], Vec::as_slice)
}

fn is_tainted(node: &Value) -> bool {
    node["spec"]["taints"].is_array()
}

fn reports(node: &Value, place: &Place) -> bool {
    items(node, "volumesInUse").iter().any(|it| *it == place.volume)
}

impl World {
    /// Has one place for each node and claim, by node.
    pub(super) fn new(seed: u64, claims: [&'static str; 2]) -> Self {
        let cluster = new_cluster();
        for claim in claims {
            let mode = if claim == "many" { "ReadWriteMany" } else { "ReadWriteOnce" };
            bind(&cluster, claim, mode, if claim == "san" { iscsi() } else { csi(claim) });
        }
        NODE_NAMES.into_iter().for_each(|node| register(&cluster, node));
        let place = |node, claim| {
            let volume = if claim == "san" { ISCSI.into() } else { unique(claim) };
            let attachment = (claim != "san").then(|| attachment_name(&volume, node));
            Place { node, claim, volume, attachment, ..Place::default() }
        };
        let places = NODE_NAMES.into_iter().flat_map(|node| claims.map(|claim| place(node, claim))).collect();
        Self { cluster, mounts: 0, detaches: 0, checked: 0, seed, places, objects: BTreeMap::new() }
    }

    pub(super) fn fail(&self, problem: &str) -> ! {
        for change in self.cluster.history_after(self.checked.saturating_sub(40)).iter().take(40) {
            let object = change.new.as_ref().or(change.old.as_ref()).unwrap();
            let (name, exists) = (&object["metadata"]["name"], change.new.is_some() && !is_deleting(object));
            println!(
                "{:?} before: {name} exists={exists} {} {}",
                change.at.elapsed(),
                object["spec"],
                object["status"]
            );
        }
        panic!("seed {}: {problem}", self.seed);
    }

    fn object(&self, name: &str) -> Option<&Value> {
        self.objects.get(name).map(|(object, _)| &**object)
    }

    fn attachment(&self, place: &Place) -> Option<&Value> {
        self.object(place.attachment.as_ref()?)
    }

    fn is_listed(&self, place: &Place) -> bool {
        self.object(place.node)
            .is_some_and(|it| items(it, "volumesAttached").iter().any(|it| it["name"] == place.volume))
    }

    fn rivals<'a>(&'a self, place: &'a Place) -> impl Iterator<Item = &'a Place> {
        self.places
            .iter()
            .filter(|other| other.claim == place.claim && other.node != place.node && place.claim != "many")
    }

    /// Follows the writes since the last call, and holds each to the promises. It comes before and after every step.
    pub(super) fn check(&mut self) {
        for change in self.cluster.history_after(self.checked) {
            self.checked += 1;
            let object = change.new.as_ref().or(change.old.as_ref()).unwrap();
            let (true, Some(name)) = (change.resource.starts_with(['n', 'v']), object["metadata"]["name"].as_str())
            else {
                continue;
            };
            (0..self.places.len()).for_each(|index| self.follow(index));
            self.note_forfeits(change.at);
            if let Some(index) = self.places.iter().position(|place| place.attachment.as_deref() == Some(name)) {
                let place = &self.places[index];
                let is_there = |version: &Option<Arc<Value>>| version.as_ref().is_some_and(|it| !is_deleting(it));
                if change.old.is_none() {
                    if self.rivals(place).any(|rival| self.attachment(rival).is_some() && !rival.orphaned) {
                        self.fail(&format!("a single-node volume has attachments on two nodes: {place:?}"));
                    }
                    self.places[index].orphaned = false;
                } else if is_there(&change.old) && !is_there(&change.new) {
                    if place.mounted && !place.forfeited && !place.sabotaged {
                        self.fail(&format!("a mounted volume is detached: {place:?}"));
                    }
                    self.detaches += 1;
                }
            }
            match (self.objects.remove(name), &change.new) {
                (old, Some(new)) => self.objects.insert(name.into(), (new.clone(), old.map_or(change.at, |old| old.1))),
                _ => None,
            };
            self.note_forfeits(change.at);
        }
        self.note_forfeits(Instant::now());
    }

    /// The kubelet mounts as soon as it can.
    fn follow(&mut self, index: usize) {
        let place = &self.places[index];
        let node = self.object(place.node);
        let (is_dead, is_listed) = (node.is_none_or(is_tainted), self.is_listed(place));
        let is_attached = place.attachment.is_none()
            || self.attachment(place).is_some_and(|it| it["status"]["attached"] == true && !is_deleting(it));
        if is_listed && !is_attached && !place.sabotaged {
            self.fail(&format!("a volume is listed without being attached: {place:?}"));
        }
        if is_listed && is_attached && place.has_pod && !place.mounted && node.is_some_and(|it| reports(it, place)) {
            if self.rivals(place).any(|rival| rival.mounted && !rival.forfeited && !rival.sabotaged) {
                self.fail(&format!("a single-node volume is mounted on two nodes: {place:?}"));
            }
            (self.places[index].mounted, self.places[index].forfeited) = (true, false);
            self.mounts += 1;
        }
        self.places[index].orphaned |= is_dead;
    }

    fn note_forfeits(&mut self, now: Instant) {
        for place in &mut self.places {
            let node = self.objects.get(place.node);
            if !place.has_pod || node.is_none() {
                place.unwanted_since.get_or_insert(now);
            }
            let is_overdue = place.unwanted_since.is_some_and(|at| now >= at + Duration::from_secs(360));
            place.forfeited |= place.mounted
                && node.map_or(is_overdue, |(node, registered)| {
                    let has_had_time = now >= *registered + Duration::from_secs(120);
                    is_tainted(node) || (is_overdue && !is_ready(node)) || (has_had_time && !reports(node, place))
                });
        }
    }

    /// The controller has seen the cluster as it is, so it knows which mounted volumes are wanted.
    pub(super) fn note_informed(&mut self) {
        let wanted = self.places.iter_mut().filter(|place| place.has_pod && self.objects.contains_key(place.node));
        wanted.for_each(|place| place.unwanted_since = None);
    }

    /// A new process cannot know of an iSCSI volume that its node does not list.
    pub(super) fn note_restart(&mut self) {
        for index in 0..self.places.len() {
            self.places[index].forfeited |= self.places[index].claim == "san" && !self.is_listed(&self.places[index]);
        }
    }

    /// A watch that lists again never shows what a Node had in use when it was deleted.
    pub(super) fn note_gap(&mut self) {
        self.places.iter_mut().for_each(|place| place.forfeited |= !self.objects.contains_key(place.node));
    }

    pub(super) fn set_pod(&mut self, index: usize, exists: bool) {
        let place = &mut self.places[index];
        let name = format!("{}-{}", place.claim, place.node);
        match (std::mem::replace(&mut place.has_pod, exists), exists) {
            (false, true) => drop(add_pod(&self.cluster, &name, place.node, claim_of(place.claim))),
            (true, false) => delete_pod(&self.cluster, &name),
            _ => {}
        }
        self.check();
        self.follow(index);
    }

    fn patch_status(&self, node: &str, status: Value) {
        _ = self.cluster.patch(&format!("{NODES}/{node}/status"), json!({"status": status}));
    }

    pub(super) fn upset_node(&self, name: &str, rng: &mut Rng) {
        let (Some(node), path) = (self.object(name), format!("{NODES}/{name}")) else { return };
        match rng.bool() {
            _ if is_tainted(node) => _ = self.cluster.patch(&path, out_of_service(false)),
            _ if !is_ready(node) => self.patch_status(name, ready(true)),
            true => self.patch_status(name, ready(false)),
            false => _ = self.cluster.patch(&path, out_of_service(true)),
        }
    }

    pub(super) fn has_node(&self, name: &str) -> bool {
        self.objects.contains_key(name)
    }

    pub(super) fn meddle(&mut self, index: usize, rng: &mut Rng) {
        let place = &mut self.places[index];
        if let Some(name) = place.attachment.as_ref().filter(|_| rng.bool()) {
            place.sabotaged |= self.cluster.delete(&format!("{ATTACHMENTS}/{name}"), Value::Null).is_ok();
        } else {
            let ghost = rng.bool().then(|| json!([{"name": unique("ghost"), "devicePath": ""}]));
            self.patch_status(self.places[index].node, json!({"volumesAttached": ghost}));
        }
    }

    /// One step of: report in use; or of: unmount, stop reporting.
    pub(super) fn kubelet_step(&mut self, index: usize) {
        let place = &self.places[index];
        let Some(node) = self.object(place.node).filter(|node| is_ready(node)) else { return };
        // After registering again, it takes a while to find its mounts.
        if place.mounted && !reports(node, place) && self.objects[place.node].1.elapsed() < Duration::from_secs(30) {
            return;
        }
        let (reported, mut in_use): (Vec<_>, Vec<_>) =
            items(node, "volumesInUse").iter().cloned().partition(|it| *it == place.volume);
        match (place.has_pod, !reported.is_empty(), place.mounted) {
            (false, _, true) => self.places[index].mounted = false,
            (true, false, _) | (false, true, false) => {
                in_use.extend(place.has_pod.then(|| place.volume.clone().into()));
                self.patch_status(place.node, json!({"volumesInUse": in_use}));
            }
            _ => {}
        }
        self.check();
    }

    pub(super) fn driver_step(&self, index: usize, fails: bool) {
        let place = &self.places[index];
        let Some((attachment, name)) = self.attachment(place).zip(place.attachment.as_ref()) else { return };
        let (path, error) = (format!("{ATTACHMENTS}/{name}"), json!({"message": "busy"}));
        let finalizers = |it: Value| _ = self.cluster.patch(&path, json!({"metadata": {"finalizers": it}}));
        let status = match (is_deleting(attachment), fails) {
            (true, false) => return finalizers(Value::Null),
            (true, true) => json!({"attached": attachment["status"]["attached"] == true, "detachError": error}),
            _ if attachment["status"]["attached"] == true => return,
            (false, _) => json!({"attached": !fails, "attachError": fails.then_some(error)}),
        };
        finalizers(json!(["driver"]));
        _ = self.cluster.patch(&format!("{path}/status"), json!({"status": status}));
    }

    pub(super) fn check_converged(&self) {
        for place in &self.places {
            let is_wanted = place.has_pod && self.object(place.node).is_some();
            let expected = is_wanted && !self.rivals(place).any(|rival| self.is_listed(rival));
            let is_attached = self.attachment(place).is_some();
            if (self.is_listed(place), is_attached) != (expected, expected && place.attachment.is_some()) {
                self.fail(&format!("it should be attached and listed: {expected}, {place:?}"));
            }
        }
        let listings = NODE_NAMES.iter().filter_map(|it| self.object(it)).map(|it| items(it, "volumesAttached").len());
        if listings.sum::<usize>() != self.places.iter().filter(|place| self.is_listed(place)).count() {
            self.fail("a node lists a volume that does not exist");
        }
    }
}
