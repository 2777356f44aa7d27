//! Which pods want which volumes. A change to any object resolves again only the pods that depend on it.
//! Upstream's rules are in `util/util.go`.

use crate::events::AttachEvent;
use crate::planner::{Effect, Planner};
use crate::resolve::{Catalog, Dependency, Resolution};
use crate::volume::{PodNeed, PodRef, Volume};
use model::storage::{Claim, CsiDriver, CsiNode, Disk, InTreePlugin, PersistentVolume, PodSource, PodVolume};
use model::{Meta, Name, Pod, Text, Uid};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct DesiredState {
    pub(crate) catalog: Catalog,
    pods: HashMap<Uid, Tracked>,
    /// The pods that name each claim, whether or not it exists.
    users: HashMap<(Text, Name), HashSet<Uid>>,
    dependents: HashMap<Dependency, HashSet<Uid>>,
    changed: BTreeSet<Uid>,
}

struct Tracked {
    pod: Arc<Pod>,
    node: Text,
    /// For each of the pod's volumes, its latest resolution and the disk that the planner was told of.
    volumes: Vec<(Resolution, Option<Arc<Volume>>)>,
    dependencies: Box<[Dependency]>,
}

/// The node on which a pod may need something attached. No other pod is remembered.
fn node_to_attach_for(pod: &Pod) -> Option<&Text> {
    let may_attach =
        |volume: &PodVolume| !matches!(volume.source, PodSource::Csi { .. } | PodSource::Disk(Disk::Rbd(_)));
    pod.node_name.as_ref().filter(|_| !pod.finished && !pod.stopped && pod.volumes.iter().any(may_attach))
}

fn claims_of(pod: &Pod) -> impl Iterator<Item = (Text, Name)> {
    let names = pod.volumes.iter().filter_map(|volume| volume.claim_name(&pod.meta.name));
    names.map(|name| (pod.meta.namespace.clone(), Name::new(name)))
}

/// Adds or removes `item`, and says whether that changed the set.
fn set_member(set: &mut HashSet<Text>, item: Text, member: bool) -> bool {
    if member { set.insert(item) } else { set.remove(&item) }
}

fn unindex<K: Hash + Eq>(index: &mut HashMap<K, HashSet<Uid>>, key: &K, pod: &Uid) {
    if index.get_mut(key).is_some_and(|pods| pods.remove(pod) && pods.is_empty()) {
        index.remove(key);
    }
}

impl DesiredState {
    pub(crate) fn new(portworx_everywhere: bool) -> Self {
        Self { catalog: Catalog { portworx_everywhere, ..Catalog::default() }, ..Self::default() }
    }

    pub(crate) fn pod_changed(&mut self, pod: &Arc<Pod>, planner: &mut Planner) {
        let uid = &pod.meta.uid;
        match node_to_attach_for(pod) {
            // A version that could not be decoded says nothing about the pod's volumes.
            None if pod.unreadable => {}
            None => self.pod_removed(uid, planner),
            // A pod's node and volumes never change.
            Some(_) if self.pods.contains_key(uid) => {}
            Some(node) => {
                for claim in claims_of(pod) {
                    self.users.entry(claim).or_default().insert(uid.clone());
                }
                let volumes = vec![(Resolution::Unresolved, None); pod.volumes.len()];
                self.pods.insert(
                    uid.clone(),
                    Tracked { pod: pod.clone(), node: node.clone(), volumes, dependencies: Box::default() },
                );
                self.changed.insert(uid.clone());
            }
        }
    }

    pub(crate) fn pod_removed(&mut self, uid: &Uid, planner: &mut Planner) {
        let Some(tracked) = self.pods.remove(uid) else { return };
        tracked.retract(planner);
        self.changed.remove(uid);
        claims_of(&tracked.pod).for_each(|claim| unindex(&mut self.users, &claim, uid));
        tracked.dependencies.iter().for_each(|dependency| unindex(&mut self.dependents, dependency, uid));
    }

    pub(crate) fn claim_changed(&mut self, meta: &Meta, claim: Option<Arc<Claim>>) {
        let key = (meta.namespace.clone(), meta.name.clone());
        self.touch_claim(&key);
        match claim {
            Some(claim) => self.catalog.claims.insert(key, claim),
            None => self.catalog.claims.remove(&key),
        };
    }

