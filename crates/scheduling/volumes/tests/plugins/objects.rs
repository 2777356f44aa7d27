//! Small builders, and short ways to ask the plugins.

use std::sync::Arc;

use model::storage::*;
use model::{Labels, Meta, Node, NodeSelector, NodeTerm, OwnerRef, Pod, Requirement, Selector, Shared, Text};
use volumes::{Hint, Plugin, Rejection, StorageChange, Trial, Update, Volumes};

pub(crate) const DRIVER: &str = "csi.example.com";

/// A record that [`Volumes::apply`] takes.
pub(crate) trait Object: Sized {
    fn change(update: Update<Self>) -> StorageChange;

    /// The same record with some fields changed.
    fn with(mut self, edit: impl FnOnce(&mut Self)) -> Self {
        edit(&mut self);
        self
    }
}

macro_rules! objects {
    ($($record:ty => $variant:ident),*) => {$(
        impl Object for $record {
            fn change(update: Update<Self>) -> StorageChange {
                StorageChange::$variant(update)
            }
        }
    )*};
}
objects!(Claim => Claim, PersistentVolume => Volume, StorageClass => Class, CsiDriver => Driver, CsiNode => CsiNode,
    StorageCapacity => Capacity, VolumeAttachment => Attachment);

pub(crate) fn meta(namespace: &str, name: &str) -> Meta {
    Meta {
        namespace: namespace.into(),
        name: name.into(),
        uid: format!("uid-{name}").as_str().into(),
        ..Meta::default()
    }
}

pub(crate) fn controlled_by(pod: &Pod) -> Shared<Vec<OwnerRef>> {
    vec![OwnerRef { uid: pod.meta.uid.clone(), controller: true, ..OwnerRef::default() }].into()
}

/// A node with its name as the label `host`.
pub(crate) fn node(name: &str, labels: &[(&str, &str)]) -> Node {
    let labels = labels.iter().copied().chain([("host", name)]).collect();
    Node { meta: meta("", name), name: name.into(), labels, ..Node::default() }
}

pub(crate) fn pod_with(name: &str, sources: impl IntoIterator<Item = PodSource>) -> Arc<Pod> {
    let volumes = sources.into_iter().enumerate().map(|(n, source)| PodVolume { name: format!("v{n}").into(), source });
    Arc::new(Pod { meta: meta("shop", name), volumes: volumes.collect(), ..Pod::default() })
}

pub(crate) fn pod(name: &str, claims: &[&str]) -> Arc<Pod> {
    pod_with(name, claims.iter().map(|claim| PodSource::Claim((*claim).into())))
}

pub(crate) fn claim(name: &str, class: &str, requested_bytes: i64) -> Claim {
    let access_modes = AccessModes::READ_WRITE_ONCE;
    Claim { meta: meta("shop", name), class: class.into(), requested_bytes, access_modes, ..Claim::default() }
}

pub(crate) fn bound(claim: Claim, volume: &str) -> Claim {
    Claim { volume_name: Some(volume.into()), bind_completed: true, phase: ClaimPhase::Bound, ..claim }
}

/// An available volume, whose CSI handle is its name.
pub(crate) fn volume(name: &str, class: &str, capacity_bytes: i64) -> PersistentVolume {
    PersistentVolume {
        meta: meta("", name),
        name: name.into(),
        class: class.into(),
        capacity_bytes,
        available: true,
        access_modes: AccessModes::READ_WRITE_ONCE,
        source: VolumeSource::Csi(CsiVolume { driver: DRIVER.into(), handle: name.into() }),
        ..PersistentVolume::default()
    }
}

pub(crate) fn local(name: &str, capacity_bytes: i64, host: &str) -> PersistentVolume {
    PersistentVolume { node_affinity: Some(nodes_with("host", host).into()), ..volume(name, "local", capacity_bytes) }
}

pub(crate) fn nodes_with(key: &str, value: &str) -> NodeSelector {
    let labels = vec![Requirement::equals(&key.into(), &value.into())];
    NodeSelector { terms: vec![NodeTerm { labels, names: Vec::new() }] }
}

