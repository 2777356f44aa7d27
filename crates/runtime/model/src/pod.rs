//! The pod record.

mod autoscaled;
mod extended;
mod job;
mod lifecycle;
mod requests;
mod rules;
#[cfg(test)]
mod tests;
mod workload;

pub use self::autoscaled::{Autoscaled, ContainerRequests, Readiness};
pub use self::extended::ExtendedRequest;
pub use self::job::{JobPod, PodFailure};
pub use self::lifecycle::{Lifecycle, Phase};
pub use self::requests::Requests;
pub use self::rules::{AffinityTerm, HostPort, NodeRules, PodRules, SpreadConstraint, Toleration, WeightedTerm};
pub use self::workload::Workload;
use crate::storage::PodVolume;
use crate::{
    DecodeError, Decoded, Encoding, Format, Kind, Labels, Meta, Name, Parts, Record, Resource, Shared, Text, wire,
};

/// The parts are interned separately, because the pods of one workload often differ in just one of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub meta: Meta,
    pub labels: Labels,
    pub node_name: Option<Text>,
    pub priority: i32,
    /// `status.startTime`, in seconds since the Unix epoch.
    pub start_time: Option<u32>,
    /// The phase is `Succeeded` or `Failed`.
    pub finished: bool,
    /// The pod is terminating and none of its containers runs.
    pub stopped: bool,
    /// A scheduler has marked the pod as a preemption victim.
    pub preempted: bool,
    /// The pod could not be decoded. Only its metadata, labels, node and scheduler are known.
    pub unreadable: bool,
    pub requests: Shared<Requests>,
    pub node_rules: Shared<NodeRules>,
    pub pod_rules: Shared<PodRules>,
    pub volumes: Shared<Vec<PodVolume>>,
    pub claims: Shared<Vec<PodClaim>>,
    /// Present until the pod has a node.
    pub pending: Option<Box<Pending>>,
    /// [`Parts::WORKLOAD`], [`Parts::JOB`] and [`Parts::AUTOSCALING`].
    pub workload: Workload,
    pub extensions: crate::Extensions,
}

/// What matters only while a pod waits for a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pending {
    pub generation: i64,
    pub gates: Vec<Text>,
    pub nominated_node: Option<Text>,
    pub condition: Option<ScheduledCondition>,
    /// A field that asks for a scheduling feature we lack.
    pub unsupported_field: Option<&'static str>,
}

/// A `PodScheduled` condition that is `False`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScheduledCondition {
    pub reason: Text,
    pub message: Text,
    pub observed_generation: i64,
}

/// An entry of `spec.resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodClaim {
    pub name: Name,
    pub source: ClaimSource,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClaimSource {
    /// A ResourceClaim that the spec names.
    Named(Name),
    /// The ResourceClaim that was made from a template. The pod must control it.
    Generated(Name),
    /// A template whose claim has not been made yet.
    NotGenerated,
    /// A template for which, says the status, no claim is needed.
    NotNeeded,
}

impl crate::Dependent for Pod {
    const NOUN: &'static str = "pod";

    fn labels(&self) -> &Labels {
        &self.labels
    }
}

impl Pod {
    /// Whether it counts as a replica: it has not ended and is not terminating.
    pub fn is_active(&self) -> bool {
        !self.finished && !self.meta.deleting
    }

    /// Whether any volume of its could be claimed or attached. Needs [`Parts::VOLUMES`].
    pub fn may_have_storage(&self) -> bool {
        self.unreadable || !self.volumes.is_empty()
    }

    /// The key of the index by node, which its readers share.
    pub fn node(&self) -> Option<Text> {
        self.node_name.clone()
    }

    /// [`Pending::unsupported_field`] for any pod, whether or not it has a node.
    pub fn unsupported_field(encoding: Encoding, bytes: &[u8]) -> Result<Option<&'static str>, DecodeError> {
        Ok(unsupported_field(&wire::decode::<wire::Pod>(encoding, bytes)?.spec))
    }

    pub fn scheduler_name(&self) -> &Text {
        &self.node_rules.scheduler_name
    }

    pub fn nominated_node(&self) -> Option<&Text> {
        self.pending.as_ref()?.nominated_node.as_ref()
    }
}

