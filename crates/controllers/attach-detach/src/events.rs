//! The events that pods get, in upstream's words.

use crate::volume::PodRef;
use controller::{Event, ObjectRef};
use model::Name;

/// `volume` is the name a user knows the volume by.
pub(crate) enum AttachEvent {
    Attached { volume: Name },
    Failed { volume: Name, cause: String },
    MultiAttach { volume: Name, same_namespace: Vec<Name>, others: usize },
    FlexVolume { volume: Name },
}

impl AttachEvent {
    pub(crate) fn about(&self, PodRef { namespace, name, uid }: PodRef) -> Event {
        let pod = ObjectRef { api_version: "v1".into(), kind: "Pod".into(), namespace, name, uid };
        match self {
            Self::Attached { .. } => Event::normal(pod, "SuccessfulAttachVolume", self.message()),
            _ => Event::warning(pod, "FailedAttachVolume", self.message()),
        }
    }

    fn message(&self) -> String {
        match self {
            Self::Attached { volume } => format!("AttachVolume.Attach succeeded for volume {volume:?} "),
            Self::Failed { volume, cause } => format!("AttachVolume.Attach failed for volume {volume:?} : {cause}"),
            Self::MultiAttach { volume, same_namespace, others } => {
                let names = same_namespace.join(", ");
                let detail = match (same_namespace.len(), others) {
                    (0, 0) => "exclusively attached to one node and can't be attached to another".to_owned(),
                    (_, 0) => format!("used by pod(s) {names}"),
                    (0, _) => format!("used by {others} pod(s) in different namespaces"),
                    (_, _) => format!("used by pod(s) {names} and {others} pod(s) in different namespaces"),
                };
                format!("Multi-Attach error for volume {volume:?} Volume is already {detail}")
            }
            Self::FlexVolume { volume } => format!(
                "Attaching FlexVolume {volume:?} is unsupported: it will mount only if its driver needs no attach step"
            ),
        }
    }
}