    pub(crate) fn volume_changed(&mut self, name: &Text, volume: Option<Arc<PersistentVolume>>) {
        let before = match volume.clone() {
            Some(volume) => self.catalog.volumes.insert(name.clone(), volume),
            None => self.catalog.volumes.remove(name),
        };
        for claim in before.iter().chain(&volume).filter_map(|volume| volume.claim.as_ref()) {
            self.touch_claim(&(claim.namespace.clone(), claim.name.clone()));
        }
    }

    pub(crate) fn driver_changed(&mut self, name: &str, driver: Option<&CsiDriver>) {
        let skips_attach = driver.is_some_and(|driver| !driver.attach_required);
        if set_member(&mut self.catalog.drivers_without_attach, name.into(), skips_attach) {
            self.touch(&Dependency::Driver(name.into()));
        }
    }

    pub(crate) fn csi_node_changed(&mut self, name: &str, node: Option<&CsiNode>) {
        let migrated = node.is_some_and(|node| node.has_migrated(InTreePlugin::Portworx));
        if set_member(&mut self.catalog.portworx_nodes, name.into(), migrated) {
            self.touch(&Dependency::CsiNode(name.into()));
        }
    }

    fn touch(&mut self, dependency: &Dependency) {
        self.changed.extend(self.dependents.get(dependency).into_iter().flatten().cloned());
    }

    fn touch_claim(&mut self, claim: &(Text, Name)) {
        self.changed.extend(self.users.get(claim).into_iter().flatten().cloned());
    }

    /// Tells the planner what the changes since the last call amount to.
    pub(crate) fn update(&mut self, planner: &mut Planner) {
        for uid in std::mem::take(&mut self.changed) {
            let Some(tracked) = self.pods.get_mut(&uid) else { continue };
            let mut resolver = self.catalog.resolver();
            let resolutions = tracked.pod.volumes.iter().map(|it| resolver.resolve(&tracked.pod, &tracked.node, it));
            tracked.update(resolutions.collect(), planner);
            tracked.dependencies.iter().for_each(|dependency| unindex(&mut self.dependents, dependency, &uid));
            tracked.dependencies = resolver.dependencies.into();
            for dependency in &tracked.dependencies {
                self.dependents.entry(dependency.clone()).or_default().insert(uid.clone());
            }
        }
    }

    #[cfg(test)]
    pub(crate) fn pods_to_resolve(&self) -> usize {
        self.changed.len()
    }

    #[cfg(test)]
    pub(crate) fn remembers_pods(&self) -> bool {
        !(self.pods.is_empty() && self.users.is_empty() && self.dependents.is_empty() && self.changed.is_empty())
    }
}

impl Tracked {
    fn retract(&self, planner: &mut Planner) {
        for volume in self.volumes.iter().filter_map(|(_, told)| told.as_ref()) {
            planner.remove_need(&self.node, &volume.name, &self.pod.meta.uid);
        }
    }

    fn update(&mut self, resolutions: Vec<Resolution>, planner: &mut Planner) {
        if resolutions.iter().eq(self.volumes.iter().map(|(resolution, _)| resolution)) {
            return;
        }
        self.retract(planner);
        let Meta { namespace, name, uid, .. } = &self.pod.meta;
        let pod = PodRef { namespace: namespace.clone(), name: name.clone(), uid: uid.clone() };
        for ((before, told), resolution) in self.volumes.iter_mut().zip(resolutions) {
            match &resolution {
                Resolution::Attach(volume) => *told = Some(volume.clone()),
                Resolution::NoAttach | Resolution::Flex(_) => *told = None,
                // A running pod does not lose its disk because its claim was deleted.
                Resolution::Unresolved | Resolution::Untranslatable(_) => {}
            }
            match &resolution {
                _ if resolution == *before => {}
                Resolution::Flex(volume) if planner.manages(&self.node) => {
                    planner
                        .effects
                        .push(Effect::Event(pod.clone(), AttachEvent::FlexVolume { volume: volume.clone() }));
                }
                Resolution::Untranslatable(error) => {
                    let cause = error.to_string();
                    tracing::warn!(pod = %self.pod.meta, cause, "Cannot translate an in-tree volume to CSI");
                }
                _ => {}
            }
            if let Some(volume) = told.clone() {
                let is_unresolved = !matches!(resolution, Resolution::Attach(_));
                planner.add_need(&self.node, PodNeed { pod: pod.clone(), volume, is_unresolved });
            }
            *before = resolution;
        }
    }
}
