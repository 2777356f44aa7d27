//! A node's `NoExecute` taints, and a pod's tolerations of such taints.

use std::{sync::LazyLock, time::Duration};

use model::{Effect, Encoding, Extension, Node, Pod, Shared, Text, Time};

use crate::{NOT_READY, UNREACHABLE};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Taint {
    pub(super) key: Text,
    value: Text,
    pub(super) added: Option<Time>,
}

/// Never empty.
#[derive(Debug, PartialEq)]
pub(super) struct Taints(Vec<Taint>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Toleration {
    /// An absent key or value tolerates any.
    key: Option<Text>,
    value: Option<Text>,
    seconds: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Tolerations(Shared<Vec<Toleration>>);

/// What admission gives nearly every pod. Such a pod has no extension, and so costs no memory.
static USUAL: LazyLock<Tolerations> = LazyLock::new(|| {
    let toleration = |key: &str| Toleration { key: Some(key.into()), value: None, seconds: Some(300) };
    Tolerations([NOT_READY, UNREACHABLE].into_iter().map(toleration).collect())
});

model::messages! {
    struct WireNode {
        #[prost(message, required, tag = "2")] spec: NodeSpec,
    }

    struct NodeSpec {
        #[prost(message, repeated, tag = "5")] #[serde(deserialize_with = "model::nullable")] taints: Vec<WireTaint>,
    }

    struct WireTaint {
        #[prost(message, optional, tag = "4")] time_added: Option<Time>,
    }

    struct WirePod {
        #[prost(message, required, tag = "2")] spec: PodSpec,
    }

    struct PodSpec {
        #[prost(message, repeated, tag = "22")] tolerations: Vec<WireToleration>,
    }

    struct WireToleration {
        #[prost(string, tag = "1")] key: String,
        #[prost(string, tag = "2")] operator: String,
        #[prost(string, tag = "3")] value: String,
        #[prost(string, tag = "4")] effect: String,
        #[prost(int64, optional, tag = "5")] toleration_seconds: Option<i64>,
    }
}

/// Whether the lifecycle controller sets a taint with this key on a node that is not ready.
pub(super) fn follows_readiness(key: &str) -> bool {
    [NOT_READY, UNREACHABLE].contains(&key)
}

impl Taints {
    pub(super) fn of(node: &Node) -> &[Taint] {
        node.extensions.get::<Self>().map_or(&[], |taints| &taints.0)
    }
}

impl Extension for Taints {
    type Of = Node;

    fn decode(node: &Node, encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        // On a node that is ready again, such a taint shows only that the lifecycle controller is behind.
        let evicts = |it: &model::Taint| it.effect == Effect::NoExecute && !(node.ready && follows_readiness(&it.key));
        if !node.taints.iter().any(evicts) {
            return None;
        }
        let times = model::decode::<WireNode>(encoding, bytes).ok()?.spec.taints;
        let taints = node.taints.iter().zip(times).filter(|(taint, _)| evicts(taint));
        let taints =
            taints.map(|(it, at)| Taint { key: it.key.clone(), value: it.value.clone(), added: at.time_added });
        Some(Self(taints.collect()))
    }
}

impl Tolerations {
    /// A guess for a pod whose tolerations could not be read, so it is never enough to evict on.
    pub(super) fn cached(pod: &Pod) -> &Self {
        pod.extensions.get().unwrap_or(&USUAL)
    }

    pub(super) fn of_json(pod: &serde_json::Value) -> Option<Self> {
        serde::Deserialize::deserialize(pod).ok().map(Self::new)
    }

    fn new(pod: WirePod) -> Self {
        let relevant = pod.spec.tolerations.iter().filter(|it| matches!(it.effect.as_str(), "" | "NoExecute"));
        let toleration = |it: &WireToleration| Toleration {
            key: (!it.key.is_empty()).then(|| Text::from(&it.key)),
            // An operator from a later release may well match, so it is taken to.
            value: matches!(it.operator.as_str(), "" | "Equal").then(|| Text::from(&it.value)),
            seconds: it.toleration_seconds,
        };
        Self(relevant.map(toleration).collect())
    }

    /// How long the taint is tolerated, by the first toleration that matches it. `None` is for ever.
    pub(super) fn limit(&self, taint: &Taint) -> Option<Duration> {
        let admits = |wanted: &Option<Text>, actual: &Text| wanted.as_ref().is_none_or(|wanted| wanted == actual);
        match self.0.iter().find(|it| admits(&it.key, &taint.key) && admits(&it.value, &taint.value)) {
            Some(toleration) => toleration.seconds.map(|seconds| Duration::from_secs(seconds.try_into().unwrap_or(0))),
            None => Some(Duration::ZERO),
        }
    }
}

impl Extension for Tolerations {
    type Of = Pod;

    fn decode(pod: &Pod, encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        pod.node_name.as_ref()?;
        Some(Self::new(model::decode(encoding, bytes).ok()?)).filter(|it| *it != *USUAL)
    }
}