/// Seconds since the Unix epoch, in four bytes. Zero stands for no time, so no other becomes zero.
pub fn compact_time(seconds: i64) -> u32 {
    seconds.clamp((seconds != 0).into(), u32::MAX.into()) as u32
}

fn non_empty(text: &str) -> Option<Text> {
    (!text.is_empty()).then(|| text.into())
}

fn claim(claim: &wire::PodClaim, statuses: &[wire::PodClaimStatus]) -> PodClaim {
    let status = statuses.iter().find(|status| status.name == claim.name);
    let source = match (&claim.resource_claim_name, status.map(|status| &status.resource_claim_name)) {
        (Some(name), _) => ClaimSource::Named(Name::new(name)),
        (None, Some(Some(name))) => ClaimSource::Generated(Name::new(name)),
        (None, Some(None)) => ClaimSource::NotNeeded,
        (None, None) => ClaimSource::NotGenerated,
    };
    PodClaim { name: Name::new(&claim.name), source }
}

fn unsupported_field(spec: &wire::PodSpec) -> Option<&'static str> {
    let compares = |toleration: &wire::Toleration| !matches!(toleration.operator.as_str(), "" | "Equal" | "Exists");
    [
        ("spec.workloadRef (gang scheduling)", spec.workload_ref.is_some()),
        ("spec.schedulingGroup (gang scheduling)", spec.scheduling_group.is_some()),
        ("spec.tolerations[].operator other than Equal and Exists", spec.tolerations.iter().any(compares)),
    ]
    .into_iter()
    .find_map(|(field, set)| set.then_some(field))
}

fn pending(pod: &wire::Pod) -> Pending {
    let condition = pod.status.condition("PodScheduled").filter(|condition| condition.status == "False");
    Pending {
        generation: pod.metadata.generation,
        gates: pod.spec.scheduling_gates.iter().map(|gate| (&gate.name).into()).collect(),
        nominated_node: non_empty(&pod.status.nominated_node_name),
        condition: condition.map(|condition| ScheduledCondition {
            reason: (&condition.reason).into(),
            message: (&condition.message).into(),
            observed_generation: condition.observed_generation,
        }),
        unsupported_field: unsupported_field(&pod.spec),
    }
}

fn no_container_runs(status: &wire::PodStatus) -> bool {
    [&status.init_container_statuses, &status.container_statuses, &status.ephemeral_container_statuses]
        .into_iter()
        .flatten()
        .all(|container| container.state.waiting.is_some() || container.state.terminated.is_some())
}

impl Record for Pod {
    const FORMAT: Format = Format::Protobuf;