pub(crate) fn selector(key: &str, value: &str) -> Selector {
    Selector::of_labels(&Labels::from_iter([(key, value)]))
}

/// A class that waits for its first consumer.
pub(crate) fn class(name: &str, provisioner: &str) -> StorageClass {
    StorageClass {
        meta: meta("", name),
        provisioner: provisioner.into(),
        waits_for_consumer: true,
        ..StorageClass::default()
    }
}

pub(crate) fn local_class() -> StorageClass {
    class("local", "kubernetes.io/no-provisioner")
}

pub(crate) fn driver(reports_capacity: bool) -> CsiDriver {
    CsiDriver { meta: meta("", DRIVER), attach_required: true, reports_capacity, must_be_installed: false }
}

pub(crate) fn capacity(name: &str, class: &str, nodes: Selector, bytes: i64) -> StorageCapacity {
    StorageCapacity {
        meta: meta("system", name),
        class: class.into(),
        nodes,
        largest_bytes: Some(bytes),
        free_bytes: Some(bytes),
    }
}

pub(crate) fn csi_node(name: &str, driver: &str, limit: i32) -> CsiNode {
    let (drivers, limits) = (vec![Text::from(driver)].into(), vec![(Text::from(driver), limit)].into());
    CsiNode { meta: meta("", name), drivers, limits, ..CsiNode::default() }
}

pub(crate) fn attachment(volume: &str, node: &str) -> VolumeAttachment {
    VolumeAttachment {
        meta: meta("", &format!("{volume}-on-{node}")),
        attacher: DRIVER.into(),
        node_name: node.into(),
        source: AttachmentSource::Volume(volume.into()),
        ..VolumeAttachment::default()
    }
}

pub(crate) fn ebs(volume_id: &str) -> PodSource {
    let disk = wire::AwsEbs { volume_id: volume_id.into(), read_only: true, ..Default::default() };
    PodSource::Disk(Disk::AwsEbs(disk.into()))
}

pub(crate) fn gce(pd_name: &str, read_only: bool) -> PodSource {
    PodSource::Disk(Disk::GcePd(wire::GcePd { pd_name: pd_name.into(), read_only, ..Default::default() }.into()))
}

/// [`Volumes`], for tests that mostly ignore hints.
pub(crate) trait Drive {
    fn put(&mut self, object: impl Object);
    fn hint_of(&mut self, object: impl Object) -> Hint;
    fn delete(&mut self, object: impl Object);
    fn place(&mut self, pod: &Arc<Pod>, node: &Node);
    fn verdict(&self, plugin: Plugin, pod: &Pod, node: &Node, without: &[&Pod], with: &[&Pod])
    -> Result<(), Rejection>;

    fn put_all(&mut self, objects: impl IntoIterator<Item: Object>) {
        objects.into_iter().for_each(|object| self.put(object));
    }

    /// The plugin's reasons, or nothing if the pod passes.
    fn says(&self, plugin: Plugin, pod: &Pod, node: &Node) -> String {
        self.verdict(plugin, pod, node, &[], &[]).err().map(|it| it.reasons.join(", ")).unwrap_or_default()
    }
}

impl Drive for Volumes {
    fn put(&mut self, object: impl Object) {
        let _ = self.hint_of(object);
    }

    fn hint_of(&mut self, object: impl Object) -> Hint {
        self.apply(Object::change(Update::Applied(Arc::new(object))))
    }

    fn delete(&mut self, object: impl Object) {
        let _ = self.apply(Object::change(Update::Deleted(Arc::new(object))));
    }

    fn place(&mut self, pod: &Arc<Pod>, node: &Node) {
        let _ = self.pod_added(pod, &node.name);
    }

    fn verdict(
        &self,
        plugin: Plugin,
        pod: &Pod,
        node: &Node,
        without: &[&Pod],
        with: &[&Pod],
    ) -> Result<(), Rejection> {
        let trial = Trial { without, with, after_detaches: false };
        self.prepare(plugin, pod)?.map_or(Ok(()), |prepared| self.filter(&prepared, node, trial))
    }
}
