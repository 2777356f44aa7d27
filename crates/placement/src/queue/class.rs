//! Pods that the scheduler cannot tell apart.

use model::{Labels, NodeRules, OwnerRef, Pod, PodRules, Requests, Shared, Text, Uid};

/// What fails for one pod of a class fails for all of them, with the same message.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Class {
    Alike {
        namespace: Text,
        labels: Labels,
        owners: Shared<Vec<OwnerRef>>,
        priority: i32,
        requests: Shared<Requests>,
        node_rules: Shared<NodeRules>,
        pod_rules: Shared<PodRules>,
    },
    /// A pod whose fate depends on who it is.
    Alone(Uid),
}

impl Class {
    pub(crate) fn of(pod: &Pod, alone: bool) -> Shared<Self> {
        Shared::new(if alone || !pod.volumes.is_empty() || !pod.claims.is_empty() {
            Self::Alone(pod.meta.uid.clone())
        } else {
            Self::Alike {
                namespace: pod.meta.namespace.clone(),
                labels: pod.labels.clone(),
                owners: pod.meta.owners.clone(),
                priority: pod.priority,
                requests: pod.requests.clone(),
                node_rules: pod.node_rules.clone(),
                pod_rules: pod.pod_rules.clone(),
            }
        })
    }
}

/// Whether an attempt would treat two versions of a pending pod the same.
pub(crate) fn schedules_alike(old: &Pod, new: &Pod) -> bool {
    fn inputs(pod: &Pod) -> impl PartialEq {
        let pending = pod.pending.as_ref().map(|pending| (&pending.gates, pending.unsupported_field));
        let rules = (&pod.requests, &pod.node_rules, &pod.pod_rules, &pod.volumes, &pod.claims);
        (&pod.labels, &pod.meta.owners, pod.meta.deleting, pod.priority, pod.unreadable, rules, pending)
    }
    inputs(old) == inputs(new)
}