    crate::extensible!();

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        Self::decode_parts(encoding, bytes, Parts::DEFAULT)
    }

    fn decode_parts(encoding: Encoding, bytes: &[u8], parts: Parts) -> Result<Decoded<Self>, DecodeError> {
        let mut decoded = match parts.intersects(Parts::SCHEDULING | Parts::VOLUMES) {
            true => with_spec(wire::decode(encoding, bytes)?, parts)?,
            false => bare(&wire::decode(encoding, bytes)?),
        };
        decoded.record.add_workload(encoding, bytes, parts)?;
        if parts.contains(Parts::WORKLOAD)
            && !parts.contains(Parts::SCHEDULING)
            && may_be_unbound_daemon(&decoded.record)
        {
            decoded.record.node_rules = NodeRules::from_wire(&wire::decode::<wire::Pod>(encoding, bytes)?.spec)?.into();
        }
        Ok(decoded)
    }

    fn differs_in(&self, other: &Self, parts: Parts) -> bool {
        fn view(pod: &Pod, parts: Parts) -> impl PartialEq {
            let Pod { meta, labels, node_name, finished, unreadable, volumes, stopped, .. } = pod;
            let Pod { priority, start_time, preempted, requests, node_rules, pod_rules, claims, pending, .. } = pod;
            let scheduling = (priority, start_time, preempted, requests, node_rules, pod_rules, claims, pending);
            (
                (meta, labels, node_name, finished, unreadable),
                parts.contains(Parts::SCHEDULING).then_some(scheduling),
                parts.intersects(Parts::SCHEDULING | Parts::VOLUMES).then_some((volumes, stopped)),
                parts.contains(Parts::WORKLOAD).then(|| pod.lifecycle()),
                parts.contains(Parts::JOB).then(|| pod.job_part().map(|job| (pod.lifecycle(), job))),
                parts.contains(Parts::AUTOSCALING).then(|| (start_time, pod.autoscaled())),
            )
        }
        view(self, parts) != view(other, parts)
    }

    fn salvage(encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        let pod: wire::BarePod = wire::decode(encoding, bytes).ok()?;
        let pending = || Box::new(Pending { generation: pod.metadata.generation, ..Pending::default() });
        let scheduler_name = rules::scheduler_name(&pod.spec.scheduler_name);
        let mut bare = bare(&pod).record;
        // Without that part it counts as a pod that has just been created.
        let _ = bare.add_workload(encoding, bytes, Parts::WORKLOAD | Parts::JOB);
        Some(Self {
            unreadable: true,
            node_rules: NodeRules { scheduler_name, ..Default::default() }.into(),
            pending: pod.spec.node_name.is_empty().then(pending),
            ..bare
        })
    }
}

/// Such a pod counts for the node that its affinity names.
fn may_be_unbound_daemon(pod: &Pod) -> bool {
    pod.node_name.is_none() && pod.meta.controller().is_none_or(|owner| owner.kind == "DaemonSet")
}

fn has_ended(phase: &str) -> bool {
    matches!(phase, "Succeeded" | "Failed")
}

fn bare(wire::BarePod { metadata, spec, status }: &wire::BarePod) -> Decoded<Pod> {
    metadata.decoded(Pod {
        meta: Meta::from(metadata),
        labels: Labels::from(&metadata.labels),
        node_name: non_empty(&spec.node_name),
        finished: has_ended(&status.phase),
        ..Pod::default()
    })
}

fn with_spec(mut pod: wire::Pod, parts: Parts) -> Result<Decoded<Pod>, DecodeError> {
    // Image volumes stay behind for the node rules.
    let storage = pod.spec.volumes.extract_if(.., |volume| volume.source.image.is_none());
    let volumes = storage.filter_map(PodVolume::from_wire).collect();
    let wire::Pod { metadata, spec, status } = &pod;
    let (meta, labels) = (Meta::from(metadata), Labels::from(&metadata.labels));
    let (node_name, finished) = (non_empty(&spec.node_name), has_ended(&status.phase));
    let stopped = meta.deleting && no_container_runs(status);
    if !parts.contains(Parts::SCHEDULING) {
        return Ok(metadata.decoded(Pod { meta, labels, node_name, finished, stopped, volumes, ..Pod::default() }));
    }
    let disruption = status.condition("DisruptionTarget");
    Ok(metadata.decoded(Pod {
        priority: spec.priority,
        start_time: status.start_time.as_ref().map(|time| compact_time(time.seconds)),
        preempted: disruption.is_some_and(|c| c.status == "True" && c.reason == "PreemptionByScheduler"),
        unreadable: false,
        requests: Requests::from_wire(spec, status, parts)?.into(),
        node_rules: NodeRules::from_wire(spec)?.into(),
        pod_rules: PodRules::from_wire(spec, &meta.namespace, &labels)?.into(),
        claims: spec.resource_claims.iter().map(|entry| claim(entry, &status.resource_claim_statuses)).collect(),
        pending: spec.node_name.is_empty().then(|| Box::new(pending(&pod))),
        workload: Workload::default(),
        extensions: Default::default(),
        meta,
        labels,
        node_name,
        finished,
        stopped,
        volumes,
    }))
}

impl Kind for Pod {
    const RESOURCE: Resource = Resource { group: "", version: "v1", plural: "pods" };
}
