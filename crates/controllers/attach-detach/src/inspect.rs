//! What the controller would make of one volume if it took over now. Nothing is written.

use crate::Options;
use crate::key::Key;
use crate::planner::{Clock, Effect, REPORT_TIMEOUT, Role};
use crate::resolve::Resolution;
use crate::state::{Object, State};
use model::Text;
use model::storage::PersistentVolume;
use std::collections::VecDeque;
use std::time::Duration;
use tokio::time::Instant;

#[derive(Debug, PartialEq)]
pub struct Inspection {
    pub handling: Handling,
    /// The nodes that want the volume or may hold it, by name.
    pub nodes: Vec<NodeReport>,
}

#[derive(Debug, PartialEq)]
pub enum Handling {
    /// `name` is the one that node status uses. An `exclusive` volume goes on one node at a time.
    Attached { name: Text, exclusive: bool },
    /// It is mounted without being attached.
    MountedOnly,
    /// It cannot be attached, for this reason.
    Unsupported(String),
}

#[derive(Debug, PartialEq)]
pub struct NodeReport {
    pub node: Text,
    /// Pods, as `namespace/name`.
    pub wanted_by: Vec<String>,
    /// The VolumeAttachment's name, and whether it says that the volume is attached.
    pub attachment: Option<(Text, bool)>,
    /// In the node's `status.volumesAttached`.
    pub listed: bool,
    pub in_use: bool,
    pub next_step: NextStep,
}

#[derive(Debug, PartialEq)]
pub enum NextStep {
    Attached,
    /// Nothing stands in the way of creating an attachment.
    WillAttach,
    /// These nodes have to give the volume up first.
    AwaitsNodes(Vec<Text>),
    /// The driver has yet to attach, and may have given an error.
    AwaitsAttach(Option<Text>),
    /// The kubelet has yet to unmount. With a time, it is overruled that long after the last pod wanted the volume.
    AwaitsUnmount(Option<Duration>),
    /// The kubelet is overruled now.
    WillForceDetach,
    WillDetach,
    /// The driver has yet to detach, and may have given an error.
    AwaitsDetach(Option<Text>),
    /// The node's kubelet attaches for itself, or the attachment is someone else's.
    LeftAlone,
}

pub fn inspect(cluster: impl IntoIterator<Item = Object>, volume: &PersistentVolume, options: &Options) -> Inspection {
    let mut state = State::new(options.policy(Duration::ZERO), options.portworx_unregistered);
    let seen = Instant::now();
    cluster.into_iter().for_each(|object| state.changed(object, seen));
    // A controller that has been running believes what a ready node reports.
    let now = seen + REPORT_TIMEOUT;
    state.take_over(Role::Leader, now);
    let mut effects = VecDeque::from(state.take_effects());
    while let Some(effect) = effects.pop_front() {
        if let Effect::Enqueue(Key::Volume(key)) = effect {
            state.planner.plan_volume(&key, &mut Clock::new(now));
            effects.extend(state.take_effects());
        }
    }
    let catalog = &state.desired.catalog;
    let any_node = catalog.portworx_nodes.iter().next().cloned().unwrap_or_default();
    let handling = match catalog.resolver().persistent(volume, &any_node) {
        Resolution::Attach(disk) => Handling::Attached { name: disk.name.clone(), exclusive: disk.exclusive },
        Resolution::NoAttach => Handling::MountedOnly,
        Resolution::Unresolved => Handling::Unsupported("no node hands its in-tree plugin to a CSI driver".into()),
        Resolution::Untranslatable(error) => Handling::Unsupported(error.to_string()),
        Resolution::Flex(_) => Handling::Unsupported("it is a FlexVolume".into()),
    };
    let name = if let Handling::Attached { name, .. } = &handling { Some(name) } else { None };
    let nodes = state.planner.node_reports(&volume.name, name, now);
    Inspection { handling, nodes }
}
